//! The one key that Muster may add to containerd's own config. Before 2.2 it reads no `hosts.toml` without
//! it, and a file that it imports would replace the whole of the plugin's section.

use std::io;
use std::path::PathBuf;

use toml_edit::{DocumentMut, Item, Table};

use crate::host::Host;
use crate::model::FileChange;

pub const CONFIG: &str = "/etc/containerd/config.toml";
pub const USUAL_DIRECTORY: &str = "/etc/containerd/certs.d";

fn read(host: &Host) -> io::Result<(DocumentMut, [&'static str; 3])> {
    let text = String::from_utf8(host.read(CONFIG)?.unwrap_or(b"version = 2\n".into()))
        .map_err(|_| unfit("it is not UTF-8"))?;
    // The parser's own message would quote the file, which may hold a registry's password.
    let config: DocumentMut = text.parse().map_err(|_| unfit("it is not valid TOML"))?;
    let plugin = match config.get("version").and_then(Item::as_integer) {
        None | Some(1) => "cri",
        Some(2) => "io.containerd.grpc.v1.cri",
        Some(_) => "io.containerd.cri.v1.images",
    };
    Ok((config, ["plugins", plugin, "registry"]))
}

fn unfit(cause: &str) -> io::Error {
    io::Error::other(format!("{CONFIG}: {cause}"))
}

fn find<'a>(config: &'a DocumentMut, section: [&str; 3], key: &str) -> Option<&'a Item> {
    section.into_iter().chain([key]).try_fold(config.as_item(), |item, key| item.get(key))
}

fn configured_directory(config: &DocumentMut, section: [&str; 3]) -> Option<PathBuf> {
    let first = find(config, section, "config_path")?.as_str()?.split(':').next()?;
    first.starts_with('/').then(|| first.into())
}

/// The site's own folder for those files, if it has one.
pub fn mirror_directory(host: &Host) -> Option<PathBuf> {
    let (config, section) = read(host).ok()?;
    configured_directory(&config, section).filter(|directory| directory.as_path() != USUAL_DIRECTORY)
}

pub fn enable_hosts_files(host: &Host) -> io::Result<Option<FileChange>> {
    let (mut config, section) = read(host)?;
    if configured_directory(&config, section).is_some() {
        return Ok(None);
    }
    let entries = |key| {
        find(&config, section, key).and_then(Item::as_table_like).into_iter().flat_map(|table| table.iter())
    };
    // With both forms its CRI plugin does not load.
    if entries("mirrors").next().is_some()
        || entries("configs").any(|(_, registry)| registry.get("tls").is_some())
    {
        return Err(unfit("it has registry.mirrors or a registry's tls, which rule out hosts.toml files"));
    }
    if config.get("imports").and_then(Item::as_array).is_some_and(|imports| !imports.is_empty())
        && section[1] != "io.containerd.cri.v1.images"
    {
        return Err(unfit(&format!(
            "it imports other files, so set registry.config_path to {USUAL_DIRECTORY} yourself"
        )));
    }
    let mut table = config.as_table_mut();
    for key in section {
        let mut implicit = Table::new();
        implicit.set_implicit(true);
        let below = table.entry(key).or_insert(Item::Table(implicit)).as_table_mut();
        table = below.ok_or_else(|| {
            unfit("its registry section is an inline table; set config_path there yourself")
        })?;
    }
    table.insert("config_path", toml_edit::value(USUAL_DIRECTORY));
    Ok(Some(FileChange::write(CONFIG, config.to_string(), host.mode_of(CONFIG).unwrap_or(0o644))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestHost;

    fn enabled(config: &str) -> io::Result<String> {
        let test = TestHost::new();
        test.put(CONFIG, config);
        test.host.apply(&Vec::from_iter(enable_hosts_files(&test.host)?))?;
        Ok(test.host.read_text(CONFIG)?.unwrap())
    }

    #[test]
    fn the_key_goes_where_each_version_reads_it_and_all_else_stays() {
        for (start, plugin) in [
            ("", "cri"),
            ("version = 2\n", "\"io.containerd.grpc.v1.cri\""),
            ("version = 3\n", "\"io.containerd.cri.v1.images\""),
        ] {
            let config = format!("# Mine\n{start}[plugins.{plugin}]\n  other = 1\n");
            let key = format!("[plugins.{plugin}.registry]\nconfig_path = \"{USUAL_DIRECTORY}\"\n");
            let once = enabled(&config).unwrap();
            assert_eq!(once, format!("{config}\n{key}"));
            assert_eq!(enabled(&once).unwrap(), once);
        }
    }

    #[test]
    fn a_config_that_the_key_would_break_is_refused() {
        let section = "version = 2\n[plugins.\"io.containerd.grpc.v1.cri\".registry";
        assert!(enabled(&format!("{section}.mirrors]\n")).unwrap().contains("config_path"));
        for rest in [
            ".mirrors.\"docker.io\"]\nendpoint = []",
            ".configs.a.tls]\nca_file = 'a'",
            "]\npassword = 'hunter2",
        ] {
            let error = enabled(&format!("{section}{rest}")).unwrap_err().to_string();
            assert!(error.starts_with(CONFIG) && !error.contains("hunter2"), "{error}");
        }
    }
}
