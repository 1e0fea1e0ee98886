//! What a site runs beside its cluster: DHCP and DNS by dnsmasq, an HTTPS file server and a proxy.

use anyhow::{Result, ensure};
use muster_lab::{Cluster, Host, HostSpec, Lab, Network, Node, eventually};

pub const BAKED: &str = "/usr/lib/muster/config.yaml";
pub const DOMAIN: &str = "lab.test";
const KEY: &str = "key-of-the-site";

pub struct Site {
    pub host: Host,
    /// The pin of the CA that signed the file server's certificate.
    pub pin: String,
}

impl Site {
    /// The file server's certificate is for its address and for `boot.lab.test`.
    pub fn start(lab: &Lab, network: &Network) -> Result<Self> {
        let spec =
            HostSpec::new(network)?.file("/srv/site.py", include_str!("site.py")).file("/srv/key", KEY);
        let host = lab.boot(spec)?;
        let pin = host.sh(&format!(
            "cd /srv; : >/run/site.log
             new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc'
             $new -subj /CN=site -keyout ca.key -out ca.crt
             $new -subj /CN=boot -keyout server.key -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE \
               -addext subjectAltName=IP:{},DNS:boot.{DOMAIN} | cat - ca.crt >chain.pem
             systemd-run --quiet --unit=site python3 /srv/site.py
             openssl pkey -in ca.key -pubout -outform der | sha256sum | cut -c-64",
            host.address()
        ))?;
        eventually("the file server", || host.sh("ss -Hltn sport 8443 | grep ."))?;
        Ok(Self { host, pin: format!("sha256:{pin}") })
    }

    pub fn url(&self, name: &str) -> String {
        format!("https://{}:8443/{name}", self.host.address())
    }

    pub fn key(&self) -> String {
        format!("config-key: {KEY}\n")
    }

    /// All that an image needs in order to fetch from here, but for the URL.
    pub fn trust(&self) -> String {
        format!("config-ca-cert-hash: {}\n{}", self.pin, self.key())
    }

    /// Serves `document` at every path that ends in `name`.
    pub fn publish(&self, name: &str, document: &str) -> Result<()> {
        self.host.write(&format!("/srv/site/{name}"), document)
    }

    /// A line for each request: the client, method, path and status.
    pub fn requests(&self) -> Result<String> {
        self.host.read("/run/site.log")
    }

    /// Starts dnsmasq with these `options`. It leases only to `clients`, each its own address,
    /// since other scenarios share the network.
    pub fn announce(&self, clients: &[&HostSpec], options: &str) -> Result<()> {
        let lease = |spec: &&HostSpec| format!("dhcp-host={},{}\n", spec.hardware.mac, spec.address);
        let config = format!(
            "no-resolv\nno-hosts\nno-ping\nlocal=/{DOMAIN}/\ndomain={DOMAIN}\nhost-record=boot.{DOMAIN},{}\n\
             dhcp-range={},static\ndhcp-ignore=tag:!known\n{}{options}\n",
            self.host.address(),
            Network::address(0),
            clients.iter().map(lease).collect::<String>()
        );
        self.host.write("/etc/dnsmasq.conf", config)?;
        self.host
            .sh("systemctl stop dns || true; systemd-run --quiet --unit=dns -p Type=forking dnsmasq")
            .map(drop)
    }

    pub fn resolv_conf(&self) -> String {
        format!("nameserver {}\nsearch empty.{DOMAIN} {DOMAIN}\n", self.host.address())
    }
}

/// A machine whose service runs, and whose image holds `baked` as its only settings.
pub fn of_image(cluster: &Cluster, baked: &str) -> Result<HostSpec> {
    Ok(cluster.blank()?.file(BAKED, baked).service().cni())
}

/// Roles that differ in the label `pool`, and have no `match`.
pub const ROLES: &str = "roles:
  gpu: {labels: {pool: gpu}, taints: ['gpu=true:NoSchedule']}
  web: {labels: {pool: web}}
";

/// Waits until the node is Ready, and checks that it has the role's label, taint and status.
pub fn wait_role(cluster: &Cluster, host: &Host, name: &str, role: &str) -> Result<Node> {
    let node = cluster.wait_ready_as(host, name)?;
    ensure!(node.label("pool") == Some(role), "{name} has the labels {}", node.0["metadata"]["labels"]);
    let is_tainted = node.taints().contains(&"gpu=true:NoSchedule".into());
    ensure!(is_tainted == (role == "gpu"), "{name} has the taints {:?}", node.taints());
    let status = host.wait_reason("Ready")?;
    ensure!(status.text("role") == role, "the status is {status}");
    Ok(node)
}

/// Waits for a status with this reason, whose message holds `part`.
pub fn wait_message(host: &Host, reason: &str, part: &str) -> Result<()> {
    eventually(&format!("{reason} about {part}"), || {
        let status = host.has_reason(reason)?;
        ensure!(status.text("message").contains(part), "the status is {status}");
        Ok(())
    })
}
