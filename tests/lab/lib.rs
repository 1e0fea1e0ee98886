//! Real Kubernetes clusters on one Linux machine, without Docker, KVM or an image registry.
//!
//! A host is a systemd-nspawn container with its own systemd, containerd, kubelet, disk and network
//! namespace, on a bridge with no route out. `docs/testing.md` is the manual.

mod agent;
mod api;
mod audit;
mod bakery;
mod binaries;
mod cache;
mod cgroups;
mod cluster;
mod command;
mod conda;
pub mod config_service;
#[path = "../../image-build/src/confine.rs"]
mod confine;
mod control_planes;
mod fleet;
mod host;
mod host_spec;
mod images;
mod k3s;
mod kubeadm;
mod kubespray;
mod lab;
mod machine;
mod manual;
mod network;
mod node;
mod pace;
mod packaging;
mod rack;
mod real_k3s;
mod rootfs;
pub mod runner;
pub mod runtime;
mod sandbox;
mod services;
mod supervisor;
mod talos;
mod tpm;
mod vm;
mod wait;

pub use agent::{CONFIG_FILE, RECORD_FILE, STATUS_FILE, Status};
pub use api::Api;
pub use audit::Request;
pub use bakery::{BOOT_URL, Bakery, CONFIG_URL, FASTER_BOOT};
pub use binaries::kubernetes_programs;
pub use cluster::{Cluster, Token};
pub use command::Output;
pub use conda::opentofu;
pub use fleet::SimulatedFleet;
pub use host::Host;
pub use host_spec::{Hardware, HostSpec};
pub use images::PAUSE;
pub use k3s::{Product, Supervisor};
pub use kubeadm::{ClusterSpec, WAIVED_CHECKS};
pub use lab::Lab;
pub use manual::shell_blocks;
pub use network::{Network, Stack};
pub use node::Node;
pub use rack::{manual_commands, manual_image};
pub use sandbox::Sandbox;
pub use services::Services;
pub use talos::TalosFiles;
pub use vm::{VM_PATIENCE, Vm};
pub use wait::{PATIENCE, eventually, seconds, throughout, within};
