//! Tells of each change to a node, in the log and as an Event, with what asked for it.

use std::fmt::Display;
use std::time::Duration;

use itertools::Itertools;

use super::observe::Pass;
use super::report::{step, warn};
use crate::decide::{is_disowned, own_record};
use crate::host::Host;
use crate::kube::{ApiError, Client};
use crate::model::{ChangeStep, Credentials, Entry, Facts, Pending, Repair, Settings, Step, plain_text};

/// The setting's source or the fault that is behind a step. `None` for what changes only Muster's notes.
pub fn cause(Pass { settings, facts, .. }: &Pass, what: &Step) -> Option<String> {
    let origins = &settings.origins;
    let source = |key: &str| format!("{key} from {}", origins.of(key).unwrap_or("the defaults"));
    let record = own_record(facts);
    let was_balanced = record.is_some_and(|record| !record.balancer.is_empty());
    Some(match what {
        Step::PatchNode(patch) => {
            let source = |key: &String| {
                let recorded = record.and_then(|record| record.assignment.labels.get(key));
                origins.of_label(key).or(recorded.map(String::as_str)).unwrap_or("the settings")
            };
            let sources = patch.labels.keys().map(source).sorted().dedup().join(" and ");
            (!sources.is_empty()).then(|| format!("labels from {sources}"))?
        }
        Step::StopKubelet if is_disowned(facts) => "its credentials are another machine's".to_owned(),
        Step::StopKubelet if facts.name.is_some() => "its own renewals may be what holds its name".to_owned(),
        Step::StopKubelet => "the node has left".to_owned(),
        Step::StartKubelet => "it was not running".to_owned(),
        Step::RestartKubelet => "it has not registered".to_owned(),
        Step::RestoreFiles => "it keeps crashing with the new ones too".to_owned(),
        Step::RewriteFiles => {
            "it does not work, and the settings or the cluster's config have changed".to_owned()
        }
        Step::ChangeAddress(_) => "the host's addresses have changed".to_owned(),
        Step::DeleteBridge => "its address is outside the node's pod range, and no pod uses it".to_owned(),
        Step::RepinToken => "the cluster's CA was rotated".to_owned(),
        Step::RestoreStartConfig => "it was gone or damaged".to_owned(),
        Step::RenewCertificates => source("renew-certificates"),
        Step::ChangeServer(_) if was_balanced => source("local-balancer"),
        Step::ChangeServer(_) => source("server"),
        Step::UseBalancer(_) => source("local-balancer"),
        Step::RemoveEtcdMember(_) => source("replace-etcd-member"),
        Step::Retire => "the config service has retired it".to_owned(),
        Step::SetHostname(_) => source("set-hostname"),
        Step::Cordon(purpose) => format!("for {purpose}"),
        Step::Uncordon => "nothing holds it any more".to_owned(),
        Step::Change(step) => of_change(facts, settings, step),
        Step::Join { .. } if !facts.state.present => return None,
        Step::Join { .. } if is_disowned(facts) => "the state was another machine's".to_owned(),
        Step::Join { repair: Repair::Reset, .. } => source("server"),
        Step::Join { .. } => match &facts.state.credentials {
            Credentials::Corrupt(cause) => cause.clone(),
            _ => "the credentials were missing, expired or refused".to_owned(),
        },
        _ => return None,
    })
}

/// `member` may post the Node's Events.
pub async fn announce(host: &Host, what: &Step, cause: &str, member: Option<(Client, String)>) {
    let is_failure =
        matches!(what, Step::Change(ChangeStep::RollBack(Some(_)) | ChangeStep::GiveUp(Some(_))));
    let text = plain_text(&format!("{what} ({cause})"));
    step(format_args!("done: {text}"));
    let entry = note(host, &text, is_failure);
    if let Some((client, name)) = member {
        post_event(client.post_change(&name, &entry), "for that").await;
    }
}

/// Adds a change to the node's history.
pub fn note(host: &Host, text: &str, is_failure: bool) -> Entry {
    let entry = Entry::of_change(text, is_failure, host.system.now().as_secs());
    host.add_to_history(entry.clone()).map_or_else(warn, drop);
    entry
}

fn of_change(facts: &Facts, settings: &Settings, step: &ChangeStep) -> String {
    let under_way = own_record(facts).and_then(|record| record.change.as_ref());
    let revision = under_way.map(|change| change.inputs.revision()).unwrap_or_default();
    match (step, facts.drift.iter().flatten().next()) {
        (ChangeStep::RollBack(cause) | ChangeStep::GiveUp(cause), _) => {
            format!("revision {revision}: {}", cause.as_deref().unwrap_or("it was interrupted or withdrawn"))
        }
        (ChangeStep::Drain | ChangeStep::Apply, Some(drift)) => {
            let source = |pending: &Pending| {
                let key = pending.setting.split('.').next().unwrap_or_default();
                settings.origins.of(key).unwrap_or(if drift.has_new_cluster_config {
                    "the cluster"
                } else {
                    "the settings"
                })
            };
            let listed = drift
                .pending
                .iter()
                .take(10)
                .map(|pending| format!("{pending} from {}", source(pending)))
                .join("; ");
            let asker = if facts.request.apply.is_some() { "`muster-agent apply`" } else { "apply-changes" };
            format!("revision {}, by {asker}: {listed}", drift.inputs.revision())
        }
        _ => format!("the kubelet works with revision {revision}"),
    }
}

/// An Event is a courtesy, and must not hold up the loop.
pub async fn post_event(post: impl Future<Output = Result<(), ApiError>>, which: impl Display) {
    if !matches!(tokio::time::timeout(Duration::from_secs(2), post).await, Ok(Ok(()))) {
        tracing::warn!("warning: the Event {which} could not be posted");
    }
}
