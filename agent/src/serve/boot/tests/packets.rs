use std::collections::HashMap;

use dhcproto::v4::borrowed::Message;
use proptest::prelude::*;

use super::*;

const REQUEST: (u8, &[u8]) = (53, &[3]);
const HTTP_BOOT: (u8, &[u8]) = (60, b"HTTPClient:Arch");
const IPXE: (u8, &[u8]) = (77, b"iPXE");

fn options(reply: &[u8]) -> HashMap<u8, Vec<u8>> {
    Message::new(reply).unwrap().opts().map(|it| (it.code().into(), it.data().to_vec())).collect()
}

fn file(reply: &[u8]) -> &str {
    str::from_utf8(&reply[108..236]).unwrap().trim_end_matches('\0')
}

#[test]
fn each_client_gets_its_file_and_options_and_no_address() {
    let rack = Rack::new("roles: {other: {image: /srv/arm}}");
    let (tftp, http) = ("52-54-00-00-00-0", "http://10.0.0.1:9445/52-54-00-00-00-0");
    let (able, feeble) = ((175, &[19, 1, 1, 24, 1, 1][..]), (175, &[24, 1, 1][..]));
    for (machine, port, sent, start, name, particular) in [
        (1, 67, vec![DISCOVER, PXE, (93, &[0, 0])], tftp, "undionly.kpxe", vec![43]),
        (1, 67, vec![DISCOVER, PXE, (93, &[0, 7])], tftp, "ipxe-amd64.efi", vec![]),
        (1, 4011, vec![REQUEST, PXE, (93, &[0, 9]), (97, &[7; 17])], tftp, "ipxe-amd64.efi", vec![97]),
        (1, 67, vec![DISCOVER, HTTP_BOOT, (93, &[0, 16])], http, "ipxe-amd64.efi", vec![]),
        (2, 4011, vec![REQUEST, PXE, (93, &[0, 11])], tftp, "ipxe-arm64.efi", vec![]),
        (2, 67, vec![DISCOVER, HTTP_BOOT, (93, &[0, 19])], http, "ipxe-arm64.efi", vec![]),
        (1, 67, vec![DISCOVER, PXE, IPXE, able], http, "boot.ipxe", vec![175]),
        (1, 67, vec![DISCOVER, PXE, IPXE, feeble], tftp, "undionly.kpxe", vec![43]),
    ] {
        let reply = rack.reply(&packet(machine, &sent), port).unwrap();
        assert_eq!(file(&reply), format!("{start}{machine}/{name}"));
        assert_eq!((&reply[4..8], &reply[16..24]), (&b"XID!"[..], &[0, 0, 0, 0, 10, 0, 0, 1][..]));
        let mut found = options(&reply);
        assert_eq!(found.remove(&53).unwrap(), [if port == 67 { 2 } else { 5 }]);
        assert_eq!(found.remove(&54).unwrap(), [10, 0, 0, 1]);
        assert_eq!(found.remove(&60).unwrap(), sent[1].1.strip_suffix(b":Arch").unwrap());
        assert_eq!(Vec::from_iter(found.into_keys()), particular, "{sent:?}");
        assert!(rack.get(&format!("{FOLDER}/{name}")).is_some() && reply.len() >= 300);
    }
}

#[test]
fn what_is_for_the_sites_server_is_not_answered() {
    let rack = Rack::new("");
    for sent in [vec![DISCOVER], vec![DISCOVER, (60, b"udhcp")], vec![REQUEST, PXE], vec![PXE]] {
        assert!(rack.reply(&packet(1, &sent), 67).is_none(), "{sent:?}");
    }
    assert_has(&rack.shown("w1"), "never-seen");
}

#[test]
fn a_relay_gets_the_reply_with_its_own_option_last() {
    let mut bytes = packet(1, &[DISCOVER, PXE, IPXE, (97, &[7; 17]), (82, &[1, 2, 0, 9])]);
    let to =
        |bytes: &[u8]| Ask::parse(bytes, 67).unwrap().reply_to("0.0.0.0:68".parse().unwrap()).to_string();
    assert_eq!(to(&bytes), "255.255.255.255:68");
    bytes[24..28].copy_from_slice(&[10, 9, 0, 1]);
    assert_eq!(to(&bytes), "10.9.0.1:67");
    let reply = Rack::new("").reply(&bytes, 67).unwrap();
    assert_eq!((reply[10], &reply[24..28]), (0x80, &bytes[24..28]));
    let sent: Vec<_> = Message::new(&reply).unwrap().opts().map(|it| u8::from(it.code())).collect();
    assert_eq!(sent.iter().position(|code| *code == 82), Some(sent.len() - 1), "{sent:?}");
    assert_eq!(options(&reply)[&82], [1, 2, 0, 9]);
}

#[test]
fn only_a_listed_machine_that_has_an_image_is_answered() {
    let is_booted = |rack: &Rack, machine| {
        assert_eq!(rack.is_offered_to(machine), rack.script(machine).is_some());
        rack.is_offered_to(machine)
    };
    let rack = Rack::new("");
    assert_eq!([1, 2, 3, 4].map(|machine| is_booted(&rack, machine)), [true, true, false, false]);
    assert!(!is_booted(&Rack::new("roles: {other: {image: none}}"), 2));

    let of_control_plane = |boot| Rack::with(&config(boot).replacen("{}", "{type: control-plane}", 1));
    assert!(!is_booted(&of_control_plane(""), 2));
    assert!(is_booted(&of_control_plane("roles: {other: {image: /srv/image}}"), 2));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]
    #[test]
    fn a_damaged_packet_ends_nothing_and_earns_no_address(
        changes in prop::collection::vec((prop_oneof![0..34_usize, 236..290_usize], any::<u8>()), 0..4),
        length in 200..400_usize,
    ) {
        let mut bytes = packet(1, &[DISCOVER, PXE, (93, &[0, 0]), (97, &[7; 17]), (175, &[19, 1, 1]), (82, &[1, 0])]);
        changes.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        bytes.truncate(length);
        if let Some(ask) = Ask::parse(&bytes, 67) {
            prop_assert_eq!(&ask.reply([10, 0, 0, 1].into(), "file").unwrap()[16..20], &[0; 4]);
        }
    }
}
