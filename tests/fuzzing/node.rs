//! The files that the agent finds on a node.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use muster_agent::config::lease_option;
use muster_agent::host::mounts::{self, Scope};
use muster_agent::host::{stamp, store};
use muster_agent::kube::Kubeconfig;
use muster_agent::model::{Distribution, NodeType, Settings, minor_version};

use crate::sandbox::*;

pub fn lease(input: &[u8]) -> bool {
    let text = || Some(String::from_utf8_lossy(input).into_owned());
    lease_option("2", text, &[]);
    lease_option("a.leases", text, &[address().ip]);
    assert_eq!(lease_option("a.leases", text, &[]), None, "the lease is not this host's");
    let option = lease_option("2", || Some(format!("OPTION_224={}", hex::encode(input))), &[]);
    assert_eq!(option.as_deref(), text().as_deref().map(|text| text.trim_end_matches('\0')));
    true
}

pub fn kubeconfig(input: &[u8]) -> bool {
    let parsed = Kubeconfig::parse(input, Path::new("/"));
    match &parsed {
        Ok(kubeconfig) => {
            let _ = (kubeconfig.load_ca(|_| Ok(None)), kubeconfig.load_identity(|_| Ok(None)));
            assert_no_secret(&format!("{:?}", kubeconfig.token));
        }
        Err(error) => assert_no_secret(&error.to_string()),
    }
    parsed.is_ok()
}

/// A mount that was missed or misread could be a volume.
pub fn mountinfo(input: &[u8]) -> bool {
    if let Ok(table) = mounts::parse(input) {
        assert_eq!(table.len(), input.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()).count());
        assert!(table.iter().all(|mount| mounts::holding(&table, &mount.point).is_some()));
    }
    let escape = |byte: &u8| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![*byte],
    };
    let escaped: Vec<_> = input.iter().flat_map(escape).collect();
    let table = mounts::parse(&[b"2 1 8:1 / /k/v", &*escaped, b" rw - ext4 /dev/a rw"].concat()).unwrap();
    let found = mounts::within(table, &Scope { below: vec!["/k".into()], at: Vec::new() });
    assert_eq!(found[0].point.as_os_str().as_bytes(), [b"/k/v", input].concat());
    true
}

/// What opens must open alike once it is saved again. Staged changes are never applied.
pub fn record(input: &[u8]) -> bool {
    let sandbox = Sandbox::new();
    let host = &sandbox.host;
    sandbox.put(store::RECORD, input);
    sandbox.put("/var/lib/muster/staged.json", input);
    let mut opens = false;
    if let Ok(Some(record)) = host.record() {
        for now in [0, record.repairs.at, u64::MAX] {
            assert!(record.repairs.after_one_more(now).wait(now).is_some_and(|wait| wait.as_secs() <= 300));
        }
        host.save_record(&record).unwrap();
        assert_eq!(host.record().unwrap(), Some(record));
        opens = true;
    }
    if let Ok(Some(changes)) = host.staged() {
        let before = serde_json::to_value(&changes).unwrap();
        host.stage(changes).unwrap();
        assert_eq!(serde_json::to_value(host.staged().unwrap()).unwrap(), before);
        opens = true;
    }
    opens
}

/// As a config file of k3s, as its unit's variables, and as that unit's command line.
#[allow(deprecated)]
pub fn k3s(input: &[u8]) -> bool {
    let distro =
        muster_agent::distro::Distro { distribution: Distribution::K3s, node_type: NodeType::ControlPlane };
    let k3s = distro.k3s().unwrap();
    for path in ["/etc/rancher/k3s/config.yaml.d/90.yaml", "/etc/default/k3s"] {
        let sandbox = Sandbox::new();
        sandbox.put(path, input);
        distro.inspect(&sandbox.host);
        k3s.value_in_force(&sandbox.host, &Settings::default(), "docker");
        if let Err(problem) = k3s.refuse_overrides(&sandbox.host, &String::from_utf8_lossy(input)) {
            assert_no_secret(&problem.to_string());
        }
    }
    true
}

pub fn stamp(input: &[u8]) -> bool {
    let Some(version) = stamp::only_version(input) else { return false };
    assert!(String::from_utf8_lossy(input).contains(&format!("\0{version}\0")), "{version} was made up");
    assert!(minor_version(&version).is_some(), "{version} has no minor");
    true
}
