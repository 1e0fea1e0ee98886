//! `reset`: leaves the cluster.

use std::io::IsTerminal;

use super::output::{to_stderr, to_stdout};
use super::{Failure, require, require_root};
use crate::config::{Flags, Loader};
use crate::host::Host;
use crate::model::Exit;
use crate::reconcile::reset::{leave, preview};

#[derive(clap::Args)]
pub struct Args {
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(host: Host, args: Args) -> Result<(), Failure> {
    require_root()?;
    // Broken settings must not keep a node from leaving.
    let settings = Loader::new(host.clone(), args.flags).local();
    if args.dry_run || !args.yes {
        let lines = preview(&host, &settings).await?;
        to_stdout(&format!("A reset would:\n  {}\n  record that the node left", lines.join("\n  ")));
        to_stdout("Mounted volumes, images and all that is not listed stay. emptyDir volumes go.");
        if args.dry_run {
            return Ok(());
        }
        confirm()?;
    }
    let name = leave(&host, settings).await?;
    to_stdout("The node is reset, and stays out until `muster-agent join`.");
    if let Some(name) = name {
        to_stdout(&format!("A node may not delete its own Node: run `kubectl delete node {name}`."));
    }
    Ok(())
}

fn confirm() -> Result<(), Failure> {
    let no_terminal = "nothing was done: there is no terminal to ask at; pass --yes";
    require(std::io::stdin().is_terminal(), Exit::Usage, no_terminal)?;
    to_stderr("Reset this node? [y/N]");
    let mut answer = String::new();
    let agreed = std::io::stdin().read_line(&mut answer).is_ok()
        && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
    require(agreed, Exit::Refused, "nothing was done")
}
