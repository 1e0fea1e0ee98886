//! Bakes muster-agent into PXE and cloud images.

#![deny(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod build;
mod check;
mod checksum;
mod chroot;
mod cli;
mod cloud_init;
mod config;
mod confine;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod identity;
mod install;
mod manuals;
mod os;
mod program;
mod root;
mod selinux;
mod tool;
mod units;
mod workspace;

pub use cli::run;
