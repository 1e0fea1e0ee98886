//! Images baked by `muster-image`, for the lab's VMs.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::command::{CommandExt, command};
use crate::host::locked;
use crate::rootfs::{checkout, copy_tree};
use crate::runner::Unavailable;
use crate::{Host, Lab, Sandbox, runtime};

/// Where a PXE image expects its files, and its config.
pub const BOOT_URL: &str = "http://10.77.0.109:8080";
pub const CONFIG_URL: &str = "https://10.77.0.109:8443";

/// Kernel arguments that spare an emulated machine some slow work.
pub const FASTER_BOOT: &str = "mitigations=off cryptomgr.notests systemd.mask=ldconfig.service \
    systemd.mask=systemd-journal-catalog-update.service systemd.default_timeout_start_sec=600";

/// The lab has no time server, and scenarios set the clock themselves.
const FIT_FOR_THE_LAB: &str = "systemctl enable lab-shell lab-images
    systemctl mask systemd-timesyncd apt-daily.timer apt-daily-upgrade.timer\n";

/// Bakes each image once per run, or once for all runs in the folder `MUSTER_LAB_IMAGES`.
pub struct Bakery<'a>(&'a Sandbox);

impl Lab {
    pub fn bakery(&self) -> Bakery<'_> {
        Bakery(&self.sandbox)
    }

    /// An empty folder that goes when the run ends.
    pub fn scratch(&self) -> Result<PathBuf> {
        self.sandbox.scratch()
    }
}

impl Sandbox {
    pub(crate) fn scratch(&self) -> Result<PathBuf> {
        let dir = self.dir.join(self.unique("scratch"));
        fs::create_dir(&dir)?;
        Ok(dir)
    }

    /// The agent under test.
    pub(crate) fn agent(&self) -> PathBuf {
        self.image[0].join("usr/bin/muster-agent")
    }
}

pub(crate) fn muster_image() -> Result<PathBuf> {
    let path = env::current_exe()?.with_file_name("muster-image");
    ensure!(path.is_file(), "there is no {}: run this through `tests/run`", path.display());
    Ok(path)
}

impl Bakery<'_> {
    /// Runs a bash script on the real machine, though in the run's own mount namespace. It starts in an
    /// empty folder, and has `muster-image`, `$AGENT`, `$STOCK` and `$KUBERNETES`, the options for a kubelet.
    pub fn sh(&self, script: &str) -> Result<String> {
        let (stock, dir) = (self.stock_disk()?, self.0.scratch()?);
        let path = format!("{}:{}", muster_image()?.with_file_name("").display(), env::var("PATH")?);
        let mut bash = command!("bash", "-exo", "pipefail", "-c", script);
        bash.env("PATH", path).env("AGENT", self.0.agent()).env("STOCK", stock);
        bash.env("KUBERNETES", self.kubernetes(&dir)?).current_dir(dir).run()
    }

    /// `muster-image build` with these space-separated arguments, in `dir`.
    fn build(&self, dir: &Path, arguments: &str) -> Result<Command> {
        let mut command = command!(muster_image()?, "build", "--agent", self.0.agent());
        command.current_dir(dir).args(arguments.split_whitespace());
        Ok(command)
    }

    /// Puts the lab's kubelet and CNI plugins in `dir`, and gives the options that name them from there.
    fn kubernetes(&self, dir: &Path) -> Result<String> {
        let binaries = dir.join("binaries");
        command!("install", "-Dt", &binaries, self.0.binaries.dir.join("kubelet")).run()?;
        let (archive, plugins) =
            (binaries.join("cni-plugins-linux-amd64-debian.tgz"), self.0.image[1].join("usr/lib/cni"));
        command!("tar", "-czf", archive, "-C", plugins, "bridge", "host-local", "loopback").run()?;
        Ok(format!("--kubernetes {} --binaries binaries", self.0.binaries.version))
    }

    /// Stands in for a vendor's cloud image: Debian with cloud-init, and no kubelet or runtime.
    pub fn stock_disk(&self) -> Result<PathBuf> {
        let arguments =
            "--from debian:13 --format raw --size 2G --agent-only --package linux-image-cloud-amd64";
        self.bake("stock.raw", |dir| self.build(dir, arguments))
    }

    /// Has no config: a VM needs user data.
    pub fn node_disk(&self) -> Result<PathBuf> {
        let stock = self.stock_disk()?;
        self.bake("node.qcow2", |dir| self.node(dir, &stock, "--format qcow2 --size 6G"))
    }

    /// Fetches `{mac}.yaml` from [`CONFIG_URL`], whose pin it must be given at boot.
    pub fn pxe_folder(&self) -> Result<PathBuf> {
        let stock = self.stock_disk()?;
        self.bake("pxe", |dir| {
            fs::write(dir.join("config.yaml"), format!("config-url: {CONFIG_URL}/{{mac}}.yaml\n"))?;
            self.node(dir, &stock, &format!("--format pxe --base-url {BOOT_URL}/pxe --config config.yaml"))
        })
    }

    /// By this command of the manual. The lab adds only its binaries, containerd 2 among them, and its own files.
    pub fn generic_image(&self, command: &str) -> Result<PathBuf> {
        let arguments =
            command.strip_prefix("muster-image build").and_then(|rest| rest.strip_suffix("-o image"));
        let arguments = arguments.with_context(|| format!("the lab cannot bake `{command}`"))?;
        let arguments = arguments.replace("--kubernetes 1.34.3", "");
        self.bake("generic", |dir| {
            let command = self.build(dir, &format!("{arguments} {}", self.lab_options(dir)?))?;
            let (archive, runc) =
                (dir.join("binaries/containerd-2.tar.gz"), self.0.image[1].join("usr/sbin/runc"));
            let programs = runtime::CONTAINERD_PROGRAMS.map(|name| format!("bin/{name}"));
            command!("tar", "-czf", archive, "-C", runtime::containerd_2()?).args(programs).run()?;
            fs::copy(runc, dir.join("binaries/runc.amd64"))?;
            Ok(command)
        })
    }

    /// The same as the first release's `muster-image` made it, though with today's agent.
    pub fn released_image(&self) -> Result<PathBuf> {
        let program = env::var_os("MUSTER_LAB_RELEASED_IMAGE_BUILDER")
            .ok_or_else(|| Unavailable("the first release is not in the git history".to_owned()))?;
        self.bake("released", |dir| {
            let mut command = command!(program, "build", "--agent", self.0.agent(), "--base-url", BOOT_URL);
            command.args(["--from", "debian:13", "--format", "pxe"]).current_dir(dir);
            command.args(self.lab_options(dir)?.split_whitespace());
            Ok(command)
        })
    }

    fn node(&self, dir: &Path, from: &Path, arguments: &str) -> Result<Command> {
        let mut command = self.build(dir, &format!("{} {arguments}", self.lab_options(dir)?))?;
        command.arg("--from").arg(from);
        Ok(command)
    }

    /// Puts what a VM of the lab needs in `dir`, and gives the options that name it from there.
    fn lab_options(&self, dir: &Path) -> Result<String> {
        let (layer, files) = (&self.0.image[0], dir.join("files"));
        copy_tree(&checkout().join("tests/vm"), &files)?;
        command!("install", "-Dt", files.join("opt/images"), layer.join("opt/images/pause.tar")).run()?;
        let bridge = json!({"type": "bridge", "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}});
        fs::write(
            dir.join("cni"),
            json!({"cniVersion": "1.0.0", "name": "lab", "plugins": [bridge]}).to_string(),
        )?;
        let faster = format!(
            "[ ! -e /boot/grub/grub.cfg ] || sed -i '/^\\slinux/s/$/ {FASTER_BOOT}/' /boot/grub/grub.cfg"
        );
        fs::write(dir.join("script"), format!("{FIT_FOR_THE_LAB}{faster}\n"))?;
        Ok(format!("{} --copy files:/ --copy cni:{} --run script", self.kubernetes(dir)?, Host::CNI_CONFIG))
    }

    fn bake(&self, name: &str, command: impl FnOnce(&Path) -> Result<Command>) -> Result<PathBuf> {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = locked(&ONE_AT_A_TIME);
        let folder =
            env::var_os("MUSTER_LAB_IMAGES").map_or_else(|| self.0.dir.join("images"), PathBuf::from);
        fs::create_dir_all(&folder)?;
        let image = folder.canonicalize()?.join(name);
        if !image.exists() {
            let built = command(&self.0.scratch()?)?.arg("-o").arg(&image).capture(b"")?.exits(0)?;
            println!("baked    {name} ({} s)", built.elapsed.as_secs());
        }
        Ok(image)
    }
}
