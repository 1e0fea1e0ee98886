//! Words in braces that stand for facts about the machine.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::faults::Faults;
use super::machine::Machine;
use super::{k3s, kubelet};
use crate::model::{NodeAddress, Settings};

const OF_MACHINE: &[&str] = &["mac", "hostname", "serial", "uuid", "instance-id"];
/// Known only once the route to the control plane is.
const OF_ADDRESS: &[&str] = &["node-ip", "node-interface"];
const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Replaces each `{name}` for which `value` gives text, in one pass. Names come in lower case.
fn replace(text: &str, mut value: impl FnMut(&str) -> Option<String>) -> String {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    let mut pieces = text.split('{');
    let mut replaced = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let named = piece.split_once('}').filter(|(name, _)| is_name(name));
        match named.and_then(|(name, rest)| Some((value(&name.to_lowercase())?, rest))) {
            Some((value, rest)) => replaced.extend([&value, rest]),
            None => replaced.extend(["{", piece]),
        }
    }
    replaced
}

/// The text with a harmless value for each placeholder, so that the rest can be checked at once.
pub fn with_samples(text: &str) -> String {
    replace(text, |name| (OF_MACHINE.contains(&name) || OF_ADDRESS.contains(&name)).then(|| "x".to_owned()))
}

/// Refuses placeholders that will never be filled in.
pub fn check(text: &str, in_url: bool) -> Result<(), String> {
    let known = if in_url { OF_MACHINE.to_vec() } else { [OF_MACHINE, OF_ADDRESS].concat() };
    let mut unknown = None;
    replace(text, |name| {
        if !known.contains(&name) {
            unknown = Some(super::key::quotable(name));
        }
        None
    });
    match unknown {
        _ if text.contains("${") || text.contains("{{") => {
            Err("a template's variable is left unfilled; Muster's own placeholders look like {mac}"
                .to_owned())
        }
        Some(name) => Err(format!("{{{name}}} is no placeholder here; there are {{{}}}", known.join("}, {"))),
        None => Ok(()),
    }
}

/// Fills in what the machine knows. The error says what is awaited.
pub fn fill(text: &str, machine: &Machine, in_url: bool) -> Result<String, String> {
    let mut awaited = None;
    let filled = replace(text, |name| {
        let (value, lack) = match name {
            // Hyphens, since names and labels cannot hold colons.
            "mac" => (machine.boot_mac().map(|mac| mac.replace(':', "-")), "there is no default route yet"),
            "hostname" => (machine.host.hostname(), "the host is still called localhost"),
            "serial" => (machine.host.serial(), "the firmware gives no serial number"),
            "uuid" => (machine.host.system_uuid(), "the firmware gives no UUID"),
            "instance-id" => (machine.instance_id(), "cloud-init has given no instance id yet"),
            _ => return None,
        };
        if value.is_none() {
            awaited = Some(format!("{{{name}}} has no value: {lack}"));
        }
        // Braces are escaped everywhere, so that a value is never taken for a placeholder.
        let escape = |value: String| match in_url {
            true => utf8_percent_encode(&value, URL_ESCAPED).to_string(),
            false => value.replace('{', "%7B"),
        };
        value.map(escape)
    });
    awaited.map_or(Ok(filled), Err)
}

/// Fills in `{node-ip}` and `{node-interface}`, and checks the result. Sets `incomplete` if one is
/// used and there is no address yet, or if the result is invalid.
pub fn place(mut settings: Settings, address: Option<&NodeAddress>) -> Settings {
    let mut faults = Faults::default();
    let mut fill = |key: &str, text: &mut String, check: &dyn Fn(&str) -> Result<(), String>| {
        let is_name = ["node-name", "labels", "taints"].contains(&key);
        let filled = replace(text, |name| match (name, address) {
            ("node-ip", Some(address)) if is_name => Some(address.ip.to_string().replace(':', "-")),
            ("node-ip", Some(address)) => Some(address.ip.to_string()),
            ("node-interface", Some(address)) => Some(address.interface.clone()),
            ("node-ip" | "node-interface", None) => {
                faults.awaited.push(format!("{key}: {{{name}}} has no value: the node has no address yet"));
                None
            }
            _ => None,
        });
        if filled != *text {
            *text = if key == "node-name" { filled.to_lowercase() } else { filled };
            faults.invalid.extend(check(text).err().map(|cause| format!("{key}: {cause}")));
        }
    };
    if let Some(name) = &mut settings.node_name {
        fill("node-name", name, &kubelet::check_node_name);
    }
    for (key, value) in &mut settings.labels {
        fill("labels", value, &|value| kubelet::check_pair(key, value));
    }
    for taint in &mut settings.taints {
        fill("taints", &mut taint.value, &|value| kubelet::check_pair(&taint.key, value));
    }
    for argument in &mut settings.kubelet_args {
        fill("kubelet-args", argument, &kubelet::check_argument);
    }
    let passed = settings.k3s_config.iter_mut().filter(|(name, _)| !k3s::is_secret(name));
    let mut values: Vec<_> = passed.map(|(_, value)| (k3s::KEY, value)).collect();
    values.extend(settings.kubelet_config.values_mut().map(|value| ("kubelet-config", value)));
    while let Some((key, value)) = values.pop() {
        match value {
            Value::String(text) => fill(key, text, &|_| Ok(())),
            Value::Array(items) => values.extend(items.iter_mut().map(|item| (key, item))),
            Value::Object(map) => values.extend(map.values_mut().map(|item| (key, item))),
            _ => {}
        }
    }
    settings.incomplete = settings.incomplete.or_else(|| faults.problem());
    settings
}
