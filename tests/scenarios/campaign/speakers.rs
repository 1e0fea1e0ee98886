//! Whose kubelet wrote under a node's name, from the API server's audit log.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use muster_lab::Request;

/// The least that an agent waits for a silent holder, less the time that its requests may take.
const QUIET: Duration = Duration::from_secs(25);

/// Fails if a kubelet wrote from an address that had not claimed the name, or if the name was taken from
/// a live holder without having been freed. `holder` is the address that had it at the start. Gives, for each
/// change of hands, when a former holder's kubelet still wrote.
pub fn handovers(
    requests: &[Request],
    holder: Option<String>,
    was_freed: bool,
) -> Result<Vec<Vec<SystemTime>>> {
    let (mut holders, mut strays) = (Vec::from_iter(holder), Vec::<Vec<_>>::new());
    let mut writes: Vec<_> =
        requests.iter().filter(|request| request.is_write() && request.code < 300).collect();
    writes.sort_by_key(|request| request.time);
    let mut renewed = SystemTime::UNIX_EPOCH;
    for request in writes {
        let is_lease = request.uri.contains("/leases");
        if holders.last() == Some(&request.address) {
            renewed = if is_lease { request.time } else { renewed };
            continue;
        }
        if !request.is_from_agent() {
            ensure!(holders.contains(&request.address), "a kubelet wrote without the claim: {request:?}");
            if let Some(times) = strays.last_mut() {
                times.push(request.time);
            }
        } else if is_lease {
            ensure!(
                was_freed || request.time >= renewed + QUIET,
                "it was taken from a live holder: {request:?}"
            );
            strays.extend(holders.last().map(|_| Vec::new()));
            holders.push(request.address.clone());
        }
    }
    Ok(strays)
}

/// From the first of these writes to the last.
pub fn span(times: &[SystemTime]) -> Option<Duration> {
    times.last()?.duration_since(*times.first()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + muster_lab::seconds(1000 + second)
    }

    fn judge(writes: &[(&str, &str)]) -> Result<Vec<Vec<SystemTime>>> {
        let request = |(second, (address, program)): (u64, &(&str, &str))| Request {
            verb: "update".into(),
            uri: "/leases/w1".into(),
            user: "system:node:w1".into(),
            user_agent: format!("{program}/1"),
            code: 200,
            address: (*address).into(),
            time: at(second),
        };
        handovers(&(0..).zip(writes).map(request).collect::<Vec<_>>(), Some("a".into()), false)
    }

    #[test]
    fn a_kubelet_needs_the_claim_and_a_former_holder_is_timed() {
        assert!(judge(&[("a", "kubelet"), ("b", "kubelet")]).is_err());
        assert!(judge(&[("a", "kubelet"), ("b", "muster-agent")]).is_err());
        let taken = [("b", "muster-agent"), ("a", "kubelet"), ("b", "kubelet"), ("a", "kubelet")];
        assert_eq!(judge(&taken).unwrap(), [[at(1), at(3)]]);
    }
}
