//! Joins a machine to a Kubernetes cluster at boot, and keeps it there.

// The agent runs as root on machines that nobody watches: no input may make it panic.
#![deny(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

pub mod attest;
pub mod balancer;
pub mod checks;
pub mod cli;
pub mod config;
pub mod decide;
pub(crate) mod disk;
pub mod distro;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
pub mod host;
pub mod kube;
pub mod model;
pub mod net;
pub mod reconcile;
pub mod serve;
#[cfg(test)]
mod testing;
