//! `disk`: finds or formats the state disk, and mounts it.

use std::time::Duration;

use itertools::Itertools;
use serde_json::json;

use super::output::{Format, json, to_stdout};
use super::{Failure, confirm, require_root, require_valid};
use crate::config::{Flags, Loader};
use crate::disk::{self, Choice, Disk, Wanted};
use crate::host::Host;
use crate::host::state_disk::DiskState;
use crate::model::{Exit, Outcome, Problem, plain_text};
use crate::reconcile::Reporter;

const BETWEEN_TRIES: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// Show each disk and what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before formatting
    #[arg(long, short)]
    yes: bool,
    /// For muster-disk.service: do not ask, and report and try again until there is a disk
    #[arg(long, conflicts_with = "dry_run")]
    wait: bool,
    #[arg(long, short, value_enum, default_value_t, requires = "dry_run")]
    output: Format,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(host: Host, args: Args) -> Result<(), Failure> {
    let loader = Loader::new(host.clone(), args.flags);
    let (validity, configured) = (require_valid(&loader), loader.local().state_disk);
    let may_format = validity.is_ok() && configured.is_some();
    let disk = configured.or_else(|| host.remembered_disk());
    // At boot, a node gets its state whatever else is wrong.
    if !args.wait || disk.is_none() {
        validity?;
    }
    require_root()?;
    let wanted = match disk {
        None => Err("state-disk is not set, so no disk is touched"),
        Some(_) if host.disk_state() == Some(DiskState::Mounted) => Err("the state disk is mounted"),
        // A first try that was killed may have mounted a part.
        Some(_) if host.disk_state().is_none() && host.holds_a_node() => {
            Err("this node's state is not on a state disk, and stays where it is until a reset")
        }
        Some(disk) => Ok(Wanted { disk, may_format }),
    };
    let wanted = match wanted {
        Ok(wanted) => wanted,
        Err(why) => {
            show(args.output, &[], Some(why), None);
            return Ok(());
        }
    };
    if args.wait {
        return wait(&host, &loader, &wanted).await;
    }
    let (disks, choice) = disk::plan(&host, &wanted).await?;
    let action = choice.as_ref().ok().map(|choice| format!("would {choice}"));
    show(args.output, &disks, action.as_deref(), choice.as_ref().err());
    let choice = choice.map_err(|problem| Failure::new(Exit::Refused, problem))?;
    if args.dry_run {
        return Ok(());
    }
    if matches!(choice, Choice::Format { .. }) && !args.yes {
        confirm("Format it?")?;
    }
    Ok(disk::set_up(&host, &wanted, choice).await?)
}

fn show(format: Format, disks: &[Disk], action: Option<&str>, refusal: Option<&Problem>) {
    if format == Format::Json {
        return json(
            &json!({"version": 1, "disks": disks, "action": action, "error": refusal.map(Problem::to_string)}),
        );
    }
    let lines = disks
        .iter()
        .flat_map(|disk| [disk.to_string()].into_iter().chain(disk.ids.iter().map(|id| format!("    {id}"))));
    to_stdout(&plain_text(&lines.chain(action.map(str::to_owned)).join("\n")));
}

/// The agent's own unit waits for this, so this tells the console and the config service.
async fn wait(host: &Host, loader: &Loader, wanted: &Wanted) -> Result<(), Failure> {
    host.note_disk_state(DiskState::Awaited).map_err(|error| Failure::new(Exit::NotReached, error))?;
    let mut reporter = Reporter::new(host);
    let attempt = async || disk::set_up(host, wanted, disk::plan(host, wanted).await?.1?).await;
    while let Err(problem) = attempt().await {
        reporter.publish(&Outcome::from(problem).into(), None, None).await;
        reporter.post_to(&loader.load().await);
        tokio::time::sleep(BETWEEN_TRIES).await;
    }
    Ok(())
}
