//! Prometheus metrics whose samples are all known at once.

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, prometheus_text};
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::{MetricType, TypedMetric};
use prometheus_client::registry::Registry;

use super::server::{Response, response};

pub type Labels = Vec<(&'static str, String)>;

/// The crate's own `Family` would shuffle them.
#[derive(Debug)]
pub struct Samples<M>(pub Vec<(Labels, M)>);

impl<M: EncodeMetric + TypedMetric> EncodeMetric for Samples<M> {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> std::fmt::Result {
        self.0.iter().try_for_each(|(labels, sample)| sample.encode(encoder.encode_family(labels)?))
    }

    fn metric_type(&self) -> MetricType {
        M::TYPE
    }
}

/// A sample for each value of one label.
pub fn gauges<T: ToString>(
    label: &'static str,
    values: impl IntoIterator<Item = T>,
    count: impl Fn(&T) -> usize,
) -> Samples<ConstGauge<usize>> {
    Samples(
        values
            .into_iter()
            .map(|value| (vec![(label, value.to_string())], ConstGauge::new(count(&value))))
            .collect(),
    )
}

pub fn flag(is_set: bool) -> ConstGauge {
    ConstGauge::new(i64::from(is_set))
}

pub fn respond(registry: &Registry) -> Response {
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_text::encode(&mut text, registry);
    response(hyper::StatusCode::OK, prometheus_text::CONTENT_TYPE, text)
}
