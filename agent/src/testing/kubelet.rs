//! A fake kubelet, and its unit. `tests/contract.rs` holds both to what the real ones do.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

use super::api::{LEASES, NODES};
use super::machine::{Effect, Machine};
use crate::decide::gate;
use crate::distro::{self, Inspection};
use crate::host::{Host, System};
use crate::model::{Distribution, NodeType, yaml};

pub const VOLUME: &str = "/var/lib/kubelet/pods/6c1a7b52-94e3-4d08-b5f1-525400770001/volumes/data";
pub const FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
pub const CONFIG: &str = "/var/lib/kubelet/config.yaml";
/// A field of the right type, on which the kubelet exits.
pub const KILLER: &str = "containerLogMaxFiles: 1";
const KNOWN_FLAGS: &str = "config-dir container-runtime-endpoint hostname-override max-pods node-ip node-labels provider-id register-with-taints v";

/// What a unit runs.
#[derive(Clone, Copy)]
pub struct Program {
    pub unit: &'static str,
    /// Reads its files, or says why it exits.
    pub load: fn(&Host) -> Result<Loaded, String>,
}

pub struct Loaded {
    pub credentials: Inspection,
    pub flags: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Unit {
    /// Its id, and the uptime at its start.
    pub process: Option<(u32, Duration)>,
    /// The process has reported to its cluster.
    pub has_reported: bool,
    /// When the last process that had done so ended.
    pub worked_until: Option<Instant>,
    pub last_line: String,
    restarts: u32,
    /// Set while the unit runs, or waits to be restarted.
    task: Option<AbortHandle>,
}

pub const KUBELET: Program = Program {
    unit: "kubelet.service",
    load: |host| {
        let text = host.read_value(FLAGS).ok_or("there are no flags")?;
        let words = text.split([' ', '"']).filter_map(|word| word.strip_prefix("--")?.split_once('='));
        let flags: BTreeMap<_, _> = words.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        if let Some(name) = flags.keys().find(|name| !KNOWN_FLAGS.split(' ').any(|known| known == *name)) {
            return Err(format!("unknown flag: --{name}"));
        }
        let config: Value = yaml::parse(&host.read(CONFIG).unwrap().ok_or("there is no config")?)?;
        if config["maxPods"].is_string() {
            return Err("maxPods is no number".to_owned());
        }
        if config["containerLogMaxFiles"] == 1 {
            return Err("containerLogMaxFiles must be greater than 1".to_owned());
        }
        let credentials = distro::backend(Distribution::Kubeadm, NodeType::Worker).inspect(host).unwrap();
        credentials.identity.as_ref().ok_or("the credentials do not load")?;
        Ok(Loaded { credentials, flags })
    },
};

fn enabling_link(machine: &Machine) -> String {
    format!("/etc/systemd/system/multi-user.target.wants/{}", machine.program.unit)
}

pub fn is_enabled(machine: &Machine) -> bool {
    machine.disk.exists(enabling_link(machine)).unwrap()
}

pub fn systemctl(machine: &Machine, arguments: &[&str]) -> String {
    if arguments.last() != Some(&machine.program.unit) {
        return "LoadState=not-found\nActiveState=inactive".to_owned();
    }
    match arguments[0] {
        "show" => return show(machine),
        "reset-failed" => {}
        "enable" => machine.put(&enabling_link(machine), ""),
        "disable" => machine.delete(&enabling_link(machine)),
        verb => {
            let (was_working, is_restart) = (machine.state().unit.has_reported, verb == "restart");
            machine.state().effects.push(Effect::KubeletEnded { was_working, is_restart });
            if is_restart { start(machine) } else { stop(machine) }
        }
    }
    String::new()
}

fn show(machine: &Machine) -> String {
    let enabled = if is_enabled(machine) { "enabled" } else { "disabled" };
    let Unit { process, restarts, task, .. } = &machine.state().unit;
    let (active, sub) = match (process, task) {
        (Some(_), _) => ("active", "running"),
        (None, Some(_)) => ("activating", "auto-restart"),
        (None, None) => ("inactive", "dead"),
    };
    let (id, since) = process.unwrap_or_default();
    format!(
        "LoadState=loaded\nActiveState={active}\nSubState={sub}\nUnitFileState={enabled}\nMainPID={id}\nNRestarts={restarts}\n\
         ExecMainStartTimestampMonotonic={}\nExecStart={{ path=/fake/kubelet ; argv[]=kubelet --kubeconfig=/etc/kubernetes/kubelet.conf \
         --config={CONFIG} $KUBELET_KUBEADM_ARGS ; }}\nEnvironmentFiles={FLAGS} (ignore_errors=yes)",
        since.as_micros()
    )
}

pub fn stop(machine: &Machine) {
    let unit = &mut machine.state().unit;
    unit.task.take().inspect(AbortHandle::abort);
    unit.process.take().inspect(|(id, _)| machine.delete(&format!("/proc/{id}")));
    if std::mem::take(&mut unit.has_reported) {
        unit.worked_until = Some(Instant::now());
    }
}

pub fn start(machine: &Machine) {
    stop(machine);
    machine.state().unit.restarts = 0;
    spawn(machine);
}

/// systemd starts it again a little later.
pub fn crash(machine: &Machine, last_line: &str) {
    if machine.state().unit.process.is_none() {
        return;
    }
    stop(machine);
    let later = machine.clone();
    let restart = tokio::spawn(async move {
        sleep(Duration::from_secs(10)).await;
        later.state().unit.restarts += 1;
        spawn(&later);
    });
    let unit = &mut machine.state().unit;
    (unit.task, unit.last_line) = (Some(restart.abort_handle()), last_line.to_owned());
}

fn spawn(machine: &Machine) {
    let (disk, id) = (&machine.disk, fastrand::u32(2..1 << 22));
    if disk
        .record()
        .unwrap()
        .is_some_and(|record| gate(&record, &disk.identity(), &distro::datastore(disk)).is_some())
    {
        machine.state().unit.task = None;
        return machine.state().effects.push(Effect::KubeletGated);
    }
    machine.put(&format!("/proc/{id}/stat"), &format!("{id} (kubelet) S{}", " 0".repeat(49)));
    let unit = &mut machine.state().unit;
    unit.process = Some((id, machine.uptime()));
    unit.task = Some(tokio::spawn(run(machine.clone())).abort_handle());
}

async fn run(machine: Machine) {
    sleep(Duration::from_millis(300)).await;
    let loaded = match (machine.program.load)(&machine.disk) {
        Ok(_) if machine.state().is_runtime_down => return crash(&machine, "the runtime does not answer"),
        Ok(loaded) => loaded,
        Err(line) => return crash(&machine, &line),
    };
    let name = loaded.credentials.state.name.clone().unwrap();
    machine.state().effects.push(Effect::KubeletRunsAs(name.clone()));
    loop {
        let is_heard = report(&machine, &name, &loaded).is_some();
        sleep(Duration::from_secs(if is_heard { 10 } else { 3 })).await;
    }
}

/// It registers once for each start, and then posts its Node whenever that is not true of it.
fn report(machine: &Machine, name: &str, Loaded { credentials, flags }: &Loaded) -> Option<()> {
    let api = machine
        .network
        .connect(&credentials.state.server.as_ref()?.to_string(), credentials.state.ca.as_ref())
        .ok()?;
    api.accepts(credentials.identity.as_ref(), None).then_some(())?;
    let is_first = !std::mem::replace(&mut machine.state().unit.has_reported, true);
    if is_first {
        let labels = flags
            .get("node-labels")
            .into_iter()
            .flat_map(|list| list.split(',').filter_map(|pair| pair.split_once('=')));
        api.request(
            "POST",
            NODES,
            json!({ "metadata": { "name": name, "labels": labels.collect::<BTreeMap<_, _>>() } }),
        );
    }
    let now = humantime::format_rfc3339_micros(UNIX_EPOCH + machine.now()).to_string();
    let info = json!({ "bootID": machine.disk.boot_id(), "systemUUID": machine.disk.system_uuid(), "kubeletVersion": "v1.34.3" });
    if api.node(name).is_some_and(|node| is_first || node["status"]["nodeInfo"] != info) {
        let status = json!({
            "nodeInfo": info,
            "addresses": [{ "type": "InternalIP", "address": flags.get("node-ip") }],
            "conditions": [{ "type": "Ready", "status": "True", "lastHeartbeatTime": now }],
        });
        api.request("PATCH", &format!("{NODES}/{name}"), json!({ "status": status }));
    }
    let lease = json!({ "metadata": { "name": name }, "spec": { "renewTime": now } });
    if api.request("PATCH", &format!("{LEASES}/{name}"), lease.clone()).0 == 404 && api.node(name).is_some() {
        api.request("POST", LEASES, lease);
    }
    if api.node(name).is_some() && !machine.state().runs_pod {
        machine.disk.create_directory(VOLUME, 0o700).unwrap();
        let mut state = machine.state();
        (state.runs_pod, state.is_volume_mounted) = (true, true);
    }
    Some(())
}
