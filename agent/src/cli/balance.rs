//! `balance`: the local API balancer.

use super::{Failure, require_root};
use crate::host::Host;
use crate::model::Exit;

pub async fn run(host: &Host) -> Result<(), Failure> {
    require_root()?;
    crate::balancer::run(host).await.map_err(|error| Failure::new(Exit::NotReached, error))
}
