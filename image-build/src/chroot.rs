//! Running the image's own programs.

use std::env;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::root::Root;
use crate::tool::{self, Run, tool};

const ENTER: &str = include_str!("../files/enter-image");
const RESOLV_CONF: &str = "/etc/resolv.conf";

pub struct Chroot<'a> {
    root: &'a Root,
    command: Command,
    program: String,
}

impl<'a> Chroot<'a> {
    pub fn new(root: &'a Root, program: &str) -> Result<Self> {
        tool::require_root(&format!("running {program} in the image"))?;
        tool::require(&["unshare"])?;
        for dir in ["/proc", "/sys", "/dev", "/run"] {
            ensure!(root.make_dir(dir)? == root.entry(dir)?, "{dir} in the image must not be a symlink");
        }
        let mut command =
            tool!("setpriv", "--pdeathsig", "KILL", "unshare", "--mount", "--pid", "--uts", "--kill-child");
        command.args(["sh", "-c", ENTER, "enter-image"]).arg(root.top()).arg(root.resolve(RESOLV_CONF)?);
        let is_kept = |name: &str| name == "PATH" || name.to_lowercase().ends_with("_proxy");
        command
            .arg(program)
            .env_clear()
            .envs(env::vars_os().filter(|(name, _)| is_kept(&name.to_string_lossy())));
        command.envs([("HOME", "/root"), ("LC_ALL", "C.UTF-8"), ("SYSTEMD_OFFLINE", "1")]);
        command.env("DEBIAN_FRONTEND", "noninteractive");
        Ok(Self { root, command, program: program.to_owned() })
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn envs(mut self, variables: &[(&str, &str)]) -> Self {
        self.command.envs(variables.iter().copied());
        self
    }

    /// Shows the program a disk image as `/dev/image`.
    pub fn with_disk(mut self, disk: &Path) -> Self {
        self.command.env("MUSTER_IMAGE_DISK", disk);
        self
    }

    pub fn show(mut self) -> Result<()> {
        // The build host's file can be mounted only over one that exists.
        let is_lent = self.root.entry(RESOLV_CONF)?.symlink_metadata().is_err();
        if is_lent {
            self.root.write(RESOLV_CONF, "", 0o644)?;
        }
        let outcome = self.command.show();
        if is_lent && !self.root.entry(RESOLV_CONF)?.is_symlink() {
            self.root.remove(RESOLV_CONF)?;
        }
        outcome.with_context(|| format!("{} failed in the image", self.program))
    }

    pub fn read(mut self) -> Result<String> {
        self.command.read().with_context(|| format!("{} failed in the image", self.program))
    }
}
