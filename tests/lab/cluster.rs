//! A control plane made by the real `kubeadm init`, and what scenarios ask of it.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::command::random_hex;
use crate::images::PAUSE;
use crate::kubeadm::{self, INIT_CONFIG};
use crate::{Api, ClusterSpec, Host, HostSpec, Lab, Network, Node, Stack, eventually, kubespray};

const PODS: &str = "/api/v1/namespaces/default/pods";

/// A bootstrap token.
#[derive(Clone)]
pub struct Token {
    pub id: String,
    pub secret: String,
}

impl Token {
    /// Well formed, and known to no cluster.
    pub fn random() -> Result<Self> {
        Ok(Self { id: format!("t{}", random_hex(5)?), secret: random_hex(16)? })
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.id, self.secret)
    }
}

#[derive(Clone)]
pub struct Cluster {
    pub api: Api,
    pub vip: Ipv4Addr,
    pub stack: Stack,
    /// Of the endpoint, and of the first API server.
    pub port: u16,
    pub token: Token,
    /// The CA's pin, as `sha256:...`.
    pub pin: String,
}

impl Cluster {
    pub(crate) fn prepare(lab: &Lab, spec: &ClusterSpec) -> Result<Self> {
        let network = spec.network.clone().map_or_else(|| lab.network(), Ok)?;
        let host = HostSpec::new(&network)?.stack(spec.stack);
        let (name, token) = (format!("cp{}", host.address.octets()[3]), Token::random()?);
        let config =
            kubeadm::init_config(spec, host.address, &token, &lab.sandbox.binaries, crate::wait::slowdown()?);
        let host =
            lab.boot(host.hostname(&name).control_plane().also_at(spec.vip).file(INIT_CONFIG, config))?;
        host.sh("for name in etcd control-plane; do lab-runtime import /opt/images/$name.tar; done")?;
        if spec.like_kubespray {
            kubespray::prepare(&host, spec.vip)?;
        }
        host.sh(&format!("kubeadm init phase certs ca --config {INIT_CONFIG}"))?;
        let ClusterSpec { vip, stack, port, .. } = *spec;
        Ok(Self { pin: read_pin(&host)?, api: Api(host), vip, stack, port, token })
    }

    /// Runs `kubeadm init` on a cluster from [`Lab::prepare_cluster`], and waits until it can be joined.
    pub fn init(&self) -> Result<()> {
        let _turn = crate::pace::turn_to_found();
        self.host().sh(&format!("kubeadm init --config {INIT_CONFIG}; systemctl enable -q --now lab-api"))?;
        self.wait_until_signed(&self.token)?;
        let account = "/api/v1/namespaces/default/serviceaccounts/default";
        eventually("the default service account", || self.api.get(account).map(drop))
    }

    /// Replaces the CA and all that it signed, with no overlap, and makes a new token. etcd's data stays.
    pub fn rotate_ca(&mut self) -> Result<()> {
        let host = self.host().clone();
        host.sh(&format!(
            "systemctl stop kubelet
             cd /etc/kubernetes
             rm -r *.conf pki/ca.* pki/apiserver.* pki/apiserver-kubelet-client.* /var/lib/kubelet/pki
             kubeadm init phase certs all --config {INIT_CONFIG}
             kubeadm init phase kubeconfig all --config {INIT_CONFIG}"
        ))?;
        host.reboot()?;
        eventually("the API server", || self.api.get("/api/v1/nodes"))?;
        host.sh(&format!("kubeadm init phase bootstrap-token --config {INIT_CONFIG}"))?;
        self.pin = read_pin(&host)?;
        self.token = self.new_token()?;
        Ok(())
    }

    /// The control-plane host.
    pub fn host(&self) -> &Host {
        &self.api.0
    }

    pub fn network(&self) -> &Network {
        &self.host().spec().network
    }

    /// Such as `10.77.0.100:6443`.
    pub fn endpoint(&self) -> String {
        SocketAddr::new(self.stack.primary(self.vip), self.port).to_string()
    }

    /// The least config that joins this cluster. More top-level keys can be appended.
    pub fn config(&self) -> String {
        format!(
            "version: 1\nserver: https://{}\nca-cert-hash: {}\ntoken: {}\n",
            self.endpoint(),
            self.pin,
            self.token
        )
    }

    /// What `kubeadm token create --print-join-command` prints after `kubeadm`.
    pub fn join_arguments(&self) -> String {
        format!("join {} --token {} --discovery-token-ca-cert-hash {}", self.endpoint(), self.token, self.pin)
    }

    /// That line for kubeadm itself, as it must be on a lab host.
    pub fn kubeadm_join(&self) -> String {
        format!(
            "kubeadm {} --ignore-preflight-errors {}",
            self.join_arguments(),
            kubeadm::WAIVED_CHECKS.join(",")
        )
    }

    /// A new machine on this cluster's network, with no config, no CNI and the service disabled.
    pub fn blank(&self) -> Result<HostSpec> {
        Ok(HostSpec::new(self.network())?.stack(self.stack))
    }

    /// A new machine that joins this cluster at boot and becomes Ready.
    pub fn worker(&self) -> Result<HostSpec> {
        Ok(self.blank()?.config(&self.config()).service().cni())
    }

    /// Runs kubectl as the administrator; the shell splits `arguments`.
    pub fn kubectl(&self, arguments: &str) -> Result<String> {
        self.host().sh(&format!("kubectl --kubeconfig /etc/kubernetes/admin.conf {arguments}"))
    }

    pub fn new_token(&self) -> Result<Token> {
        let token = Token::random()?;
        self.host().sh(&format!("kubeadm token create {token}"))?;
        self.wait_until_signed(&token)?;
        Ok(token)
    }

    /// A token that was good, and whose time has run out.
    pub fn expired_token(&self) -> Result<Token> {
        let token = self.new_token()?;
        self.expire(&token)?;
        Ok(token)
    }

    pub fn expire(&self, token: &Token) -> Result<()> {
        let secret = format!("/api/v1/namespaces/kube-system/secrets/bootstrap-token-{}", token.id);
        self.api.patch(&secret, &json!({"stringData": {"expiration": "2020-01-01T00:00:00Z"}}))?;
        eventually("the token to lapse", || (!self.has_signed(token)?).then_some(()).context("it is signed"))
    }

    /// Whether `cluster-info` holds a signature for `token`, as it does while the token lives.
    fn has_signed(&self, token: &Token) -> Result<bool> {
        let info = self.api.get("/api/v1/namespaces/kube-public/configmaps/cluster-info")?;
        Ok(info["data"][format!("jws-kubeconfig-{}", token.id)].is_string())
    }

    fn wait_until_signed(&self, token: &Token) -> Result<()> {
        eventually("cluster-info to be signed", || self.has_signed(token)?.then_some(()).context("it is not"))
    }

    pub fn find_node(&self, name: &str) -> Result<Option<Node>> {
        Ok(self.api.find(&format!("/api/v1/nodes/{name}"))?.map(Node))
    }

    pub fn node(&self, name: &str) -> Result<Node> {
        self.find_node(name)?.with_context(|| format!("there is no Node {name}"))
    }

    pub fn lease(&self, name: &str) -> Result<Value> {
        self.api.get(&format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}"))
    }

    /// Waits until the Node with the host's name is Ready, and shows the host's present boot.
    pub fn wait_ready(&self, host: &Host) -> Result<Node> {
        self.wait_ready_as(host, host.name())
    }

    pub fn wait_ready_as(&self, host: &Host, name: &str) -> Result<Node> {
        let boot_id = host.boot_id()?;
        eventually(&format!("the Node {name} to be Ready"), || {
            let node = self.node(name)?;
            ensure!(node.boot_id() == boot_id, "it shows the boot {}, not {boot_id}", node.boot_id());
            ensure!(node.is_ready(), "its conditions are {}", node.0["status"]["conditions"]);
            Ok(node)
        })
    }

    pub fn pod(&self, name: &str) -> Result<Value> {
        self.api.get(&format!("{PODS}/{name}"))
    }

    /// Has the scheduler put a pod on the host, and gives its name once its process runs there.
    pub fn run_pod(&self, host: &Host) -> Result<String> {
        let name = format!("on-{}-{}", host.name(), random_hex(4)?);
        let command = ["/bin/sh", "-c", "while :; do sleep 3600; done", &format!("lab-pod={name}")];
        let spec = json!({
            "nodeSelector": {"kubernetes.io/hostname": host.name()},
            "terminationGracePeriodSeconds": 1,
            "containers": [{"name": "main", "image": PAUSE, "imagePullPolicy": "Never", "command": command}],
        });
        self.api.create(PODS, &json!({"metadata": {"name": name}, "spec": spec}))?;
        self.wait_pod(host, &name)?;
        Ok(name)
    }

    /// Waits for `kubectl logs` to work: a kubelet with a new certificate drops the requests that it is authorizing.
    pub fn wait_logs(&self, pod: &str) -> Result<()> {
        eventually("kubectl logs to work", || self.kubectl(&format!("logs {pod}"))).map(drop)
    }

    pub fn delete_pod(&self, name: &str) -> Result<()> {
        self.api.delete(&format!("{PODS}/{name}")).map(drop)
    }

    /// Says whether there was one.
    pub fn delete_node(&self, name: &str) -> Result<bool> {
        self.api.delete(&format!("/api/v1/nodes/{name}"))
    }

    /// Waits until the pod is Running and has a process on the host, whose number it gives.
    pub fn wait_pod(&self, host: &Host, name: &str) -> Result<u32> {
        eventually(&format!("the pod {name} to run"), || {
            let status = &self.pod(name)?["status"];
            ensure!(status["phase"] == "Running", "its status is {status}");
            host.pod_process(name)?.context("it has no process")
        })
    }
}

fn read_pin(host: &Host) -> Result<String> {
    let digest = host.sh(
        "openssl x509 -in /etc/kubernetes/pki/ca.crt -noout -pubkey | openssl pkey -pubin -outform der | sha256sum",
    )?;
    Ok(format!("sha256:{}", digest.trim_end_matches([' ', '-'])))
}
