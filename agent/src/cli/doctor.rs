//! `doctor`: every check, with its fix.

use itertools::Itertools;

use super::output::{Format, json, to_stdout};
use super::{Failure, require, require_root};
use crate::checks::{Check, Verdict};
use crate::config::{Flags, Loader};
use crate::host::Host;
use crate::model::{Exit, Request};
use crate::reconcile::Agent;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(host: Host, args: Args) -> Result<(), Failure> {
    require_root()?;
    let checks = Agent::new(host.clone(), Loader::new(host, args.flags), Request::default()).doctor().await;
    match args.output {
        Format::Json => json(&serde_json::json!({ "version": 1, "checks": checks })),
        Format::Text => checks.iter().for_each(|check| to_stdout(&describe(check))),
    }
    let failed =
        checks.iter().filter(|check| check.result == Verdict::Fail).map(|check| check.name).join(", ");
    require(failed.is_empty(), Exit::NotReached, format!("failed: {failed}"))
}

fn describe(check: &Check) -> String {
    let verdict = match check.result {
        Verdict::Pass => "pass",
        Verdict::Warn => "WARN",
        Verdict::Fail => "FAIL",
        Verdict::Skip => "skip",
    };
    let subject = check.subject.as_ref().filter(|subject| !check.message.contains(*subject));
    let subject = subject.map(|subject| format!("{subject}: ")).unwrap_or_default();
    let next = if check.next.is_empty() { String::new() } else { format!("\n{:24}next: {}", "", check.next) };
    format!("{verdict}  {:18}{subject}{}{next}", check.name, check.message)
}
