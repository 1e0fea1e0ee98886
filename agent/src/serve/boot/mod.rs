//! Network boot: ProxyDHCP, TFTP and HTTP for the machines in the inventory.
//!
//! `answer` decides who gets what from the `library`, and `progress` follows each machine for the view.

mod answer;
mod dhcp;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod http;
mod image;
mod library;
mod listeners;
mod loader;
mod progress;
mod settings;
mod site_dhcp;
#[cfg(test)]
mod tests;
mod tftp;

use std::convert::Infallible;
use std::net::SocketAddrV4;
use std::time::{Duration, Instant};

use itertools::Itertools;
use tokio::task::JoinSet;

pub use self::dhcp::Ask as BootRequest;
use self::library::Library;
use self::listeners::Place;
use self::progress::Progress;
pub use self::progress::{Boot, Stage as BootStage};
pub(super) use self::settings::Settings;
use super::Shared;
use crate::host::Host;
use crate::model::plain_text;

const PERIOD: Duration = Duration::from_millis(500);

/// The service's part of it.
#[derive(Default)]
pub(super) struct State {
    /// Of HTTP, while it listens.
    address: Option<SocketAddrV4>,
    library: Library,
    pub progress: Progress,
    pub faults: Vec<String>,
}

/// Keeps the listeners and the library as the settings want them.
pub(super) struct Server {
    host: Host,
    shared: Shared,
    listening: Option<(Place, JoinSet<()>)>,
}

impl Server {
    /// Fails on an image or a port that cannot be had. An address and iPXE are waited for.
    pub async fn start(host: &Host, shared: &Shared) -> Result<Self, String> {
        let mut server = Self { host: host.clone(), shared: shared.clone(), listening: None };
        let (serious, others) = server.refresh().await;
        if !serious.is_empty() {
            return Err(serious.join("\n"));
        }
        server.report(others);
        Ok(server)
    }

    pub async fn keep(mut self) -> Infallible {
        loop {
            tokio::time::sleep(PERIOD).await;
            let (serious, others) = self.refresh().await;
            self.report([serious, others].concat());
        }
    }

    /// Gives the faults that end a start, and the others.
    async fn refresh(&mut self) -> (Vec<String>, Vec<String>) {
        let Some(settings) = self.shared.lock().site.settings.boot.clone() else {
            if self.listening.take().is_some() {
                self.shared.lock().boot = State::default();
            }
            return Default::default();
        };
        let (host, place) = (self.host.clone(), Place::find(&self.host, &settings));
        let library = self.shared.lock().boot.library.clone();
        let refreshed =
            tokio::task::spawn_blocking(move || library.refreshed(&host, &settings, Instant::now()));
        let library = refreshed.await.unwrap_or_default();
        let (mut serious, mut others) =
            (library.image_faults().sorted().collect_vec(), library.loader_faults().collect_vec());
        self.shared.lock().boot.library = library;
        match place {
            Ok(place) => serious.extend(self.listen(place).await.err()),
            Err(fault) => others.push(fault),
        }
        (serious, others)
    }

    async fn listen(&mut self, place: Place) -> Result<(), String> {
        if let Some((present, tasks)) = &mut self.listening {
            if *present == place && tasks.try_join_next().is_none() {
                return Ok(());
            }
            // Their ports are free only once they have ended.
            tasks.shutdown().await;
        }
        (self.listening, self.shared.lock().boot.address) = (None, None);
        let tasks = listeners::start(&place, &self.shared)?;
        self.shared.lock().boot.address = Some(place.address);
        tracing::info!(
            "booting the inventory's machines on {}, from http://{}",
            place.interface,
            place.address
        );
        if !place.answers_dhcp {
            tracing::info!("give the site's DHCP server these lines:\n{}", site_dhcp::lines(place.address));
        }
        self.listening = Some((place, tasks));
        Ok(())
    }

    fn report(&self, faults: Vec<String>) {
        let faults: Vec<_> = faults.iter().map(|fault| plain_text(fault)).collect();
        let mut service = self.shared.lock();
        if faults != service.boot.faults {
            faults
                .iter()
                .filter(|fault| !service.boot.faults.contains(fault))
                .for_each(|fault| tracing::warn!("warning: {fault}"));
            service.boot.faults = faults;
            service.tell_systemd();
        }
    }
}

/// For `serve --check`: checks the images, and gives the lines to print.
pub(super) fn describe(host: &Host, settings: &Settings) -> Result<Vec<String>, String> {
    let library = Library::default().refreshed(host, settings, Instant::now());
    if let Some(fault) = library.image_faults().next() {
        return Err(fault);
    }
    let mut lines = library.loader_faults().map(|fault| format!("warning: {fault}")).collect_vec();
    lines.push(match Place::find(host, settings) {
        Ok(place) => format!(
            "boot: on {}\nWithout ProxyDHCP, the site's DHCP server needs these lines:\n{}",
            place.interface,
            site_dhcp::lines(place.address)
        ),
        Err(fault) => format!("warning: {fault}"),
    });
    Ok(lines)
}
