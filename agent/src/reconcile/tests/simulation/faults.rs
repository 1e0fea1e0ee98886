//! What goes wrong, and what each fault excuses.

use serde_json::{Value, json};

use super::*;
use crate::host::store::RECORD;
use crate::testing::api::NODES;
use crate::testing::kubelet;
use crate::testing::machine::Trap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// A kill, a failure or a lost answer at one of the agent's next calls.
    Trap,
    Outage,
    WrongCluster,
    EmptyConfig,
    CutConfig,
    Rename,
    DropLabel,
    PendingChange,
    ExpiredToken,
    AgentGone,
    Cordon,
    AddressFlap,
    Typo,
    RuntimeDown,
    CutRecord,
    /// Another command holds the lock that each pass needs.
    HeldLock,
    LaggingWatch,
    Crash,
    Reboot,
    DamagedCredentials,
    NewAddress,
    DeleteNode,
    DrainAndDelete,
    Restore,
    Reimage,
    Clone,
    Rebuild,
    /// With `apply-changes`: a setting that needs a restart or a drain, or one that kills the kubelet.
    GoodChange,
    BadChange,
}

use Fault::*;

/// None of these, in any mix, may disturb a working node.
pub const MISTAKES: &[Fault] = &[
    Outage,
    WrongCluster,
    EmptyConfig,
    CutConfig,
    Rename,
    DropLabel,
    PendingChange,
    ExpiredToken,
    AgentGone,
    Cordon,
    AddressFlap,
    Typo,
    RuntimeDown,
    CutRecord,
    HeldLock,
    LaggingWatch,
];
pub const OTHERS: &[Fault] = &[
    Crash,
    Reboot,
    DamagedCredentials,
    NewAddress,
    DeleteNode,
    DrainAndDelete,
    Restore,
    Reimage,
    Clone,
    Rebuild,
];
pub const CHANGES: &[Fault] = &[GoodChange, BadChange];

fn recover_within(site: &mut Site, longest: u64, recover: impl FnOnce(&mut Site) + 'static) {
    site.recoveries.push((Instant::now() + seconds(fastrand::u64(1..longest)), Box::new(recover)));
}

pub fn inject(site: &mut Site, fault: Fault, index: usize) {
    let (config, machine, api) = (site.config(), site.nodes[index].machine.clone(), site.cluster.clone());
    let wrong_config = match fault {
        WrongCluster => site.other_cluster.config() + LABEL,
        EmptyConfig => String::new(),
        CutConfig => config[..fastrand::usize(..config.len())].to_owned(),
        Rename => format!("{config}node-name: {}-renamed\n", machine.name),
        DropLabel => config.replace(LABEL, ""),
        PendingChange => format!("{config}kubelet-args: [max-pods={}]\n", fastrand::u8(1..)),
        Typo => config + "kubelet-args: [max-pod=50]\n",
        GoodChange | BadChange => {
            let field = if fault == BadChange { kubelet::KILLER } else { "registryBurst: 20" };
            site.nodes[index].excuses.may_apply = true;
            format!(
                "{config}apply-changes: drain\nkubelet-config: {{maxPods: {}, {field}}}\n",
                fastrand::u8(1..)
            )
        }
        Fault::Trap
        | AgentGone
        | AddressFlap
        | NewAddress
        | RuntimeDown
        | CutRecord
        | HeldLock
        | Crash
        | DamagedCredentials => {
            return on_machine(site, fault, index, machine);
        }
        Reboot | Reimage | Clone => return boot_again(site, fault, index, &machine),
        _ => return on_cluster(site, fault, index, api),
    };
    site.nodes[index].excuses.was_misdirected |= fault == WrongCluster;
    site.configure(index, &wrong_config);
    recover_within(site, 400, move |site| site.correct(index));
}

fn on_machine(site: &mut Site, fault: Fault, index: usize, machine: Machine) {
    let node = &mut site.nodes[index];
    match fault {
        Fault::Trap => machine.set_trap(
            fastrand::u32(1..40),
            fastrand::choice([Trap::Kill, Trap::Fail, Trap::LoseAnswer]).unwrap(),
        ),
        AgentGone => {
            machine.stop_agent();
            recover_within(site, 60, move |_| machine.start_agent());
        }
        HeldLock => {
            let holder = tokio::spawn(async move {
                let _lock = machine.disk.lock_pass().await.unwrap();
                std::future::pending::<()>().await;
            });
            let end = Instant::now() + seconds(fastrand::u64(1..60));
            node.hold_up_until(end);
            site.recoveries.push((end, Box::new(move |_| holder.abort())));
        }
        // Once only, since two in a row are a lasting loss. So is the end of one in which the node joined.
        AddressFlap if !std::mem::replace(&mut node.excuses.has_flapped, true) => {
            node.excuses.restart |= !machine.state().unit.has_reported;
            let own =
                std::mem::replace(&mut machine.state().addresses, vec![[10, 0, 1, index as u8 + 1].into()]);
            machine.start_agent();
            recover_within(site, 50, move |_| machine.state().addresses = own);
        }
        NewAddress if !node.holds_datastore => {
            machine.state().addresses = vec![[10, 0, fastrand::u8(2..), index as u8 + 1].into()];
            node.excuses.restart = true;
        }
        RuntimeDown => {
            machine.state().is_runtime_down = true;
            recover_within(site, 90, move |_| machine.state().is_runtime_down = false);
        }
        // Without its record a node counts as adopted, and a typo in its files is for a person to correct.
        CutRecord
            if machine
                .disk
                .read_value(RECORD)
                .is_some_and(|record| !record.contains("max-pod=") && !record.contains("containerLog")) =>
        {
            machine.put(RECORD, "{\"version\": 1, \"na");
            node.excuses.has_lost_record = true;
        }
        Crash => {
            kubelet::crash(&machine, "out of memory");
            node.excuses.restart = true;
        }
        DamagedCredentials if !node.holds_datastore => {
            let paths = [
                "/etc/kubernetes/kubelet.conf",
                "/var/lib/kubelet/pki/kubelet-client-current.pem",
                "/etc/kubernetes/pki/ca.crt",
            ];
            fastrand::choice(paths)
                .filter(|path| machine.disk.exists(path).unwrap())
                .inspect(|path| machine.put(path, ""));
            node.excuses.restart = true;
        }
        _ => machine.start_agent(),
    }
}

fn boot_again(site: &mut Site, fault: Fault, index: usize, machine: &Machine) {
    machine.power_off();
    let original = &site.nodes[(index + 1) % site.nodes.len()];
    if fault != Reboot && !site.nodes[index].holds_datastore && !original.holds_datastore {
        for folder in ["/etc", "/var"] {
            machine.delete(folder);
            if fault == Clone {
                copy(&original.machine.disk.path(folder), &machine.disk.path(folder));
            }
        }
        let excuses = &mut site.nodes[index].excuses;
        (excuses.reset, excuses.restart) = (excuses.reset || fault == Clone, true);
        site.correct(index);
    }
    machine.boot();
    if fault == Clone {
        // Until its agent runs, only the gate keeps a clone's kubelet back.
        let machine = machine.clone();
        site.recoveries.push((Instant::now() + seconds(1), Box::new(move |_| machine.start_agent())));
    } else {
        machine.start_agent();
    }
}

fn copy(from: &std::path::Path, to: &std::path::Path) {
    if let Ok(target) = from.read_link() {
        std::os::unix::fs::symlink(target, to).unwrap();
    } else if let Ok(entries) = from.read_dir() {
        std::fs::create_dir(to).unwrap();
        entries.flatten().for_each(|entry| copy(&entry.path(), &to.join(entry.file_name())));
    } else if from.exists() {
        std::fs::copy(from, to).unwrap();
    }
}

fn on_cluster(site: &mut Site, fault: Fault, index: usize, api: Api) {
    let path = format!("{NODES}/{}", site.nodes[index].machine.name);
    let cordon =
        |is_on: bool| drop(api.request("PATCH", &path, json!({ "spec": { "unschedulable": is_on } })));
    match fault {
        Outage => {
            api.stop();
            recover_within(site, 200, move |_| api.start());
        }
        ExpiredToken => {
            api.state().is_token_valid = false;
            recover_within(site, 120, move |_| api.state().is_token_valid = true);
        }
        LaggingWatch => api.state().watches_lag_until = Some(Instant::now() + seconds(fastrand::u64(1..60))),
        Cordon => cordon(true),
        DeleteNode | DrainAndDelete => {
            cordon(fault == DrainAndDelete);
            api.request("DELETE", &path, Value::Null);
            let excuses = &mut site.nodes[index].excuses;
            (excuses.restart, excuses.was_removed) = (true, excuses.was_removed || fault == DrainAndDelete);
        }
        // The first backup is from before any node joined.
        Restore => {
            let present = api.state().objects.clone();
            api.restore(std::mem::replace(&mut site.backup, present));
            site.nodes.iter_mut().for_each(|node| node.excuses.restart = true);
        }
        _ => {
            (site.cluster, site.backup) = (site.network.found(URL), Objects::new());
            for index in 0..site.nodes.len() {
                site.correct(index);
                let excuses = &mut site.nodes[index].excuses;
                (excuses.reset, excuses.restart) = (true, true);
            }
        }
    }
}
