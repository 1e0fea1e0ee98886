//! Sends one status to every place where somebody may look.

use std::fmt;
use std::fs::OpenOptions;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;

use nix::libc::{O_NOCTTY, O_NONBLOCK};
use sd_notify::NotifyState;
use tokio::sync::watch;

use super::changes::post_event;
use super::heartbeat::Heartbeat;
use super::listen::Listener;
use super::post::Poster;
use crate::host::Host;
use crate::kube::Client;
use crate::model::{Outcome, Problem, Reason, ReportTarget, Settings, Status, plain_text};

pub struct Reporter {
    host: Host,
    /// What this process last said, so that a retry which changes nothing is not logged.
    said: Option<Status>,
    current: watch::Sender<Status>,
    listener: Option<Listener>,
    /// For `report-url`, and for a config service that paces changes and would not hear of their end.
    posters: [Option<Poster>; 2],
    heartbeat: Option<Heartbeat>,
}

/// Tells of a step that has just been done.
pub fn step(text: fmt::Arguments<'_>) {
    tracing::info!("{text}");
}

/// Tells of a failure that the loop goes on after.
pub fn warn(what: impl fmt::Display) {
    tracing::warn!("warning: {}", plain_text(&what.to_string()));
}

impl Reporter {
    pub fn new(host: &Host) -> Self {
        let starting = Outcome::from(Problem::new(Reason::Joining, "the agent is starting", "")).into();
        let current = watch::Sender::new(starting);
        Self {
            host: host.clone(),
            said: None,
            current,
            listener: None,
            posters: [None, None],
            heartbeat: None,
        }
    }

    /// For the service, whose status others rely on at any moment.
    pub fn keep_fresh(&mut self) {
        self.heartbeat.get_or_insert_with(|| Heartbeat::start(&self.host, self.current.clone()));
    }

    pub fn listen(&mut self, address: Option<SocketAddr>) {
        if self.listener.as_ref().map(|listener| listener.address) != address {
            self.listener = address.map(|address| Listener::start(address, self.current.subscribe()));
        }
    }

    pub fn post_to(&mut self, Settings { report, rollout, .. }: &Settings) {
        let pacer = rollout
            .clone()
            .and_then(|target| Some(ReportTarget { url: target.url.join("report").ok()?, ..target }));
        let pacer = pacer.filter(|pacer| report.as_ref().is_none_or(|report| report.url != pacer.url));
        for (poster, target) in self.posters.iter_mut().zip([report, &pacer]) {
            match (&*poster, target) {
                (Some(poster), Some(target)) => poster.aim_at(target),
                _ => *poster = target.as_ref().map(|target| Poster::start(target, self.current.subscribe())),
            }
        }
    }

    /// Keeps this status out of the log, since the caller will say it.
    pub fn leave_unsaid(&mut self, status: &Status) {
        self.said = Some(status.clone());
    }

    /// `member` may post the Node's Events. `kubelet` is the process that the status speaks of.
    pub async fn publish(&mut self, status: &Status, member: Option<(&Client, &str)>, kubelet: Option<u32>) {
        // The file, and not `said`, so that the service and a command do not both post one change.
        let stored = self.host.status();
        store(&self.host, status);
        let current = self.current.send_replace(status.clone());
        self.heartbeat.iter().for_each(|heartbeat| heartbeat.published(kubelet));
        let said = self.said.replace(status.clone());
        // The heartbeat may have spoken since, and it posts no Event.
        let is_news =
            match said.as_ref().filter(|said| said.reason != current.reason && self.heartbeat.is_some()) {
                Some(said) => said.reason != status.reason,
                None => stored.is_none_or(|old| old.reason != status.reason),
            };
        let differs = |old: &Status| Status { attempts: status.attempts, ..old.clone() } != *status;
        if said.as_ref().is_none_or(differs) || (self.heartbeat.is_some() && differs(&current)) {
            let line = say(status);
            let is_service = std::env::var_os("NOTIFY_SOCKET").is_some();
            if is_service && said.is_none_or(|old| old.reason != status.reason) {
                self.tell_console(&line);
            }
        }
        if let Some((client, name)) = member.filter(|_| is_news && status.reason != Reason::Joining) {
            post_event(client.post_event(name, status), status.reason).await;
        }
    }

    pub fn renew_proof(&self, session: &crate::model::Session) {
        self.posters.iter().flatten().for_each(|poster| poster.renew_proof(session));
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

pub fn store(host: &Host, status: &Status) {
    host.save_status(status).unwrap_or_else(warn);
}

/// Tells the log and systemd, and gives the line.
pub fn say(status: &Status) -> String {
    log(status);
    let line = status.problem().to_string().replace('\n', "; ");
    let _ = sd_notify::notify(&[NotifyState::Status(&line)]);
    line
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
    if status.reason.is_normal() {
        at!(info)
    } else {
        at!(warn)
    }
    if let Some(change) = &status.details.change {
        tracing::info!("the change to revision {} is {change}", change.revision);
    }
}
