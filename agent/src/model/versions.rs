//! What Muster knows of Kubernetes versions: each is the first minor of which its line is true.
//! The kubelet's fields and flags have theirs in `config/kubelet_schema`.

/// The kubelet takes `--config-dir` without an alpha switch in its environment.
pub const CONFIG_DIR: u32 = 30;
/// The kubelet takes its cgroup driver from a runtime that tells it.
pub const DRIVER_FROM_RUNTIME: u32 = 31;
/// kubeadm reads v1beta4, and has the phase `kubelet-wait-bootstrap`.
pub const KUBEADM_V1BETA4: u32 = 31;
/// k3s and RKE2 read drop-ins for the kubelet's config.
pub const K3S_KUBELET_DROP_INS: u32 = 32;
/// kubeadm points a control plane's kubelet at its own API server, unless a feature gate says otherwise.
pub const LOCAL_API_SERVER: u32 = 33;
/// kubeadm keeps the runtime's socket in `instance-config.yaml`, and not in a flag and on the Node.
pub const INSTANCE_CONFIG: u32 = 34;
/// The kubelet exits on cgroup v1, unless `failCgroupV1` is false.
pub const FAILS_ON_CGROUP_V1: u32 = 35;
/// containerd supports it only in 2.x.
pub const NEEDS_CONTAINERD_2: u32 = 36;
/// Its sources have not been read.
pub const UNKNOWN: u32 = 38;
