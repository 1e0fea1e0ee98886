//! A fake API server, with a signer. `tests/contract.rs` holds it to what a real one does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use futures_util::Stream;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::TestCa;
use crate::model::{CaBundle, Secret};

pub const NODES: &str = "/api/v1/nodes";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
pub const TOKEN: &str = "abcdef.0123456789abcdef";
pub const KUBELET_CONFIG: &str =
    "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\ncgroupDriver: systemd\n";

/// By their paths.
pub type Objects = BTreeMap<String, Value>;

#[derive(Clone)]
pub struct Api {
    pub ca: CaBundle,
    pub url: String,
    state: Arc<Mutex<State>>,
    /// A `watch` channel would wake its waiters in a random order, which no seed fixes.
    news: Arc<Notify>,
}

pub struct State {
    pub objects: Objects,
    pub kubelet_config: String,
    pub is_token_valid: bool,
    /// The name of a Node and the time, whenever a label was taken from it.
    pub lost_labels: Vec<(String, Instant)>,
    /// It answers each patch of a Node with 429, and asks for this many seconds of rest.
    pub busy_for: Option<u64>,
    /// Until then no watch tells of anything.
    pub watches_lag_until: Option<Instant>,
    /// The method and target of each that an agent has made.
    pub requests: Vec<String>,
    outages: u32,
    /// Counts the times that every watch was ended.
    interruptions: u32,
    signer: TestCa,
    issued: BTreeSet<String>,
    version: u64,
    /// A watch can start from this version or a later one.
    oldest_version: u64,
    /// Each change: its version, the object's path, and the watch's event.
    history: Vec<(u64, String, Value)>,
}

impl Api {
    pub fn new(url: &str) -> Self {
        let signer = TestCa::new();
        let ca = signer.bundle();
        let state = State {
            objects: Objects::new(),
            kubelet_config: KUBELET_CONFIG.to_owned(),
            is_token_valid: true,
            lost_labels: Vec::new(),
            busy_for: None,
            watches_lag_until: None,
            requests: Vec::new(),
            outages: 0,
            interruptions: 0,
            signer,
            issued: BTreeSet::new(),
            version: 1,
            oldest_version: 0,
            history: Vec::new(),
        };
        Self { ca, url: url.to_owned(), state: Arc::new(Mutex::new(state)), news: Arc::default() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The settings that join it.
    pub fn config(&self) -> String {
        format!("server: {}\nca-cert-hash: {}\ntoken: {TOKEN}\n", self.url, self.ca.pins()[0])
    }

    pub fn node(&self, name: &str) -> Option<Value> {
        self.state().objects.get(&format!("{NODES}/{name}")).cloned()
    }

    pub fn is_up(&self) -> bool {
        self.state().outages == 0
    }

    /// Outages may overlap.
    pub fn stop(&self) {
        self.state().outages += 1;
        self.end_watches();
    }

    pub fn start(&self) {
        self.state().outages -= 1;
    }

    /// As `etcdutl snapshot restore --bump-revision --mark-compacted` does.
    pub fn restore(&self, objects: Objects) {
        let mut state = self.state();
        state.version += 1000;
        (state.objects, state.oldest_version) = (objects, state.version);
        drop(state);
        self.end_watches();
    }

    fn end_watches(&self) {
        self.state().interruptions += 1;
        self.news.notify_waiters();
    }

    /// As if it had signed this certificate.
    pub fn accept(&self, pem: &str) {
        self.state().issued.insert(certificate(pem).to_owned());
    }

    pub fn accepts(&self, identity: Option<&Secret>, token: Option<&str>) -> bool {
        let state = self.state();
        identity.is_some_and(|identity| state.issued.contains(certificate(identity.expose())))
            || (token == Some(TOKEN) && state.is_token_valid)
    }

    /// Answers somebody who may do anything. `target` is a path, perhaps with a query.
    pub fn request(&self, method: &str, target: &str, body: Value) -> (u16, Value) {
        let (path, mut state) = (target.split('?').next().unwrap(), self.state());
        let answer = match (method, path.rsplit('/').next().unwrap()) {
            ("GET", "version") => (200, json!({ "gitVersion": "v1.34.3" })),
            ("GET", "cluster-info") => (200, self.cluster_info(state.is_token_valid)),
            ("GET", "kubelet-config") => (200, json!({ "data": { "kubelet": state.kubelet_config } })),
            ("GET", "kubernetes") => (200, json!({ "subsets": [] })),
            ("POST", "events") => (201, body),
            ("GET", "pods") => {
                let node = parameter(target, "spec.nodeName%3D");
                let items: Vec<_> =
                    state.objects.values().filter(|pod| pod["spec"]["nodeName"] == node).collect();
                (200, json!({ "kind": "PodList", "metadata": {}, "items": items }))
            }
            ("POST", "eviction") => state.evict(path.trim_end_matches("/eviction")),
            ("GET", "nodes") => {
                let items = Vec::from_iter(state.objects.get(&selected(target)));
                let metadata = json!({ "resourceVersion": state.version.to_string() });
                (200, json!({ "kind": "NodeList", "metadata": metadata, "items": items }))
            }
            ("POST", _) => state.create(path, body),
            (_, name) => match state.objects.get(path).cloned() {
                None => (404, json!({ "message": format!("\"{name}\" not found") })),
                Some(object) if method == "PATCH" => state.patch(path, object, &body),
                Some(object) if method == "DELETE" => {
                    // The garbage collector's work.
                    state.objects.remove(&format!("{LEASES}/{name}"));
                    (200, state.store("DELETED", path, object))
                }
                Some(object) => (200, object),
            },
        };
        if method != "GET" {
            self.news.notify_waiters();
        }
        answer
    }

    /// The events of one object, with a bookmark each minute.
    pub fn watch(&self, target: &str) -> impl Stream<Item = Value> + use<> {
        let (path, interruptions) = (selected(target), self.state().interruptions);
        let since: u64 = parameter(target, "resourceVersion=").parse().unwrap();
        futures_util::stream::unfold((self.clone(), since), move |(api, since)| {
            let path = path.clone();
            async move {
                let bookmark = Instant::now() + std::time::Duration::from_secs(60);
                loop {
                    let lag = api.state().watches_lag_until.filter(|end| *end > Instant::now());
                    if let Some(end) = lag {
                        sleep_until(end).await;
                    }
                    let is_due = Instant::now() >= bookmark;
                    if let Some((version, event)) =
                        api.state().next_event(&path, since, interruptions, is_due)?
                    {
                        return Some((event, (api.clone(), version)));
                    }
                    let _ = timeout_at(bookmark, api.news.notified()).await;
                }
            }
        })
    }

    fn cluster_info(&self, is_token_valid: bool) -> Value {
        let cluster = json!({ "server": self.url, "certificate-authority-data": BASE64_STANDARD.encode(self.ca.to_pem()) });
        let kubeconfig = json!({ "clusters": [{ "name": "", "cluster": cluster }] }).to_string();
        let (id, secret) = TOKEN.split_once('.').unwrap();
        let signed = format!("e30.{}", BASE64_URL_SAFE_NO_PAD.encode(&kubeconfig));
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), signed.as_bytes());
        let mut data = json!({ "kubeconfig": kubeconfig });
        if is_token_valid {
            data[format!("jws-kubeconfig-{id}")] =
                format!("e30..{}", BASE64_URL_SAFE_NO_PAD.encode(tag)).into();
        }
        json!({ "data": data })
    }
}

impl State {
    fn create(&mut self, collection: &str, mut object: Value) -> (u16, Value) {
        let path = format!("{collection}/{}", object["metadata"]["name"].as_str().unwrap());
        if self.objects.contains_key(&path) {
            return (409, json!({ "message": "it already exists" }));
        }
        object["metadata"]["uid"] = format!("uid-{}-{}", fastrand::u32(..), self.version).into();
        let created = self.store("ADDED", &path, object);
        if collection == REQUESTS {
            let request = BASE64_STANDARD.decode(created["spec"]["request"].as_str().unwrap()).unwrap();
            let pem = self.signer.sign(&String::from_utf8(request).unwrap());
            self.issued.insert(certificate(&pem).to_owned());
            self.patch(
                &path,
                created.clone(),
                &json!({ "status": { "certificate": BASE64_STANDARD.encode(pem) } }),
            );
        }
        (201, created)
    }

    /// A pod with the label `protected` stands for one whose disruption budget is spent.
    fn evict(&mut self, pod: &str) -> (u16, Value) {
        match self.objects.get(pod).map(|pod| pod["metadata"]["labels"].get("protected").is_some()) {
            None => (404, json!({ "message": "not found" })),
            Some(true) => (429, json!({ "message": "it would violate the pod's disruption budget" })),
            Some(false) => (201, self.objects.remove(pod).into()),
        }
    }

    fn patch(&mut self, path: &str, mut object: Value, patch: &Value) -> (u16, Value) {
        let (metadata, old) = (&patch["metadata"], &object["metadata"]);
        if metadata.get("resourceVersion").is_some_and(|version| *version != old["resourceVersion"]) {
            return (409, json!({ "message": "the object has been modified" }));
        }
        let mut labels = metadata["labels"].as_object().into_iter().flatten();
        if labels.any(|(key, value)| value.is_null() && old["labels"].get(key).is_some()) {
            self.lost_labels.push((old["name"].as_str().unwrap().to_owned(), Instant::now()));
        }
        json_patch::merge(&mut object, patch);
        (200, self.store("MODIFIED", path, object))
    }

    fn store(&mut self, kind: &str, path: &str, mut object: Value) -> Value {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        match kind {
            "DELETED" => self.objects.remove(path),
            _ => self.objects.insert(path.to_owned(), object.clone()),
        };
        if !path.starts_with(LEASES) {
            self.history.push((self.version, path.to_owned(), json!({ "type": kind, "object": object })));
        }
        object
    }

    /// `None` once the watch has ended.
    fn next_event(
        &self,
        path: &str,
        since: u64,
        interruptions: u32,
        bookmark: bool,
    ) -> Option<Option<(u64, Value)>> {
        if interruptions != self.interruptions || (1..self.oldest_version).contains(&since) {
            return None;
        }
        let later = &self.history[self.history.partition_point(|(version, ..)| *version <= since)..];
        let event = later
            .iter()
            .find(|(_, changed, _)| changed == path)
            .map(|(version, _, event)| (*version, event.clone()));
        let object = || json!({ "metadata": { "resourceVersion": self.version.to_string() } });
        Some(
            event.or_else(|| {
                bookmark.then(|| (self.version, json!({ "type": "BOOKMARK", "object": object() })))
            }),
        )
    }
}

fn certificate(pem: &str) -> &str {
    pem.split("-----END").next().unwrap()
}

fn parameter<'a>(target: &'a str, start: &str) -> &'a str {
    target.split_once(start).unwrap().1.split('&').next().unwrap()
}

/// The path of the one object that a list or a watch asks for.
fn selected(target: &str) -> String {
    format!("{}/{}", target.split('?').next().unwrap(), parameter(target, "metadata.name%3D"))
}
