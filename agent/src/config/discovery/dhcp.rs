//! DHCP option 224, from the lease files of systemd-networkd, dhclient and NetworkManager.

use std::net::IpAddr;
use std::path::PathBuf;

use crate::config::machine::Machine;

pub const DIRECTORIES: &[&str] = &[
    "/run/systemd/netif/leases",
    "/run/NetworkManager/devices",
    "/var/lib/dhcp",
    "/var/lib/dhclient",
    "/var/lib/NetworkManager",
];

/// The option's text in each current lease, with the lease's file.
pub fn options(machine: &Machine) -> Vec<(PathBuf, String)> {
    let own: Vec<_> = (machine.addresses)().unwrap_or_default().iter().map(|address| address.ip).collect();
    let paths = DIRECTORIES.iter().flat_map(|directory| machine.host.list(directory).unwrap_or_default());
    let option = |path: PathBuf| {
        let text = || machine.host.path(&path).is_file().then(|| machine.host.read_value(&path))?;
        let option = lease_option(path.file_name()?.to_str()?, text, &own)?;
        Some((path, option))
    };
    paths.filter_map(option).collect()
}

/// The option in a file of this name. `text` is asked for only if the name is a lease file's.
pub fn lease_option(name: &str, text: impl Fn() -> Option<String>, own: &[IpAddr]) -> Option<String> {
    let bytes = if name.ends_with(".lease") || name.ends_with(".leases") {
        of_dhclient(&text()?, own)?
    } else if name.bytes().all(|byte| byte.is_ascii_digit()) {
        of_interface_state(&text()?)?
    } else {
        return None;
    };
    Some(as_text(&bytes))
}

/// Some servers end a string with a NUL.
pub fn as_text(option: &[u8]) -> String {
    String::from_utf8_lossy(option).trim_end_matches('\0').to_owned()
}

/// networkd and NetworkManager keep `KEY=hex` lines in a file named after the interface's index.
fn of_interface_state(text: &str) -> Option<Vec<u8>> {
    text.lines().find_map(|line| match line.trim().split_once('=')? {
        ("OPTION_224", digits) => hex::decode(digits).ok(),
        ("dhcp4.private_224" | "private_224" | "dhcp4.unknown_224", value) => Some(hex_or_text(value)),
        _ => None,
    })
}

/// dhclient's files outlive a boot and even an image, so only the newest lease of an address that
/// the host has now counts.
fn of_dhclient(text: &str, own: &[IpAddr]) -> Option<Vec<u8>> {
    let (mut newest, mut option, mut is_current) = (None, None, false);
    for line in text.lines().map(str::trim) {
        let statement = line.trim_end_matches(';');
        if line == "lease {" {
            (option, is_current) = (None, false);
        } else if line == "}" && is_current {
            newest = option.take();
        } else if let Some(address) = statement.strip_prefix("fixed-address ") {
            is_current = address.parse().is_ok_and(|address| own.contains(&address));
        } else if let Some(("unknown-224" | "muster", value)) =
            statement.strip_prefix("option ").and_then(|rest| rest.split_once(' '))
        {
            option = Some(hex_or_text(value));
        }
    }
    newest
}

/// Hex with colons and maybe without leading zeros, or else text, maybe quoted and escaped.
fn hex_or_text(value: &str) -> Vec<u8> {
    let Some(quoted) = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
        let bytes: Result<_, _> = value.split(':').map(|byte| u8::from_str_radix(byte, 16)).collect();
        return bytes.unwrap_or_else(|_| value.into());
    };
    let (mut bytes, mut rest) = (Vec::new(), quoted.as_bytes());
    loop {
        let (byte, after) = match rest {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', after @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), after)
            }
            [b'\\', byte, after @ ..] | [byte, after @ ..] => (*byte, after),
            [] => return bytes,
        };
        bytes.push(byte);
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::NodeAddress;
    use crate::testing::TestHost;

    fn found(path: &str, content: &str) -> Vec<String> {
        let test = TestHost::new();
        test.put(path, content);
        let addresses = || Ok(vec![NodeAddress { ip: [10, 0, 1, 5].into(), interface: "eth0".to_owned() }]);
        options(&Machine { host: test.host.clone(), addresses }).into_iter().map(|(_, text)| text).collect()
    }

    fn lease(address: &str, value: &str) -> String {
        format!("lease {{\n  fixed-address {address};\n  option unknown-224 {value};\n}}\n")
    }

    #[test]
    fn of_dhclients_leases_only_the_newest_of_a_present_address_counts() {
        let path = "/var/lib/dhcp/dhclient.eth0.leases";
        let leases = [("10.0.1.5", "\"old\""), ("10.0.1.5", "\"new\""), ("10.9.9.9", "\"of the image\"")];
        let leases = leases.map(|(address, value)| lease(address, value)).concat();
        assert_eq!(found(path, &leases), ["new"]);
        let half_written = "lease {\n  fixed-address 10.0.1.5;\n";
        assert_eq!(found(path, &format!("{leases}{half_written}")), ["new"]);
        assert_eq!(found(path, &format!("{leases}{half_written}}}\n")), [""; 0]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn every_clients_encoding_gives_the_text_back(text in "[ -~\té]{1,40}") {
            let each = |write: fn(u8) -> String, between| text.bytes().map(write).collect::<Vec<_>>().join(between);
            let escape = |byte| match byte {
                b'"' | b'\\' | b'$' | b'&' => format!("\\{}", char::from(byte)),
                b' '..=b'~' => char::from(byte).to_string(),
                _ => format!("\\{byte:03o}"),
            };
            let colons = each(|byte| format!("{byte:x}"), ":");
            for (path, content) in [
                ("/run/systemd/netif/leases/2", format!("# private\nOPTION_224={}\n", hex::encode(&text))),
                ("/run/NetworkManager/devices/2", format!("[dhcp4]\ndhcp4.private_224={colons}\n")),
                ("/var/lib/dhclient/dhclient.leases", lease("10.0.1.5", &colons)),
                ("/var/lib/NetworkManager/dhclient-x.lease", lease("10.0.1.5", &format!("\"{}\"", each(escape, "")))),
            ] {
                prop_assert_eq!(found(path, &content), [text.as_str()]);
            }
        }
    }
}
