//! Waiting for conditions. A condition is a closure that fails, with the reason, while it does not hold.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// The deadline for what takes seconds on an idle machine. It is long so that load fails nothing.
pub const PATIENCE: Duration = seconds(120);

/// How many times longer every wait may take, for an emulated machine.
pub(crate) fn slowdown() -> Result<u32> {
    Ok(crate::runner::setting("MUSTER_LAB_SLOWDOWN", 1)?.clamp(1, 1000).try_into()?)
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Waits up to [`PATIENCE`] for `condition` to hold.
pub fn eventually<T>(what: &str, condition: impl FnMut() -> Result<T>) -> Result<T> {
    within(PATIENCE, what, condition)
}

/// Waits up to `limit` for `condition` to hold. Looks less often as the wait grows, to spare the CPU.
pub fn within<T>(limit: Duration, what: &str, mut condition: impl FnMut() -> Result<T>) -> Result<T> {
    let (started, limit) = (Instant::now(), limit * slowdown()?);
    loop {
        let waited = started.elapsed();
        match condition() {
            Ok(value) => return Ok(value),
            Err(error) if waited >= limit => {
                return Err(error.context(format!("waited {limit:?} for {what}")));
            }
            Err(_) => sleep((waited / 10).clamp(Duration::from_millis(50), seconds(1))),
        }
    }
}

/// Checks each second that `condition` holds, for all of `span`.
pub fn throughout(span: Duration, what: &str, mut condition: impl FnMut() -> Result<()>) -> Result<()> {
    let started = Instant::now();
    loop {
        let passed = started.elapsed();
        condition().with_context(|| format!("expected that {what}, but after {passed:.0?}"))?;
        if passed >= span {
            return Ok(());
        }
        sleep(seconds(1));
    }
}
