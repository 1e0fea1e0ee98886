//! Mirrors, as a marked block at the end of a TOML file whose other lines are the site's.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::containerd::USUAL_DIRECTORY;
use crate::distro::{Format, Keys, ManagedFile};
use crate::model::{Environment, Mirrors};

pub const CRIO: &str = "/etc/containers/registries.conf.d/50-muster.conf";
/// The keys follow on the same line. Tables would lose the order of the mirrors.
const BEGIN: &str = "# muster-agent replaces the lines from here: ";
const END: &str = "# to here";

const BLOCK: Format = Format {
    read,
    write: |_, _| Ok(String::new()),
    settings: |keys| json!({ "registry-mirrors": keys }),
    is_shared: true,
};

pub fn for_containerd(mirrors: &Mirrors, environment: &Environment) -> Vec<ManagedFile> {
    let directory = environment.mirror_directory.as_deref().unwrap_or(Path::new(USUAL_DIRECTORY));
    let format = Format { write: |keys, old| write(keys, old, hosts), ..BLOCK };
    mirrors.iter().map(|entry| file(directory.join(entry.0).join("hosts.toml"), format, [entry])).collect()
}

pub fn for_crio(mirrors: &Mirrors) -> Vec<ManagedFile> {
    let format = Format { write: |keys, old| write(keys, old, registry), ..BLOCK };
    Vec::from_iter((!mirrors.is_empty()).then(|| file(CRIO.into(), format, mirrors)))
}

fn file<'a>(
    path: PathBuf,
    format: Format,
    mirrors: impl IntoIterator<Item = (&'a String, &'a Vec<String>)>,
) -> ManagedFile {
    let keys = mirrors.into_iter().map(|(registry, urls)| (registry.clone(), json!(urls))).collect();
    // The site's lines may hold a password.
    ManagedFile { path, mode: 0o600, format, keys }
}

fn read(bytes: &[u8]) -> io::Result<Keys> {
    let text = String::from_utf8_lossy(bytes);
    text.lines()
        .find_map(|line| line.strip_prefix(BEGIN))
        .map_or(Ok(Keys::new()), |keys| Ok(serde_json::from_str(keys)?))
}

fn write(keys: &Keys, old: &[u8], tables: fn(&str, &[&str]) -> String) -> io::Result<String> {
    let old = str::from_utf8(old).map_err(io::Error::other)?;
    let mut text = without_block(old)?;
    if keys.is_empty() {
        return Ok(text);
    }
    let of_registry = |(registry, urls): (&String, &Value)| {
        // A table that is there twice spoils the file.
        let urls = urls.as_array().into_iter().flatten().filter_map(Value::as_str);
        tables(registry, &urls.filter(|url| !text.contains(&format!("host.\"{url}\"]"))).collect::<Vec<_>>())
    };
    let block: String = keys.iter().map(of_registry).collect();
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    Ok(format!("{text}{BEGIN}{}\n{block}{END}\n", json!(keys)))
}

fn without_block(text: &str) -> io::Result<String> {
    let Some((before, rest)) = text.split_once(BEGIN) else { return Ok(text.to_owned()) };
    let (_, end) = rest.split_once(END).ok_or_else(|| {
        io::Error::other(format!(
            "muster-agent's lines have lost their end; put the line `{END}` back after them"
        ))
    })?;
    Ok(format!("{before}{}", end.split_once('\n').unwrap_or_default().1))
}

/// Its host, and any path after `/v2`.
fn location(url: &str) -> (&str, Option<&str>) {
    let rest = url.split_once("://").unwrap_or_default().1;
    rest.split_once("/v2")
        .filter(|_| rest.contains('/'))
        .map_or((rest, None), |(host, path)| (host, Some(path)))
}

fn hosts(_: &str, urls: &[&str]) -> String {
    let table = |url: &&str| {
        let path = if location(url).1.is_some() { "override_path = true\n" } else { "" };
        format!("[host.\"{url}\"]\ncapabilities = [\"pull\", \"resolve\"]\n{path}")
    };
    urls.iter().map(table).collect()
}

fn registry(name: &str, urls: &[&str]) -> String {
    let table = |url: &&str| {
        let ((host, path), is_plain) = (location(url), url.to_lowercase().starts_with("http:"));
        format!(
            "[[registry.mirror]]\nlocation = \"{host}{}\"\ninsecure = {is_plain}\n",
            path.unwrap_or_default()
        )
    };
    format!(
        "[[registry]]\nprefix = \"{name}\"\nlocation = \"{name}\"\n{}",
        urls.iter().map(table).collect::<String>()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: &str = "[host.\"https://own.example.net\"]\n";

    fn block() -> String {
        let keys = Keys::from_iter([("docker.io".into(), json!(["https://mirror.example.net"]))]);
        write(&keys, b"", hosts).unwrap()
    }

    #[test]
    fn the_sites_lines_after_the_block_stay_however_the_file_was_saved() {
        for saved in [block(), block().replace('\n', "\r\n"), block().replace("to here\n", "to here \n")] {
            assert_eq!(write(&Keys::new(), (saved + OWN).as_bytes(), hosts).unwrap(), OWN);
        }
        assert_eq!(write(&Keys::new(), block().trim_end().as_bytes(), hosts).unwrap(), "");
    }

    #[test]
    fn a_block_that_has_lost_its_end_is_not_guessed_at() {
        let cut = block().replace("# to here\n", "") + OWN;
        let error = write(&Keys::new(), cut.as_bytes(), hosts).unwrap_err();
        assert!(error.to_string().contains("# to here"), "{error}");
    }
}
