//! Registered, ready and schedulable, and the reason to give for a node that its cluster accepts.

use super::{role, start_up_time};
use crate::model::{
    Datastore, Facts, Kubelet, Node, NodeType, Outcome, Problem, Reason, Settings, Taint, TaintEffect,
};

const CLOUD_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const CONTROL_PLANE_TAINT: &str = "node-role.kubernetes.io/control-plane";

pub fn is_registered(facts: &Facts, node: &Node) -> bool {
    facts.machine.boot_id.as_ref() == Some(&node.boot_id)
}

pub fn judge(settings: &Settings, facts: &Facts, node: Option<&Node>) -> Outcome {
    let node = node.filter(|node| is_registered(facts, node));
    let ready = node.is_some_and(|node| node.ready) && facts.kubelet != Kubelet::Stopped;
    let schedulable =
        ready && node.is_some_and(|node| !node.cordoned && blocking_taints(settings, node).is_empty());
    let broken_config = settings.incomplete.clone().filter(|problem| problem.reason == Reason::InvalidConfig);
    let dissent = node.and_then(|_| other_kind(settings, facts));
    let why = broken_config.or(dissent.clone()).unwrap_or_else(|| explain(settings, facts, node));
    Outcome { registered: node.is_some(), ready, schedulable, why, dissent }
}

/// A working node is never turned into another kind.
pub fn other_kind(settings: &Settings, facts: &Facts) -> Option<Problem> {
    let is_worker = facts.datastore == Datastore::Absent
        && (facts.node_type == NodeType::Worker || !facts.distribution.is_rancher());
    let wanted = match settings.distribution.filter(|wanted| *wanted != facts.distribution) {
        Some(distribution) => format!("a {distribution} node"),
        None if settings.node_type == NodeType::ControlPlane && is_worker => {
            "a control-plane node".to_owned()
        }
        None => return None,
    };
    Some(Problem::new(
        Reason::ResetRequired,
        format!(
            "this host has the state of a {} node, and the settings make it {wanted}",
            facts.distribution
        ),
        "drain and delete the Node, run `muster-agent reset`, then `muster-agent join`",
    ))
}

pub fn kubelet_failed(facts: &Facts, message: &str) -> Problem {
    let unit = if facts.distribution.is_rancher() {
        format!("'{}*'", facts.distribution)
    } else {
        "kubelet".to_owned()
    };
    Problem::new(
        Reason::KubeletFailed,
        message,
        format!("read `journalctl -u {unit}`, and run `muster-agent doctor`"),
    )
}

fn explain(settings: &Settings, facts: &Facts, node: Option<&Node>) -> Problem {
    let starting = match &facts.kubelet {
        Kubelet::Stopped => return kubelet_failed(facts, "the kubelet does not stay running"),
        Kubelet::Running(age) => *age < start_up_time(facts),
        Kubelet::Unknown(_) => false,
    };
    let joining = |message| Problem::new(Reason::Joining, message, "");
    let Some(node) = node else {
        return if starting {
            joining("waiting for the kubelet to register")
        } else {
            kubelet_failed(facts, "the kubelet has not reported to the cluster since this boot")
        };
    };
    let name = facts.state.name.as_deref().unwrap_or_default();
    if !node.ready && node.ready_message.contains("network not ready") {
        let next = "install a CNI, or see why its pod does not run on this node";
        Problem::new(Reason::WaitingForCni, "registered; there is no pod network on this node yet", next)
    } else if !node.ready && starting {
        joining("registered; the kubelet is starting")
    } else if !node.ready {
        let next = format!("see `kubectl describe node {name}`, and run `muster-agent doctor`");
        Problem::new(Reason::NotReady, format!("the Node is not Ready: {}", node.ready_message), next)
    } else if node.taints.iter().any(|taint| taint.key == CLOUD_TAINT) {
        let message = "ready; no cloud controller has initialised this node yet";
        Problem::new(Reason::WaitingForCloudController, message, "install the cloud controller manager")
    } else if let Some(wanted) = settings.node_name.as_deref().filter(|wanted| *wanted != name) {
        Problem::new(
            Reason::NameChanged,
            format!("this node is {name}, and the settings call it {wanted}"),
            format!("drain and delete {name}, then run `muster-agent reset` and `muster-agent join`"),
        )
    } else {
        role::drift(settings, name, node).unwrap_or_else(|| ready(settings, name, node))
    }
}

fn ready(settings: &Settings, name: &str, node: &Node) -> Problem {
    let taints: Vec<_> = blocking_taints(settings, node).iter().map(ToString::to_string).collect();
    let (mut message, next) = if node.cordoned {
        ("the node is ready, and cordoned".to_owned(), format!("`kubectl uncordon {name}` lets pods return"))
    } else if taints.is_empty() {
        ("the node is ready".to_owned(), String::new())
    } else {
        (format!("the node is ready, and tainted {}", taints.join(", ")), String::new())
    };
    if let Some(problem) = &settings.incomplete {
        message = format!("{message}; its role is not checked, since {}", problem.message);
    }
    Problem::new(Reason::Ready, message, next)
}

fn blocking_taints<'a>(settings: &Settings, node: &'a Node) -> Vec<&'a Taint> {
    // Without its settings, the Node's own list says which taints are the role's.
    let own = |taint: &Taint| {
        settings.taints.contains(taint)
            || (taint.key == CONTROL_PLANE_TAINT && node.is_control_plane())
            || (!role::is_known(settings) && role::was_given(node, taint))
    };
    node.taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule && !own(taint)).collect()
}
