//! What a cluster of several control-plane hosts needs: their image, the shared certificates and a VIP that moves.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::command::random_hex;
use crate::{Api, Cluster, Host, HostSpec, eventually};

const CERTIFICATES: &str = "/api/v1/namespaces/kube-system/secrets/kubeadm-certs";
const KEEPALIVED_CONFIG: &str = "/etc/keepalived/keepalived.conf";
const LOAD_IMAGES: &str = "[Service]\nExecStartPre=lab-runtime import /opt/images/etcd.tar\n\
                           ExecStartPre=lab-runtime import /opt/images/control-plane.tar\n";

/// Any host whose API server runs may hold the VIP, and keeps it for as long as that is so.
fn keepalived_config(vip: Ipv4Addr) -> String {
    format!(
        "global_defs {{\n script_user root\n}}
         vrrp_script api {{\n script \"/usr/bin/pgrep -x kube-apiserver\"\n interval 2\n fall 3\n init_fail\n}}
         vrrp_instance api {{
           state BACKUP\n nopreempt\n interface eth0\n virtual_router_id 77\n advert_int 1
           virtual_ipaddress {{\n {vip}/24\n }}
           track_script {{\n api\n }}
         }}\n"
    )
}

impl HostSpec {
    /// A host that can become a further control plane: kubeadm, the images and keepalived.
    pub fn spare_control_plane(self, vip: Ipv4Addr) -> Self {
        self.control_plane()
            .file("/etc/systemd/system/lab-images.service.d/control-plane.conf", LOAD_IMAGES)
            .file(KEEPALIVED_CONFIG, keepalived_config(vip))
    }
}

impl Host {
    pub fn has_address(&self, address: Ipv4Addr) -> Result<bool> {
        Ok(!self.sh(&format!("ip -o address show to {address}"))?.is_empty())
    }
}

impl Cluster {
    /// A certificate key that nothing was uploaded with yet.
    pub fn new_certificate_key() -> Result<String> {
        Ok(random_hex(32)? + &random_hex(32)?)
    }

    /// By the full path, since a scenario may be watching what /usr/bin/kubeadm is called with.
    pub fn upload_certificates(&self, key: &str) -> Result<()> {
        self.host()
            .sh(&format!(
                "/opt/kubernetes/kubeadm init phase upload-certs --upload-certs --certificate-key {key}"
            ))
            .map(drop)
    }

    /// The same by the cluster's own config, which alone names an external etcd's files. Gives the key.
    pub fn upload_all_certificates(&self) -> Result<String> {
        let config = crate::kubeadm::INIT_CONFIG;
        let printed =
            self.host().sh(&format!("kubeadm init phase upload-certs --upload-certs --config {config}"))?;
        Ok(printed.lines().next_back().context("kubeadm printed no key")?.to_owned())
    }

    /// Ends the two hours now: the token that owns the Secret lapses, and the cluster does the rest.
    pub fn expire_certificates(&self) -> Result<()> {
        let secret = self.api.get(CERTIFICATES)?;
        let owner = secret["metadata"]["ownerReferences"][0]["name"].as_str().context("it has no owner")?;
        let lapsed = json!({"stringData": {"expiration": "2020-01-01T00:00:00Z"}});
        self.api.patch(&format!("/api/v1/namespaces/kube-system/secrets/{owner}"), &lapsed)?;
        eventually("the uploaded certificates to go", || {
            self.api.find(CERTIFICATES)?.is_none().then_some(()).context("they are there")
        })
    }

    /// The first host has the VIP as a fixed address, which would come back if it booted again.
    pub fn hand_vip_to_keepalived(&self) -> Result<()> {
        let (host, vip) = (self.host(), self.vip);
        host.write(KEEPALIVED_CONFIG, keepalived_config(vip))?;
        host.sh(&format!("ip address del {vip}/24 dev eth0; systemctl restart keepalived"))?;
        eventually("keepalived to take the VIP", || {
            host.has_address(vip)?.then_some(()).context("it has not")
        })
    }

    /// The same cluster, asked through this control-plane host's own API server and never through the VIP.
    pub fn through(&self, host: &Host) -> Result<Self> {
        host.sh(&format!(
            "sed -i 's,server: .*,server: https://{}:6443,' /etc/kubernetes/admin.conf; systemctl restart lab-api",
            host.address()
        ))?;
        let cluster = Self { api: Api(host.clone()), ..self.clone() };
        eventually(&format!("the API server of {}", host.name()), || cluster.api.get("/api/v1/nodes"))?;
        Ok(cluster)
    }

    /// Asks this host's own etcd.
    pub fn etcdctl(&self, arguments: &str) -> Result<String> {
        self.host().sh(&format!(
            "cd /etc/kubernetes/pki/etcd
             etcdctl --cacert ca.crt --cert peer.crt --key peer.key --endpoints https://127.0.0.1:2379 {arguments}"
        ))
    }

    pub fn etcd_members(&self) -> Result<Vec<Value>> {
        let list = self.etcdctl("member list -w json")?;
        serde_json::from_str::<Value>(&list)?["members"].as_array().cloned().context("there are no members")
    }
}
