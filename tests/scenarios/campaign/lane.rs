//! One node and its clone, taken through one sequence of faults after another.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use muster_lab::{CONFIG_FILE, Cluster, Hardware, Host, Lab, seconds, within};

use super::machine::Machine;
use super::plan::{Blow, Sequence};
use super::{network, speakers};
use crate::support::wait_for_heartbeat;

/// A repair may be held back for five minutes.
const TIME_TO_SETTLE: Duration = seconds(420);
/// A sequence in which a name's former holder wrote for longer is printed.
const WORTH_A_LOOK: Duration = seconds(5);
/// A reset deletes this, and the kubelet does not.
const UNLESS_RESET: &str = "/var/lib/kubelet/plugins/kubernetes.io/lab-marker";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillAgent,
    KillKubelet,
    KillHost,
    Reimage,
    CloneWithSameName,
    CloneWithNewName,
    DeleteNode,
    DamageFile,
    // These last until the sequence ends, through reboots and re-images.
    Partition,
    LoseReplies,
    ExpireToken,
    FillDisk,
    ReadOnlyDisk,
}

impl Fault {
    pub const ALL: [Self; 13] = [
        Self::KillAgent,
        Self::KillKubelet,
        Self::KillHost,
        Self::Reimage,
        Self::CloneWithSameName,
        Self::CloneWithNewName,
        Self::DeleteNode,
        Self::DamageFile,
        Self::Partition,
        Self::LoseReplies,
        Self::ExpireToken,
        Self::FillDisk,
        Self::ReadOnlyDisk,
    ];

    /// Kubernetes itself ends the pods of a deleted Node and of a full disk, and a name takes its pods along.
    fn may_end_pods(self) -> bool {
        matches!(
            self,
            Self::KillHost | Self::Reimage | Self::CloneWithSameName | Self::DeleteNode | Self::FillDisk
        )
    }
}

pub struct Lane<'a> {
    lab: &'a Lab,
    /// With a token that only this lane uses.
    cluster: Cluster,
    token_expired: bool,
    /// The node, and then its clone if there is one.
    machines: Vec<Machine>,
    spare_address: Ipv4Addr,
    clones_made: u32,
    /// Those in use since the sequence began.
    names: BTreeSet<String>,
    /// By the name of its node.
    pods: BTreeMap<String, String>,
}

pub struct Settled {
    /// From the end of the lasting faults.
    pub after: Duration,
    /// For each change of hands, when a former holder still wrote.
    pub handovers: Vec<Vec<SystemTime>>,
    /// What the agents reported on the way, which shows that the faults were felt.
    pub reasons: BTreeSet<String>,
}

impl<'a> Lane<'a> {
    /// A sequence that fails is printed and gives `None`. The next starts on a new machine.
    pub fn run(
        lab: &'a Lab,
        cluster: &Cluster,
        sequences: &[Sequence<Fault>],
    ) -> Result<Vec<Option<Settled>>> {
        let (mut outcomes, mut kept) = (Vec::new(), None);
        for sequence in sequences {
            let mut lane = kept.take().map_or_else(|| Self::new(lab, cluster), Ok)?;
            let outcome = lane.endure(sequence);
            if let Err(error) = &outcome {
                println!("FAILED   {sequence:?}\n{error:#}\n{}==== end of that sequence", lane.reports());
                lane.hosts().try_for_each(Host::pull_plug)?;
            }
            kept = outcome.is_ok().then_some(lane);
            outcomes.push(outcome.ok());
        }
        kept.iter().flat_map(|lane| &lane.machines).try_for_each(Machine::retire)?;
        Ok(outcomes)
    }

    fn new(lab: &'a Lab, cluster: &Cluster) -> Result<Self> {
        let mut lane = Self {
            lab,
            cluster: Cluster { token: cluster.new_token()?, ..cluster.clone() },
            token_expired: false,
            machines: Vec::new(),
            spare_address: cluster.network().new_address()?,
            clones_made: 0,
            names: BTreeSet::new(),
            pods: BTreeMap::new(),
        };
        lane.machines.push(Machine::boot(lab, cluster.blank()?.config(&lane.config()))?);
        lane.replace_pods(&lane.settle()?.1)?;
        Ok(lane)
    }

    /// Short enough that a clone can take the name during a partition.
    fn config(&self) -> String {
        self.cluster.config() + "take-name-after: 45s\n"
    }

    fn hosts(&self) -> impl Iterator<Item = &Host> {
        self.machines.iter().map(|machine| &machine.host)
    }

    fn reports(&self) -> String {
        self.hosts().map(|host| format!("==== {}\n{}", host.address(), host.report())).collect()
    }

    fn endure(&mut self, sequence: &Sequence<Fault>) -> Result<Settled> {
        let (mark, first) = (self.cluster.audit_mark()?, self.machines[0].host.clone());
        self.machines[0].mount()?;
        first.write(UNLESS_RESET, "")?;
        self.machines[0].take_reasons()?;
        self.names = [first.name().to_owned()].into();
        let pod = self.pods[first.name()].clone();
        let process = self.cluster.wait_pod(&first, &pod)?;
        for blow in &sequence.blows {
            self.strike(blow).with_context(|| format!("at {:?}", blow.fault))?;
            sleep(blow.then_wait);
        }
        sleep(sequence.hold);
        self.mend()?;
        let (after, holders) = self.settle()?;
        if !sequence.blows.iter().any(|blow| blow.fault.may_end_pods()) {
            ensure!(
                first.pod_process(&pod)? == Some(process),
                "a container stopped, and no fault had asked for that"
            );
        }
        self.replace_pods(&holders)?;
        self.machines.iter().try_for_each(Machine::ensure_canaries)?;
        ensure!(!first.is_on() || first.exists(UNLESS_RESET)?, "only a renamed clone needs a reset");

        let mut reasons = BTreeSet::new();
        for machine in &mut self.machines {
            reasons.extend(machine.take_reasons()?);
        }
        let (mut handovers, was_freed) = (Vec::new(), sequence.has(Fault::DeleteNode));
        for name in &self.names {
            let requests =
                self.cluster.requests_since(mark, &format!(r#""username":"system:node:{name}""#))?;
            ensure!(name != first.name() || !requests.is_empty(), "the audit log has nothing of {name}");
            let holder = (name == first.name()).then(|| first.address().to_string());
            handovers.extend(speakers::handovers(&requests, holder, was_freed)?);
        }
        if handovers.iter().filter_map(|times| speakers::span(times)).any(|span| span > WORTH_A_LOOK) {
            println!("a former holder wrote at {handovers:?} in {sequence:?}\n{}", self.reports());
        }
        if self.holder(first.name())?.address() != first.address() {
            self.machines.reverse();
        }
        self.retire_second()?;
        Ok(Settled { after, handovers, reasons })
    }

    fn strike(&mut self, &Blow { fault, on_clone, variant, .. }: &Blow<Fault>) -> Result<()> {
        let (config, last) = (self.config(), self.machines.len() - 1);
        let machine = &mut self.machines[if on_clone { last } else { 0 }];
        match fault {
            Fault::KillAgent => machine.kill("muster-agent"),
            Fault::KillKubelet => machine.kill("kubelet"),
            Fault::KillHost => machine.cut_power(),
            Fault::Reimage => machine.reimage(self.lab, &config),
            Fault::CloneWithSameName | Fault::CloneWithNewName => {
                self.make_clone(fault == Fault::CloneWithNewName)
            }
            Fault::DeleteNode => self.cluster.delete_node(machine.host.name()).map(drop),
            Fault::DamageFile => machine.damage_file(variant),
            Fault::Partition => network::partition(&self.cluster, machine.host.address()),
            Fault::LoseReplies => network::lose_replies(&self.cluster, machine.host.address()),
            Fault::ExpireToken if std::mem::replace(&mut self.token_expired, true) => Ok(()),
            Fault::ExpireToken => self.cluster.expire(&self.cluster.token),
            Fault::FillDisk => machine.fill_disk(variant),
            Fault::ReadOnlyDisk => machine.make_read_only(),
        }
    }

    /// A copy of the running node's disk, on new hardware. It takes the place of an earlier clone.
    fn make_clone(&mut self, renamed: bool) -> Result<()> {
        self.retire_second()?;
        self.clones_made += 1;
        let original = &self.machines[0].host;
        let (lane, number) = (self.spare_address.octets()[3], self.clones_made);
        let hardware = Hardware {
            uuid: format!("c10e{lane:04x}-94e3-4d08-b5f1-{number:012x}"),
            serial: format!("CLONE{lane}N{number}"),
            mac: format!("52:54:01:{lane:02x}:{:02x}:{:02x}", number / 256 % 256, number % 256),
        };
        let name = if renamed { format!("{}-{number}", original.name()) } else { original.name().to_owned() };
        let spec = original.spec().reimaged().address(self.spare_address).hardware(hardware).hostname(&name);
        self.machines[0].ensure_canaries()?;
        self.machines.push(Machine::boot(self.lab, spec.disk_of(original))?);
        self.names.insert(name);
        Ok(())
    }

    fn retire_second(&mut self) -> Result<()> {
        let Some(second) = self.machines.split_off(1).pop() else { return Ok(()) };
        second.retire()?;
        self.spare_address = second.host.address();
        network::mend(&self.cluster, self.spare_address)?;
        if second.host.name() != self.machines[0].host.name() {
            self.cluster.delete_node(second.host.name())?;
        }
        Ok(())
    }

    /// Ends the lasting faults. No service is restarted, and no file of the node is touched.
    fn mend(&mut self) -> Result<()> {
        for machine in &mut self.machines {
            machine.mend_disk()?;
            network::mend(&self.cluster, machine.host.address())?;
        }
        if std::mem::take(&mut self.token_expired) {
            self.cluster.token = self.cluster.new_token()?;
            self.hosts().try_for_each(|host| host.write(CONFIG_FILE, self.config()))?;
        }
        Ok(())
    }

    /// Waits until each name has one working node, which renews its Lease. Gives those.
    fn settle(&self) -> Result<(Duration, Vec<Host>)> {
        let started = Instant::now();
        let names: BTreeSet<_> = self.hosts().map(Host::name).collect();
        let holders = || names.iter().map(|name| self.holder(name).cloned()).collect::<Result<Vec<_>>>();
        within(TIME_TO_SETTLE, "the nodes to settle", || {
            let (found, after) = (holders()?, started.elapsed());
            found.iter().try_for_each(|host| wait_for_heartbeat(&self.cluster, host))?;
            Ok((after, holders()?))
        })
    }

    /// Shows that each can start a pod.
    fn replace_pods(&mut self, holders: &[Host]) -> Result<()> {
        let start = |host: &Host| Ok((host.name().to_owned(), self.cluster.run_pod(host)?));
        let pods = holders.iter().map(start).collect::<Result<_>>()?;
        std::mem::replace(&mut self.pods, pods).values().try_for_each(|pod| self.cluster.delete_pod(pod))
    }

    /// The one machine that is the node of this name. Any other must have stood down, and say so.
    fn holder(&self, name: &str) -> Result<&Host> {
        let node = self.cluster.node(name)?;
        ensure!(node.is_ready(), "{name} is not Ready: {}", node.0["status"]["conditions"]);
        let mut holders = Vec::new();
        for host in self.hosts().filter(|host| host.name() == name) {
            if host.is_active("kubelet")? {
                holders.push(host);
            } else {
                host.has_reason("NameConflict")?;
            }
        }
        let [holder] = holders[..] else { bail!("{} kubelets run as {name}", holders.len()) };
        ensure!(node.boot_id() == holder.boot_id()?, "the Node {name} shows another boot");
        holder.has_reason("Ready")?;
        let claim = self.cluster.lease(name)?["metadata"]["annotations"]["muster.dev/machine"].to_string();
        ensure!(claim.contains(&format!(r#"\"{}\""#, holder.address())), "the claim on {name} is {claim}");
        Ok(holder)
    }
}
