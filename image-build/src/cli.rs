//! The command line.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::root::Root;
use crate::{build, check, install, manuals};

#[derive(Parser)]
#[command(
    name = "muster-image",
    version,
    about,
    after_help = "Exit codes: 0 done; 1 the image has faults; 2 the command could not do its job."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Add the agent, and what a node needs, to a root file system
    Install {
        /// The top of the image's file system
        #[arg(long, value_name = "DIR")]
        root: PathBuf,
        #[command(flatten)]
        options: install::Options,
    },
    /// Make a disk image or a PXE set, and check it
    Build(build::Args),
    /// Name what in an image would break a fleet
    Check(check::Args),
    /// For packages: write the agent's man pages and completions below a `share` folder
    #[command(hide = true)]
    Manuals { share: PathBuf },
}

pub fn run() -> Result<ExitCode> {
    match Cli::parse().command {
        Command::Install { root, options } => {
            let root = Root::open(&root)?;
            install::install(&root, &install::Inputs::read(&options)?)?;
            install::label(&root, &options).map(|()| ExitCode::SUCCESS)
        }
        Command::Build(args) => build::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Manuals { share } => manuals::write(&share).map(|()| ExitCode::SUCCESS),
    }
}
