//! All that the agent asks of a machine besides its files. Tests put a fake in place of Linux.

use std::fmt::Debug;
use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;

use super::mounts::{self, Mount, Scope};
use super::{addresses, cni, cri, output_of, ports, processes};
use crate::model::NodeAddress;

#[async_trait]
pub(crate) trait System: Debug + Send + Sync {
    /// Runs a program, such as `systemctl`, and gives its standard output.
    async fn run(&self, program: &str, arguments: &[&str], deadline: Duration) -> io::Result<String>;
    /// One call of the container runtime, in protocol buffers.
    async fn call_runtime(&self, socket: &Path, method: &str, message: Vec<u8>) -> io::Result<Vec<u8>>;
    fn mounts(&self) -> io::Result<Vec<Mount>>;
    fn unmount(&self, scope: &Scope, deadline: Instant) -> io::Result<()>;
    fn addresses(&self) -> io::Result<Vec<NodeAddress>>;
    /// Those that are a /32 or a /128.
    fn single_addresses(&self) -> Vec<IpAddr>;
    fn source_for(&self, peer: IpAddr) -> Option<IpAddr>;
    fn is_port_taken(&self, port: u16) -> bool;
    /// The addresses of a host, and whether one of them accepts a connection at once.
    async fn probe(&self, host: &str, port: u16) -> (Vec<IpAddr>, bool);
    /// The links that pod networks have made, each with its index.
    fn pod_links(&self) -> Vec<(&'static str, u32)>;
    fn delete_link(&self, index: u32) -> io::Result<()>;
    fn set_hostname(&self, name: &str) -> io::Result<()>;
    /// Since the Unix epoch.
    fn now(&self) -> Duration;
    fn uptime(&self) -> Duration;
    /// Runs work that may block, beside the loop.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>);

    /// Comes before each change to a file, so that a fake can fail it.
    fn allow_change(&self, _path: &Path) -> io::Result<()> {
        Ok(())
    }

    /// Ends once a file or a process may have changed, which on a real machine is always.
    async fn activity(&self) {}
}

#[derive(Debug)]
pub(super) struct Linux;

#[async_trait]
impl System for Linux {
    async fn run(&self, program: &str, arguments: &[&str], deadline: Duration) -> io::Result<String> {
        output_of(program, arguments, deadline).await
    }

    async fn call_runtime(&self, socket: &Path, method: &str, message: Vec<u8>) -> io::Result<Vec<u8>> {
        cri::exchange(socket, method, message).await
    }

    fn mounts(&self) -> io::Result<Vec<Mount>> {
        mounts::table()
    }

    fn unmount(&self, scope: &Scope, deadline: Instant) -> io::Result<()> {
        mounts::unmount(scope, deadline)
    }

    fn addresses(&self) -> io::Result<Vec<NodeAddress>> {
        addresses::all()
    }

    fn single_addresses(&self) -> Vec<IpAddr> {
        addresses::single()
    }

    fn source_for(&self, peer: IpAddr) -> Option<IpAddr> {
        addresses::source_for(peer)
    }

    fn is_port_taken(&self, port: u16) -> bool {
        ports::is_taken(port)
    }

    async fn probe(&self, host: &str, port: u16) -> (Vec<IpAddr>, bool) {
        ports::probe(host, port).await
    }

    fn pod_links(&self) -> Vec<(&'static str, u32)> {
        cni::links()
    }

    fn delete_link(&self, index: u32) -> io::Result<()> {
        cni::delete_link(index)
    }

    fn set_hostname(&self, name: &str) -> io::Result<()> {
        Ok(nix::unistd::sethostname(name)?)
    }

    fn now(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    fn uptime(&self) -> Duration {
        processes::uptime()
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }
}
