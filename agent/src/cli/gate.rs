//! `gate`: keeps a kubelet from starting with credentials that are not this machine's to use.

use super::Failure;
use crate::config::{Flags, Loader};
use crate::decide::gate;
use crate::distro::{backend, find_datastore};
use crate::host::Host;
use crate::model::{Datastore, Distribution, Exit, NodeType, Token};

#[derive(clap::Args)]
pub struct Args {
    /// The unit is this product's server: refuse too if it would found a cluster
    #[arg(long, value_name = "PRODUCT", value_parser = ["k3s", "rke2"])]
    server: Option<String>,
}

/// In doubt the kubelet starts: a fault here must not take a working node down.
pub async fn run(host: &Host, args: &Args) -> Result<(), Failure> {
    let record = host.record().ok().flatten();
    let why = record.and_then(|record| gate(&record, &host.identity(), &Datastore::Absent));
    match why.or_else(|| founds_by_accident(host, args.server.as_deref()?)) {
        Some(why) if matches!(find_datastore(host).await, Ok(None)) => {
            Err(Failure::new(Exit::Refused, format!("the kubelet must not start: {why}")))
        }
        _ => Ok(()),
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
