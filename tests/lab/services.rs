//! What makes a cluster's Services work: kubeadm's kube-proxy and CoreDNS, and routes between the hosts' pods.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use crate::command::{CommandExt, command};
use crate::kubeadm::INIT_CONFIG;
use crate::{Cluster, Host, HostSpec, Lab, conda, images};

const COREDNS: &str = "1.8.4";
const IMAGE: &str = "/opt/images/services.tar";
const SET_UP: &str = "/usr/local/sbin/lab-services";
/// kubeadm's has options that this CoreDNS is too old for, and forwards to a resolver that the lab lacks.
const COREFILE: &str = ".:53 {\n errors\n health\n ready\n kubernetes cluster.local\n}\n";

/// The image that kube-proxy and CoreDNS run from.
pub struct Services {
    image: Vec<u8>,
}

impl Lab {
    /// The error is [`crate::runner::Unavailable`] where CoreDNS cannot be had.
    pub fn services(&self) -> Result<Services> {
        let coredns = conda::program("MUSTER_LAB_COREDNS", "coredns", COREDNS, "coredns")?;
        let (debian, binaries) = (&self.sandbox.image[1], &self.sandbox.binaries);
        let mut files = iptables(debian)?;
        files.push(("usr/local/bin/kube-proxy".into(), binaries.dir.join("kube-proxy")));
        files.push(("bin/coredns".into(), coredns));
        let tags = [format!("lab.invalid/kube-proxy:{}", binaries.version), coredns_image()];
        let stage = self.scratch()?.join("services");
        images::pack(&stage, &tags, &files)?;
        Ok(Services { image: fs::read(stage.with_extension("tar"))? })
    }
}

impl Services {
    /// Runs kubeadm's phases for both. CoreDNS stays on the control plane, which no scenario resets.
    pub fn install(&self, cluster: &Cluster) -> Result<()> {
        let host = cluster.host();
        host.write(IMAGE, &self.image)?;
        host.sh(&set_up(host.address()))?;
        // The size of the connection table is the real machine's.
        let proxy = json!({
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration",
            "conntrack": {"maxPerCore": 0}, "oomScoreAdj": 0,
        });
        host.write("/root/addons.yaml", format!("{}---\n{proxy}\n", host.read(INIT_CONFIG)?))?;
        host.sh("kubeadm init phase addon all --config /root/addons.yaml")?;
        let corefile = json!({"data": {"Corefile": COREFILE}});
        cluster.api.patch("/api/v1/namespaces/kube-system/configmaps/coredns", &corefile)?;
        let pod = json!({
            "nodeSelector": {"kubernetes.io/hostname": host.name()},
            "containers": [{"name": "coredns", "image": coredns_image(), "command": ["coredns"]}],
        });
        let spec = json!({"replicas": 1, "strategy": {"$retainKeys": ["type"], "type": "Recreate"}, "template": {"spec": pod}});
        host.write("/root/coredns.json", json!({"spec": spec}).to_string())?;
        cluster.kubectl("-n kube-system patch deployment coredns --patch-file /root/coredns.json").map(drop)
    }

    /// Gives a host the image, and at each boot the routes.
    pub fn equip(&self, spec: HostSpec) -> HostSpec {
        let (script, hook) = (set_up(spec.address), format!("[Service]\nExecStartPre=sh -e {SET_UP}\n"));
        spec.file(IMAGE, &self.image)
            .file(SET_UP, script)
            .file("/etc/systemd/system/lab-images.service.d/services.conf", hook)
    }
}

impl Host {
    /// Does what a CNI would once `other` has moved to this address.
    pub fn route_pods_of(&self, other: &Host, address: Ipv4Addr) -> Result<()> {
        self.sh(&format!("ip route replace {} via {address}", other.spec().pod_range())).map(drop)
    }

    /// For a host whose routes went with its address.
    pub fn restore_pod_routes(&self) -> Result<()> {
        self.sh(&format!("sh -e {SET_UP}")).map(drop)
    }
}

fn coredns_image() -> String {
    format!("lab.invalid/coredns:{COREDNS}")
}

fn set_up(own: Ipv4Addr) -> String {
    let own = own.octets()[3];
    format!(
        "lab-runtime import {IMAGE}
         seq 11 199 | grep -vx {own} | sed 's|.*|route replace 10.244.&.0/24 via 10.77.0.&|' | ip -batch -\n"
    )
}

/// Debian's iptables, with its extensions and the libraries that it and CoreDNS load.
fn iptables(debian: &Path) -> Result<Vec<(String, PathBuf)>> {
    let list = "ls /usr/lib/*/xtables/*.so /usr/lib/*/libpthread.so.0 /usr/lib/*/libm.so.6
                ldd /usr/sbin/xtables-nft-multi | grep -o '/[^ ]*'";
    let mut files = Vec::new();
    for path in command!("chroot", debian, "sh", "-ec", list).run()?.lines() {
        let source = command!("chroot", debian, "realpath", path).run()?;
        files.push((path[1..].to_owned(), debian.join(&source[1..])));
    }
    let names = ["iptables", "iptables-save", "iptables-restore"];
    files.extend(names.map(|name| (format!("bin/{name}"), debian.join("usr/sbin/xtables-nft-multi"))));
    Ok(files)
}
