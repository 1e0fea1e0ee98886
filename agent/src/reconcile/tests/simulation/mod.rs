//! Random faults and operators' mistakes on several machines, checked against the rules of
//! `docs/repairs.md`. All that happens in an episode follows from its seed.

mod faults;
mod rules;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

use self::faults::{CHANGES, Fault, MISTAKES, OTHERS};
use self::rules::Excuses;
use super::*;
use crate::model::Request;
use crate::testing::api::Objects;

const FAULTS_PER_EPISODE: u64 = 50;
const OTHER_URL: &str = "https://10.0.0.200:6443";
const LABEL: &str = "labels: {pool: gpu}\n";
const REMOVE_LABELS_AFTER: u64 = 90;
/// The agent looks at its settings twice a second.
const NOTICED_WITHIN: Duration = Duration::from_secs(1);

type Recovery = Box<dyn FnOnce(&mut Site)>;

struct Site {
    network: Network,
    cluster: Api,
    other_cluster: Api,
    backup: Objects,
    nodes: Vec<Node>,
    /// What is to be put right, and when.
    recoveries: Vec<(Instant, Recovery)>,
    began: Instant,
}

struct Node {
    machine: Machine,
    holds_datastore: bool,
    excuses: Excuses,
    /// Since when its settings have been there and have lacked the label.
    label_dropped: Option<Instant>,
    /// The last such span that has ended.
    label_lacked: Option<Range<Instant>>,
    /// The latest span in which another command kept its agent from a pass.
    held_up: Option<Range<Instant>>,
}

impl Node {
    /// Whether its agent may have had no look at the settings since then.
    fn was_blind_since(&self, then: Instant) -> bool {
        let covers =
            |held: &Range<Instant>| held.start < then + NOTICED_WITHIN && held.end.elapsed() < NOTICED_WITHIN;
        then.elapsed() < NOTICED_WITHIN || self.held_up.as_ref().is_some_and(covers)
    }

    fn hold_up_until(&mut self, end: Instant) {
        let held = self.held_up.take().filter(|held| held.end.elapsed() < NOTICED_WITHIN);
        self.held_up = Some(held.map_or(Instant::now()..end, |held| held.start..held.end.max(end)));
    }
}

impl Site {
    fn new() -> Self {
        let network = Network::default();
        let (cluster, other_cluster) = (network.found(URL), network.found(OTHER_URL));
        let node = |number| Node {
            machine: Machine::new(&network, number, KUBELET),
            holds_datastore: false,
            excuses: Excuses::default(),
            label_dropped: None,
            label_lacked: None,
            held_up: None,
        };
        let nodes = (1..=3).map(node).collect();
        Self {
            network,
            cluster,
            other_cluster,
            backup: Objects::new(),
            nodes,
            recoveries: Vec::new(),
            began: Instant::now(),
        }
    }

    fn config(&self) -> String {
        format!("{}remove-labels-after: {REMOVE_LABELS_AFTER}s\n{LABEL}", self.cluster.config())
    }

    fn configure(&mut self, index: usize, text: &str) {
        let node = &mut self.nodes[index];
        node.machine.put(CONFIG, text);
        if let Some(since) = node.label_dropped.take() {
            node.label_lacked = Some(since..Instant::now());
        }
        let unbroken = node.label_lacked.as_ref().filter(|lacked| node.was_blind_since(lacked.end));
        node.label_dropped = (!text.contains(LABEL) && !text.is_empty())
            .then(|| unbroken.map_or_else(Instant::now, |lacked| lacked.start));
    }

    fn correct(&mut self, index: usize) {
        self.configure(index, &self.config());
    }

    /// Lets time pass, with the recoveries that fall into it, and checks the rules.
    async fn run_for(&mut self, span: Duration, trace: &mut Vec<String>) {
        let end = Instant::now() + span;
        while Instant::now() < end {
            let next = self
                .recoveries
                .iter()
                .map(|(at, _)| *at)
                .fold(end.min(Instant::now() + seconds(5)), Instant::min);
            tokio::time::sleep_until(next).await;
            rules::check(self, trace);
            for (_, recover) in self.recoveries.extract_if(.., |(at, _)| *at <= next).collect::<Vec<_>>() {
                recover(self);
            }
        }
    }

    /// Where the rules leave it to a person: a node that was removed, whose first join went astray, or
    /// that has lost all that shows its cluster.
    async fn give_words(&mut self) {
        let config = self.config();
        for Node { machine, excuses, .. } in &mut self.nodes {
            // A trap that has killed the service fails every call on that machine until it is back.
            if excuses.was_removed && !machine.state().is_agent_dead {
                machine.agent(Request::default()).forgive().await.unwrap();
            }
            let asks = machine.disk.status().is_some_and(|status| status.reason == Reason::ResetRequired);
            if (asks && excuses.has_lost_record && excuses.restart)
                || self
                    .other_cluster
                    .state()
                    .objects
                    .keys()
                    .any(|path| path.contains(&format!("/{}", machine.name)))
            {
                (excuses.reset, excuses.restart) = (true, true);
                machine.put(CONFIG, &format!("{config}reset: always\n"));
            }
        }
    }

    /// Once all is put right, every node must work again by itself.
    async fn settle(&mut self, trace: &mut Vec<String>) {
        trace.push(format!("{:?} all is put right", self.began.elapsed()));
        for (_, recover) in std::mem::take(&mut self.recoveries) {
            recover(self);
        }
        for index in 0..self.nodes.len() {
            self.correct(index);
            self.nodes[index].machine.state().trap = None;
        }
        for _ in 0..120 {
            self.give_words().await;
            self.run_for(seconds(10), trace).await;
            if self.nodes.iter().all(rules::has_settled) {
                return;
            }
        }
        let node = self.nodes.iter().find(|node| !rules::has_settled(node)).unwrap();
        panic!("{:?} does not recover: {:?}", node.machine, node.machine.disk.status());
    }
}

async fn episode(trace: &mut Vec<String>) {
    let mut site = Site::new();
    for index in 0..site.nodes.len() {
        site.correct(index);
        site.nodes[index].machine.start_agent();
    }
    // Most episodes begin with nodes that work, and some of those with a control plane.
    if fastrand::u8(..4) > 0 {
        site.run_for(seconds(5), trace).await;
        if fastrand::bool() {
            site.nodes[0].machine.put("/var/lib/etcd/member/wal", "");
            site.nodes[0].holds_datastore = true;
        }
    }
    // Each has only some kinds of fault. With all at once, everything would be excused.
    let some =
        |kinds: &'static [Fault], one_in| kinds.iter().copied().filter(move |_| fastrand::u8(..one_in) == 0);
    let kinds: Vec<_> =
        some(MISTAKES, 3).chain(some(OTHERS, 7)).chain(some(CHANGES, 4)).chain([Fault::Trap]).collect();
    for _ in 0..FAULTS_PER_EPISODE {
        let (fault, index) = (kinds[fastrand::usize(..kinds.len())], fastrand::usize(..site.nodes.len()));
        trace.push(format!("{:?} {fault:?} on {:?}", site.began.elapsed(), site.nodes[index].machine));
        faults::inject(&mut site, fault, index);
        let millis = match fastrand::u8(..20) {
            0 => 60_000..130_000,
            1..=5 => 2000..15_000,
            _ => 1..2000,
        };
        site.run_for(Duration::from_millis(fastrand::u64(millis)), trace).await;
    }
    site.settle(trace).await;
    trace.extend(site.nodes.iter().map(|node| format!("{} calls", node.machine.state().calls)));
}

/// Gives all that happened.
fn run(seed: u64) -> Vec<String> {
    fastrand::seed(seed);
    let mut trace = Vec::new();
    if catch_unwind(AssertUnwindSafe(|| paused_runtime().block_on(episode(&mut trace)))).is_err() {
        panic!(
            "{}\nReplay it with: MUSTER_SIMULATION_SEED={seed} cargo test simulation::the_rules_hold",
            trace.join("\n")
        );
    }
    trace
}

fn setting(variable: &str) -> Option<u64> {
    Some(std::env::var(variable).ok()?.parse().unwrap())
}

#[test]
fn the_rules_hold() {
    let first = setting("MUSTER_SIMULATION_SEED");
    let faults = setting("MUSTER_SIMULATION_FAULTS").unwrap_or(if first.is_some() { 1 } else { 100 });
    let (next, end) =
        (AtomicU64::new(first.unwrap_or(0)), first.unwrap_or(0) + faults.div_ceil(FAULTS_PER_EPISODE));
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            let seeds = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                .take_while(|seed| *seed < end);
            scope.spawn(|| {
                // One failure ends the other threads too.
                let failure = seeds.map(|seed| catch_unwind(|| run(seed))).find_map(Result::err);
                if let Some(failure) = failure {
                    next.store(end, Ordering::Relaxed);
                    std::panic::resume_unwind(failure);
                }
            });
        }
    });
}

#[test]
fn a_seed_replays_exactly() {
    let traces = [3, 3, 1].map(run);
    assert_eq!(traces[0], traces[1]);
    assert_ne!(traces[0], traces[2]);
}
