//! Which faults come, in which order and how far apart. All of it follows from the seed.

use std::time::Duration;

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blow<F> {
    pub fault: F,
    /// If the sequence has made one.
    pub on_clone: bool,
    /// Chooses among the fault's variants.
    pub variant: u8,
    pub then_wait: Duration,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Sequence<F> {
    pub blows: Vec<Blow<F>>,
    /// How long the lasting faults stay after the last blow.
    pub hold: Duration,
}

impl<F: PartialEq> Sequence<F> {
    pub fn has(&self, fault: F) -> bool {
        self.blows.iter().any(|blow| blow.fault == fault)
    }
}

/// The sequences of each lane. Faults are dealt from shuffled decks, so that a short run has every kind.
pub fn draw<F: Copy>(kinds: &[F], seed: u64, count: usize, lanes: usize) -> Vec<Vec<Sequence<F>>> {
    let mut random = Rng::with_seed(seed);
    let mut faults: Vec<_> = kinds.iter().copied().cycle().take(count).collect();
    faults.chunks_mut(kinds.len() * 2).for_each(|deck| random.shuffle(deck));
    let mut plan: Vec<Vec<_>> = (0..lanes).map(|_| Vec::new()).collect();
    for lane in (0..lanes).cycle() {
        if faults.is_empty() {
            break;
        }
        let dealt = faults.split_off(faults.len().saturating_sub(random.usize(2..=6)));
        let blow = |fault| {
            // Often short, so as to land in the boot or repair that the blow before began.
            let longest = if random.bool() { 1500 } else { 8000 };
            let then_wait = Duration::from_millis(random.u64(..longest));
            Blow { fault, on_clone: random.bool(), variant: random.u8(..), then_wait }
        };
        let blows = dealt.into_iter().map(blow).collect();
        // Now and then past the agent's rules of 30 and 60 s.
        let hold = Duration::from_secs(if random.u8(..6) == 0 { 70 } else { random.u64(..15) });
        plan[lane].push(Sequence { blows, hold });
    }
    plan
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::campaign::lane::Fault;

    #[test]
    fn a_seed_fixes_the_plan_and_the_shortest_has_every_kind() {
        assert_eq!(draw(&Fault::ALL, 7, 100, 4), draw(&Fault::ALL, 7, 100, 4));
        assert_ne!(draw(&Fault::ALL, 7, 100, 4), draw(&Fault::ALL, 8, 100, 4));
        let sequences = draw(&Fault::ALL, 7, Fault::ALL.len(), 3).into_iter().flatten();
        let mut faults: Vec<_> =
            sequences.flat_map(|sequence| sequence.blows).map(|blow| blow.fault).collect();
        faults.sort();
        assert_eq!(faults, Fault::ALL);
    }
}
