//! Whether this host holds a cluster's data.

use std::io;

use super::Host;
use crate::model::Datastore;

const MANIFESTS: &str = "/etc/kubernetes/manifests";
const DATA: &[&str] = &[
    "/var/lib/etcd/member",
    "/var/lib/rancher/k3s/server/db/state.db",
    "/var/lib/rancher/k3s/server/db/etcd/member",
    "/var/lib/rancher/rke2/server/db/etcd/member",
    // During a recovery a control plane has neither its manifests nor its data in place.
    "/etc/kubernetes/pki/apiserver.key",
    "/etc/kubernetes/pki/etcd/server.key",
    "/etc/kubernetes/ssl/apiserver.key",
    // A server with an external datastore still holds the cluster's keys.
    "/var/lib/rancher/k3s/server/tls/server-ca.key",
    "/var/lib/rancher/rke2/server/tls/server-ca.key",
];

impl Host {
    pub fn datastore(&self) -> Datastore {
        Datastore::of(self.datastore_evidence())
    }

    pub(crate) fn datastore_evidence(&self) -> io::Result<Option<String>> {
        for path in DATA {
            if self.exists(path)? {
                return Ok(Some(format!("{path} exists")));
            }
        }
        let is_of_control_plane =
            |name: &str| name.starts_with("etcd") || name.starts_with("kube-apiserver.");
        let manifest =
            self.names_in(MANIFESTS)?.into_iter().find(|name| is_of_control_plane(&name.to_string_lossy()));
        Ok(manifest.map(|path| format!("{MANIFESTS}/{} exists", path.display())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestHost;

    #[test]
    fn data_a_manifest_or_doubt_count_and_a_workers_static_pod_does_not() {
        for (path, holds) in [
            ("/var/lib/etcd/member/wal/0.wal", true),
            ("/etc/kubernetes/manifests/kube-apiserver.yaml", true),
            ("/var/lib/etcd", true),
            ("/etc/kubernetes/manifests/kube-vip.yaml", false),
        ] {
            let test = TestHost::new();
            test.put(path, "");
            assert_eq!(test.host.datastore() != Datastore::Absent, holds, "{path}");
        }
    }
}
