//! `pause` and `resume`.

use std::time::Duration;

use super::output::to_stdout;
use super::{Failure, require_root, time_limit};
use crate::host::Host;
use crate::model::{Pause, Problem, timestamp};
use crate::reconcile::note;

#[derive(clap::Args)]
pub struct Args {
    /// Resume after this long; 0 is never
    #[arg(long = "for", value_name = "TIME", default_value = "0", value_parser = time_limit)]
    length: Duration,
}

pub async fn pause(host: &Host, args: &Args) -> Result<(), Failure> {
    let until = host.system.now().checked_add(args.length).map(|end| end.as_secs());
    let end = until.map_or("`muster-agent resume`".to_owned(), timestamp);
    set(host, Some(Pause { until }), &format!("the agent is paused until {end}")).await
}

pub async fn resume(host: &Host) -> Result<(), Failure> {
    set(host, None, "the agent is back at work").await
}

async fn set(host: &Host, pause: Option<Pause>, line: &str) -> Result<(), Failure> {
    require_root()?;
    // So that no pass is still at work when this returns.
    let _lock = host.lock_pass().await.map_err(Problem::from)?;
    let is_news = host.pause() != pause;
    host.save_pause(pause).map_err(Problem::from)?;
    if is_news {
        note(host, line, false);
    }
    to_stdout(line);
    Ok(())
}
