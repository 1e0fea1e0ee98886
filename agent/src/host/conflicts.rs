//! Other tools that change a node, and must not be raced.

use std::path::Path;

use super::Host;

const SCRIPTS: &[&str] =
    &["k3s-agent-uninstall.sh", "k3s-killall.sh", "k3s-uninstall.sh", "rke2-killall.sh", "rke2-uninstall.sh"];
const KUBEADM_COMMANDS: &[&str] = &["init", "join", "reset", "upgrade"];

impl Host {
    /// Such a tool, if one runs. They stop the kubelet, unmount once and then delete across mounts,
    /// so a kubelet started meanwhile would mount volumes for them to erase.
    pub(crate) fn conflicting_tool(&self) -> Option<String> {
        self.list("/proc").ok()?.iter().find_map(|process| {
            // The name first: reading the arguments of a process that is stuck can block.
            let name = self.read_value(process.join("comm"))?;
            let suspects = ["kubeadm", "sh", "bash", "dash"].iter().chain(SCRIPTS);
            suspects.into_iter().find(|suspect| name == suspect[..suspect.len().min(15)])?;
            let line = self.read_value(process.join("cmdline"))?;
            if name == "kubeadm" {
                let command = line.split('\0').find(|word| KUBEADM_COMMANDS.contains(word))?;
                return Some(format!("kubeadm {command}"));
            }
            let mut programs =
                line.split('\0').take(3).filter_map(|word| Path::new(word).file_name()?.to_str());
            programs.find(|program| SCRIPTS.contains(program)).map(str::to_owned)
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::TestHost;

    #[test]
    fn only_tools_that_change_the_node_count() {
        for (name, line, expected) in [
            ("kubeadm", "kubeadm\0--v=5\0reset\0-f", Some("kubeadm reset")),
            (
                "k3s-agent-unins",
                "/bin/sh\0/usr/local/bin/k3s-agent-uninstall.sh",
                Some("k3s-agent-uninstall.sh"),
            ),
            ("sh", "sh\0./rke2-killall.sh", Some("rke2-killall.sh")),
            ("kubeadm", "kubeadm\0token\0create", None),
            ("less", "less\0k3s-killall.sh", None),
        ] {
            let test = TestHost::new();
            test.put("/proc/7/comm", name);
            test.put("/proc/7/cmdline", line);
            assert_eq!(test.host.conflicting_tool().as_deref(), expected);
        }
    }
}
