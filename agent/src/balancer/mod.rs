//! The local API balancer: forwards TCP from loopback to whichever API server answers. It is a
//! process of its own, so that a restart of the agent drops no connection.

mod forward;
mod members;
mod upstream;

use std::io;
use std::sync::Arc;

use sd_notify::NotifyState;
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::upstream::Upstream;
use crate::host::Host;
use crate::model::balancer::ADDRESS;
use crate::net::server;

type Pool = Vec<Arc<Upstream>>;

/// Ends only if it cannot listen.
pub async fn run(host: &Host) -> io::Result<()> {
    let listener = TcpListener::bind(ADDRESS).await;
    let listener = listener
        .map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {ADDRESS}: {error}")))?;
    let (pool, mut current) = watch::channel(Pool::new());
    let accept = async {
        // The first list comes from disk, before any request.
        let _ = current.changed().await;
        let _ = sd_notify::notify(&[NotifyState::Ready]);
        while let Ok((client, _)) = server::accept(&listener).await {
            tokio::spawn(forward::serve(client, current.clone()));
        }
    };
    tokio::join!(members::follow(host, &pool), accept);
    Ok(())
}
