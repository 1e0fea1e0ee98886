//! What `k3s-config` may hold, and the flags of k3s that fill it.

use super::key::{self, Key};
use super::tree::{self, Map, Node, Value};
use super::{layer, placeholders};
use crate::model::Finding;

pub const KEY: &str = "k3s-config";

/// How a flag of k3s takes its value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Takes {
    Switch,
    One,
    Many,
}

/// The flags that go to `k3s-config`. Those that it refuses are here for the sake of its message.
pub const FLAGS: &[(&str, Takes)] = &[
    ("agent-token", Takes::One),
    ("cloud-provider-name", Takes::One),
    ("cluster-init", Takes::Switch),
    ("data-dir", Takes::One),
    ("default-runtime", Takes::One),
    ("disable-apiserver-lb", Takes::Switch),
    ("disable-default-registry-endpoint", Takes::Switch),
    ("docker", Takes::Switch),
    ("flannel-cni-conf", Takes::One),
    ("flannel-conf", Takes::One),
    ("flannel-iface", Takes::One),
    ("kube-proxy-arg", Takes::Many),
    ("lb-server-port", Takes::One),
    ("node-external-dns", Takes::Many),
    ("node-external-ip", Takes::Many),
    ("node-internal-dns", Takes::Many),
    ("node-name-from-cloud-provider-metadata", Takes::Switch),
    ("pause-image", Takes::One),
    ("prefer-bundled-bin", Takes::Switch),
    ("private-registry", Takes::One),
    ("profile", Takes::One),
    ("protect-kernel-defaults", Takes::Switch),
    ("resolv-conf", Takes::One),
    ("selinux", Takes::Switch),
    ("snapshotter", Takes::One),
    ("tls-san", Takes::Many),
    ("vpn-auth", Takes::One),
    ("vpn-auth-file", Takes::One),
    ("with-node-id", Takes::Switch),
];

/// Keys that only a server has. One that ends in a dash stands for all that start so.
const SERVER_KEYS: &[&str] = &[
    "advertise-address",
    "agent-token",
    "agent-token-file",
    "cluster-",
    "cni",
    "disable",
    "disable-cloud-controller",
    "disable-kube-proxy",
    "disable-network-policy",
    "etcd-",
    "flannel-backend",
    "kube-apiserver-arg",
    "kube-controller-manager-arg",
    "kube-scheduler-arg",
    "secrets-encryption",
    "service-cidr",
    "tls-san",
    "write-kubeconfig-mode",
];

pub fn is_flag(name: &str) -> bool {
    FLAGS.iter().any(|(flag, _)| *flag == name)
}

pub fn is_for_servers(name: &str) -> bool {
    SERVER_KEYS.iter().any(|key| name == *key || (key.ends_with('-') && name.starts_with(key)))
}

/// The key of Muster that does the job of this key of k3s, which has one-letter names for some.
pub fn counterpart(name: &str) -> Option<&'static Key> {
    Key::named(match name {
        "server" | "s" => "server",
        "token" | "t" => "token",
        "node-ip" | "i" => "node-ip",
        "node-label" => "labels",
        "node-taint" => "taints",
        "kubelet-arg" => "kubelet-args",
        "token-file" | "node-name" => name,
        _ => return None,
    })
}

/// Why a key that has no counterpart cannot be passed through.
pub fn objection(name: &str) -> Option<&'static str> {
    Some(match name {
        "cluster-init" => "it founds a cluster, and Muster only joins one; name that one as server",
        _ if name.starts_with("cluster-reset") => {
            "it resets the cluster at every start; run that by hand, on one server"
        }
        _ if name.starts_with("datastore-") => {
            "an empty datastore would found a cluster; Muster joins servers to embedded etcd, through server"
        }
        "data-dir" | "d" => "Muster looks for the node's state in /var/lib/rancher; mount or link it there",
        "with-node-id" => "Muster must know the node's name; use node-name: \"{hostname}-{mac}\"",
        "config" | "c" => "it names another config file; put that file's keys here",
        "rootless" => "Muster starts the system's unit, as root; remove it",
        "disable-agent" => "Muster joins nodes, and a server without an agent is none; use taints",
        _ => return None,
    })
}

pub fn is_secret(name: &str) -> bool {
    let endings = ["token", "password", "secret-key", "access-key", "vpn-auth", "s3-proxy"];
    endings.iter().any(|ending| name.trim_end_matches('+').ends_with(ending))
}

pub fn check_name(name: &str) -> Result<(), String> {
    let bare = name.strip_suffix('+').unwrap_or(name);
    let fits = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if !bare.starts_with(|c: char| c.is_ascii_lowercase()) || !bare.chars().all(fits) {
        return Err(format!("{} is no key of k3s, which are spelt like flannel-iface", key::quotable(name)));
    }
    match (counterpart(bare), objection(bare)) {
        (Some(key), _) => Err(format!("Muster sets {bare} itself; use {}, outside {KEY}", key.name)),
        (_, Some(objection)) => Err(format!("{bare} is refused: {objection}")),
        _ => key::check_not_a_secret(bare),
    }
}

/// A switch, or else text in its own spelling: k3s makes a flag of each value, so `0644` must stay so.
pub fn value(name: &str, node: &Node) -> Result<Node, String> {
    let text = layer::scalar(node).ok_or(format!("{name} takes a value or a list of values; try quotes"))?;
    if !is_secret(name) {
        placeholders::check(&text, false)?;
    }
    let is_listed_switch = FLAGS.contains(&(name, Takes::Switch));
    let is_word = matches!(node.value, Value::Bare(_)) && !text.starts_with(['0', '1']);
    match tree::boolean(&text).filter(|_| is_listed_switch || (is_word && !is_secret(name))) {
        Some(switch) => Ok(Node::new(&node.origin, Value::Bare(switch.to_string()))),
        None => Ok(Node::from_text(&node.origin, text)),
    }
}

/// Values that hold up a join. They leave the settings of a node that works valid, as its name may be the same.
pub fn findings(entries: &Map) -> impl Iterator<Item = Finding> {
    let renames = |(name, node): &(&String, &Node)| match name.as_str() {
        "cloud-provider-name" => node.text() == Some("aws"),
        name => name == "node-name-from-cloud-provider-metadata" && node.text() == Some("true"),
    };
    tree::entries_of(entries, KEY).filter(renames).map(|(name, node)| {
        let fix = "set node-name, and for a cloud controller use the provider external";
        let cause =
            format!("with this {name}, RKE2 takes another name than the one that Muster claims; {fix}");
        Finding { message: node.origin.fault(KEY, cause), is_fatal: true, unless: None }
    })
}

/// Every `k3s-config` in an entry of the settings: itself, or those of its roles.
pub fn maps_in<'a>(key: &Key, node: &'a mut Node) -> Vec<&'a mut Map> {
    match (key.name, node.map_mut()) {
        (KEY, Some(config)) => vec![config],
        ("roles", Some(roles)) => {
            roles.values_mut().filter_map(|role| role.map_mut()?.get_mut(KEY)?.map_mut()).collect()
        }
        _ => Vec::new(),
    }
}
