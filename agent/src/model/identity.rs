//! Which machine this is, and which machine holds a node's name.

use std::collections::BTreeSet;
use std::net::IpAddr;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

/// Hardware identifiers, each as `kind:hash`. They guard against accidents and are no credential.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity(BTreeSet<String>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    Same,
    Different,
    /// The two have no kind of identifier in common.
    Unknown,
}

impl Identity {
    pub fn new(uuid: Option<&str>, serial: Option<&str>, macs: &[String]) -> Self {
        let named =
            [("uuid", uuid), ("serial", serial)].into_iter().filter_map(|(kind, id)| Some((kind, id?)));
        let hashed = named.chain(macs.iter().map(|mac| ("mac", mac.as_str()))).map(|(kind, id)| {
            let hash = digest(&SHA256, format!("muster {kind} {id}").as_bytes());
            format!("{kind}:{}", hex::encode(&hash.as_ref()[..12]))
        });
        Self(hashed.collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One match is enough, so that a machine survives a new card; but not the serial number alone.
    pub fn compare(&self, other: &Self) -> Likeness {
        let shared = Self(self.0.intersection(&other.0).cloned().collect());
        // The clones of a VM template share its serial number, and nothing else.
        let others_differ = ["uuid", "mac"].iter().all(|kind| {
            self.kinds().contains(kind) && other.kinds().contains(kind) && !shared.kinds().contains(kind)
        });
        if !shared.is_empty() && !others_differ {
            Likeness::Same
        } else if self.kinds().is_disjoint(&other.kinds()) {
            Likeness::Unknown
        } else {
            Likeness::Different
        }
    }

    fn kinds(&self) -> BTreeSet<&str> {
        self.0.iter().filter_map(|id| id.split(':').next()).collect()
    }
}

/// The value of the Lease annotation `muster.dev/machine`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// Random, and kept in the record: it tells apart machines whose identifiers are absent or equal.
    pub id: String,
    #[serde(default)]
    pub hardware: Identity,
    #[serde(default)]
    pub address: Option<IpAddr>,
    /// When the name was won, in Unix seconds; always later than the claim that it replaced. It tells
    /// a claim that a restore has brought back from one that has superseded ours.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<u64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_means_comparable_and_no_match() {
        let macs = |mac: &str| [mac.to_owned()];
        let ours = Identity::new(Some("u1"), None, &macs("m1"));
        for (other, likeness) in [
            (Identity::new(Some("u2"), None, &macs("m1")), Likeness::Same),
            (Identity::new(Some("u1"), Some("s"), &macs("m2")), Likeness::Same),
            (Identity::new(Some("u2"), None, &macs("m2")), Likeness::Different),
            (Identity::new(None, Some("u1"), &[]), Likeness::Unknown),
            (Identity::default(), Likeness::Unknown),
        ] {
            assert_eq!(ours.compare(&other), likeness, "{other:?}");
        }
        let from_template = |uuid, mac| Identity::new(Some(uuid), Some("template"), &macs(mac));
        assert_eq!(from_template("u1", "m1").compare(&from_template("u2", "m2")), Likeness::Different);
        assert_eq!(Identity::default().compare(&Identity::default()), Likeness::Unknown);
    }
}
