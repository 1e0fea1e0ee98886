//! The product's config as it would read it, the user's files included.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::K3s;
use crate::distro::{Backend, Keys};
use crate::host::Host;
use crate::model::{Endpoint, Problem, Reason, Settings, yaml};

/// With one of these a server makes, or remakes, a cluster of its own.
const FOUNDING: &[&str] = &["cluster-init", "cluster-reset", "datastore-endpoint"];
/// With one of these the node would not be the one whose name was claimed, or not where Muster looks.
const DIVERTING: &[&str] = &["server", "token-file", "node-name", "with-node-id", "data-dir", "config"];

/// The variables, after `K3S_` or `RKE2_`, that do what such keys do, and that no config file outranks.
const VARIABLES: &[&str] = &["CLUSTER_RESET", "DATASTORE_ENDPOINT", "DATA_DIR", "CONFIG_FILE"];

/// With one of these values RKE2 takes the node's name from the cloud, whatever `node-name` says.
const RENAMING: [(&str, &str); 2] =
    [("cloud-provider-name", "aws"), ("node-name-from-cloud-provider-metadata", "true")];

impl K3s {
    /// Each config file with its keys, in the order in which later ones win.
    pub(super) fn config_files(self, host: &Host) -> io::Result<Vec<(PathBuf, Keys)>> {
        self.config_files_from(host, &self.etc("config.yaml"))
    }

    pub(super) fn config_files_from(self, host: &Host, main: &Path) -> io::Result<Vec<(PathBuf, Keys)>> {
        let ends_in = |path: &PathBuf, end| path.extension().is_some_and(|own| own.eq_ignore_ascii_case(end));
        let is_yaml = |path: &PathBuf| ends_in(path, "yaml") || ends_in(path, "yml");
        let drop_ins = host.list(main.with_added_extension("d"))?.into_iter().filter(is_yaml);
        let mut files = Vec::new();
        for path in [main.to_owned()].into_iter().chain(drop_ins) {
            let Some(bytes) = host.read(&path)? else { continue };
            let keys: Option<Keys> = match yaml::parse(&bytes) {
                Ok(keys) => keys,
                // Ours is written anew by the repair that follows.
                Err(_) if path == self.drop_in() => None,
                Err(cause) => return Err(io::Error::other(format!("{}: {cause}", path.display()))),
            };
            files.push((path, keys.unwrap_or_default()));
        }
        Ok(files)
    }

    /// A key's value once the drop-in is written: the user's own files may come before or after it.
    pub fn value_in_force(self, host: &Host, settings: &Settings, key: &str) -> Option<Value> {
        let mut files = self.config_files(host).unwrap_or_default();
        files.retain(|(path, _)| *path != self.drop_in());
        let ours = files.partition_point(|(path, _)| !self.outranks_drop_in(path));
        files.insert(ours, (self.drop_in(), settings.k3s_config.clone()));
        files.iter().rev().find_map(|(_, keys)| keys.get(key).cloned())
    }

    fn outranks_drop_in(self, path: &Path) -> bool {
        path.parent() == self.drop_in().parent() && path > self.drop_in().as_path()
    }

    /// The server that the unit is set to, by a config file or else by the installer's variable.
    pub(super) fn configured_server(self, host: &Host) -> io::Result<Option<Endpoint>> {
        let files = self.config_files(host)?;
        if let Some(server) = files.iter().rev().find_map(|(_, keys)| keys.get("server")?.as_str()) {
            return Ok(server.parse().ok());
        }
        Ok(self.variable(host, "URL").and_then(|(_, url)| url.parse().ok()))
    }

    /// The environment file of the unit that has the last word on a variable, and its value there.
    /// The installer of k3s copies every variable of its own into one.
    fn variable(self, host: &Host, name: &str) -> Option<(String, String)> {
        let (unit, start) =
            (self.unit().trim_end_matches(".service"), format!("{}_{name}=", self.product.to_uppercase()));
        let strongest_first = [
            format!("/etc/systemd/system/{unit}.service.env"),
            format!("/usr/local/lib/systemd/system/{unit}.env"),
            format!("/usr/lib/systemd/system/{unit}.env"),
            format!("/etc/sysconfig/{unit}"),
            format!("/etc/default/{unit}"),
        ];
        strongest_first.into_iter().find_map(|path| {
            let text = host.read_value(&path)?;
            let value = text.lines().rev().find_map(|line| line.trim().strip_prefix(&start))?;
            Some((path, value.trim_matches(['\'', '"']).to_owned()))
        })
    }

    /// Refuses a host on which the user's own files or the unit's command line would undo the drop-in.
    pub fn refuse_overrides(self, host: &Host, command: &str) -> Result<(), Problem> {
        let next = "remove it there; Muster joins clusters and founds none";
        let refuse = |message: String| Err(Problem::new(Reason::InvalidConfig, message, next));
        let sets = |path: &dyn Display, key: &str| {
            refuse(format!("{path} sets {key}, which Muster's drop-in cannot undo"))
        };
        let files = self
            .config_files(host)
            .map_err(|error| Problem::new(Reason::InvalidConfig, error.to_string(), "correct that file"))?;
        for (path, keys) in files.iter().filter(|(path, _)| *path != self.drop_in()) {
            let matters = |key: &str| match key {
                "cluster-init" | "server" | "token-file" | "node-name" => self.outranks_drop_in(path),
                _ => FOUNDING.contains(&key) || DIVERTING.contains(&key),
            };
            let is_set = |value: &Value| *value != false && *value != "false";
            if let Some((key, _)) =
                keys.iter().find(|(key, value)| matters(key.trim_end_matches('+')) && is_set(value))
            {
                return sets(&path.display(), key);
            }
        }
        self.refuse_renaming(host, &files, command)?;
        for name in VARIABLES {
            if let Some((path, _)) =
                self.variable(host, name).filter(|(_, value)| !["", "false"].contains(&&**value))
            {
                return sets(&path, &format!("{}_{name}", self.product.to_uppercase()));
            }
        }
        let mut flags = command
            .split_whitespace()
            .filter_map(|word| word.strip_prefix('-')?.trim_start_matches('-').split('=').next());
        let outranking = flags.find(|flag| [FOUNDING, DIVERTING, &["s", "d", "c"]].concat().contains(flag));
        let unit = self.unit();
        outranking
            .map_or(Ok(()), |flag| refuse(format!("{unit} passes --{flag}, which outranks Muster's drop-in")))
    }

    fn refuse_renaming(self, host: &Host, files: &[(PathBuf, Keys)], command: &str) -> Result<(), Problem> {
        let words = format!("{} ", command.replace('=', " "));
        let source = |(key, value): (&str, &str)| {
            let is_value = |given: &Value| *given == value || *given == true;
            let in_file = files
                .iter()
                .find(|(path, keys)| *path != self.drop_in() && keys.get(key).is_some_and(is_value));
            let variable = self
                .variable(host, &key.to_uppercase().replace('-', "_"))
                .filter(|(_, given)| given == value);
            let is_switched_on = value == "true"
                && words.contains(&format!("-{key} "))
                && !words.contains(&format!("-{key} false"));
            let is_passed = is_switched_on || words.contains(&format!("-{key} {value} "));
            let source =
                in_file.map(|(path, _)| path.display().to_string()).or(variable.map(|(path, _)| path));
            Some(format!("{} sets {key} to {value}", source.or(is_passed.then(|| self.unit().to_owned()))?))
        };
        let Some(cause) = RENAMING.into_iter().find_map(source).filter(|_| self.is_rke2()) else {
            return Ok(());
        };
        let message = format!("{cause}, so the node would not take the name that Muster claims");
        Err(Problem::new(
            Reason::InvalidConfig,
            message,
            "remove it there, and set node-name; for a cloud controller, use the provider external",
        ))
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
    fn so_is_a_variable_of_the_unit_that_could() {
        let test = TestHost::new();
        test.put("/etc/default/k3s", "K3S_TOKEN='x'\nK3S_DATASTORE_ENDPOINT='mysql://a:hunter2@db'\n");
        let message = SERVER.refuse_overrides(&test.host, "k3s server").unwrap_err().message;
        assert!(message.starts_with("/etc/default/k3s sets K3S_DATASTORE") && !message.contains("hunter2"));
        test.put("/etc/systemd/system/k3s.service.env", "K3S_DATASTORE_ENDPOINT=''\n");
        assert_eq!(SERVER.refuse_overrides(&test.host, "k3s server"), Ok(()));
    }

    #[test]
    fn so_is_a_flag_with_which_rke2_names_the_node() {
        for (flags, refused) in [
            ("--cloud-provider-name=aws", true),
            ("--cloud-provider-name aws --debug", true),
            ("--cloud-provider-name external", false),
            ("--node-name-from-cloud-provider-metadata", true),
            ("--node-name-from-cloud-provider-metadata=false", false),
        ] {
            let agent = K3s { product: "rke2", is_server: false };
            assert_eq!(
                agent.refuse_overrides(&TestHost::new().host, &format!("rke2 agent {flags}")).is_err(),
                refused,
                "{flags}"
            );
        }
    }

    #[test]
    fn the_settings_win_over_earlier_files_and_lose_to_later_ones() {
        let (test, mut settings) = (TestHost::new(), Settings::default());
        test.put(SERVER.etc("config.yaml"), "a: early\nb: early\nc: early");
        test.put(SERVER.drop_in(), "a: stale");
        test.put(SERVER.etc("config.yaml.d/90.yaml"), "c: late");
        settings.k3s_config.extend(["b", "c"].map(|key| (key.to_owned(), "ours".into())));
        let values = ["a", "b", "c"].map(|key| SERVER.value_in_force(&test.host, &settings, key).unwrap());
        assert_eq!(values, ["early", "ours", "late"]);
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
