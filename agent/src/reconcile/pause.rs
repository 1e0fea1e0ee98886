//! The wait between two passes.

use std::time::Duration;

use futures_util::future::select_all;
use tokio::time::{Instant, sleep};

use super::Agent;
use crate::model::{Outcome, Reason, doubled};
use crate::net::backoff::Backoff;

/// Lets a command that waits for the lock have its turn.
const SHORTEST: Duration = Duration::from_millis(50);
const LOOK_AT_KUBELET: Duration = Duration::from_millis(500);
/// A file that has changed again within this time of a pass is changing all the time.
const RESTLESS: Duration = Duration::from_millis(800);

impl Agent {
    /// Waits until it is time to look again, the cluster has news, the kubelet ends, or the settings or the record change.
    pub async fn pause(&mut self, outcome: &Outcome) {
        let asked = outcome.dissent.as_ref().unwrap_or(&outcome.why).retry_after;
        let sooner = outcome.recheck.into_iter().chain(self.retry_of_step(asked));
        let wait = sooner.fold(self.interval(outcome, asked), Duration::min);
        let (began, rest, was_restless) = (Instant::now(), self.rest(), self.memory.restless_waits > 0);
        let kubelet = self.memory.kubelet;
        let news = async {
            if let Some(application) = self.memory.awaited_application() {
                return application.request.follow().await;
            }
            let Some((_, watch)) = &mut self.memory.watch else { return std::future::pending().await };
            // A watch that has lived through a pass was a good one.
            if watch.is_live() {
                self.memory.watch_backoff = None;
            }
            if !watch.changed().await {
                if watch.node.is_some() {
                    self.memory.lost_version = Some(watch.version().to_owned());
                }
                // Every node loses its watch at the same moment, and one that is refused must not become a poll.
                let new = || Backoff::between(Duration::from_millis(1500), Duration::from_secs(48));
                self.memory.watch = None;
                sleep(self.memory.watch_backoff.get_or_insert_with(new).next(None)).await;
            }
        };
        let edited = async {
            select_all(self.files.iter().map(|files| Box::pin(files.changed()))).await;
            let is_restless = began.elapsed() < RESTLESS;
            sleep(rest).await;
            is_restless
        };
        let kubelet_ended = async {
            while kubelet.is_none_or(|id| self.host.is_alive(id)) {
                self.host.system.activity().await;
                sleep(LOOK_AT_KUBELET).await;
            }
        };
        let is_restless = tokio::select! {
            biased;
            () = sleep(wait) => was_restless && wait < rest + RESTLESS,
            () = news => false,
            () = kubelet_ended => false,
            is_restless = edited => is_restless,
        };
        self.memory.restless_waits =
            if is_restless { self.memory.restless_waits.saturating_add(1) } else { 0 };
    }

    /// No news tells of a step that was left undone.
    fn retry_of_step(&mut self, asked: Option<Duration>) -> Option<Duration> {
        let new = || Backoff::between(Duration::from_secs(2), Duration::from_secs(128));
        let earlier = self.memory.step_backoff.take();
        let rest = self.memory.undone_step.take()?;
        Some(self.memory.step_backoff.insert(earlier.unwrap_or_else(new)).next(asked.max(Some(rest))))
    }

    /// How long a change of a file waits to be followed. One that never stops changing must not set the pace.
    fn rest(&self) -> Duration {
        let count = self.memory.restless_waits.checked_sub(5);
        count.map_or(Duration::ZERO, |count| doubled(Duration::from_secs(1), count.min(4)))
    }

    fn interval(&mut self, outcome: &Outcome, asked: Option<Duration>) -> Duration {
        let between = |low: u64, high: u64| Duration::from_millis(fastrand::u64(low * 1000..high * 1000));
        let retries = self.request.by_hand && outcome.dissent.is_some();
        match outcome.why.reason {
            // The watch brings the news; this only notices a kubelet that has died.
            Reason::Joining | Reason::KubeletFailed | Reason::NodeDeleted => between(2, 4),
            Reason::Paused if outcome.kubelet_works || !outcome.registered => between(65, 85),
            Reason::Paused => between(10, 15),
            _ if outcome.registered && !outcome.kubelet_works => between(2, 4),
            Reason::WaitingForPredecessor | Reason::WaitingForHost => between(1, 2),
            Reason::CsrPending if self.memory.awaited_application().is_some() => between(65, 85),
            // One request a pass, so under one a minute.
            reason if !retries && (outcome.registered || reason == Reason::Left) => between(65, 85),
            // Time lost on a silent server counts towards the wait, but not towards what a server asked for.
            _ => {
                let wait = self.memory.backoff.next(asked);
                wait.saturating_sub(self.pass_began.elapsed()).max(SHORTEST + asked.unwrap_or_default())
            }
        }
    }
}
