//! `wait`: blocks until the node has come far enough. It changes nothing.

use std::time::Duration;

use super::output::to_stdout;
use super::status::{AgedStatus, Onlooker};
use super::{Failure, time_limit};
use crate::host::Host;
use crate::model::{Exit, Goal};

#[derive(clap::Args)]
pub struct Args {
    /// How far to wait
    #[arg(long = "for", value_enum, value_name = "GOAL")]
    goal: Goal,
    /// Wait too until the Node has no taint with this key, such as a role's start-up taint
    #[arg(long, value_name = "KEY")]
    without_taint: Vec<String>,
    /// When to give up; 0 is never
    #[arg(long, default_value = "0", value_parser = time_limit)]
    timeout: Duration,
}

pub async fn run(host: Host, args: &Args) -> Result<(), Failure> {
    let mut onlooker = Onlooker::new(host);
    let mut why = "there is no status yet".to_owned();
    let wait = async {
        loop {
            let (status, outcome) = onlooker.look().await?;
            if let Some(AgedStatus { status, .. }) = status {
                let taint = status.taint_among(&args.without_taint).filter(|_| status.reaches(args.goal));
                if status.reaches(args.goal) && taint.is_none() {
                    to_stdout(&format!("{} is {}", status.node.unwrap_or_default(), args.goal));
                    return Ok(());
                }
                why = taint.map_or(status.problem().to_string(), |taint| format!("it has the taint {taint}"));
            }
            let period = Duration::from_millis(if onlooker.follows_service { 100 } else { 1000 });
            match outcome {
                Some(outcome) => onlooker.agent.pause(&outcome).await,
                None => tokio::time::sleep(period).await,
            }
        }
    };
    tokio::time::timeout(args.timeout, wait).await.unwrap_or_else(|_| {
        let limit = humantime::format_duration(args.timeout);
        Err(Failure::new(Exit::NotReached, format!("not {} after {limit}: {why}", args.goal)))
    })
}
