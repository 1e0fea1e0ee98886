//! The one definition of each key. Its flag, variable, kernel argument, schema and row in
//! docs/config.md all follow from it: see docs/extending.md.

use std::path::PathBuf;

use super::key::IfAbsent::{Note, Refuse, WaitIf};
use super::key::Section::{Cluster, More, Node};
use super::key::Shape::{self, Choice, Labels, Roles, Switch, Text, Tree};
use super::key::{Row, Scope, key};
use super::{maps, values};
use crate::model::Distribution::{K3s, Kubeadm, Rke2, Talos};
use crate::model::{Need, NodeType, ResetPolicy, StateDisk, Token};

/// A key's shape, and a reader that sets (`=`) or extends (`+=`) a field of the draft with what a
/// parser makes of the text.
macro_rules! read {
    ($shape:expr, $($field:ident).+ = $parse:expr) => {
        ($shape, |draft, text| $parse(text).map(|value| draft.$($field).+ = value.into()))
    };
    ($shape:expr, $($field:ident).+ += $parse:expr) => {
        ($shape, |draft, text| $parse(text).map(|value| draft.$($field).+.extend([value])))
    };
}

/// The same for one of some words, in any letter case. Those after a `|` are not advertised.
macro_rules! choice {
    ($($field:ident).+: $($word:literal $(| $synonym:literal)* => $value:expr),+) => {
        read!(Choice(&[$($word),+]), $($field).+ = |text: &str| match text.to_lowercase().as_str() {
            $($word $(| $synonym)* => Ok($value),)+
            _ => Err(values::write_one_of(&[$($word),+])),
        })
    };
}

pub const WORD_BREAKS: &[char] = &[',', ' ', '\t', '\n'];
const WORDS: Shape = Shape::List(WORD_BREAKS);
/// For entries that may hold spaces.
const COMMAS: Shape = Shape::List(&[',', '\n']);
/// For entries that may hold commas.
const BLANKS: Shape = Shape::List(&[' ', '\t', '\n']);

const RANCHER: &Scope =
    &Scope { name: "k3s and RKE2", distributions: &[K3s, Rke2], fix: "remove it, or set distribution" };
const TALOS: &Scope = &Scope {
    name: "Talos",
    distributions: &[Talos],
    fix: "remove it, or for a server of k3s or RKE2 give it in k3s-config",
};
const BALANCED: &Scope = &Scope {
    name: "kubeadm and Talos workers",
    distributions: &[Kubeadm, Talos],
    fix: "remove it, as k3s and RKE2 have their own",
};
const KUBEADM: &Scope =
    &Scope { name: "kubeadm and Talos", distributions: &[Kubeadm, Talos], fix: "remove it" };
const CONTROL_PLANES: &Scope =
    &Scope { name: "kubeadm control planes", distributions: &[Kubeadm, Talos], fix: "remove it" };

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    key("version", (Text, |_, text| values::version(text)), "The version of the document's format: 1")
        .doc(Cluster, "`1`. Only in documents").default("1"),
    key("distribution",
        choice!(settings.distribution: "kubeadm" => Kubeadm, "talos" => Talos, "k3s" => K3s, "rke2" => Rke2),
        "The kind of cluster; detected when absent")
        .doc(Cluster, "`kubeadm`, `talos`, [`k3s` or `rke2`](k3s.md)")
        .default("`k3s` or `rke2` if its unit is installed, else `kubeadm`"),
    key("server", (WORDS, values::add_server), "An API server, as a URL, host or host:port").common().short('s')
        .doc(Cluster, "One or more API servers, best first: a URL, `host:port`, or a host, which means port \
            6443").default("discovered"),
    key("ca-cert-hash", (COMMAS, values::add_pins), "A pin of the cluster's CA: sha256:...")
        .common().form_of("ca").alias(&["discovery-token-ca-cert-hash"])
        .doc(Cluster, "One or more pins of the cluster's CA, as `kubeadm token create --print-join-command` \
            prints them"),
    key("ca", read!(Text, settings.trust = values::ca), "The cluster's CA, as PEM")
        .doc(Cluster, "That CA instead, as PEM or base64 of PEM"),
    key("ca-file", read!(Text, settings.trust = values::ca), "A file with the cluster's CA")
        .file_of("ca", Refuse).doc(Cluster, "A file with that CA instead"),
    key("trust-on-first-use", (Switch, values::set_first_use), "With no pin or CA, accept the first CA seen")
        .alias(&["discovery-token-unsafe-skip-ca-verification"])
        .doc(Cluster, "With none of those three, accept the first CA seen and keep to it until `reset`")
        .default("`false`"),
    key("token", read!(Text, settings.token = values::token), "A bootstrap token, or any token of k3s or RKE2")
        .common().secret().short('t').alias(&["discovery-token", "tls-bootstrap-token"])
        .doc(Cluster, "A bootstrap token; for k3s and RKE2 also a `K10` token or a password. A joined node \
            needs none until it must be repaired"),
    key("token-file", read!(Text, settings.token = values::token_in_file), "A file with the token, waited for")
        .common().file_of("token", Note(|draft, path| draft.settings.token = Token::Awaited(path.into())))
        .doc(Cluster, "A file with the token instead. One that is absent or empty is waited for"),
    key("config-url", read!(Text, remote.url = values::config_url), "An HTTPS URL with more settings").filled()
        .doc(More, "An HTTPS URL with [more of this document](#fetching-a-document)"),
    key("config-ca-cert-hash", (COMMAS, |draft, text| values::pins(text).map(|it| draft.remote.pins.extend(it))),
        "A pin of the config server's certificate or CA").form_of("config-ca")
        .doc(More, "One or more pins of that server's own key, or of a CA in the chain that it sends"),
    key("config-ca-file", read!(Text, remote.ca = values::certificates), "A file with the config server's CA")
        .file_of("config-ca", Refuse).doc(More, "A file with that server's CA or certificate instead"),
    key("config-key", read!(Text, remote.key = values::config_key), "Sent to the config server as a Bearer token")
        .secret().under(More),
    // Quotes stay: the service reads its own file of keys so too.
    key("config-key-file", read!(Text, remote.key = values::config_key), "A file with that key, waited for")
        .file_of("config-key", Note(|draft, path| draft.remote.awaited_key = Some(path.into())))
        .doc(More, "A file with that key instead. One that is absent or empty is waited for"),
    key("tpm-device", read!(Text, remote.key_place = values::tpm_device),
        "The TPM's device or socket, or none for a key on the disk").host_only().since("0.2.0")
        .doc(More, "The device or socket of the TPM that [proves the machine's identity](identity.md), waited for; \
            or `none`, for a key on the disk").default("`/dev/tpmrm0` if it is there, else `none`"),
    key("role", (Text, |_, text| values::role_name(text)),
        "The entry of `roles` to use, instead of the first whose `match` fits").under(More),
    key("roles", (Roles, |_, _| Ok(())), "Settings by kind of machine, as a YAML or JSON map")
        .doc(More, "A map from a name to a [role](#roles)"),
    key("type", choice!(settings.node_type: "worker" | "agent" => NodeType::Worker,
        "control-plane" | "controlplane" | "server" => NodeType::ControlPlane), "The kind of node")
        .doc(Node, "`worker` or `control-plane`, which is a server to k3s and RKE2. Talos has workers only")
        .default("`worker`"),
    key("labels", read!(Labels, settings.labels += values::label), "Node labels: key=value")
        .common().filled().alias(&["node-label", "node-labels"])
        .doc(Node, "A map, or a list of `key=value`. Labels that a kubelet may not give itself, such as \
            `node-role.kubernetes.io/*`, are refused, unless [the config service sets them](identity.md#give-nodes-their-roles)"),
    key("taints", (WORDS, values::add_taint), "Node taints: key=value:Effect")
        .common().filled().or_object(values::taint_object).alias(&["node-taint"])
        .doc(Node, "A list of `key=value:Effect` or `key:Effect`"),
    key("kubelet-args", read!(BLANKS, settings.kubelet_args += values::argument), "Kubelet arguments: name=value")
        .filled().or_map().or_object(values::argument_object).alias(&["kubelet-arg"])
        .doc(Node, "A list of `name=value`, or a map. No value may hold a blank, a quote, `$` or `\\`"),
    key("kubelet-config", read!(Tree, settings.kubelet_config = values::kubelet_config),
        "Kubelet config over the cluster's, as a YAML or JSON map").filled()
        .doc(Node, "Fields of a KubeletConfiguration, laid over the cluster's"),
    key("node-name", read!(Text, settings.node_name = values::node_name),
        "The node's name, instead of the hostname").common().filled()
        .doc(Node, "At most 63 characters; lower-cased. A host still called `localhost` waits for a name")
        .default("the hostname"),
    key("set-hostname", read!(Switch, settings.set_hostname = values::switch), "Give the host its node's name")
        .since("0.2.0").doc(Node, "Whether the host takes its node's name, in the kernel and in `/etc/hostname`. \
            A role that matches by hostname then sees that name").default("`false`"),
    key("node-ip", read!(Text, settings.node_ip = values::node_ip),
        "The node's address, subnet or interface, or one of each family; or none").short('i').or_list()
        .alias(&["apiserver-advertise-address"])
        .doc(Node, "An address, a subnet or an interface, waited for; [one of each family, or `none`](sites.md#addresses)")
        .default("for each of the cluster's families, an address on the way to the server; never the VIP"),
    key("wait-for-files", read!(COMMAS, settings.wait_for_files += values::any),
        "Paths that must exist before the node joins, for a site's own set-up").path().under(Node),
    key("state-disk", read!(Text, settings.state_disk = str::parse::<StateDisk>),
        "The disk for images and the node's state: blank, or a path under /dev/disk/by-id").host_only().since("0.2.0")
        .doc(Node, "[The disk](pxe.md#keep-state-on-a-disk) for images and the node's state: `blank`, or a path under \
            `/dev/disk/by-id`. It is read at boot, and never from `config-url`").default("none is touched"),
    key("container-runtime-endpoint", read!(Text, settings.runtime_socket = values::socket),
        "The runtime's socket; detected when absent").alias(&["cri-socket"]).under(Node),
    key("reset", choice!(settings.reset: "auto" => ResetPolicy::Auto, "always" => ResetPolicy::Always,
        "never" => ResetPolicy::Never), "When old state may be cleared")
        .doc(Cluster, "`auto` clears state that no cluster accepts. `always` also leaves a working cluster \
            for this one. `never` only reports").default("`auto`"),
    key("take-name-after", read!(Text, settings.take_name_after = values::wait_or_never),
        "How long a silent node keeps its name: 5m, never")
        .doc(Cluster, "How long another machine's Node must be silent before its name is taken: from `30s`, \
            or `never`").default("`5m`"),
    key("remove-labels-after", read!(Text, settings.remove_labels_after = values::wait),
        "How long the settings must lack a label before it goes").since("0.2.0")
        .doc(Cluster, "How long whole settings must lack a label before it is \
            [taken off the Node](repairs.md#labels): from `30s`").default("`5m`"),
    key("ignore-checks", read!(WORDS, settings.ignore_checks += values::check_name),
        "Host checks that may fail, or all").alias(&["ignore-preflight-errors"])
        .doc(Node, "Names of `doctor`'s host checks whose failure does not hold up a join, or `all`. \
            `runtime` cannot be ignored. kubeadm's `Swap`, `Port-10250`, `Port-2379`, `Port-2380`, \
            `KubeletVersion`, `KubernetesVersion` and `SystemVerification` stand for ours, and its others have no effect. An unknown name fails `config validate`, and is a warning on a node"),
    key("status-listen", read!(Text, settings.status_listen = values::status_address),
        "Where the service answers with its status: 0.0.0.0:9440")
        .doc(Node, "Where the service answers with its status over HTTP: `10.0.0.5:9440`, `[::]:9440`, or a \
            port, which means every IPv4 address").default("off"),
    key("report-url", read!(Text, remote.report_url = values::report_url),
        "An HTTPS URL to which the service posts its status")
        .doc(More, "An HTTPS URL to which the service [posts its status](serve.md#reports). The config \
            service names itself here"),
    key("rollout-url", read!(Text, remote.rollout_url = values::report_url),
        "An HTTPS URL at which the service asks for its turn to apply changes").since("0.2.0")
        .doc(More, "An HTTPS URL at which the service asks for [its turn](operations.md#roll-a-change-out). The \
            config service names itself here"),
    key("certificate-url", read!(Text, remote.certificate_url = values::report_url),
        "Where a machine that has proved its identity gets its certificate").since("0.2.0")
        .doc(More, "Where a machine with no token [gets its certificate](identity.md), on the server of `config-url`. \
            The config service names itself here"),
    key("apply-changes", choice!(settings.apply_changes: "never" => None, "restart" => Some(Need::Restart),
        "drain" => Some(Need::Drain)), "The most that the service does by itself for a changed setting")
        .since("0.2.0")
        .doc(Node, "`never`, `restart` or `drain`: the most that the service does by itself to \
            [change a setting](operations.md#change-a-setting)").default("`never`"),
    key("drain-timeout", read!(Text, settings.drain_timeout = values::wait), "When a drain is given up")
        .since("0.2.0").doc(Node, "When a drain is given up: from `30s`").default("`10m`"),
    key("ready-when", read!(Tree, settings.ready_when = maps::ready_when),
        "Files and units that each boot must bring before new pods may come").since("0.2.0")
        .doc(Node, "`files` and `units` that each boot must bring [before new pods may come](operations.md#hold-pods-back-at-each-boot)"),
    key("registry-mirrors", read!(Tree, settings.registry_mirrors = maps::mirrors),
        "A map from a registry to the URLs of its mirrors").since("0.2.0")
        .doc(Node, "A map from a registry to the URLs of [its mirrors](operations.md#use-a-mirror-or-a-proxy)"),
    key("proxy", read!(Tree, settings.proxy = maps::proxy), "The runtime's proxy: a URL, or http, https and no-proxy")
        .since("0.2.0")
        .doc(Node, "[The runtime's proxy](operations.md#use-a-mirror-or-a-proxy): a URL, or a map with `http`, `https` and `no-proxy`"),
    key("k3s-config", read!(Tree, settings.k3s_config = values::k3s_config),
        "Keys for k3s or RKE2, passed through, as a YAML or JSON map").per_role().filled()
        .doc_for(RANCHER, "Keys of their `config.yaml`, passed through: each a value or a list of values"),
    key("node-password-seed", read!(Text, settings.node_password_seed = values::seed),
        "Derives the k3s or RKE2 node password from the name").secret()
        .doc_for(RANCHER, "At least 16 characters. The node password is derived from it and the name, \
            so that a replaced machine is let back in").default("a random password"),
    key("node-password-seed-file", read!(Text, settings.node_password_seed = values::seed_in_file),
        "A file with that seed, waited for").file_of("node-password-seed", WaitIf(|_| true))
        .doc_for(RANCHER, "A file with that seed instead. One that is absent or empty is waited for"),
    key("renew-certificates", read!(Switch, settings.renew_certificates = values::switch),
        "Restart k3s or RKE2 when its certificates near their end").per_role().since("0.2.0")
        .doc_for(RANCHER, "Whether the unit is restarted [when its certificates near their end](k3s.md#certificates)")
        .default("`false`"),
    key("cluster-dns", read!(WORDS, settings.cluster_dns += values::dns_address),
        "On Talos, an address of the cluster's DNS service")
        .doc_for(TALOS, "One or more addresses of the cluster's DNS service").default("`10.96.0.10`"),
    key("cluster-domain", read!(Text, settings.cluster_domain = values::domain),
        "On Talos, the cluster's DNS domain")
        .doc_for(TALOS, "The cluster's DNS domain").default("`cluster.local`"),
    // `resolve` reads these two, since each may lead to more files.
    key("discovery-file", (Text, |_, _| Ok(())), "A kubeconfig with the server and CA, by path or HTTPS URL")
        .file_of("ca", WaitIf(|_| true)).since("0.2.0")
        .doc_for(KUBEADM, "[A kubeconfig](sites.md#join-with-kubeadms-own-input) in place of `server` and `ca`, by path \
            or HTTPS URL. One that is absent or empty is waited for"),
    key("patches", read!(Text, settings.patches = values::any::<PathBuf>), "A directory of kubeadm's patches")
        .path().host_only().per_role().since("0.2.0")
        .doc_for(KUBEADM, "A directory of [kubeadm's patches](sites.md#join-with-kubeadms-own-input), waited for"),
    key("local-balancer", read!(Switch, settings.local_balancer = values::switch),
        "Reach the API through a balancer on this worker").per_role()
        .doc_for(BALANCED, "Whether the kubelet reaches the API through a balancer on `127.0.0.1`")
        .default("`true` on Talos, and where kube-proxy expects one"),
    key("local-balancer-port", read!(Text, settings.local_balancer_port = values::port), "That balancer's port")
        .per_role().since("0.2.0")
        .doc_for(BALANCED, "That balancer's port. It implies `local-balancer`").default("kube-proxy's, else `7445`"),
    key("certificate-key", read!(Text, settings.certificate_key = values::certificate_key),
        "The key to the certificates that kubeadm uploaded").secret().host_only()
        .doc_for(CONTROL_PLANES, "The 64 hex digits that `kubeadm init phase upload-certs --upload-certs` prints"),
    key("certificate-key-file", read!(Text, settings.certificate_key = values::certificate_key_in_file),
        "A file with that key, waited for")
        .file_of("certificate-key", WaitIf(|settings| settings.node_type == NodeType::ControlPlane))
        .doc_for(CONTROL_PLANES, "A file with that key instead. A control-plane node waits for one that is \
            absent or empty"),
    key("apiserver-address", read!(Text, settings.api_address = values::address), "The address of this node's API server")
        .per_role().since("0.2.0")
        .doc_for(CONTROL_PLANES, "The address of this node's API server and etcd member").default("the node's"),
    key("apiserver-bind-port", read!(Text, settings.api_port = values::port), "The port of this node's API server")
        .per_role().since("0.2.0")
        .doc_for(CONTROL_PLANES, "The port of this node's API server").default("`6443`"),
    key("control-plane-taint", read!(Switch, settings.control_plane_taint = values::switch),
        "Give the node kubeadm's taint; =false lets any pod run there").per_role().since("0.2.0")
        .doc_for(CONTROL_PLANES, "Whether the node gets kubeadm's taint, which keeps ordinary pods away").default("`true`"),
    key("replace-etcd-member", read!(Switch, settings.replace_etcd_member = values::switch),
        "Remove this host's own dead etcd member to rejoin").per_role()
        .doc_for(CONTROL_PLANES, "Whether a re-imaged host may remove its own dead etcd member").default("`false`"),
];
