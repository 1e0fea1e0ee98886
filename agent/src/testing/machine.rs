//! A fake machine: a folder for its disk, and the real agent as its service.

use std::fmt;
use std::io;
use std::net::IpAddr;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

use super::kubelet::{self, Program, Unit};
use super::network::{CALLER, Network};
use crate::config::{Flags, Loader};
use crate::host::Host;
use crate::model::Request;
use crate::reconcile::Agent;

pub const CONFIG: &str = "/etc/muster/config.yaml";
pub const SOCKET: &str = "/run/containerd/containerd.sock";

#[derive(Clone)]
pub struct Machine(Arc<Parts>);

pub struct Parts {
    pub name: String,
    /// For the test's own use: nothing done through it counts as a call.
    pub disk: Host,
    pub network: Network,
    pub program: Program,
    pub epoch: Instant,
    /// Told of each change to a file or a process.
    pub activity: Notify,
    killed: Notify,
    state: Mutex<State>,
    _root: tempfile::TempDir,
}

#[derive(Default)]
pub struct State {
    pub addresses: Vec<IpAddr>,
    pub unit: Unit,
    pub runs_pod: bool,
    pub is_volume_mounted: bool,
    pub is_runtime_down: bool,
    /// What has been done to it, for a test to judge.
    pub effects: Vec<Effect>,
    /// The calls that the agent has made: to the system, to change a file, and to a server.
    pub calls: u32,
    /// What happens at the call with this number.
    pub trap: Option<(u32, Trap)>,
    pub is_agent_dead: bool,
    agent: Option<AbortHandle>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// By the agent. A restart leaves it running.
    KubeletEnded {
        was_working: bool,
        is_restart: bool,
    },
    KubeletGated,
    KubeletRunsAs(String),
    PodRemoved,
    PodsFolderDeleted {
        was_mounted: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trap {
    Kill,
    Fail,
    /// The call takes effect, and the agent hears that it failed.
    LoseAnswer,
}

impl Machine {
    /// A blank machine that has booted. Its agent is not started.
    pub fn new(network: &Network, number: u8, program: Program) -> Self {
        // In memory, where a sync costs nothing.
        let root = tempfile::tempdir_in("/dev/shm").unwrap();
        let state = State { addresses: vec![[10, 0, 0, number].into()], ..State::default() };
        let machine = Self(Arc::new(Parts {
            name: format!("w{number}"),
            disk: Host::at(root.path()),
            network: network.clone(),
            program,
            epoch: Instant::now(),
            activity: Notify::new(),
            killed: Notify::new(),
            state: Mutex::new(state),
            _root: root,
        }));
        machine
            .put("/sys/class/dmi/id/product_uuid", &format!("6c1a7b52-94e3-4d08-b5f1-5254007700{number:02}"));
        machine.put("/proc/sys/kernel/hostname", &machine.name);
        machine.boot();
        machine
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn host(&self) -> Host {
        self.disk.clone().on(Arc::new(self.clone()))
    }

    pub fn put(&self, path: &str, content: &str) {
        self.disk.write(path, content, 0o600).unwrap();
        self.activity.notify_waiters();
    }

    /// A file or a folder, if it is there.
    pub fn delete(&self, path: &str) {
        let _ = std::fs::remove_file(self.disk.path(path))
            .or_else(|_| std::fs::remove_dir_all(self.disk.path(path)));
        self.activity.notify_waiters();
    }

    pub fn power_off(&self) {
        self.stop_agent();
        kubelet::stop(self);
        let mut state = self.state();
        (state.runs_pod, state.is_volume_mounted) = (false, false);
        drop(state);
        self.delete("/run");
    }

    pub fn boot(&self) {
        self.put("/proc/sys/kernel/random/boot_id", &format!("boot-{}", fastrand::u64(..)));
        self.put(SOCKET, "");
        if kubelet::is_enabled(self) {
            kubelet::start(self);
        }
    }

    pub fn agent(&self, request: Request) -> Agent {
        let host = self.host();
        Agent::new(host.clone(), Loader::with_environment(host, Flags::default(), []), request)
    }

    pub fn start_agent(&self) {
        self.start_agent_as(|machine| machine.agent(Request::default()));
    }

    /// Runs the service, and starts it again when it is killed.
    pub fn start_agent_as(&self, new: fn(&Self) -> Agent) {
        self.stop_agent();
        let machine = self.clone();
        let service = CALLER.scope(self.clone(), async move {
            loop {
                machine.state().is_agent_dead = false;
                tokio::select! {
                    biased;
                    () = machine.killed.notified() => sleep(Duration::from_secs(1)).await,
                    never = new(&machine).run() => match never {},
                }
            }
        });
        self.state().agent = Some(tokio::spawn(service).abort_handle());
    }

    pub fn stop_agent(&self) {
        self.state().agent.take().inspect(AbortHandle::abort);
    }

    /// Springs the trap at the agent's call this many after its latest.
    pub fn set_trap(&self, later: u32, trap: Trap) {
        let mut state = self.state();
        state.trap = Some((state.calls + later, trap));
    }

    /// One call of the agent's. Once it is killed, none has an effect.
    pub fn call<T>(&self, effect: impl FnOnce() -> T) -> io::Result<T> {
        let mut state = self.state();
        state.calls += 1;
        let calls = state.calls;
        let trap = state.trap.take_if(|(at, _)| *at == calls).map(|(_, trap)| trap);
        state.is_agent_dead |= trap == Some(Trap::Kill);
        let is_dead = state.is_agent_dead;
        drop(state);
        if is_dead {
            self.killed.notify_waiters();
        }
        let done = (!is_dead && trap != Some(Trap::Fail)).then(effect);
        done.filter(|_| trap.is_none()).ok_or_else(|| io::Error::other("an injected fault"))
    }

    /// The same for a call that takes a moment, in which other things can happen.
    pub async fn call_slowly<T>(&self, effect: impl FnOnce() -> T) -> io::Result<T> {
        sleep(Duration::from_millis(5)).await;
        self.call(effect)
    }
}

impl Deref for Machine {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl fmt::Debug for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
