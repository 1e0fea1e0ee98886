//! A node that is to keep its state on a disk must not join without it.

use super::{Check, Context, Verdict};
use crate::host::state_disk::DiskState;

const NAME: &str = "state-disk";

pub fn check(Context { host, settings, .. }: &Context<'_>) -> Option<Check> {
    settings.state_disk.as_ref()?;
    Some(match host.disk_state() {
        Some(DiskState::Mounted) => Check::pass(NAME, "it is mounted"),
        Some(DiskState::Awaited) => Check::fail(NAME, "it is missing", "run `muster-agent disk --dry-run`"),
        None if host.holds_a_node() => Check::new(
            NAME,
            Verdict::Warn,
            "the node joined without it",
            "to use it, reset the node and reboot",
        ),
        None => Check::fail(NAME, "it is not mounted", "run `systemctl enable muster-disk`, and reboot"),
    })
}
