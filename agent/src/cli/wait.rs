//! `wait`: blocks until the node has come far enough. It changes nothing.

use std::time::Duration;

use super::Failure;
use super::output::{time_limit, to_stdout};
use super::status::Onlooker;
use crate::host::Host;
use crate::model::{Exit, Goal};

#[derive(clap::Args)]
pub struct Args {
    /// How far to wait
    #[arg(long = "for", value_enum, value_name = "GOAL")]
    goal: Goal,
    /// When to give up; 0 is never
    #[arg(long, default_value = "0", value_parser = time_limit)]
    timeout: Duration,
}

pub async fn run(host: Host, args: &Args) -> Result<(), Failure> {
    let mut onlooker = Onlooker::new(host.clone());
    let mut why = "there is no status yet".to_owned();
    let wait = async {
        loop {
            let (status, outcome) = onlooker.look().await?;
            if let Some(status) = status {
                if status.reaches(args.goal) {
                    to_stdout(&format!("{} is {}", status.node.unwrap_or_default(), args.goal));
                    return Ok(());
                }
                why = status.problem().to_string();
            }
            match outcome {
                Some(outcome) => onlooker.agent.pause(&outcome).await,
                None => {
                    tokio::time::sleep(Duration::from_millis(if host.service_runs() { 100 } else { 1000 }))
                        .await
                }
            }
        }
    };
    tokio::time::timeout(args.timeout, wait).await.unwrap_or_else(|_| {
        let limit = humantime::format_duration(args.timeout);
        Err(Failure::new(Exit::NotReached, format!("not {} after {limit}: {why}", args.goal)))
    })
}
