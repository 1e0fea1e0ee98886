//! How two sets of settings differ, and what each difference needs on a node that works.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::kubelet_schema::{Amount, amount};
use super::secrets;
use crate::model::{Need, Pending, Settings, by_flag_name};

/// How the names of the kubelet's fields and flags begin that running pods outlive, as `plain` spells them.
const RESTART: &[&str] = &[
    "configmapandsecretchangedetectionstrategy",
    "containerlog",
    "contentionprofiling",
    "enablecontentionprofiling",
    "enabledebug",
    "enableprofilinghandler",
    "enablesystemlog",
    "eventburst",
    "eventqps",
    "eventrecordqps",
    "imagegc",
    "imagemaximumgcage",
    "imageminimumgcage",
    "kubeapi",
    "log",
    "maxparallelimagepulls",
    "minimumimagettlduration",
    "nodestatus",
    "registryburst",
    "registrypullqps",
    "registryqps",
    "runtimerequesttimeout",
    "serializeimagepulls",
    "shutdowngraceperiod",
    "streamingconnectionidletimeout",
    "vmodule",
    "volumestatsaggperiod",
];
/// Sandboxes, or the Node itself, keep the old value.
const REJOIN: &[&str] = &[
    "cgroupdriver",
    "cgrouproot",
    "cgroupsperqos",
    "cloudprovider",
    "configdir",
    "containerruntimeendpoint",
    "providerid",
];
const DEFAULT_MAX_PODS: f64 = 110.0;

/// The settings that go into a node's files, as a config document.
pub fn document(settings: &Settings) -> Value {
    let mut document = json!({
        "kubelet-config": settings.kubelet_config,
        "kubelet-args": by_flag_name(settings.kubelet_args.iter().cloned()),
        "k3s-config": settings.k3s_config,
        "registry-mirrors": settings.registry_mirrors,
        "proxy": settings.proxy,
        "cluster-domain": settings.cluster_domain,
    });
    if !settings.cluster_dns.is_empty() {
        document["cluster-dns"] = json!(settings.cluster_dns);
    }
    for patch in &settings.kubelet_patches {
        let contents = &mut document["patches"][&patch.file];
        *contents = contents.as_array().into_iter().flatten().chain([&patch.content]).cloned().collect();
    }
    document
}

/// Every value in which two such documents differ, with secrets hidden.
pub fn differences(current: &Value, wanted: &Value) -> Vec<Pending> {
    let (mut old, mut new) = (BTreeMap::new(), BTreeMap::new());
    leaves(Vec::new(), current, &mut old);
    leaves(Vec::new(), wanted, &mut new);
    let paths: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let pending = |path: &Vec<&str>| {
        let shown = |side: &BTreeMap<_, &Value>| {
            let mut value = side.get(path).map_or(Value::Null, |value| (*value).clone());
            path.iter().for_each(|key| secrets::hide(key, &mut value));
            value
        };
        let needs = need(path, current, wanted);
        Pending { setting: path.join("."), current: shown(&old), wanted: shown(&new), needs }
    };
    paths.into_iter().filter(|path| old.get(*path) != new.get(*path)).map(pending).collect()
}

fn leaves<'a>(path: Vec<&'a str>, value: &'a Value, found: &mut BTreeMap<Vec<&'a str>, &'a Value>) {
    match value {
        Value::Null => {}
        Value::Object(map) => {
            map.iter().for_each(|(key, value)| leaves([&path[..], &[key]].concat(), value, found))
        }
        _ => drop(found.insert(path, value)),
    }
}

/// A field and its flag are mostly spelt alike in this form.
fn plain(name: &str) -> String {
    name.to_lowercase().replace(['-', '_'], "")
}

/// What is not known to be harmless needs a drain.
fn need(path: &[&str], current: &Value, wanted: &Value) -> Need {
    let name = match path {
        ["registry-mirrors" | "proxy", ..] => return Need::Restart,
        ["kubelet-config" | "kubelet-args", name, ..] => plain(name),
        [
            "k3s-config",
            "docker" | "snapshotter" | "container-runtime-endpoint" | "cloud-provider-name",
            ..,
        ] => {
            return Need::Rejoin;
        }
        _ => return Need::Drain,
    };
    let amounts_of = |document| amounts(in_force(document, &name));
    let is_harmless = match name.as_str() {
        _ if REJOIN.contains(&name.as_str()) => return Need::Rejoin,
        "maxpods" => max_pods(wanted) >= max_pods(current),
        "kubereserved" | "systemreserved" => {
            stale_state(current, wanted).is_empty() && is_no_larger(amounts_of(wanted), amounts_of(current))
        }
        // A signal that is left out may get the kubelet's default.
        "evictionhard" => {
            let (old, new) = (amounts_of(current), amounts_of(wanted));
            old.keys().eq(new.keys()) && is_no_larger(new, old)
        }
        name => name == "v" || RESTART.iter().any(|start| name.starts_with(start)),
    };
    if is_harmless { Need::Restart } else { Need::Drain }
}

/// The flag of this plain name, or else the field.
fn in_force<'a>(document: &'a Value, name: &str) -> &'a Value {
    let all =
        ["kubelet-args", "kubelet-config"].into_iter().filter_map(|key| document[key].as_object()).flatten();
    all.into_iter().find(|(key, _)| plain(key) == name).map_or(&Value::Null, |(_, value)| value)
}

fn max_pods(document: &Value) -> f64 {
    let value = in_force(document, "maxpods");
    let given = value.as_f64().or_else(|| value.as_str()?.parse().ok());
    given.filter(|count| *count != 0.0).unwrap_or(DEFAULT_MAX_PODS)
}

/// Of a field's map, or a flag's `cpu=1,memory=1Gi`.
fn amounts(value: &Value) -> BTreeMap<&str, Option<Amount>> {
    let of_flag = value
        .as_str()
        .into_iter()
        .flat_map(|text| text.split(','))
        .filter_map(|pair| pair.split_once(['=', '<']));
    let of_field = value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.as_str(), value.as_str().unwrap_or("?")));
    of_flag.chain(of_field).map(|(key, text)| (key, amount(text))).collect()
}

fn is_no_larger(new: BTreeMap<&str, Option<Amount>>, old: BTreeMap<&str, Option<Amount>>) -> bool {
    new.into_iter().all(|(key, new)| {
        match (new, old.get(key).copied().unwrap_or(Some(Amount::Quantity(0.0)))) {
            (Some(Amount::Quantity(new)), Some(Amount::Quantity(old))) => new <= old,
            (Some(Amount::Percent(new)), Some(Amount::Percent(old))) => new <= old,
            _ => false,
        }
    })
}

/// The kubelet's state files that it would refuse under the wanted settings.
pub fn stale_state(current: &Value, wanted: &Value) -> Vec<&'static str> {
    let differs = |names: &[&str]| names.iter().any(|name| in_force(current, name) != in_force(wanted, name));
    let is_static =
        |policy| in_force(wanted, policy).as_str().is_some_and(|name| name.eq_ignore_ascii_case("static"));
    let reserved = ["kubereserved", "systemreserved", "reservedsystemcpus", "reservedcpus"];
    let cpu = differs(&["cpumanagerpolicy", "cpumanagerpolicyoptions"])
        || (is_static("cpumanagerpolicy") && differs(&reserved));
    let memory = differs(&["memorymanagerpolicy", "reservedmemory"])
        || (is_static("memorymanagerpolicy") && differs(&reserved));
    let files =
        [(cpu, "/var/lib/kubelet/cpu_manager_state"), (memory, "/var/lib/kubelet/memory_manager_state")];
    files.into_iter().filter_map(|(is_stale, path)| is_stale.then_some(path)).collect()
}
