//! Child processes and blocking calls, each under a deadline.

use std::io::{self, ErrorKind};
use std::process::Stdio;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::process::Command;
use tokio::time::timeout;

/// Runs a program and gives its standard output. It is killed at the deadline.
pub async fn output_of(program: &str, arguments: &[&str], deadline: Duration) -> io::Result<String> {
    run(program, arguments, Stdio::null(), deadline).await
}

/// Runs a program that holds the lock for as long as it lives, even if the agent is killed.
pub async fn run_holding(
    lock: super::Lock,
    program: &str,
    arguments: &[&str],
    deadline: Duration,
) -> io::Result<()> {
    run(program, arguments, lock.file.into(), deadline).await.map(drop)
}

async fn run(program: &str, arguments: &[&str], stdin: Stdio, deadline: Duration) -> io::Result<String> {
    let mut command = Command::new(program);
    // The agent's environment may hold a token.
    command.env_clear().env("LC_ALL", "C").envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.args(arguments).stdin(stdin).kill_on_drop(true);
    let failed =
        |kind, cause: &str| io::Error::new(kind, format!("`{program} {}` {cause}", arguments.join(" ")));
    match timeout(deadline, command.output()).await {
        Err(_) => Err(failed(ErrorKind::TimedOut, &format!("did not end within {} s", deadline.as_secs()))),
        Ok(Err(error)) => Err(failed(error.kind(), &format!("cannot run: {error}"))),
        Ok(Ok(output)) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Ok(Ok(output)) => {
            // The cause comes last, after any number of log lines.
            let said = String::from_utf8_lossy(&output.stderr);
            let last: Vec<_> = said.trim().lines().rev().take(3).collect();
            Err(failed(
                ErrorKind::Other,
                &format!("failed: {}", last.into_iter().rev().collect::<Vec<_>>().join("; ")),
            ))
        }
    }
}

/// Runs file system calls that a dead server could block for ever. Such a thread cannot be stopped,
/// so `work` is told its deadline, to do nothing more once it wakes, and no second one is started.
pub async fn within<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce(Instant) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    static STUCK: Mutex<Option<std::thread::JoinHandle<()>>> = Mutex::new(None);
    let hung = || io::Error::new(ErrorKind::TimedOut, "a file system does not answer");
    if STUCK.lock().is_ok_and(|stuck| stuck.as_ref().is_some_and(|thread| !thread.is_finished())) {
        return Err(hung());
    }
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let deadline = Instant::now() + limit;
    let thread = std::thread::Builder::new().spawn(move || drop(sender.send(work(deadline))))?;
    match timeout(limit + Duration::from_secs(2), receiver).await {
        Ok(result) => result.map_err(io::Error::other)?,
        Err(_) => {
            if let Ok(mut stuck) = STUCK.lock() {
                *stuck = Some(thread);
            }
            Err(hung())
        }
    }
}

impl super::Host {
    /// Reads files that the settings may have put on any mount. `None` if one does not answer.
    pub(crate) async fn unless_hung<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let work = async {
            let turn = self.file_thread.clone().acquire_owned().await.ok()?;
            tokio::task::spawn_blocking(move || (read(), turn).0).await.ok()
        };
        timeout(Duration::from_secs(10), work).await.ok()?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_child_that_hangs_ends_in_an_error() {
        let error = output_of("sleep", &["60"], Duration::from_millis(50)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
    }

    #[tokio::test]
    async fn a_child_inherits_no_variable_but_the_path() {
        let environment = output_of("env", &[], Duration::from_secs(10)).await.unwrap();
        let names: Vec<_> = environment.lines().filter_map(|line| line.split('=').next()).collect();
        assert_eq!(names, ["LC_ALL", "PATH"]);
    }
}
