//! The command line: a file per command.

mod apply;
mod approve;
mod balance;
mod bundle;
mod config;
mod disk;
mod doctor;
mod fleet;
mod gate;
mod history;
mod identity;
mod join;
mod kubeadm_flags;
mod log;
mod maintenance;
mod output;
mod plan;
mod reset;
mod run;
mod serve;
mod status;
mod wait;

use std::io::IsTerminal;
use std::time::Duration;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Parser, Subcommand};

use crate::host::Host;
use crate::model::{Exit, Problem, Reason, plain_text};

#[derive(Parser)]
#[command(
    name = "muster-agent",
    version,
    about,
    after_help = "Exit codes: 0 done; 1 not reached in time; 2 wrong usage or config; 3 refused for safety; \
                  4 pending or failing, with --exit-code."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Log each decision and request too
    #[arg(long, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Repair and join now
    Join(join::Args),
    /// The service: retry without end, then keep watch
    Run(run::Args),
    /// Show how the node stands
    Status(status::Args),
    /// Block until the node is registered, ready or schedulable
    Wait(wait::Args),
    /// Show what would be done and on what evidence, and change nothing
    Plan(plan::Args),
    /// Give a working node its pending settings, and roll back if the kubelet fails
    Apply(apply::Args),
    /// For maintenance: go on reporting, and repair nothing
    Pause(maintenance::Args),
    /// End a pause
    Resume,
    /// Show what has happened to the node, and why
    History(history::Args),
    /// Make an archive for a bug report, without secrets
    Bundle(bundle::Args),
    /// Run every host and network check, each with its fix
    Doctor(doctor::Args),
    /// Leave the cluster and clear the node's state
    Reset(reset::Args),
    /// Print the fingerprint by which a config service knows this machine, and its kind
    Identity(identity::Args),
    /// Find or format the state disk, and mount it
    Disk(disk::Args),
    /// Show, check and import settings
    #[command(subcommand)]
    Config(config::Command),
    /// The config service: hand out settings and fresh tokens, and gather reports
    Serve(serve::Args),
    /// Show what the machines last reported to the config service; approve and retire them
    Fleet(fleet::Args),
    /// For the kubelet's unit: exit 3 if the kubelet must not start
    Gate(gate::Args),
    /// For muster-balance.service: the local API balancer
    Balance,
}

/// How a command ends when it has not done its job.
struct Failure {
    exit: Exit,
    text: String,
}

impl Failure {
    fn new(exit: Exit, text: impl ToString) -> Self {
        Self { exit, text: text.to_string() }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::new(problem.reason.exit(), problem)
    }
}

/// Runs the command in the process's arguments.
pub fn main() -> Exit {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => {
            output::to_stderr(&plain_text(without_stray_value(error).to_string().trim_end()));
            return Exit::Usage;
        }
        Err(help) => help.exit(),
    };
    log::start(cli.verbose || matches!(&cli.command, Command::Join(args) if args.kubeadm.is_verbose()));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let failed = |error| Failure::new(Exit::NotReached, format!("cannot start: {error}"));
    let result = runtime.map_err(failed).and_then(|runtime| {
        let result = runtime.block_on(cli.command.run(Host::real()));
        // A name look-up that is stuck must not hold up the exit.
        runtime.shutdown_background();
        result
    });
    let Err(Failure { exit, text }) = result else { return Exit::Done };
    output::to_stderr(&format!("error: {text}"));
    exit
}

/// clap quotes a misplaced argument, which may be a token or password of any form.
fn without_stray_value(mut error: clap::Error) -> clap::Error {
    let stray = error.get(ContextKind::InvalidArg).filter(|_| error.kind() == ErrorKind::UnknownArgument);
    if matches!(stray, Some(ContextValue::String(word)) if !word.starts_with('-')) {
        error.insert(ContextKind::InvalidArg, ContextValue::String("[hidden]".to_owned()));
    }
    error
}

impl Command {
    async fn run(self, host: Host) -> Result<(), Failure> {
        match self {
            Self::Join(args) => join::run(host, args).await,
            Self::Run(args) => run::run(host, args).await,
            Self::Status(args) => status::run(host, &args).await,
            Self::Wait(args) => wait::run(host, &args).await,
            Self::Plan(args) => plan::run(host, args).await,
            Self::Apply(args) => apply::run(host, args).await,
            Self::Pause(args) => maintenance::pause(&host, &args).await,
            Self::Resume => maintenance::resume(&host).await,
            Self::History(args) => history::run(&host, &args),
            Self::Bundle(args) => bundle::run(host, args).await,
            Self::Doctor(args) => doctor::run(host, args).await,
            Self::Reset(args) => reset::run(host, args).await,
            Self::Identity(args) => identity::run(host, args).await,
            Self::Disk(args) => disk::run(host, args).await,
            Self::Config(command) => Ok(command.run(host).await?),
            Self::Gate(args) => gate::run(&host, &args).await,
            Self::Serve(args) => serve::run(host, args).await,
            Self::Fleet(args) => fleet::run(&host, args).await,
            Self::Balance => balance::run(&host).await,
        }
    }
}

fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

fn require(holds: bool, exit: Exit, otherwise: impl ToString) -> Result<(), Failure> {
    if holds { Ok(()) } else { Err(Failure::new(exit, otherwise)) }
}

fn require_root() -> Result<(), Failure> {
    require(is_root(), Exit::Usage, "this command needs root; run it with sudo")
}

/// Reads `90s`, `5m` or bare seconds; 0 is no limit.
fn time_limit(text: &str) -> Result<Duration, String> {
    let limit = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    let limit = limit.map_err(|_| "write a time such as 90s or 5m, or 0 for no limit".to_owned())?;
    Ok(if limit.is_zero() { Duration::MAX } else { limit })
}

fn confirm(question: &str) -> Result<(), Failure> {
    let no_terminal = "nothing was done: there is no terminal to ask at; pass --yes";
    require(std::io::stdin().is_terminal(), Exit::Usage, no_terminal)?;
    output::to_stderr(&format!("{question} [y/N]"));
    let mut answer = String::new();
    let agreed = std::io::stdin().read_line(&mut answer).is_ok()
        && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
    require(agreed, Exit::Refused, "nothing was done")
}

/// Bad settings end a command before it has written or sent anything.
fn require_valid(loader: &crate::config::Loader) -> Result<(), Failure> {
    let invalid = loader.local().incomplete.filter(|problem| problem.reason == Reason::InvalidConfig);
    invalid.map_or(Ok(()), |problem| Err(problem.into()))
}
