//! Settings that are valid each by itself, but not with this distribution or type of node.

use super::faults::Faults;
use super::k3s;
use super::key::Key;
use super::tree::{self, Map, Node};
use super::values;
use crate::model::Distribution::{self, K3s, Rke2, Talos};
use crate::model::{K3sToken, NodeType, Settings, Token, is_bootstrap_token};

/// Checks the entries of one document, as far as they tell by themselves.
pub fn check_document(entries: &Map, faults: &mut Faults) {
    let settings = &values::peek(entries, &["distribution", "type", "token"]);
    check(entries, settings, settings.distribution.or(has_k10_token(settings).then_some(K3s)), faults);
}

pub fn has_k10_token(settings: &Settings) -> bool {
    matches!(&settings.token, Token::Given(token) if token.expose().starts_with("K10"))
}

/// `distribution` is `None` while another source may yet name it.
pub fn check(entries: &Map, settings: &Settings, distribution: Option<Distribution>, faults: &mut Faults) {
    let is_control_plane = settings.node_type == NodeType::ControlPlane;
    let mut refuse = |names: &[&str], cause: &str| {
        for (name, node) in entries.iter().filter(|(name, _)| names.contains(&name.as_str())) {
            faults.invalid.extend(says_something(node).then(|| node.origin.fault(name, cause)));
        }
    };
    if let Token::Given(token) = &settings.token
        && let Some(cause) = token_misfit(token.expose(), distribution, is_control_plane)
    {
        let file = entries.get("token-file").and_then(Node::text).map(|path| format!("{path}: "));
        refuse(&["token", "token-file"], &(file.unwrap_or_default() + cause));
    }
    if is_control_plane {
        refuse(&["local-balancer", "local-balancer-port"], "it is for workers; set it in their role alone");
    }
    let is_config_file = |text: &str| text.trim_start_matches('-').split('=').next() == Some("config");
    let mut arguments = entries.get("kubelet-args").into_iter().flat_map(Node::items).filter_map(Node::text);
    // k3s and RKE2 lay that file over their own config.
    if !matches!(distribution, Some(K3s | Rke2)) && arguments.any(is_config_file) {
        refuse(
            &["kubelet-args"],
            "Muster sets the kubelet's --config itself; use kubelet-config, or for k3s or RKE2 set distribution",
        );
    }
    let Some(distribution) = distribution else { return };
    if distribution == Talos && is_control_plane {
        refuse(&["type"], "a control-plane node of Talos must run Talos OS; write worker");
    }
    for (name, scope) in entries.keys().filter_map(|name| Some((name, Key::named(name)?.scope?))) {
        if !scope.distributions.contains(&distribution) {
            refuse(&[name], &format!("it is for {}, not {distribution}; {}", scope.name, scope.fix));
        }
    }
}

/// `k3s agent` exits on a server's key, again at every restart. RKE2 only warns.
pub fn check_k3s_agent(entries: &Map, faults: &mut Faults) {
    for (name, node) in tree::entries_of(entries, k3s::KEY) {
        if k3s::is_for_servers(name.trim_end_matches('+')) && node.text() != Some("") {
            let cause = format!("{name} would stop a k3s agent; move it to the servers' role, or set type");
            faults.refuse(node, k3s::KEY, cause);
        }
    }
}

fn says_something(node: &Node) -> bool {
    match (node.text(), node.map()) {
        (Some(text), _) => !text.is_empty() && tree::boolean(text) != Some(false),
        (_, Some(map)) => !map.is_empty(),
        _ => !node.items().is_empty(),
    }
}

fn token_misfit(token: &str, distribution: Option<Distribution>, is_server: bool) -> Option<&'static str> {
    match distribution {
        Some(K3s | Rke2) => (is_server && K3sToken::parse(token).ok()?.is_bootstrap).then_some(
            "a bootstrap token joins agents only; a server needs the one in /var/lib/rancher/*/server/token",
        ),
        _ if is_bootstrap_token(token) => None,
        _ if token.starts_with("K10") => Some("this is a token of k3s or RKE2; set distribution to that"),
        _ => Some(
            "a token is 6 lower-case letters or digits, a dot and 16 more, as `kubeadm token create` prints \
             it; for a password of k3s or RKE2, set distribution",
        ),
    }
}

/// The entries must still have their placeholders.
pub fn check_set_hostname(entries: &Map, faults: &mut Faults) {
    if values::peek(entries, &["set-hostname"]).set_hostname {
        let follows = |node: &Node| node.to_json().to_string().to_lowercase().contains("{hostname}");
        for (key, node) in entries.iter().filter(|(key, node)| *key != "roles" && follows(node)) {
            faults.refuse(
                node,
                key,
                "with set-hostname, {hostname} would change after the join; remove one of them",
            );
        }
    }
}
