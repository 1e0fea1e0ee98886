//! Keeps a run from overloading the machine. Starved hosts time out and retry, which starves them more.

use std::sync::{Mutex, MutexGuard};
use std::thread::{available_parallelism, sleep};
use std::time::{Duration, Instant};

use crate::host::locked;
use crate::seconds;

const SAMPLES: usize = 20;
const BETWEEN_SAMPLES: Duration = Duration::from_millis(50);
const RUNNABLE_PER_CORE: usize = 3;
/// Each such span of waiting lets one more thread per core pass, so that other programs' load
/// slows a run but cannot stop it.
const LENIENCE: Duration = seconds(8);

static TURN: Mutex<()> = Mutex::new(());
static FOUNDING: Mutex<()> = Mutex::new(());

/// Starting a control plane takes a core for 12 s, so only the holder of this guard does it.
pub(crate) fn turn_to_found() -> MutexGuard<'static, ()> {
    locked(&FOUNDING)
}

pub(crate) fn cores() -> usize {
    available_parallelism().map_or(1, usize::from)
}

/// Lets one caller through at a time, each after a second in which the CPUs had room.
pub(crate) fn wait_for_room() {
    let _turn = locked(&TURN);
    let started = Instant::now();
    let limit = || cores() * (RUNNABLE_PER_CORE + started.elapsed().div_duration_f32(LENIENCE) as usize);
    while mean_runnable() >= limit() {}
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
