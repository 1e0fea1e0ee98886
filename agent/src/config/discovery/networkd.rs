//! DHCP option 224 from systemd-networkd 261 and later, which writes no lease files.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::dhcp;
use crate::host::Host;

/// A file for each link, named after its index. It changes when a lease comes.
pub const LINKS: &str = "/run/systemd/netif/links";
const LEASES: &str = "/run/systemd/netif/leases";
const MOST_LINKS: usize = 8;

#[derive(Deserialize)]
struct Lease {
    options: Vec<Part>,
}

#[derive(Deserialize)]
struct Part {
    tag: u8,
    /// In hex.
    #[serde(default)]
    data: String,
}

/// The option's text in each lease, with its link's file.
pub async fn options(host: &Host) -> Vec<(PathBuf, String)> {
    if !host.list(LEASES).unwrap_or_default().is_empty() {
        return Vec::new();
    }
    // Pods' links have a file too.
    let is_managed =
        |link: &PathBuf| host.read_value(link).is_some_and(|text| text.contains("NETWORK_FILE="));
    let mut found = Vec::new();
    for link in host.list(LINKS).unwrap_or_default().into_iter().filter(is_managed).take(MOST_LINKS) {
        let index = link.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let arguments = ["--json=short", "dhcp-lease", "--", &index];
        let lease = host.system.run("networkctl", &arguments, Duration::from_secs(2)).await;
        found.extend(lease.ok().and_then(|json| option_in(&json)).map(|text| (link, text)));
    }
    found
}

/// A long option comes in several parts.
pub fn option_in(json: &str) -> Option<String> {
    let parts = serde_json::from_str::<Lease>(json).ok()?.options.into_iter().filter(|part| part.tag == 224);
    let bytes = hex::decode(parts.map(|part| part.data).collect::<String>()).ok()?;
    (!bytes.is_empty()).then(|| dhcp::as_text(&bytes))
}

#[cfg(test)]
mod tests {
    use super::option_in;

    #[test]
    fn the_parts_of_the_option_are_joined() {
        let lease = r#"{"op":2,"options":[{"tag":53,"data":"05"},{"tag":224,"data":"613d"},{"tag":224,"data":"6200"}]}"#;
        assert_eq!(option_in(lease).unwrap(), "a=b");
        assert_eq!(option_in(r#"{"options":[{"tag":53,"data":"05"}]}"#), None);
    }
}
