//! `apply`: gives a working node its pending settings now.

use std::time::Duration;

use serde_json::json;

use super::output::{Format, json, to_stdout};
use super::{Failure, require, require_root, require_valid, time_limit};
use crate::config::{Flags, Loader};
use crate::decide::obstacle_to_change;
use crate::host::Host;
use crate::model::{ApplyRequest, ChangeState, Exit, Need, Pending, Problem, Request, Status};
use crate::reconcile::{Agent, Preview, Report};

#[derive(clap::Args)]
pub struct Args {
    /// Evict the node's pods first, if the change needs that
    #[arg(long)]
    drain: bool,
    /// When to give the drain up; 0 is never [default: the settings' drain-timeout]
    #[arg(long, value_parser = time_limit, value_name = "TIME", requires = "drain")]
    drain_timeout: Option<Duration>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
}

/// How long the kubelet gets to work as it is: before a change, and after a rollback.
const PATIENCE: Duration = Duration::from_secs(90);

pub async fn run(host: Host, args: Args) -> Result<(), Failure> {
    let (mut settings, mut status) = (Vec::new(), None);
    let result = apply(&host, &args, &mut settings, &mut status).await;
    if args.output == Format::Json {
        let (changed, error) =
            (result.as_ref().is_ok_and(|changed| *changed), result.as_ref().err().map(|it| &it.text));
        json(
            &json!({ "version": 1, "changed": changed, "settings": settings, "status": status, "error": error }),
        );
    }
    result.map(drop)
}

/// Whether the node has new settings.
async fn apply(
    host: &Host,
    args: &Args,
    settings: &mut Vec<Pending>,
    status: &mut Option<Status>,
) -> Result<bool, Failure> {
    let say = |text: &str| {
        if args.output == Format::Text {
            to_stdout(text)
        }
    };
    let loader = Loader::new(host.clone(), Flags::default());
    require_valid(&loader)?;
    require_root()?;
    let apply = ApplyRequest {
        may_drain: args.drain,
        drain_timeout: args.drain_timeout,
        at: host.system.now().as_secs(),
    };
    let mut agent = Agent::new(host.clone(), loader, Request { apply: Some(apply), ..Request::default() });
    let preview = agent.preview().await?;
    settings.clone_from(&status.insert(preview.status.clone()).details.pending);
    settings.iter().flat_map(Pending::diff).for_each(|line| say(&line));
    let Some(revision) = check(preview, args)?.filter(|_| !args.dry_run) else {
        say(if settings.is_empty() { "nothing is pending" } else { "nothing was changed" });
        return Ok(false);
    };
    // So that the service gives up a drain that nobody goes on with.
    let _lock = host.lock_apply().await.map_err(Problem::from)?;
    let mut idle_since = tokio::time::Instant::now();
    loop {
        let report = agent.pass().await;
        *status = Some(report.status.clone());
        if report.status.details.is_changing() {
            idle_since = tokio::time::Instant::now();
        } else if let Some(verdict) = verdict(&report, &revision, idle_since.elapsed() > PATIENCE) {
            verdict?;
            say(&format!("{} works with revision {revision}", report.status.node.unwrap_or_default()));
            return Ok(true);
        }
        agent.pause(&report.outcome.recheck_in(Duration::from_secs(2))).await;
    }
}

/// The revision that the node is to get, if any; or why it cannot.
fn check(Preview { settings, facts, status, .. }: Preview, args: &Args) -> Result<Option<String>, Failure> {
    if let Some(change) = facts.record.as_ref().and_then(|record| record.change.as_ref()) {
        return Ok(Some(change.inputs.revision()));
    }
    let drift = match (facts.drift, settings.incomplete) {
        (Some(drift), _) => drift?,
        (None, Some(problem)) => return Err(problem.into()),
        (None, None) if status.reason.is_normal() && status.registered => {
            return Err(Failure::new(
                Exit::Usage,
                "the settings say nothing about this node; see `muster-agent config show`",
            ));
        }
        (None, None) => {
            return Err(Problem {
                message: format!("nothing was applied: {}", status.message),
                ..status.problem()
            }
            .into());
        }
    };
    let Some(needs) = drift.needs() else { return Ok(None) };
    obstacle_to_change(&drift).map_or(Ok(()), Err)?;
    let why = drift.hazard.as_ref().map(|hazard| format!(", since {hazard}")).unwrap_or_default();
    require(
        needs == Need::Restart || args.drain || args.dry_run,
        Exit::Refused,
        format!("this needs a drain{why}; pass --drain"),
    )?;
    Ok(Some(drift.inputs.revision()))
}

/// `None` while waiting can help.
fn verdict(
    Report { status, outcome, obstacle, .. }: &Report,
    revision: &str,
    is_late: bool,
) -> Option<Result<(), Failure>> {
    let Some(change) = &status.details.change else {
        let is_done = outcome.kubelet_works && status.details.revision.as_deref() == Some(revision);
        let changed_again = outcome.kubelet_works.then_some("the settings changed meanwhile".to_owned());
        let why = changed_again.unwrap_or_else(|| status.problem().to_string());
        return (is_done || is_late).then(|| require(is_done, Exit::NotReached, why));
    };
    Some(Err(match (change.state, obstacle) {
        (ChangeState::Blocked, Some(problem)) => problem.clone().into(),
        (ChangeState::Held, _) => Failure::new(Exit::Refused, &change.message),
        (ChangeState::Failed, _) if outcome.kubelet_works => Failure::new(Exit::NotReached, &change.message),
        _ if is_late => {
            Failure::new(Exit::NotReached, format!("{}; the node is {}", change.message, status.problem()))
        }
        _ => return None,
    }))
}
