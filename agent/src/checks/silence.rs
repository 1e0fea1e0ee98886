//! What else can be told of a server that does not answer.

use futures_util::future::join_all;
use itertools::Itertools;

use crate::host::Host;
use crate::model::{Endpoint, Problem};
use crate::net::http::NO_ANSWER;

pub const STALLS: &str = "it accepts a connection, and then nothing comes";
pub const SUSPECT_MTU: &str = "unless the server hangs, large packets get lost on the way: check the MTU of this host, and of any tunnel";

/// Adds the addresses behind each name in the message, and tells a lost handshake from a lost host.
pub async fn explain(
    host: &Host,
    endpoints: impl Iterator<Item = &Endpoint>,
    mut problem: Problem,
) -> Problem {
    let timed_out = |endpoint: &Endpoint| format!("{endpoint}: {NO_ANSWER}");
    let is_worth_it = |endpoint: &&Endpoint| {
        problem.message.contains(&timed_out(endpoint))
            || (endpoint.ip().is_none() && problem.message.contains(&format!("{endpoint}: ")))
    };
    let probe = async |endpoint: &Endpoint| {
        (endpoint.clone(), host.system.probe(endpoint.host(), endpoint.port()).await)
    };
    for (endpoint, (addresses, is_open)) in join_all(endpoints.filter(is_worth_it).map(&probe)).await {
        if is_open && problem.message.contains(&timed_out(&endpoint)) {
            problem.message =
                problem.message.replace(&timed_out(&endpoint), &format!("{endpoint}: {STALLS}"));
            problem = problem.with_next(SUSPECT_MTU);
        }
        if endpoint.ip().is_none() && !addresses.is_empty() {
            let shown = format!("{endpoint} (at {}): ", addresses.iter().sorted().dedup().take(4).join(", "));
            problem.message = problem.message.replace(&format!("{endpoint}: "), &shown);
        }
    }
    problem
}
