//! The flags of `kubeadm join` that are no settings, so that its line can be run as it is.

use super::output::to_stderr;
use super::{Failure, require};
use crate::config::Flags;
use crate::config::import::phase_note;
use crate::model::Exit;

#[derive(clap::Args)]
pub struct KubeadmFlags {
    /// Change nothing: the same as `plan`
    #[arg(long, hide_short_help = true)]
    pub dry_run: bool,
    #[arg(long = "v", short = 'v', hide = true)]
    verbosity: Option<u32>,
    #[arg(long, hide = true, value_delimiter = ',')]
    skip_phases: Vec<String>,
    #[arg(long, hide = true)]
    rootfs: Option<String>,
    #[arg(long = "log-file", aliases = ["log-file-max-size", "vmodule"], hide = true)]
    log_values: Vec<String>,
    #[arg(long = "one-output", aliases = ["add-dir-header", "skip-headers", "skip-log-headers"], hide = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    log_switches: Vec<String>,
}

impl KubeadmFlags {
    pub fn is_verbose(&self) -> bool {
        self.verbosity > Some(0)
    }

    /// Adds what they mean to the settings, and names those that have no effect.
    pub(super) fn apply(&self, flags: &mut Flags) -> Result<(), Failure> {
        let is_own_root = self.rootfs.as_deref().is_none_or(|root| ["", "/"].contains(&root));
        require(is_own_root, Exit::Usage, "--rootfs: Muster joins the host that it runs on; run it there")?;
        for phase in &self.skip_phases {
            match phase_note(phase) {
                Some(note) => to_stderr(&note),
                None => flags.add("ignore-checks", "all", "--skip-phases"),
            }
        }
        if !self.log_values.is_empty() || !self.log_switches.is_empty() {
            to_stderr("kubeadm's flags for its log have no effect; --verbose logs more.");
        }
        Ok(())
    }
}
