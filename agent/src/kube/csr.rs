//! Getting a node's client certificate.

use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::{Value, json};

use super::client::escaped;
use super::watch::{Event, Watch};
use super::{ApiError, Client};
use crate::model::Secret;

pub(crate) const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
/// After this the wait is reported, and goes on between passes.
pub(crate) const WAIT_FOR_SIGNER: Duration = Duration::from_secs(5);
const LOOK_AGAIN: Duration = Duration::from_millis(100);
const ANY_VERSION: &str = "0";
const WATCH_LENGTH: Duration = Duration::from_secs(1800);

/// A new key, which exists only in memory, and the request for its certificate.
#[derive(Debug)]
pub struct CertificateRequest {
    /// Follows from the request, so that asking again makes no second object.
    pub object_name: String,
    pub der: Vec<u8>,
    /// Empty in a request that is passed on for a machine.
    key: Secret,
    request: String,
    /// Kept open: a thousand machines that wait for the signer must not also poll it.
    watch: Option<Watch>,
    answer: Option<Issued>,
}

#[derive(Debug)]
pub enum Issued {
    /// The certificate and its key, as one PEM text.
    Identity(Secret),
    Pending,
    Denied(String),
}

impl CertificateRequest {
    pub fn new(node: &str) -> Result<Self, rcgen::Error> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        // With any subject alternative name, the request would stay pending for ever.
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
        params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
        let request = params.serialize_request(&key)?;
        Ok(Self { key: Secret::new(key.serialize_pem()), ..Self::passed_on(request.der()) })
    }

    /// For a key that a machine holds. The PEM is written here, so that it holds these bytes and no others.
    pub(crate) fn passed_on(der: &[u8]) -> Self {
        Self {
            object_name: format!("muster-{}", hex::encode(&digest(&SHA256, der).as_ref()[..12])),
            der: der.to_vec(),
            request: Self::pem(der),
            key: Secret::new(""),
            watch: None,
            answer: None,
        }
    }

    pub(crate) fn pem(der: &[u8]) -> String {
        let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        pem::encode_config(&pem::Pem::new("CERTIFICATE REQUEST", der), unix)
    }

    /// Submits the request, unless it is there already, and waits a little for the signer.
    pub async fn submit(&mut self, client: &Client) -> Result<Issued, ApiError> {
        let mut wait = LOOK_AGAIN;
        if !self.is_under_way() {
            self.post(client).await?;
            wait = WAIT_FOR_SIGNER;
        }
        let _ = tokio::time::timeout(wait, self.follow()).await;
        Ok(self.answer.take().unwrap_or(Issued::Pending))
    }

    /// Whether `submit` needs no request: the server will send the answer, or has.
    pub fn is_under_way(&self) -> bool {
        self.watch.is_some() || self.answer.is_some()
    }

    /// Ends when there is an answer, or none can come any more. Safe to cancel.
    pub async fn follow(&mut self) {
        while let Some(watch) = &mut self.watch {
            let event = watch.next().await.filter(|event| event.kind != "DELETED");
            self.answer = event.as_ref().and_then(|event| self.verdict(&event.object));
            if event.is_none() || self.answer.is_some() {
                self.watch = None;
            }
        }
    }

    async fn post(&mut self, client: &Client) -> Result<(), ApiError> {
        let object = json!({
            "metadata": { "name": self.object_name },
            "spec": {
                "request": BASE64_STANDARD.encode(&self.request),
                "signerName": SIGNER,
                "usages": ["digital signature", "client auth"],
            },
        });
        let (object, is_new): (Value, _) = match client.create(REQUESTS, &object).await {
            Err(error) if error.code() == Some(409) => {
                (client.get(&format!("{REQUESTS}/{}", self.object_name)).await?, false)
            }
            other => (other?, true),
        };
        self.answer = match &object["spec"]["request"] {
            request if !is_new && *request != BASE64_STANDARD.encode(&self.request) => {
                Some(Issued::Denied("another request has its name".to_owned()))
            }
            _ => self.verdict(&object),
        };
        if self.answer.is_none() {
            // An earlier request's own version may be too old to watch from.
            let version =
                object["metadata"]["resourceVersion"].as_str().filter(|_| is_new).unwrap_or(ANY_VERSION);
            self.watch = Some(Watch::open(client, REQUESTS, &self.object_name, version, WATCH_LENGTH).await?);
        }
        Ok(())
    }

    fn verdict(&self, object: &Value) -> Option<Issued> {
        let status = &object["status"];
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        if let Some(refusal) =
            conditions.find(|condition| condition["type"] == "Denied" || condition["type"] == "Failed")
        {
            return Some(Issued::Denied(refusal["message"].as_str().unwrap_or_default().to_owned()));
        }
        let certificate =
            String::from_utf8(BASE64_STANDARD.decode(status["certificate"].as_str()?).ok()?).ok()?;
        Some(Issued::Identity(self.identity(&certificate)))
    }

    /// The certificate that was issued for this request, with its key.
    pub fn identity(&self, certificate: &str) -> Secret {
        Secret::new(format!("{}\n{}", certificate.trim_end(), self.key.expose()))
    }
}

impl Client {
    /// Tells how each node's request stands, and then each change, until the watch ends. `None` is a deletion.
    pub(crate) async fn follow_requests(&self, length: Duration, hear: impl Fn(&str, Option<Issued>)) {
        let (selector, keyless) = (format!("spec.signerName={SIGNER}"), CertificateRequest::passed_on(&[]));
        let Ok(mut watch) = Watch::selecting(self, REQUESTS, &selector, ANY_VERSION, length).await else {
            return;
        };
        while let Some(Event { kind, object }) = watch.next().await {
            let answer = (kind != "DELETED").then(|| keyless.verdict(&object).unwrap_or(Issued::Pending));
            hear(object["metadata"]["name"].as_str().unwrap_or_default(), answer);
        }
    }

    /// Whether the cluster would approve this client's requests for nodes' certificates by itself.
    pub(crate) async fn may_request_for_nodes(&self) -> Result<bool, ApiError> {
        let asked = json!({ "verb": "create", "group": "certificates.k8s.io",
            "resource": "certificatesigningrequests", "subresource": "nodeclient" });
        let review = json!({ "spec": { "resourceAttributes": asked } });
        let review: Value =
            self.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review).await?;
        Ok(review["status"]["allowed"] == true)
    }

    /// Its resource version makes sure that what is approved is what was read.
    pub(crate) async fn approve(&self, mut request: Value, message: &str) -> Result<(), ApiError> {
        let name = escaped(request["metadata"]["name"].as_str().unwrap_or_default()).to_string();
        let approved =
            json!({ "type": "Approved", "status": "True", "reason": "MusterApproved", "message": message });
        json_patch::merge(&mut request, &json!({ "status": { "conditions": [approved] } }));
        self.replace(&format!("{REQUESTS}/{name}/approval"), &request).await
    }

    /// The name of the node's latest request for a serving certificate.
    pub(crate) async fn serving_request(&self, node: &str) -> Result<Option<String>, ApiError> {
        let query = "fieldSelector=spec.signerName%3Dkubernetes.io%2Fkubelet-serving&limit=500";
        let list: Value = self.get(&format!("{REQUESTS}?{query}")).await?;
        let user = format!("system:node:{node}");
        let own =
            list["items"].as_array().into_iter().flatten().filter(|item| item["spec"]["username"] == user);
        let latest = own.max_by_key(|item| item["metadata"]["creationTimestamp"].as_str());
        Ok(latest.and_then(|item| item["metadata"]["name"].as_str()).map(str::to_owned))
    }
}
