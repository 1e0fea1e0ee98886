//! `bundle`: one archive for a bug report. It is made of named parts, and takes no file that holds a key.

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::output::to_stdout;
use super::status::Onlooker;
use super::{Failure, require_root};
use crate::config::secrets::{self, HIDDEN};
use crate::config::{Flags, Loaded, Loader};
use crate::distro;
use crate::host::Host;
use crate::model::{Exit, K3sToken, Request, balancer, plain_text};
use crate::reconcile::Agent;

const JOURNAL_LINES: &str = "--lines=2000";

#[derive(clap::Args)]
pub struct Args {
    /// The archive to make; it must not exist [default: muster-HOST-TIME.tar.gz]
    file: Option<PathBuf>,
}

pub async fn run(host: Host, args: Args) -> Result<(), Failure> {
    require_root()?;
    let loader = Loader::new(host.clone(), Flags::default());
    let loaded = loader.load_with_sources().await;
    let (parts, secrets) = gather(&host, loader, &loaded).await;
    let usual = || {
        format!(
            "muster-{}-{}.tar.gz",
            host.hostname().unwrap_or_default().replace('/', "-"),
            host.system.now().as_secs()
        )
    };
    let path = args.file.unwrap_or_else(|| usual().into());
    let cleared = parts.into_iter().map(|(name, text)| (name, cleared(&text, &secrets)));
    write(&host, &path, cleared).map_err(|error| {
        Failure::new(Exit::NotReached, format!("cannot write {}: {error}; name another file", path.display()))
    })?;
    to_stdout(&path.display().to_string());
    Ok(())
}

/// Each part, and the secrets that may be in any of them. A part that cannot be had says why.
async fn gather(host: &Host, loader: Loader, loaded: &Loaded) -> (Vec<(String, String)>, Vec<String>) {
    let record = host.record();
    let backend = distro::detect(
        host,
        &loaded.settings,
        record.as_ref().ok().and_then(Option::as_ref),
        &distro::datastore(host),
    );
    let or_error =
        |value: io::Result<Value>| value.unwrap_or_else(|error| json!({ "error": error.to_string() }));
    let request = Request { by_hand: true, dry_run: true, ..Request::default() };
    // A hash in the record would let a password be guessed.
    let inputs = record
        .iter()
        .flatten()
        .flat_map(|it| it.applied.iter().chain(&it.working).chain(it.change.as_ref().map(|it| &it.inputs)));
    let hashes: Vec<_> = inputs.flat_map(|inputs| inputs.settings.proxy_hashes()).cloned().collect();
    let documents = [
        ("status", json!(Onlooker::new(host.clone()).look().await.ok().and_then(|(status, _)| status))),
        ("settings", loaded.to_json()),
        ("record", or_error(record.map(|record| json!(record)))),
        ("history", or_error(host.history().map(|history| json!(history.entries)))),
        ("doctor", json!(Agent::new(host.clone(), loader.clone(), request).doctor().await)),
        (
            "plan",
            super::plan::document(host, loader)
                .await
                .unwrap_or_else(|failure| json!({ "error": failure.text })),
        ),
        ("node-files", or_error(distro::settings_in_files(&*backend, host, &loaded.settings))),
    ];
    let (mut parts, mut secrets) = (Vec::new(), [loaded.secrets(), hashes].concat());
    for (name, mut document) in documents {
        // The sources have the settings' keys, and no values.
        let sources = document.get_mut("sources").map(Value::take);
        secrets.extend(secrets::take(name, &mut document));
        sources.into_iter().for_each(|sources| document["sources"] = sources);
        parts.push((format!("{name}.json"), format!("{document:#}\n")));
    }
    for unit in ["muster-agent.service", balancer::UNIT, backend.unit(), "containerd.service", "crio.service"]
    {
        let arguments = ["--quiet", "--no-pager", "--output=short-iso", JOURNAL_LINES, "--unit", unit];
        let journal = host.system.run("journalctl", &arguments, Duration::from_secs(20)).await;
        parts.push((format!("{unit}.log"), journal.unwrap_or_else(|error| error.to_string())));
    }
    parts.extend(
        ["/etc/os-release", "/proc/version"]
            .map(|path| (path.rsplit('/').take(1).collect(), host.read_value(path).unwrap_or_default())),
    );
    parts.retain(|(_, text)| !text.is_empty());
    secrets.extend(backend.secret_files().iter().filter_map(|path| host.read_value(path)));
    (parts, secrets)
}

/// Without the secrets that are known, in whole or in part, nor anything shaped like one.
fn cleared(text: &str, secrets: &[String]) -> String {
    let parts = |secret: &String| {
        let password = K3sToken::parse(secret).map(|token| token.secret.expose().to_owned()).ok();
        [Some(secret.clone()), password, secret.split_once(':').map(|(_, rest)| rest.to_owned())]
    };
    let known =
        secrets.iter().flat_map(parts).flatten().filter(|secret| secret.len() >= 4 && secret != HIDDEN);
    plain_text(&known.fold(text.to_owned(), |text, secret| text.replace(&secret, HIDDEN)))
}

fn write(host: &Host, path: &Path, parts: impl Iterator<Item = (String, String)>) -> io::Result<()> {
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::default()));
    for (name, text) in parts {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(host.system.now().as_secs());
        archive.append_data(&mut header, format!("muster-bundle/{name}"), text.as_bytes())?;
    }
    archive.into_inner()?.finish()?.sync_all()
}
