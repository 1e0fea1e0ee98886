//! What a machine that boots from the network reads and sends, and what its disks' tools print.

use std::sync::LazyLock;

use muster_agent::fuzzing::{self, BootService};
use serde_json::{Map, json};

use crate::sandbox::*;

const LISTED: &str = "52:54:00:00:00:01";
const SERVED: [&str; 4] = ["vmlinuz", "initrd.img", "initrd-direct.img", "root.squashfs"];
/// What each of the image's files holds, and its SHA-256.
const CONTENT: (&str, &str) = ("image", "6105d6cc76af400325e94d588ce511be5bfdbb73b437dc51eca43917d7a43e3d");

/// With its image's id. It keeps its files open, so the sandbox can go.
static SERVICE: LazyLock<(BootService, String)> = LazyLock::new(|| {
    let (sandbox, mut sums) = (Sandbox::new(), Map::new());
    let config = "enrolment-key-file: key\ninventory: nodes.csv\nboot: {image: /image}";
    sandbox.put("/etc/muster/serve.yaml", config);
    sandbox.put("/etc/muster/key", format!("{CANARY}-0123456789abcdef"));
    sandbox
        .put("/etc/muster/nodes.csv", format!("name,mac,state\nw1,{LISTED}\nw2,52:54:00:00:00:02,retired"));
    sandbox.put("/usr/lib/ipxe/undionly.kpxe", "loader");
    for name in SERVED.into_iter().chain(["cmdline"]) {
        sandbox.put(&format!("/image/{name}"), CONTENT.0);
        sums.insert(name.to_owned(), CONTENT.1.into());
    }
    sandbox.put(
        "/image/manifest.json",
        json!({"version": 1, "architecture": "amd64", "files": sums}).to_string(),
    );
    let service = BootService::start(&sandbox.host).unwrap();
    let (_, script) = service.http(b"GET /525400000001/boot.ipxe HTTP/1.1\r\n\r\n").unwrap();
    let script = String::from_utf8(script).unwrap();
    let id = script.split('/').nth(4).unwrap().to_owned();
    (service, id)
});

/// The head of an HTTP request, or a path for TFTP, with `@ID` for the image's id. Only the listed machine
/// gets more than the script that asks for its MAC, and nobody gets a secret or the image's other files.
pub fn request(input: &[u8]) -> bool {
    let (service, id) = &*SERVICE;
    let text = String::from_utf8_lossy(input).replace("@ID", id);
    let by_tftp = service.tftp(&text).map(|body| (&*text, body));
    let answers = [service.http(input), service.http(text.as_bytes()), by_tftp];
    for (path, body) in answers.iter().flatten() {
        let (body, path) = (String::from_utf8_lossy(body), path.trim_start_matches('/'));
        assert_no_secret(&body);
        // However the MAC is spelt.
        let digits = |text: &str| text.replace(['0', ':', '-', '.', ' '], "");
        let is_listed = path.split('/').next().is_some_and(|folder| digits(folder) == digits(LISTED));
        assert!(
            is_listed || (path == "boot.ipxe" && body.starts_with("#!ipxe\nchain ")),
            "{path} got {body}"
        );
        assert!(
            body != CONTENT.0 || SERVED.iter().any(|name| path.ends_with(&format!("/{id}/{name}"))),
            "{path}"
        );
    }
    answers.iter().any(Option::is_some)
}

/// As what `networkctl` prints, and as the option in it, which must come out whole however it is split.
pub fn networkctl(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let parts = input.chunks(input.first().map_or(1, |size| usize::from(*size).max(1)));
    let options = parts.flat_map(|part| [224, 225].map(|tag| json!({"tag": tag, "data": hex::encode(part)})));
    let option = fuzzing::networkctl_option(&json!({"options": Vec::from_iter(options)}).to_string());
    assert_eq!(option.unwrap_or_default(), text.trim_end_matches('\0'));
    fuzzing::networkctl_option(&text).is_some()
}

/// As what lsblk, wipefs and sfdisk print. No disk is opened that may be shared, or is too small to be read.
pub fn disks(input: &[u8]) -> bool {
    if may_climb(input) {
        return false;
    }
    let text = String::from_utf8_lossy(input);
    let Ok(opened) = fuzzing::disks_to_open(&Sandbox::new().host, &text) else { return false };
    for (name, size) in opened {
        let is_shared =
            ["nbd", "rbd", "drbd", "dm-", "loop", "md"].iter().any(|start| name.starts_with(start));
        assert!(size >= 1 << 30 && !is_shared, "{name} of {size} bytes");
    }
    !text.trim().is_empty()
}
