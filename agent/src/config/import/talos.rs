//! A Talos machine config. Up to 1.13 its main document holds everything; 1.14 moves most Kubernetes
//! settings into documents of their own.

use indexmap::IndexSet;
use ipnet::IpNet;
use itertools::Itertools;

use super::Found;
use crate::config::tree::{self, Node, Origin};
use crate::config::values;
use crate::model::{BALANCER_PORT, Endpoint, Problem, Reason};

/// A document's kind, which is empty for the main one, and a path in it.
type Place = (&'static str, &'static str);

const TYPE: Place = ("", "machine.type");
/// `machine.token` looks the same, but is for Talos's own API.
const TOKEN: &[Place] = &[("", "cluster.token")];
const ENDPOINT: &[Place] = &[("", "cluster.controlPlane.endpoint"), ("KubeClusterConfig", "endpoint")];
const CAS: &[Place] = &[
    ("", "cluster.ca.crt"),
    ("", "cluster.acceptedCAs"),
    ("KubeAPIServerCAConfig", "issuingCA.cert"),
    ("KubeAPIServerCAConfig", "acceptedCAs"),
];
const DOMAIN: &[Place] = &[("", "cluster.network.dnsDomain"), ("KubeNetworkConfig", "dnsDomain")];
const DNS: &[Place] = &[("", "machine.kubelet.clusterDNS"), ("KubeletConfig", "clusterDNS")];
const SERVICES: &[Place] = &[("", "cluster.network.serviceSubnets"), ("KubeNetworkConfig", "serviceSubnets")];
const PRISM_PORT: &[Place] = &[("", "machine.features.kubePrism.port"), ("KubePrismConfig", "port")];

const CONTROL_PLANE_SECRETS: &[Place] = &[
    ("", "machine.ca.key"),
    ("", "cluster.ca.key"),
    ("", "cluster.etcd.ca.key"),
    ("", "cluster.aggregatorCA.key"),
    ("", "cluster.serviceAccount.key"),
    ("", "cluster.secretboxEncryptionSecret"),
    ("", "cluster.aescbcEncryptionSecret"),
    ("KubeAPIServerCAConfig", "issuingCA.key"),
    ("KubeAggregatorCAConfig", "issuingCA.key"),
    ("KubeServiceAccountConfig", "issuer.privateKey"),
    ("KubeEtcdEncryptionConfig", "config"),
    // The bundle of `talosctl gen secrets`.
    ("", "certs.k8s.key"),
];

/// What describes the machines that the file was made for, and the key that says it of this one.
const LEFT_OUT: &[(Place, &str)] = &[
    (("", "machine.network.hostname"), "node-name"),
    (("HostnameConfig", "hostname"), "node-name"),
    (("", "machine.kubelet.nodeIP"), "node-ip"),
    (("KubeNodeConfig", "nodeIP"), "node-ip"),
    (("", "machine.nodeLabels"), "labels"),
    (("KubeNodeConfig", "labels"), "labels"),
    (("", "machine.nodeTaints"), "taints"),
    (("KubeNodeConfig", "taints"), "taints"),
    (("", "machine.kubelet.extraArgs"), "kubelet-args"),
    (("KubeletConfig", "extraArgs"), "kubelet-args"),
    (("", "machine.kubelet.extraConfig"), "kubelet-config"),
    (("KubeletConfig", "config"), "kubelet-config"),
];

const FIX: &str = "import the cluster's worker.yaml; `talosctl gen config NAME ENDPOINT --with-secrets \
                   secrets.yaml --output-types worker` writes it again";

/// `None` if these are not Talos's documents.
pub fn read(documents: &[Node], source: &Origin) -> Option<Result<Found, Problem>> {
    let file = File(documents.iter().flat_map(unwrap_resource).collect());
    let refuse = |message: String| Some(Err(Problem::new(Reason::InvalidConfig, message, FIX)));
    if let Some((place, secret)) = file.all(CONTROL_PLANE_SECRETS).next() {
        let cause = "this is a secret of the control plane, which must never reach a worker";
        return refuse(secret.origin.fault(&name(place), cause));
    }
    let is_main = |document: &&Node| kind(document).is_empty() && at(document, "machine").is_some();
    let is_client_config = |node: &Node| node.get("contexts").is_some_and(|all| all.map().is_some());
    match file.0.iter().filter(is_main).collect::<Vec<_>>()[..] {
        [] if file.0.iter().any(is_client_config) => {
            refuse(format!("{source}: this is a talosconfig, which holds no token for Kubernetes"))
        }
        [] => None,
        [main] => Some(Ok(file.settings(&main.origin))),
        [_, second, ..] => refuse(format!("{}: a second machine config begins; keep one", second.origin)),
    }
}

/// `talosctl get machineconfig -o yaml` wraps the config in a resource: as text, or in old releases as a map.
fn unwrap_resource(document: &Node) -> Vec<Node> {
    let text = |path| at(document, path).and_then(Node::text).unwrap_or_default();
    match document.get("spec").filter(|_| text("metadata.type").starts_with("MachineConfigs.")) {
        None => vec![document.clone()],
        // A running node lists its config a second time, as the one on its disk.
        Some(_) if text("metadata.id") == "persistent" => Vec::new(),
        Some(spec) => match spec.text() {
            Some(text) => tree::parse_all(text.as_bytes(), &Origin::new(format!("{}: spec", spec.origin)))
                .unwrap_or_default(),
            None => vec![spec.clone()],
        },
    }
}

struct File(Vec<Node>);

impl File {
    fn all(&self, places: &[Place]) -> impl Iterator<Item = (Place, &Node)> {
        places.iter().flat_map(|&place| {
            let of_kind = self.0.iter().filter(move |document| kind(document) == place.0);
            of_kind.filter_map(move |document| Some((place, at(document, place.1)?)))
        })
    }

    /// The value of a setting that either layout may hold.
    fn one(&self, places: &[Place], found: &mut Found) -> Option<(Place, &Node)> {
        let mut values = self.all(places);
        let (place, first) = values.next()?;
        if let Some((other, second)) = values.find(|(_, node)| node.to_json() != first.to_json()) {
            let cause = format!("{} gives another value; keep one", first.origin);
            found.faults.refuse(second, &name(other), cause);
        }
        Some((place, first))
    }

    /// The text of such a setting, or of each of its entries.
    fn texts(&self, places: &[Place], found: &mut Found) -> Vec<(&str, &Origin)> {
        let Some((place, node)) = self.one(places, found) else { return Vec::new() };
        let texts = node.items().iter().map(|item| match item.text() {
            Some(text) => Ok((text.trim(), &item.origin)),
            None => Err(item.origin.fault(&name(place), "expected text; is a {{ template }} left unfilled?")),
        });
        texts.filter_map(|text| found.faults.keep(text)).collect()
    }

    fn settings(&self, main: &Origin) -> Found {
        let mut found = Found::default();
        for (what, places) in [("endpoint", ENDPOINT), ("token", TOKEN), ("CA", CAS)] {
            if self.all(places).next().is_none() {
                let (file, names) = (&main.name, places.iter().copied().map(name).join(", "));
                let fix = "import the whole worker.yaml, not a patch";
                let fault = format!("{file}: the {what} for Kubernetes is missing ({names}); {fix}");
                found.faults.invalid.push(fault);
            }
        }
        found.add("distribution", "talos", main);
        self.endpoint(&mut found);
        self.certificates(main, &mut found);
        for (key, places) in [("token", TOKEN), ("cluster-domain", DOMAIN)] {
            for (text, origin) in self.texts(places, &mut found) {
                found.add(key, text, origin);
            }
        }
        // kube-proxy and the pod network look for the API on KubePrism's port.
        for (port, origin) in self
            .texts(PRISM_PORT, &mut found)
            .into_iter()
            .filter(|(port, _)| port.parse() != Ok(BALANCER_PORT))
        {
            found.add("local-balancer-port", port, origin);
        }
        self.cluster_dns(&mut found);
        self.notes(&mut found);
        found
    }

    fn endpoint(&self, found: &mut Found) {
        for (text, origin) in self.texts(ENDPOINT, found) {
            // Muster would give a bare host a port of its own choice, where Talos takes none.
            if !text.contains("://") {
                let cause = "Talos needs a URL here; write it as https://10.0.0.100:6443";
                found.faults.invalid.push(origin.fault("endpoint", cause));
                continue;
            }
            if text.parse::<Endpoint>().is_ok_and(|endpoint| endpoint.is_local_only()) {
                let note =
                    "The server is a loopback address; replace it with one that this worker can reach.";
                found.notes.push(note.to_owned());
            }
            found.add("server", text, origin);
        }
    }

    /// All that the cluster accepts: there are two while its CA is being rotated.
    fn certificates(&self, main: &Origin, found: &mut Found) {
        let mut pems = IndexSet::new();
        for (place, node) in self.all(CAS) {
            for item in node.items() {
                let text = item.get("crt").unwrap_or(item).text().unwrap_or_default();
                let bundle = found.faults.check(item, &name(place), values::certificates(text));
                pems.extend(bundle.map(|bundle| bundle.to_pem()));
            }
        }
        if !pems.is_empty() {
            found.add("ca", pems.into_iter().collect::<String>(), main);
        }
    }

    /// Unless the file names the servers, each is address number 10 of a service subnet.
    fn cluster_dns(&self, found: &mut Found) {
        let named = self.texts(DNS, found);
        named.iter().for_each(|(text, origin)| found.add("cluster-dns", *text, origin));
        if !named.is_empty() {
            return;
        }
        for (text, origin) in self.texts(SERVICES, found) {
            let tenth = |subnet: IpNet| subnet.hosts().filter(|address| *address != subnet.network()).nth(9);
            let expected = "expected a subnet of 16 addresses or more, as 10.96.0.0/12";
            match text.parse().ok().and_then(tenth) {
                Some(address) => found.add("cluster-dns", address.to_string(), origin),
                None => found.faults.invalid.push(origin.fault("serviceSubnets", expected)),
            }
        }
    }

    fn notes(&self, found: &mut Found) {
        let mut types = self.all(&[TYPE]).filter_map(|(_, node)| node.text());
        if let Some(said) = types.find(|said| ["controlplane", "init"].contains(said)) {
            found.notes.push(format!(
                "The file says `type: {said}`, but holds only a worker's secrets. Imported it as a worker."
            ));
        }
        for (place, key) in LEFT_OUT {
            let why = format!("which is for the Talos nodes. Set {key} if you need it.");
            let note =
                |(place, node): (Place, &Node)| format!("Left out {} ({}), {why}", name(place), node.origin);
            found.notes.extend(self.all(std::slice::from_ref(place)).map(note));
        }
    }
}

fn kind(document: &Node) -> &str {
    document.get("kind").and_then(Node::text).unwrap_or_default()
}

/// The value at a path, unless it is empty: a worker's file has `key: ""` under each CA.
fn at<'a>(document: &'a Node, path: &str) -> Option<&'a Node> {
    let node = path.split('.').try_fold(document, Node::get)?;
    let is_empty = node.items().is_empty()
        || node.text().is_some_and(|text| text.trim().is_empty())
        || node.map().is_some_and(tree::Map::is_empty);
    (!is_empty).then_some(node)
}

fn name((kind, path): Place) -> String {
    if kind.is_empty() { path.to_owned() } else { format!("{kind}.{path}") }
}
