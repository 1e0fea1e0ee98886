//! The stand-in for k3s and RKE2 in `tests/k3s`: a supervisor in front of a real cluster, and its nodes.

use std::fmt;
use std::net::Ipv4Addr;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::command::{random_hex, sha256};
use crate::rootfs::checkout;
use crate::runner::Unavailable;
use crate::{Cluster, Host, HostSpec, Lab, Request, Stack, Token, eventually, real_k3s};

const STARTING: &str = "/etc/lab-starting";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Product {
    K3s,
    Rke2,
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::K3s { "k3s" } else { "rke2" })
    }
}

impl Product {
    /// A path below `/var/lib/rancher/<product>`.
    pub fn data(self, path: &str) -> String {
        format!("/var/lib/rancher/{self}/{path}")
    }

    /// A path below `/etc/rancher/<product>`.
    pub fn etc(self, path: &str) -> String {
        format!("/etc/rancher/{self}/{path}")
    }

    /// The unit that runs `agent` or `server`.
    pub fn unit(self, command: &str) -> String {
        if (self, command) == (Self::K3s, "server") { "k3s".into() } else { format!("{self}-{command}") }
    }

    fn is_real(self) -> bool {
        self == Self::K3s && real_k3s::chosen().is_some()
    }

    /// Skips the rest of a scenario that needs what only the stand-in can do or tell.
    pub fn require_stand_in(self) -> Result<()> {
        ensure!(!self.is_real(), Unavailable("the rest needs the stand-in for k3s".into()));
        Ok(())
    }

    fn install(self, spec: HostSpec, command: &str) -> Result<HostSpec> {
        let mut spec = spec
            // Such a host has no runtime or kubelet unit but the product's.
            .prepare(
                "rm /usr/lib/systemd/system/kubelet.service; systemctl --quiet --root=/ mask containerd crio",
            )
            .file(
                "/etc/systemd/system/lab-images.service.d/k3s.conf",
                "[Service]\nExecStart=\nExecStart=touch /run/lab-booted\n",
            );
        if self.is_real() {
            return Ok(real_k3s::install(spec, command));
        }
        let program = format!("/usr/local/bin/{self}");
        spec = spec.file(&program, include_str!("../k3s/program.py")).prepare(&format!("chmod +x {program}"));
        for entry in checkout().join("tests/k3s/stand_in").read_dir()? {
            let entry = entry?;
            if entry.file_type()?.is_file() {
                let path = format!("/usr/local/lib/k3s/stand_in/{}", entry.file_name().display());
                spec = spec.file(&path, std::fs::read(entry.path())?);
            }
        }
        Ok(spec)
    }

    fn install_unit(self, spec: HostSpec, command: &str) -> HostSpec {
        let (folder, ending) = match self {
            Self::K3s => ("/etc/systemd/system", "service.env"),
            Self::Rke2 => ("/usr/local/lib/systemd/system", "env"),
        };
        let unit = include_str!("../k3s/unit.service")
            .replace("@PRODUCT@", &self.to_string())
            .replace("@COMMAND@", command)
            .replace("@ENVIRONMENT_FILE@", &format!("{folder}/{}.{ending}", self.unit(command)));
        spec.file(&format!("{folder}/{}.service", self.unit(command)), unit)
    }

    /// A baked template for `agent` or `server`: the program, its unit, not enabled, air-gap images and a CNI.
    pub fn template(self, spec: HostSpec, command: &str) -> Result<HostSpec> {
        // The installer of k3s writes one unit, and RKE2 ships both.
        let commands = if self == Self::K3s { vec![command] } else { vec!["agent", "server"] };
        let spec = commands
            .iter()
            .fold(self.install(spec, command)?, |spec, command| self.install_unit(spec, command));
        // The default snapshotter cannot work on a host's disk, which is an overlay.
        Ok(spec
            .file(&self.etc("config.yaml"), "snapshotter: native\n")
            .prepare(&format!("install -D -t {} /opt/images/pause.tar", self.data("agent/images")))
            .cni())
    }
}

/// The first server of a cluster. It has CAs and passwords of its own, so to a node each is another cluster.
pub struct Supervisor {
    pub product: Product,
    pub cluster: Cluster,
    pub host: Host,
    /// The short form of the server token.
    pub password: String,
    /// The hash in its `K10` tokens.
    pub hash: String,
}

impl Supervisor {
    pub fn start(lab: &Lab, product: Product, cluster: &Cluster) -> Result<Self> {
        Self::start_on(lab, product, cluster, cluster.blank()?)
    }

    /// On that machine, whose address is the VIP.
    pub fn start_on(lab: &Lab, product: Product, cluster: &Cluster, spec: HostSpec) -> Result<Self> {
        // A colon, since a password may hold any.
        let password = format!("s:{}", random_hex(14)?);
        let (host, cluster) = if product.is_real() {
            let own = real_k3s::found(lab, cluster, spec, &password)?;
            (own.host().clone(), own)
        } else {
            (boot_stand_in(lab, product, cluster, spec, &password)?, cluster.clone())
        };
        let mut supervisor = Self { product, cluster, host, password, hash: String::new() };
        let fetch = format!("curl -fsSk {}/cacerts", supervisor.url());
        let served = eventually("the supervisor to answer", || supervisor.host.try_sh(&fetch)?.exits(0))?;
        supervisor.hash = sha256(served.stdout.as_bytes())?;
        Ok(supervisor)
    }

    /// Gives the cluster a new root that the old one has cross-signed, as `certificate rotate-ca` does.
    /// Gives the hash of the bundle's first certificate, which is not the one that k3s computes.
    pub fn rotate_ca(&mut self) -> Result<String> {
        let product = self.product;
        product.require_stand_in()?;
        let hashes = self.host.sh(&format!("/usr/local/bin/{product} lab-rotate-ca"))?;
        let (of_root, of_first) = hashes.split_once(' ').context("it printed no hashes")?;
        self.hash = of_root.to_owned();
        self.host.sh(&format!("systemctl restart {product}-supervisor"))?;
        eventually("the supervisor to answer", || self.host.sh(&format!("curl -fsSk {}/ping", self.url())))?;
        Ok(of_first.to_owned())
    }

    pub fn new_token(&self) -> Result<Token> {
        if !self.product.is_real() {
            return self.cluster.new_token();
        }
        let token = Token::random()?;
        real_k3s::create_token(&self.host, &token.to_string()).map(|()| token)
    }

    pub fn vip(&self) -> Ipv4Addr {
        self.host.address()
    }

    pub fn url(&self) -> String {
        format!("https://{}:{}", self.vip(), if self.product == Product::K3s { 6443 } else { 9345 })
    }

    /// The server token, as a server keeps it.
    pub fn token(&self) -> String {
        self.pinned(&format!("server:{}", self.password))
    }

    /// The `K10` form of `user:password`, or of a bootstrap token.
    pub fn pinned(&self, credentials: &str) -> String {
        format!("K10{}::{credentials}", self.hash)
    }

    /// The least config that joins this cluster. More top-level keys can be appended.
    pub fn config(&self) -> String {
        self.config_with(&self.token())
    }

    pub fn config_with(&self, token: &str) -> String {
        format!("server: {}\ntoken: \"{token}\"\n", self.url())
    }

    /// A new machine made from the agents' template, with no config and the service disabled.
    pub fn blank(&self) -> Result<HostSpec> {
        self.product.template(self.cluster.blank()?, "agent")
    }

    /// A new machine that joins this cluster at boot and becomes Ready.
    pub fn worker(&self) -> Result<HostSpec> {
        Ok(self.blank()?.config(&self.config()).service())
    }

    /// Answers 503 with `message` until [`Self::finish_starting`]. `starting` covers even `/cacerts`.
    pub fn stall(&self, message: &str) -> Result<()> {
        self.product.require_stand_in()?;
        self.host.write(STARTING, message)
    }

    pub fn finish_starting(&self) -> Result<()> {
        self.host.sh(&format!("rm {STARTING}")).map(drop)
    }

    /// Every request so far from the host's address, and whether it carried a token or node password.
    pub fn requests_from(&self, host: &Host) -> Result<Vec<(Request, bool)>> {
        self.product.require_stand_in()?;
        let log = self.host.read("/run/lab-requests.log")?;
        // The last line may be half written.
        let entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let request = |entry: Value| {
            let [verb, uri, user, user_agent] = ["verb", "uri", "user", "user_agent"]
                .map(|field| entry[field].as_str().unwrap_or_default().to_lowercase());
            let code = entry["code"].as_u64().unwrap_or_default();
            let address = host.address().to_string();
            let time = UNIX_EPOCH + Duration::from_secs_f64(entry["time"].as_f64().unwrap_or_default());
            (Request { verb, uri, user, user_agent, code, address, time }, entry["has_secret"] == true)
        };
        Ok(entries.filter(|entry| entry["from"] == host.address().to_string()).map(request).collect())
    }

    /// Whether the cluster has stored a password for that node name.
    pub fn knows_password_of(&self, name: &str) -> Result<bool> {
        let path = format!("/api/v1/namespaces/kube-system/secrets/{name}.node-password.{}", self.product);
        Ok(self.cluster.api.find(&path)?.is_some())
    }
}

fn boot_stand_in(
    lab: &Lab,
    product: Product,
    cluster: &Cluster,
    spec: HostSpec,
    password: &str,
) -> Result<Host> {
    let settings = json!({
        "api": cluster.host().address(),
        "passwords": {"server": password, "node": password},
        "cluster-cidr": spec.stack.pick("10.42.0.0/16", "fd42::/56"),
    });
    // It reaches the real API server by IPv4, whatever its own cluster has.
    let spec = if spec.stack == Stack::Ipv6 { spec.stack(Stack::Dual) } else { spec };
    let mut spec =
        product.install(spec, "server")?.file(&product.data("server/lab.json"), settings.to_string());
    for (theirs, ours) in [
        ("ca.crt", "lab-ca.crt"),
        ("front-proxy-client.crt", "client-auth-proxy.crt"),
        ("front-proxy-client.key", "client-auth-proxy.key"),
    ] {
        let content = cluster.host().read(&format!("/etc/kubernetes/pki/{theirs}"))?;
        spec = spec.file(&product.data(&format!("server/tls/{ours}")), content);
    }
    let host = lab.boot(spec)?;
    host.sh(&format!(
        "systemd-run --quiet --unit={product}-supervisor /usr/local/bin/{product} lab-supervisor"
    ))?;
    Ok(host)
}
