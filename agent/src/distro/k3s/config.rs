//! The product's config as it would read it, the user's files included.

use std::io;
use std::path::PathBuf;

use serde_json::{Map, Value};

use super::K3s;
use crate::host::Host;
use crate::model::{Endpoint, Problem, Reason, yaml};

/// With one of these a server makes, or remakes, a cluster of its own.
const FOUNDING: &[&str] = &["cluster-init", "cluster-reset", "datastore-endpoint"];
/// With one of these the node would not be the one whose name was claimed, or not where Muster looks.
const DIVERTING: &[&str] = &["server", "token-file", "node-name", "with-node-id", "data-dir", "config"];

impl K3s {
    /// Each config file with its keys, in the order in which later ones win.
    pub(super) fn config_files(self, host: &Host) -> io::Result<Vec<(PathBuf, Map<String, Value>)>> {
        let is_yaml = |path: &PathBuf| {
            path.extension()
                .is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"))
        };
        let drop_ins = host.list(self.etc("config.yaml.d"))?.into_iter().filter(is_yaml);
        let mut files = Vec::new();
        for path in [self.etc("config.yaml")].into_iter().chain(drop_ins) {
            let Some(bytes) = host.read(&path)? else { continue };
            let keys: Option<Map<String, Value>> = match yaml::parse(&bytes) {
                Ok(keys) => keys,
                // Ours is written anew by the repair that follows.
                Err(_) if path == self.drop_in() => None,
                Err(cause) => return Err(io::Error::other(format!("{}: {cause}", path.display()))),
            };
            files.push((path, keys.unwrap_or_default()));
        }
        Ok(files)
    }

    /// The server that the unit is set to, by a config file or else by the installer's variable.
    pub(super) fn configured_server(self, host: &Host) -> io::Result<Option<Endpoint>> {
        let files = self.config_files(host)?;
        if let Some(server) = files.iter().rev().find_map(|(_, keys)| keys.get("server")?.as_str()) {
            return Ok(server.parse().ok());
        }
        let variable = format!("{}_URL=", self.product.to_uppercase());
        let environment =
            host.read_value(format!("/etc/systemd/system/{}.env", self.unit())).unwrap_or_default();
        Ok(environment
            .lines()
            .find_map(|line| line.strip_prefix(&variable)?.trim_matches(['\'', '"']).parse().ok()))
    }

    /// Refuses a host on which the user's own files or the unit's command line would undo the drop-in.
    pub fn refuse_overrides(self, host: &Host, command: &str) -> Result<(), Problem> {
        let refuse = |message: String| {
            Problem::new(
                Reason::InvalidConfig,
                message,
                "remove it there; Muster joins clusters and founds none",
            )
        };
        let files = self
            .config_files(host)
            .map_err(|error| Problem::new(Reason::InvalidConfig, error.to_string(), "mend that file"))?;
        for (path, keys) in files.iter().filter(|(path, _)| *path != self.drop_in()) {
            let outranks_ours = path.parent() == self.drop_in().parent() && *path > self.drop_in();
            let matters = |key: &str| match key {
                "cluster-init" | "server" | "token-file" | "node-name" => outranks_ours,
                _ => FOUNDING.contains(&key) || DIVERTING.contains(&key),
            };
            let is_set = |value: &Value| *value != false && *value != "false";
            if let Some((key, _)) =
                keys.iter().find(|(key, value)| matters(key.trim_end_matches('+')) && is_set(value))
            {
                return Err(refuse(format!(
                    "{} sets {key}, which Muster's drop-in cannot undo",
                    path.display()
                )));
            }
        }
        let mut flags = command
            .split_whitespace()
            .filter_map(|word| word.strip_prefix('-')?.trim_start_matches('-').split('=').next());
        match flags.find(|flag| {
            FOUNDING.contains(flag) || DIVERTING.contains(flag) || ["s", "d", "c"].contains(flag)
        }) {
            Some(flag) => {
                Err(refuse(format!("{} passes --{flag}, which outranks Muster's drop-in", self.unit())))
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestHost;

    const SERVER: K3s = K3s { product: "k3s", is_server: true };

    #[test]
    fn what_could_found_a_cluster_or_divert_the_node_is_refused() {
        for (file, text, command, refused) in [
            ("config.yaml", "cluster-init: true\nserver: https://old:6443", "k3s server", false),
            ("config.yaml.d/10-site.yaml", "# only a comment\n", "k3s server --disable traefik", false),
            ("config.yaml.d/90-site.YML", "cluster-init: true", "k3s server", true),
            ("config.yaml.d/90-site.yaml", "server: ''", "k3s server", true),
            ("config.yaml", "datastore-endpoint: postgres://db", "k3s server", true),
            ("config.yaml", "data-dir: /data", "k3s server", true),
            ("config.yaml", "a: [", "k3s server", true),
            ("config.yaml", "", "k3s server --cluster-init", true),
            ("config.yaml", "", "k3s server --server=https://other:6443", true),
        ] {
            let test = TestHost::new();
            test.put(SERVER.etc(file), text);
            assert_eq!(
                SERVER.refuse_overrides(&test.host, command).is_err(),
                refused,
                "{file}: {text}; {command}"
            );
        }
    }

    #[test]
    fn a_later_file_names_the_server_and_the_installers_variable_comes_last() {
        let test = TestHost::new();
        for (path, text, host) in [
            ("/etc/systemd/system/k3s.service.env", "K3S_TOKEN='x'\nK3S_URL='https://a:6443'\n", "a"),
            ("/etc/rancher/k3s/config.yaml", "server: https://b:6443", "b"),
            ("/etc/rancher/k3s/config.yaml.d/1.yaml", "server: https://c:6443", "c"),
        ] {
            test.put(path, text);
            assert_eq!(SERVER.configured_server(&test.host).unwrap().unwrap().host(), host);
        }
    }
}
