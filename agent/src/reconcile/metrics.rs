//! The status as Prometheus metrics.

use prometheus_client::registry::Registry;
use strum::VariantArray;

use crate::model::{ChangeState, Need, Reason, Status};
use crate::net::metrics::{Samples, flag, gauges};

pub fn of(status: &Status) -> Registry {
    let (mut all, details) = (Registry::with_prefix("muster_node"), &status.details);
    let label = |text: &Option<String>| {
        text.iter()
            .flat_map(|text| text.chars())
            .filter(|c| c.is_ascii_alphanumeric() || "+-_.".contains(*c))
            .collect()
    };
    let names = [
        ("role", &status.role),
        ("revision", &details.revision),
        ("agent_version", &details.agent_version),
        ("kubelet_version", &details.kubelet_version),
    ];
    all.register(
        "info",
        "The node's role, revision and versions",
        Samples(vec![(names.map(|(name, text)| (name, label(text))).into(), flag(true))]),
    );
    all.register("registered", "Whether the Node exists with this boot's id", flag(status.registered));
    all.register("ready", "Whether the node is ready", flag(status.ready));
    all.register("schedulable", "Whether the node takes new pods", flag(status.schedulable));
    all.register("cordoned", "Whether the Node is cordoned", flag(details.cordoned));
    all.register("paused", "Whether the agent is paused", flag(details.paused));
    all.register(
        "flaps",
        "Falls from ready to a fault in the last 24 hours",
        prometheus_client::metrics::gauge::ConstGauge::new(details.flaps),
    );
    all.register(
        "reason",
        "1 for the present reason",
        gauges("reason", Reason::ALL, |reason| usize::from(**reason == status.reason)),
    );
    let pending = |needs: &Need| details.pending.iter().filter(|pending| pending.needs == *needs).count();
    all.register(
        "pending_settings",
        "Pending settings by what they need",
        gauges("needs", [Need::Restart, Need::Drain, Need::Rejoin], pending),
    );
    let is_present = |state: &&ChangeState| usize::from(details.change_state() == Some(**state));
    all.register(
        "change",
        "1 for the state of the pending change",
        gauges("state", ChangeState::VARIANTS, is_present),
    );
    all
}
