//! Muster's own files for k3s or RKE2. The user's are left alone.

use std::collections::BTreeMap;
use std::io;

use serde_json::{Map, Value, json};

use super::{FLANNEL_INTERFACE, K3s, OWN_IDENTITY};
use crate::distro::{
    Applicant, Backend, Changes, Format, KUBELET_CONFIG, Keys, ManagedFile, NodeSpec, PROTECTED_SYSCTLS,
    YAML, partial_kubelet_config, runtime,
};
use crate::host::Host;
use crate::model::{Environment, FileChange, NodePatch, Secret, Settings, by_flag_name, yaml};

const LABELS: &str = "node-label+";
/// The whole product gets the proxy, and it reaches each server, wherever that is. It adds its cluster's ranges.
const PRIVATE_NETWORKS: [&str; 4] = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fc00::/7"];

/// The site's logins for its registries are in the same file.
const REGISTRIES: Format = Format {
    settings: |keys| {
        let mirrors = keys.get("mirrors").and_then(Value::as_object).into_iter().flatten();
        json!({ "registry-mirrors": Keys::from_iter(mirrors.map(|(name, mirror)| (name.clone(), mirror["endpoint"].clone()))) })
    },
    is_shared: true,
    ..YAML
};

/// The drop-in's keys that `k3s-config` and `kubelet-args` gave.
fn passed_through(mut keys: Keys) -> Value {
    let arguments = keys.remove("kubelet-arg+").unwrap_or_default();
    let arguments = arguments.as_array().into_iter().flatten().filter_map(Value::as_str);
    let arguments = arguments.filter(|argument| !argument.starts_with("node-ip=")).map(str::to_owned);
    let own = ["server", "token-file", "node-name", "node-ip", LABELS, "node-taint+", "cluster-init"];
    keys.retain(|key, _| !own.contains(&key.as_str()));
    json!({ "k3s-config": keys, "kubelet-args": by_flag_name(arguments) })
}

/// The node's own kubelet config, and the one default of k3s's that the host checks care about.
pub fn kubelet_config(settings: &Settings) -> Map<String, Value> {
    let mut config = settings.kubelet_config.clone();
    config.entry("failSwapOn").or_insert(false.into());
    config
}

impl K3s {
    pub(super) fn credential_files(self, applicant: Applicant<'_>, identity: &Secret) -> io::Result<Changes> {
        let token = applicant.cluster.lasting_token.as_ref();
        let token = token.ok_or_else(|| io::Error::other("the settings hold no token"))?;
        // The unit fetches these again, and would first try the old ones.
        let old = self.agent_state(applicant.host)?.into_iter().map(|name| self.agent_file("").join(name));
        let new = [self.token_change(token), FileChange::write(OWN_IDENTITY, identity.expose(), 0o600)];
        Ok(old.map(|path| FileChange::Remove { path }).chain(new).collect())
    }

    /// The product makes it so, and does not correct one that exists.
    pub(super) fn agent_directory(self) -> FileChange {
        FileChange::Directory { path: self.agent_file(""), mode: if self.is_rke2() { 0o750 } else { 0o700 } }
    }

    /// Each start lays the drop-in's labels over the Node's.
    pub(super) fn relabelled(self, host: &Host, patch: &NodePatch) -> io::Result<Option<FileChange>> {
        let mut keys = (YAML.read)(&host.read(self.drop_in())?.unwrap_or_default()).unwrap_or_default();
        if keys.is_empty() || patch.labels.is_empty() {
            return Ok(None);
        }
        let old = keys.remove(LABELS).unwrap_or_default();
        let old = old.as_array().into_iter().flatten().filter_map(|label| label.as_str()?.split_once('='));
        let mut labels: BTreeMap<_, _> = old.map(|(key, value)| (key, Some(value))).collect();
        labels.extend(patch.labels.iter().map(|(key, value)| (key.as_str(), value.as_deref())));
        let labels: Vec<_> =
            labels.into_iter().filter_map(|(key, value)| Some(format!("{key}={}", value?))).collect();
        keys.extend((!labels.is_empty()).then(|| (LABELS.to_owned(), labels.into())));
        Ok(Some(FileChange::write(self.drop_in(), quote_all(&keys), 0o600)))
    }

    pub(super) fn sysctls(self, host: &Host, settings: &Settings) -> Changes {
        if !protects_kernel_defaults(self, host, settings) {
            return Vec::new();
        }
        let lines: String =
            PROTECTED_SYSCTLS.iter().map(|(name, value)| format!("{name} = {value}\n")).collect();
        let now = PROTECTED_SYSCTLS
            .iter()
            .map(|&(name, value)| FileChange::Sysctl { name: name.into(), value: value.into() });
        let lasting = FileChange::write("/etc/sysctl.d/90-muster-kubelet.conf", lines, 0o644);
        [lasting].into_iter().chain(now).collect()
    }

    pub(super) fn drop_ins(self, settings: &Settings, environment: &Environment) -> NodeSpec {
        let kubelet = self.agent_file("etc/kubelet.conf.d/50-muster.conf");
        let quoted = Format { write: |keys, _| Ok(quote_all(keys)), settings: passed_through, ..YAML };
        let file = |path, format, keys| ManagedFile { path, mode: 0o600, format, keys };
        let mut files = vec![
            file(kubelet, KUBELET_CONFIG, partial_kubelet_config(settings.kubelet_config.clone())),
            file(self.drop_in(), quoted, self.drop_in_keys(settings, environment)),
        ];
        if environment.runtime_socket.is_some() {
            return NodeSpec { files: [files, runtime::files(settings, environment)].concat() };
        }
        if !settings.registry_mirrors.is_empty() {
            let mirrors = settings
                .registry_mirrors
                .iter()
                .map(|(name, urls)| (name.clone(), json!({ "endpoint": urls })));
            let keys = Keys::from_iter([("mirrors".to_owned(), Keys::from_iter(mirrors).into())]);
            let path = settings.k3s_config.get("private-registry").and_then(Value::as_str);
            files.push(file(path.map_or_else(|| self.etc("registries.yaml"), Into::into), REGISTRIES, keys));
        }
        files.extend(runtime::proxy_files(self.unit(), settings, environment, &PRIVATE_NETWORKS));
        NodeSpec { files }
    }

    fn drop_in_keys(self, settings: &Settings, environment: &Environment) -> Map<String, Value> {
        let mut keys = settings.k3s_config.clone();
        let mut set = |key: &str, value: Value| {
            if value != json!([]) && !value.is_null() {
                keys.insert(key.to_owned(), value);
            }
        };
        set("server", json!(environment.server));
        set("token-file", json!(self.token_file()));
        set("node-name", json!(environment.name));
        // The product takes no wildcard, so that goes to its kubelet.
        let (own, wildcard) = match environment.automatic_address {
            None => (environment.node_ip(), None),
            Some(_) => (None, environment.node_ip().map(|wildcard| format!("node-ip={wildcard}"))),
        };
        set("node-ip", json!(own));
        if environment.names_interface && !settings.k3s_config.contains_key(FLANNEL_INTERFACE) {
            set(FLANNEL_INTERFACE, json!(environment.address.as_ref().map(|address| &address.interface)));
        }
        // With a plus, these add to the user's own lists.
        set(LABELS, settings.labels.iter().map(|(key, value)| format!("{key}={value}")).collect());
        set("node-taint+", settings.taints.iter().map(ToString::to_string).collect());
        set("kubelet-arg+", settings.kubelet_args.iter().cloned().chain(wildcard).collect());
        set("container-runtime-endpoint", json!(environment.runtime_url()));
        if self.is_server && !self.is_rke2() {
            // The config of a re-imaged first server may still say otherwise.
            set("cluster-init", false.into());
        }
        keys
    }
}

fn protects_kernel_defaults(k3s: K3s, host: &Host, settings: &Settings) -> bool {
    let is_on = |value: &Value| *value == true || *value == "true";
    let is_flag = |argument: &String| argument.trim_end_matches("=true") == "protect-kernel-defaults";
    let in_force = |key| k3s.value_in_force(host, settings, key).unwrap_or_default();
    is_on(&in_force("protect-kernel-defaults"))
        || in_force("profile").as_str().is_some_and(|profile| profile.starts_with("cis"))
        || settings.kubelet_config.get("protectKernelDefaults").is_some_and(is_on)
        || settings.kubelet_args.iter().any(is_flag)
}

/// Values as JSON, which quotes every text: to k3s's YAML 1.1 reader, `on` and `0644` are not text.
fn quote_all(keys: &Map<String, Value>) -> String {
    let is_plain = |key: &str| {
        key.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-+".contains(&byte))
    };
    let line = |(key, value): (&String, &Value)| {
        format!("{}: {value}\n", if is_plain(key) { key.clone() } else { json!(key).to_string() })
    };
    let lines: String = keys.iter().filter(|(_, value)| !value.is_null()).map(line).collect();
    format!("# Written by muster-agent, which replaces it at each repair.\n{}", yaml::escape(&lines))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_stays_one_value() {
        let keys =
            json!({ "mode": "0644", "a\nserver": "on\ncluster-init: true", "list+": ["x: y"], "flag": true });
        let text = quote_all(keys.as_object().unwrap());
        assert_eq!(yaml::parse::<Value>(text.as_bytes()).unwrap(), keys);
        assert!(text.contains("mode: \"0644\"\n"));
    }
}
