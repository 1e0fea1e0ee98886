//! Earlier names and signatures.

use std::io;
use std::time::{Duration, Instant};

use super::Host;
use super::systemd::Unit;

/// Runs file system calls that a dead server could block for ever, under a deadline.
#[deprecated = "the loop does this through its `Host`"]
pub async fn within<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce(Instant) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    Host::real().within(limit, work).await
}

impl Unit {
    #[deprecated = "use `Host::unit`"]
    pub async fn read(name: &'static str) -> io::Result<Self> {
        Host::real().unit(name).await
    }

    #[deprecated = "use `last_log_line`"]
    pub async fn last_words(&self) -> Option<String> {
        self.last_log_line().await
    }
}

impl Host {
    /// Another tool that is changing the node, such as `kubeadm reset`, if one runs.
    #[deprecated = "the agent makes this check itself before it changes the node"]
    pub fn rival(&self) -> Option<String> {
        self.conflicting_tool()
    }
}
