//! `join`: passes until the goal is reached, cannot be, or the time is up.

use std::time::Duration;

use super::output::{time_limit, to_stderr, to_stdout};
use super::{Failure, require_root, require_valid};
use crate::config::{Flags, Loader};
use crate::host::Host;
use crate::model::{Exit, Goal, Problem, Reason, Request};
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
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(host: Host, mut args: Args) -> Result<(), Failure> {
    if let Some(address) = args.address.take() {
        args.flags.add_server(address);
    }
    let loader = Loader::new(host.clone(), args.flags.clone());
    require_valid(&loader)?;
    require_root()?;
    let mut agent =
        Agent::new(host, loader, Request { by_hand: true, take_name: args.take_name, dry_run: false });
    let mut latest = None;
    tokio::time::timeout(args.timeout, pursue(&mut agent, &args, &mut latest)).await.unwrap_or_else(|_| {
        let why = latest.map_or_else(|| "the first attempt has not ended".to_owned(), |why| why.to_string());
        let limit = humantime::format_duration(args.timeout);
        Err(Failure::new(Exit::NotReached, format!("not {} after {limit}: {why}", args.wait)))
    })
}

async fn pursue(agent: &mut Agent, args: &Args, latest: &mut Option<Problem>) -> Result<(), Failure> {
    agent.forgive().await.map_err(|error| host_fault(&error))?;
    let mut unsaved = !args.no_save;
    loop {
        let report = agent.pass().await;
        let why = latest.insert(report.outcome.dissent.clone().unwrap_or_else(|| report.outcome.why.clone()));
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
            to_stdout(&format!("{} is {}", report.status.node.unwrap_or_default(), args.wait));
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
