//! Keeps a run from overloading the machine. Starved hosts time out and retry, which starves them more.

use std::sync::Mutex;
use std::thread::{available_parallelism, sleep};
use std::time::{Duration, Instant};

use crate::host::locked;
use crate::seconds;

const SAMPLES: usize = 20;
const BETWEEN_SAMPLES: Duration = Duration::from_millis(50);
const RUNNABLE_PER_CORE: usize = 3;
/// Load that is not the lab's own slows a run, but must not stop it.
const LONGEST_WAIT: Duration = seconds(15);

static TURN: Mutex<()> = Mutex::new(());

pub(crate) fn cores() -> usize {
    available_parallelism().map_or(1, usize::from)
}

/// Lets one caller through at a time, each after a second in which the CPUs had room.
pub(crate) fn wait_for_room() {
    let _turn = locked(&TURN);
    let started = Instant::now();
    while mean_runnable() >= cores() * RUNNABLE_PER_CORE && started.elapsed() < LONGEST_WAIT {}
}

/// The load average would take a minute to show what these samples do.
fn mean_runnable() -> usize {
    let sample = |_| {
        sleep(BETWEEN_SAMPLES);
        let load = std::fs::read_to_string("/proc/loadavg").ok()?;
        load.split([' ', '/']).nth(3)?.parse::<usize>().ok()
    };
    (0..SAMPLES).filter_map(sample).sum::<usize>() / SAMPLES
}
