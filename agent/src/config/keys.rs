//! The table of keys. Files, flags, variables, kernel arguments, the schema and the tables of
//! docs/config.md all follow from it, so a new key is a row here and a reader in `values`.

use std::path::Path;

use self::Section::{Cluster, More, Node, Only};
use super::named_files;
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

/// Takes a file's text into the draft; `None` is a file that is absent or empty.
type FileReader = fn(&mut Draft, &Path, Option<&str>) -> Result<(), String>;

#[derive(Clone, Copy)]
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
    /// Set where the value names a file that the agent reads.
    pub read_file: Option<FileReader>,
}

/// A key, and what docs/config.md says of it in Markdown.
pub struct Row {
    pub key: Key,
    pub section: Section,
    pub value: &'static str,
    pub default: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Cluster,
    More,
    Node,
    /// For these distributions or nodes alone.
    Only(&'static str),
}

impl Row {
    const fn default(self, default: &'static str) -> Self {
        Self { default, ..self }
    }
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
        read_file: None,
    }
}

/// A key that names a file with the value of another.
const fn file(name: &'static str, setting: &'static str, read: FileReader, help: &'static str) -> Key {
    Key { read_file: Some(read), ..key(name, Shape::Text, values::later, help).form_of(setting).path() }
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

    const fn doc(self, section: Section, value: &'static str) -> Row {
        // The table is a constant, so this fails the build.
        assert!(
            matches!(self.name.as_bytes(), [.., b'-', b'f', b'i', b'l', b'e']) == self.read_file.is_some(),
            "a key that ends in -file is made by `file`, with its reader",
        );
        Row { key: self, section, value, default: "" }
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        KEYS.iter().find(|key| key.name == name)
    }

    /// Whether the agent reads the file that this names.
    pub fn names_a_file(&self) -> bool {
        self.read_file.is_some()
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
pub const ROWS: &[Row] = &[
    key("version", Shape::Text, values::version, "The version of the document's format: 1")
        .doc(Cluster, "`1`. Only in documents").default("1"),
    key("distribution", Shape::Choice(&["kubeadm", "talos", "k3s", "rke2"]), values::distribution,
        "The kind of cluster; detected when absent")
        .doc(Cluster, "`kubeadm`, `talos`, [`k3s` or `rke2`](k3s.md)")
        .default("`k3s` or `rke2` if its unit is installed, else `kubeadm`"),
    key("server", WORDS, values::server, "An API server, as a URL, host or host:port")
        .doc(Cluster, "One or more API servers, best first: a URL, `host:port`, or a host, which means port \
            6443").default("discovered"),
    key("ca-cert-hash", COMMAS, values::ca_cert_hash, "A pin of the cluster's CA: sha256:...")
        .form_of("ca").alias(&["discovery-token-ca-cert-hash"])
        .doc(Cluster, "One or more pins of the cluster's CA, as `kubeadm token create --print-join-command` \
            prints them"),
    key("ca", Shape::Text, values::ca, "The cluster's CA, as PEM")
        .doc(Cluster, "That CA instead, as PEM or base64 of PEM"),
    file("ca-file", "ca", named_files::ca, "A file with the cluster's CA")
        .doc(Cluster, "A file with that CA instead"),
    key("trust-on-first-use", Shape::Switch, values::first_use, "With no pin or CA, accept the first CA seen")
        .alias(&["discovery-token-unsafe-skip-ca-verification"])
        .doc(Cluster, "With none of those three, accept the first CA seen and keep to it until `reset`")
        .default("`false`"),
    key("token", Shape::Text, values::token, "A bootstrap token, or any token of k3s or RKE2")
        .secret().alias(&["discovery-token", "tls-bootstrap-token"])
        .doc(Cluster, "A bootstrap token; for k3s and RKE2 also a `K10` token or a password. A joined node \
            needs none until it must be repaired"),
    file("token-file", "token", named_files::token, "A file with the token, waited for")
        .doc(Cluster, "A file with the token instead. One that is absent or empty is waited for"),
    key("config-url", Shape::Text, values::config_url, "An HTTPS URL with more settings").filled()
        .doc(More, "An HTTPS URL with [more of this document](#fetching-a-document)"),
    key("config-ca-cert-hash", COMMAS, values::config_pin, "A pin of the config server's certificate or CA")
        .form_of("config-ca")
        .doc(More, "One or more pins of that server's own key, or of a CA in the chain that it sends"),
    file("config-ca-file", "config-ca", named_files::config_ca, "A file with the config server's CA")
        .doc(More, "A file with that server's CA or certificate instead"),
    key("config-key", Shape::Text, values::config_key, "Sent to the config server as a Bearer token").secret()
        .doc(More, "Sent to that server as a Bearer token"),
    file("config-key-file", "config-key", named_files::config_key, "A file with that key, waited for")
        .doc(More, "A file with that key instead. One that is absent or empty is waited for"),
    key("role", Shape::Text, values::role_name, "The entry of roles to use, instead of the first that matches")
        .doc(More, "The entry of `roles` to use, instead of the first whose `match` fits"),
    key("roles", Shape::Roles, values::later, "Settings by kind of machine, as a YAML or JSON map")
        .doc(More, "A map from a name to a [role](#roles)"),
    key("type", Shape::Choice(&["worker", "control-plane"]), values::node_type, "The kind of node").per_role()
        .doc(Node, "`worker` or `control-plane`, which is a server to k3s and RKE2. Talos has workers only")
        .default("`worker`"),
    key("labels", Shape::Labels, values::label, "Node labels: key=value")
        .per_role().filled().alias(&["node-label", "node-labels"])
        .doc(Node, "A map, or a list of `key=value`. Labels that a kubelet may not give itself, such as \
            `node-role.kubernetes.io/*`, are refused"),
    key("taints", WORDS, values::taint, "Node taints: key=value:Effect")
        .per_role().filled().alias(&["node-taint"])
        .doc(Node, "A list of `key=value:Effect` or `key:Effect`"),
    key("kubelet-args", BLANKS, values::kubelet_arg, "Kubelet arguments: name=value")
        .per_role().filled().alias(&["kubelet-arg"])
        .doc(Node, "A list of `name=value`, or a map. No value may hold a blank, a quote, `$` or `\\`"),
    key("kubelet-config", Shape::Tree, values::later, "Kubelet config over the cluster's, as a YAML or JSON map")
        .per_role().filled()
        .doc(Node, "Fields of a KubeletConfiguration, laid over the cluster's"),
    key("node-name", Shape::Text, values::node_name, "The node's name, instead of the hostname")
        .per_role().filled()
        .doc(Node, "At most 63 characters; lower-cased. A host still called `localhost` waits for a name")
        .default("the hostname"),
    key("node-ip", Shape::Text, values::node_ip, "The node's address, or its subnet or interface, waited for")
        .per_role()
        .doc(Node, "An address, a subnet or an interface, waited for")
        .default("the source of the route to the server, never the VIP"),
    key("wait-for-files", COMMAS, values::awaited_file, "Files that must exist before the node joins")
        .per_role().path()
        .doc(Node, "Paths that must exist before the node joins, for a site's own set-up"),
    key("container-runtime-endpoint", Shape::Text, values::runtime, "The runtime's socket; detected when absent")
        .per_role().alias(&["cri-socket"])
        .doc(Node, "The runtime's socket").default("detected"),
    key("reset", Shape::Choice(&["auto", "always", "never"]), values::reset, "When old state may be cleared")
        .doc(Cluster, "`auto` clears state that no cluster accepts. `always` also leaves a working cluster \
            for this one. `never` only reports").default("`auto`"),
    key("take-name-after", Shape::Text, values::take_name_after, "How long a silent node keeps its name: 5m, never")
        .doc(Cluster, "How long another machine's Node must be silent before its name is taken: from `30s`, \
            or `never`").default("`5m`"),
    key("remove-labels-after", Shape::Text, values::remove_labels_after, "How long the settings must lack a label before it goes")
        .doc(Cluster, "How long whole settings must lack a label before it is [taken off the Node](repairs.md#labels): \
            from `30s`").default("`5m`"),
    key("ignore-checks", WORDS, values::ignored_check, "Host checks that may fail, or all")
        .per_role().alias(&["ignore-preflight-errors"])
        .doc(Node, "Names of `doctor`'s host checks whose failure does not hold up a join, or `all`. \
            `runtime` cannot be ignored. An unknown name fails `config validate`, and is a warning on a node"),
    key("status-listen", Shape::Text, values::status_listen, "Where the service answers with its status: 0.0.0.0:9440")
        .per_role()
        .doc(Node, "Where the service answers with its status over HTTP: `10.0.0.5:9440`, `[::]:9440`, or a \
            port, which means every IPv4 address").default("off"),
    key("report-url", Shape::Text, values::report_url, "An HTTPS URL to which the service posts its status")
        .doc(More, "An HTTPS URL to which the service [posts its status](serve.md#reports). The config \
            service names itself here"),
    key("k3s-config", Shape::Tree, values::later, "Keys for k3s or RKE2, passed through, as a YAML or JSON map")
        .per_role().filled()
        .doc(Only("k3s, RKE2"), "Keys of their `config.yaml`, passed through: each a value or a list of \
            values"),
    key("node-password-seed", Shape::Text, values::password_seed, "Derives the k3s or RKE2 node password from the name")
        .secret()
        .doc(Only("k3s, RKE2"), "At least 16 characters. The node password is derived from it and the name, \
            so that a replaced machine is let back in").default("a random password"),
    file("node-password-seed-file", "node-password-seed", named_files::node_password_seed, "A file with that seed, waited for")
        .doc(Only("k3s, RKE2"), "A file with that seed instead. One that is absent or empty is waited for"),
    key("cluster-dns", WORDS, values::cluster_dns, "On Talos, an address of the cluster's DNS service")
        .doc(Only("Talos"), "One or more addresses of the cluster's DNS service").default("`10.96.0.10`"),
    key("cluster-domain", Shape::Text, values::cluster_domain, "On Talos, the cluster's DNS domain")
        .doc(Only("Talos"), "The cluster's DNS domain").default("`cluster.local`"),
    key("local-balancer", Shape::Switch, values::local_balancer, "Reach the API through a balancer on this worker")
        .per_role()
        .doc(Only("kubeadm and Talos workers"), "Whether the kubelet reaches the API through a balancer on \
            `127.0.0.1:7445`").default("`true` on Talos, else `false`"),
    key("certificate-key", Shape::Text, values::certificate_key, "The key to the certificates that kubeadm uploaded")
        .secret()
        .doc(Only("kubeadm control planes"), "The 64 hex digits that `kubeadm init phase upload-certs \
            --upload-certs` prints"),
    file("certificate-key-file", "certificate-key", named_files::certificate_key, "A file with that key, waited for")
        .doc(Only("kubeadm control planes"), "A file with that key instead. A control-plane node waits for \
            one that is absent or empty"),
    key("replace-etcd-member", Shape::Switch, values::replace_member, "Remove this host's own dead etcd member to rejoin")
        .per_role()
        .doc(Only("kubeadm control planes"), "Whether a re-imaged host may remove its own dead etcd member")
        .default("`false`"),
];

/// The rows without their text for the docs, which so stays out of the binary.
pub static KEYS: &[Key] = &{
    let (mut keys, mut index) = ([ROWS[0].key; ROWS.len()], 0);
    while index < keys.len() {
        keys[index] = ROWS[index].key;
        index += 1;
    }
    keys
};

/// Refuses a secret that was indented into a map that is passed on, where it would be shown and saved.
pub fn check_not_a_secret(name: &str) -> Result<(), String> {
    match Key::named(name) {
        Some(key) if key.is_secret => Err(format!("{name} is Muster's own; move it to the top level")),
        _ => Ok(()),
    }
}

/// Whether the value of this key, ours or one that is passed through to k3s, is a secret.
pub fn holds_secret(name: &str) -> bool {
    Key::named(name).map_or_else(|| super::k3s::is_secret(name), |key| key.is_secret)
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "with its reader")]
    fn a_file_key_without_a_reader_makes_no_row() {
        key("new-file", Shape::Text, values::later, "").path().doc(Cluster, "");
    }
}
