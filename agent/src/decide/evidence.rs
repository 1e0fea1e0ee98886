//! What it takes to move a node to another cluster, which costs it every pod: proof, or a person's word.

use std::time::Duration;

use super::ownership::{disowned, is_proven, own_record};
use super::{ask, report, save};
use crate::model::{
    Access, CaBundle, Cluster, Endpoint, Facts, Plan, Pods, Problem, Question, Reason, Record, ResetPolicy,
    Settings,
};

/// How long a 401 or a silence must last before it is believed.
pub const PATIENCE: Duration = Duration::from_secs(60);
const MOST_REMEMBERED: usize = 8;

pub fn has_word(settings: &Settings, facts: &Facts) -> bool {
    facts.request.is_order() || settings.reset == ResetPolicy::Always
}

/// `None` if the node may leave its own cluster for `wanted`, whose CA is another.
pub fn hold(settings: &Settings, facts: &Facts, wanted: &Cluster) -> Option<Plan> {
    let record = own_record(facts);
    let behind_balancer = record.iter().flat_map(|record| &record.balancer);
    let own_address_has_other_ca = matches!(facts.standing, Some(Access::OtherCa))
        || own_server(facts).into_iter().chain(behind_balancer).any(|server| *server == wanted.server);
    if disowned(facts).is_some() || own_address_has_other_ca || has_word(settings, facts) {
        return None;
    }
    let Some(pods) = &facts.pods else { return Some(ask(Question::Pods)) };
    let were_both_alive = record.is_some_and(|record| was_alive_beside(record, &wanted.ca));
    let is_idle = *pods == Pods::None && !were_both_alive;
    let why = match &facts.standing {
        // What an image brought along: nothing shows that this machine ever was that node.
        _ if is_idle && !is_proven(facts) => return None,
        None if own_server(facts).is_some() => return Some(ask(Question::Standing)),
        Some(Access::Refused(_) | Access::Accepted(_)) => {
            let noted = record.filter(|_| !were_both_alive).map(|record| beside(record.clone(), &wanted.ca));
            let steps = noted.map(save).into_iter().collect();
            return Some(Plan { steps, ..report(word_needed("its own cluster is alive")) });
        }
        _ if is_idle => return None,
        _ if were_both_alive => {
            "both have been seen alive, so its own cluster's silence proves nothing".to_owned()
        }
        _ => describe(pods),
    };
    Some(report(word_needed(&why)))
}

/// `None` if no pod would be lost by treating state of unknown origin as nobody's.
pub fn hold_for_pods(settings: &Settings, facts: &Facts) -> Option<Plan> {
    const NO_PROOF: &str = "nothing shows that this node is of the cluster that the settings name";
    match &facts.pods {
        _ if has_word(settings, facts) => None,
        None => Some(ask(Question::Pods)),
        Some(Pods::None) => None,
        Some(pods) => {
            let message = format!("{NO_PROOF}, and {}", describe(pods));
            let next = "if the settings are right, run `muster-agent join`";
            Some(report(Problem::new(Reason::ResetRequired, message, next)))
        }
    }
}

pub fn own_server(facts: &Facts) -> Option<&Endpoint> {
    facts.state.server.as_ref().or_else(|| own_record(facts)?.server.as_ref())
}

/// Notes that the cluster with this CA answered while the node's own did.
pub fn beside(mut record: Record, ca: &CaBundle) -> Record {
    if !was_alive_beside(&record, ca) {
        record.alive_beside.splice(..0, ca.pins().iter().take(1).map(ToString::to_string));
        record.alive_beside.truncate(MOST_REMEMBERED);
    }
    record
}

fn was_alive_beside(record: &Record, ca: &CaBundle) -> bool {
    ca.pins().iter().any(|pin| record.alive_beside.contains(&pin.to_string()))
}

fn describe(pods: &Pods) -> String {
    match pods {
        Pods::Unknown(cause) => format!("pods may run here ({cause})"),
        _ => "pods run here".to_owned(),
    }
}

fn word_needed(why: &str) -> Problem {
    Problem::new(
        Reason::ResetRequired,
        format!("the settings name another cluster than this node's, and it stays where it is: {why}"),
        "correct the settings. To move the node and end its pods, run `muster-agent join` or set `reset: always`",
    )
}
