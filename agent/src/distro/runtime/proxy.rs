//! A proxy, in a unit's environment. It is in a file of its own, since anybody may read `Environment=`.

use itertools::Itertools;
use serde_json::{Value, json};

use super::UNITS;
use crate::distro::{Format, Keys, ManagedFile, YAML};
use crate::model::{Environment, Settings};

const ALWAYS_DIRECT: [&str; 5] = ["localhost", "127.0.0.0/8", "::1", "169.254.169.254", ".svc"];

const VARIABLES: Format = Format {
    read: |bytes| {
        let text = String::from_utf8_lossy(bytes);
        Ok(text
            .lines()
            .filter_map(|line| line.split_once('='))
            .map(|(name, value)| (name.to_owned(), value.into()))
            .collect())
    },
    write: |keys, _| Ok(lines(keys)),
    settings: |keys| {
        let value = |name| keys.get(name).cloned().unwrap_or_default();
        json!({ "proxy": { "http": value("HTTP_PROXY"), "https": value("HTTPS_PROXY"), "no-proxy": value("NO_PROXY") } })
    },
    is_shared: false,
};
const DROP_IN: Format = Format {
    write: |keys, _| Ok(format!("[Service]\n{}", lines(keys))),
    settings: YAML.settings,
    ..VARIABLES
};

fn lines(keys: &Keys) -> String {
    keys.iter().map(|(name, value)| format!("{name}={}\n", value.as_str().unwrap_or_default())).collect()
}

/// A runtime's network plugins inherit this, and call the API at its address among the Services.
pub fn files(
    unit: &str,
    settings: &Settings,
    environment: &Environment,
    also_direct: &[&str],
) -> Vec<ManagedFile> {
    let Some(proxy) = &settings.proxy else { return Vec::new() };
    let published = environment.published_config.get("clusterDomain").and_then(Value::as_str);
    let domain = format!(".{}", settings.cluster_domain.as_deref().or(published).unwrap_or("cluster.local"));
    let address = environment.address.as_ref().map(|address| address.ip.to_string());
    let second_address = environment.second_address.map(|ip| ip.to_string());
    let own = [&domain]
        .into_iter()
        .chain(&environment.name)
        .chain(&address)
        .chain(&second_address)
        .chain(&environment.direct_hosts)
        .chain(&proxy.no_proxy);
    let direct = ALWAYS_DIRECT
        .into_iter()
        .chain(also_direct.iter().copied())
        .chain(own.map(String::as_str))
        .unique()
        .join(",");
    let variables = [
        ("HTTP_PROXY", proxy.http.clone()),
        ("HTTPS_PROXY", proxy.https.clone()),
        ("NO_PROXY", Some(direct)),
    ];
    let variables =
        variables.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.into()))).collect();
    let path = |name| format!("{UNITS}/{unit}.d/{name}");
    let drop_in =
        Keys::from_iter([("EnvironmentFile".to_owned(), format!("-{}", path("muster-proxy.env")).into())]);
    vec![
        ManagedFile {
            path: path("muster-proxy.env").into(),
            mode: 0o600,
            format: VARIABLES,
            keys: variables,
        },
        ManagedFile {
            path: path("50-muster-proxy.conf").into(),
            mode: 0o644,
            format: DROP_IN,
            keys: drop_in,
        },
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{NodeAddress, Proxy};

    #[test]
    fn both_of_a_nodes_addresses_are_reached_directly() {
        let environment = Environment {
            address: Some(NodeAddress { ip: [10, 0, 0, 5].into(), interface: "eth0".into() }),
            second_address: "fd00::5".parse().ok(),
            ..Environment::default()
        };
        let settings = Settings { proxy: Some(Proxy::default()), ..Settings::default() };
        let written = lines(&files("crio.service", &settings, &environment, &[])[0].keys);
        assert!(written.contains(",10.0.0.5,fd00::5"), "{written}");
    }
}
