//! Running the build host's tools, and telling the user what is going on.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};

/// Builds a `Command` from arguments of mixed types.
macro_rules! tool {
    ($program:expr $(, $argument:expr)* $(,)?) => {{
        let mut command = std::process::Command::new($program);
        $(command.arg($argument);)*
        command
    }};
}
pub(crate) use tool;

/// Debian's package for each tool that is not named after its own.
const PACKAGES: [(&str, &str); 8] = [
    ("blkid", "util-linux"),
    ("mcopy", "mtools"),
    ("mkfs.ext4", "e2fsprogs"),
    ("mkfs.vfat", "dosfstools"),
    ("mksquashfs", "squashfs-tools"),
    ("qemu-img", "qemu-utils"),
    ("sfdisk", "fdisk"),
    ("unshare", "util-linux"),
];

pub trait Run {
    /// Runs to the end, with all that it prints going to standard error.
    fn show(&mut self) -> Result<()>;

    /// Runs to the end with `input`, and gives what it printed.
    fn feed(&mut self, input: &str) -> Result<String>;

    fn read(&mut self) -> Result<String> {
        self.feed("")
    }
}

impl Run for Command {
    fn show(&mut self) -> Result<()> {
        let name = self.get_program().to_string_lossy().into_owned();
        let status = self.stdin(Stdio::null()).stdout(io::stderr()).status().map_err(|e| absent(&name, e))?;
        ensure!(status.success(), "it ended with {status}; its output is above");
        Ok(())
    }

    fn feed(&mut self, input: &str) -> Result<String> {
        let name = self.get_program().to_string_lossy().into_owned();
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.spawn().map_err(|error| absent(&name, error))?;
        let written = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
        let output = child.wait_with_output()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{name} ended with {}: {}", output.status, complaint.trim());
        written.transpose()?;
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

fn absent(name: &str, error: io::Error) -> anyhow::Error {
    if error.kind() != ErrorKind::NotFound {
        return anyhow!("cannot run {name}: {error}");
    }
    let package = PACKAGES.iter().find(|(tool, _)| *tool == name).map_or(name, |(_, package)| package);
    anyhow!("this machine lacks {name}; install it (on Debian, the package {package})")
}

pub fn find(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|dir| dir.join(name)).find(|path| path.is_file())
}

/// Fails now, rather than after minutes of work, if a tool is missing.
pub fn require(names: &[&str]) -> Result<()> {
    names
        .iter()
        .try_for_each(|name| find(name).map(drop).ok_or_else(|| absent(name, ErrorKind::NotFound.into())))
}

pub fn require_root(what: &str) -> Result<()> {
    ensure!(nix::unistd::geteuid().is_root(), "{what} needs root; run this with sudo");
    Ok(())
}

pub fn progress(step: impl Display) {
    static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);
    eprintln!("[{:4}s] {step}", STARTED.elapsed().as_secs());
}
