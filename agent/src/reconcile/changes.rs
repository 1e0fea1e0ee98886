//! Tells of each change to a node, in the log and as an Event, with what asked for it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::observe::Pass;
use super::report::step;
use crate::decide::{is_disowned, own_record};
use crate::kube::Client;
use crate::model::{Credentials, Repair, Step, plain_text};

/// An Event is a courtesy, and must not hold up the loop.
pub const EVENT_DEADLINE: Duration = Duration::from_secs(2);

/// The setting's source or the fault that is behind a step. `None` for what changes only Muster's notes.
pub fn cause(Pass { settings, facts, .. }: &Pass, what: &Step) -> Option<String> {
    let origins = &settings.origins;
    let source = |key: &str| format!("{key} from {}", origins.of(key).unwrap_or("the defaults"));
    let record = own_record(facts);
    Some(match what {
        Step::PatchNode(patch) => {
            let source = |key: &String| {
                let recorded = record.and_then(|record| record.assignment.labels.get(key));
                origins.of_label(key).or(recorded.map(String::as_str)).unwrap_or("the settings")
            };
            let sources = Vec::from_iter(patch.labels.keys().map(source).collect::<BTreeSet<_>>());
            (!sources.is_empty()).then(|| format!("labels from {}", sources.join(" and ")))?
        }
        Step::StopKubelet if is_disowned(facts) => "its credentials are another machine's".to_owned(),
        Step::StopKubelet => "the node has left".to_owned(),
        Step::StartKubelet => "it was not running".to_owned(),
        Step::RestartKubelet => "it has not registered".to_owned(),
        Step::RewriteFiles => {
            "it does not work, and the settings or the cluster's config have changed".to_owned()
        }
        Step::ChangeAddress(_) => "the host's addresses have changed".to_owned(),
        Step::ChangeServer(_) if record.is_some_and(|record| !record.balancer.is_empty()) => {
            source("local-balancer")
        }
        Step::ChangeServer(_) => source("server"),
        Step::UseBalancer(_) => source("local-balancer"),
        Step::RemoveEtcdMember(_) => source("replace-etcd-member"),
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
pub async fn announce(what: &Step, cause: &str, member: Option<(Client, String)>) {
    let text = plain_text(&format!("{what} ({cause})"));
    step(format_args!("done: {text}"));
    if let Some((client, name)) = member {
        let posted = tokio::time::timeout(EVENT_DEADLINE, client.post_change(&name, &text)).await;
        if !matches!(posted, Ok(Ok(()))) {
            tracing::warn!("warning: the Event for that could not be posted");
        }
    }
}
