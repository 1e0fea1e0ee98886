//! The pace of retries.

use std::time::Duration;

use backon::{BackoffBuilder, ConstantBuilder, ExponentialBackoff, ExponentialBuilder};

/// Jitter can double a wait, so the longest is 8 s. With 4 s lost on a connection that was never
/// answered, a control plane that returns is in use within 15 s.
const CAP_BEFORE_JITTER: Duration = Duration::from_secs(4);

/// Exponential waits with jitter, so that a rack which boots at once does not retry at once.
pub struct Backoff(ExponentialBackoff);

impl Default for Backoff {
    fn default() -> Self {
        Self::between(Duration::from_millis(100), CAP_BEFORE_JITTER)
    }
}

impl Backoff {
    /// Waits that double from `first` to `cap`. Jitter adds up to as much again.
    pub(crate) fn between(first: Duration, cap: Duration) -> Self {
        let builder = ExponentialBuilder::new().with_min_delay(first).with_max_delay(cap);
        Self(builder.without_max_times().with_jitter().build())
    }

    /// The next wait, on top of what the server asked for.
    pub fn next(&mut self, retry_after: Option<Duration>) -> Duration {
        self.0.next().unwrap_or(CAP_BEFORE_JITTER) + retry_after.unwrap_or_default()
    }
}

/// The same wait without end, for what no other machine competes for.
pub(crate) fn every(wait: Duration) -> ConstantBuilder {
    ConstantBuilder::new().with_delay(wait).without_max_times()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::http::CONNECT_DEADLINE;

    #[test]
    fn waits_grow_vary_and_stay_capped() {
        let mut backoff = Backoff::default();
        let waits: Vec<_> = (0..500).map(|_| backoff.next(None)).collect();
        assert!(waits[0] <= Duration::from_millis(200) && waits[499] >= CAP_BEFORE_JITTER);
        assert!(waits.iter().all(|wait| *wait + CONNECT_DEADLINE < Duration::from_secs(15)));
        assert!(waits[20..].iter().any(|wait| *wait != waits[20]));
    }

    #[test]
    fn a_server_gets_the_rest_that_it_asks_for() {
        assert!(Backoff::default().next(Some(Duration::from_secs(40))) >= Duration::from_secs(40));
    }
}
