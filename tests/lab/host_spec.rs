//! What a host is made of before it first boots.

use std::net::Ipv4Addr;

use anyhow::Result;
use serde_json::json;

use crate::{CONFIG_FILE, Host, Network, Stack};

/// What tells one machine from another. It is not on the disk, so a clone does not carry it.
#[derive(Clone, Debug)]
pub struct Hardware {
    pub uuid: String,
    pub serial: String,
    pub mac: String,
}

impl Hardware {
    fn numbered(number: u8) -> Self {
        Self {
            uuid: format!("6c1a7b52-94e3-4d08-b5f1-5254007700{number:02x}"),
            serial: format!("LAB7Q{number:03}"),
            mac: format!("52:54:00:77:00:{number:02x}"),
        }
    }
}

#[derive(Clone)]
pub struct HostSpec {
    pub network: Network,
    pub hostname: String,
    pub address: Ipv4Addr,
    pub hardware: Hardware,
    pub stack: Stack,
    pub(crate) static_addresses: Vec<Ipv4Addr>,
    pub(crate) cmdline: String,
    pub(crate) files: Vec<(String, Vec<u8>)>,
    /// Shell commands, run in a chroot of the disk after the files are written.
    pub(crate) preparations: Vec<String>,
    pub(crate) kubernetes_tools: bool,
    pub(crate) disk_of: Option<Host>,
    pub(crate) small_disk: bool,
    /// Against other hosts, when the CPUs are short.
    pub(crate) cpu_share: usize,
}

impl HostSpec {
    /// A new machine with a kubelet, containerd and the agent. Only containerd is enabled.
    pub fn new(network: &Network) -> Result<Self> {
        let address = network.new_address()?;
        let number = address.octets()[3];
        Ok(Self::blank(network, format!("w{number}"), address, Hardware::numbered(number)))
    }

    /// The same hardware, name and address, with a blank disk.
    pub fn reimaged(&self) -> Self {
        Self::blank(&self.network, self.hostname.clone(), self.address, self.hardware.clone())
            .stack(self.stack)
    }

    fn blank(network: &Network, hostname: String, address: Ipv4Addr, hardware: Hardware) -> Self {
        Self {
            network: network.clone(),
            hostname,
            address,
            hardware,
            stack: Stack::Ipv4,
            static_addresses: vec![address],
            cmdline: "root=/dev/vda1 ro".into(),
            files: Vec::new(),
            preparations: Vec::new(),
            kubernetes_tools: false,
            disk_of: None,
            small_disk: false,
            cpu_share: 1,
        }
    }

    pub fn hostname(mut self, hostname: &str) -> Self {
        self.hostname = hostname.into();
        self
    }

    pub fn hardware(mut self, hardware: Hardware) -> Self {
        self.hardware = hardware;
        self
    }

    pub fn stack(mut self, stack: Stack) -> Self {
        self.stack = stack;
        self
    }

    /// Replaces the address that the host was given.
    pub fn address(mut self, address: Ipv4Addr) -> Self {
        self.address = address;
        self.static_addresses = vec![address];
        self
    }

    /// A further address on `eth0`, such as a VIP.
    pub fn also_at(mut self, address: Ipv4Addr) -> Self {
        self.static_addresses.push(address);
        self
    }

    /// Leaves `eth0` up with no address or route, for a DHCP client.
    pub fn without_address(mut self) -> Self {
        self.static_addresses.clear();
        self
    }

    /// The whole of `/proc/cmdline`.
    pub fn cmdline(mut self, cmdline: &str) -> Self {
        self.cmdline = cmdline.into();
        self
    }

    /// A file on the disk, with mode 0644. A later one at the same path wins.
    pub fn file(mut self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.files.push((path.into(), content.as_ref().to_vec()));
        self
    }

    /// A shell command to run in a chroot of the disk before the first boot.
    pub fn prepare(mut self, script: &str) -> Self {
        self.preparations.push(script.into());
        self
    }

    pub fn enable(self, unit: &str) -> Self {
        self.prepare(&format!("systemctl --quiet --root=/ enable {unit}"))
    }

    /// Enables `muster-agent.service`.
    pub fn service(self) -> Self {
        self.enable("muster-agent.service")
    }

    /// The agent's main config file.
    pub fn config(self, yaml: &str) -> Self {
        self.file(CONFIG_FILE, yaml)
    }

    /// A CNI config from the start. Without one a node stays NotReady.
    pub fn cni(self) -> Self {
        let config = self.cni_config();
        self.file(Host::CNI_CONFIG, config)
    }

    pub(crate) fn pod_range(&self) -> String {
        format!("10.244.{}.0/24", self.address.octets()[3])
    }

    pub(crate) fn cni_config(&self) -> String {
        let bridge = json!({"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
            "ipam": {"type": "host-local", "subnet": self.pod_range()}});
        json!({"cniVersion": "1.0.0", "name": "lab", "plugins": [bridge]}).to_string()
    }

    /// kubeadm and kubectl, with the kubelet drop-in of the kubeadm package.
    pub fn kubeadm(mut self) -> Self {
        self.kubernetes_tools = true;
        self.file(
            "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf",
            include_str!("10-kubeadm.conf"),
        )
        .prepare("ln -sf /opt/kubernetes/kubeadm /opt/kubernetes/kubectl /usr/bin/")
    }

    /// Turns cloud-init on, with this user data in a NoCloud seed.
    pub fn cloud_init(self, user_data: &str) -> Self {
        let meta_data = format!("instance-id: i-{0}\nlocal-hostname: {0}\n", self.hostname);
        self.file("/var/lib/cloud/seed/nocloud/meta-data", meta_data)
            .file("/var/lib/cloud/seed/nocloud/user-data", user_data)
            .prepare("rm -f /etc/cloud/cloud-init.disabled")
    }

    /// A disk in memory, which [`Host::fill_disk`] can fill. containerd keeps its images on another.
    pub fn small_disk(mut self) -> Self {
        self.small_disk = true;
        self
    }

    /// Starts from a copy of that host's disk, as it is when this one is booted.
    pub fn disk_of(mut self, original: &Host) -> Self {
        self.kubernetes_tools |= original.spec().kubernetes_tools;
        self.disk_of = Some(original.clone());
        self
    }
}
