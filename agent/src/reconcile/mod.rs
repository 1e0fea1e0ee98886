//! The loop: observe, decide, act, report, wait.

mod access;
mod act;
mod address;
mod admission;
mod apply;
mod balancer;
mod changes;
mod converge;
mod cordon;
mod doctor;
mod drift;
mod enrol;
mod heartbeat;
mod join;
mod kubelet;
mod layout;
mod listen;
mod locate;
mod memory;
mod metrics;
mod observe;
mod pause;
mod pod_start;
mod pods;
mod post;
mod preflight;
mod report;
pub mod reset;
mod start_config;
mod status;
#[cfg(test)]
mod tests;

use std::io;

use tokio::time::Instant;

pub(crate) use self::changes::note;
pub(crate) use self::cordon::{before_start as cordon_before_start, drain};
use self::memory::Memory;
use self::observe::{Detect, Pass};
pub(crate) use self::report::Reporter;
use crate::checks::Check;
use crate::config::Loader;
use crate::decide::{decide, despite, obstacle_to_change};
use crate::host::changes::Snapshot;
use crate::host::{Host, cni, notes, pod_network, store};
use crate::model::{
    Entry, Exit, Facts, Outcome, Phase, Plan, Problem, Question, Reason, Record, RepairBackoff, Request,
    Settings, Status, Step, Then, plain_text,
};

/// No repair takes more rounds than this; more would mean that a step does not take effect.
const ROUNDS: usize = 6;
/// How often a pass starts again for new settings or a new kubelet, before it goes on with what it knows.
const FRESH_STARTS: usize = 2;

pub struct Agent {
    host: Host,
    detect: Detect,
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
    /// This pass, or an earlier one of this agent, changed the node.
    pub changed: bool,
    /// Why the pending settings cannot be applied, if so.
    pub obstacle: Option<Problem>,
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
        let (reporter, memory, files) = (Reporter::new(&host), Memory::default(), Vec::new());
        let detect = crate::distro::detect;
        Self { host, detect, loader, request, memory, reporter, files, pass_began: Instant::now() }
    }

    pub fn loader(&self) -> &Loader {
        &self.loader
    }

    /// Clears what the record holds against joining: that the node left, and the backoff of repairs.
    pub async fn forgive(&self) -> io::Result<()> {
        let _lock = self.host.lock_pass().await?;
        let Some(record) = self.host.record()? else { return Ok(()) };
        let now = self.host.system.now().as_secs();
        let cleared = |backoff: RepairBackoff| {
            if backoff.wait(now).is_some() { RepairBackoff::default() } else { backoff }
        };
        let (kubelet_restarts, repairs) = (cleared(record.kubelet_restarts), cleared(record.repairs));
        // The service may still hold the news of that Node's deletion.
        let node_uid = record.node_uid.clone().filter(|_| record.phase() != Phase::Left);
        let may_rejoin_datastore =
            crate::distro::backend(record.distribution, record.node_type).is_removed_server(&self.host);
        self.host.save_record(&Record {
            node_uid,
            kubelet_restarts,
            repairs,
            may_rejoin_datastore,
            ..record.come_back()
        })
    }

    /// The service.
    pub(crate) async fn run(mut self) -> std::convert::Infallible {
        loop {
            let report = self.pass().await;
            self.pause(&report.outcome).await;
        }
    }

    /// Makes the node as right as it can be made now, and reports how it stands.
    pub async fn pass(&mut self) -> Report {
        if self.request.is_service() && self.memory.last_reason().is_none() {
            self.reporter.keep_fresh();
            // At the start, before the lock and the config URL, either of which may take a while.
            let loader = self.loader.clone();
            if let Some(settings) = self.host.unless_hung(move || loader.local()).await {
                self.listen(&settings);
            }
        }
        let lock = self.host.lock_pass().await;
        self.pass_began = Instant::now();
        let mut starts = 0;
        let (pass, outcome) = loop {
            let sources = self.sources().await;
            let ended = self.rounds(sources.as_ref(), starts < FRESH_STARTS, lock.as_ref().err()).await;
            starts += 1;
            self.files = Vec::from_iter(sources);
            if let Some(ended) = ended {
                break ended;
            }
        };
        let outcome = status::with_details(&pass, outcome, &mut self.memory).await;
        self.watch_node(&pass);
        self.memory.end_pass(&pass.facts, &outcome);
        let mut status = Status {
            attempts: self.memory.attempts,
            ..status::with_drift(&pass, &outcome, self.memory.drift.latest())
        };
        // Quietly, since a full disk is told of elsewhere.
        if let Some(Ok(history)) =
            lock.is_ok().then(|| self.host.add_to_history(Entry::of_status(&status, pass.facts.now)))
        {
            history.summarise(&mut status, pass.facts.now);
        }
        if self.request.by_hand && status.reason.exit() != Exit::NotReached {
            self.reporter.leave_unsaid(&status);
        }
        self.reporter.publish(&status, pass.member(), self.memory.kubelet).await;
        let obstacle =
            pass.facts.drift.and_then(|drift| drift.map_or_else(Some, |drift| obstacle_to_change(&drift)));
        Report {
            status,
            outcome,
            settings_complete: pass.settings.incomplete.is_none(),
            changed: self.memory.has_changed,
            obstacle,
        }
    }

    /// The settings' files as they are now; `None` if one is on a mount that hangs.
    async fn sources(&self) -> Option<Snapshot> {
        let (host, loader) = (self.host.clone(), self.loader.clone());
        self.host.unless_hung(move || Snapshot::take(&host, loader.watched())).await
    }

    fn watch_node(&mut self, pass: &Pass) {
        let awaited = pass.facts.awaited.iter().map(String::as_str).filter(|path| path.starts_with('/'));
        let paths = [store::RECORD, notes::PAUSE, cni::CONFIGS, pod_network::FLANNEL_LEASE]
            .into_iter()
            .chain(pass.awaited_certificate)
            .chain(awaited)
            .map(Into::into)
            .collect();
        self.files.push(Snapshot::take(&self.host, paths));
    }

    async fn begin(&mut self, settings: Settings) -> Pass {
        let mut pass = Pass::begin(&self.host, self.detect, settings, self.request).await;
        self.memory.add_history(&mut pass);
        pass
    }

    /// Only the service listens. Settings that are not whole never close the port.
    fn listen(&mut self, settings: &Settings) {
        if self.request.is_service() && (settings.status_listen.is_some() || settings.incomplete.is_none()) {
            self.reporter.listen(settings.status_listen);
        }
    }

    /// `None` if the settings changed, or a failing kubelet came back, during a wait for the network.
    async fn rounds(
        &mut self,
        sources: Option<&Snapshot>,
        may_start_again: bool,
        unlocked: Option<&io::Error>,
    ) -> Option<(Pass, Outcome)> {
        let edited = async || match sources.filter(|_| may_start_again) {
            Some(sources) => sources.changed().await,
            None => std::future::pending().await,
        };
        let settings = tokio::select! {
            biased;
            settings = self.loader.load(), if sources.is_some() => settings,
            settings = async { hung_settings() }, if sources.is_none() => settings,
            () = edited() => return None,
        };
        if self.memory.warnings != settings.warnings {
            self.memory.warnings.clone_from(&settings.warnings);
            settings.warnings.iter().for_each(report::warn);
        }
        self.listen(&settings);
        // Only the service posts. While the config server is away, the last target stays.
        if self.request.is_service() && (settings.report.is_some() || settings.incomplete.is_none()) {
            self.reporter.post_to(&settings);
        } else if let Some(session) = &settings.session {
            self.reporter.renew_proof(session);
        }
        let mut pass = self.begin(settings.clone()).await;
        let mut last_step = None;
        if let Some(error) = unlocked {
            return Some((pass, host_fault(error).into()));
        }
        for _ in 0..ROUNDS {
            if let Some(problem) = pass.host_fault.clone() {
                return Some((pass, problem.into()));
            }
            loop {
                let plan = decide(&pass.settings, &pass.facts);
                tracing::debug!("row {}: {}", plan.row.unwrap_or_default(), describe(&plan));
                if may_start_again && plan.steps.iter().any(revives_kubelet) && pass.has_new_kubelet().await {
                    return None;
                }
                for step in plan.steps {
                    if step == Step::JoinControlPlane
                        && self.memory.last_reason() != Some(Reason::ControlPlaneFailed)
                    {
                        // It takes long enough for somebody to look.
                        let running =
                            Problem::new(Reason::Joining, "this is being made a control-plane node", "");
                        self.reporter.publish(&status::of(&pass, &running.into()), None, None).await;
                    }
                    // A request that is cut short changes nothing, unlike the other steps.
                    let may_give_way = matches!(step, Step::RequestCertificate(_));
                    let done = tokio::select! {
                        biased;
                        done = act::act(&mut pass, &step, &mut self.memory) => done,
                        () = edited(), if may_give_way => return None,
                    };
                    if let Err(problem) = done {
                        let outcome = despite(&pass.settings, &pass.facts, problem);
                        return Some((pass, outcome));
                    }
                    last_step = Some(step);
                }
                match plan.then {
                    Then::Report(outcome) => return Some((pass, outcome)),
                    Then::Again => break,
                    Then::Ask(question) => tokio::select! {
                        biased;
                        () = pass.answer(&question, &mut self.memory) => {}
                        () = edited() => return None,
                    },
                }
            }
            pass = self.begin(settings.clone()).await;
        }
        let step = last_step.map(|step| step.to_string()).unwrap_or_default();
        let message = format!("this step does not take effect, though it was done again and again: {step}");
        let next = "see what undoes it; `muster-agent plan` shows the evidence";
        Some((pass, Problem::new(Reason::RepairFailed, message, next).into()))
    }

    /// Observes and decides, and changes nothing. It stops short of asking for a certificate.
    pub async fn preview(&mut self) -> Result<Preview, Problem> {
        self.pass_began = Instant::now();
        let settings =
            if self.sources().await.is_some() { self.loader.load().await } else { hung_settings() };
        let mut pass = self.begin(settings).await;
        self.files.clear();
        self.watch_node(&pass);
        pass.host_fault.take().map_or(Ok(()), Err)?;
        let plan = loop {
            let plan = decide(&pass.settings, &pass.facts);
            match &plan.then {
                Then::Ask(Question::Name(_) | Question::Slot) | Then::Again | Then::Report(_) => break plan,
                Then::Ask(_) if matches!(plan.steps[..], [Step::Change(_)]) => break plan,
                Then::Ask(question) => pass.answer(question, &mut self.memory).await,
            }
        };
        let needs_join = |reason, message| Problem::new(reason, message, "run `muster-agent join`");
        let stopped = needs_join(Reason::KubeletFailed, "the kubelet does not run");
        let outcome = match &plan.then {
            Then::Report(outcome) => outcome.clone(),
            _ if plan.steps == [Step::StartKubelet] => despite(&pass.settings, &pass.facts, stopped),
            _ => needs_join(Reason::Joining, "the node needs a join or a repair").into(),
        };
        let mut status = status::of(&pass, &status::with_details(&pass, outcome, &mut self.memory).await);
        self.host.history().unwrap_or_default().summarise(&mut status, pass.facts.now);
        Ok(Preview { settings: pass.settings, facts: pass.facts, steps: plan.steps, then: plan.then, status })
    }

    /// Every check, whatever the others say.
    pub async fn doctor(&mut self) -> Vec<Check> {
        let pass = Pass::begin(&self.host, self.detect, self.loader.load().await, self.request).await;
        doctor::examine(pass, &mut self.memory).await
    }
}

fn revives_kubelet(step: &Step) -> bool {
    matches!(step, Step::StartKubelet | Step::RestartKubelet | Step::RewriteFiles | Step::RestoreFiles)
}

fn describe(plan: &Plan) -> String {
    let then = match &plan.then {
        Then::Ask(question) => format!("ask about {question:?}"),
        Then::Again => "look again".to_owned(),
        Then::Report(outcome) => format!("report {}", outcome.why.reason),
    };
    plain_text(&plan.steps.iter().map(Step::to_string).chain([then]).collect::<Vec<_>>().join("; "))
}

pub fn host_fault(error: &io::Error) -> Problem {
    let next = match error.kind() {
        io::ErrorKind::PermissionDenied => "run it as root",
        io::ErrorKind::Unsupported => {
            "install a muster-agent as new as the one that wrote it; nothing is changed meanwhile"
        }
        _ => "see that the disk is writable and has room, and that systemd answers",
    };
    Problem::new(Reason::HostNotReady, error.to_string(), next)
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Self {
        host_fault(&error)
    }
}

fn hung_settings() -> Settings {
    let message = "a file system that holds one of the settings' files does not answer";
    let problem =
        Problem::new(Reason::WaitingForConfig, message, "see the mounts under the paths in the settings");
    Settings { incomplete: Some(problem), ..Settings::default() }
}
