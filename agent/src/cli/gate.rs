//! `gate`: keeps a kubelet from starting with credentials that are not this machine's to use.

use std::time::Duration;

use backon::Retryable;

use super::Failure;
use crate::config::{Flags, Loader};
use crate::decide::{gate, removed_server};
use crate::distro::{backend, find_datastore};
use crate::host::Host;
use crate::model::{Datastore, Distribution, Exit, NodeType, Record, Token};
use crate::net::backoff;
use crate::reconcile::cordon_before_start;

/// Within the 20 s that the unit gives the gate.
const TIME_TO_CORDON: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Args {
    /// The unit is this product's server: refuse too if it would found a cluster
    #[arg(long, value_name = "PRODUCT", value_parser = ["k3s", "rke2"])]
    server: Option<String>,
}

/// In doubt the kubelet starts: a fault here must not take a working node down.
pub async fn run(host: &Host, args: &Args) -> Result<(), Failure> {
    let record = host.record().ok().flatten();
    let is_removed = |record: &Record| {
        !record.may_rejoin_datastore && backend(record.distribution, record.node_type).is_removed_server(host)
    };
    if args.server.is_some() && record.as_ref().is_some_and(is_removed) {
        return Err(Failure::new(Exit::Refused, removed_server().explanation()));
    }
    let why = record.as_ref().and_then(|record| gate(record, &host.identity(), &Datastore::Absent));
    match why.or_else(|| founds_by_accident(host, args.server.as_deref()?)) {
        Some(why) if matches!(find_datastore(host).await, Ok(None)) => {
            Err(Failure::new(Exit::Refused, format!("the kubelet must not start: {why}")))
        }
        Some(_) => Ok(()),
        None => {
            if let Some(record) = record.filter(|record| !record.ready_when.is_empty()) {
                cordon(host, &record).await;
            }
            Ok(())
        }
    }
}

/// At boot the network may be a moment late. A control plane's API is not waited for, since it needs the kubelet.
async fn cordon(host: &Host, record: &Record) {
    let backend = backend(record.distribution, record.node_type);
    let attempt = || cordon_before_start(host, &*backend, record);
    let attempts = attempt
        .retry(backoff::every(Duration::from_millis(250)))
        .when(|_| record.node_type == NodeType::Worker);
    if !matches!(tokio::time::timeout(TIME_TO_CORDON, attempts).await, Ok(Ok(()))) {
        tracing::warn!("warning: ready-when does not hold, and the Node could not be cordoned yet");
    }
}

/// The installer of k3s enables the server unit, which at first boot would start before the agent.
fn founds_by_accident(host: &Host, product: &str) -> Option<&'static str> {
    let distribution = if product == "k3s" { Distribution::K3s } else { Distribution::Rke2 };
    let founds = backend(distribution, NodeType::ControlPlane).would_found_cluster(host);
    let settings = Loader::new(host.clone(), Flags::default()).local();
    let joins = !settings.servers.is_empty()
        || settings.incomplete.is_some()
        || !matches!(settings.token, Token::Unset);
    (founds && joins).then_some("this server would found a cluster, and Muster's settings name one to join")
}
