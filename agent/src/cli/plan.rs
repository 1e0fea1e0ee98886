//! `plan`: what a pass would do, and on what evidence.

use serde::Serialize;

use super::output::{Format, json, to_stdout};
use super::{Failure, require, require_root, require_valid};
use crate::config::{Flags, Loader};
use crate::decide::{is_disowned, repair_for};
use crate::host::Host;
use crate::model::{
    Access, Credentials, Datastore, Exit, Facts, Kubelet, Likeness, Pending, Pods, Problem, Question, Reason,
    Record, Repair, Request, ResetPolicy, Status, Step, Then, plain_text,
};
use crate::reconcile::{Agent, Preview, reset};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, short, value_enum, default_value_t)]
    pub output: Format,
    /// Exit 4 if anything would be done, is pending or is failing
    #[arg(long)]
    pub exit_code: bool,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Serialize)]
struct Shown {
    version: u32,
    evidence: Vec<String>,
    actions: Vec<String>,
    unchecked: Vec<String>,
    status: Status,
    #[serde(skip)]
    result: Option<Problem>,
    /// Nothing needs a person, or would change the node.
    #[serde(skip)]
    is_at_rest: bool,
}

pub async fn run(host: Host, args: Args) -> Result<(), Failure> {
    let loader = Loader::new(host.clone(), args.flags);
    require_valid(&loader)?;
    require_root()?;
    let shown = look(&host, loader).await?;
    match args.output {
        Format::Json => json(&shown),
        Format::Text => print(&shown),
    }
    require(shown.is_at_rest || !args.exit_code, Exit::Pending, "something is pending or failing")
}

/// As `--output json` gives it.
pub async fn document(host: &Host, loader: Loader) -> Result<serde_json::Value, Failure> {
    Ok(serde_json::json!(look(host, loader).await?))
}

async fn look(host: &Host, loader: Loader) -> Result<Shown, Failure> {
    let request = Request { by_hand: true, dry_run: true, ..Request::default() };
    let preview = Agent::new(host.clone(), loader, request).preview().await?;
    let Preview { status, steps, then, facts, .. } = &preview;
    let result = if let Then::Report(outcome) = then {
        Some(outcome.dissent.as_ref().unwrap_or(&outcome.why).clone())
    } else {
        None
    };
    let is_note = |step: &Step| matches!(step, Step::SaveRecord(_) | Step::RememberControlPlanes);
    let is_well = result.as_ref().is_some_and(|result| result.reason == Reason::Ready)
        && preview.settings.incomplete.is_none();
    let mut shown = Shown {
        version: 1,
        evidence: evidence(facts).iter().map(|line| plain_text(line)).collect(),
        actions: steps.iter().map(ToString::to_string).collect(),
        unchecked: Vec::new(),
        status: status.clone(),
        is_at_rest: is_well && steps.iter().all(is_note) && status.details.change.is_none(),
        result,
    };
    foresee_join(host, &preview, &mut shown).await?;
    Ok(shown)
}

fn print(Shown { evidence, actions, unchecked, status, result, .. }: &Shown) {
    let actions = if actions.is_empty() { vec!["nothing".to_owned()] } else { actions.clone() };
    let diff = status.details.pending.iter().flat_map(Pending::diff);
    let pending = diff.chain(status.details.change.iter().map(ToString::to_string)).collect();
    let result = result.iter().map(ToString::to_string).collect();
    for (title, lines) in [
        ("Evidence", evidence),
        ("Would do", &actions),
        ("Pending", &pending),
        ("Not checked", unchecked),
        ("Result", &result),
    ] {
        if !lines.is_empty() {
            to_stdout(&format!("{title}:\n  {}", lines.join("\n  ")));
        }
    }
}

/// What lies past the certificate, which `plan` does not ask for.
async fn foresee_join(host: &Host, preview: &Preview, shown: &mut Shown) -> Result<(), Failure> {
    let (Then::Ask(Question::Name(name)), Some(Ok(cluster))) = (&preview.then, &preview.facts.cluster) else {
        return Ok(());
    };
    let repair = repair_for(&preview.facts, cluster, name, None);
    shown.unchecked.push(format!("whether another machine holds the name {name}: that takes a certificate"));
    shown.unchecked.push("the host checks: `muster-agent doctor` runs them".to_owned());
    if repair != Repair::Reset {
        shown.actions.push(format!("claim the name, {repair}"));
        return Ok(());
    }
    shown.unchecked.push("whether a new CA is only a rotated one, which would need no reset".to_owned());
    if preview.settings.reset == ResetPolicy::Never {
        shown.actions.push("report that a reset is needed, since the settings say `reset: never`".to_owned());
    } else {
        shown.actions.push(format!("claim the name, {repair}; the reset would:"));
        let lines = reset::preview(host, &preview.settings).await?;
        shown.actions.extend(lines.iter().map(|line| format!("  {line}")));
    }
    Ok(())
}

fn evidence(facts: &Facts) -> Vec<String> {
    let state = &facts.state;
    let credentials = match &state.credentials {
        Credentials::Missing if !state.present => "none, and no other state",
        Credentials::Missing => "none, but other state of a join",
        Credentials::Corrupt(cause) | Credentials::Unknown(cause) => cause,
        Credentials::Expired => "expired, by this host's clock",
        Credentials::Usable if is_disowned(facts) => "another machine's",
        Credentials::Usable => "they parse and have not expired",
    };
    let kubelet = match &facts.kubelet {
        Kubelet::Running(_) => "running",
        Kubelet::Stopped => "stopped",
        Kubelet::Unknown(cause) => cause,
    };
    let datastore = if let Datastore::Possible(evidence) = &facts.datastore { evidence } else { "none" };
    let cluster = facts.cluster.as_ref().map(|cluster| match cluster {
        Ok(cluster) => format!("{} answers, with the CA {}", cluster.server, cluster.ca.describe()),
        Err(problem) => problem.message.clone(),
    });
    let record = facts.record.as_ref().map(|record| describe_record(facts, record));
    let pods = facts.pods.as_ref().map(|pods| match pods {
        Pods::None => "none of a cluster's",
        Pods::Running => "they run",
        Pods::Unknown(cause) => cause,
    });
    let rows = [
        ("record", record.or(Some("none".to_owned()))),
        ("credentials", Some(credentials.to_owned())),
        ("their name", state.name.clone()),
        ("their server", state.server.as_ref().map(ToString::to_string)),
        ("their CA", state.ca.as_ref().map(|ca| ca.describe())),
        ("that server", facts.standing.as_ref().map(describe_access)),
        ("kubelet", Some(kubelet.to_owned())),
        ("datastore", Some(datastore.to_owned())),
        ("pods", pods.map(str::to_owned)),
        ("our cluster", cluster),
        ("new files", facts.inputs.clone().and_then(Result::err).map(|problem| problem.message)),
        ("address", facts.address.as_ref().map(|address| format!("{} on {}", address.ip, address.interface))),
        ("second address", facts.second_address.as_ref().map(|address| address.ip.to_string())),
    ];
    rows.into_iter().filter_map(|(what, seen)| Some(format!("{what}: {}", seen?))).collect()
}

fn describe_record(facts: &Facts, record: &Record) -> String {
    let origin = match record.identity.compare(&facts.machine.identity) {
        Likeness::Same => "this machine's",
        Likeness::Different => "another machine's",
        Likeness::Unknown => "its machine cannot be told",
    };
    let marks = [
        (record.left, "; left"),
        (record.outclaimed, "; another machine has its name"),
        (record.begun.is_some(), "; work was begun"),
    ];
    marks.iter().filter(|(set, _)| *set).fold(origin.to_owned(), |text, (_, mark)| text + mark)
}

fn describe_access(access: &Access) -> String {
    match access {
        Access::Accepted(seen) if seen.node.is_some() => "accepts them, and has their Node".to_owned(),
        Access::Accepted(_) => "accepts them, and has no Node of that name".to_owned(),
        Access::Refused(_) => "answers, and does not accept them".to_owned(),
        Access::OtherCa => "has another CA".to_owned(),
        Access::Silent(_, problem) | Access::Unclear(problem) => problem.message.clone(),
    }
}
