//! Real boots, under QEMU, of the images that `muster-image` bakes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use muster_lab::config_service::Service;
use muster_lab::runner::Scenario;
use muster_lab::{
    BOOT_URL, CONFIG_FILE, Cluster, ClusterSpec, FASTER_BOOT, Host, HostSpec, Lab, Network, Node,
    VM_PATIENCE, Vm, eventually, scenario, seconds, throughout, within,
};
use serde_json::json;

use crate::support::{CERTIFICATE, KUBECONFIG, RESET_MARKER};

// Alone, since an emulated machine takes a whole core.
pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_diskless_machine_joins_and_returns_after_a_power_cycle).alone().full_only(),
    scenario!(a_diskless_machine_with_no_secret_is_known_by_its_tpm).alone().full_only(),
    scenario!(two_vms_of_one_qcow2_join_as_two_nodes).alone().full_only(),
    scenario!(a_vm_outlives_a_power_cut_in_its_join_and_a_clock_years_off).alone().full_only(),
];

const SERVE: &str = "
import http.server, ssl
server = http.server.ThreadingHTTPServer(('', 8443), http.server.SimpleHTTPRequestHandler)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain('/root/tls.crt', '/root/tls.key')
# Each in its own thread, or a handshake that the power cut ends would block all others.
server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
server.serve_forever()
";

/// A cluster, and a server that gives its machines their addresses.
struct Site {
    cluster: Cluster,
    server: Host,
}

impl Site {
    /// Also gives `N` machines that its DHCP knows.
    fn new<const N: usize>(lab: &Lab) -> Result<(Self, [HostSpec; N])> {
        let cluster = lab.own_cluster(ClusterSpec::default())?;
        let machines = (0..N).map(|_| cluster.blank()).collect::<Result<Vec<_>>>()?;
        let server = lab.boot(cluster.blank()?.address(Network::address(109)))?;
        let known = |m: &HostSpec| format!("dhcp-host={},{},{}\n", m.hardware.mac, m.address, m.hostname);
        let known: String = machines.iter().map(known).collect();
        let (subnet, router) = (Network::address(0), Network::GATEWAY);
        server.write(
            "/root/dnsmasq.conf",
            format!(
                "port=0\ndhcp-range={subnet},static\ndhcp-authoritative\ndhcp-option=option:router,{router}\n\
                 dhcp-userclass=set:ipxe,iPXE\ndhcp-boot=tag:ipxe,{BOOT_URL}/site.ipxe\n{known}"
            ),
        )?;
        server.sh("systemd-run -u dhcp dnsmasq --no-daemon --conf-file=/root/dnsmasq.conf")?;
        Ok((Self { cluster, server }, machines.try_into().ok().context("too few machines")?))
    }

    /// A VM has cgroup v2, whatever the machine under the cluster has.
    fn config(&self) -> String {
        self.cluster.config() + "kubelet-config: {cgroupDriver: systemd}\n"
    }

    fn cloud_vm(&self, lab: &Lab, spec: &HostSpec) -> Result<Vm> {
        let file = json!({"path": CONFIG_FILE, "permissions": "0600", "content": self.config()});
        // An RSA key would take an emulated machine too long.
        let user_data =
            json!({"hostname": spec.hostname, "write_files": [file], "ssh_genkeytypes": ["ed25519"]});
        lab.vm(spec)?.disk(&lab.bakery().node_disk()?, &format!("#cloud-config\n{user_data}\n"))
    }

    /// Serves the PXE image, which then boots with these kernel arguments.
    fn serve_image(&self, lab: &Lab, arguments: &str) -> Result<()> {
        self.server.receive(&lab.bakery().pxe_folder()?, "pxe")?;
        self.server.write(
            "/opt/site.ipxe",
            format!("#!ipxe\nset muster-args {FASTER_BOOT} {arguments}\nchain pxe/boot.ipxe\n"),
        )?;
        self.server.sh("systemd-run -qu files python3 -m http.server -d /opt 8080")?;
        eventually("the file server", || self.server.sh(&format!("curl -fsI {BOOT_URL}/site.ipxe"))).map(drop)
    }
}

/// Waits until the cluster and the agent both say that this boot is Ready.
pub fn wait_ready(cluster: &Cluster, vm: &mut Vm) -> Result<Node> {
    let boot_id = vm.sh("cat /proc/sys/kernel/random/boot_id")?;
    let node = within(VM_PATIENCE, "the Node to be Ready", || {
        let node = cluster.node(&vm.spec.hostname)?;
        ensure!(node.boot_id() == boot_id && node.is_ready(), "its status is {}", node.0["status"]);
        Ok(node)
    })?;
    wait_reason(vm, "Ready")?;
    Ok(node)
}

pub fn run_pod(cluster: &Cluster, vm: &mut Vm, name: &str) -> Result<()> {
    let command = ["/bin/sh", "-c", "while :; do sleep 3600; done", &format!("lab-pod={name}")];
    let container = json!({"name": "main", "image": "lab.invalid/pause:3.10.1", "imagePullPolicy": "Never", "command": command});
    let spec =
        json!({"nodeSelector": {"kubernetes.io/hostname": vm.spec.hostname}, "containers": [container]});
    cluster
        .api
        .create("/api/v1/namespaces/default/pods", &json!({"metadata": {"name": name}, "spec": spec}))?;
    within(VM_PATIENCE, "the pod to run", || {
        let status = &cluster.pod(name)?["status"];
        ensure!(status["phase"] == "Running", "its status is {status}");
        vm.sh(&format!("grep -qs 'lab-[p]od={name}' /proc/[0-9]*/cmdline")).map(drop)
    })
}

pub fn wait_reason(vm: &mut Vm, reason: &str) -> Result<()> {
    within(VM_PATIENCE, &format!("the agent to report {reason}"), || {
        let status = vm.status()?;
        ensure!(status.text("reason") == reason, "the status is {status}");
        Ok(())
    })
}

fn since(start: Instant) -> String {
    format!("{} s", start.elapsed().as_secs())
}

fn a_diskless_machine_joins_and_returns_after_a_power_cycle(lab: &Lab) -> Result<()> {
    let folder = lab.bakery().pxe_folder()?;
    lab.bakery().sh(&format!("muster-image check '{}'", folder.display()))?;
    let (site, [spec]) = Site::new(lab)?;
    let Site { cluster, server } = &site;
    let roles = format!(
        "roles:\n  other: {{match: {{serial: none}}, labels: {{pool: other}}}}\n  \
         diskless: {{match: {{mac: '{}'}}, labels: {{pool: diskless}}}}\n",
        spec.hardware.mac
    );
    server.write(&format!("/srv/{}.yaml", spec.hardware.mac.replace(':', "-")), site.config() + &roles)?;
    server.write("/root/serve.py", SERVE)?;
    let pin = server.sh("cd /root
         openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=config -keyout tls.key -out tls.crt
         systemd-run -qu config --working-directory=/srv python3 /root/serve.py
         openssl pkey -in tls.key -pubout -outform der | sha256sum | cut -c-64")?;
    site.serve_image(lab, &format!("muster.config-ca-cert-hash=sha256:{pin}"))?;

    lab.vm(&spec)?.watched(|vm| {
        let started = Instant::now();
        vm.power_on()?;
        let first = wait_ready(&site.cluster, vm)?;
        lab.figure("from power to Ready", since(started));
        ensure!(first.label("pool") == Some("diskless"), "the Node is {first:?}");
        run_pod(&site.cluster, vm, "diskless")?;
        let mounts = vm.sh("for dir in / /var/lib/containerd; do findmnt -no FSTYPE $dir; done")?;
        ensure!(mounts == "overlay\ntmpfs", "the mounts are {mounts}");
        vm.sh("modinfo -n ixgbe mlx5_core igb tg3 megaraid_sas")?;

        vm.cut_power()?;
        cluster.node(&spec.hostname)?;
        let started = Instant::now();
        vm.power_on()?;
        let second = wait_ready(&site.cluster, vm)?;
        lab.figure("from power to Ready again", since(started));
        ensure!(second.uid() == first.uid() && second.boot_id() != first.boot_id(), "the Node is {second:?}");
        ensure!(second.label("pool") == Some("diskless"), "the Node is {second:?}");
        // A new one, since a slow boot outlasts the five minutes after which pods are evicted.
        run_pod(&site.cluster, vm, "returned")
    })
}

fn a_diskless_machine_with_no_secret_is_known_by_its_tpm(lab: &Lab) -> Result<()> {
    lab.bakery().pxe_folder()?;
    let (site, [spec]) = Site::new(lab)?;
    let rows = format!("name,mac\n{},{}\n", spec.hostname, spec.hardware.mac);
    let config = "node: {kubelet-config: {cgroupDriver: systemd}}\n";
    let service = Service::by_identity(lab, &site.cluster, site.cluster.blank()?, &rows, config)?;
    let url = format!("https://{}:9443/v1/config", service.host.address());
    site.serve_image(lab, &format!("muster.config-url={url} muster.config-ca-cert-hash={}", service.pin))?;

    lab.vm(&spec)?.tpm().watched(|vm| {
        vm.power_on()?;
        wait_reason(vm, "WaitingForApproval")?;
        let printed = vm.sh("test -c /dev/tpmrm0; muster-agent identity")?;
        service.wait_waiting(printed.strip_suffix(" tpm").with_context(|| format!("it is {printed}"))?)?;
        service.host.agent("fleet approve --matching --yes")?.exits(0)?;
        let first = wait_ready(&site.cluster, vm)?;

        vm.cut_power()?;
        vm.power_on()?;
        let second = wait_ready(&site.cluster, vm)?;
        ensure!(second.uid() == first.uid() && second.boot_id() != first.boot_id(), "the Node is {second:?}");
        Ok(())
    })
}

fn two_vms_of_one_qcow2_join_as_two_nodes(lab: &Lab) -> Result<()> {
    lab.bakery().node_disk()?;
    let (site, [one, other]) = Site::new(lab)?;
    let join = |vm: &mut Vm, firmware: &str| {
        let started = Instant::now();
        vm.power_on()?;
        let node = wait_ready(&site.cluster, vm)?;
        lab.figure(&format!("from power to Ready, with {firmware}"), since(started));
        let key = within(VM_PATIENCE, "an SSH host key", || vm.sh("cat /etc/ssh/ssh_host_ed25519_key.pub"))?;
        let key = key.split(' ').nth(1).context("no key")?;
        Ok([node.uid(), node.system_uuid(), node.text("/status/nodeInfo/machineID"), key].map(String::from))
    };
    let (mut first, mut second) = (site.cloud_vm(lab, &one)?, site.cloud_vm(lab, &other)?.uefi());
    let identity = first.watched(|vm| join(vm, "a BIOS"))?;
    second.watched(|vm| {
        for (mine, theirs) in join(vm, "UEFI")?.iter().zip(&identity) {
            ensure!(mine != theirs, "both have {mine}");
        }
        vm.sh("test -d /sys/firmware/efi")
    })?;
    first.watched(|vm| {
        ensure!(wait_ready(&site.cluster, vm)?.uid() == identity[0], "the first Node was replaced");
        run_pod(&site.cluster, vm, "cloud")
    })
}

/// Two cases on one machine, which spares a boot.
fn a_vm_outlives_a_power_cut_in_its_join_and_a_clock_years_off(lab: &Lab) -> Result<()> {
    lab.bakery().node_disk()?;
    let (site, [spec]) = Site::new(lab)?;
    site.cloud_vm(lab, &spec)?.watched(|vm| {
        let node = join_through_a_power_cut(&site, vm).context("after the power cut")?;
        boot_years_ahead(&site, vm, &node).context("with the wrong clock")
    })
}

fn join_through_a_power_cut(site: &Site, vm: &mut Vm) -> Result<Node> {
    vm.power_on()?;
    // The Lease is the claim on the name: the certificate is in hand, and the files are being written.
    let started = Instant::now();
    while site.cluster.lease(&vm.spec.hostname).is_err() {
        ensure!(started.elapsed() < VM_PATIENCE, "the name was never claimed");
        std::thread::sleep(Duration::from_millis(250));
    }
    vm.cut_power()?;
    ensure!(site.cluster.find_node(&vm.spec.hostname)?.is_none(), "the join ended before the power was cut");

    vm.power_on()?;
    wait_ready(&site.cluster, vm)
}

fn boot_years_ahead(site: &Site, vm: &mut Vm, node: &Node) -> Result<()> {
    let state = format!("sha256sum {CERTIFICATE} {KUBECONFIG} /etc/kubernetes/pki/ca.crt {RESET_MARKER}");
    let before = vm.sh(&format!("echo kept >{RESET_MARKER}; sync; {state}"))?;
    let is_unchanged = |vm: &mut Vm| {
        let now = vm.sh(&state)?;
        ensure!(now == before, "the node's files were\n{before}\nand are\n{now}");
        Ok(())
    };
    vm.cut_power()?;

    // Ahead, since systemd moves a clock that is behind. The kubelet's certificate then seems expired.
    vm.power_on_at(&site.server.sh("date -ud '3 years' +%FT%T")?)?;
    wait_reason(vm, "ClockSkew")?;
    // Longer than the agent bears with credentials that are refused.
    throughout(seconds(70), "nothing is lost", || is_unchanged(vm))?;
    wait_reason(vm, "ClockSkew")?;

    vm.sh(&format!("date -s @{}", site.server.sh("date +%s")?))?;
    ensure!(wait_ready(&site.cluster, vm)?.uid() == node.uid(), "the Node was replaced");
    is_unchanged(vm)
}
