//! The loop: observe, decide, act, report, wait.

mod act;
mod doctor;
mod enrol;
mod join;
mod listen;
mod locate;
mod memory;
mod observe;
mod pause;
mod post;
mod report;
pub mod reset;

use std::io;
use std::time::Instant;

use self::memory::Memory;
use self::observe::Pass;
use self::report::Reporter;
use crate::checks::Check;
use crate::config::Loader;
use crate::decide::decide;
use crate::host::changes::Snapshot;
use crate::host::{Host, store};
use crate::model::{
    Exit, Facts, Outcome, Pace, Problem, Question, Reason, Record, Request, Settings, Status, Step, Then,
};

/// No repair takes more rounds than this; more would mean that a step does not take effect.
const ROUNDS: usize = 6;

pub struct Agent {
    host: Host,
    loader: Loader,
    request: Request,
    memory: Memory,
    reporter: Reporter,
    /// The settings' files and the record, as the latest pass knew them.
    files: Vec<Snapshot>,
    pass_began: Instant,
}

/// How a pass ended.
pub struct Report {
    pub status: Status,
    pub outcome: Outcome,
    /// The settings were read whole, so what they lack will not arrive by itself.
    pub settings_complete: bool,
}

/// What a pass would do.
pub struct Preview {
    pub settings: Settings,
    pub facts: Facts,
    pub steps: Vec<Step>,
    pub then: Then,
    pub status: Status,
}

impl Agent {
    pub fn new(host: Host, loader: Loader, request: Request) -> Self {
        let reporter = Reporter::new(&host);
        Self {
            host,
            loader,
            request,
            memory: Memory::default(),
            reporter,
            files: Vec::new(),
            pass_began: Instant::now(),
        }
    }

    pub fn loader(&self) -> &Loader {
        &self.loader
    }

    /// Clears what the record holds against joining: that the node left, and the backoff of repairs.
    pub async fn forgive(&self) -> io::Result<()> {
        let _lock = self.host.lock_pass().await?;
        let Some(record) = self.host.record()? else { return Ok(()) };
        let now = observe::unix_time();
        let cleared = |pace: Pace| if pace.wait(now).is_some() { Pace::default() } else { pace };
        let (kubelet_restarts, repairs) = (cleared(record.kubelet_restarts), cleared(record.repairs));
        self.host.save_record(&Record { left: false, kubelet_restarts, repairs, ..record })
    }

    /// Makes the node as right as it can be made now, and reports how it stands.
    pub async fn pass(&mut self) -> Report {
        if !self.request.by_hand && self.memory.last_reason().is_none() {
            // At the start, before the lock and the config URL, either of which may take a while.
            self.listen(&self.loader.local());
        }
        let lock = self.host.lock_pass().await;
        self.pass_began = Instant::now();
        let (pass, outcome) = loop {
            let sources = Snapshot::take(&self.host, self.loader.watched());
            let ended = self.rounds(&sources, lock.as_ref().err()).await;
            self.files = vec![sources, Snapshot::take(&self.host, vec![store::RECORD.into()])];
            if let Some(ended) = ended {
                break ended;
            }
        };
        let outcome = pass.with_last_words(outcome).await;
        self.memory.end_pass(&pass.facts, &outcome);
        let status = Status { attempts: self.memory.attempts, ..pass.status(&outcome) };
        if self.request.by_hand && status.reason.exit() != Exit::NotReached {
            self.reporter.leave_unsaid(&status);
        }
        self.reporter.publish(&status, pass.member()).await;
        Report { status, outcome, settings_complete: pass.settings.incomplete.is_none() }
    }

    /// Only the service listens. Settings that are not whole never close the port.
    fn listen(&mut self, settings: &Settings) {
        if !self.request.by_hand && (settings.status_listen.is_some() || settings.incomplete.is_none()) {
            self.reporter.listen(settings.status_listen);
        }
    }

    /// `None` if the settings changed while the network was being waited for.
    async fn rounds(&mut self, sources: &Snapshot, unlocked: Option<&io::Error>) -> Option<(Pass, Outcome)> {
        let settings = tokio::select! {
            settings = self.loader.load() => settings,
            () = sources.changed() => return None,
        };
        self.listen(&settings);
        // Only the service posts. While the config server is away, the last target stays.
        if !self.request.by_hand && (settings.report.is_some() || settings.incomplete.is_none()) {
            self.reporter.post_to(settings.report.as_ref());
        }
        let mut pass = Pass::begin(&self.host, settings.clone(), self.request).await;
        if let Some(error) = unlocked {
            return Some((pass, host_fault(error).into()));
        }
        for _ in 0..ROUNDS {
            if let Some(problem) = pass.blindness.clone() {
                return Some((pass, problem.into()));
            }
            loop {
                let plan = decide(&pass.settings, &pass.facts);
                for step in plan.steps {
                    if step == Step::JoinControlPlane
                        && self.memory.last_reason() != Some(Reason::ControlPlaneFailed)
                    {
                        // It takes long enough for somebody to look.
                        let running =
                            Problem::new(Reason::Joining, "kubeadm is making this a control-plane node", "");
                        self.reporter.publish(&pass.status(&running.into()), None).await;
                    }
                    if let Err(problem) = pass.act(step, &mut self.memory).await {
                        return Some((pass, problem.into()));
                    }
                }
                match plan.then {
                    Then::Report(outcome) => return Some((pass, outcome)),
                    Then::Again => break,
                    Then::Ask(question) => tokio::select! {
                        () = pass.answer(&question, &mut self.memory) => {}
                        () = sources.changed() => return None,
                    },
                }
            }
            pass = Pass::begin(&self.host, settings.clone(), self.request).await;
        }
        Some((pass, Problem::new(Reason::Joining, "the node keeps changing while it is repaired", "").into()))
    }

    /// Observes and decides, and changes nothing. It stops short of asking for a certificate.
    pub async fn preview(&mut self) -> Result<Preview, Problem> {
        self.pass_began = Instant::now();
        self.files = vec![Snapshot::take(&self.host, vec![store::RECORD.into()])];
        let mut pass = Pass::begin(&self.host, self.loader.load().await, self.request).await;
        pass.blindness.take().map_or(Ok(()), Err)?;
        let plan = loop {
            let plan = decide(&pass.settings, &pass.facts);
            match &plan.then {
                Then::Ask(question @ (Question::Standing | Question::Cluster)) => {
                    pass.answer(question, &mut self.memory).await
                }
                _ => break plan,
            }
        };
        let outcome = match &plan.then {
            Then::Report(outcome) => outcome.clone(),
            _ => {
                Problem::new(Reason::Joining, "the node needs a join or a repair", "run `muster-agent join`")
                    .into()
            }
        };
        let status = pass.status(&outcome);
        Ok(Preview { settings: pass.settings, facts: pass.facts, steps: plan.steps, then: plan.then, status })
    }

    /// Every check, whatever the others say.
    pub async fn doctor(&mut self) -> Vec<Check> {
        let pass = Pass::begin(&self.host, self.loader.load().await, self.request).await;
        pass.examine(&mut self.memory).await
    }
}

pub fn host_fault(error: &io::Error) -> Problem {
    let next = match error.kind() {
        io::ErrorKind::PermissionDenied => "run it as root",
        _ => "see that the disk is writable and has room, and that systemd answers",
    };
    Problem::new(Reason::HostNotReady, error.to_string(), next)
}
