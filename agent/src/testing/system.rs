//! A fake machine's systemd, container runtime, mounts, addresses and clock.

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use prost::Message;

use super::kubelet::{self, VOLUME};
use super::machine::{Effect, Machine};
use crate::distro::PODS;
use crate::host::mounts::{self, Mount, Scope};
use crate::host::{System, cri, store};
use crate::model::NodeAddress;

const BOOTED: Duration = Duration::from_secs(1_800_000_000);

#[async_trait]
impl System for Machine {
    async fn run(&self, program: &str, arguments: &[&str], _: Duration) -> io::Result<String> {
        self.call_slowly(|| match program {
            "systemctl" => kubelet::systemctl(self, arguments),
            "journalctl" => self.state().unit.last_line.clone(),
            _ => "Kubernetes v1.34.3".to_owned(),
        })
        .await
    }

    async fn call_runtime(&self, _: &Path, method: &str, _: Vec<u8>) -> io::Result<Vec<u8>> {
        let answer = || {
            let mut state = self.state();
            let pods = state.runs_pod.then(String::new).into_iter();
            Ok(match method {
                _ if state.is_runtime_down => return Err(io::ErrorKind::ConnectionRefused.into()),
                "Status" => {
                    let conditions = vec![cri::Condition {
                        kind: "RuntimeReady".into(),
                        status: true,
                        message: String::new(),
                    }];
                    cri::StatusResponse { status: Some(cri::Conditions { conditions }), ..Default::default() }
                        .encode_to_vec()
                }
                "ListPodSandbox" => cri::Sandboxes {
                    items: pods.map(|id| cri::Sandbox { id, ..Default::default() }).collect(),
                }
                .encode_to_vec(),
                "ListContainers" => {
                    cri::Containers { items: pods.map(|id| cri::Container { id, state: 1 }).collect() }
                        .encode_to_vec()
                }
                "StopContainer" | "StopPodSandbox" if state.runs_pod => {
                    state.runs_pod = false;
                    state.effects.push(Effect::PodRemoved);
                    Vec::new()
                }
                _ => Vec::new(),
            })
        };
        self.call_slowly(answer).await?
    }

    fn mounts(&self) -> io::Result<Vec<Mount>> {
        let line = format!("2 1 0:9 / {} rw - ext4 /dev/sdb rw", self.disk.path(VOLUME).display());
        self.call(|| mounts::parse(if self.state().is_volume_mounted { line.as_bytes() } else { b"" }))?
    }

    fn unmount(&self, scope: &Scope, _: Instant) -> io::Result<()> {
        let is_in_scope = !mounts::within(self.mounts()?, scope).is_empty();
        self.call(|| self.state().is_volume_mounted &= !is_in_scope)
    }

    fn addresses(&self) -> io::Result<Vec<NodeAddress>> {
        self.call(|| {
            self.state()
                .addresses
                .iter()
                .map(|ip| NodeAddress { ip: *ip, interface: "eth0".into() })
                .collect()
        })
    }

    fn single_addresses(&self) -> Vec<IpAddr> {
        Vec::new()
    }

    fn source_for(&self, _: IpAddr) -> Option<IpAddr> {
        self.state().addresses.first().copied()
    }

    fn is_port_taken(&self, _: u16) -> bool {
        false
    }

    async fn probe(&self, _: &str, _: u16) -> (Vec<IpAddr>, bool) {
        Default::default()
    }

    fn pod_links(&self) -> Vec<(&'static str, u32)> {
        Vec::new()
    }

    fn delete_link(&self, _: u32) -> io::Result<()> {
        Ok(())
    }

    fn set_hostname(&self, name: &str) -> io::Result<()> {
        self.put("/proc/sys/kernel/hostname", name);
        Ok(())
    }

    fn now(&self) -> Duration {
        BOOTED + self.uptime()
    }

    fn uptime(&self) -> Duration {
        Duration::from_secs(100) + self.epoch.elapsed()
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        work();
    }

    fn allow_change(&self, path: &Path) -> io::Result<()> {
        // It is written every few seconds, and would draw most traps.
        if path == Path::new(store::STATUS) {
            return Ok(());
        }
        self.call(|| self.activity.notify_waiters())?;
        if path == Path::new(PODS) && self.disk.exists(VOLUME)? {
            let was_mounted = self.state().is_volume_mounted;
            self.state().effects.push(Effect::PodsFolderDeleted { was_mounted });
        }
        Ok(())
    }

    async fn activity(&self) {
        self.activity.notified().await;
    }
}
