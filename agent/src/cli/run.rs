//! `run`: the service.

use sd_notify::NotifyState;

use super::{Failure, require_root};
use crate::config::{Flags, Loader};
use crate::host::Host;
use crate::model::Request;
use crate::reconcile::{Agent, host_fault};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(host: Host, args: Args) -> Result<(), Failure> {
    require_root()?;
    // At once: cloud-init's last stage, which may bring our config, waits for the boot to end.
    let _ = sd_notify::notify(&[NotifyState::Ready, NotifyState::Status("starting")]);
    let _only_one = host.lock_service().await.map_err(|error| host_fault(&error))?;
    match Agent::new(host.clone(), Loader::new(host, args.flags), Request::default()).run().await {}
}
