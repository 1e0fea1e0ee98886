//! Every place where a k3s or RKE2 server on this host may have been told to keep its data.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::K3s;
use crate::host::Host;
use crate::host::invocation::Invocation;
use crate::kube::Kubeconfig;

impl K3s {
    /// A server's files under any data directory that a unit, a config file or a variable names. All are
    /// looked at, not only the one that wins: the data may be from before a change.
    pub(crate) fn server_files(self, host: &Host, units: &[Invocation]) -> io::Result<Option<PathBuf>> {
        let mut candidates = self.configured_directories(host, &self.etc("config.yaml"))?;
        for unit in units {
            let variables = unit.variables(host)?;
            let variable =
                |name: &str| variables.get(&format!("{}_{name}", self.product.to_uppercase())).cloned();
            let place = |text: String| expand(&text, &variables).map(|path| unit.directory.join(path));
            // Before that they are another program's, such as a shell's `-c`.
            let is_ours = |word: &String| word == "server" || word.rsplit('/').next() == Some(self.product);
            let words: Vec<_> = unit
                .words(host)?
                .into_iter()
                .map(|(word, _)| word)
                .skip_while(|word| !is_ours(word))
                .collect();
            let mut named: Vec<_> = values(&words, ["data-dir", "d"]).chain(variable("DATA_DIR")).collect();
            for config in values(&words, ["config", "c"]).chain(variable("CONFIG_FILE")) {
                named.extend(self.configured_directories(host, &place(config)?)?);
            }
            named.extend(self.configured_directories(host, &self.etc("config.yaml"))?);
            named.extend(unit.home.iter().map(|home| format!("{home}/.rancher/{}", self.product)));
            for text in named {
                candidates.push(place(text)?.display().to_string());
            }
        }
        let default = Path::new("/var/lib/rancher").join(self.product);
        for directory in candidates.iter().map(|text| Path::new("/").join(text.replace("${HOME}", "/root"))) {
            // The default directory is judged by its files, since sites put manifests there in advance.
            if directory != default && host.exists(directory.join("server"))? {
                return Ok(Some(directory.join("server")));
            }
        }
        self.admin_kubeconfig(host)
    }

    fn configured_directories(self, host: &Host, main: &Path) -> io::Result<Vec<String>> {
        let files = self.config_files_from(host, main)?;
        let entries = files.iter().flat_map(|(_, keys)| keys);
        let values = entries.filter(|(key, _)| ["data-dir", "d"].contains(&key.trim_end_matches('+')));
        let texts =
            values.flat_map(|(_, value)| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        Ok(texts.filter_map(|text| text.as_str().map(str::to_owned)).collect())
    }

    /// A server that was started by hand leaves no unit, but this. Beside a unit it is a copy or a leftover.
    fn admin_kubeconfig(self, host: &Host) -> io::Result<Option<PathBuf>> {
        let path = self.etc(&format!("{}.yaml", self.product));
        let is_own = |bytes: Vec<u8>| {
            Kubeconfig::parse(&bytes, Path::new("/")).is_ok_and(|file| file.server.is_local_only())
        };
        Ok((host.rancher_product().is_none() && host.read(&path)?.is_some_and(is_own)).then_some(path))
    }
}

/// The values of a flag. systemd shows a command without its quotes, so each run of the words up to the
/// next flag may be the value.
fn values<'a>(words: &'a [String], names: [&'a str; 2]) -> impl Iterator<Item = String> + 'a {
    let at = move |index: usize| {
        let flag = words[index].strip_prefix('-')?.trim_start_matches('-');
        let (name, first) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        let rest = words[index + 1..].iter().map(String::as_str).take_while(|word| !word.starts_with('-'));
        let parts: Vec<_> = first.into_iter().chain(rest).collect();
        let run = |length| parts[..length].join(" ").trim_matches(['"', '\'']).to_owned();
        names.contains(&name).then(|| (1..=parts.len()).map(run).collect::<Vec<_>>())
    };
    (0..words.len()).filter_map(at).flatten()
}

/// A variable that has no value makes the place unknown.
fn expand(text: &str, variables: &BTreeMap<String, String>) -> io::Result<String> {
    let replace =
        |text: String, (name, value): (&String, &String)| text.replace(&format!("${{{name}}}"), value);
    let expanded = variables.iter().fold(text.to_owned(), replace);
    if expanded.contains('$') {
        return Err(io::Error::other(format!("a unit names the place {text}, which cannot be resolved")));
    }
    Ok(expanded)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestHost;

    const SERVER: K3s = K3s { product: "k3s", is_server: true };

    #[test]
    fn what_cannot_be_resolved_or_read_is_an_error_and_no_absence() {
        let test = TestHost::new();
        let unit = |command: &str| {
            [Invocation { command: command.into(), directory: "/".into(), ..Invocation::default() }]
        };
        assert_eq!(SERVER.server_files(&test.host, &unit("k3s server $UNSET -d /a")).unwrap(), None);
        assert!(SERVER.server_files(&test.host, &unit("k3s server -d ${UNSET}/k3s")).is_err());
        test.put(SERVER.etc("config.yaml"), "data-dir: [");
        assert!(SERVER.server_files(&test.host, &[]).is_err());
    }

    #[test]
    fn a_helper_script_and_a_copied_kubeconfig_are_no_datastore() {
        let test = TestHost::new();
        let command = "/bin/sh -c /usr/local/bin/prepare.sh $x".into();
        test.put("/usr/local/bin/prepare.sh", "#!/bin/sh\n[ -e /a ] && b: c: d");
        let units = [Invocation { command, directory: "/".into(), ..Invocation::default() }];
        assert_eq!(SERVER.server_files(&test.host, &units).unwrap(), None);
        test.put(
            SERVER.etc("k3s.yaml"),
            "clusters: [{name: a, cluster: {server: 'https://127.0.0.1:6443', certificate-authority: /ca}}]",
        );
        assert!(SERVER.server_files(&test.host, &[]).unwrap().is_some());
        test.put("/etc/systemd/system/k3s-agent.service", "");
        assert_eq!(SERVER.server_files(&test.host, &[]).unwrap(), None);
    }

    #[test]
    fn a_directory_that_a_later_file_replaces_is_still_looked_at() {
        let test = TestHost::new();
        test.put(SERVER.etc("config.yaml"), "data-dir: /old");
        test.put(SERVER.etc("config.yaml.d/1.yaml"), "data-dir: /new");
        test.put("/old/server/db/state.db", "");
        assert_eq!(SERVER.server_files(&test.host, &[]).unwrap(), Some("/old/server".into()));
    }
}
