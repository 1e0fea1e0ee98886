//! Network boot with no sockets: packets and paths are handed straight to it, at times that the test chooses.

mod files;
mod packets;
mod settings;
mod stages;

use std::net::IpAddr;
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;

use super::answer;
use super::dhcp::Ask;
use crate::serve::tests::Running;

const MAC: &str = "52:54:00:00:00:01";
const FOLDER: &str = "/52-54-00-00-00-01";
const INVENTORY: &str = "name,mac,role,state
w1,52:54:00:00:00:01,,
w2,52:54:00:00:00:02,other,
old,52:54:00:00:00:03,,retired
";
const PEER: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, 7));

const DISCOVER: (u8, &[u8]) = (53, &[1]);
const PXE: (u8, &[u8]) = (60, b"PXEClient:Arch");

fn config(boot: &str) -> String {
    format!(
        "allow-from: 10.0.0.0/24\ninventory: nodes.csv\nnode: {{roles: {{other: {{}}}}}}\n\
         boot: {{image: /srv/image, {boot}}}"
    )
}

/// From the machine whose MAC ends in `machine`.
fn packet(machine: u8, options: &[(u8, &[u8])]) -> Vec<u8> {
    let mut bytes = [b"\x01\x01\x06\0XID!", &[0; 20][..], &[0x52, 0x54, 0, 0, 0, machine]].concat();
    bytes.resize(236, 0);
    bytes.extend([99, 130, 83, 99]);
    options.iter().for_each(|(code, data)| bytes.extend([&[*code, data.len() as u8], *data].concat()));
    bytes.push(255);
    bytes
}

struct Rack {
    running: Running,
    now: Instant,
}

impl Rack {
    /// `boot` is further keys under `boot`.
    fn new(boot: &str) -> Self {
        Self::with(&config(boot))
    }

    fn with(config: &str) -> Self {
        let rack = Self { running: Running::start(config, INVENTORY).unwrap(), now: Instant::now() };
        for (name, content) in [
            ("undionly.kpxe", &b"for a BIOS"[..]),
            ("snponly.efi", b"MZ PE\0\0\x64\x86"),
            ("ipxe-arm64.efi", b"MZ PE\0\0\x64\xaa"),
        ] {
            rack.running.test.put(format!("/usr/lib/ipxe/{name}"), content);
        }
        rack.running.shared.lock().boot.address = "10.0.0.1:9445".parse().ok();
        rack.build("/srv/image", "amd64", "first");
        rack.build("/srv/arm", "arm64", "for arm64");
        rack.refresh();
        rack
    }

    /// Replaces the folder, as `muster-image` does. Each file holds its name and `version`.
    fn build(&self, folder: &str, processor: &str, version: &str) {
        let test = &self.running.test;
        let _ = std::fs::remove_dir_all(test.host.path(folder));
        let mut sums = serde_json::Map::new();
        for name in ["vmlinuz", "initrd.img", "initrd-direct.img", "root.squashfs", "cmdline"] {
            let content = format!("{name} {version}");
            sums.insert(name.to_owned(), hex::encode(digest(&SHA256, content.as_bytes())).into());
            test.put(format!("{folder}/{name}"), content);
        }
        let manifest = json!({"version": 1, "architecture": processor, "files": sums});
        test.put(format!("{folder}/manifest.json"), manifest.to_string());
    }

    /// Gives the faults.
    fn refresh(&self) -> String {
        let service = &mut *self.running.shared.lock();
        let (library, settings) = (&mut service.boot.library, service.site.settings.boot.as_ref().unwrap());
        *library = library.clone().refreshed(&self.running.test.host, settings, self.now);
        library.image_faults().chain(library.loader_faults()).collect()
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
    }

    fn reply(&self, packet: &[u8], port: u16) -> Option<Vec<u8>> {
        answer::offer(&mut self.running.shared.lock(), &Ask::parse(packet, port)?, self.now)
    }

    fn is_offered_to(&self, machine: u8) -> bool {
        self.reply(&packet(machine, &[DISCOVER, PXE]), 67).is_some()
    }

    /// By HTTP.
    fn get(&self, url: &str) -> Option<String> {
        let path = url.trim_start_matches("http://10.0.0.1:9445");
        let bytes = answer::file(&mut self.running.shared.lock(), path, PEER, self.now)?.read()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn script(&self, machine: u8) -> Option<String> {
        self.get(&format!("/52-54-00-00-00-{machine:02x}/boot.ipxe"))
    }

    /// What the view says of the machine with this name or MAC.
    fn shown(&self, name: &str) -> String {
        let service = self.running.shared.lock();
        let mut rows = service.fleet.rows(&service.site.inventory, self.now);
        service.boot.progress.show(&mut rows, &service.site.inventory, self.now);
        let row = rows.iter().find(|row| row.name == name);
        row.map(|row| format!("{} {}: {}", row.state, row.reason, row.explanation().join("; ")))
            .unwrap_or_default()
    }
}

#[track_caller]
fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in {text:?}");
}
