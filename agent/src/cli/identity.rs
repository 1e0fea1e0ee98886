//! `identity`: the fingerprint by which a config service knows this machine.

use super::output::{Format, json, to_stdout};
use super::{Failure, require_root, require_valid};
use crate::attest::MachineKey;
use crate::config::{Flags, Loader};
use crate::host::Host;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(host: Host, args: Args) -> Result<(), Failure> {
    let loader = Loader::new(host.clone(), args.flags);
    require_valid(&loader)?;
    require_root()?;
    let MachineKey { fingerprint, kind, .. } = MachineKey::open(&host, loader.key_place()).await?;
    match args.output {
        Format::Text => to_stdout(&format!("{fingerprint} {kind}")),
        Format::Json => json(&serde_json::json!({ "version": 1, "fingerprint": fingerprint, "kind": kind })),
    }
    Ok(())
}
