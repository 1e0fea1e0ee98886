//! `serve`: the config service.

use super::Failure;
use super::output::to_stdout;
use crate::host::Host;
use crate::model::{Exit, plain_text};
use crate::serve::{self, Options};

#[derive(clap::Args)]
pub struct Args {
    /// Print the machines' config-ca-cert-hash and exit; makes the identity if there is none
    #[arg(long)]
    print_pin: bool,
    /// Check the config, the key and the inventory, print the inventory as it was read, and exit
    #[arg(long, conflicts_with = "print_pin")]
    check: bool,
    /// With --check: tell which machines would change, and how, if the config took the place of this one
    #[arg(long, value_name = "FILE", requires = "check")]
    against: Option<std::path::PathBuf>,
    #[command(flatten)]
    options: Options,
}

pub async fn run(host: Host, args: Args) -> Result<(), Failure> {
    let printed = match args {
        Args { print_pin: true, .. } => serve::pin(&host, &args.options).map(|pin| pin.to_string()),
        Args { against: Some(ref earlier), .. } => serve::impact(&host, &args.options, earlier),
        Args { check: true, .. } => serve::check(&host, &args.options),
        _ => serve::run(&host, &args.options).await.map(|never| match never {}),
    };
    to_stdout(&printed.map_err(|faults| Failure::new(Exit::Usage, plain_text(&faults)))?);
    Ok(())
}
