//! DNS SRV records in the host's search domains.

use std::time::Duration;

use futures_util::future::join_all;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::rdata::SRV;
use hickory_resolver::proto::rr::{Name, RData};
use hickory_resolver::{TokioResolver, system_conf};

use crate::host::Host;

pub const RESOLV_CONF: &str = "/etc/resolv.conf";
const MAX_DOMAINS: usize = 8;
const QUERY_DEADLINE: Duration = Duration::from_secs(1);
const DEADLINE: Duration = Duration::from_millis(2500);

pub struct Dns {
    resolver: TokioResolver,
    domains: Vec<Name>,
}

impl Dns {
    /// `None` if the host has no name server.
    pub fn new(host: &Host) -> Option<Self> {
        let (config, mut options) = system_conf::parse_resolv_conf(host.read(RESOLV_CONF).ok()??).ok()?;
        let mut domains = config.search().to_vec();
        // As in the C library, the hostname's domain stands in for a search list.
        let own = || Name::from_ascii(host.hostname()?.split_once('.')?.1).ok();
        domains.extend(domains.is_empty().then(own).flatten());
        domains.retain(|domain| domain.num_labels() > 0);
        domains.truncate(MAX_DOMAINS);
        options.timeout = QUERY_DEADLINE;
        options.num_concurrent_reqs = config.name_servers().len();
        let builder = TokioResolver::builder_with_config(config, TokioRuntimeProvider::default());
        Some(Self { resolver: builder.with_options(options).build().ok()?, domains })
    }

    /// The record's name and each `host:port`, best first, from the first domain that has any.
    pub async fn targets(&self, service: &str) -> Option<(String, Vec<String>)> {
        let ask = async |domain: &Name| {
            let name = format!("{service}._tcp.{}", domain.to_ascii().trim_end_matches('.'));
            let lookup = self.resolver.srv_lookup(format!("{name}."));
            let answer = tokio::time::timeout(DEADLINE, lookup).await.ok()?.ok()?;
            let srv = |data: &RData| if let RData::SRV(srv) = data { Some(srv.clone()) } else { None };
            let records: Vec<_> = answer.answers().iter().filter_map(|record| srv(&record.data)).collect();
            (!records.is_empty()).then(|| (name, in_order(records, &mut fastrand::Rng::new())))
        };
        join_all(self.domains.iter().map(ask)).await.into_iter().flatten().next()
    }
}

/// By priority, and within one at random in proportion to weight. The target `.` means "none".
fn in_order(records: Vec<SRV>, random: &mut fastrand::Rng) -> Vec<String> {
    // Each record draws a waiting time at the rate of its weight, and the shortest wait goes first.
    let draw = |record: SRV| (-random.f64().ln() / f64::from(record.weight).max(0.01), record);
    let mut drawn: Vec<_> = records.into_iter().filter(|record| !record.target.is_root()).map(draw).collect();
    drawn.sort_by(|a, b| a.1.priority.cmp(&b.1.priority).then(a.0.total_cmp(&b.0)));
    let address =
        |record: &SRV| format!("{}:{}", record.target.to_ascii().trim_end_matches('.'), record.port);
    drawn.iter().map(|(_, record)| address(record)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn priority_comes_first_and_weight_shares_the_rest() {
        let records = [(20, 900, "spare."), (10, 75, "big."), (10, 25, "small."), (0, 0, ".")];
        let records =
            records.map(|(priority, weight, name)| SRV::new(priority, weight, 7, name.parse().unwrap()));
        let mut random = fastrand::Rng::with_seed(1);
        let orders: Vec<_> = (0..1000).map(|_| in_order(records.to_vec(), &mut random)).collect();
        assert!(orders.iter().all(|order| order.len() == 3 && order[2] == "spare:7"));
        let big_first = orders.iter().filter(|order| order[0] == "big:7").count();
        assert!((700..800).contains(&big_first), "{big_first}");
    }
}
