//! When a request for a serving certificate is approved. On kubeadm the same CA signs the API server's, so a
//! name or an address too many would let a node pose as that.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::config::require;
use crate::kube::CertificateRequest;
use crate::serve::admission::is_reserved_name;
use crate::serve::admission::request::NodeRequest;
use crate::serve::inventory::{Entry, Inventory};

pub struct ApiServer {
    pub names: Vec<String>,
    /// Of its endpoints and its Service.
    pub shared_addresses: Vec<IpAddr>,
    /// One for each control plane.
    pub own_addresses: Vec<IpAddr>,
}

/// A Node's own list of addresses is written by the node, and so is not among this.
pub struct Known<'a> {
    pub api: &'a ApiServer,
    pub inventory: &'a Inventory,
    pub proved: Vec<(&'a str, IpAddr)>,
    /// Whoever gets one can be a control plane's node.
    pub serves_tokens: bool,
}

impl Known<'_> {
    /// The error says why it stays pending.
    pub fn judge(&self, spec: &Value) -> Result<(), String> {
        let NodeRequest { node, dns_names, addresses } = read(spec["request"].as_str().unwrap_or_default())?;
        let listed = |field: &str| {
            spec[field].as_array().into_iter().flatten().filter_map(Value::as_str).collect::<Vec<_>>()
        };
        let mut usages = listed("usages");
        usages.retain(|usage| *usage != "key encipherment");
        usages.sort_unstable();
        let is_own =
            spec["username"] == format!("system:node:{node}") && listed("groups").contains(&"system:nodes");
        require(spec["signerName"] == "kubernetes.io/kubelet-serving", "it is for another signer")?;
        require(is_own, &format!("it is for {node}, which did not make it"))?;
        require(usages == ["digital signature", "server auth"], "it has other usages than a server's")?;
        let entry = self.inventory.named(&node).filter(|entry| !entry.has_lost_row);
        let entry = entry.ok_or_else(|| format!("{node} has no row, and is not approved"))?;
        require(entry.retired.is_none(), &format!("{node} is retired"))?;
        require(
            !is_reserved_name(&node) && !self.api.names.contains(&node),
            &format!("{node} is a name of the API server"),
        )?;
        for name in dns_names {
            require(name == node, &format!("it has the name {name}, and not only {node}"))?;
        }
        addresses.into_iter().try_for_each(|address| self.check_address(entry, address.to_canonical()))
    }

    fn check_address(&self, entry: &Entry, address: IpAddr) -> Result<(), String> {
        let (name, is_listed) = (entry.name.as_str(), entry.address == Some(address));
        let is_reserved = match self.api.own_addresses.contains(&address) {
            true => !is_listed || self.serves_tokens,
            false => {
                self.api.shared_addresses.contains(&address)
                    || address.is_loopback()
                    || address.is_unspecified()
            }
        };
        require(!is_reserved, &format!("{address} is an address of the API server"))?;
        if is_listed {
            return Ok(());
        }
        let of_rows =
            self.inventory.entries.iter().filter_map(|entry| Some((entry.name.as_str(), entry.address?)));
        match of_rows.chain(self.proved.iter().copied()).find(|(other, at)| *at == address && *other != name)
        {
            Some((other, _)) => Err(format!("{address} is an address of {other}")),
            None => require(
                self.proved.contains(&(name, address)),
                &format!(
                    "{address} is neither in the row of {name}, nor where it has proved its identity from"
                ),
            ),
        }
    }
}

/// One PEM block as Go writes it, so that no reader finds another in it.
fn read(encoded: &str) -> Result<NodeRequest, &'static str> {
    let text = BASE64_STANDARD.decode(encoded).unwrap_or_default();
    let block =
        pem::parse(&text).ok().filter(|block| CertificateRequest::pem(block.contents()).as_bytes() == text);
    NodeRequest::parse(block.ok_or("it is not one PEM block")?.contents())
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
    use serde_json::json;

    use super::*;

    fn spec(node: &str, names: &[&str]) -> Value {
        let mut params =
            CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
        params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
        let pem = params
            .serialize_request(&KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap())
            .unwrap()
            .pem()
            .unwrap();
        json!({ "request": BASE64_STANDARD.encode(pem), "signerName": "kubernetes.io/kubelet-serving",
            "username": format!("system:node:{node}"), "groups": ["system:nodes"], "usages": ["server auth", "digital signature"] })
    }

    #[test]
    fn only_a_nodes_own_name_and_known_addresses_are_approved() {
        let rows = "name,address,state\nw1,10.0.0.1\nw2\nw3\nw4,10.0.0.100\ncp1,10.0.0.101\nold,10.0.0.9,retired\napi\nkubernetes";
        let inventory = Inventory::parse(rows.as_bytes(), "", &[]).unwrap();
        let ip = |last: u8| IpAddr::from([10, 0, 0, last]);
        let api = ApiServer {
            names: vec!["api".into()],
            shared_addresses: vec![ip(100)],
            own_addresses: vec![ip(101), ip(102)],
        };
        let proved = vec![("w2", ip(2)), ("w3", ip(1)), ("w3", ip(100)), ("w3", ip(102))];
        let with_tokens = Known { api: &api, inventory: &inventory, proved, serves_tokens: true };
        assert!(with_tokens.judge(&spec("cp1", &["10.0.0.101"])).is_err());
        let known = Known { serves_tokens: false, ..with_tokens };
        for (node, address) in [("w1", "10.0.0.1"), ("w2", "10.0.0.2"), ("cp1", "10.0.0.101")] {
            assert_eq!(known.judge(&spec(node, &[node, address])), Ok(()));
        }
        for (node, name, expected) in [
            ("w2", "10.0.0.3", "neither in the row"),
            ("w2", "w2.example.net", "not only w2"),
            ("w2", "127.0.0.1", "of the API server"),
            ("w3", "10.0.0.1", "an address of w1"),
            ("w3", "10.0.0.2", "an address of w2"),
            ("w3", "10.0.0.100", "of the API server"),
            ("w3", "::ffff:10.0.0.100", "of the API server"),
            ("w3", "10.0.0.102", "of the API server"),
            ("w4", "10.0.0.100", "of the API server"),
            ("old", "old", "retired"),
            ("w9", "w9", "has no row"),
            ("api", "api", "a name of the API server"),
            ("kubernetes", "kubernetes", "a name of the API server"),
        ] {
            let reason = known.judge(&spec(node, &[name])).unwrap_err();
            assert!(reason.contains(expected), "{node} as {name}: {reason}");
        }
        let good = spec("w1", &["w1"]);
        let twice = BASE64_STANDARD
            .encode(BASE64_STANDARD.decode(good["request"].as_str().unwrap()).unwrap().repeat(2));
        for (field, value) in [
            ("username", json!("system:node:w2")),
            ("groups", json!(["system:bootstrappers"])),
            ("usages", json!(["digital signature", "server auth", "client auth"])),
            ("signerName", json!("kubernetes.io/kube-apiserver-client")),
            ("request", json!(twice)),
        ] {
            let mut altered = good.clone();
            altered[field] = value;
            assert!(known.judge(&altered).is_err(), "{field}");
        }
    }
}
