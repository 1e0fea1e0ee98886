//! The config service: settings and fresh tokens for machines, and a view of what they report.
//!
//! `site` reads the files, `tokens` keeps a live token, `machines` answers agents, and `view` answers people.

mod files;
mod fleet;
mod http;
mod identity;
mod inventory;
mod machines;
mod metrics;
mod overview;
mod page;
mod settings;
mod site;
#[cfg(test)]
mod tests;
mod tokens;
mod view;

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use sd_notify::NotifyState;

use self::files::Files;
pub use self::fleet::{Caller, Fleet, Report};
use self::http::{Api, Listener};
pub use self::inventory::Inventory;
use self::metrics::Requests;
pub(crate) use self::overview::Row;
pub use self::overview::{Filter, Overview, State, one_line};
pub use self::page::render as page;
pub use self::settings::{DEFAULT_VIEW, Options};
use self::site::Site;
use self::tokens::{Access, Grant, TokenManager};
use crate::host::Host;
use crate::model::{Pin, plain_text};

/// All that requests read and write. The lock is never held across a wait.
struct Service {
    site: Site,
    /// What is wrong with the files, while their last good contents stay in force.
    broken_files: Vec<String>,
    /// Or why there is no token.
    grant: Result<Arc<Grant>, String>,
    fleet: Fleet,
    requests: Requests,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<Service>>);

impl Shared {
    fn new(site: Site) -> Self {
        let grant = Err("the service is starting".to_owned());
        let (broken_files, fleet, requests) = Default::default();
        Self(Arc::new(Mutex::new(Service { site, broken_files, grant, fleet, requests })))
    }

    fn lock(&self) -> MutexGuard<'_, Service> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Service {
    fn faults(&self) -> Vec<String> {
        let no_token = self.grant.as_ref().err().map(|cause| format!("no token can be served: {cause}"));
        no_token.into_iter().chain(self.broken_files.iter().cloned()).collect()
    }

    fn overview(&self, filter: &Filter) -> Overview {
        Overview::new(self.fleet.rows(&self.site.inventory, Instant::now()), self.faults(), filter)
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
    site::describe(&files, &options.read(&files)?)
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
    let mut listeners = [
        Listener::start(settings.listen, Api::Machines, &shared)?,
        Listener::start(settings.view_listen, Api::View, &shared)?,
    ];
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
        report_files(&mut shared.lock(), &faults);
        tokio::select! {
            never = manager.run(&shared) => match never {},
            () = files.changed() => {}
        }
        files = Files::new(host);
        faults = shared.lock().site.reload(&files, options);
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
