//! The Prometheus metrics. Every label comes from a closed list, so no machine can add a series.

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, prometheus_text};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::{MetricType, TypedMetric};
use prometheus_client::registry::Registry;

use super::{Filter, Service, State};
use crate::model::Reason;

/// The requests of machines, by outcome.
#[derive(Default)]
pub struct Requests {
    pub granted: u64,
    pub refused: u64,
    pub unavailable: u64,
    pub reported: u64,
}

/// A label, and a sample for each of its values. The crate's own `Family` would shuffle them.
#[derive(Debug)]
struct ByLabel<M>(&'static str, Vec<(String, M)>);

impl<M: EncodeMetric + TypedMetric> EncodeMetric for ByLabel<M> {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> std::fmt::Result {
        let Self(label, samples) = self;
        samples.iter().try_for_each(|(value, sample)| {
            sample.encode(encoder.encode_family(&[(*label, value.as_str())])?)
        })
    }

    fn metric_type(&self) -> MetricType {
        M::TYPE
    }
}

pub fn render(service: &Service) -> String {
    let fleet = service.overview(&Filter::default());
    let by_state = fleet.counts.iter().map(|(state, count)| (state.to_string(), ConstGauge::new(*count)));
    let by_reason = |state: State| {
        let sample = |reason: String| {
            let rows = fleet.machines.iter().filter(|row| row.state == state && row.reason == reason);
            (reason.clone(), ConstGauge::new(rows.count()))
        };
        let reasons = Reason::ALL.iter().filter(|reason| !reason.is_normal());
        ByLabel("reason", reasons.map(Reason::to_string).map(sample).collect())
    };
    let Requests { granted, refused, unavailable, reported } = service.requests;
    let by_outcome =
        [("granted", granted), ("refused", refused), ("unavailable", unavailable), ("reported", reported)]
            .map(|(outcome, count)| (outcome.to_owned(), ConstCounter::new(count)));
    let flag = |is_set: bool| ConstGauge::new(i64::from(is_set));

    let (mut all, mut text) = (Registry::with_prefix("muster"), String::new());
    all.register("machines", "Machines by state", ByLabel("state", by_state.collect()));
    all.register("failed_machines", "Failed machines by reason", by_reason(State::Failed));
    all.register("warning_machines", "Ready machines that need a person, by reason", by_reason(State::Ready));
    all.register("requests", "Requests of machines by outcome", ByLabel("outcome", by_outcome.into()));
    all.register("token_available", "Whether a token can be served", flag(service.grant.is_ok()));
    let files_valid = flag(service.broken_files.is_empty());
    all.register("files_valid", "Whether every file is in force as it stands", files_valid);
    // Writing to a string cannot fail.
    let _ = prometheus_text::encode(&mut text, &all);
    text
}
