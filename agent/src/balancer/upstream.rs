//! One API server, and its health.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::kube::{ApiError, Client};
use crate::model::Endpoint;

const CHECK_DEADLINE: Duration = Duration::from_secs(3);
/// New connections need no check to avoid a hung server, so this can be gentle on a large cluster.
const CHECK_PERIOD_MILLIS: std::ops::Range<u64> = 4000..6000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Ready,
    /// It is starting or stopping, has missed one check, or is not our cluster's.
    Doubtful,
    /// It has missed two checks in a row.
    Gone,
}

pub struct Upstream {
    pub endpoint: Endpoint,
    pub health: watch::Sender<Health>,
    /// Replaced when the node's certificate is.
    pub client: watch::Sender<Option<Client>>,
}

impl Upstream {
    /// Its checks run for as long as it is in use.
    pub fn start(endpoint: Endpoint) -> Arc<Self> {
        let (health, client) = (watch::Sender::new(Health::Ready), watch::Sender::new(None));
        let upstream = Arc::new(Self { endpoint, health, client });
        tokio::spawn(keep_checking(Arc::downgrade(&upstream)));
        upstream
    }

    pub fn is_ready(&self) -> bool {
        *self.health.borrow() == Health::Ready
    }
}

async fn keep_checking(upstream: Weak<Upstream>) {
    let mut missed = 0;
    while let Some(upstream) = upstream.upgrade() {
        let client = upstream.client.borrow().clone();
        if let Some(client) = client {
            // A whole request, since a frozen server's kernel still accepts connections.
            let answer = timeout(CHECK_DEADLINE, client.fetch("/readyz")).await;
            let silent =
                answer.as_ref().map_or(true, |answer| answer.as_ref().is_err_and(ApiError::is_silence));
            missed = if silent { missed + 1 } else { 0 };
            let health = match answer {
                // Talos answers 401 to a node whose certificate has expired; the server is well.
                Ok(Ok(reply)) if reply.status < 500 => Health::Ready,
                _ if missed >= 2 => Health::Gone,
                _ => Health::Doubtful,
            };
            if upstream.health.send_replace(health) != health {
                tracing::info!("{} is now {health:?}", upstream.endpoint);
            }
        }
        drop(upstream);
        if missed != 1 {
            sleep(Duration::from_millis(fastrand::u64(CHECK_PERIOD_MILLIS))).await;
        }
    }
}
