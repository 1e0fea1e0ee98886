//! A host's disk and power: the overlay, the cgroup and the systemd-nspawn process.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::cgroups::Cgroup;
use crate::command::{CommandExt, command};
use crate::{HostSpec, Sandbox, eventually};

/// Folders of `/var/lib` that cannot work on an overlay, and so are mounts of their own.
const STATE_DIRS: [&str; 3] = ["containerd", "kubelet", "etcd"];
const SWAPS_HEADER: &str = "Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n";

/// Run in a chroot or a host, since a symlink there must not lead a write to the real machine.
pub(crate) const WRITE_FILE: &str = r#"mkdir -p "${1%/*}/" && cat >"$1.lab~" && mv "$1.lab~" "$1""#;

/// Makes the disk in `dir` and mounts it, for the rest of the host's life.
pub(crate) fn install(sandbox: &Sandbox, spec: &HostSpec, dir: &Path) -> Result<()> {
    let disk = dir.join("disk");
    if spec.small_disk {
        command!("mount", "--mkdir", "-t", "tmpfs", "-o", "size=64M", "tmpfs", &disk).run()?;
        command!("mount", "--mkdir", "-t", "tmpfs", "tmpfs", disk.join("containerd")).run()?;
    }
    for part in ["disk/work", "root", "hardware"] {
        fs::create_dir_all(dir.join(part))?;
    }
    for part in STATE_DIRS.iter().chain(&["upper"]) {
        fs::create_dir_all(disk.join(part))?;
        if let Some(original) = &spec.disk_of {
            let source = original.dir().join("disk").join(part);
            // A running original may rename a file during the copy.
            eventually("a whole copy of the disk", || {
                command!("cp", "-aT", "--remove-destination", &source, disk.join(part)).run()
            })?;
        }
    }
    let ([layer, debian], at) = (&sandbox.image, dir.display());
    let (layer, debian) = (layer.display(), debian.display());
    let options =
        format!("lowerdir={layer}:{debian},upperdir={at}/disk/upper,workdir={at}/disk/work,index=off");
    command!("mount", "-t", "overlay", "overlay", "-o", options, dir.join("root")).run()?;

    let chroot = |script: &str| {
        let mut chroot = command!("chroot", dir.join("root"), "env", "-i", "PATH=/usr/sbin:/usr/bin");
        chroot.args(["sh", "-ec", script, "sh"]);
        chroot
    };
    let own = spec.static_addresses.first().map(|address| spec.stack.primary(*address));
    let own_name = own.map(|address| format!("{address} {}\n", spec.hostname)).unwrap_or_default();
    let names = [
        ("/etc/hostname".to_owned(), format!("{}\n", spec.hostname).into_bytes()),
        ("/etc/hosts".to_owned(), format!("127.0.0.1 localhost\n{own_name}").into_bytes()),
    ];
    for (path, content) in names.iter().chain(&spec.files) {
        let hidden = STATE_DIRS.iter().any(|state| path.starts_with(&format!("/var/lib/{state}/")));
        ensure!(!hidden, "a mount would hide {path}: write it after the boot");
        chroot(WRITE_FILE).arg(path).capture(content)?.exits(0)?;
    }
    for script in &spec.preparations {
        chroot(script).run()?;
    }

    let hardware = dir.join("hardware");
    fs::write(hardware.join("product_uuid"), format!("{}\n", spec.hardware.uuid))?;
    fs::write(hardware.join("product_serial"), format!("{}\n", spec.hardware.serial))?;
    fs::write(hardware.join("cmdline"), format!("{}\n", spec.cmdline))?;
    Ok(fs::write(hardware.join("swaps"), SWAPS_HEADER)?)
}

/// Where a file on the disk is seen from outside, whether or not the host runs.
pub(crate) fn disk_path(dir: &Path, path: &str) -> PathBuf {
    let in_state = |rest: &&str| STATE_DIRS.iter().any(|state| Path::new(rest).starts_with(state));
    match path.strip_prefix("/var/lib/").filter(in_state) {
        Some(rest) => dir.join("disk").join(rest),
        None => dir.join("root").join(path.trim_start_matches('/')),
    }
}

pub(crate) fn erase(dir: &Path) -> Result<()> {
    for mount in ["root", "disk/containerd", "disk"].map(|part| dir.join(part)) {
        if command!("mountpoint", "-q", &mount).run().is_ok() {
            command!("umount", mount).run()?;
        }
    }
    crate::cache::remove_tree(dir)
}

/// One boot of a host.
pub(crate) struct Boot {
    /// Names the network namespace, the link and the cgroup.
    name: String,
    cgroup: Cgroup,
    nspawn: Child,
    /// The host's systemd.
    pub leader: i32,
}

impl Boot {
    /// Returns as soon as the host's systemd runs.
    pub fn start(sandbox: &Sandbox, spec: &HostSpec, dir: &Path) -> Result<Self> {
        let name = sandbox.unique("boot");
        spec.network.plug(&name, &spec.hardware.mac, &spec.static_addresses, spec.stack)?;
        let cgroup = sandbox.cgroup.child(&name);
        cgroup.create()?;
        cgroup.favour(spec.cpu_share)?;

        let enter_cgroup =
            r#"until [ "$1" = -- ]; do echo 0 >"$1/cgroup.procs"; shift; done; shift; exec "$@""#;
        let mut nspawn = command!("setsid", "sh", "-ec", enter_cgroup, "sh");
        nspawn.args(&cgroup.0).args([
            "--",
            "systemd-nspawn",
            "--quiet",
            "--boot",
            "--register=no",
            "--keep-unit",
        ]);
        nspawn.args(["--console=read-only", "--resolv-conf=off", "--timezone=off", "--link-journal=no"]);
        nspawn.args(["--capability=all", "--drop-capability=CAP_SYS_TIME,CAP_SYS_MODULE"]);
        nspawn.args(["--machine", &name, "--hostname", &spec.hostname, "--bind=/dev/null:/dev/kmsg"]);
        nspawn.arg(format!("--network-namespace-path=/run/netns/{name}")).arg("-D").arg(dir.join("root"));
        nspawn.arg(format!("--bind-ro={}/hardware:/run/lab", dir.display()));
        nspawn
            .args(STATE_DIRS.map(|state| format!("--bind={}/disk/{state}:/var/lib/{state}", dir.display())));
        if spec.kubernetes_tools {
            nspawn.arg(format!("--bind-ro={}:/opt/kubernetes", sandbox.binaries.dir.display()));
        }
        // Of /proc/sys, only what belongs to the network namespace can be written.
        nspawn.env("SYSTEMD_NSPAWN_API_VFS_WRITABLE", "network").env("SYSTEMD_SECCOMP", "0");
        let console = File::options().create(true).append(true).open(dir.join("console"))?;
        let mut nspawn = nspawn.stdin(Stdio::null()).stdout(console.try_clone()?).stderr(console).spawn()?;

        let leader = eventually("systemd to start in the host", || match nspawn.try_wait()? {
            Some(_) => Ok(None),
            None => {
                Ok(Some(command!("pgrep", "-xP", nspawn.id().to_string(), "systemd").run()?.parse::<i32>()?))
            }
        })?;
        let leader = leader.context("systemd-nspawn exited")?;
        fs::write(dir.join("leader"), leader.to_string())?;
        Ok(Self { name, cgroup, nspawn, leader })
    }

    /// Where a path of the host is seen from outside. It must hold no absolute symlink.
    pub fn outside_path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.leader).into()
    }

    pub fn pull_plug(mut self, spec: &HostSpec) -> Result<()> {
        if self.nspawn.try_wait()?.is_none() {
            kill(Pid::from_raw(self.leader), Signal::SIGKILL)?;
        }
        eventually("the host to die", || self.nspawn.try_wait()?.context("it still runs"))?;
        spec.network.unplug(&self.name)?;
        self.cgroup.remove()
    }
}
