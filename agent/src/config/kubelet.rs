//! What the kubelet accepts as a name, label, taint, argument or config.

use serde_json::{Map, Value};

use super::key::check_not_a_secret;
use crate::model::{Taint, TaintEffect, is_bootstrap_token, plain_text};

pub const LABEL_WORD: &str =
    "at most 63 letters, digits, '-', '_' or '.', and starts and ends with a letter or digit";

/// The labels under kubernetes.io and k8s.io that a node may give itself, besides two prefixes.
pub const NODES_OWN_LABELS: &[&str] = &[
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];

/// The kubelet's arguments that have a key of their own.
pub fn key_of_argument(name: &str) -> Option<&str> {
    match name {
        "hostname-override" => Some("node-name"),
        "node-labels" => Some("labels"),
        "register-with-taints" => Some("taints"),
        "node-ip" | "container-runtime-endpoint" => Some(name),
        _ => None,
    }
}

/// The path that a flag of the kubelet has on a node that Muster joined.
pub fn own_path(flag: &str) -> Option<&'static str> {
    Some(match flag {
        "kubeconfig" => "/etc/kubernetes/kubelet.conf",
        "config" => "/var/lib/kubelet/config.yaml",
        "root-dir" => "/var/lib/kubelet",
        "cert-dir" => "/var/lib/kubelet/pki",
        _ => return None,
    })
}

pub fn check_node_name(name: &str) -> Result<(), String> {
    // The name is also the value of the label kubernetes.io/hostname.
    if is_domain(name) && name.len() <= 63 {
        return Ok(());
    }
    Err(format!(
        "{} is no node name, which is at most 63 lower-case letters, digits, '-' or '.', each part starting \
         and ending with a letter or digit",
        quoted(name)
    ))
}

pub fn is_domain(name: &str) -> bool {
    let fits = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let part = |part: &str| !part.is_empty() && part.chars().all(fits) && part.trim_matches('-') == part;
    name.len() <= 253 && name.split('.').all(part)
}

pub fn is_label_word(word: &str) -> bool {
    const INNER: [char; 3] = ['-', '_', '.'];
    (1..=63).contains(&word.len())
        && word.chars().all(|c| c.is_ascii_alphanumeric() || INNER.contains(&c))
        && word.trim_matches(INNER) == word
}

/// The syntax that labels and taints share.
pub fn check_pair(key: &str, value: &str) -> Result<(), String> {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    if !prefix.is_none_or(is_domain) {
        Err(format!("in the key {}, what stands before / must be a lower-case domain name", quoted(key)))
    } else if !is_label_word(name) {
        Err(format!("{} is no valid key: after an optional domain and /, a key is {LABEL_WORD}", quoted(key)))
    } else if !value.is_empty() && !is_label_word(value) {
        Err(format!("{} is no valid value for {key}: a value is {LABEL_WORD}", quoted(value)))
    } else {
        Ok(())
    }
}

pub fn check_label(key: &str, value: &str) -> Result<(), String> {
    // A label may be called token, but not hold one.
    if key != "token" || is_bootstrap_token(value) || value.starts_with("K10") {
        check_not_a_secret(key)?;
    }
    check_pair(key, value)?;
    if super::protected_labels::is_protected(key) {
        return Err(format!(
            "the kubelet refuses to give its own node the label {key}; use a key under node.kubernetes.io/ or \
             your own domain, or set it with `kubectl label node`"
        ));
    }
    Ok(())
}

/// Splits `key=value:Effect`. The key and value are not checked.
pub fn parse_taint(text: &str) -> Result<Taint, String> {
    let (pair, effect) = text.rsplit_once(':').unwrap_or((text, ""));
    let effect = match effect.to_lowercase().as_str() {
        "noschedule" => TaintEffect::NoSchedule,
        "prefernoschedule" => TaintEffect::PreferNoSchedule,
        "noexecute" => TaintEffect::NoExecute,
        _ => {
            return Err(format!("{} must end in :NoSchedule, :PreferNoSchedule or :NoExecute", quoted(text)));
        }
    };
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    Ok(Taint { key: key.to_owned(), value: value.to_owned(), effect })
}

/// Whether systemd, a shell and kubeadm all read this from kubeadm-flags.env as the same one word.
pub fn is_one_word(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_graphic() && !"\"'`$\\".contains(c))
}

/// Checks `name=value` or `name`. A value is never quoted, since some hold credentials.
pub fn check_argument(argument: &str) -> Result<(), String> {
    let name = argument.split('=').next().unwrap_or_default();
    let fits = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c);
    if !name.starts_with(|c: char| c.is_ascii_lowercase()) || !name.chars().all(fits) {
        return Err("write each argument as name=value, with no blank and the name in lower case".to_owned());
    }
    check_not_a_secret(name)?;
    // The kubelet reads _ in a name as -.
    let dashed = name.replace('_', "-");
    let refuse = |instead: &str| Err(format!("Muster sets the kubelet's --{name} itself; {instead}"));
    if let Some(key) = key_of_argument(&dashed) {
        return refuse(&format!("use {key}"));
    }
    match dashed.as_str() {
        "config-dir" => refuse("use kubelet-config"),
        "kubeconfig" | "bootstrap-kubeconfig" => refuse("use server and token"),
        "cert-dir" | "root-dir" => refuse("to move the kubelet's files, mount or link /var/lib/kubelet"),
        _ if is_one_word(argument) => Ok(()),
        _ => Err(format!(
            "the value of {name} holds a blank, quote, $, backslash or non-ASCII character, which cannot \
             stand in kubeadm-flags.env; set it in kubelet-config"
        )),
    }
}

/// Refuses a field of the kubelet's config that Muster's own arguments would silently override.
pub fn check_config_field(field: &str) -> Result<(), String> {
    check_not_a_secret(field)?;
    let refuse = |key: &str| Err(format!("Muster sets {field} itself; use {key}"));
    match field {
        "containerRuntimeEndpoint" => refuse("container-runtime-endpoint"),
        "registerWithTaints" => refuse("taints"),
        _ if field.starts_with(|c: char| c.is_ascii_lowercase()) && !field.contains(['-', '_', '=', ' ']) => {
            Ok(())
        }
        _ => Err(quoted(field) + " is no field of the kubelet's config, which are spelt like maxPods"),
    }
}

/// Quotes the numbers that the kubelet takes only as text, as in `systemReserved: {cpu: 1}`.
pub fn quote_quantities(config: &mut Map<String, Value>) {
    let maps = ["systemReserved", "kubeReserved", "evictionHard", "evictionSoft", "evictionMinimumReclaim"];
    let texts = config.iter_mut().flat_map(|(field, value)| match field.as_str() {
        "reservedSystemCPUs" | "providerID" => vec![value],
        field if maps.contains(&field) => {
            value.as_object_mut().into_iter().flat_map(Map::values_mut).collect()
        }
        _ => Vec::new(),
    });
    texts.filter(|value| value.is_number()).for_each(|value| *value = value.to_string().into());
}

/// Outside text for a message: short, and on one line. A token is hidden while it is still whole.
pub fn quoted(text: &str) -> String {
    let text = plain_text(text);
    let start: String = text.chars().take(80).collect();
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}
