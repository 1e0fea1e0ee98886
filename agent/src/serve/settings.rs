//! The service's own settings: its config file, under its flags.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use ipnet::IpNet;

use super::boot;
use super::files::Files;
use super::inventory::{Columns, Entry};
use super::rollout::Policy;
use crate::config::tree::{self, Node, Origin, Value};
use crate::config::{
    ProtectedLabels, ROLE_LABEL, ServedDocument, check_any_label, listen_address, nearest, quotable,
};
use crate::model::Introduction;

const DEFAULT_CONFIG: &str = "/etc/muster/serve.yaml";
pub const DEFAULT_VIEW: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9444);
const KEYS: [&str; 18] = [
    "version",
    "listen",
    "view-listen",
    "kubeconfig",
    "enrolment-key-file",
    "allow-from",
    "admit",
    "unlisted",
    "manage-nodes",
    "approve-serving-certificates",
    "approvals-file",
    "inventory",
    "inventory-columns",
    "identity-file",
    "state-directory",
    "rollout",
    "boot",
    "node",
];

#[derive(Clone, Default, clap::Args)]
pub struct Options {
    /// The service's config [default: /etc/muster/serve.yaml, if there is one]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where machines are answered, over HTTPS [default: 0.0.0.0:9443]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Where the fleet view is, over HTTP and with no login [default: 127.0.0.1:9444]
    #[arg(long, value_name = "ADDRESS")]
    view_listen: Option<String>,
    /// The service's credentials for the cluster [default: that of kubeadm, k3s or RKE2 on this host]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// Admit only machines whose config-key is in this file
    #[arg(long, value_name = "FILE")]
    enrolment_key_file: Option<String>,
    /// Admit only machines in these subnets
    #[arg(long, value_name = "SUBNET")]
    allow_from: Vec<String>,
    /// What an admitted machine gets: a token, or by its identity a certificate for its own name [default: token]
    #[arg(long, value_name = "token|identity")]
    admit: Option<String>,
    /// Whether a machine with no row gets a token [default: serve]
    #[arg(long, value_name = "serve|refuse")]
    unlisted: Option<String>,
    /// Give Nodes their role's label, protected labels and taints
    #[arg(long)]
    manage_nodes: bool,
    /// Approve kubelets' serving certificates for their own names and addresses
    #[arg(long)]
    approve_serving_certificates: bool,
    /// What `fleet approve` and `fleet retire` write [default: approvals.json beside the config]
    #[arg(long, value_name = "FILE")]
    approvals_file: Option<String>,
    /// A CSV file that gives machines their names and roles
    #[arg(long, value_name = "FILE")]
    inventory: Option<String>,
    /// The service's TLS key and certificate, made if absent [default: serve.pem beside the config]
    #[arg(long, value_name = "FILE")]
    identity_file: Option<String>,
    /// Where the machines' history is kept [default: /var/lib/muster-serve]
    #[arg(long, value_name = "DIRECTORY")]
    state_directory: Option<String>,
    /// Boot the inventory's machines from the network, with this folder of `muster-image build --format pxe`
    #[arg(long, value_name = "DIRECTORY")]
    boot_image: Option<String>,
    /// Where they ask to boot [default: the interface of the default route]
    #[arg(long, value_name = "INTERFACE")]
    boot_interface: Option<String>,
    /// Tell them what to boot beside the site's DHCP server, or print the lines for that server [default: proxy]
    #[arg(long, value_name = "proxy|off")]
    boot_dhcp: Option<String>,
    /// The disk that each formats for its images and state [default: none is touched]
    #[arg(long, value_name = "blank|PATH")]
    boot_state_disk: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Admit {
    #[default]
    Token,
    Identity,
}

#[derive(Clone, smart_default::SmartDefault)]
pub struct Settings {
    #[default((Ipv4Addr::UNSPECIFIED, 9443).into())]
    pub listen: SocketAddr,
    #[default(DEFAULT_VIEW)]
    pub view_listen: SocketAddr,
    pub kubeconfig: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub allow_from: Vec<IpNet>,
    pub inventory: Option<PathBuf>,
    pub inventory_columns: Columns,
    pub identity_file: PathBuf,
    #[default("/var/lib/muster-serve")]
    pub state_directory: PathBuf,
    pub rollout: Policy,
    pub boot: Option<boot::Settings>,
    pub node: ServedDocument,
    pub admit: Admit,
    pub refuses_unlisted: bool,
    pub manages_nodes: bool,
    pub approves_serving_certificates: bool,
    pub approvals_file: PathBuf,
    /// Taken out of `node`.
    pub protected_labels: ProtectedLabels,
}

impl Options {
    pub fn with_config(config: Option<PathBuf>) -> Self {
        Self { config, ..Self::default() }
    }

    /// The error has a line for each fault.
    pub(super) fn read(&self, files: &Files) -> Result<Settings, String> {
        let path = self.config.as_deref().unwrap_or(Path::new(DEFAULT_CONFIG));
        let bytes = match self.config {
            Some(_) => files.require("--config", path)?,
            None => files.read(path).map_err(|error| error.to_string())?.unwrap_or_default(),
        };
        let root = tree::parse(&bytes, &Origin::new(path.display()))?;
        if root.map().is_none() && !matches!(root.value, Value::Null) {
            let cause = "expected lines of `key: value`, with a blank after each colon";
            return Err(format!("{}: {cause}", root.origin));
        }
        let folder = path.parent().unwrap_or(Path::new(""));
        let (identity_file, approvals_file) = (folder.join("serve.pem"), folder.join("approvals.json"));
        let mut settings = Settings { identity_file, approvals_file, ..Settings::default() };
        let mut faults = Vec::new();
        for (key, node) in root.map().into_iter().flatten() {
            faults.extend(settings.set(key, node, folder).err());
        }
        for (key, text) in self.flags() {
            let node = Node::from_text(&Origin::new(format!("--{key}")), text);
            faults.extend(settings.set(key, &node, Path::new("")).err());
        }
        for (key, text) in self.boot_flags() {
            let node = Node::from_text(&Origin::new(format!("--boot-{key}")), text);
            faults.extend(settings.boot.get_or_insert_default().set(key, &node, Path::new("")).err());
        }
        if faults.is_empty() {
            faults = settings.faults_between_keys(&root);
        }
        if let Some(node) = root.get("node") {
            faults.extend(settings.check_managed().err().map(|cause| node.origin.fault("node", cause)));
        }
        settings.inventory_columns.reads_identity = settings.admit == Admit::Identity;
        if faults.is_empty() { Ok(settings) } else { Err(faults.join("\n")) }
    }

    fn boot_flags(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let flags = [
            ("image", &self.boot_image),
            ("interface", &self.boot_interface),
            ("dhcp", &self.boot_dhcp),
            ("state-disk", &self.boot_state_disk),
        ];
        flags.into_iter().filter_map(|(key, text)| Some((key, text.as_ref()?)))
    }

    fn flags(&self) -> impl Iterator<Item = (&'static str, String)> {
        let flags = [
            ("listen", self.listen.clone()),
            ("view-listen", self.view_listen.clone()),
            ("kubeconfig", self.kubeconfig.clone()),
            ("enrolment-key-file", self.enrolment_key_file.clone()),
            ("allow-from", (!self.allow_from.is_empty()).then(|| self.allow_from.join(","))),
            ("admit", self.admit.clone()),
            ("unlisted", self.unlisted.clone()),
            ("manage-nodes", self.manage_nodes.then(|| "true".to_owned())),
            ("approve-serving-certificates", self.approve_serving_certificates.then(|| "true".to_owned())),
            ("approvals-file", self.approvals_file.clone()),
            ("inventory", self.inventory.clone()),
            ("identity-file", self.identity_file.clone()),
            ("state-directory", self.state_directory.clone()),
        ];
        flags.into_iter().filter_map(|(key, text)| Some((key, text?)))
    }
}

impl Settings {
    /// The role that a person has named for it, and not one that it could choose by what it states.
    pub fn role_of<'a>(&'a self, entry: &'a Entry) -> Option<&'a str> {
        entry.role.as_deref().or(self.node.named_role())
    }

    /// The role that the machine will get if it states what its row has.
    pub fn expected_role(&self, entry: &Entry) -> Option<String> {
        let stated = Introduction {
            hostname: Some(entry.name.clone()),
            serial: entry.serial.clone(),
            macs: entry.mac.iter().cloned().collect(),
        };
        entry.role.clone().or_else(|| self.node.role_of(&stated, entry.address))
    }

    fn faults_between_keys(&self, root: &Node) -> Vec<String> {
        let mut faults = Vec::new();
        for key in ["rollout", "boot"] {
            let roles = root.get(key).and_then(|node| node.get("roles")?.map()).into_iter().flatten();
            let unknown = roles.filter(|(role, _)| !self.node.role_names().contains(&role.as_str()));
            faults.extend(unknown.map(|(role, node)| {
                node.origin.fault(key, format!("node.roles has no role {}", quotable(role)))
            }));
        }
        let needs = [
            (
                self.inventory.is_none(),
                "only the inventory's machines are booted; set inventory, with a row for each MAC",
            ),
            (
                self.listen.ip().is_loopback(),
                "machines cannot reach a `listen` on loopback; give another address",
            ),
        ];
        let unmet = needs.into_iter().filter(|(is_unmet, _)| *is_unmet && self.boot.is_some());
        faults.extend(unmet.map(|(_, cause)| format!("boot: {cause}")));
        faults
    }

    fn check_managed(&self) -> Result<(), String> {
        match self.protected_labels.any_key() {
            _ if self.manages_nodes => self
                .node
                .role_names()
                .iter()
                .try_for_each(|role| check_any_label(&format!("{ROLE_LABEL}{role}"), "")),
            Some(key) => Err(needs_management(key)),
            None => Ok(()),
        }
    }

    fn set(&mut self, key: &str, node: &Node, folder: &Path) -> Result<(), String> {
        let fault = |cause: &str| node.origin.fault(key, cause);
        // A rule that was left blank by mistake must not open the service to more machines.
        let text = || node.required_text(key);
        let is_second = |first: &str, second: &str| match text()?.to_lowercase() {
            word if word == first || word == second => Ok(word == second),
            _ => Err(fault(&format!("write {first} or {second}"))),
        };
        let switch = || crate::config::switch(text()?).map_err(|fix| fault(&fix));
        match key {
            "admit" => {
                self.admit = if is_second("token", "identity")? { Admit::Identity } else { Admit::Token }
            }
            "unlisted" => self.refuses_unlisted = is_second("serve", "refuse")?,
            "manage-nodes" => self.manages_nodes = switch()?,
            "approve-serving-certificates" => self.approves_serving_certificates = switch()?,
            "approvals-file" => self.approvals_file = folder.join(text()?),
            "version" if ["1", "1.0"].contains(&text()?) => {}
            "version" => return Err(fault("this service reads version 1 only")),
            "listen" => self.listen = address(text()?, Ipv4Addr::UNSPECIFIED).map_err(fault)?,
            "view-listen" => self.view_listen = address(text()?, Ipv4Addr::LOCALHOST).map_err(fault)?,
            "kubeconfig" => self.kubeconfig = Some(folder.join(text()?)),
            "enrolment-key-file" => self.key_file = Some(folder.join(text()?)),
            "inventory" => self.inventory = Some(folder.join(text()?)),
            "inventory-columns" => self.inventory_columns = Columns::read(node)?,
            "identity-file" => self.identity_file = folder.join(text()?),
            "state-directory" => self.state_directory = folder.join(text()?),
            "rollout" => self.rollout = Policy::read(node)?,
            "boot" => self.boot = Some(boot::Settings::read(node, folder)?),
            "allow-from" => {
                let subnets = subnets(node).filter(|subnets| !subnets.is_empty());
                self.allow_from = subnets
                    .ok_or_else(|| fault("write subnets or addresses, such as [10.0.0.0/24, 10.0.1.7]"))?;
            }
            "node" => {
                let roles =
                    node.get("roles").and_then(Node::map).into_iter().flat_map(|roles| roles.values());
                if let Some(disk) = roles.chain([node]).find_map(|node| node.get("state-disk")) {
                    let cause =
                        "a machine needs it before it fetches these; move it under boot, or boot.roles";
                    return Err(disk.origin.fault("state-disk", cause));
                }
                let mut node = node.clone();
                self.protected_labels = ProtectedLabels::take_from(&mut node)?;
                self.node = ServedDocument::read(&node)?;
            }
            _ => {
                let hint = nearest(key, KEYS).map_or_else(
                    || format!("the keys are {}; the machines' settings go under node", KEYS.join(", ")),
                    |near| format!("did you mean {near}?"),
                );
                return Err(format!("{}: unknown key {}; {hint}", node.origin, quotable(key)));
            }
        }
        Ok(())
    }
}

pub fn needs_management(key: &str) -> String {
    format!(
        "a node may not give itself the label {key}; set `manage-nodes: true`, or use a key of your own domain"
    )
}

fn address(text: &str, for_port_alone: Ipv4Addr) -> Result<SocketAddr, &'static str> {
    let address = listen_address(text, for_port_alone);
    address.ok_or("write a port from 1 to 65535, or an address with one: 10.0.0.100:9443, [::]:9443")
}

fn subnets(node: &Node) -> Option<Vec<IpNet>> {
    let texts = node.items().iter().map(Node::text).collect::<Option<Vec<_>>>()?;
    let words =
        texts.into_iter().flat_map(|text| text.split([',', ' ', '\n'])).filter(|word| !word.is_empty());
    words.map(|word| word.parse().or_else(|_| word.parse::<IpAddr>().map(IpNet::from)).ok()).collect()
}
