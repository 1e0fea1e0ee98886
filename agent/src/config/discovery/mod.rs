//! Addresses from DHCP and DNS. Nothing authenticates either, so they give nothing but addresses.

mod dhcp;
pub(crate) mod networkd;
mod srv;

use std::path::PathBuf;

pub use self::dhcp::lease_option;
use super::faults::Faults;
use super::layer::{Layer, Rank, Reader, Word};
use super::machine::Machine;
use super::tree::Origin;
use super::values::MAX_SERVERS;

const MAX_CONFIG_URLS: usize = 4;

#[derive(Default)]
pub struct Discovered {
    /// One layer with every `server`.
    pub servers: Option<Layer>,
    /// A layer for each `config-url`, in order of preference.
    pub config_urls: Vec<Layer>,
}

/// Asks the leases, and DNS only if they say nothing.
pub async fn discover(machine: &Machine, faults: &mut Faults) -> Discovered {
    let mut words = from_leases(machine).await;
    if words.is_empty() {
        words = from_dns(machine).await;
    }
    let (mut servers, urls): (Vec<_>, _) = words.into_iter().partition(|word| word.key.name == "server");
    servers.truncate(MAX_SERVERS);
    let mut reader = Reader { rank: Rank::Discovered, base: None, faults };
    Discovered {
        servers: (!servers.is_empty()).then(|| reader.words(servers)),
        config_urls: urls.into_iter().take(MAX_CONFIG_URLS).map(|url| reader.words([url])).collect(),
    }
}

/// The files whose change may bring a new answer.
pub fn paths() -> impl Iterator<Item = PathBuf> {
    dhcp::DIRECTORIES.iter().chain(&[networkd::LINKS, srv::RESOLV_CONF]).map(PathBuf::from)
}

/// Other words are passed over: the option's number is free for any site's own use.
async fn from_leases(machine: &Machine) -> Vec<Word> {
    let mut words = Vec::new();
    for (path, option) in [dhcp::options(machine), networkd::options(&machine.host).await].concat() {
        let origin = Origin::new(format!("DHCP option 224 in {}", path.display()));
        for (name, text) in
            option.split_whitespace().filter_map(|word| word.trim_matches('"').split_once('='))
        {
            let word = Word::new(&name.replace('_', "-"), text, &origin);
            words.extend(word.filter(|word| ["server", "config-url"].contains(&word.key.name)));
        }
    }
    words
}

async fn from_dns(machine: &Machine) -> Vec<Word> {
    let Some(dns) = srv::Dns::new(&machine.host) else { return Vec::new() };
    let (api, config) = tokio::join!(dns.targets("_muster-api"), dns.targets("_muster-config"));
    let mut words = Vec::new();
    for (key, found, path) in [("server", api, ""), ("config-url", config, "/v1/config")] {
        let Some((name, targets)) = found else { continue };
        let origin = Origin::new(format!("DNS SRV {name}"));
        words.extend(targets.iter().filter_map(|to| Word::new(key, format!("https://{to}{path}"), &origin)));
    }
    words
}
