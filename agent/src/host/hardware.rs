//! What the machine says about itself.

use super::Host;
use crate::model::Identity;

/// What firmware holds where nobody filled in a value, in lower case and without separators.
const PLACEHOLDERS: &[&str] = &[
    "03000200040005000006000700080009",
    "00020003000400050006000700080009",
    "12345678123456789090cddeefaabbcc",
    "chassisserialnumber",
    "default",
    "defaultstring",
    "empty",
    "invalid",
    "na",
    "none",
    "notapplicable",
    "notavailable",
    "notpresent",
    "notsettable",
    "notspecified",
    "null",
    "oem",
    "serialnumber",
    "systemserialnumber",
    "tobefilledbyoem",
    "unknown",
];

impl Host {
    /// The kernel's hostname in lower case, as the kubelet would use it. `None` while the host has
    /// only a name that every fresh machine has.
    pub fn hostname(&self) -> Option<String> {
        let ask_kernel = || nix::unistd::gethostname().ok()?.into_string().ok();
        let name = self.read_value("/proc/sys/kernel/hostname").or_else(ask_kernel)?.to_lowercase();
        let first = name.split('.').next().unwrap_or_default();
        (!["", "(none)", "localhost", "localhost4", "localhost6"].contains(&first)).then_some(name)
    }

    /// For this boot and for later ones.
    pub(crate) fn set_hostname(&self, name: &str) -> std::io::Result<()> {
        self.system.set_hostname(name)?;
        self.write("/etc/hostname", format!("{name}\n"), 0o644)
    }

    pub fn identity(&self) -> Identity {
        Identity::new(self.system_uuid().as_deref(), self.serial().as_deref(), &self.permanent_macs())
    }

    pub fn boot_id(&self) -> Option<String> {
        self.read_value("/proc/sys/kernel/random/boot_id")
    }

    /// The SMBIOS system UUID in lower case, unless it is a placeholder.
    pub fn system_uuid(&self) -> Option<String> {
        self.firmware_value("/sys/class/dmi/id/product_uuid").map(|uuid| uuid.to_lowercase())
    }

    /// The serial number from SMBIOS or the device tree, unless it is a placeholder.
    pub fn serial(&self) -> Option<String> {
        self.firmware_value("/sys/class/dmi/id/product_serial")
            .or_else(|| self.firmware_value("/sys/firmware/devicetree/base/serial-number"))
    }

    /// An interface's current MAC, in lower case with colons.
    pub fn mac(&self, interface: &str) -> Option<String> {
        self.read_value(format!("/sys/class/net/{interface}/address")).filter(|mac| !is_placeholder(mac))
    }

    /// The names of all network interfaces.
    pub fn interfaces(&self) -> Vec<String> {
        let paths = self.list("/sys/class/net").unwrap_or_default();
        paths.iter().filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect()
    }

    /// The MACs that are burnt into this machine's cards.
    pub fn permanent_macs(&self) -> Vec<String> {
        let permanent = |name: &String| {
            let directory = self.path(format!("/sys/class/net/{name}"));
            // A USB link to a BMC or a dock often has one MAC on every machine of a model.
            let bus = directory.join("device/subsystem").read_link();
            if !directory.join("device").exists() || bus.is_ok_and(|bus| bus.ends_with("usb")) {
                return None;
            }
            // A bond gives all its ports one MAC, and keeps each port's own here.
            self.read_value(format!("/sys/class/net/{name}/bonding_slave/perm_hwaddr")).or_else(|| {
                let kind = self.read_value(format!("/sys/class/net/{name}/addr_assign_type"))?;
                self.mac(name).filter(|_| kind == "0")
            })
        };
        self.interfaces().iter().filter_map(permanent).collect()
    }

    fn firmware_value(&self, path: &str) -> Option<String> {
        let value = self.read_value(path)?.trim_matches('\0').to_owned();
        (!is_placeholder(&value)).then_some(value)
    }
}

pub(crate) fn is_placeholder(value: &str) -> bool {
    let bare: String = value.to_lowercase().chars().filter(char::is_ascii_alphanumeric).collect();
    let one_character = bare.bytes().all(|b| Some(b) == bare.bytes().next());
    // A serial number is also a way to tell cloud-init its data source.
    value.starts_with("ds=")
        || one_character
        || "01234567890".contains(&bare)
        || PLACEHOLDERS.contains(&bare.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestHost;

    #[test]
    fn placeholders_are_no_identity() {
        for value in [
            "To Be Filled By O.E.M.",
            "Default string",
            "ds=nocloud;s=https://boot.example.net/",
            "0123456789",
            "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF",
            "03000200-0400-0500-0006-000700080009",
            "00:00:00:00:00:00",
            "....",
        ] {
            assert!(is_placeholder(value), "{value}");
        }
        assert!(!is_placeholder("7XK2QN3"));
    }

    #[test]
    fn only_a_cards_own_mac_is_permanent() {
        let test = TestHost::new();
        for (name, last, kind, card) in
            [("eth0", 1, "0", true), ("eth1", 2, "3", true), ("eth2", 3, "3", true), ("br0", 4, "0", false)]
        {
            test.put(format!("/sys/class/net/{name}/address"), format!("52:54:00:00:00:0{last}\n"));
            test.put(format!("/sys/class/net/{name}/addr_assign_type"), kind);
            if card {
                test.put(format!("/sys/class/net/{name}/device/vendor"), "");
            }
        }
        test.put("/sys/class/net/eth2/bonding_slave/perm_hwaddr", "52:54:00:00:00:09\n");
        assert_eq!(test.host.permanent_macs(), ["52:54:00:00:00:01", "52:54:00:00:00:09"]);
    }

    #[test]
    fn localhost_is_no_name() {
        let test = TestHost::new();
        test.put("/proc/sys/kernel/hostname", "localhost.localdomain\n");
        assert_eq!(test.host.hostname(), None);
        test.put("/proc/sys/kernel/hostname", "W1\n");
        assert_eq!(test.host.hostname().unwrap(), "w1");
    }
}
