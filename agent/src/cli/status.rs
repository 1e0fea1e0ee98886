//! `status`: how the node stands now.

use super::output::{Format, json, to_stdout};
use super::{Failure, is_root};
use crate::config::{Flags, Loader};
use crate::host::Host;
use crate::model::{Exit, Outcome, Request, Status, Then};
use crate::reconcile::Agent;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
}

/// The service's report while it runs; otherwise a look of our own, since the file may be stale.
pub struct Onlooker {
    host: Host,
    pub agent: Agent,
}

impl Onlooker {
    pub fn new(host: Host) -> Self {
        Self {
            agent: Agent::new(host.clone(), Loader::new(host.clone(), Flags::default()), Request::default()),
            host,
        }
    }

    /// The outcome comes with it if the node is joined and this looked for itself.
    pub async fn look(&mut self) -> Result<(Option<Status>, Option<Outcome>), Failure> {
        let stored = self.host.status();
        if !is_root() || self.host.service_runs() {
            return Ok((stored, None));
        }
        let preview = self.agent.preview().await?;
        let joined = preview.facts.standing.is_some();
        // A failed `join` knew more than this does: its flags were not saved.
        let failure = stored.filter(|stored| !joined && !stored.reason.is_normal());
        let outcome = if let Then::Report(outcome) = preview.then { Some(outcome) } else { None };
        Ok((failure.or(Some(preview.status)), outcome.filter(|_| joined)))
    }
}

pub async fn run(host: Host, args: &Args) -> Result<(), Failure> {
    let (status, _) = Onlooker::new(host).look().await?;
    let none =
        || Failure::new(Exit::NotReached, "there is no status yet; see `systemctl status muster-agent`");
    let status = status.ok_or_else(none)?;
    match args.output {
        Format::Json => json(&status),
        Format::Text => to_stdout(&describe(&status)),
    }
    Ok(())
}

fn describe(status: &Status) -> String {
    let yes = |fact: bool| Some(if fact { "yes" } else { "no" }.to_owned());
    let rows = [
        ("node", status.node.clone()),
        ("role", status.role.clone()),
        ("server", status.server.clone()),
        ("registered", yes(status.registered)),
        ("ready", yes(status.ready)),
        ("schedulable", yes(status.schedulable)),
        ("reason", Some(status.reason.to_string())),
        ("message", Some(status.message.clone())),
        ("next", Some(status.next.clone()).filter(|next| !next.is_empty())),
        ("attempts", Some(status.attempts.to_string())),
    ];
    let lines: Vec<_> =
        rows.into_iter().filter_map(|(name, value)| Some(format!("{name:12} {}", value?))).collect();
    lines.join("\n")
}
