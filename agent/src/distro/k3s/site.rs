//! What the site's own config and units say about this host.

use std::io;
use std::path::PathBuf;

use serde_json::Value;

use super::K3s;
use crate::distro::Backend;
use crate::host::Host;
use crate::model::{Secret, Settings};

impl K3s {
    /// A key's value in the product's merged config.
    fn setting(self, host: &Host, key: &str) -> io::Result<Option<Value>> {
        Ok(self.config_files(host)?.into_iter().rev().find_map(|(_, mut keys)| keys.remove(key)))
    }

    fn text(self, host: &Host, key: &str) -> io::Result<Option<String>> {
        Ok(self.setting(host, key)?.and_then(|value| value.as_str().map(str::to_owned)))
    }

    /// The socket of a runtime that the product does not start itself.
    pub fn outside_runtime(self, host: &Host) -> io::Result<Option<PathBuf>> {
        Ok(self.text(host, "container-runtime-endpoint")?.map(|url| url.trim_start_matches("unix://").into()))
    }

    pub fn uses_docker(self, host: &Host) -> io::Result<bool> {
        Ok(self.setting(host, "docker")?.is_some_and(|on| on == true || on == "true"))
    }

    /// A joining server logs in as an agent too, with this token if the cluster has one.
    pub(super) fn agent_token(self, host: &Host, settings: &Settings) -> Option<Secret> {
        let given = |key: &str| {
            let ours = settings.k3s_config.get(key).and_then(Value::as_str).map(str::to_owned);
            ours.or_else(|| self.text(host, key).ok()?)
        };
        let token =
            given("agent-token-file").and_then(|path| host.read_value(path)).or_else(|| given("agent-token"));
        token.filter(|_| self.is_server).map(Secret::new)
    }

    /// Whether the host has an agent's enabled unit, and its state.
    pub(in crate::distro) fn is_joined_agent(self, host: &Host) -> bool {
        host.exists(format!("/etc/systemd/system/multi-user.target.wants/{}", self.unit())).unwrap_or(false)
            && self.inspect(host).is_ok_and(|seen| seen.state.present)
    }

    /// Whether a server that started now would have no cluster to join, nor one to resume.
    pub fn would_found_a_cluster(self, host: &Host) -> bool {
        let has_data = || {
            host.datastore() != crate::model::Datastore::Absent
                || self.server_files(host, &[]).is_ok_and(|found| found.is_some())
        };
        self.is_server
            && (self.is_removed_server(host) || !has_data())
            && !self.configured_server(host).is_ok_and(|server| server.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::distro::{datastore, detect};
    use crate::model::{Datastore, Distribution, NodeType};
    use crate::testing::TestHost;

    const SERVER: K3s = K3s { product: "k3s", is_server: true };

    #[test]
    fn a_server_founds_unless_it_has_a_server_or_data() {
        assert!(SERVER.would_found_a_cluster(&TestHost::new().host));
        for (path, text) in [
            (SERVER.drop_in(), "server: https://a:6443"),
            ("/var/lib/rancher/k3s/server/db/state.db".into(), ""),
        ] {
            let test = TestHost::new();
            test.put(path, text);
            assert!(!SERVER.would_found_a_cluster(&test.host));
        }
    }

    #[test]
    fn a_removed_server_has_no_cluster_to_resume() {
        let test = TestHost::new();
        test.put("/var/lib/rancher/k3s/server/db/etcd/member/wal", "");
        test.put("/var/lib/rancher/k3s/server/db/etcd/tombstone", "");
        assert!(SERVER.would_found_a_cluster(&test.host));
    }

    #[test]
    fn a_moved_data_directory_is_still_a_datastore() {
        let test = TestHost::new();
        test.put(SERVER.etc("config.yaml"), "data-dir: /data");
        assert_eq!(datastore(&test.host), Datastore::Absent);
        test.put("/data/server/db/state.db", "");
        assert_ne!(datastore(&test.host), Datastore::Absent);
    }

    #[test]
    fn an_agent_stays_one_whatever_the_settings_or_leftovers_say() {
        let test = TestHost::new();
        test.put("/etc/systemd/system/multi-user.target.wants/k3s-agent.service", "");
        test.put("/var/lib/rancher/k3s/agent/client-kubelet.crt", "");
        let settings = Settings {
            distribution: Some(Distribution::K3s),
            node_type: NodeType::ControlPlane,
            ..Settings::default()
        };
        for store in [Datastore::Absent, Datastore::Possible("state.db".into())] {
            assert_eq!(detect(&test.host, &settings, None, &store).unit(), "k3s-agent.service");
        }
    }

    #[test]
    fn the_agent_token_is_found_in_the_sites_file() {
        let test = TestHost::new();
        test.put(SERVER.etc("config.yaml"), "agent-token-file: /etc/agent-token");
        test.put("/etc/agent-token", "word\n");
        assert_eq!(SERVER.agent_token(&test.host, &Settings::default()).unwrap().expose(), "word");
    }
}
