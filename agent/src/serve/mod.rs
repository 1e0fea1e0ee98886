//! The config service: settings and fresh tokens for machines, and a view of what they report.
//!
//! `site` reads the files, `tokens` keeps a live token, `callers` admits agents, `machines` answers them, and
//! `view` answers people. `nodes` and `serving` work on the cluster, and `boot` starts machines from the network.

mod admission;
pub(crate) mod boot;
mod callers;
mod files;
mod fleet;
mod history;
mod http;
mod identity;
mod impact;
mod inventory;
mod line;
mod machines;
mod metrics;
mod nodes;
mod overview;
mod page;
mod report;
mod reporters;
mod rollout;
mod serving;
mod settings;
mod site;
#[cfg(test)]
mod tests;
mod tokens;
mod view;

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use sd_notify::NotifyState;
use tokio_util::task::AbortOnDropHandle;

pub use self::admission::challenge::{Challenger, Proved};
pub(crate) use self::admission::commands::Bindings;
pub use self::admission::request::NodeRequest;
use self::admission::waiting::Waiting;
pub use self::boot::{Boot, BootRequest, BootStage};
pub use self::callers::Caller;
use self::files::Files;
pub use self::fleet::{Fleet, Report};
use self::history::History;
use self::http::{Api, Listener};
pub use self::inventory::Inventory;
pub use self::line::one_line;
use self::metrics::Requests;
pub(crate) use self::overview::Row;
pub use self::overview::{Filter, Overview, PendingRequest, Rollout, State};
pub use self::page::render as page;
use self::settings::Admit;
pub use self::settings::{DEFAULT_VIEW, Options};
use self::site::Site;
use self::tokens::{Access, Grant, TokenManager};
use crate::host::Host;
use crate::kube::{ApiError, Client};
use crate::model::{Pin, plain_text};

const RETRY: Duration = Duration::from_secs(5);

/// All that requests read and write. The lock is never held across a wait.
struct Service {
    site: Site,
    /// What is wrong with the files, while their last good contents stay in force.
    broken_files: Vec<String>,
    /// Or why there is no token.
    grant: Result<Arc<Grant>, String>,
    fleet: Fleet,
    requests: Requests,
    history: History,
    client: Option<Client>,
    rollout: rollout::Known,
    waiting: Waiting,
    signing: admission::signing::Queue,
    pending_requests: Vec<PendingRequest>,
    /// Why the work of a key on the cluster fails, by that key.
    cluster_faults: BTreeMap<&'static str, String>,
    boot: boot::State,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<Service>>);

impl Shared {
    fn new(site: Site) -> Self {
        let grant = Err("the service is starting".to_owned());
        let (broken_files, fleet, requests, history, client, rollout) = Default::default();
        Self(Arc::new(Mutex::new(Service {
            site,
            broken_files,
            grant,
            fleet,
            requests,
            history,
            client,
            rollout,
            waiting: Waiting::default(),
            signing: Default::default(),
            pending_requests: Vec::new(),
            cluster_faults: BTreeMap::new(),
            boot: boot::State::default(),
        })))
    }

    fn lock(&self) -> MutexGuard<'_, Service> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Between two watches. One that has only grown too old is no fault.
    async fn wait_after(&self, key: &'static str, error: ApiError) {
        self.lock().set_cluster_fault(key, Some(&error).filter(|error| error.code() != Some(410)));
        tokio::time::sleep(RETRY).await;
    }
}

impl Service {
    fn faults(&self) -> Vec<String> {
        let no_token = self.grant.as_ref().err().map(|cause| format!("{}: {cause}", self.lack()));
        let faults = no_token.iter().chain(&self.broken_files).chain(self.cluster_faults.values());
        faults.chain(&self.boot.faults).cloned().chain(self.site.overruled_approvals()).collect()
    }

    /// What it means that there is no grant.
    fn lack(&self) -> &'static str {
        match self.site.settings.admit {
            Admit::Token => "no token can be served",
            Admit::Identity => "no machine can be admitted",
        }
    }

    /// Gives the faults.
    fn reload(&mut self, files: &Files, options: &Options) -> Vec<String> {
        let before = self.site.settings.admit;
        let faults = self.site.reload(files, options);
        let admit = self.site.settings.admit;
        self.fleet.keep_bound(&self.site.inventory, admit == Admit::Identity);
        rollout::survey(self);
        if admit != before {
            // Or the next machine would get what the other mode gives.
            (self.grant, self.waiting) = (Err("admit has just changed".to_owned()), Waiting::default());
        }
        faults
    }

    /// `None` once it works.
    fn set_cluster_fault(&mut self, key: &'static str, error: Option<&ApiError>) {
        let Some(error) = error else { return drop(self.cluster_faults.remove(key)) };
        let next = if error.code() == Some(403) { format!("; apply rbac-{key}.yaml") } else { String::new() };
        let fault = plain_text(&format!("{key} does not work: {error}{next}"));
        if self.cluster_faults.insert(key, fault.clone()).is_none() {
            tracing::warn!("warning: {fault}");
        }
    }

    fn rows(&self) -> Vec<Row> {
        let mut rows = self.fleet.rows(&self.site.inventory, Instant::now());
        let waiting = self.waiting.rows(&self.site.inventory, Instant::now());
        // Such a row has been heard from, as far as can be told.
        let awaited: HashSet<_> =
            waiting.iter().filter(|row| row.fits_row).map(|row| row.name.clone()).collect();
        rows.retain(|row| row.state != State::NeverSeen || !awaited.contains(&row.name));
        rows.extend(waiting);
        self.boot.progress.show(&mut rows, &self.site.inventory, Instant::now());
        for row in &mut rows {
            let agent = row.details.agent_version.as_ref().and_then(|version| version.parse().ok());
            row.withheld = agent
                .map(|agent| self.site.settings.node.withheld(&agent, row.role.as_deref()))
                .unwrap_or_default();
        }
        rows
    }

    fn overview(&self, filter: &Filter) -> Overview {
        Overview {
            rollouts: rollout::progress(self),
            pending_requests: self.pending_requests.clone(),
            ..Overview::new(self.rows(), self.faults(), filter)
        }
    }

    fn tell_systemd(&self) {
        let line = self.faults().first().map_or_else(|| "serving".to_owned(), |fault| one_line(fault, 300));
        let _ = sd_notify::notify(&[NotifyState::Status(&line)]);
    }
}

/// The pin that machines need. Makes the identity if there is none.
pub fn pin(host: &Host, options: &Options) -> Result<Pin, String> {
    let files = Files::new(host);
    let path = options.read(&files)?.identity_file;
    identity::create_if_absent(host, &path)?;
    Ok(identity::Identity::read(&files, &path)?.pin)
}

/// Reads the files that people edit, changes nothing, and says what it understood.
pub fn check(host: &Host, options: &Options) -> Result<String, String> {
    let files = Files::new(host);
    let settings = options.read(&files)?;
    let mut lines = vec![site::describe(&files, &settings)?];
    if let Some(boot) = &settings.boot {
        lines.extend(boot::describe(host, boot)?);
    }
    Ok(lines.join("\n"))
}

/// Checks the config, and tells which machines would change if it took the place of `earlier`.
pub(crate) fn impact(host: &Host, options: &Options, earlier: &std::path::Path) -> Result<String, String> {
    let files = Files::new(host);
    let mut with_earlier = options.clone();
    with_earlier.config = Some(earlier.to_owned());
    let (before, after) = (with_earlier.read(&files)?, options.read(&files)?);
    site::describe(&files, &after)?;
    let (old_rows, new_rows) =
        (site::read_inventory(&files, &before)?, site::read_inventory(&files, &after)?);
    let lines = site::warnings(&after).chain([impact::describe((&before, &old_rows), (&after, &new_rows))]);
    Ok(plain_text(&lines.collect::<Vec<_>>().join("\n")))
}

/// In Unix seconds.
fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// Where the service that these options describe has its view.
pub fn view_address(host: &Host, options: &Options) -> Result<std::net::SocketAddr, String> {
    Ok(options.read(&Files::new(host))?.view_listen)
}

/// Ends only if it cannot start.
pub async fn run(host: &Host, options: &Options) -> Result<Infallible, String> {
    let mut files = Files::new(host);
    let shared = Shared::new(Site::first(host, &files, options)?);
    let settings = shared.lock().site.settings.clone();
    shared.lock().history = History::open(host, &settings.state_directory);
    let for_rollouts = shared.clone();
    let _rollouts = AbortOnDropHandle::new(tokio::spawn(async move { rollout::keep(&for_rollouts).await }));
    let mut listeners = [
        Listener::start(settings.listen, Api::Machines, &shared)?,
        Listener::start(settings.view_listen, Api::View, &shared)?,
    ];
    let _boot = AbortOnDropHandle::new(tokio::spawn(boot::Server::start(host, &shared).await?.keep()));
    let (listen, view, pin) =
        (settings.listen, settings.view_listen, shared.lock().site.identity.pin.clone());
    tracing::info!(
        "serving https://{listen}/v1/config with config-ca-cert-hash {pin}; the fleet is at http://{view}/"
    );
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    let (mut manager, mut faults) = (TokenManager::default(), Vec::new());
    loop {
        let settings = shared.lock().site.settings.clone();
        for (listener, address) in listeners.iter_mut().zip([settings.listen, settings.view_listen]) {
            faults.extend(listener.move_to(address, &shared).err());
        }
        // Read apart from the rest, so that a broken edit there does not hide a rebuilt cluster.
        faults.extend(manager.set_access(Access::read(&files, &settings)).err());
        shared.lock().client = manager.client();
        faults.extend(site::refuse_bad_values(&settings).err());
        site::note_approvals(host, &settings);
        site::warnings(&settings).for_each(|line| tracing::warn!("{line}"));
        report_files(&mut shared.lock(), &faults);
        tokio::select! {
            never = manager.run(&shared) => match never {},
            never = nodes::keep(&shared) => match never {},
            never = serving::keep(&shared) => match never {},
            () = files.changed() => {}
        }
        files = Files::new(host);
        faults = shared.lock().reload(&files, options);
        if faults.is_empty() {
            tracing::info!("read the files again");
        }
    }
}

fn report_files(service: &mut Service, faults: &[String]) {
    let line = |fault: &str| format!("not in force until it is fixed: {}", plain_text(fault));
    service.broken_files = faults.iter().flat_map(|fault| fault.lines()).map(line).collect();
    service.broken_files.iter().for_each(|fault| tracing::warn!("warning: {fault}"));
    let ignored = service.site.inventory.ignored.join(", ");
    if !ignored.is_empty() {
        tracing::info!("the inventory's other columns are ignored: {ignored}");
    }
    service.tell_systemd();
}
