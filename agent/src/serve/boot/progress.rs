//! How far each machine's boot has got, and what to say of one that has stopped. It lives in memory only.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::model::timestamp;
use crate::serve::fleet::MAX_REFUSED;
use crate::serve::inventory::Inventory;
use crate::serve::overview::{Row, State};

/// Firmware may ask only once.
const UNLISTED_SHOWN_FOR: Duration = Duration::from_secs(3600);
/// A machine that has begun again this often, and got no further, is in a loop.
const LOOP: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    Asked,
    /// iPXE runs, and has its script.
    Loader,
    /// With the initrd.
    Kernel,
    Root,
    Agent,
    Ready,
}

/// A machine's latest network boot, as the view gives it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Boot {
    pub stage: Stage,
    /// In RFC 3339.
    pub began: String,
    /// From then to each stage that it has reached.
    pub seconds: BTreeMap<Stage, f64>,
}

impl fmt::Display for Boot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.seconds.iter().map(|(stage, seconds)| format!("{stage} {seconds:.0} s")).format(", ").fmt(f)
    }
}

/// Why a listed machine gets no answer.
#[derive(PartialEq)]
pub struct Obstacle {
    message: String,
    next: &'static str,
}

impl Obstacle {
    pub fn new(message: String, next: &'static str) -> Self {
        Self { message, next }
    }
}

struct Attempt {
    began: Instant,
    began_at: String,
    reached: BTreeMap<Stage, Duration>,
    last_sign: Instant,
    address: Option<IpAddr>,
    took_loader: bool,
    roots: u32,
    obstacle: Option<Obstacle>,
    /// Where the attempts before this one ended short of the agent, and how many did in a row.
    failures: Option<(Stage, u32)>,
}

#[derive(Default)]
pub struct Progress {
    /// Both by MAC.
    listed: HashMap<String, Attempt>,
    unlisted: IndexMap<String, (Option<IpAddr>, Instant)>,
}

impl Progress {
    pub fn unlisted(&mut self, mac: &str, from: Option<IpAddr>, now: Instant) {
        self.unlisted.retain(|_, (_, at)| now - *at < UNLISTED_SHOWN_FOR);
        // A flood of MACs must not fill the journal.
        if self.unlisted.shift_remove(mac).is_none() && self.unlisted.len() < MAX_REFUSED {
            tracing::info!("{mac} asks to boot, and no row has that MAC");
        }
        self.unlisted.insert(mac.to_owned(), (from, now));
        if self.unlisted.len() > MAX_REFUSED {
            self.unlisted.shift_remove_index(0);
        }
    }

    /// The attempt that is under way, if it has not passed `Asked`; or else a new one.
    fn beginning(&mut self, mac: &str, now: Instant) -> &mut Attempt {
        let attempt = match self.listed.remove(mac) {
            Some(old) if old.stage() == Stage::Asked && now - old.last_sign < Stage::Asked.patience() => old,
            old => {
                let failed = old.filter(|old| old.stage() < Stage::Agent && old.obstacle.is_none());
                Attempt {
                    began: now,
                    began_at: timestamp(crate::serve::now()),
                    reached: BTreeMap::new(),
                    last_sign: now,
                    address: None,
                    took_loader: false,
                    roots: 0,
                    obstacle: None,
                    failures: failed.map(|old| {
                        (old.stage(), old.failures.map_or(1, |(_, count)| count.saturating_add(1)))
                    }),
                }
            }
        };
        self.listed.entry(mac.to_owned()).insert_entry(Attempt { last_sign: now, ..attempt }).into_mut()
    }

    pub fn blocked(&mut self, mac: &str, obstacle: Obstacle, now: Instant) {
        let attempt = self.beginning(mac, now);
        attempt.reach(mac, Stage::Asked, now);
        if attempt.obstacle.as_ref() != Some(&obstacle) {
            tracing::warn!("warning: {mac} cannot be booted: {}", obstacle.message);
        }
        attempt.obstacle = Some(obstacle);
    }

    pub fn asked(&mut self, mac: &str, now: Instant) {
        if self.listed.get(mac).is_some_and(|attempt| attempt.obstacle.is_some()) {
            self.listed.remove(mac);
        }
        self.beginning(mac, now).reach(mac, Stage::Asked, now);
    }

    pub fn took_loader(&mut self, mac: &str, now: Instant) {
        self.beginning(mac, now).took_loader = true;
    }

    pub fn runs_loader(&mut self, mac: &str, address: IpAddr, now: Instant) {
        let attempt = self.beginning(mac, now);
        (attempt.address, attempt.obstacle) = (Some(address), None);
        attempt.reach(mac, Stage::Loader, now);
    }

    /// A transfer has got further. `ended` is the stage that its end stands for.
    pub fn fetches(&mut self, mac: &str, ended: Option<Stage>, now: Instant) {
        let Some(attempt) = self.listed.get_mut(mac).filter(|attempt| attempt.stage() < Stage::Agent) else {
            return;
        };
        attempt.last_sign = now;
        attempt.roots = attempt.roots.saturating_add((ended == Some(Stage::Root)).into());
        ended.into_iter().for_each(|stage| attempt.reach(mac, stage, now));
    }

    /// The agent of the machine with these MACs has made a request, or has reported that it is ready.
    pub fn heard(&mut self, macs: &[String], stage: Stage, now: Instant) {
        for mac in macs {
            match self.listed.get_mut(mac) {
                Some(attempt) if attempt.stage() >= Stage::Root => attempt.reach(mac, stage, now),
                // It has booted in another way.
                _ => drop(self.listed.remove(mac)),
            }
        }
    }

    /// Lays each boot over its machine's rows, and adds the machines that have none.
    pub fn show(&self, rows: &mut Vec<Row>, inventory: &Inventory, now: Instant) {
        for row in rows.iter_mut().filter(|row| row.state != State::Retired) {
            let macs = [row.mac.as_ref(), inventory.named(&row.name).and_then(|entry| entry.mac.as_ref())];
            let attempt =
                macs.into_iter().flatten().find_map(|mac| inventory.with_mac(mac).and(self.listed.get(mac)));
            if let Some(attempt) = attempt {
                attempt.show(row, now);
            }
        }
        let is_shown = |(mac, (_, at)): &(&String, &(_, Instant))| {
            now - *at < UNLISTED_SHOWN_FOR && inventory.with_mac(mac).is_none()
        };
        rows.extend(self.unlisted.iter().filter(is_shown).map(|(mac, (address, at))| Row {
            name: mac.clone(),
            state: State::Refused,
            mac: Some(mac.clone()),
            address: *address,
            reason: "Unlisted".to_owned(),
            message: "it asked to boot, and no row of the inventory has its MAC".to_owned(),
            next: "if the machine is yours, give it a row with that MAC, and restart it".to_owned(),
            seconds_ago: Some((now - *at).as_secs()),
            ..Row::default()
        }));
    }
}

impl Attempt {
    fn stage(&self) -> Stage {
        self.reached.keys().next_back().copied().unwrap_or(Stage::Asked)
    }

    fn reach(&mut self, mac: &str, stage: Stage, now: Instant) {
        self.reached.entry(stage).or_insert_with(|| {
            tracing::info!(
                "{mac} has reached the boot stage {stage}, after {} s",
                (now - self.began).as_secs()
            );
            now - self.began
        });
    }

    fn show(&self, row: &mut Row, now: Instant) {
        let stage = self.stage();
        let seconds =
            self.reached.iter().map(|(stage, after)| (*stage, (after.as_secs_f64() * 10.0).round() / 10.0));
        row.boot = Some(Boot { stage, began: self.began_at.clone(), seconds: seconds.collect() });
        if stage >= Stage::Agent {
            return;
        }
        let (state, reason, message, next) = match (&self.obstacle, self.stop(now)) {
            (Some(Obstacle { message, next }), _) => (State::Failed, "BootRefused", message.clone(), *next),
            (None, Some((message, next))) => (State::Failed, "BootStopped", message, next),
            (None, None) => (State::Joining, "Booting", self.words(stage).0.to_owned(), ""),
        };
        // What it last reported was of an earlier boot.
        (row.registered, row.ready, row.schedulable, row.warning) = (false, false, false, false);
        (row.state, row.reason, row.message, row.next) = (state, reason.to_owned(), message, next.to_owned());
        (row.address, row.seconds_ago) =
            (self.address.or(row.address), Some((now - self.last_sign).as_secs()));
        row.details.since = Some(self.began_at.clone());
    }

    fn stop(&self, now: Instant) -> Option<(String, &'static str)> {
        let stage = self.stage();
        // Firmware that gets no further goes on asking.
        let silence = now - if stage == Stage::Asked { self.began } else { self.last_sign };
        let (stage, how) = match self.failures {
            _ if self.roots > 1 => {
                let message =
                    format!("it has fetched the root {} times, so the root fails its check", self.roots);
                return Some((
                    message,
                    "read its console; build the image again, and look for a proxy or bad memory",
                ));
            }
            Some((ended, count)) if count >= LOOP && stage <= ended => {
                (ended, format!("began again, {count} times"))
            }
            _ if silence > stage.patience() => (stage, "got no further".to_owned()),
            _ => return None,
        };
        let (done, causes) = self.words(stage);
        Some((format!("{done}, and {how}"), causes))
    }

    /// What it has done, and the usual causes of getting no further.
    fn words(&self, stage: Stage) -> (&'static str, &'static str) {
        match stage {
            Stage::Asked if self.took_loader => (
                "it has asked for iPXE",
                "switch Secure Boot off; let TFTP's replies through, which come from any port; try another build of iPXE",
            ),
            Stage::Asked => (
                "it has asked to boot",
                "see that the site's DHCP server gives it a lease and no boot file, and that UDP ports 69 and 4011 are \
                 open; if its firmware ignores a proxy, use the lines of `serve --check`",
            ),
            Stage::Loader => {
                ("it runs iPXE", "read its console; see that it has memory enough, and that the MTU fits")
            }
            Stage::Kernel => (
                "it has fetched the kernel",
                "read its console; the image may lack its card's driver or firmware, or the switch port needs a bond \
                 or VLAN in boot.arguments",
            ),
            _ => (
                "it has fetched the root",
                "read its console; it needs 2 GiB of memory, a lease, a way to the service's `listen`, and its state disk",
            ),
        }
    }
}

impl Stage {
    /// How long a machine may show no sign after it.
    fn patience(self) -> Duration {
        Duration::from_secs(if self <= Self::Loader { 120 } else { 300 })
    }
}
