//! Registered, ready and schedulable, and the reason to give for a node that its cluster accepts.

use std::time::Duration;

use super::kubelet;
use super::ownership::phase;
use super::{address, cordon, labels, renewal, role};
use crate::model::{
    Datastore, Facts, Kubelet, Node, NodeType, Outcome, Phase, Problem, Reason, Registration, Settings,
    Taint, TaintEffect,
};

const CONTROL_PLANE_TAINT: &str = "node-role.kubernetes.io/control-plane";
/// An approver, where there is one, has signed long before.
const TIME_TO_APPROVE: Duration = Duration::from_secs(15);
const LOOK_AGAIN: Duration = Duration::from_secs(5);

pub fn is_registered(facts: &Facts, node: &Node) -> bool {
    facts.machine.boot_id.as_ref() == Some(&node.boot_id)
}

pub fn judge(settings: &Settings, facts: &Facts, seen: &Registration) -> Outcome {
    let node = seen.node.as_ref().filter(|node| is_registered(facts, node));
    let kubelet_works = node.is_some() && kubelet::works(facts, seen);
    let ready = kubelet_works && node.is_some_and(|node| node.ready);
    let schedulable = ready
        && facts.awaited.is_empty()
        && node.is_some_and(|node| !node.cordoned && blocking_taints(settings, facts, node).is_empty());
    let broken_config = settings.incomplete.clone().filter(|problem| problem.reason == Reason::InvalidConfig);
    let conflict = node.and_then(|_| other_kind(settings, facts));
    let why = broken_config.or(conflict.clone()).unwrap_or_else(|| match node.filter(|_| kubelet_works) {
        Some(node) => explain(settings, facts, node),
        None => explain_kubelet(facts, node.is_some()),
    });
    Outcome {
        registered: node.is_some(),
        ready,
        schedulable,
        why,
        dissent: conflict,
        kubelet_works,
        taints: node.iter().flat_map(|node| &node.taints).map(ToString::to_string).collect(),
        recheck: node.and_then(|node| recheck(settings, facts, node, kubelet_works)),
        change: None,
    }
}

/// What time alone can change. A Lease cannot be watched, so a kubelet's first renewal is polled for.
fn recheck(settings: &Settings, facts: &Facts, node: &Node, kubelet_works: bool) -> Option<Duration> {
    let age = facts.kubelet_process;
    let waits = [
        age.filter(|_| !kubelet_works && !facts.kubelet_crashed)
            .map(|age| (age / 4).max(Duration::from_millis(200))),
        age.filter(|_| facts.awaits_serving_certificate).and_then(|age| TIME_TO_APPROVE.checked_sub(age)),
        matches!(facts.kubelet, Kubelet::Unknown(_)).then_some(LOOK_AGAIN),
        address::loss(facts).map(|_| LOOK_AGAIN),
        pod_obstacle(facts).map(|_| LOOK_AGAIN * 2),
        labels::going(settings, facts, node).map(|(_, left)| left),
        // Files are watched.
        facts.awaited.iter().any(|awaited| !awaited.starts_with('/')).then_some(LOOK_AGAIN),
    ];
    waits.into_iter().flatten().min()
}

/// A working node is never turned into another kind.
pub fn other_kind(settings: &Settings, facts: &Facts) -> Option<Problem> {
    let is_worker = facts.datastore == Datastore::Absent
        && phase(facts) != Phase::Promoting
        && (facts.node_type == NodeType::Worker || !facts.quirks().unit_is_control_plane());
    let wanted = match settings.distribution.filter(|wanted| *wanted != facts.distribution) {
        Some(distribution) => format!("a {distribution} node"),
        None if settings.node_type == NodeType::ControlPlane && is_worker => {
            "a control-plane node".to_owned()
        }
        None => return None,
    };
    let present = facts.distribution;
    Some(Problem::new(
        Reason::ResetRequired,
        format!("this host has the state of a {present} node, and the settings make it {wanted}"),
        "correct the settings. To change the node, drain and delete it, run `muster-agent reset`, then join",
    ))
}

pub fn kubelet_failed(facts: &Facts, message: &str) -> Problem {
    let next = format!("read `journalctl -u {}`, and run `muster-agent doctor`", facts.quirks().journal);
    Problem::new(Reason::KubeletFailed, message, next)
}

fn joining(message: &str) -> Problem {
    Problem::new(Reason::Joining, message, "")
}

fn is_starting(facts: &Facts) -> bool {
    matches!(facts.kubelet, Kubelet::Running(age) if age < facts.quirks().start_up_time)
}

/// The kubelet that runs now, if one does, has not been seen to work.
fn explain_kubelet(facts: &Facts, is_registered: bool) -> Problem {
    let next = "start it, or wait 60 s for the agent to; for maintenance, run `muster-agent pause`";
    match &facts.kubelet {
        Kubelet::Stopped if kubelet::is_left_stopped(facts) => {
            kubelet_failed(facts, "the kubelet was stopped").with_next(next)
        }
        Kubelet::Stopped => kubelet_failed(facts, "the kubelet does not stay running"),
        _ if facts.kubelet_crashed => kubelet_failed(facts, "the kubelet does not stay running"),
        _ if is_starting(facts) && is_registered => joining("waiting for the kubelet to report"),
        _ if is_starting(facts) => joining("waiting for the kubelet to register"),
        _ => kubelet_failed(facts, "the kubelet has not reported to the cluster since it started"),
    }
}

fn explain(settings: &Settings, facts: &Facts, node: &Node) -> Problem {
    let name = facts.state.name.as_deref().unwrap_or_default();
    if let Some(problem) = address::loss(facts) {
        problem
    } else if !node.ready && node.ready_message.contains("network not ready") {
        let next = "install a CNI, or see why its pod does not run on this node";
        Problem::new(Reason::WaitingForCni, "registered; there is no pod network on this node yet", next)
    } else if !node.ready && is_starting(facts) {
        joining("registered; the kubelet is starting")
    } else if !node.ready {
        let next = format!("see `kubectl describe node {name}`, and run `muster-agent doctor`");
        Problem::new(Reason::NotReady, format!("the Node is not Ready: {}", node.ready_message), next)
    } else if node.taints.iter().any(|taint| taint.key == Node::CLOUD_TAINT) {
        let message = "ready; no cloud controller has initialised this node yet";
        Problem::new(Reason::WaitingForCloudController, message, "install the cloud controller manager")
    } else if let Some(problem) = cordon::awaited(facts).or_else(|| pod_obstacle(facts)) {
        problem
    } else if let Some(wanted) = settings.node_name.as_deref().filter(|wanted| *wanted != name) {
        Problem::new(
            Reason::NameChanged,
            format!("this node is {name}, and the settings call it {wanted}"),
            "correct the settings. To rename the node, drain and delete it, run `muster-agent reset`, then join",
        )
    } else {
        (role::loss(settings, facts).or_else(|| labels::orphan(settings, facts, name, node)))
            .or_else(|| serving_certificate_pending(facts))
            .or_else(|| role::drift(settings, facts, name, node))
            .unwrap_or_else(|| ready(settings, facts, name, node))
    }
}

fn pod_obstacle(facts: &Facts) -> Option<Problem> {
    let of_bridge = facts.stale_bridge.as_ref().map(|bridge| {
        let message = format!(
            "the bridge cni0 has {}, outside the node's pod range, so no new pod can start",
            bridge.address
        );
        Problem::new(
            Reason::PodsCannotStart,
            message,
            "drain the node, or reboot it; the bridge is deleted once no pod uses it",
        )
    });
    facts.pod_obstacle.clone().or(of_bridge)
}

fn serving_certificate_pending(facts: &Facts) -> Option<Problem> {
    (facts.awaits_serving_certificate && facts.kubelet_process? >= TIME_TO_APPROVE).then(|| {
        Problem::new(
            Reason::ServingCertificatePending,
            "the kubelet's request for a serving certificate is not approved, so `kubectl logs` and `exec` fail",
            "approve the kubelet-serving request that `kubectl get csr` lists, or install an approver",
        )
    })
}

fn ready(settings: &Settings, facts: &Facts, name: &str, node: &Node) -> Problem {
    let taints: Vec<_> = blocking_taints(settings, facts, node).iter().map(ToString::to_string).collect();
    let (mut message, next) = if node.cordoned && node.has_own_cordon() {
        ("the node is ready, and has cordoned itself".to_owned(), String::new())
    } else if node.cordoned {
        ("the node is ready, and cordoned".to_owned(), format!("`kubectl uncordon {name}` lets pods return"))
    } else if taints.is_empty() {
        ("the node is ready".to_owned(), String::new())
    } else {
        (format!("the node is ready, and tainted {}", taints.join(", ")), String::new())
    };
    if let Some(problem) = &settings.incomplete {
        message = format!("{message}; its role is not checked, since {}", problem.message);
    }
    if let Some((keys, _)) = labels::going(settings, facts, node) {
        message = format!("{message}; these labels go unless the settings name them again: {keys}");
    }
    Problem::new(
        Reason::Ready,
        message,
        renewal::advice(settings, facts).filter(|_| next.is_empty()).unwrap_or(next),
    )
}

fn blocking_taints<'a>(settings: &Settings, facts: &Facts, node: &'a Node) -> Vec<&'a Taint> {
    // Without its settings, the Node's own list says which taints are the role's.
    let own = |taint: &Taint| {
        settings.taints.contains(taint)
            || (taint.key == CONTROL_PLANE_TAINT && node.is_control_plane())
            || (!role::is_known(settings, facts) && role::was_given(node, taint))
    };
    node.taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule && !own(taint)).collect()
}
