//! Rows 9 to 13: the node has no credentials that work, so it may need new ones.

use super::evidence::{self, PATIENCE};
use super::kubelet::{self, may_restart};
use super::ownership::{claim, disowned, is_proven, node_name, own_record, present_name, shows_this_machine};
use super::{act, ask, ask_about, balancer_endpoints, holds_datastore, name, readiness, report, role};
use crate::model::{
    Access, CaBundle, Cluster, Credentials, Datastore, Facts, NameFacts, Node, NodeType, Plan, Pods, Problem,
    Question, Reason, Repair, ResetPolicy, Settings, Step,
};

pub fn decide(settings: &Settings, facts: &Facts) -> Plan {
    wait_or_repair(settings, facts).in_row(9)
}

fn wait_or_repair(settings: &Settings, facts: &Facts) -> Plan {
    if let Credentials::Unknown(cause) = &facts.state.credentials {
        let message = format!("the kubelet's files cannot be judged: {cause}");
        let next = "check the disk and its mounts; nothing is changed meanwhile";
        return report(Problem::new(Reason::HostNotReady, message, next));
    }
    let access = facts.standing.as_ref().filter(|_| disowned(facts).is_none());
    if let Some(Access::Unclear(problem)) = access {
        return report(problem.clone());
    }
    let cluster = match (&facts.cluster, access) {
        (None, _) => return ask(Question::Cluster),
        (Some(Ok(cluster)), _) => cluster,
        (Some(Err(problem)), _) => return report(cause_of_wait(settings, facts, access, problem)),
    };
    if let Some(plan) = access.and_then(|access| give_it_time(settings, facts, access, cluster)) {
        return plan;
    }
    if let Some(problem) = settings.incomplete.as_ref().or(cluster.obstacle.as_ref()) {
        return report(problem.clone());
    }
    if let Datastore::Possible(evidence) = &facts.datastore {
        return report(holds_datastore(evidence)).in_row(10);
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
    let keeps_cluster = has_same_ca(facts, &cluster.ca);
    if let Some(plan) =
        evidence::hold(settings, facts, cluster).filter(|_| !keeps_cluster && facts.state.present)
    {
        return plan.in_row(12);
    }
    if let Some(problem) = role::awaited_row(settings, facts, &cluster.ca) {
        return report(problem);
    }
    let wanted = match choose_name(settings, facts, keeps_cluster) {
        Ok(name) => name,
        Err(plan) => return *plan,
    };
    match &facts.name {
        Some(Err(problem)) => report(problem.clone()),
        Some(Ok(seen)) if seen.name == wanted => repair(settings, facts, cluster, seen),
        _ => ask_about(wanted),
    }
}

/// A repair keeps the present name. The settings' name is for a machine that is not that node.
fn choose_name<'a>(settings: &'a Settings, facts: &'a Facts, stays: bool) -> Result<&'a str, Box<Plan>> {
    let next = "give it a hostname, or set node-name";
    let nameless = Problem::new(Reason::WaitingForHost, "this host is still called localhost", next);
    let wanted = node_name(settings, facts).ok_or_else(|| Box::new(report(nameless)));
    let present = match present_name(facts).filter(|present| Some(*present) != node_name(settings, facts)) {
        Some(present) if stays && is_proven(facts) => return Ok(present),
        Some(present) if stays || !facts.quirks().reserves_names => present,
        _ => return wanted,
    };
    let is_that_node = match (&facts.present_node, &facts.name) {
        (Some(node), _) => is_same_node(facts, node.as_ref()),
        // It would get no certificate with which to look.
        (None, _) if settings.tokenless_issuer().is_some() => false,
        (None, Some(Err(problem))) => return Err(Box::new(report(problem.clone()))),
        (None, _) => return Err(Box::new(ask_about(present))),
    };
    match &facts.pods {
        _ if is_that_node => Ok(present),
        _ if !stays => wanted,
        None => Err(Box::new(ask(Question::Pods))),
        Some(Pods::None) => wanted,
        Some(Pods::Running) => Ok(present),
        Some(Pods::Unknown(cause)) => {
            let message = format!("it cannot be told whether pods of {present} run here: {cause}");
            Err(Box::new(report(Problem::new(
                Reason::RuntimeUnavailable,
                message,
                "start the container runtime",
            ))))
        }
    }
}

/// Rows 11 to 13, once there is a certificate for the name.
fn repair(settings: &Settings, facts: &Facts, cluster: &Cluster, seen: &NameFacts) -> Plan {
    let node = seen.registration.node.as_ref();
    let repair = match repair_for(facts, cluster, &seen.name, node) {
        Repair::Credentials if works_on(facts, cluster, seen) => Repair::CredentialFiles,
        repair => repair,
    };
    if let Some(plan) = hold(settings, facts, seen, repair) {
        return plan;
    }
    // A record that this machine shares with its clones must not give them all one claim.
    let record = own_record(facts).filter(|_| disowned(facts).is_none());
    let id = record.and_then(|record| record.claim_id.as_ref()).unwrap_or(&facts.machine.spare_claim_id);
    let replaced = seen.registration.lease.as_ref().and_then(|lease| lease.claim.as_ref()?.at);
    let claim = claim(facts, id, facts.now.max(replaced.map_or(0, |at| at.saturating_add(1))));
    if let Some(problem) = name::obstacle(settings, facts, seen, &claim) {
        let is_in_own_way = matches!(repair, Repair::Credentials | Repair::CredentialFiles)
            && name::may_be_own_renewals(facts, seen, &claim);
        return Plan {
            steps: if is_in_own_way { kubelet::stop(facts) } else { Vec::new() },
            ..report(problem)
        };
    }
    if let Some(plan) = clear_old_member(settings, facts, &seen.name, seen) {
        return plan;
    }
    if own_record(facts).is_some_and(|record| record.repairs.wait(facts.now).is_some()) {
        let message = "the credentials need replacing again so soon that the next repair is held back";
        let next = "see what damages them; `muster-agent join` repairs at once";
        return report(Problem::new(Reason::CredentialsRejected, message, next));
    }
    let row = if facts.state.present { 11 } else { 13 };
    act(vec![Step::Join { claim, repair }]).in_row(if repair == Repair::Reset { 12 } else { row })
}

/// Whether the kubelet goes on working with the credentials in its memory. A restart might end that.
fn works_on(facts: &Facts, cluster: &Cluster, seen: &NameFacts) -> bool {
    matches!(facts.state.credentials, Credentials::Missing | Credentials::Corrupt(_))
        && !facts.quirks().logs_in_at_start
        && has_same_ca(facts, &cluster.ca)
        && kubelet::is_renewing(facts, &seen.registration)
}

/// What stands against this repair in particular.
fn hold(settings: &Settings, facts: &Facts, seen: &NameFacts, repair: Repair) -> Option<Plan> {
    if repair == Repair::Reset && settings.reset == ResetPolicy::Never {
        return Some(report(Problem::new(
            Reason::ResetRequired,
            "the kubelet's state belongs to another cluster or name, and the settings say `reset: never`",
            "if the settings are right, run `muster-agent reset`, then `muster-agent join`",
        )));
    }
    let writes_config = matches!(repair, Repair::AllFiles | Repair::Reset) || facts.quirks().logs_in_at_start;
    if let Some(problem) = seen.host_problem.as_ref().filter(|_| writes_config) {
        return Some(report(problem.clone()));
    }
    let is_live_repair = facts.state.present && repair != Repair::Reset && disowned(facts).is_none();
    if is_live_repair && writes_config {
        let another_row = (role::is_another_row(settings, facts) && !facts.request.is_order()).then(|| {
            let message = format!("the config service calls {} by another name", seen.name);
            Problem::new(Reason::NameChanged, message, "correct the inventory; the node is then repaired")
        });
        if let Some(problem) = role::loss(settings, facts).or(another_row) {
            return Some(report(problem));
        }
    }
    let is_of_unknown_cluster =
        known_ca(facts).is_none() && !is_same_node(facts, seen.registration.node.as_ref());
    evidence::hold_for_pods(settings, facts).filter(|_| is_live_repair && is_of_unknown_cluster)
}

/// What a control-plane host's earlier life must have given up, besides the name.
fn clear_old_member(settings: &Settings, facts: &Facts, name: &str, seen: &NameFacts) -> Option<Plan> {
    if let Some(stale) = &seen.stale_member {
        let id = stale.removable_id.clone().filter(|_| settings.replace_etcd_member);
        let removal = id.map(|id| act(vec![Step::RemoveEtcdMember(id)]));
        return Some(removal.unwrap_or_else(|| report(stale.problem.clone())));
    }
    // Until then its mirror pods read as running, and would be taken for ours.
    let lingers = seen.registration.node.as_ref().is_some_and(|node| node.ready && node.is_control_plane());
    let why =
        Problem::new(Reason::WaitingForPredecessor, format!("the old Node {name} still reads Ready"), "");
    (lingers && facts.quirks().control_plane_tool.is_some()).then(|| report(why))
}

/// Rows 11 to 13. `node` is the Node of the wanted name in our cluster. What cannot be told counts
/// as the same cluster and name, which destroys nothing.
pub fn repair_for(facts: &Facts, cluster: &Cluster, wanted: &str, node: Option<&Node>) -> Repair {
    let record = facts.record.as_ref();
    let recorded_name = record.and_then(|record| record.name.as_deref());
    let name = present_name(facts).or(facts.state.name.as_deref()).or(recorded_name);
    let same_name = name.is_none_or(|name| name == wanted);
    let same_cluster = has_same_ca(facts, &cluster.ca) || is_same_node(facts, node);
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

fn is_same_node(facts: &Facts, node: Option<&Node>) -> bool {
    node.is_some_and(|node| match facts.record.as_ref().and_then(|record| record.node_uid.as_ref()) {
        Some(uid) if is_proven(facts) || own_record(facts).is_none() => *uid == node.uid,
        uid => uid.is_none_or(|uid| *uid == node.uid) && shows_this_machine(node, &facts.machine),
    })
}

pub fn known_ca(facts: &Facts) -> Option<&CaBundle> {
    facts.state.ca.as_ref().or_else(|| facts.record.as_ref()?.ca.as_ref())
}

fn has_same_ca(facts: &Facts, ca: &CaBundle) -> bool {
    known_ca(facts).is_none_or(|old| old.shares_a_key_with(ca))
}

/// Holds a repair back while the credentials on disk may yet work.
fn give_it_time(settings: &Settings, facts: &Facts, access: &Access, cluster: &Cluster) -> Option<Plan> {
    let same_ca = has_same_ca(facts, &cluster.ca);
    let usable = facts.state.credentials == Credentials::Usable;
    match access {
        Access::Refused(lasted) if same_ca && usable && *lasted < PATIENCE => Some(report(refused())),
        Access::Silent(lasted, problem) if usable || !same_ca => {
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
fn cause_of_wait(settings: &Settings, facts: &Facts, access: Option<&Access>, ours: &Problem) -> Problem {
    let broken_config =
        settings.incomplete.as_ref().filter(|problem| problem.reason == Reason::InvalidConfig);
    let unnamed = ours.reason == Reason::WaitingForConfig;
    match (broken_config, access) {
        (Some(problem), _) => problem,
        (_, Some(Access::Silent(_, problem))) if unnamed => problem,
        (_, Some(Access::Refused(_))) if unnamed && facts.state.credentials == Credentials::Usable => {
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
