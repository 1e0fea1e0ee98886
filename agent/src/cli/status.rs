//! `status`: how the node stands now.

use std::time::Duration;

use itertools::Itertools;
use serde::Serialize;

use super::output::{Format, json, to_stdout};
use super::{Failure, is_root};
use crate::config::{Flags, Loader};
use crate::host::Host;
use crate::host::store::StoredStatus;
use crate::model::{Exit, Outcome, Reason, Request, Status, Then};
use crate::reconcile::Agent;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
}

/// The service's report while it keeps that fresh; otherwise a look of our own.
pub struct Onlooker {
    host: Host,
    pub agent: Agent,
    pub follows_service: bool,
}

impl Onlooker {
    pub fn new(host: Host) -> Self {
        let loader = Loader::new(host.clone(), Flags::default());
        Self {
            agent: Agent::new(host.clone(), loader, Request { dry_run: true, ..Request::default() }),
            host,
            follows_service: false,
        }
    }

    /// The outcome comes with it if the node is joined and this looked for itself.
    pub async fn look(&mut self) -> Result<(Option<AgedStatus>, Option<Outcome>), Failure> {
        let aged =
            |status, age: Option<Duration>| AgedStatus { status, age_seconds: age.map(|age| age.as_secs()) };
        let (stored, is_current) = match self.host.stored_status() {
            StoredStatus::Absent => (None, true),
            StoredStatus::Damaged => (None, false),
            StoredStatus::Fresh(status, age) => (Some(aged(status, Some(age))), true),
            StoredStatus::Stale(status, age) => (Some(aged(status.stale(), age)), false),
        };
        self.follows_service = is_current && self.host.service_runs();
        if !is_root() || self.follows_service {
            return Ok((stored, None));
        }
        let preview = self.agent.preview().await?;
        let joined = preview.facts.standing.is_some();
        // A failed `join` knew more than this does: its flags were not saved.
        let is_failure = |Status { reason, registered, .. }: &Status| {
            !reason.is_normal() && !registered && *reason != Reason::StatusStale
        };
        let failure = stored.filter(|stored| !joined && is_failure(&stored.status));
        let outcome = if let Then::Report(outcome) = preview.then { Some(outcome) } else { None };
        Ok((failure.or(Some(aged(preview.status, Some(Duration::ZERO)))), outcome.filter(|_| joined)))
    }
}

#[derive(Serialize)]
pub struct AgedStatus {
    #[serde(flatten)]
    pub status: Status,
    age_seconds: Option<u64>,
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

fn describe(AgedStatus { status, age_seconds }: &AgedStatus) -> String {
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
        ("age", age_seconds.map(|age| format!("{age} s"))),
    ];
    let rows = rows.into_iter().filter_map(|(name, value)| Some((name, value?))).chain(status.details.rows());
    let pending = status.details.pending.iter().map(|pending| ("pending", pending.to_string()));
    rows.chain(pending).map(|(name, value)| format!("{name:12} {value}")).join("\n")
}
