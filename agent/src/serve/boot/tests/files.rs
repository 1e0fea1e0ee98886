use super::*;
use crate::serve::tests::CONFIG;

/// Of the kernel, the root and the initrd.
fn urls(script: &str) -> Vec<&str> {
    script.split_whitespace().filter_map(|word| word.find("http://").map(|at| &word[at..])).collect()
}

fn fetch_all(rack: &Rack, script: &str) -> Vec<String> {
    urls(script).iter().filter_map(|url| rack.get(url)).collect()
}

#[test]
fn the_script_brings_the_site_and_no_secret() {
    let rack = Rack::new(
        "state-disk: blank, arguments: a=1, roles: {other: {state-disk: none, arguments: [ip=dhcp]}}",
    );
    let (script, pin) = (rack.script(1).unwrap(), rack.running.shared.lock().site.identity.pin.clone());
    assert_eq!(
        fetch_all(&rack, &script),
        ["vmlinuz first", "root.squashfs first", "initrd-direct.img first"]
    );
    assert_has(
        &script,
        &format!(
            " systemd.hostname=w1 muster.config-url=https://10.0.0.1:9443/v1/config \
             muster.config-ca-cert-hash={pin} a=1 muster.state-disk=blank\n"
        ),
    );
    assert!(!script.contains("abcdef."), "{script}");

    let script = rack.script(2).unwrap();
    assert_has(&script, " a=1 ip=dhcp\n");
    assert_eq!(fetch_all(&rack, &script)[2], "initrd.img first");
}

#[test]
fn nothing_else_can_be_fetched() {
    let rack = Rack::new("");
    let script = rack.script(1).unwrap();
    let kernel = urls(&script)[0];
    for url in [
        kernel.replace("vmlinuz", "cmdline"),
        kernel.replace("vmlinuz", "../image/vmlinuz"),
        kernel.replace("vmlinuz", "..%2fmanifest.json"),
        kernel.replace("00-01", "00-03"),
        kernel.replace("00-01", "00-04"),
        format!("{FOLDER}/0000000000000000/vmlinuz"),
        "/52-54-00-00-00-04/undionly.kpxe".to_owned(),
        "/52-54-00-00-00-04/autoexec.ipxe".to_owned(),
        "/undionly.kpxe".to_owned(),
        "/etc/muster/serve.pem".to_owned(),
    ] {
        assert_eq!(rack.get(&url), None, "{url}");
    }
    assert_has(&rack.get(&format!("{FOLDER}/autoexec.ipxe")).unwrap(), "chain http://10.0.0.1:9445/");
    assert_eq!(Rack::new("dhcp: off").get("/undionly.kpxe").unwrap(), "for a BIOS");
}

#[test]
fn a_rebuild_never_mixes_two_versions() {
    let mut rack = Rack::new("");
    let early = rack.script(1).unwrap();
    rack.build("/srv/image", "amd64", "second");
    assert_eq!(rack.refresh(), "");
    let late = rack.script(2).unwrap();
    for (script, version) in [(&early, "first"), (&late, "second")] {
        let files = fetch_all(&rack, script);
        assert!(files.len() == 3 && files.iter().all(|file| file.ends_with(version)), "{files:?}");
    }
    rack.wait(3601);
    rack.refresh();
    assert_eq!((fetch_all(&rack, &early).len(), fetch_all(&rack, &late).len()), (0, 3));
}

#[test]
fn a_folder_that_is_half_copied_is_a_fault_and_the_last_build_stays() {
    let rack = Rack::new("");
    rack.build("/srv/image", "amd64", "second");
    rack.running.test.put("/srv/image/root.squashfs", "root.squ");
    assert_has(&rack.refresh(), "root.squashfs does not have the hash");
    assert_eq!(fetch_all(&rack, &rack.script(1).unwrap())[1], "root.squashfs first");

    rack.running.test.put("/srv/image/root.squashfs", "root.squashfs second");
    assert_eq!(rack.refresh(), "");
    assert_eq!(fetch_all(&rack, &rack.script(1).unwrap())[1], "root.squashfs second");
}

#[test]
fn a_file_that_is_overwritten_in_place_is_not_served() {
    let rack = Rack::new("");
    let script = rack.script(1).unwrap();
    rack.running.test.put("/srv/image/vmlinuz", "another kernel");
    assert_eq!(rack.get(urls(&script)[0]), None);
    assert!(!rack.is_offered_to(1));
    assert_has(&rack.shown("w1"), "failed BootRefused: there is no sound image in /srv/image");
}

#[test]
fn a_missing_loader_is_named_with_its_install_line() {
    let rack = Rack::new("");
    rack.running.edit(CONFIG, &config("ipxe: /srv/ipxe"));
    // Named as one for amd64, and built for arm64.
    rack.running.test.put("/srv/ipxe/snponly.efi", b"MZ PE\0\0\x64\xaa");
    assert_has(&rack.refresh(), "no iPXE for UEFI on amd64; run `apt install ipxe`");
    assert!(!rack.is_offered_to(1));
    assert_has(&rack.shown("w1"), "no iPXE for a BIOS");

    rack.running.test.put("/srv/ipxe/undionly.kpxe", "installed");
    rack.refresh();
    assert!(rack.is_offered_to(1));
    assert_has(&rack.shown("w1"), "joining Booting");
}
