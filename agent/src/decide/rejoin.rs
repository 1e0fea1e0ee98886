//! Rows 9 to 13: the node has no credentials that work, so it may need new ones.

use std::time::Duration;

use super::ownership::{claim, disowned, node_name, own_record, shows_this_machine};
use super::{act, ask, balancer_endpoints, holds_datastore, may_restart, name, readiness, report};
use crate::model::{
    CaBundle, Cluster, Credentials, Datastore, Distribution, Facts, NameFacts, Node, NodeType, Plan, Problem,
    Question, Reason, Repair, ResetPolicy, Settings, Standing, Step,
};

/// How long a 401 or a silence must last before it is believed.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn decide(settings: &Settings, facts: &Facts) -> Plan {
    if let Credentials::Unknown(cause) = &facts.state.credentials {
        let message = format!("the kubelet's files cannot be judged: {cause}");
        let next = "check the disk and its mounts; nothing is changed meanwhile";
        return report(Problem::new(Reason::HostNotReady, message, next));
    }
    let standing = facts.standing.as_ref().filter(|_| disowned(facts).is_none());
    if let Some(Standing::Unclear(problem)) = standing {
        return report(problem.clone());
    }
    let cluster = match (&facts.cluster, standing) {
        (None, _) => return ask(Question::Cluster),
        (Some(Ok(cluster)), _) => cluster,
        (Some(Err(problem)), _) => return report(cause_of_wait(settings, facts, standing, problem)),
    };
    if let Some(plan) = standing.and_then(|standing| give_it_time(settings, facts, standing, cluster)) {
        return plan;
    }
    if let Some(problem) = settings.incomplete.as_ref().or(cluster.obstacle.as_ref()) {
        return report(problem.clone());
    }
    if let Datastore::Possible(evidence) = &facts.datastore {
        return report(holds_datastore(evidence));
    }
    // Only a blank host becomes a control-plane node by itself.
    let may_promote =
        !facts.state.present || (facts.request.by_hand && facts.node_type == NodeType::ControlPlane);
    let same_family = settings.distribution.is_none_or(|wanted| wanted == facts.distribution);
    if let Some(problem) = readiness::other_kind(settings, facts)
        .filter(|_| !(may_promote && same_family && settings.node_type == facts.node_type))
    {
        return report(problem);
    }
    let Some(wanted) = node_name(settings, facts) else {
        let next = "give it a hostname, or set node-name";
        return report(Problem::new(Reason::WaitingForHost, "this host is still called localhost", next));
    };
    let seen = match &facts.name {
        None => return ask(Question::Name(wanted.to_owned())),
        Some(Err(problem)) => return report(problem.clone()),
        Some(Ok(seen)) => seen,
    };
    let repair = repair_for(facts, cluster, wanted, seen.registration.node.as_ref());
    if repair == Repair::Reset && settings.reset == ResetPolicy::Never {
        return report(Problem::new(
            Reason::ResetRequired,
            "the kubelet's state belongs to another cluster or name, and the settings say `reset: never`",
            "run `muster-agent reset`, then `muster-agent join`",
        ));
    }
    // A record that this machine shares with its clones must not give them all one claim.
    let id =
        own_record(facts).filter(|_| disowned(facts).is_none()).and_then(|record| record.claim_id.as_ref());
    let claim = claim(facts, id.unwrap_or(&facts.machine.spare_claim_id));
    if let Some(problem) = name::obstacle(settings, facts, wanted, seen, &claim) {
        return report(problem);
    }
    if let Some(plan) = clear_predecessor(settings, facts, wanted, seen) {
        return plan;
    }
    match own_record(facts).and_then(|record| record.repairs.wait(facts.now)) {
        Some(_) => report(Problem::new(
            Reason::CredentialsRejected,
            "the credentials need replacing again so soon that the next repair is held back",
            "see what damages them; `muster-agent join` repairs at once",
        )),
        None => act(vec![Step::Join { claim, repair }]),
    }
}

/// What a control-plane host's earlier life must have given up, besides the name.
fn clear_predecessor(settings: &Settings, facts: &Facts, name: &str, seen: &NameFacts) -> Option<Plan> {
    if let Some(stale) = &seen.stale_member {
        let id = stale.removable_id.clone().filter(|_| settings.replace_etcd_member);
        return Some(
            id.map_or_else(|| report(stale.problem.clone()), |id| act(vec![Step::RemoveEtcdMember(id)])),
        );
    }
    // Until then its mirror pods read as running, and kubeadm would take them for ours.
    let lingers = seen.registration.node.as_ref().is_some_and(|node| node.ready && node.is_control_plane());
    (lingers && facts.distribution == Distribution::Kubeadm).then(|| {
        report(Problem::new(
            Reason::WaitingForPredecessor,
            format!("the old Node {name} still reads Ready"),
            "",
        ))
    })
}

/// Rows 11 to 13. `node` is the Node of the wanted name in our cluster. What cannot be told counts
/// as the same cluster and name, which destroys nothing.
pub fn repair_for(facts: &Facts, cluster: &Cluster, wanted: &str, node: Option<&Node>) -> Repair {
    let record = facts.record.as_ref();
    let recorded_name = record.and_then(|record| record.name.as_deref());
    let same_name = facts.state.name.as_deref().or(recorded_name).is_none_or(|name| name == wanted);
    let same_node = node.is_some_and(|node| match record.and_then(|record| record.node_uid.as_ref()) {
        Some(uid) => *uid == node.uid,
        None => shows_this_machine(node, &facts.machine),
    });
    let same_cluster = has_same_ca(facts, &cluster.ca) || same_node;
    let was_joined = facts.state.credentials != Credentials::Missing || recorded_name.is_some();
    if !facts.state.present {
        Repair::AllFiles
    } else if !(same_cluster && same_name) {
        Repair::Reset
    } else if was_joined && facts.state.configured && disowned(facts).is_none() {
        Repair::Credentials
    } else {
        Repair::AllFiles
    }
}

fn has_same_ca(facts: &Facts, ca: &CaBundle) -> bool {
    let recorded = facts.record.as_ref().and_then(|record| record.ca.as_ref());
    facts.state.ca.as_ref().or(recorded).is_none_or(|old| old.shares_a_key_with(ca))
}

/// Holds a repair back while the credentials on disk may yet work.
fn give_it_time(settings: &Settings, facts: &Facts, standing: &Standing, cluster: &Cluster) -> Option<Plan> {
    let same_ca = has_same_ca(facts, &cluster.ca);
    let usable = facts.state.credentials == Credentials::Usable;
    match standing {
        Standing::Refused(lasted) if same_ca && usable && *lasted < PATIENCE => Some(report(refused())),
        Standing::Silent(lasted, problem) if usable || !same_ca => {
            let believed = (*lasted).min(cluster.answering_for) >= PATIENCE;
            let behind_balancer =
                own_record(facts).map(|record| record.balancer.as_slice()).unwrap_or_default();
            let moved = facts.state.configured
                && !facts.state.server.iter().chain(behind_balancer).any(|server| *server == cluster.server);
            if believed && !same_ca {
                None
            } else if believed && moved && facts.datastore == Datastore::Absent && may_restart(facts) {
                Some(act(vec![match behind_balancer {
                    [] => Step::ChangeServer(cluster.server.clone()),
                    _ => Step::UseBalancer(balancer_endpoints(settings, &cluster.server)),
                }]))
            } else {
                Some(report(problem.clone()))
            }
        }
        _ => None,
    }
}

/// Row 9. A joined node's own trouble says more than settings that it has not needed so far.
fn cause_of_wait(settings: &Settings, facts: &Facts, standing: Option<&Standing>, ours: &Problem) -> Problem {
    let broken_config =
        settings.incomplete.as_ref().filter(|problem| problem.reason == Reason::InvalidConfig);
    let unnamed = ours.reason == Reason::WaitingForConfig;
    match (broken_config, standing) {
        (Some(problem), _) => problem,
        (_, Some(Standing::Silent(_, problem))) if unnamed => problem,
        (_, Some(Standing::Refused(_))) if unnamed && facts.state.credentials == Credentials::Usable => {
            return refused();
        }
        _ => settings.incomplete.as_ref().unwrap_or(ours),
    }
    .clone()
}

fn refused() -> Problem {
    Problem::new(
        Reason::CredentialsRejected,
        "the cluster answers 401 to the kubelet's certificate",
        "if that lasts 60 s it is replaced, which takes a token and a pin in the settings",
    )
}
