//! `br_netfilter`, which Red Hat's family has kept in a package of its own since version 10.

use anyhow::Result;

use crate::os::{Family, Os};
use crate::root::name_of;

/// Each with the version of a kernel that is there, since the bare name would bring a newer kernel.
pub fn lacking_packages(os: &Os<'_>) -> Result<Vec<String>> {
    let mut packages = Vec::new();
    for kernel in os.root.list("/lib/modules")?.into_iter().filter(|_| os.family == Family::RedHat) {
        let lists =
            [os.root.text(kernel.join("modules.dep"))?, os.root.text(kernel.join("modules.builtin"))?];
        if !lists[0].is_empty() && !lists.iter().any(|list| list.contains("/br_netfilter.ko")) {
            packages.push(format!("kernel-modules-extra-{}", name_of(&kernel)));
        }
    }
    Ok(packages)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::Processor;
    use crate::root::Root;

    #[test]
    fn only_a_kernel_that_lacks_the_module_gets_its_own_version_of_the_package() {
        let (root, _guard) = Root::temporary().unwrap();
        for (path, text) in [
            ("5.14.0-570.el9.x86_64/modules.dep", "kernel/net/bridge/br_netfilter.ko.xz:\n"),
            ("6.12.0-55.el10.x86_64/modules.dep", "kernel/net/bridge/bridge.ko.xz:\n"),
            ("6.11.0-1.el10.x86_64/left-over", ""),
        ] {
            root.write(format!("/lib/modules/{path}"), text, 0o644).unwrap();
        }
        let os = |family| Os { root: &root, name: String::new(), family, processor: Processor::Amd64 };
        assert_eq!(
            lacking_packages(&os(Family::RedHat)).unwrap(),
            ["kernel-modules-extra-6.12.0-55.el10.x86_64"]
        );
        assert!(lacking_packages(&os(Family::Debian)).unwrap().is_empty());
    }
}
