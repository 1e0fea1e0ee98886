//! Joins a machine to a Kubernetes cluster at boot, and keeps it there.

// The agent runs as root on machines that nobody watches: no input may make it panic.
#![deny(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

pub mod config;
pub mod host;
pub mod model;
pub mod net;
#[cfg(test)]
mod testing;
