//! `fleet`: what the machines last reported to the config service.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use itertools::Itertools;
use url::Url;

use super::output::{Format, columns, json, to_stderr, to_stdout};
use super::{Failure, approve, require};
use crate::host::Host;
use crate::model::{Exit, plain_text};
use crate::net::{http, tls};
use crate::serve::{self, Options, Overview, Row, State, one_line};

const LARGEST_ANSWER: usize = 64 << 20;
const LONGEST_TEXT: usize = 1200;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<approve::Command>,
    /// Show only machines whose name, role, address, MAC, serial, reason or message holds each of these
    words: Vec<String>,
    /// Show only machines in this state
    #[arg(long, value_enum)]
    state: Option<State>,
    /// The service's view [default: the view-listen of its config]
    #[arg(long, conflicts_with = "config")]
    url: Option<String>,
    /// The service's config [default: /etc/muster/serve.yaml, if there is one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
    /// Exit 4 if the service or a listed machine is failing, or a change is pending on one
    #[arg(long)]
    exit_code: bool,
}

pub async fn run(host: &Host, args: Args) -> Result<(), Failure> {
    if let Some(command) = args.command {
        return approve::run(host, command).await;
    }
    let options = Options::with_config(args.config);
    let overview = overview(host, args.url, &options, args.state, &args.words.join(" ")).await?;
    match args.output {
        Format::Json => json(&overview),
        Format::Text => to_stdout(&table(&overview)),
    }
    let is_at_rest = |row: &Row| {
        matches!(row.state, State::Ready | State::Left | State::Retired)
            && !row.warning
            && row.details.change.is_none()
    };
    let is_at_rest = overview.faults.is_empty() && overview.machines.iter().all(is_at_rest);
    require(is_at_rest || !args.exit_code, Exit::Pending, "something is pending or failing")
}

pub async fn overview(
    host: &Host,
    base: Option<String>,
    options: &Options,
    state: Option<State>,
    words: &str,
) -> Result<Overview, Failure> {
    let base = base.unwrap_or_else(|| local_view(host, options));
    let scheme = if base.contains("://") { "" } else { "http://" };
    let mut url =
        Url::parse(&format!("{scheme}{}/v1/fleet", base.trim_end_matches('/'))).map_err(|error| {
            Failure::new(Exit::Usage, format!("--url: {error}; write it as http://127.0.0.1:9444"))
        })?;
    let state = state.map(|state| state.to_string()).unwrap_or_default();
    url.query_pairs_mut().append_pair("state", &state).append_pair("q", words);
    fetch(&url).await.map_err(|cause| {
        let next = "see that `muster-agent serve` runs there, or give its view-listen with --url";
        let view = url.origin().ascii_serialization();
        Failure::new(Exit::NotReached, plain_text(&format!("no fleet view at {view}: {cause}; {next}")))
    })
}

/// A broken config must not hide the view, which is where the service reports it.
fn local_view(host: &Host, options: &Options) -> String {
    let mut address = serve::view_address(host, options).unwrap_or_else(|fault| {
        to_stderr(&format!("warning: {}; trying {}", plain_text(&fault), serve::DEFAULT_VIEW));
        serve::DEFAULT_VIEW
    });
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    address.to_string()
}

async fn fetch(url: &Url) -> anyhow::Result<Overview> {
    // Plain HTTP must work on a host that has no CA certificates to load.
    let unused_tls =
        (url.scheme() == "http").then(tls::unverified).transpose().map_err(anyhow::Error::msg)?;
    let client = http::builder(unused_tls).https_only(false).no_proxy().build()?;
    let reply = http::send(client.get(url.clone()), LARGEST_ANSWER).await?;
    anyhow::ensure!(reply.status == 200, "it answered {}", reply.status);
    let overview =
        serde_json::from_slice(&reply.body).ok().filter(|overview: &Overview| overview.version == 1);
    overview.ok_or_else(|| anyhow::anyhow!("its answer is not version 1 of a fleet"))
}

fn table(overview: &Overview) -> String {
    let plain = |text: &str| one_line(text, LONGEST_TEXT);
    let cells = |row: &Row| {
        let (role, address) = (row.role.clone().unwrap_or_default(), row.address.iter().join(""));
        let (revision, notes) = (row.details.revision.clone().unwrap_or_default(), row.notes().join(", "));
        let cells = [
            &row.name,
            &row.state.to_string(),
            &role,
            &address,
            &row.last_seen(),
            &row.reason,
            &revision,
            &notes,
        ];
        cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { plain(cell) }).join("\t")
    };
    let heading = "MACHINE\tSTATE\tROLE\tADDRESS\tSEEN\tREASON\tREVISION\tNOTES".to_owned();
    let table = columns([heading].into_iter().chain(overview.machines.iter().map(cells)));
    let counts = overview.counts.iter().map(|(state, count)| format!("{count} {state}")).join(", ");
    let mut lines = Vec::from_iter(overview.faults.iter().map(|fault| format!("warning: {}", plain(fault))));
    lines.push(counts);
    lines.extend(overview.rollouts.iter().map(|rollout| plain(&rollout.to_string())));
    lines.extend(overview.pending_requests.iter().map(|request| plain(&request.to_string())));
    lines.push(String::new());
    for (line, row) in table.lines().zip([None].into_iter().chain(overview.machines.iter().map(Some))) {
        lines.push(line.to_owned());
        lines.extend(row.into_iter().flat_map(Row::explanation).map(|text| format!("    {}", plain(&text))));
    }
    lines.join("\n")
}
