//! Sends one status to every place where somebody may look.

use std::fmt;
use std::fs::OpenOptions;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use nix::libc::{O_NOCTTY, O_NONBLOCK};
use sd_notify::NotifyState;
use tokio::sync::watch;

use super::listen::Listener;
use super::post::Poster;
use crate::host::Host;
use crate::kube::Client;
use crate::model::{Outcome, Problem, Reason, ReportTarget, Status};

/// An Event is a courtesy, and must not hold up the loop.
const EVENT_DEADLINE: Duration = Duration::from_secs(2);

pub struct Reporter {
    host: Host,
    /// What this process last said, so that a retry which changes nothing is not logged.
    said: Option<Status>,
    current: watch::Sender<Status>,
    listener: Option<Listener>,
    poster: Option<Poster>,
}

/// Tells of a step that has just been done.
pub fn step(text: fmt::Arguments<'_>) {
    tracing::info!("{text}");
}

impl Reporter {
    pub fn new(host: &Host) -> Self {
        let starting = Outcome::from(Problem::new(Reason::Joining, "the agent is starting", "")).into();
        Self {
            host: host.clone(),
            said: None,
            current: watch::Sender::new(starting),
            listener: None,
            poster: None,
        }
    }

    pub fn listen(&mut self, address: Option<SocketAddr>) {
        if self.listener.as_ref().map(|listener| listener.address) != address {
            self.listener = address.map(|address| Listener::start(address, self.current.subscribe()));
        }
    }

    pub fn post_to(&mut self, target: Option<&ReportTarget>) {
        match (&self.poster, target) {
            (Some(poster), Some(target)) => poster.aim_at(target),
            _ => self.poster = target.map(|target| Poster::start(target, self.current.subscribe())),
        }
    }

    /// Keeps this status out of the log, since the caller will say it.
    pub fn leave_unsaid(&mut self, status: &Status) {
        self.said = Some(status.clone());
    }

    /// `member` may post the Node's Events.
    pub async fn publish(&mut self, status: &Status, member: Option<(&Client, &str)>) {
        // The file, and not `said`, so that the service and a command do not both post one change.
        let is_news = self.host.status().is_none_or(|old| old.reason != status.reason);
        self.store(status);
        self.current.send_replace(status.clone());
        let said = self.said.replace(status.clone());
        if said.as_ref().is_none_or(|old| Status { attempts: status.attempts, ..old.clone() } != *status) {
            log(status);
            let line = status.problem().to_string().replace('\n', "; ");
            let is_service = std::env::var_os("NOTIFY_SOCKET").is_some();
            let _ = sd_notify::notify(&[NotifyState::Status(&line)]);
            if is_service && said.is_none_or(|old| old.reason != status.reason) {
                self.tell_console(&line);
            }
        }
        if let Some((client, name)) = member.filter(|_| is_news && status.reason != Reason::Joining)
            && !matches!(
                tokio::time::timeout(EVENT_DEADLINE, client.post_event(name, status)).await,
                Ok(Ok(()))
            )
        {
            tracing::warn!("warning: the Event {} could not be posted", status.reason);
        }
    }

    pub fn store(&self, status: &Status) {
        if let Err(error) = self.host.save_status(status) {
            tracing::warn!("warning: {error}");
        }
    }

    /// Nobody can log in to a machine that has not joined, but somebody may see its screen.
    fn tell_console(&self, line: &str) {
        // A serial line whose flow is stopped must not block the agent.
        let console = OpenOptions::new()
            .append(true)
            .custom_flags(O_NOCTTY | O_NONBLOCK)
            .open(self.host.path("/dev/console"));
        let _ = console.and_then(|mut console| console.write_all(format!("muster: {line}\r\n").as_bytes()));
    }
}

fn log(status: &Status) {
    macro_rules! at {
        ($level:ident) => {
            tracing::$level!(
                reason = %status.reason,
                node = status.node.as_deref(),
                role = status.role.as_deref(),
                server = status.server.as_deref(),
                registered = status.registered,
                ready = status.ready,
                schedulable = status.schedulable,
                next = status.next,
                "{}",
                status.problem(),
            )
        };
    }
    if status.reason.is_normal() { at!(info) } else { at!(warn) }
}
