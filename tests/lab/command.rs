//! Running programs, with errors that say what was run and what it printed.

use std::fmt;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// Builds a `Command` from arguments of mixed types.
macro_rules! command {
    ($program:expr $(, $argument:expr)* $(,)?) => {{
        let mut command = std::process::Command::new($program);
        $(command.arg($argument);)*
        command
    }};
}
pub(crate) use command;

/// A finished program.
#[derive(Debug, Clone)]
pub struct Output {
    pub command: String,
    /// As a shell gives it: 128 plus the signal's number for a program that was killed.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub elapsed: Duration,
}

impl Output {
    /// Fails unless the program exited with `code`.
    pub fn exits(self, code: i32) -> Result<Self> {
        ensure!(self.code == code, "expected exit code {code}: {self}");
        Ok(self)
    }

    /// Fails unless the agent exited with `code` and its last line names `reason`.
    pub fn fails_with(self, code: i32, reason: &str) -> Result<Self> {
        let last = self.stderr.trim_end().lines().last().unwrap_or_default();
        ensure!(last.contains(reason), "expected {reason} on the last line: {self}");
        self.exits(code)
    }

    /// The trimmed standard output of a program that succeeded.
    pub fn text(self) -> Result<String> {
        Ok(self.exits(0)?.stdout.trim().to_owned())
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, code, stdout, stderr, elapsed } = self;
        write!(f, "`{command}` exited with {code} after {elapsed:.1?}\n{stdout}{stderr}")
    }
}

pub(crate) trait CommandExt {
    /// Runs to the end with `input` on standard input, whatever the exit code.
    fn capture(&mut self, input: &[u8]) -> Result<Output>;

    /// Runs to the end, and gives the standard output of a success.
    fn run(&mut self) -> Result<String> {
        self.capture(b"")?.text()
    }
}

impl CommandExt for Command {
    fn capture(&mut self, input: &[u8]) -> Result<Output> {
        let words = std::iter::once(self.get_program()).chain(self.get_args());
        let command = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let started = Instant::now();
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.spawn().with_context(|| format!("cannot run `{command}`"))?;
        let mut stdin = child.stdin.take().context("no pipe to standard input")?;
        let output = std::thread::scope(|scope| {
            // A program that stops reading early explains itself through its exit code.
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output()
        })?;
        Ok(Output {
            command,
            code: output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap_or(0)),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            elapsed: started.elapsed(),
        })
    }
}

pub(crate) fn sha256(data: &[u8]) -> Result<String> {
    let line = command!("sha256sum").capture(data)?.text()?;
    Ok(line.split(' ').next().unwrap_or_default().to_owned())
}

/// Random lower-case hex digits; at most 32.
pub(crate) fn random_hex(digits: usize) -> Result<String> {
    let uuid = std::fs::read_to_string("/proc/sys/kernel/random/uuid")?;
    Ok(uuid.chars().rev().filter(char::is_ascii_hexdigit).take(digits).collect())
}
