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

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}
