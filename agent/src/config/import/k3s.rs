//! The `config.yaml` of k3s or RKE2, or one of its drop-ins.

use super::{Found, join_configuration};
use crate::config::k3s::{counterpart, is_flag, is_for_servers, objection};
use crate::config::key::Key;
use crate::config::tree::{self, Map, Node};
use crate::model::{Endpoint, K3sToken, RKE2_SUPERVISOR_PORT};

const RKE2_KEYS: &[&str] = &["profile", "cni", "cloud-provider-name", "ingress-controller"];

fn is_of_k3s(name: &str) -> bool {
    counterpart(name).is_some() || is_for_servers(name) || is_flag(name)
}

/// `None` if this is no such file. Muster's own config shares some keys, but has others too.
pub fn read(root: &Node) -> Option<Found> {
    let map = root.map()?;
    let names = || map.keys().map(|name| name.trim_end_matches('+'));
    let is_ours = |name: &str| Key::named(name).is_some() && name != "container-runtime-endpoint";
    if !names().any(is_of_k3s) || names().any(|name| is_ours(name) && !is_of_k3s(name)) {
        return None;
    }
    let mut found = Found::default();
    let is_rke2 = is_rke2(root, map);
    let product = if is_rke2 { "rke2" } else { "k3s" };
    found.add("distribution", product, &root.origin);
    found.notes.push(format!("Took this for a file of {product}; change distribution if it is not."));
    match names().find(|name| is_for_servers(name)) {
        // Its agents skip such keys, so they prove nothing, and a server joined by mistake is costly.
        Some(key) if is_rke2 => {
            found.notes.push(format!("Only a server uses {key}; for one, add `type: control-plane`."));
        }
        Some(key) => {
            found.add("type", "control-plane", &root.origin);
            found.notes.push(format!("Took this for a server's file, since an agent refuses {key}."));
        }
        None => {}
    }
    for (name, node) in map.iter().filter(|(_, node)| node.text() != Some("")) {
        // As in k3s.
        if name == "token" && text(root, "token-file").is_some() {
            found.notes.push("Left out token, which token-file outranks.".to_owned());
        } else {
            entry(name, node, product, &mut found);
        }
    }
    note_what_is_left_to_do(&mut found);
    Some(found)
}

fn text<'a>(root: &'a Node, key: &str) -> Option<&'a str> {
    root.get(key)?.text().filter(|text| !text.is_empty())
}

fn is_rke2(root: &Node, map: &Map) -> bool {
    let port = text(root, "server").and_then(|server| server.parse::<Endpoint>().ok()).map(|it| it.port());
    port == Some(RKE2_SUPERVISOR_PORT)
        || RKE2_KEYS.iter().any(|key| map.contains_key(*key))
        || root.origin.name.contains("rancher/rke2/")
}

fn entry(name: &str, node: &Node, product: &str, found: &mut Found) {
    let bare = name.trim_end_matches('+');
    let Some(key) = counterpart(bare) else {
        let is_default = node.text().is_some_and(|text| {
            tree::boolean(text) == Some(false)
                || text.trim_end_matches('/') == format!("/var/lib/rancher/{product}")
        });
        match objection(bare) {
            Some(_) if is_default => {}
            Some(why) if bare == "cluster-init" => found.notes.push(format!("Left out {bare}: {why}.")),
            _ => drop(found.k3s_config.insert(name.to_owned(), node.clone())),
        }
        return;
    };
    for item in node.items() {
        let refusal = match (item.text(), key.name) {
            (None, _) => "expected text or a list of texts; try quotes",
            (Some(text), _) if text.contains("${") || text.contains("{{") => {
                "a template's variable is left unfilled; import the file that it renders"
            }
            (Some(text), "kubelet-args") if text.contains('=') => {
                let (name, value) = text.split_once('=').unwrap_or_default();
                join_configuration::argument(name.trim_start_matches('-'), value, item, found);
                continue;
            }
            (Some(_), "node-ip") => {
                found.add(
                    "node-ip",
                    node.items().iter().filter_map(Node::text).collect::<Vec<_>>().join(","),
                    &item.origin,
                );
                continue;
            }
            (Some(_), "server" | "token") if node.items().len() > 1 => "Muster takes one; keep one",
            (Some(text), name) => {
                found.add(name, text, &item.origin);
                continue;
            }
        };
        found.faults.refuse(item, bare, refusal);
    }
}

fn note_what_is_left_to_do(found: &mut Found) {
    let given = |key: &str| found.words.iter().find(|word| word.key.setting == key);
    let token = given("token").filter(|word| word.key.is_secret).map(|word| K3sToken::parse(&word.text));
    let notes = [
        (given("server").is_none(), "The file names no server; add one."),
        (given("token").is_none(), "The file has no token; add token or token-file."),
        (
            matches!(token, Some(Ok(K3sToken { hash: None, .. }))),
            "This token does not pin the cluster's CA. Use its K10 form, or add `trust-on-first-use: true`.",
        ),
    ];
    found.notes.extend(notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| (*note).to_owned()));
}
