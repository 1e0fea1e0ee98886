//! Finds and removes the etcd member that a re-imaged control-plane host left behind.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::join_all;
use itertools::Itertools;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::kube::{ApiError, Client};
use crate::model::{CaBundle, Endpoint, Problem, Reason, Result, Secret, StaleMember};
use crate::net::race::race;

const CLIENT_PORT: u16 = 2379;
const HEALTH_DEADLINE: Duration = Duration::from_secs(3);

/// A stacked etcd cluster, reached through its JSON gateway.
pub struct Etcd {
    ca: CaBundle,
    /// Made from the uploaded CA key, and never written down.
    identity: Secret,
    endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Member {
    #[serde(rename = "ID")]
    id: String,
    name: String,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(rename = "clientURLs")]
    client_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    is_learner: bool,
    #[serde(skip)]
    healthy: bool,
}

impl Etcd {
    /// `None` for a cluster with an external etcd, which has no member on this host.
    pub fn new(certificates: &BTreeMap<String, Secret>, control_planes: &[Endpoint]) -> Result<Option<Self>> {
        let (Some(ca), Some(key)) = (certificates.get("etcd-ca.crt"), certificates.get("etcd-ca.key")) else {
            return Ok(None);
        };
        let identity =
            client_identity(ca, key).map_err(|error| failed(&format!("etcd's CA is unusable: {error}")))?;
        let ca = CaBundle::from_pem(ca.expose().as_bytes()).map_err(|cause| failed(&cause))?;
        let endpoints = control_planes.iter().map(|server| server.with_port(CLIENT_PORT)).collect();
        Ok(Some(Self { ca, identity, endpoints }))
    }

    /// A member with this node's name or address, if there is one.
    pub async fn stale_member(&self, name: &str, address: IpAddr) -> Result<Option<StaleMember>> {
        let (_, mut members) = self.members().await?;
        if judge(&members, name, address).is_some() {
            let healths = join_all(members.iter().map(|member| self.is_healthy(member))).await;
            members.iter_mut().zip(healths).for_each(|(member, healthy)| member.healthy = healthy);
        }
        Ok(judge(&members, name, address))
    }

    pub async fn remove(&self, id: &str) -> Result {
        let (client, _) = self.members().await?;
        let removed = client.create::<Value>("/v3/cluster/member/remove", &json!({ "ID": id })).await;
        removed.map(drop).map_err(|error| failed(&format!("etcd did not remove the member: {error}")))
    }

    async fn members(&self) -> Result<(Client, Vec<Member>)> {
        #[derive(Deserialize)]
        struct List {
            members: Vec<Member>,
        }
        let ask = async |endpoint: &Endpoint| {
            let client = Client::new(endpoint, &self.ca, Some(&self.identity))?;
            // Linearizable, so that the list is a quorum's and not one member's memory.
            let list: List =
                client.create("/v3/cluster/member/list", &json!({ "linearizable": true })).await?;
            Ok::<_, ApiError>((client, list.members))
        };
        race(self.endpoints.iter().map(&ask).collect()).await.map_err(|errors| {
            let causes =
                self.endpoints.iter().zip(errors).map(|(at, error)| format!("{at}: {error}")).join("; ");
            failed(&format!("no etcd member answers: {causes}"))
        })
    }

    async fn is_healthy(&self, member: &Member) -> bool {
        let ask = async {
            let endpoint = member.client_urls.first()?.parse().ok()?;
            let client = Client::new(&endpoint, &self.ca, Some(&self.identity)).ok()?;
            Some(ApiError::decode::<Value>(&client.fetch("/health").await.ok()?).ok()?["health"] == "true")
        };
        tokio::time::timeout(HEALTH_DEADLINE, ask).await.is_ok_and(|healthy| healthy == Some(true))
    }
}

fn judge(members: &[Member], name: &str, address: IpAddr) -> Option<StaleMember> {
    let at_our_address = |member: &Member| {
        member.peer_urls.iter().any(|url| url.parse::<Endpoint>().is_ok_and(|url| url.ip() == Some(address)))
    };
    // One that never started has no name. kubeadm takes that one over by itself.
    let member = members
        .iter()
        .find(|member| member.name == name || (!member.name.is_empty() && at_our_address(member)))?;
    let voters = members.iter().filter(|member| !member.is_learner);
    let quorum_holds = voters.clone().filter(|member| member.healthy).count() * 2 > voters.count();
    let id = member.id.parse::<u64>().map_or_else(|_| member.id.clone(), |id| format!("{id:x}"));
    let pki = "/etc/kubernetes/pki/etcd";
    let by_hand = format!(
        "run `etcdctl member remove {id} --cacert {pki}/ca.crt --cert {pki}/peer.crt --key {pki}/peer.key` \
         in another control-plane node's etcd pod"
    );
    let (removable, next) = if member.healthy {
        (false, "that member is alive: give this host another name and address".to_owned())
    } else if member.name != name || !at_our_address(member) {
        (false, format!("its name and address are not both this host's; if it is gone for good, {by_hand}"))
    } else if !quorum_holds {
        (false, "too few other members are healthy to remove it safely; repair those first".to_owned())
    } else {
        (true, format!("set `replace-etcd-member: true`, or {by_hand}"))
    };
    let message = format!("etcd still lists the member {} at {}", member.name, member.peer_urls.join(", "));
    Some(StaleMember {
        removable_id: removable.then(|| member.id.clone()),
        problem: Problem::new(Reason::EtcdMemberStale, message, next),
    })
}

fn client_identity(ca: &Secret, ca_key: &Secret) -> Result<Secret, rcgen::Error> {
    let issuer = Issuer::from_ca_cert_pem(ca.expose(), KeyPair::from_pem(ca_key.expose())?)?;
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "muster-agent");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    let key = KeyPair::generate()?;
    Ok(Secret::new(params.signed_by(&key, &issuer)?.pem() + &key.serialize_pem()))
}

fn failed(message: &str) -> Problem {
    let next = "see that etcd is healthy, and that its port 2379 is open to this host";
    Problem::new(Reason::ControlPlaneFailed, message, next)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What cp3 at 10.0.0.3 makes of members given as name, last octet and health.
    fn removable(members: &[(&str, u8, bool)]) -> Option<bool> {
        let member = |(name, octet, healthy): &(&str, u8, bool)| Member {
            id: octet.to_string(),
            name: (*name).to_owned(),
            peer_urls: vec![format!("https://10.0.0.{octet}:2380")],
            healthy: *healthy,
            ..Member::default()
        };
        let members: Vec<_> = members.iter().map(member).collect();
        judge(&members, "cp3", [10, 0, 0, 3].into()).map(|stale| stale.removable_id.is_some())
    }

    #[test]
    fn only_our_own_dead_member_may_go_and_only_with_a_quorum() {
        let (one, two) = (("cp1", 1, true), ("cp2", 2, true));
        assert_eq!(removable(&[one, two, ("cp3", 3, false)]), Some(true));
        assert_eq!(removable(&[one, two]), None);
        assert_eq!(removable(&[one, two, ("", 3, false)]), None);
        for members in [
            &[one, two, ("cp3", 3, true)][..],
            &[one, two, ("cp3", 30, false)],
            &[one, two, ("other", 3, false)],
            &[one, ("cp2", 2, false), ("cp3", 3, false)],
            &[one, ("cp3", 3, false)],
        ] {
            assert_eq!(removable(members), Some(false), "{members:?}");
        }
    }
}
