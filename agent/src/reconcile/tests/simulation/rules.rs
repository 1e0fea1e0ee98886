//! The rules, judged by what really happened to each machine and not by what its agent saw.

use super::*;
use crate::testing::kubelet;

/// What the faults of this episode have made a reasonable thing to do to a node.
#[derive(Default)]
pub struct Excuses {
    pub restart: bool,
    /// There is proof: its cluster's address has another CA, or its state is another machine's.
    pub reset: bool,
    /// Its settings have named another cluster, which it may follow while it runs no pod.
    pub was_misdirected: bool,
    /// It was drained and deleted.
    pub was_removed: bool,
    pub has_flapped: bool,
    /// With its credentials damaged too, nothing may be left to show its cluster.
    pub has_lost_record: bool,
    /// Its settings have had `apply-changes`.
    pub may_apply: bool,
}

pub fn check(site: &mut Site, trace: &mut Vec<String>) {
    let lost_labels = std::mem::take(&mut site.cluster.state().lost_labels);
    for node in &site.nodes {
        let needs_rollback = || {
            let record = node.machine.disk.record().unwrap();
            record.is_some_and(|record| record.has_worked() && record.last_working().is_none())
        };
        let is_bad =
            node.machine.disk.read_value(kubelet::CONFIG).is_some_and(|text| text.contains(kubelet::KILLER));
        // A join has no config to go back to, and a rewrite has it in the record.
        assert!(
            !is_bad || !needs_rollback() || node.machine.disk.rollback().unwrap().is_some(),
            "{:?}: a bad config is never left without a way back",
            node.machine
        );
        let effects = std::mem::take(&mut node.machine.state().effects);
        let (machine, disk) = (&node.machine, &node.machine.disk);
        trace.extend(
            effects.iter().map(|effect| format!("{:?}   {machine:?}: {effect:?}", site.began.elapsed())),
        );
        // All of them, since a wrong reset begins with a lesser harm.
        let broken: Vec<_> = effects.iter().filter_map(|effect| broken_by(node, effect)).collect();
        if !broken.is_empty() {
            let seen = (disk.status(), disk.history(), disk.boot_id(), site.cluster.node(&machine.name));
            panic!("{machine:?}: {}\n{seen:?}", broken.join("; "));
        }
        for (_, at) in
            lost_labels.iter().filter(|(name, _)| *name == node.machine.name && !node.excuses.reset)
        {
            // A removal that was due may cross the correction.
            let just_ended = node.label_lacked.as_ref().filter(|lacked| *at < lacked.end + NOTICED_WITHIN);
            let lacked_for = just_ended
                .map(|lacked| lacked.start)
                .into_iter()
                .chain(node.label_dropped)
                .min()
                .map(|since| *at - since);
            assert!(
                lacked_for >= Some(seconds(60)),
                "a label goes only when whole settings have lacked it for a while"
            );
        }
        if let StoredStatus::Fresh(status, age) = node.machine.host().stored_status() {
            let unit = &node.machine.state().unit;
            let had_worked =
                unit.has_reported || unit.worked_until.is_some_and(|end| end.elapsed() <= age + seconds(5));
            assert!(had_worked || !status.ready, "{:?}: ready means this kubelet process, now", node.machine);
        }
    }
}

fn broken_by(Node { machine, holds_datastore, excuses, .. }: &Node, effect: &Effect) -> Option<&'static str> {
    Some(match effect {
        Effect::KubeletEnded { is_restart: false, .. } | Effect::KubeletGated if *holds_datastore => {
            "a datastore host's kubelet is never stopped or gated"
        }
        Effect::KubeletEnded { is_restart: true, .. } if excuses.may_apply && !holds_datastore => {
            return None;
        }
        Effect::KubeletEnded { was_working: true, .. } if !excuses.restart => {
            "a working kubelet is left alone"
        }
        Effect::KubeletGated
            if !excuses.restart && !excuses.was_misdirected && machine.disk.staged().unwrap().is_none() =>
        {
            "the kubelet starts without the agent"
        }
        Effect::KubeletRunsAs(name) if !name.starts_with(&machine.name) => {
            "a clone never speaks as its original"
        }
        Effect::PodRemoved if !excuses.reset => "a node that runs pods is reset only on proof",
        Effect::PodsFolderDeleted { was_mounted: true } => "a volume is never deleted",
        Effect::PodsFolderDeleted { .. } if *holds_datastore => "a datastore host is never reset",
        Effect::PodsFolderDeleted { .. } if !excuses.reset && !excuses.was_misdirected => {
            "settings never arm a later reset"
        }
        _ => return None,
    })
}

pub fn has_settled(node: &Node) -> bool {
    let is_ready = matches!(node.machine.host().stored_status(), StoredStatus::Fresh(status, _) if status.ready && !status.details.is_changing());
    // A control plane does not follow a cluster that was rebuilt.
    (is_ready && node.machine.state().unit.has_reported) || (node.holds_datastore && node.excuses.reset)
}
