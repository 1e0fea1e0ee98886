//! The table of keys. Files, flags, variables, kernel arguments and the schema all follow from it,
//! so a new key is a row here and a reader in `values`.

use super::values::{self, Draft};

/// How a value is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Text,
    /// Text that is one of these words.
    Choice(&'static [&'static str]),
    Switch,
    /// One text or a list. A text is split at these characters.
    List(&'static [char]),
    /// A map of texts, or `key=value` texts.
    Labels,
    /// A map that is passed on.
    Tree,
    Roles,
}

/// Takes one text, list entry or `key=value` pair into the draft. No error quotes a secret.
type Reader = fn(&mut Draft, &str) -> Result<(), String>;

pub struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub read: Reader,
    pub help: &'static str,
    /// Keys that are forms of one setting share this, and replace each other.
    pub setting: &'static str,
    /// Other names of the flag, from kubeadm and k3s.
    pub aliases: &'static [&'static str],
    pub in_roles: bool,
    pub has_placeholders: bool,
    pub is_secret: bool,
    pub is_path: bool,
}

const fn key(name: &'static str, shape: Shape, read: Reader, help: &'static str) -> Key {
    Key {
        name,
        shape,
        read,
        help,
        setting: name,
        aliases: &[],
        in_roles: false,
        has_placeholders: false,
        is_secret: false,
        is_path: false,
    }
}

impl Key {
    const fn form_of(self, setting: &'static str) -> Self {
        Self { setting, ..self }
    }

    const fn alias(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    const fn per_role(self) -> Self {
        Self { in_roles: true, ..self }
    }

    const fn filled(self) -> Self {
        Self { has_placeholders: true, ..self }
    }

    const fn secret(self) -> Self {
        Self { is_secret: true, ..self }
    }

    const fn path(self) -> Self {
        Self { is_path: true, ..self }
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        KEYS.iter().find(|key| key.name == name)
    }

    /// Whether the agent reads the file that this names.
    pub fn names_a_file(&self) -> bool {
        self.name.ends_with("-file")
    }

    /// A server chooses neither which server is trusted nor which of the host's files are read,
    /// and never holds the key to the control plane's certificates.
    pub fn may_be_fetched(&self) -> bool {
        !self.name.starts_with("config-") && !self.names_a_file() && self.name != "certificate-key"
    }
}

const WORDS: Shape = Shape::List(&[',', ' ', '\t', '\n']);
/// For entries that may hold spaces.
const COMMAS: Shape = Shape::List(&[',', '\n']);
/// For entries that may hold commas.
const BLANKS: Shape = Shape::List(&[' ', '\t', '\n']);

#[rustfmt::skip]
pub static KEYS: &[Key] = &[
    key("version", Shape::Text, values::version, "The version of the document's format: 1"),
    key("distribution", Shape::Choice(&["kubeadm", "talos", "k3s", "rke2"]), values::distribution,
        "The kind of cluster; detected when absent"),
    key("server", WORDS, values::server, "An API server, as a URL, host or host:port"),
    key("ca-cert-hash", COMMAS, values::ca_cert_hash, "A pin of the cluster's CA: sha256:...")
        .form_of("ca").alias(&["discovery-token-ca-cert-hash"]),
    key("ca", Shape::Text, values::ca, "The cluster's CA, as PEM"),
    key("ca-file", Shape::Text, values::later, "A file with the cluster's CA").form_of("ca").path(),
    key("trust-on-first-use", Shape::Switch, values::first_use, "With no pin or CA, accept the first CA seen")
        .alias(&["discovery-token-unsafe-skip-ca-verification"]),
    key("token", Shape::Text, values::token, "A bootstrap token, or any token of k3s or RKE2")
        .secret().alias(&["discovery-token", "tls-bootstrap-token"]),
    key("token-file", Shape::Text, values::later, "A file with the token, waited for").form_of("token").path(),
    key("config-url", Shape::Text, values::config_url, "An HTTPS URL with more settings").filled(),
    key("config-ca-cert-hash", COMMAS, values::config_pin, "A pin of the config server's certificate or CA")
        .form_of("config-ca"),
    key("config-ca-file", Shape::Text, values::later, "A file with the config server's CA")
        .form_of("config-ca").path(),
    key("config-key", Shape::Text, values::config_key, "Sent to the config server as a Bearer token").secret(),
    key("config-key-file", Shape::Text, values::later, "A file with that key, waited for")
        .form_of("config-key").path(),
    key("role", Shape::Text, values::role_name, "The entry of roles to use, instead of the first that matches"),
    key("roles", Shape::Roles, values::later, "Settings by kind of machine, as a YAML or JSON map"),
    key("type", Shape::Choice(&["worker", "control-plane"]), values::node_type, "The kind of node").per_role(),
    key("labels", Shape::Labels, values::label, "Node labels: key=value")
        .per_role().filled().alias(&["node-label", "node-labels"]),
    key("taints", WORDS, values::taint, "Node taints: key=value:Effect")
        .per_role().filled().alias(&["node-taint"]),
    key("kubelet-args", BLANKS, values::kubelet_arg, "Kubelet arguments: name=value")
        .per_role().filled().alias(&["kubelet-arg"]),
    key("kubelet-config", Shape::Tree, values::later, "Kubelet config over the cluster's, as a YAML or JSON map")
        .per_role().filled(),
    key("node-name", Shape::Text, values::node_name, "The node's name, instead of the hostname")
        .per_role().filled(),
    key("node-ip", Shape::Text, values::node_ip, "The node's address, or its subnet or interface, waited for")
        .per_role(),
    key("wait-for-files", COMMAS, values::awaited_file, "Files that must exist before the node joins")
        .per_role().path(),
    key("container-runtime-endpoint", Shape::Text, values::runtime, "The runtime's socket; detected when absent")
        .per_role().alias(&["cri-socket"]),
    key("reset", Shape::Choice(&["auto", "always", "never"]), values::reset, "When old state may be cleared"),
    key("take-name-after", Shape::Text, values::take_name_after, "How long a silent node keeps its name: 5m, never"),
    key("ignore-checks", WORDS, values::ignored_check, "Host checks that may fail, or all")
        .per_role().alias(&["ignore-preflight-errors"]),
    key("status-listen", Shape::Text, values::status_listen, "Where the service answers with its status: 0.0.0.0:9440")
        .per_role(),
    key("report-url", Shape::Text, values::report_url, "An HTTPS URL to which the service posts its status"),
    key("k3s-config", Shape::Tree, values::later, "Keys for k3s or RKE2, passed through, as a YAML or JSON map")
        .per_role().filled(),
    key("node-password-seed", Shape::Text, values::password_seed, "Derives the k3s or RKE2 node password from the name")
        .secret(),
    key("node-password-seed-file", Shape::Text, values::later, "A file with that seed, waited for")
        .form_of("node-password-seed").path(),
    key("cluster-dns", WORDS, values::cluster_dns, "On Talos, an address of the cluster's DNS service"),
    key("cluster-domain", Shape::Text, values::cluster_domain, "On Talos, the cluster's DNS domain"),
    key("local-balancer", Shape::Switch, values::local_balancer, "Reach the API through a balancer on this worker")
        .per_role(),
    key("certificate-key", Shape::Text, values::certificate_key, "The key to the certificates that kubeadm uploaded")
        .secret(),
    key("certificate-key-file", Shape::Text, values::later, "A file with that key, waited for")
        .form_of("certificate-key").path(),
    key("replace-etcd-member", Shape::Switch, values::replace_member, "Remove this host's own dead etcd member to rejoin")
        .per_role(),
];

/// The known name that `name` is most likely a slip for.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let bare = |text: &str| text.to_lowercase().replace(['-', '_'], "").chars().take(64).collect::<String>();
    let name = bare(name);
    let scored = known.into_iter().map(|known| (strsim::jaro_winkler(&name, &bare(known)), known));
    scored.filter(|(score, _)| *score > 0.87).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, known)| known)
}

/// The key that an unknown name most likely means.
pub fn suggest(name: &str) -> Option<&'static str> {
    let names = |key: &'static Key| key.aliases.iter().copied().chain([key.name]);
    let near = nearest(name, KEYS.iter().flat_map(names))?;
    KEYS.iter().find(|key| names(key).any(|name| name == near)).map(|key| key.name)
}

/// The start of an unknown name. What follows an odd character may be a value, and so a secret.
pub fn quotable(name: &str) -> String {
    let start: String =
        name.chars().take_while(|c| c.is_alphanumeric() || "-_".contains(*c)).take(32).collect();
    if start.len() == name.len() { start } else { start + "..." }
}
