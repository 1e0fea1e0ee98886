//! Runs scenarios: several at once, since most of their time is spent waiting.

use std::any::Any;
use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::host::locked;
use crate::{Lab, Sandbox};

const USAGE: &str = "usage: tests/run [--list] [--full] [--hold] [--jobs N] [PART_OF_A_NAME]...";

/// Declares the function of that name as a scenario, named after it and its module.
#[macro_export]
macro_rules! scenario {
    ($function:path) => {
        $crate::runner::Scenario::new(concat!(module_path!(), "::", stringify!($function)), $function)
    };
}

/// When a scenario runs. Earlier kinds start first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Long,
    Usual,
    Alone,
}

#[derive(Clone, Copy)]
pub struct Scenario {
    path: &'static str,
    body: fn(&Lab) -> Result<()>,
    turn: Turn,
    full_only: bool,
}

impl Scenario {
    pub const fn new(path: &'static str, body: fn(&Lab) -> Result<()>) -> Self {
        Self { path, body, turn: Turn::Usual, full_only: false }
    }

    /// Takes a minute or more, so it starts early.
    pub const fn long(self) -> Self {
        Self { turn: Turn::Long, ..self }
    }

    /// Measures time, so it runs last, with no other beside it.
    pub const fn alone(self) -> Self {
        Self { turn: Turn::Alone, ..self }
    }

    /// Runs only with `--full`, and is otherwise reported as skipped.
    pub const fn full_only(self) -> Self {
        Self { full_only: true, ..self }
    }

    fn name(&self) -> &'static str {
        self.path.split_once("::").map_or(self.path, |(_crate, name)| name)
    }
}

/// The error of a scenario that needs what this machine cannot get. It counts as skipped, never as passed.
#[derive(Debug)]
pub struct Unavailable(pub String);

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unavailable {}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Passed,
    Failed,
    Skipped,
}

#[derive(Default)]
struct Options {
    filters: Vec<String>,
    jobs: usize,
    list: bool,
    full: bool,
    hold: bool,
}

impl Options {
    fn parse(mut arguments: impl Iterator<Item = String>) -> Result<Self> {
        let mut options = Self { jobs: (crate::pace::cores() * 6).min(16), ..Self::default() };
        while let Some(argument) = arguments.next() {
            match argument.as_str() {
                "--list" => options.list = true,
                "--full" => options.full = true,
                "--hold" => options.hold = true,
                "--jobs" => {
                    let jobs = arguments.next().and_then(|jobs| jobs.parse().ok());
                    options.jobs = jobs.filter(|jobs| *jobs > 0).context(USAGE)?;
                }
                flag if flag.starts_with('-') => bail!(USAGE),
                _ => options.filters.push(argument),
            }
        }
        Ok(options)
    }

    fn select(&self, all: &[Scenario]) -> Result<Vec<Scenario>> {
        for filter in &self.filters {
            ensure!(
                all.iter().any(|scenario| scenario.name().contains(filter)),
                "no scenario matches {filter}"
            );
        }
        let wanted = |name: &str| self.filters.is_empty() || self.filters.iter().any(|f| name.contains(f));
        Ok(all.iter().filter(|scenario| wanted(scenario.name())).copied().collect())
    }
}

/// A number from the environment.
pub fn setting(variable: &str, default: u64) -> Result<u64> {
    let given = std::env::var(variable).ok();
    given.map_or(Ok(default), |text| {
        text.parse().with_context(|| format!("{variable} must be a whole number"))
    })
}

/// The whole of a scenario program's `main`.
pub fn main(all: &[Scenario]) -> Result<ExitCode> {
    let options = Options::parse(std::env::args().skip(1))?;
    let mut selected = options.select(all)?;
    if options.list {
        selected.iter().for_each(|scenario| println!("{}", scenario.name()));
        return Ok(ExitCode::SUCCESS);
    }
    let sandbox = Sandbox::enter()?;
    let started = Instant::now();
    selected.sort_by_key(|scenario| scenario.turn);
    let (skipped, to_run): (Vec<_>, Vec<_>) =
        selected.into_iter().partition(|s| s.full_only && !options.full);
    skipped.iter().for_each(|scenario| println!("skipped  {} (needs --full)", scenario.name()));
    println!("running {} scenarios, {} at a time", to_run.len(), options.jobs);

    let (alone, together): (VecDeque<_>, _) = to_run.into_iter().partition(|s| s.turn == Turn::Alone);
    let mut verdicts = run_all(&sandbox, together, options.jobs, options.hold);
    verdicts.extend(run_all(&sandbox, alone, 1, options.hold));

    println!("\nthe scenarios took {} s", started.elapsed().as_secs());
    let with = |wanted| verdicts.iter().filter(move |(_, verdict)| *verdict == wanted);
    with(Verdict::Failed).for_each(|(name, _)| println!("FAILED   {name}"));
    let [passed, failed, unavailable] =
        [Verdict::Passed, Verdict::Failed, Verdict::Skipped].map(|verdict| with(verdict).count());
    println!("{passed} passed, {failed} failed, {} skipped", skipped.len() + unavailable);
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn run_all(
    sandbox: &Arc<Sandbox>,
    queue: VecDeque<Scenario>,
    jobs: usize,
    hold: bool,
) -> Vec<(&'static str, Verdict)> {
    let (queue, verdicts) = (Mutex::new(queue), Mutex::new(Vec::new()));
    let next = || locked(&queue).pop_front();
    std::thread::scope(|scope| {
        for _ in 0..jobs {
            scope.spawn(|| {
                while let Some(scenario) = next() {
                    let verdict = run_one(sandbox, &scenario, hold);
                    locked(&verdicts).push((scenario.name(), verdict));
                }
            });
        }
    });
    locked(&verdicts).clone()
}

fn run_one(sandbox: &Arc<Sandbox>, scenario: &Scenario, hold: bool) -> Verdict {
    let (lab, name, started) = (Lab::new(sandbox), scenario.name(), Instant::now());
    let outcome =
        catch_unwind(AssertUnwindSafe(|| (scenario.body)(&lab))).unwrap_or_else(|p| Err(panic_error(&*p)));
    let took = started.elapsed().as_secs();
    let figures: String = lab.figures().iter().map(|figure| format!("\n           {figure}")).collect();
    let verdict = match &outcome {
        Ok(()) => Verdict::Passed,
        Err(error) if error.is::<Unavailable>() => Verdict::Skipped,
        Err(_) => Verdict::Failed,
    };
    if let (Err(error), Verdict::Failed) = (&outcome, verdict) {
        println!("FAILED   {name} ({took} s){figures}\n{error:#}\n{}==== end of {name}", lab.report());
        if hold {
            lab.hosts().iter().for_each(|host| println!("held until Ctrl-C: {}", host.enter_command()));
            loop {
                std::thread::park();
            }
        }
    }
    if let Err(error) = lab.destroy() {
        println!("FAILED   {name}: cannot remove its hosts: {error:#}");
        return Verdict::Failed;
    }
    match outcome {
        Ok(()) => println!("ok       {name} ({took} s){figures}"),
        Err(error) if verdict == Verdict::Skipped => println!("skipped  {name} ({error:#})"),
        Err(_) => {}
    }
    verdict
}

fn panic_error(panic: &(dyn Any + Send)) -> anyhow::Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    anyhow!("panicked: {}", text.unwrap_or_default())
}
