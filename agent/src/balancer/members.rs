//! Which servers to forward to: those that the agent recorded, and those learnt from the cluster.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::Pool;
use super::upstream::Upstream;
use crate::decide::gate;
use crate::distro::{SERVICE_NAME, backend};
use crate::host::Host;
use crate::host::changes::Snapshot;
use crate::host::store::{Learnt, RECORD};
use crate::kube::Client;
use crate::model::{Datastore, Endpoint, Record};
use crate::net::race::race;

const LEARN_EVERY: Duration = Duration::from_secs(30);
/// A server that is down drops out of the cluster's list, so earlier ones are kept, up to this many.
const MAX_LEARNT: usize = 9;

pub async fn follow(host: &Host, pool: &watch::Sender<Pool>) {
    loop {
        let record_file = Snapshot::take(host, vec![RECORD.into()]);
        let record = host.record().ok().flatten().unwrap_or_default();
        let same_cluster =
            |learnt: &Learnt| record.ca.as_ref().is_some_and(|ca| ca.shares_a_key_with(&learnt.ca));
        let learnt = host.learnt().ok().flatten().filter(same_cluster);
        let known = learnt.map(|learnt| learnt.servers).unwrap_or_default();
        update(host, pool, &record, &known);
        let learn_and_rest = async {
            if let (Some(mut servers), Some(ca)) = (ask_cluster(pool).await, record.ca.clone()) {
                servers
                    .extend(known.iter().filter(|old| !servers.contains(old)).cloned().collect::<Vec<_>>());
                servers.truncate(MAX_LEARNT);
                update(host, pool, &record, &servers);
                if let Err(error) = host.save_learnt(&Learnt { ca, servers }) {
                    tracing::warn!("warning: {error}");
                }
            }
            tokio::time::sleep(LEARN_EVERY).await;
        };
        tokio::select! {
            () = learn_and_rest => {}
            () = record_file.changed() => {}
        }
    }
}

fn update(host: &Host, pool: &watch::Sender<Pool>, record: &Record, learnt: &[Endpoint]) {
    // A clone must not speak as its original, not even in a health check.
    let is_own = gate(record, &host.identity(), &Datastore::Absent).is_none();
    let seen = backend(record.distribution, record.node_type).inspect(host);
    let identity = seen.ok().filter(|_| is_own).and_then(|seen| seen.identity);
    let is_itself =
        |server: &Endpoint| server.is_local_only() && server.port() == record.balancer_address().port();
    let mut wanted: Vec<_> = record.balancer.iter().chain(&record.control_planes).chain(learnt).collect();
    wanted.retain(|server| !is_itself(server));
    pool.send_modify(|pool| {
        pool.retain(|upstream| wanted.contains(&&upstream.endpoint));
        for endpoint in wanted {
            if pool.iter().all(|upstream| upstream.endpoint != *endpoint) {
                // Each node has an order of its own, which spreads a cluster over its servers.
                pool.insert(fastrand::usize(..=pool.len()), Upstream::start(endpoint.clone()));
            }
        }
        for upstream in pool.iter() {
            let client =
                |ca| Client::named(&upstream.endpoint, ca, identity.as_ref(), Some(SERVICE_NAME)).ok();
            upstream.client.send_replace(record.ca.as_ref().and_then(client));
        }
    });
}

async fn ask_cluster(pool: &watch::Sender<Pool>) -> Option<Vec<Endpoint>> {
    let client = |upstream: &Arc<Upstream>| upstream.client.borrow().clone().filter(|_| upstream.is_ready());
    let clients: Vec<_> = pool.borrow().iter().filter_map(client).collect();
    race(clients.iter().map(Client::control_planes).collect()).await.ok()
}
