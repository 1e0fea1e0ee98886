//! Child processes and blocking calls, each under a deadline.

use std::io::{self, ErrorKind};
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use tokio::process::Command;
use tokio::sync::{Semaphore, oneshot};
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
            Err(failed(ErrorKind::Other, &format!("failed: {}", said.trim().lines().tail(3).join("; "))))
        }
    }
}

impl super::Host {
    /// Changes files on mounts that a dead server could block for ever. Such a thread cannot be stopped,
    /// so `work` is told its deadline, to do nothing more once it wakes.
    pub(crate) async fn within<T: Send + 'static>(
        &self,
        limit: Duration,
        work: impl FnOnce(Instant) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let deadline = Instant::now() + limit;
        let done = self.in_turn(&self.clearing, limit + Duration::from_secs(2), move || work(deadline)).await;
        done.ok_or_else(|| io::Error::new(ErrorKind::TimedOut, "a file system does not answer"))?
    }

    /// Reads files that the settings may have put on any mount. `None` if one does not answer.
    pub(crate) async fn unless_hung<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        self.in_turn(&self.reading, Duration::from_secs(10), read).await
    }

    async fn in_turn<T: Send + 'static>(
        &self,
        turns: &Arc<Semaphore>,
        limit: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let run = async {
            let turn = turns.clone().acquire_owned().await.ok()?;
            let (sender, receiver) = oneshot::channel();
            self.system.spawn_blocking(Box::new(move || drop((sender.send(work()), turn))));
            receiver.await.ok()
        };
        timeout(limit, run).await.ok()?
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
