//! A distribution that exists only here: one config file, one credentials file and a unit of its own.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::json;

use super::*;
use crate::distro::{Applicant, Backend, Contact, Inspection, Issuer, ManagedFile, NodeSpec, YAML};
use crate::host::Host;
use crate::kube::{CertificateRequest, Client, Issued, NodeCertificate};
use crate::model::*;
use crate::reconcile::Agent;
use crate::testing::kubelet::{Loaded, Program};
use crate::testing::machine::Machine;

const NODE: &str = "/etc/toy/node.yaml";
const IDENTITY: &str = "/etc/toy/node.pem";
const CA: &str = "/etc/toy/ca.pem";

struct Toy;
struct ToyIssuer(Secret);

const PROGRAM: Program = Program {
    unit: "toy.service",
    load: |host| {
        Ok(Loaded {
            credentials: Toy.inspect(host).unwrap(),
            flags: yaml::parse(&host.read(NODE).unwrap().unwrap())?,
        })
    },
};

#[async_trait]
impl Issuer for ToyIssuer {
    async fn issue(
        &self,
        Applicant { cluster, .. }: Applicant<'_>,
        request: &mut CertificateRequest,
    ) -> Result<Secret, Problem> {
        let client = Client::with_token(&cluster.server, &cluster.ca, &self.0).unwrap();
        let Ok(Issued::Identity(identity)) = request.submit(&client).await else {
            panic!("it was not signed")
        };
        Ok(identity)
    }
}

#[async_trait]
impl Backend for Toy {
    /// Whose quirks it has.
    fn distribution(&self) -> Distribution {
        Distribution::default()
    }

    fn node_type(&self) -> NodeType {
        NodeType::Worker
    }

    fn unit(&self) -> &'static str {
        PROGRAM.unit
    }

    fn inspect(&self, host: &Host) -> io::Result<Inspection> {
        let Some(pem) = host.read_value(IDENTITY) else { return Ok(Inspection::default()) };
        let state = LocalState {
            present: true,
            configured: true,
            name: NodeCertificate::parse(pem.as_bytes()).map(|certificate| certificate.name),
            ca: CaBundle::from_pem(&host.read(CA)?.unwrap()).ok(),
            server: (YAML.read)(&host.read(NODE)?.unwrap())?["server"].as_str().unwrap().parse().ok(),
            credentials: Credentials::Usable,
            ..LocalState::default()
        };
        Ok(Inspection { state, identity: Some(Secret::new(pem)), ..Inspection::default() })
    }

    async fn contact(
        &self,
        endpoint: &Endpoint,
        trust: &Trust,
        _: Option<&Secret>,
    ) -> Result<Contact, Problem> {
        let (Trust::Ca(ca), endpoint) = (trust.clone(), endpoint.clone()) else { panic!("it needs ca-file") };
        Ok(Contact { endpoint, peer: None, ca, advertised: None, lasting_token: None, token_problem: None })
    }

    async fn try_token(&self, _: &Contact, _: &Secret) -> Result<(), Problem> {
        Ok(())
    }

    fn issuer(&self, token: Secret) -> Box<dyn Issuer> {
        Box::new(ToyIssuer(token))
    }

    fn render(&self, _: &Settings, environment: &Environment) -> NodeSpec {
        let address = environment.address.iter().map(|address| ("node-ip".to_owned(), json!(address.ip)));
        let keys = address
            .chain(environment.server.iter().map(|server| ("server".to_owned(), json!(server))))
            .collect();
        NodeSpec { files: vec![ManagedFile { path: NODE.into(), mode: 0o644, format: YAML, keys }] }
    }

    fn credentials(
        &self,
        applicant: Applicant<'_>,
        identity: &Secret,
        _: &Endpoint,
    ) -> io::Result<Vec<FileChange>> {
        Ok(vec![
            FileChange::write(CA, applicant.cluster.ca.to_pem(), 0o644),
            FileChange::write(IDENTITY, identity.expose(), 0o600),
        ])
    }

    fn credential_paths(&self) -> Vec<PathBuf> {
        vec![IDENTITY.into()]
    }

    fn state_directories(&self, _: &Host) -> io::Result<Vec<StateDirectory>> {
        Ok(vec![StateDirectory::new("/etc", &["toy"])])
    }
}

#[tokio::test(start_paused = true)]
async fn it_joins_moves_to_a_new_address_and_follows_a_rebuilt_cluster() {
    let machine = Machine::new(&Network::default(), 1, PROGRAM);
    for address in ["10.0.0.8", "10.0.0.9"] {
        let api = machine.network.found(URL);
        machine.put("/etc/muster/ca.pem", &api.ca.to_pem());
        machine
            .put(CONFIG, &format!("server: {URL}\nca-file: ca.pem\ntoken: {}\n", crate::testing::api::TOKEN));
        machine.start_agent_as(|machine| Agent {
            detect: |_, _, _, _| Arc::new(Toy),
            ..machine.agent(Request::default())
        });
        sleep(seconds(5)).await;
        wait_for(&machine, Reason::Ready, 1).await;
        machine.state().addresses = vec![address.parse().unwrap()];
        sleep(seconds(180)).await;
        assert_eq!(api.node("w1").unwrap()["status"]["addresses"][0]["address"], address);
    }
    assert!(machine.state().effects.contains(&Effect::PodsFolderDeleted { was_mounted: false }));
    assert!(!machine.disk.exists("/etc/kubernetes").unwrap());
}
