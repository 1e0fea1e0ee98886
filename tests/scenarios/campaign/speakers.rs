//! Whose kubelet wrote under a node's name, from the API server's audit log.

use std::time::Duration;

use anyhow::{Result, ensure};
use muster_lab::Request;

/// Fails if a kubelet wrote before its machine had claimed the name. `holder` is the address that had it at
/// the start. Gives, for each change of hands, how long a former holder's kubelet then went on writing.
pub fn handovers(requests: &[Request], holder: Option<String>) -> Result<Vec<Duration>> {
    let (mut holders, mut overlaps, mut first_stray) = (Vec::from_iter(holder), Vec::new(), None);
    let mut writes: Vec<_> =
        requests.iter().filter(|request| request.is_write() && request.code < 300).collect();
    writes.sort_by_key(|request| request.time);
    for request in writes {
        if holders.last() == Some(&request.address) {
            continue;
        }
        if !request.is_from_agent() {
            ensure!(holders.contains(&request.address), "a kubelet wrote without the claim: {request:?}");
            if let Some(overlap) = overlaps.last_mut() {
                *overlap = request.time.duration_since(*first_stray.get_or_insert(request.time))?;
            }
        } else if request.uri.contains("/leases") {
            overlaps.extend(holders.last().map(|_| Duration::ZERO));
            holders.push(request.address.clone());
            first_stray = None;
        }
    }
    Ok(overlaps)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(writes: &[(&str, &str)]) -> Result<Vec<Duration>> {
        let request = |(second, (address, program)): (u64, &(&str, &str))| Request {
            verb: "update".into(),
            uri: "/leases/w1".into(),
            user: "system:node:w1".into(),
            user_agent: format!("{program}/1"),
            code: 200,
            address: (*address).into(),
            time: std::time::UNIX_EPOCH + Duration::from_secs(second),
        };
        handovers(&(0..).zip(writes).map(request).collect::<Vec<_>>(), Some("a".into()))
    }

    #[test]
    fn a_kubelet_needs_the_claim_and_a_former_holder_is_timed() {
        assert!(judge(&[("a", "kubelet"), ("b", "kubelet")]).is_err());
        let taken = [("b", "muster-agent"), ("a", "kubelet"), ("b", "kubelet"), ("a", "kubelet")];
        assert_eq!(judge(&taken).unwrap(), [Duration::from_secs(2)]);
    }
}
