//! `join`: passes until the goal is reached, cannot be, or the time is up.

use std::time::Duration;

use serde_json::json;

use super::kubeadm_flags::KubeadmFlags;
use super::output::{Format, json, to_stderr, to_stdout};
use super::{Failure, plan, require_root, require_valid, time_limit};
use crate::config::{Flags, Loader, checks_without_effect};
use crate::host::Host;
use crate::model::{Exit, Goal, Problem, Reason, Request, Status};
use crate::reconcile::{Agent, Report, host_fault};

#[derive(clap::Args)]
pub struct Args {
    /// The API server, as in the line that kubeadm prints; the same as --server
    address: Option<String>,
    /// How far to wait
    #[arg(long, value_enum, default_value_t = Goal::Registered)]
    wait: Goal,
    /// When to give up; 0 is never
    #[arg(long, default_value = "5m", value_parser = time_limit)]
    timeout: Duration,
    /// Take a name from a silent machine after 30 s
    #[arg(long)]
    take_name: bool,
    /// Do not save these flags for later boots
    #[arg(long)]
    no_save: bool,
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    pub kubeadm: KubeadmFlags,
    #[command(flatten)]
    flags: Flags,
}

/// What the passes so far have come to.
#[derive(Default)]
struct Latest {
    why: Option<Problem>,
    status: Option<Status>,
    changed: bool,
}

pub async fn run(host: Host, mut args: Args) -> Result<(), Failure> {
    if let Some(address) = args.address.take() {
        args.flags.add_server(address);
    }
    args.kubeadm.apply(&mut args.flags)?;
    if args.kubeadm.dry_run {
        return plan::run(host, plan::Args { output: args.output, exit_code: false, flags: args.flags })
            .await;
    }
    let mut latest = Latest::default();
    let result = join(host, &args, &mut latest).await;
    let Latest { status, changed, .. } = latest;
    match (args.output, &result) {
        (Format::Json, _) => {
            let error = result.as_ref().err().map(|failure| &failure.text);
            json(&json!({ "version": 1, "changed": changed, "status": status, "error": error }));
        }
        (Format::Text, Ok(())) => {
            to_stdout(&format!("{} is {}", status.and_then(|it| it.node).unwrap_or_default(), args.wait))
        }
        (Format::Text, Err(_)) => {}
    }
    result
}

async fn join(host: Host, args: &Args, latest: &mut Latest) -> Result<(), Failure> {
    let loader = Loader::new(host.clone(), args.flags.clone());
    require_valid(&loader)?;
    require_root()?;
    checks_without_effect(loader.local().ignore_checks.iter().map(String::as_str))
        .iter()
        .for_each(|note| to_stderr(note));
    let mut agent =
        Agent::new(host, loader, Request { by_hand: true, take_name: args.take_name, ..Request::default() });
    tokio::time::timeout(args.timeout, pursue(&mut agent, args, latest)).await.unwrap_or_else(|_| {
        let why = latest
            .why
            .as_ref()
            .map_or_else(|| "the first attempt has not ended".to_owned(), |why| why.to_string());
        let limit = humantime::format_duration(args.timeout);
        Err(Failure::new(Exit::NotReached, format!("not {} after {limit}: {why}", args.wait)))
    })
}

async fn pursue(agent: &mut Agent, args: &Args, latest: &mut Latest) -> Result<(), Failure> {
    agent.forgive().await.map_err(|error| host_fault(&error))?;
    let mut unsaved = !args.no_save;
    loop {
        let report = agent.pass().await;
        (latest.status, latest.changed) = (Some(report.status.clone()), report.changed);
        let why =
            latest.why.insert(report.outcome.dissent.clone().unwrap_or_else(|| report.outcome.why.clone()));
        if let Some(exit) = hopeless(why, &report) {
            return Err(Failure::new(exit, why));
        }
        let in_our_cluster = report.status.registered && report.outcome.dissent.is_none();
        // At once, so that the service has the same settings while this waits for Ready.
        if in_our_cluster && std::mem::take(&mut unsaved) {
            match agent.loader().save_flags() {
                Ok(notes) => notes.iter().for_each(|note| to_stderr(note)),
                Err(error) => to_stderr(&format!("warning: the flags were not saved: {error}")),
            }
        }
        // A Node that an earlier kubelet left says nothing about this join.
        if in_our_cluster && report.outcome.kubelet_works && report.status.reaches(args.wait) {
            report
                .status
                .details
                .pending
                .iter()
                .for_each(|pending| to_stderr(&format!("pending: {pending}")));
            return Ok(());
        }
        agent.pause(&report.outcome).await;
    }
}

/// The exit code, if waiting cannot help.
fn hopeless(why: &Problem, report: &Report) -> Option<Exit> {
    match why.reason {
        Reason::WaitingForConfig if report.settings_complete => Some(Exit::Usage),
        Reason::HostNotReady | Reason::Left => Some(Exit::NotReached),
        reason => Some(reason.exit()).filter(|exit| *exit != Exit::NotReached),
    }
}
