//! The Prometheus metrics. Every label comes from a closed list or the config, so no machine can add a series.

use clap::ValueEnum;
use itertools::Itertools;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::{Filter, Overview, Row, Service, State};
use crate::model::Reason;
use crate::net::metrics::{Samples, flag, gauges};

/// From this many in a day, a machine counts as flapping.
const FLAPS: u32 = 3;

/// The requests of machines, by outcome.
#[derive(Default)]
pub struct Requests {
    pub granted: u64,
    pub refused: u64,
    pub unavailable: u64,
    pub reported: u64,
}

pub fn of(service: &Service) -> Registry {
    let fleet = service.overview(&Filter::default());
    let by_reason = |state: State| {
        let reasons = Reason::ALL.iter().filter(|reason| !reason.is_normal()).map(Reason::to_string);
        gauges("reason", reasons, |reason| {
            fleet.machines.iter().filter(|row| row.state == state && row.reason == *reason).count()
        })
    };
    let Requests { granted, refused, unavailable, reported } = service.requests;
    let by_outcome =
        [("granted", granted), ("refused", refused), ("unavailable", unavailable), ("reported", reported)]
            .map(|(outcome, count)| (vec![("outcome", outcome.to_owned())], ConstCounter::new(count)));
    let mut all = Registry::with_prefix("muster");
    all.register(
        "machines",
        "Machines by state",
        gauges("state", State::value_variants(), |state| {
            fleet.counts.get(state).copied().unwrap_or_default()
        }),
    );
    all.register("failed_machines", "Failed machines by reason", by_reason(State::Failed));
    all.register("warning_machines", "Ready machines that need a person, by reason", by_reason(State::Ready));
    all.register("requests", "Requests of machines by outcome", Samples(by_outcome.into()));
    all.register("token_available", "Whether a token can be served", flag(service.grant.is_ok()));
    all.register(
        "files_valid",
        "Whether every file is in force as it stands",
        flag(service.broken_files.is_empty()),
    );
    all.register(
        "pending_serving_certificates",
        "Requests for serving certificates that the service does not approve",
        ConstGauge::new(fleet.pending_requests.len()),
    );
    by_role(&mut all, &fleet, [service.site.settings.node.role_names(), vec![""]].concat());
    all
}

/// The empty role stands for none, and for any that the service does not define.
fn by_role(all: &mut Registry, fleet: &Overview, roles: Vec<&str>) {
    let groups = fleet
        .machines
        .iter()
        .into_group_map_by(|row| row.role.as_deref().filter(|role| roles.contains(role)).unwrap_or_default());
    let count = |role: &str, fits: &dyn Fn(&Row) -> bool| {
        groups.get(role).into_iter().flatten().filter(|row| fits(row)).count()
    };
    let by_state = roles.iter().cartesian_product(State::value_variants()).map(|(role, state)| {
        (
            vec![("role", (*role).to_owned()), ("state", state.to_string())],
            ConstGauge::new(count(role, &|row| row.state == *state)),
        )
    });
    all.register("role_machines", "Machines by role and state", Samples(by_state.collect()));
    let mut machines = |name, help, fits: fn(&Row) -> bool| {
        all.register(name, help, gauges("role", &roles, |role| count(role, &fits)))
    };
    machines("pending_machines", "Machines with a pending setting", |row| !row.details.pending.is_empty());
    machines("changing_machines", "Machines that are draining or applying", Row::is_changing);
    machines("failed_changes", "Machines that gave their pending change up", |row| {
        row.details.change_state() == Some(crate::model::ChangeState::Failed)
    });
    machines("cordoned_machines", "Cordoned machines", |row| row.details.cordoned);
    machines("paused_machines", "Machines whose agent is paused", |row| row.details.paused);
    machines("flapping_machines", "Machines that fell from ready three times in a day", |row| {
        row.details.flaps >= FLAPS
    });
    machines("outdated_agents", "Machines whose agent is too old for some of their settings", |row| {
        !row.withheld.is_empty()
    });
    let is_halted = |role: &&&str| {
        usize::from(fleet.rollouts.iter().any(|rollout| rollout.role == **role && rollout.halted.is_some()))
    };
    all.register(
        "rollout_halted",
        "Whether a pending change is halted or paused",
        gauges("role", &roles, is_halted),
    );
}
