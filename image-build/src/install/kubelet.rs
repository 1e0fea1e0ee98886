//! The kubelet, the CNI plugins and, where it is wanted, kubeadm.

use anyhow::{Result, ensure};

use super::releases::{Release, Supply, read_program, unpack};
use crate::config::Document;
use crate::os::Os;
use crate::root::Root;
use crate::tool::progress;
use crate::units;

const CNI_DIR: &str = "/opt/cni/bin";

/// Its archive names it after the processor.
pub fn install_flannel(os: &Os<'_>, supply: &mut Supply<'_>) -> Result<()> {
    let (name, (stage, _guard)) = (format!("flannel-{}", os.processor), Root::temporary()?);
    unpack(&supply.get(&Release::flannel(os.processor))?, &name, os.processor, &stage, "/flannel")?;
    let program = read_program(&stage.resolve(format!("/flannel/{name}"))?, os.processor)?;
    os.root.write(format!("{CNI_DIR}/flannel"), program, 0o755)
}

pub fn install(os: &Os<'_>, supply: &mut Supply<'_>, version: &str, config: Option<&Document>) -> Result<()> {
    let root = os.root;
    let kubeadm = Release::kubernetes("kubeadm", version, os.processor);
    let wants_kubeadm =
        config.is_some_and(Document::names_a_control_plane) || supply.own(&kubeadm)?.is_some();
    let mut programs = Vec::new();
    for name in ["kubelet"].into_iter().chain(wants_kubeadm.then_some("kubeadm")) {
        let path = supply.get(&Release::kubernetes(name, version, os.processor))?;
        let program = read_program(&path, os.processor)?;
        // Searched for, since a program for another processor cannot be asked.
        let is_whole = |at: usize| !program.get(at + version.len()).is_some_and(u8::is_ascii_digit);
        ensure!(
            memchr::memmem::find_iter(&program, version).any(is_whole),
            "{} is not version {version}; make --kubernetes and --binaries agree",
            path.display()
        );
        programs.push((name, program));
    }
    if !root.has(format!("{CNI_DIR}/loopback")) {
        unpack(&supply.get(&Release::cni_plugins(os.processor))?, "loopback", os.processor, root, CNI_DIR)?;
    }
    progress(format_args!("installing the kubelet {version}"));
    for (name, program) in programs {
        root.write(root.program(name).unwrap_or_else(|| format!("/usr/bin/{name}").into()), program, 0o755)?;
    }
    let path = root.program("kubelet").unwrap_or_default();
    let unit =
        include_str!("../../files/kubelet.service").replace("/usr/bin/kubelet", &path.to_string_lossy());
    units::provide(root, units::KUBELET, &unit)
}
