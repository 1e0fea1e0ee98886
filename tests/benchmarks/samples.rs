//! Repeated measurements, and how they stand against a target.

use std::fmt;

use anyhow::{Result, ensure};
use muster_lab::runner::setting;

#[derive(Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn median(&self) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
    }

    pub fn most(&self) -> f64 {
        self.0.iter().copied().fold(f64::MIN, f64::max)
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let least = self.0.iter().copied().fold(f64::MAX, f64::min);
        write!(f, "{:.2} ({least:.2} to {:.2}) from {:.2?}", self.median(), self.most(), self.0)
    }
}

pub fn rounds() -> Result<usize> {
    let rounds = setting("MUSTER_LAB_ROUNDS", 10)?;
    ensure!((1..=40).contains(&rounds), "MUSTER_LAB_ROUNDS must be from 1 to 40");
    Ok(rounds.try_into()?)
}

/// Measures each contender once a round. A different one leads each round, so that none gains by its place.
pub fn take_turns<T: Copy, const N: usize>(
    contenders: [T; N],
    mut measure: impl FnMut(T) -> Result<f64>,
) -> Result<[Samples; N]> {
    let mut samples = contenders.map(|_| Samples::default());
    for round in 0..rounds()? {
        for place in (0..N).map(|place| (place + round) % N) {
            samples[place].0.push(measure(contenders[place])?);
        }
    }
    Ok(samples)
}

pub fn at_most(value: f64, target: f64) -> String {
    format!("{value:.2}; the target of at most {target} is {}", verdict(value <= target))
}

pub fn at_least(value: f64, target: f64) -> String {
    format!("{value:.2}; the target of at least {target} is {}", verdict(value >= target))
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_or_between_the_two_there() {
        assert_eq!(Samples(vec![9.0, 1.0, 2.0]).to_string(), "2.00 (1.00 to 9.00) from [9.00, 1.00, 2.00]");
        assert_eq!(Samples(vec![9.0, 1.0, 4.0, 2.0]).median(), 3.0);
    }
}
