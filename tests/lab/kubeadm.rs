//! What a control plane is made of, and the kubeadm configuration that says so.

use std::net::{Ipv4Addr, SocketAddr};

use serde_json::{Value, json};

use crate::binaries::Binaries;
use crate::images::{CONTROL_PLANE, ETCD_TAG};
use crate::{HostSpec, Network, Stack, Token, audit, cgroups, kubespray};

/// The preflight checks that a lab host cannot pass.
pub const WAIVED_CHECKS: [&str; 2] = ["SystemVerification", "NumCPU"];
pub(crate) const INIT_CONFIG: &str = "/root/kubeadm.yaml";
pub(crate) const AUDIT_POLICY: &str = "/etc/lab-audit-policy.json";
const ANONYMOUS_OFF: &str = "/etc/lab-anonymous-off.json";

#[derive(Clone)]
pub struct ClusterSpec {
    /// A new network if absent.
    pub network: Option<Network>,
    pub vip: Ipv4Addr,
    /// Further flags of the API server, as name and value.
    pub api_server_args: Vec<(&'static str, &'static str)>,
    /// The same for the controller manager.
    pub controller_manager_args: Vec<(&'static str, &'static str)>,
    /// Needed with more than one control-plane host. Without it a starved controller does not exit.
    pub leader_election: bool,
    pub stack: Stack,
    pub port: u16,
    /// Without it, all but the health probes get 401. That takes Kubernetes 1.32.
    pub anonymous_access: bool,
    pub like_kubespray: bool,
}

impl Default for ClusterSpec {
    fn default() -> Self {
        Self {
            network: None,
            vip: Network::VIP,
            api_server_args: Vec::new(),
            controller_manager_args: Vec::new(),
            leader_election: false,
            stack: Stack::Ipv4,
            port: 6443,
            anonymous_access: true,
            like_kubespray: false,
        }
    }
}

impl HostSpec {
    /// What kubeadm needs to make this a control-plane host, but for the images.
    pub fn control_plane(mut self) -> Self {
        // Many hosts may be waiting on it.
        self.cpu_share = 4;
        let probes = ["/livez", "/readyz", "/healthz"].map(|path| json!({"path": path}));
        let anonymous_off = json!({
            "apiVersion": "apiserver.config.k8s.io/v1beta1", "kind": "AuthenticationConfiguration",
            "anonymous": {"enabled": true, "conditions": probes},
        });
        let spec = self.kubeadm().cni().enable("kubelet.service");
        spec.audit_policy().file(ANONYMOUS_OFF, anonymous_off.to_string())
    }

    pub(crate) fn audit_policy(self) -> Self {
        let quiet = ["system:masters", "kubeadm:cluster-admins", "system:serviceaccounts"];
        let policy = json!({
            "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
            "rules": [
                {"level": "None", "userGroups": quiet},
                {"level": "None", "users": ["system:kube-controller-manager", "system:kube-scheduler"]},
                {"level": "Metadata"},
            ],
        });
        self.file(AUDIT_POLICY, policy.to_string())
    }
}

pub(crate) fn init_config(
    spec: &ClusterSpec,
    address: Ipv4Addr,
    token: &Token,
    binaries: &Binaries,
    slowdown: u32,
) -> String {
    let is_old = binaries.minor < 31;
    let format = if is_old { "kubeadm.k8s.io/v1beta3" } else { "kubeadm.k8s.io/v1beta4" };
    let arguments = |pairs: &[(&str, &str)]| -> Value {
        match is_old {
            true => pairs.iter().copied().collect(),
            false => pairs.iter().map(|(name, value)| json!({"name": name, "value": value})).collect(),
        }
    };
    let [api_server, controller_manager, scheduler] = CONTROL_PLANE
        .map(|name| volume("program", &format!("/opt/kubernetes/{name}"), &format!("/bin/{name}"), "File"));
    let election = ("leader-elect", if spec.leader_election { "true" } else { "false" });
    // In megabytes: a log that is rotated would lose what scenarios count.
    let mut api_flags = vec![
        ("audit-policy-file", AUDIT_POLICY),
        ("audit-log-path", audit::LOG),
        ("audit-log-maxsize", "10000"),
    ];
    api_flags.extend((!spec.anonymous_access).then_some(("authentication-config", ANONYMOUS_OFF)));
    api_flags.extend(&spec.api_server_args);
    let stack = spec.stack;
    let node_ip: Vec<_> = stack.addresses(address).iter().map(ToString::to_string).collect();
    let waived = [
        &WAIVED_CHECKS[..],
        &["ExternalEtcdVersion", "FileContent--proc-sys-net-ipv6-conf-default-forwarding"],
    ];
    let mut documents = [
        json!({
            "apiVersion": format, "kind": "InitConfiguration",
            "bootstrapTokens": [{"token": token.to_string()}],
            "localAPIEndpoint": {"advertiseAddress": stack.primary(address), "bindPort": spec.port},
            "nodeRegistration": {
                "imagePullPolicy": "Never",
                "ignorePreflightErrors": waived.concat(),
                "kubeletExtraArgs": arguments(&[("node-ip", &node_ip.join(","))]),
            },
            "skipPhases": ["addon"],
        }),
        json!({
            "apiVersion": format, "kind": "ClusterConfiguration",
            "kubernetesVersion": binaries.version,
            "controlPlaneEndpoint": SocketAddr::new(stack.primary(spec.vip), spec.port),
            "imageRepository": "lab.invalid",
            "networking": {
                "podSubnet": stack.pick("10.244.0.0/16", "fd44::/56").join(","),
                "serviceSubnet": stack.pick("10.96.0.0/12", "fd96::/112").join(","),
            },
            "etcd": {"local": {"imageTag": ETCD_TAG, "extraArgs": arguments(&[("unsafe-no-fsync", "true")])}},
            "apiServer": {
                "extraArgs": arguments(&api_flags),
                "extraVolumes": [
                    api_server,
                    volume("audit-policy", AUDIT_POLICY, AUDIT_POLICY, "File"),
                    volume("anonymous-off", ANONYMOUS_OFF, ANONYMOUS_OFF, "File"),
                    volume("audit-log", audit::LOG_DIR, audit::LOG_DIR, "DirectoryOrCreate"),
                ],
            },
            "controllerManager": {
                "extraArgs": arguments(&[&[election], &spec.controller_manager_args[..]].concat()),
                "extraVolumes": [controller_manager],
            },
            "scheduler": {"extraArgs": arguments(&[election]), "extraVolumes": [scheduler]},
        }),
        // The disk is the real machine's: however full it is, nothing may be evicted for it.
        json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "cgroupDriver": cgroups::driver(),
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
        }),
    ];
    if slowdown > 1 && !is_old {
        let minutes = |usual: u32| format!("{}m", usual * slowdown);
        documents[0]["timeouts"] = json!({
            "controlPlaneComponentHealthCheck": minutes(4), "kubeletHealthCheck": minutes(4), "kubernetesAPICall": minutes(1),
        });
    }
    if spec.like_kubespray {
        kubespray::configure(&mut documents[1], spec.vip);
    }
    documents.map(|document| format!("---\n{document:#}\n")).concat()
}

fn volume(name: &str, on_host: &str, in_pod: &str, kind: &str) -> Value {
    json!({"name": name, "hostPath": on_host, "mountPath": in_pod, "pathType": kind, "readOnly": kind == "File"})
}
