//! Rows 2 and 6: a node leaves when it is drained and deleted, and stays out until it is a member again.

use super::ownership::{disowned, record_of_state, registration};
use super::{act, ask, kubelet, lacks_standing, readiness, report, save};
use crate::model::{Datastore, Facts, Node, Plan, Problem, Question, Reason, Record, Registration};

pub fn left() -> Problem {
    Problem::new(Reason::Left, "this node has left its cluster", "run `muster-agent join` to bring it back")
}

pub fn removed_server() -> Problem {
    let next = "`muster-agent join` sets that data aside, and joins the server anew";
    Problem::new(Reason::Left, "this server was removed from etcd; it stays out, and keeps its data", next)
}

/// Whether deleting this Node means that it is to stay out.
pub fn stays_out(node: &Node) -> bool {
    (node.cordoned && !node.has_own_cordon()) || node.is_control_plane()
}

/// Row 6. Only a deletion that the API server announced counts: a Node is also missing after a restore.
pub fn leave(facts: &Facts, seen: &Registration) -> Option<Plan> {
    let may_leave = !facts.quirks().unit_is_control_plane() || facts.datastore == Datastore::Absent;
    let deleted = seen.deleted.as_ref().filter(|node| may_leave && seen.node.is_none() && stays_out(node))?;
    let record = record_of_state(facts).filter(|record| record.node_uid.as_ref() == Some(&deleted.uid))?;
    let steps = [vec![save(record.clone().leave())], kubelet::stop(facts)].concat();
    Some(Plan { steps, ..report(reason(facts)).in_row(6) })
}

/// Row 2.
pub fn stay_out(facts: &Facts, record: &Record) -> Plan {
    if lacks_standing(facts) {
        return ask(Question::Standing);
    }
    let is_ours =
        |node: &Node| record.node_uid.as_ref() == Some(&node.uid) || readiness::is_registered(facts, node);
    if registration(facts).and_then(|seen| seen.node.as_ref()).is_some_and(is_ours)
        && disowned(facts).is_none()
    {
        return act(vec![save(record.clone().come_back())]);
    }
    Plan { steps: kubelet::stop(facts), ..report(reason(facts)) }
}

fn reason(facts: &Facts) -> Problem {
    let mut problem = left();
    if facts.datastore != Datastore::Absent {
        problem.message += "; its kubelet is not stopped, since the host may hold the cluster's data";
    }
    problem
}
