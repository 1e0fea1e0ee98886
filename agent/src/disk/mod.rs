//! The state disk, which keeps a diskless node's images and identity. No other code formats anything.
//!
//! `survey` finds what is on each disk and changes nothing, the pure `rule` chooses, and `format` and `layout` act.

mod blank;
mod format;
mod layout;
mod rule;
pub(crate) mod survey;

use std::io;
use std::time::Duration;

pub use self::rule::Choice;
use self::rule::choose;
pub use self::survey::Disk;
use self::survey::survey;
use crate::host::Host;
use crate::host::state_disk::DiskState;
use crate::model::{Problem, Reason, StateDisk};

/// The GPT type of a state disk's partition.
pub const PARTITION_TYPE: &str = "6D757374-6572-4473-9B1C-7A3E5D0C41F2";
const LABEL: &str = "muster-state";
/// Disks appear one by one, and the next may be Muster's own or another blank one.
const QUIET_BEFORE_FORMATTING: Duration = Duration::from_secs(10);
const TOOL_TIME: Duration = Duration::from_secs(60);
/// They would go on with files that the mounts hide.
const USERS: [&str; 8] =
    ["containerd", "crio", "kubelet", "k3s", "k3s-agent", "rke2-agent", "rke2-server", "muster-agent"];

fn problem(message: impl Into<String>, next: &str) -> Problem {
    Problem::new(Reason::WaitingForHost, format!("the state disk is missing: {}", message.into()), next)
}

fn failed(error: io::Error) -> Problem {
    problem(error.to_string(), "read `journalctl -k -u muster-disk`")
}

/// Lets udev make its links, and end its own look at a disk. There may be no udev.
async fn settle(host: &Host) {
    let _ = host.system.run("udevadm", &["settle", "--timeout=50"], TOOL_TIME).await;
}

pub struct Wanted {
    pub disk: StateDisk,
    /// Only valid settings that name it can ask for that.
    pub may_format: bool,
}

/// What would be done now, with the disks that it follows from.
pub async fn plan(host: &Host, wanted: &Wanted) -> Result<(Vec<Disk>, Result<Choice, Problem>), Problem> {
    settle(host).await;
    let disks = survey(host, &wanted.disk).await.map_err(failed)?;
    let choice = choose(&disks, &wanted.disk).and_then(|choice| match choice {
        Choice::Format { disk } if !wanted.may_format => Err(problem(
            format!("{disk}, but the settings are invalid or have no state-disk"),
            "run `muster-agent config validate`; to do without the disk, disable muster-disk.service",
        )),
        choice => Ok(choice),
    });
    Ok((disks, choice))
}

/// Formats only if a second look, a while later, gives the same `choice`.
pub async fn set_up(host: &Host, wanted: &Wanted, choice: Choice) -> Result<(), Problem> {
    // Keeps a join, and another like this, out.
    let _lock = host.lock_pass().await.map_err(failed)?;
    if host.disk_state() == Some(DiskState::Mounted) {
        return Ok(());
    }
    refuse_running_users(host).await?;
    if host.remembered_disk().is_none()
        && let Some(path) = layout::hidden_volumes(host).map_err(failed)?
    {
        return Err(problem(
            format!("it would hide {path}, which may hold volumes"),
            "move or empty that directory",
        ));
    }
    host.note_disk_state(DiskState::Awaited).map_err(failed)?;
    let partition = match &choice {
        Choice::Reuse { partition } => partition.clone(),
        Choice::Format { disk } => {
            tokio::time::sleep(QUIET_BEFORE_FORMATTING).await;
            if plan(host, wanted).await?.1? != choice {
                return Err(problem("the disks have just changed", "try again"));
            }
            tracing::info!("formatting {} as the state disk", disk.device);
            format::format(host, disk).await.map_err(failed)?
        }
    };
    layout::mount(host, &partition, matches!(choice, Choice::Reuse { .. })).await.map_err(failed)?;
    tracing::info!("the node's images and state are on {partition}");
    host.remember_disk(&wanted.disk).map_err(failed)?;
    host.note_disk_state(DiskState::Mounted).map_err(failed)
}

async fn refuse_running_users(host: &Host) -> Result<(), Problem> {
    let units = USERS.map(|name| format!("{name}.service"));
    let arguments =
        ["show", "--value", "--property=ActiveState"].into_iter().chain(units.iter().map(String::as_str));
    let states =
        host.system.run("systemctl", &arguments.collect::<Vec<_>>(), TOOL_TIME).await.map_err(failed)?;
    match units
        .iter()
        .zip(states.split_whitespace())
        .find(|(_, state)| !["inactive", "failed"].contains(state))
    {
        Some((unit, _)) => {
            Err(problem(format!("{unit} already runs without it"), "enable muster-disk.service, and reboot"))
        }
        None => Ok(()),
    }
}
