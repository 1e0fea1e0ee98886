//! Fuzz targets for Muster's parsers. Each panics if a property fails; `tests/fuzz` runs them.
//!
//! A new target is a row here and a folder in `seeds/`.

mod boot;
mod identity;
mod image;
mod node;
mod sandbox;
mod serve;
mod settings;
mod site;
mod values;

use std::sync::LazyLock;

use libfuzzer_sys::Corpus;

/// Whether the parser took the input. Only such inputs are mutated further: others soon crowd them out.
type Target = fn(&[u8]) -> bool;

const TARGETS: &[(&str, Target)] = &[
    ("approvals", identity::approvals),
    ("boot", boot::request),
    ("cluster", site::cluster),
    ("cmdline", settings::cmdline),
    ("cni", site::cni),
    ("containerd", site::containerd),
    ("csr", identity::certificate_request),
    ("dhcp", serve::dhcp),
    ("discovery-file", site::discovery_file),
    ("disks", boot::disks),
    ("document", settings::document),
    ("flags", settings::flags),
    ("image", image::files),
    ("image-words", image::words),
    ("import", settings::import),
    ("inventory", serve::inventory),
    ("k3s", node::k3s),
    ("kubeconfig", node::kubeconfig),
    ("lease", node::lease),
    ("machine", settings::machine),
    ("mirrors", site::mirrors),
    ("mountinfo", node::mountinfo),
    ("networkctl", boot::networkctl),
    ("patches", site::patches),
    ("proof", identity::proof),
    ("public-key", identity::public_key),
    ("record", node::record),
    ("report", serve::report),
    ("serve", serve::settings),
    ("stamp", node::stamp),
    ("tpm", identity::tpm),
    ("unit", site::unit),
    ("values", values::all),
];

static CHOSEN: LazyLock<Target> = LazyLock::new(|| {
    let chosen = std::env::var("MUSTER_FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|(name, _)| *name == chosen).expect("MUSTER_FUZZ_TARGET names no target").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| -> Corpus {
    if CHOSEN(input) { Corpus::Keep } else { Corpus::Reject }
});

#[test]
fn every_target_has_seeds_and_passes_on_them_whole_or_cut() {
    let seeds = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds");
    assert_eq!(seeds.read_dir().unwrap().count(), TARGETS.len());
    for (name, target) in TARGETS {
        for seed in seeds.join(name).read_dir().unwrap() {
            let path = seed.unwrap().path();
            println!("{}", path.display());
            let bytes = std::fs::read(path).unwrap();
            assert!(target(&bytes), "the seed is refused");
            for length in (0..bytes.len()).step_by(50) {
                target(&bytes[..length]);
            }
        }
    }
}
