//! `config`: show, validate, describe and import settings.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;

use super::output::{Format, json, to_stderr, to_stdout};
use super::time_limit;
use crate::config::import::{Imported, Source, import};
use crate::config::{self, Flags, Loader};
use crate::host::{Host, MAX_FILE_BYTES};
use crate::kube::{Client, Kubeconfig};
use crate::model::{Problem, Reason, minor_version, plain_text};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the merged settings with the source of each, secrets hidden
    Show {
        #[arg(long, short, value_enum, default_value_t)]
        output: Format,
        /// Neither discover nor fetch
        #[arg(long)]
        offline: bool,
        #[command(flatten)]
        flags: Flags,
    },
    /// Check config files, each by itself
    Validate {
        /// A file, or - for standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Check them as documents that config-url serves
        #[arg(long)]
        fetched: bool,
        /// Check the kubelet's fields and flags for this version, such as 1.34
        #[arg(long, value_name = "VERSION", value_parser = minor)]
        kubernetes_version: Option<u32>,
        #[arg(long, short, value_enum, default_value_t)]
        output: Format,
    },
    /// Print the JSON Schema of a config file
    Schema,
    /// Make a config from a `kubeadm join` line, a JoinConfiguration, an admin kubeconfig, Talos's
    /// worker.yaml, or the config.yaml of k3s or RKE2
    Import {
        /// A file, - for standard input, or the join line in quotes
        source: String,
        #[arg(long, value_enum, default_value_t)]
        format: ImportFormat,
        /// How long a token made with a kubeconfig lasts; 0 is for ever
        #[arg(long, default_value = "24h", value_parser = time_limit)]
        ttl: Duration,
    },
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum ImportFormat {
    /// A config file
    #[default]
    Yaml,
    /// User data that has cloud-init write that file
    CloudConfig,
}

impl Command {
    pub async fn run(self, host: Host) -> Result<(), Problem> {
        match self {
            Self::Show { output, offline, flags } => show(&Loader::new(host, flags), output, offline).await?,
            Self::Validate { files, fetched, kubernetes_version, output } => {
                validate(&host, &files, fetched, kubernetes_version, output)?
            }
            Self::Schema => json(&config::schema()),
            Self::Import { source, format, ttl } => {
                let imported = convert(&host, &source, ttl).await?;
                let text = match format {
                    ImportFormat::Yaml => imported.to_yaml(),
                    ImportFormat::CloudConfig => imported.to_cloud_config(),
                };
                // Unlike other output this is the command's product, so a full disk must not pass.
                std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes()).map_err(|error| {
                    Problem::new(Reason::HostNotReady, format!("cannot print it: {error}"), "")
                })?;
                imported.notes.iter().for_each(|note| to_stderr(&plain_text(note)));
            }
        }
        Ok(())
    }
}

/// Shows what is known even when a source is broken or awaited, and then fails.
async fn show(loader: &Loader, output: Format, offline: bool) -> Result<(), Problem> {
    let loaded = if offline { loader.local_with_sources() } else { loader.load_with_sources().await };
    match (output, loaded.to_text().trim_end()) {
        (Format::Json, _) => json(&loaded.to_json()),
        (Format::Text, "") => to_stdout("# no settings"),
        (Format::Text, text) => to_stdout(text),
    }
    loaded.settings.incomplete.map_or(Ok(()), Err)
}

fn minor(text: &str) -> Result<u32, &'static str> {
    minor_version(&format!("v{}", text.trim_start_matches('v'))).ok_or("write a version such as 1.34")
}

fn validate(
    host: &Host,
    files: &[PathBuf],
    fetched: bool,
    minor: Option<u32>,
    output: Format,
) -> Result<(), Problem> {
    let (mut problems, mut verdicts) = (Vec::new(), Vec::new());
    for path in files {
        let check = |(name, bytes): (String, Vec<u8>)| {
            config::review(&bytes, &name, fetched, minor).map(|warnings| (name, warnings))
        };
        let verdict = read(host, path).and_then(check);
        let warnings: Vec<_> =
            verdict.iter().flat_map(|(_, warnings)| warnings).map(|line| plain_text(line)).collect();
        let errors: Vec<_> =
            verdict.as_ref().err().iter().flat_map(|problem| problem.message.lines()).collect();
        verdicts.push(json!({ "file": plain_text(&path.to_string_lossy()), "valid": verdict.is_ok(), "errors": errors, "warnings": warnings }));
        warnings.iter().for_each(|line| to_stderr(&format!("warning: {line}")));
        match verdict {
            Ok((name, _)) if output == Format::Text => to_stdout(&plain_text(&format!("{name} is valid"))),
            verdict => problems.extend(verdict.err()),
        }
    }
    if output == Format::Json {
        json(&json!({ "version": 1, "changed": false, "valid": problems.is_empty(), "files": verdicts }));
    }
    let join =
        |all: Problem, one: Problem| Problem { message: format!("{}\n{}", all.message, one.message), ..all };
    problems.into_iter().reduce(join).map_or(Ok(()), Err)
}

/// The name to use in messages, and the bytes.
fn read(host: &Host, path: &Path) -> Result<(String, Vec<u8>), Problem> {
    let refuse = |message: String| Problem::new(Reason::InvalidConfig, message, "");
    if path == Path::new("-") {
        let mut bytes = Vec::new();
        let read = std::io::stdin().take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes);
        read.map_err(|error| refuse(format!("cannot read standard input: {error}")))?;
        return Ok(("stdin".to_owned(), bytes));
    }
    let bytes = host.read(path).map_err(|error| refuse(error.to_string()))?;
    let name = path.display();
    Ok((name.to_string(), bytes.ok_or_else(|| refuse(format!("there is no file {name}")))?))
}

async fn convert(host: &Host, source: &str, ttl: Duration) -> Result<Imported, Problem> {
    let path = Path::new(source);
    let is_line = source.contains(" join ") && !host.exists(path).unwrap_or(false);
    let (name, bytes) = if is_line { ("argument".to_owned(), source.into()) } else { read(host, path)? };
    match import(&bytes, &name)? {
        Source::Config(imported) => Ok(imported),
        Source::Kubeconfig => {
            let client = administrator(host, &bytes, path.parent().unwrap_or(path)).map_err(|cause| {
                let next = "give an administrator's kubeconfig, or the line from `kubeadm token create \
                            --print-join-command`";
                Problem::new(Reason::InvalidConfig, format!("{name}: {cause}"), next)
            })?;
            mint(&client, ttl).await
        }
    }
}

fn administrator(host: &Host, bytes: &[u8], directory: &Path) -> anyhow::Result<Client> {
    let (kubeconfig, read) = (Kubeconfig::parse(bytes, directory)?, |path: &Path| host.read(path));
    kubeconfig.client(&kubeconfig.load_ca(read)?, read)
}

async fn mint(client: &Client, ttl: Duration) -> Result<Imported, Problem> {
    const LONGEST_TTL: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    let invitation = client.invite((ttl < LONGEST_TTL).then_some(ttl)).await.map_err(|error| {
        let problem = error.problem(client.endpoint());
        let next = match error.code() {
            Some(401 | 403) => "use a kubeconfig that may read kube-public and create Secrets in kube-system",
            Some(404) => "check that kubeadm made this cluster: it has no cluster-info",
            _ => return problem,
        };
        problem.with_next(next)
    })?;
    let mut imported = Imported::of_cluster(&invitation.server, &invitation.ca, &invitation.token)?;
    let (id, expiry) = (invitation.id, invitation.expires.map(|time| format!("expires at {time}")));
    let expiry = expiry.as_deref().unwrap_or("never expires");
    let note = format!("Made the token {id}, which {expiry}. `kubeadm token delete {id}` revokes it.");
    imported.notes.push(note);
    if invitation.server.is_local_only() {
        imported.notes.push("The server is a loopback address, which other machines cannot use.".to_owned());
    }
    Ok(imported)
}
