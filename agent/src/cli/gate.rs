//! `gate`: keeps a kubelet from starting with credentials that are not this machine's to use.

use super::Failure;
use crate::decide::gate;
use crate::host::Host;
use crate::model::Exit;

/// In doubt the kubelet starts: a fault here must not take a working node down.
pub fn run(host: &Host) -> Result<(), Failure> {
    let Ok(Some(record)) = host.record() else { return Ok(()) };
    match gate(&record, &host.identity(), &host.datastore()) {
        Some(why) => Err(Failure::new(Exit::Refused, format!("the kubelet must not start: {why}"))),
        None => Ok(()),
    }
}
