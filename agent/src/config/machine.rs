//! The facts that placeholders and roles ask about. Each is read only when asked for.

use std::io;

use itertools::Itertools;

use super::sources::cmdline;
use crate::host::Host;
use crate::model::{Introduction, NodeAddress};

pub const INSTANCE_DATA: &str = "/run/cloud-init/instance-data.json";

#[derive(Clone)]
pub struct Machine {
    pub host: Host,
    pub addresses: fn() -> io::Result<Vec<NodeAddress>>,
}

impl Machine {
    /// The MAC of the interface that booted by PXE, else that of the default route.
    pub fn boot_mac(&self) -> Option<String> {
        let arguments = cmdline::split(&self.host.read_value(cmdline::PATH).unwrap_or_default());
        let booted =
            arguments.into_iter().rev().find(|(name, _)| name == "BOOTIF").and_then(|(_, value)| value);
        // A hardware type comes first, unless whoever wrote the boot script left it out.
        let booted = booted.and_then(|text| mac(&text).or_else(|| mac(text.get(2..)?)));
        booted.or_else(|| self.host.mac(&self.host.default_route_interface()?))
    }

    /// Current and permanent MACs: a bond hides the one that is printed on the card.
    pub fn macs(&self) -> Vec<String> {
        let current = self.host.interfaces().into_iter().filter_map(|name| self.host.mac(&name));
        current.chain(self.host.permanent_macs()).collect()
    }

    /// The MACs of cards come before those of a pod's interfaces, of which there may be hundreds.
    pub fn introduction(&self) -> Introduction {
        let all = self.boot_mac().into_iter().chain(self.host.permanent_macs()).chain(self.macs());
        let macs = all.unique().take(Introduction::MOST_MACS).collect();
        Introduction { hostname: self.host.hostname(), serial: self.host.serial(), macs }
    }

    /// From this boot's cloud-init. What it keeps in /var/lib may be that of a clone's parent.
    pub fn instance_id(&self) -> Option<String> {
        let data: serde_json::Value = serde_json::from_slice(&self.host.read(INSTANCE_DATA).ok()??).ok()?;
        match &data["v1"]["instance_id"] {
            serde_json::Value::Number(id) => Some(id.to_string()),
            id => id.as_str().filter(|id| !id.is_empty() && *id != "iid-datasource-none").map(str::to_owned),
        }
    }
}

/// A MAC in any letter case and with any separator, as the kernel writes it.
pub fn mac(text: &str) -> Option<String> {
    let groups: Vec<_> = text.split([':', '-', '.', ' ']).collect();
    // Some tools drop the leading zeros of the six groups.
    let width = if groups.len() == 6 && !groups.contains(&"") { 2 } else { 0 };
    let digits: String = groups.iter().map(|group| format!("{group:0>width$}")).collect();
    let bytes = hex::decode(digits).ok().filter(|bytes| bytes.len() == 6)?;
    Some(bytes.iter().map(|byte| format!("{byte:02x}")).join(":"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn every_spelling_of_a_mac_is_the_same(bytes: [u8; 6]) {
            let clean = bytes.map(|byte| format!("{byte:02x}")).join(":");
            let digits = hex::encode(bytes);
            for spelling in [
                clean.to_uppercase().replace(':', "-"),
                clean.replace(':', " "),
                bytes.map(|byte| format!("{byte:x}")).join(":"),
                format!("{}.{}.{}", &digits[..4], &digits[4..8], &digits[8..]),
                digits.clone(),
            ] {
                prop_assert_eq!(mac(&spelling), Some(clean.clone()));
            }
            prop_assert_eq!(mac(&clean[3..]), None);
            prop_assert_eq!(mac(&format!("{clean}:00")), None);
        }
    }
}
