//! The local API balancer: forwards TCP from loopback to whichever API server answers. It is a
//! process of its own, so that a restart of the agent drops no connection.

mod forward;
mod members;
mod upstream;

use std::io;
use std::net::Ipv6Addr;
use std::sync::Arc;

use futures_util::future::join_all;
use sd_notify::NotifyState;
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::upstream::Upstream;
use crate::host::Host;
use crate::net::server;

type Pool = Vec<Arc<Upstream>>;

/// Ends only if it cannot listen.
pub async fn run(host: &Host) -> io::Result<()> {
    let address = host.record().ok().flatten().unwrap_or_default().balancer_address();
    let listener = TcpListener::bind(address).await;
    let listener = listener
        .map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}")))?;
    // For pods that are given `localhost`. The host may have no IPv6.
    let by_ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, address.port())).await.ok();
    let (pool, mut current) = watch::channel(Pool::new());
    let accept = async {
        // The first list comes from disk, before any request.
        let _ = current.changed().await;
        let _ = sd_notify::notify(&[NotifyState::Ready]);
        let serve = async |listener| {
            while let Ok((client, _)) = server::accept(listener).await {
                tokio::spawn(forward::serve(client, current.clone()));
            }
        };
        join_all([&listener].into_iter().chain(&by_ipv6).map(&serve)).await;
    };
    tokio::join!(members::follow(host, &pool), accept);
    Ok(())
}
