//! A virtual machine on a lab network: QEMU without KVM, with real firmware, kernel, clock and power cuts.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::command::{CommandExt, command};
use crate::{HostSpec, Lab, STATUS_FILE, Status, eventually, seconds};

/// The deadline for what takes an emulated machine a few minutes.
pub const VM_PATIENCE: Duration = seconds(900);
const UEFI: &str = "/usr/share/ovmf/OVMF.fd";

pub struct Vm {
    /// Gives the network, name, address and hardware. The address must come by DHCP.
    pub spec: HostSpec,
    dir: PathBuf,
    options: Vec<String>,
    qemu: Option<Child>,
    has_tpm: bool,
    swtpm: Option<Child>,
    shell: Option<BufReader<UnixStream>>,
    requests: usize,
}

impl Lab {
    /// A machine with no disk, which boots from the network. It is switched off.
    pub fn vm(&self, spec: &HostSpec) -> Result<Vm> {
        let tap = self.sandbox.unique("tap");
        spec.network.inside("ip").args(["tuntap", "add", &tap, "mode", "tap"]).run()?;
        spec.network.inside("ip").args(["link", "set", &tap, "up", "master", "br0"]).run()?;
        let hardware = &spec.hardware;
        // The plainest processor is the fastest to emulate.
        let options = format!(
            "-accel tcg -cpu qemu64 -m 2048 -nodefaults -vga std -display none -uuid {} -smbios type=1,serial={} \
             -netdev tap,id=net,ifname={tap},script=no,downscript=no -device virtio-net-pci,netdev=net,mac={} \
             -device virtio-rng-pci -chardev file,id=console,path=console,append=on -serial chardev:console \
             -chardev socket,id=lab,path=shell,server=on,wait=off -device virtio-serial-pci \
             -device virtserialport,chardev=lab,name=lab",
            hardware.uuid, hardware.serial, hardware.mac
        );
        let vm = Vm {
            spec: spec.clone(),
            dir: self.scratch()?,
            options: Vec::new(),
            qemu: None,
            has_tpm: false,
            swtpm: None,
            shell: None,
            requests: 0,
        };
        Ok(vm.with(&options))
    }
}

impl Vm {
    fn with(mut self, options: &str) -> Self {
        self.options.extend(options.split_whitespace().map(String::from));
        self
    }

    /// Boots from its own copy of a qcow2, with this user data on a NoCloud drive.
    pub fn disk(self, image: &Path, user_data: &str) -> Result<Self> {
        let run = |command: &mut std::process::Command| command.current_dir(&self.dir).run();
        run(&mut command!("qemu-img", "create", "-f", "qcow2", "-F", "qcow2", "-b", image, "disk"))?;
        fs::write(self.dir.join("user-data"), user_data)?;
        fs::write(self.dir.join("meta-data"), format!("instance-id: i-{}\n", self.spec.hostname))?;
        run(command!("xorriso", "-as", "mkisofs", "-JR", "-V", "cidata").args([
            "-o",
            "seed",
            "user-data",
            "meta-data",
        ]))?;
        Ok(self.with(
            "-drive id=disk,file=disk,format=qcow2,if=none -device virtio-blk-pci,drive=disk,bootindex=0 \
             -drive id=seed,file=seed,format=raw,if=none,readonly=on -device virtio-blk-pci,drive=seed",
        ))
    }

    pub fn uefi(self) -> Self {
        self.with(&format!("-bios {UEFI}"))
    }

    /// Takes iPXE out of the card, so that UEFI uses its own PXE.
    pub fn without_ipxe(self) -> Self {
        self.with("-global virtio-net-pci.romfile=")
    }

    /// Has UEFI go straight to HTTP boot.
    pub fn without_pxe(self) -> Self {
        let off = |name| format!("-fw_cfg name=opt/org.tianocore/{name}PXESupport,string=no");
        self.without_ipxe().with(&off("IPv4")).with(&off("IPv6"))
    }

    /// A raw file as a disk, at `/dev/disk/by-id/virtio-SERIAL`. A BIOS tries the first before the network.
    pub fn data_disk(self, serial: &str, file: &Path) -> Self {
        self.with(&format!(
            "-drive id={serial},file={},format=raw,if=none,rerror=report -device virtio-blk-pci,drive={serial},serial={serial}",
            file.display()
        ))
    }

    /// The same, but reading this sector fails.
    pub fn failing_disk(self, serial: &str, file: &Path, sector: u64) -> Result<Self> {
        fs::write(
            self.dir.join(serial),
            format!("[inject-error]\nevent = \"read_aio\"\nsector = \"{sector}\"\n"),
        )?;
        Ok(self.data_disk(serial, Path::new(&format!("blkdebug:{serial}:{}", file.display()))))
    }

    /// All that its serial port has shown, over every boot.
    pub fn console(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.dir.join("console"))?).into_owned())
    }

    /// The guest's kernel sees a chip, whose state outlasts the power.
    pub fn tpm(mut self) -> Self {
        self.has_tpm = true;
        self.with("-chardev socket,id=swtpm,path=tpm -tpmdev emulator,id=tpm,chardev=swtpm -device tpm-tis,tpmdev=tpm")
    }

    fn start_tpm(&mut self) -> Result<()> {
        let socket = self.dir.join("tpm");
        crate::cache::remove_tree(&socket)?;
        let mut swtpm =
            command!("swtpm", "socket", "--tpm2", "--tpmstate", "dir=.", "--ctrl", "type=unixio,path=tpm");
        self.swtpm = Some(swtpm.current_dir(&self.dir).stdin(Stdio::null()).spawn()?);
        eventually("swtpm to start", || Ok(socket.metadata().map(drop)?))
    }

    pub fn power_on(&mut self) -> Result<()> {
        self.power_on_at("utc")
    }

    /// `clock` is `utc`, or a time such as `2040-01-01T00:00:00`. Returns before the machine has booted.
    pub fn power_on_at(&mut self, clock: &str) -> Result<()> {
        ensure!(self.qemu.is_none(), "{} is already on", self.spec.hostname);
        if self.has_tpm {
            self.start_tpm()?;
        }
        let mut qemu = self.spec.network.inside("qemu-system-x86_64");
        qemu.args(&self.options).args(["-rtc", &format!("base={clock}")]).current_dir(&self.dir);
        self.qemu = Some(qemu.stdin(Stdio::null()).stderr(File::create(self.dir.join("errors"))?).spawn()?);
        // Through the folder's descriptor, since a socket's path must be short.
        let dir = File::open(&self.dir)?;
        let socket = format!("/proc/self/fd/{}/shell", std::os::fd::AsRawFd::as_raw_fd(&dir));
        self.shell = Some(BufReader::new(eventually("QEMU to start", || Ok(UnixStream::connect(&socket)?))?));
        Ok(())
    }

    /// What the guest has not yet written to its disk is lost.
    pub fn cut_power(&mut self) -> Result<()> {
        self.shell = None;
        let qemu = self.qemu.take().context("it is off")?;
        for mut process in [qemu].into_iter().chain(self.swtpm.take()) {
            process.kill()?;
            process.wait()?;
        }
        Ok(())
    }

    /// Runs a shell script that must succeed, once the machine has booted, and gives its trimmed output.
    pub fn sh(&mut self, script: &str) -> Result<String> {
        self.ask(script, VM_PATIENCE)
    }

    fn ask(&mut self, script: &str, limit: Duration) -> Result<String> {
        self.requests += 1;
        let (number, started) = (self.requests.to_string(), Instant::now());
        let shell = self.shell.as_mut().context("it is off")?;
        writeln!(
            shell.get_mut(),
            "{number} {}",
            command!("base64", "-w0").capture(script.as_bytes())?.text()?
        )?;
        loop {
            shell
                .get_ref()
                .set_read_timeout(Some(limit.saturating_sub(started.elapsed()).max(seconds(1))))?;
            let mut line = String::new();
            ensure!(shell.read_line(&mut line).context("the VM does not answer")? > 0, "QEMU has ended");
            // An answer to a request that was given up is passed over.
            if let [answered, code, output] = line.trim_end().splitn(3, ' ').collect::<Vec<_>>()[..]
                && answered == number
            {
                let output = command!("base64", "-d").capture(output.as_bytes())?.text()?;
                ensure!(code == "0", "`{script}` exited with {code} in {}\n{output}", self.spec.hostname);
                return Ok(output);
            }
        }
    }

    pub fn status(&mut self) -> Result<Status> {
        Ok(Status(serde_json::from_str(&self.sh(&format!("cat {STATUS_FILE}"))?)?))
    }

    /// Runs `steps`, and adds the machine's console and journals to their failure.
    pub fn watched<T>(&mut self, steps: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        steps(self).map_err(|error| {
            let script = "set +e; systemctl --failed --no-legend; ls -l /etc/muster
                for unit in muster-disk muster-agent kubelet containerd; do journalctl -qb -n 25 -u $unit | cut -c-400; done";
            let journals = self.ask(script, seconds(60)).unwrap_or_else(|error| error.to_string());
            let console = command!("tail", "-n", "40", "errors", "console").current_dir(&self.dir).run();
            anyhow::anyhow!("{error:#}\n==== {}\n{}\n{journals}", self.spec.hostname, console.unwrap_or_default())
        })
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        // It fails only for a machine that is off.
        self.cut_power().ok();
    }
}
