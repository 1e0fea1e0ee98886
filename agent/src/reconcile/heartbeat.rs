//! Keeps the service's status true between passes and during them, from a task of its own.

use std::time::Duration;

use sd_notify::NotifyState;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::report::{say, store};
use crate::host::Host;
use crate::model::{Problem, Reason, Stage, Status};

const PERIOD: Duration = Duration::from_millis(500);
const STAMP_EVERY: Duration = Duration::from_secs(5);
/// Several times the wait of a node at rest.
const OLDEST_PASS: Duration = Duration::from_secs(300);
/// Longer than any step may take, making a control plane included.
const HUNG_AFTER: Duration = Duration::from_secs(20 * 60);

/// Runs until it is dropped.
pub struct Heartbeat {
    vitals: watch::Sender<Vitals>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy)]
struct Vitals {
    /// The process that the status speaks of.
    kubelet: Option<u32>,
    /// When a pass last published, if one has.
    published: Option<Instant>,
}

impl Heartbeat {
    pub fn start(host: &Host, status: watch::Sender<Status>) -> Self {
        let (vitals, current) = watch::channel(Vitals { kubelet: None, published: None });
        Self { vitals, _task: AbortOnDropHandle::new(tokio::spawn(beat(host.clone(), status, current))) }
    }

    pub fn published(&self, kubelet: Option<u32>) {
        self.vitals.send_replace(Vitals { kubelet, published: Some(Instant::now()) });
    }
}

async fn beat(host: Host, status: watch::Sender<Status>, vitals: watch::Receiver<Vitals>) {
    let (started, mut stamped) = (Instant::now(), Instant::now());
    loop {
        sleep(PERIOD).await;
        let Vitals { kubelet, published } = *vitals.borrow();
        let quiet_for = published.unwrap_or(started).elapsed();
        let mut current = status.borrow().clone();
        if current.ready && kubelet.is_some_and(|id| !host.is_alive(id)) {
            current = current.not_ready(ended(&host));
        } else if current.registered && quiet_for > OLDEST_PASS {
            current = current.stale();
        }
        let is_news = *status.borrow() != current;
        if is_news {
            say(&current);
            status.send_replace(current.clone());
        }
        if is_news || stamped.elapsed() >= STAMP_EVERY {
            stamped = Instant::now();
            if published.is_some() {
                store(&host, &current);
            }
            if quiet_for < HUNG_AFTER {
                let _ = sd_notify::notify(&[NotifyState::Watchdog]);
            }
        }
    }
}

/// A restart for a change is no failure. One that fails is told of as a change.
fn ended(host: &Host) -> Problem {
    let change = host.record().ok().flatten().and_then(|record| record.change);
    if change.is_some_and(|change| change.stage != Stage::Draining) {
        return Problem::new(Reason::Joining, "the kubelet is being restarted for a change", "");
    }
    let next = "read its unit's journal, and run `muster-agent doctor`";
    Problem::new(Reason::KubeletFailed, "the kubelet has exited", next)
}
