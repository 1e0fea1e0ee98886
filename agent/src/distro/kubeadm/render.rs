//! The kubelet's config and flags, laid out so that `kubeadm upgrade node` works.

use std::io;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{CONFIG, DROP_INS, FLAGS, FLAGS_VARIABLE, RESOLVED, credentials};
use crate::distro::{
    Format, KUBELET_CONFIG, Keys, ManagedFile, NodeSpec, YAML, partial_kubelet_config, runtime,
};
use crate::model::versions;
use crate::model::{Environment, Settings, by_flag_name};

const INSTANCE_CONFIG: &str = "/var/lib/kubelet/instance-config.yaml";
/// Each flag's name is a key, for the list of its values. They are sorted, as kubeadm writes them.
const FLAGS_FORMAT: Format = Format { read: read_flags, write: write_flags, settings: arguments, ..YAML };
/// Those that `render` makes of other things than `kubelet-args`.
pub const OWN_FLAGS: [&str; 5] =
    ["hostname-override", "node-ip", "container-runtime-endpoint", "node-labels", "register-with-taints"];

/// The config fitted to this host, with the patches and then the node's own settings over it. Also why a
/// patch was left out, if one was.
pub fn kubelet_config(
    mut base: Keys,
    settings: &Settings,
    environment: &Environment,
) -> (Keys, Option<String>) {
    // Pods cannot use systemd-resolved's stub; and a control plane's path may not exist here.
    match (base.get("resolvConf").and_then(Value::as_str), environment.has_systemd_resolved) {
        (None, true) => drop(base.insert("resolvConf".to_owned(), RESOLVED.into())),
        (Some(RESOLVED), false) => drop(base.remove("resolvConf")),
        _ => {}
    }
    let failures: Vec<_> =
        settings.kubelet_patches.iter().filter_map(|patch| patch.apply(&mut base).err()).collect();
    let mut config = base.into();
    json_patch::merge(&mut config, &json!(settings.kubelet_config));
    (serde_json::from_value(config).unwrap_or_default(), failures.into_iter().next())
}

pub fn render(mut config: Keys, settings: &Settings, environment: &Environment) -> NodeSpec {
    let is_at_least = |minor| environment.kubelet_minor.is_none_or(|ours| ours >= minor);
    let endpoint = environment.runtime_url();
    let instance =
        Keys::from_iter(endpoint.iter().map(|url| ("containerRuntimeEndpoint".to_owned(), json!(url))));
    config.extend(instance.clone());
    let role = if is_at_least(versions::CONFIG_DIR) { settings.kubelet_config.clone() } else { Keys::new() };
    let list = |items: Vec<String>| Some(items.join(",")).filter(|list| !list.is_empty());
    let own_flags = [
        ("hostname-override", environment.name.clone()),
        ("node-ip", environment.node_ip()),
        // An upgrade that knows no instance config would lose the socket.
        (
            "container-runtime-endpoint",
            endpoint.filter(|_| environment.kubelet_minor < Some(versions::INSTANCE_CONFIG)),
        ),
        ("node-labels", list(settings.labels.iter().map(|(key, value)| format!("{key}={value}")).collect())),
        ("register-with-taints", list(settings.taints.iter().map(ToString::to_string).collect())),
        ("config-dir", (!role.is_empty()).then(|| DROP_INS.to_owned())),
    ];
    let own_flags = own_flags.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value?)));
    let file = |path: &str, format, keys| ManagedFile { path: path.into(), mode: 0o644, format, keys };
    let mut files = vec![
        file(CONFIG, KUBELET_CONFIG, config),
        file(INSTANCE_CONFIG, YAML, partial_kubelet_config(instance)),
        file(&format!("{DROP_INS}/50-role.conf"), KUBELET_CONFIG, partial_kubelet_config(role)),
        file(FLAGS, FLAGS_FORMAT, by_name(own_flags.chain(settings.kubelet_args.iter().cloned()))),
    ];
    files.extend(environment.server.as_ref().map(credentials::kubeconfig));
    files.extend(runtime::files(settings, environment));
    NodeSpec { files }
}

/// A site's own folder of drop-ins counts, since ours would take its place.
fn arguments(keys: Keys) -> Value {
    let is_own = |(name, values): &(&String, &Value)| {
        OWN_FLAGS.contains(&name.as_str()) || **values == json!([format!("={DROP_INS}")])
    };
    let flags = keys.iter().filter(|flag| !is_own(flag)).flat_map(spelt);
    json!({ "kubelet-args": by_flag_name(flags) })
}

fn by_name(flags: impl Iterator<Item = String>) -> Keys {
    let split = |flag: String| {
        let (name, rest) = flag.split_at(flag.find(['=', ' ']).unwrap_or(flag.len()));
        (name.to_owned(), rest.to_owned())
    };
    flags.map(split).into_group_map().into_iter().map(|(name, values)| (name, values.into())).collect()
}

/// What stands before the flags, the flags, and what follows them.
fn split(text: &str) -> Option<(&str, &str, &str)> {
    let start = format!("{FLAGS_VARIABLE}=\"");
    let (at, _) = text.rmatch_indices(&start).find(|(at, _)| *at == 0 || text[..*at].ends_with('\n'))?;
    let (flags, after) = text[at + start.len()..].split_once('"')?;
    Some((&text[..at], flags, after))
}

fn read_flags(bytes: &[u8]) -> io::Result<Keys> {
    let text = String::from_utf8_lossy(bytes);
    let (_, flags, _) =
        split(&text).ok_or_else(|| io::Error::other(format!("it has no {FLAGS_VARIABLE}=\"…\"")))?;
    let flags = format!(" {}", flags.replace("\\\n", "").replace('\n', " "));
    Ok(by_name(flags.split(" -").skip(1).map(|flag| flag.trim_start_matches('-').trim_end().to_owned())))
}

fn write_flags(keys: &Keys, old: &[u8]) -> io::Result<String> {
    let old = String::from_utf8_lossy(old);
    let (before, _, after) = split(&old).unwrap_or(("", "", "\n"));
    let flags = keys.iter().flat_map(spelt).map(|flag| format!("--{flag}"));
    Ok(format!("{before}{FLAGS_VARIABLE}=\"{}\"{after}", flags.format(" ")))
}

/// The flags of one name, without their dashes.
fn spelt<'a>((name, values): (&'a String, &'a Value)) -> impl Iterator<Item = String> + 'a {
    let values = values.as_array().into_iter().flatten().filter_map(Value::as_str);
    values.map(move |rest| format!("{name}{rest}"))
}
