//! One reading of the settings: the host's sources, then discovery, then the fetched document.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::discovery::{self, Discovered};
use super::faults::Faults;
use super::fetch::Remote;
use super::flags::Flags;
use super::layer::{Layer, Rank, Reader};
use super::machine::{self, Machine};
use super::prover::{Proof, Prover, Refusal};
use super::resolve::{Resolved, resolve};
use super::sources::{Sources, saved};
use super::tree::{Map, Node, Origin};
use super::{discovery_file, fetch};
use crate::attest::Place;
use crate::host::{Host, addresses};
use crate::model::{Problem, Reason, Result, Secret, Settings, Token};
use crate::net::race::race;

#[derive(Clone)]
pub struct Loader {
    sources: Sources,
    pub(super) machine: Machine,
    /// Kept only to tell which saved flags it will outrank.
    last_fetched: Arc<Mutex<Option<Layer>>>,
    prover: Prover,
}

/// The settings, and the entries that they were made from.
pub struct Loaded {
    pub settings: Settings,
    pub(super) entries: Map,
    pub(super) config_key: Option<Secret>,
}

impl Loader {
    pub fn new(host: Host, flags: Flags) -> Self {
        Self::with_environment(host, flags, std::env::vars_os())
    }

    pub fn with_environment(
        host: Host,
        flags: Flags,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Self {
        let machine = Machine { host: host.clone(), addresses: addresses::all };
        let sources = Sources::new(host, flags, environment.into_iter());
        Self { sources, machine, last_fetched: Arc::default(), prover: Prover::default() }
    }

    /// The settings without any use of the network. With a `config-url` they are incomplete, for
    /// the reason `WaitingForConfig`.
    pub fn local(&self) -> Settings {
        self.local_with_sources().settings
    }

    pub fn local_with_sources(&self) -> Loaded {
        let (_, mut resolved) = self.read_host();
        let may_fetch = resolved.has("config-url") || seeks_url(&resolved);
        if may_fetch {
            resolved.faults.awaited.extend(resolved.unknown_role.take());
        }
        if resolved.has("config-url") {
            resolved.faults.awaited.push("the document at config-url has not been fetched".to_owned());
        }
        finish(resolved, None)
    }

    /// Reads everything again, discovers what is not configured, and fetches `config-url`.
    pub async fn load(&self) -> Settings {
        self.load_with_sources().await.settings
    }

    pub async fn load_with_sources(&self) -> Loaded {
        let (layers, local) = self.read_host();
        let place = local
            .entries
            .get(discovery_file::KEY)
            .and_then(Node::text)
            .filter(|_| local.faults.invalid.is_empty());
        let Some((place, Ok(url))) = place.and_then(|place| Some((place, discovery_file::url(place)?)))
        else {
            return self.complete(layers, local).await;
        };
        // It is trusted as the config server is, and gets neither the key nor word of this machine.
        let trust = Remote {
            pins: local.draft.remote.pins.clone(),
            ca: local.draft.remote.ca.clone(),
            ..Remote::default()
        };
        match fetch::fetch_anonymously(&url, &trust).await {
            Ok(bytes) => {
                let mut loader = self.clone();
                loader.sources.files.provide(place, bytes);
                let (layers, local) = loader.read_host();
                loader.complete(layers, local).await
            }
            Err(problem) => {
                let next = problem.next.replace("config-url", discovery_file::KEY);
                finish(local, Some(Problem { next, ..problem }))
            }
        }
    }

    async fn complete(&self, mut layers: Vec<Layer>, local: Resolved) -> Loaded {
        if !local.faults.invalid.is_empty() {
            return self.local_with_sources();
        }
        if local.names_server() && !local.has("config-url") && !seeks_url(&local) {
            return finish(local, None);
        }
        let mut faults = Faults { warnings: local.faults.warnings.clone(), ..Faults::default() };
        let mut found = None;
        let mut urls = Vec::new();
        if local.has("config-url") {
            urls.push(None);
        } else {
            let discovered = found.insert(discovery::discover(&self.machine, &mut faults).await);
            // A host that could join without it is not held up by a server that it cannot trust.
            if local.draft.remote.has_trust() || !(has_token(&local) && discovered.servers.is_some()) {
                urls.extend(discovered.config_urls.drain(..).map(Some));
            }
        }
        let (mut failure, mut retired, mut proof) = (None, None, None);
        match race(urls.into_iter().map(|url| self.fetch(&layers, url)).collect()).await {
            Ok((fetched, its_faults, its_proof)) => {
                proof = its_proof;
                if let Ok(mut last) = self.last_fetched.lock() {
                    *last = fetched.last().cloned();
                }
                layers.extend(fetched);
                faults.invalid.extend(its_faults.invalid);
            }
            Err(refusals) => {
                if let Some(refusal) = refusals.into_iter().next() {
                    (failure, retired) = (Some(refusal.problem), refusal.retired.map(|order| *order));
                    proof = refusal.proof.map(|proof| *proof);
                }
            }
        }
        let mut resolved = self.resolve(layers.clone(), faults.clone());
        if !resolved.names_server() && failure.is_none() {
            let Discovered { servers, .. } = match found.take() {
                Some(discovered) => discovered,
                None => discovery::discover(&self.machine, &mut faults).await,
            };
            layers.extend(servers);
            resolved = self.resolve(layers.clone(), faults);
        }
        // The role may be defined by a document that has yet to be found or fetched.
        let expects_document = failure.is_some() || !resolved.names_server() || seeks_url(&local);
        if expects_document && !layers.iter().any(|layer| layer.rank == Rank::Fetched) {
            resolved.faults.awaited.extend(resolved.unknown_role.take());
        }
        let Settings { report, rollout, certificate_service, session, .. } = &mut resolved.draft.settings;
        *session = proof.map(|proof| proof.session);
        for target in
            [report, rollout, certificate_service].into_iter().flatten().filter(|it| it.is_config_server)
        {
            target.session.clone_from(session);
        }
        resolved.draft.settings.retired = retired;
        finish(resolved, failure)
    }

    /// Where the machine's own key is.
    pub(crate) fn key_place(&self) -> Place {
        self.read_host().1.draft.remote.key_place(&self.machine.host)
    }

    /// Files and directories, which need not exist, whose change may change the settings.
    pub fn watched(&self) -> Vec<PathBuf> {
        let (_, resolved) = self.read_host();
        let mut paths = self.sources.paths();
        paths.extend(resolved.paths().filter(|path| !self.sources.files.is_piped(path)));
        paths.push(machine::INSTANCE_DATA.into());
        if !resolved.names_server() || seeks_url(&resolved) {
            paths.extend(discovery::paths());
        }
        paths
    }

    /// Keeps the flags for later boots, and returns the lines to tell the user.
    pub fn save_flags(&self) -> io::Result<Vec<String>> {
        let fetched = self.last_fetched.lock().ok().and_then(|layer| layer.clone());
        saved::save(&self.sources, fetched.as_ref())
    }

    fn read_host(&self) -> (Vec<Layer>, Resolved) {
        let mut faults = Faults::default();
        let layers = self.sources.read(&mut faults);
        (layers.clone(), self.resolve(layers, faults))
    }

    fn resolve(&self, mut layers: Vec<Layer>, faults: Faults) -> Resolved {
        layers.sort_by_key(|layer| layer.rank);
        resolve(&layers, &self.machine, &self.sources.files, faults)
    }

    /// The layers to add: the discovered URL, if it was one, and the document.
    async fn fetch(
        &self,
        local: &[Layer],
        discovered: Option<Layer>,
    ) -> Result<(Vec<Layer>, Faults, Option<Proof>), Refusal> {
        let mut added = Vec::from_iter(discovered);
        let Resolved { draft, faults, .. } = self.resolve([local, &added].concat(), Faults::default());
        let waiting = |message: String, next| Problem::new(Reason::WaitingForConfig, message, next);
        if let Some(path) = &draft.remote.awaited_key {
            let message = format!("{} is absent or empty", path.display());
            return Err(waiting(message, "put the config key there").into());
        }
        let Some(url) = &draft.remote.url else {
            let withdrawn =
                || waiting("no usable config-url was found".to_owned(), "set config-url or server");
            return Err(faults.problem().unwrap_or_else(withdrawn).into());
        };
        let server = fetch::Server::new(url, &draft.remote, !added.is_empty(), &self.machine.introduction())?;
        let host = &self.machine.host;
        let (bytes, proof) = self.prover.fetch(host, &server, &draft.remote.key_place(host)).await?;
        let mut faults = Faults::default();
        let mut reader = Reader { rank: Rank::Fetched, base: None, faults: &mut faults };
        added.push(reader.document(&bytes, &Origin::new(fetch::shown(url.as_str()))));
        Ok((added, faults, proof))
    }
}

fn has_token(resolved: &Resolved) -> bool {
    resolved.has("token")
        || resolved.has("token-file")
        || !matches!(resolved.draft.settings.token, Token::Unset)
}

/// Whether to look for a `config-url`: with no address at all, or with a config pin and no token.
fn seeks_url(resolved: &Resolved) -> bool {
    let lacks_token = resolved.draft.remote.has_trust() && !has_token(resolved);
    !resolved.has("config-url") && (!resolved.names_server() || lacks_token)
}

fn finish(resolved: Resolved, failure: Option<Problem>) -> Loaded {
    let Resolved { draft, entries, mut faults, unknown_role } = resolved;
    faults.invalid.extend(unknown_role);
    let incomplete = failure.filter(|_| faults.invalid.is_empty()).or_else(|| faults.problem());
    Loaded { settings: Settings { incomplete, ..draft.settings }, entries, config_key: draft.remote.key }
}
