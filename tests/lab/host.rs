//! A host that a scenario can boot, run commands on and switch off.

use std::fs::File;
use std::io;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail, ensure};

use crate::command::{CommandExt, command};
use crate::machine::{self, Boot, WRITE_FILE};
use crate::{HostSpec, Network, Output, STATUS_FILE, Sandbox, eventually};

/// No command on a host runs for more seconds, so that no scenario hangs.
fn command_limit() -> Result<String> {
    Ok((300 * crate::wait::slowdown()?).to_string())
}

#[derive(Clone)]
pub struct Host(Arc<Inner>);

struct Inner {
    sandbox: Arc<Sandbox>,
    spec: HostSpec,
    dir: PathBuf,
    boot: Mutex<Option<Boot>>,
    report_at_power_off: Mutex<String>,
}

pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Host {
    pub const CNI_CONFIG: &str = "/etc/cni/net.d/10-lab.conflist";

    pub(crate) fn new(sandbox: &Arc<Sandbox>, spec: HostSpec) -> Self {
        let dir = sandbox.dir.join("hosts").join(sandbox.unique(&spec.hostname));
        let (boot, report_at_power_off) = Default::default();
        Self(Arc::new(Inner { sandbox: sandbox.clone(), spec, dir, boot, report_at_power_off }))
    }

    pub(crate) fn install(&self) -> Result<()> {
        machine::install(&self.0.sandbox, self.spec(), self.dir())
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.0.dir
    }

    pub fn spec(&self) -> &HostSpec {
        &self.0.spec
    }

    /// The hostname, which is also the node's name unless the settings give another.
    pub fn name(&self) -> &str {
        &self.spec().hostname
    }

    pub fn address(&self) -> Ipv4Addr {
        self.spec().address
    }

    pub fn is_on(&self) -> bool {
        locked(&self.0.boot).is_some()
    }

    /// Boots from the disk as it is, and returns once containerd is up.
    pub fn power_on(&self) -> Result<()> {
        self.start_boot()?;
        let booted = self.outside_path("/run/lab-booted")?;
        eventually(&format!("{} to boot", self.name()), || Ok(booted.metadata().map(drop)?))
    }

    /// Returns as soon as the host's systemd runs.
    pub fn start_boot(&self) -> Result<()> {
        ensure!(!self.is_on(), "{} is already on", self.name());
        *locked(&self.0.boot) = Some(Boot::start(&self.0.sandbox, self.spec(), self.dir())?);
        Ok(())
    }

    /// Kills every process at once. The page cache survives, so it is no true power cut.
    pub fn power_off(&self) -> Result<()> {
        *locked(&self.0.report_at_power_off) = self.report();
        self.pull_plug()
    }

    pub fn reboot(&self) -> Result<()> {
        self.power_off()?;
        self.power_on()
    }

    /// As `power_off`, but at once: the journals are not saved for a report.
    pub fn pull_plug(&self) -> Result<()> {
        let boot = locked(&self.0.boot).take();
        boot.map_or(Ok(()), |boot| boot.pull_plug(self.spec()))
    }

    /// Switches the host off and erases its disk.
    pub fn destroy(&self) -> Result<()> {
        self.pull_plug()?;
        machine::erase(self.dir())
    }

    /// Where a file on the host's disk is seen from outside. The path must hold no absolute symlink.
    pub fn disk_path(&self, path: &str) -> PathBuf {
        machine::disk_path(self.dir(), path)
    }

    /// Leaves only `spare` bytes of a small disk free, until [`Self::free_disk`].
    pub fn fill_disk(&self, spare: u64) -> Result<()> {
        ensure!(self.spec().small_disk, "the disk of {} is the real machine's", self.name());
        let mut filler = File::options().create(true).append(true).open(self.dir().join("disk/filler"))?;
        let Err(error) = io::copy(&mut io::repeat(0), &mut filler) else { bail!("the disk has no end") };
        ensure!(error.kind() == io::ErrorKind::StorageFull, "filling the disk: {error}");
        Ok(filler.set_len(filler.metadata()?.len().saturating_sub(spare))?)
    }

    pub fn free_disk(&self) -> Result<()> {
        crate::cache::remove_tree(&self.dir().join("disk/filler"))
    }

    pub(crate) fn outside_path(&self, path: &str) -> Result<PathBuf> {
        Ok(locked(&self.0.boot).as_ref().context("the host is off")?.outside_path(path))
    }

    fn execute(&self, script: &str, arguments: &[&str], input: &[u8]) -> Result<Output> {
        let leader = locked(&self.0.boot).as_ref().with_context(|| format!("{} is off", self.name()))?.leader;
        let mut output = command!("nsenter", "--all", "--target", leader.to_string())
            .args(["/usr/bin/env", "-i", "PATH=/usr/sbin:/usr/bin", "HOME=/root"])
            .args([
                "setpriv",
                "--bounding-set=-sys_time,-sys_module",
                "timeout",
                "--signal=KILL",
                &command_limit()?,
            ])
            .args(["sh", "-ec", script, "sh"])
            .args(arguments)
            .capture(input)?;
        output.command = format!("{}# {script} {}", self.name(), arguments.join(" ")).trim_end().to_owned();
        Ok(output)
    }

    /// Runs a program of this machine, such as a browser, in the host's network and with an empty home.
    pub fn run_outside_program<'a>(
        &self,
        program: &str,
        arguments: impl IntoIterator<Item = &'a str>,
    ) -> Result<Output> {
        let leader = locked(&self.0.boot).as_ref().with_context(|| format!("{} is off", self.name()))?.leader;
        let home = self.dir().join(self.0.sandbox.unique("home"));
        std::fs::create_dir(&home)?;
        command!("nsenter", "--net", "--target", leader.to_string(), "timeout", command_limit()?, program)
            .args(arguments)
            .env("HOME", home)
            .capture(b"")
    }

    /// Runs a shell script, under `set -e`, whatever its exit code.
    pub fn try_sh(&self, script: &str) -> Result<Output> {
        self.execute(script, &[], b"")
    }

    /// Runs a shell script that must succeed, and gives its trimmed output.
    pub fn sh(&self, script: &str) -> Result<String> {
        self.try_sh(script)?.text()
    }

    pub fn read(&self, path: &str) -> Result<String> {
        Ok(self.execute(r#"cat "$1""#, &[path], b"")?.exits(0)?.stdout)
    }

    /// Replaces a file in one step, making its folders.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        self.execute(WRITE_FILE, &[path], content.as_ref())?.exits(0).map(drop)
    }

    pub fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.execute(r#"if [ -e "$1" ] || [ -L "$1" ]; then echo yes; fi"#, &[path], b"")?.text()?
            == "yes")
    }

    /// One property of a unit, such as `ActiveState`, or `InvocationID`, which changes at each start.
    pub fn unit(&self, unit: &str, property: &str) -> Result<String> {
        self.sh(&format!("systemctl show --value -p {property} {unit}"))
    }

    pub fn is_active(&self, unit: &str) -> Result<bool> {
        Ok(self.unit(unit, "ActiveState")? == "active")
    }

    /// By the disk, which the running systemd may not have read since.
    pub fn is_enabled(&self, unit: &str) -> Result<bool> {
        Ok(self.sh(&format!("systemctl --root=/ is-enabled {unit} || [ $? = 1 ]"))? == "enabled")
    }

    pub fn journal(&self, unit: &str) -> Result<String> {
        self.sh(&format!("journalctl --quiet --all -o cat -u {unit}"))
    }

    /// All that was written to `/dev/console`, over every boot.
    pub fn console(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&std::fs::read(self.dir().join("console"))?).into_owned())
    }

    pub fn boot_id(&self) -> Result<String> {
        self.sh("cat /proc/sys/kernel/random/boot_id")
    }

    /// A figure of `/proc/PID/status`, such as `VmRSS`, for a unit's main process, in MB.
    pub fn memory(&self, unit: &str, figure: &str) -> Result<f64> {
        let status = format!("/proc/{}/status", self.unit(unit, "MainPID")?);
        Ok(self.sh(&format!("awk '/^{figure}:/ {{print $2}}' {status}"))?.parse::<f64>()? * 1024.0 / 1e6)
    }

    /// As a new lease from DHCP would, until the next boot.
    pub fn change_address(&self, old: Ipv4Addr, new: Ipv4Addr) -> Result<()> {
        self.sh(&format!(
            "ip address del {old}/24 dev eth0; ip address add {new}/24 dev eth0; ip route replace default via {}",
            Network::GATEWAY
        ))
        .map(drop)
    }

    /// Does what a CNI's DaemonSet would.
    pub fn install_cni(&self) -> Result<()> {
        self.write(Self::CNI_CONFIG, self.spec().cni_config())
    }

    /// The process of a pod made by [`crate::Cluster::run_pod`]. The same number means no restart.
    pub fn pod_process(&self, pod: &str) -> Result<Option<u32>> {
        let found = self.sh(&format!("pgrep --oldest --full 'lab-[p]od={pod}$' || [ $? = 1 ]"))?;
        Ok(found.parse().ok())
    }

    /// The command that gives a person a shell on this host, while the run lasts.
    pub fn enter_command(&self) -> String {
        let folder = self.dir().file_name().unwrap_or_default().display();
        format!("sudo {}/enter {folder}", self.0.sandbox.dir.display())
    }

    /// The status file and the ends of the journals, for a scenario that failed.
    pub fn report(&self) -> String {
        let script = format!(
            "set +e; echo '-- status'; cat {STATUS_FILE}; echo; systemctl --failed --no-legend
             show() {{ echo \"-- $1\"; journalctl -q --no-hostname -o short-precise -u $1 -n $2 | cut -c-400; }}
             show muster-agent 40; show kubelet 12
             for product in k3s rke2; do [ ! -e /usr/local/bin/$product ] || show $product'*' 25; done"
        );
        let earlier = locked(&self.0.report_at_power_off).clone();
        match self.try_sh(&script) {
            Ok(output) => output.stdout,
            Err(_) if earlier.is_empty() => self.console().unwrap_or_default(),
            Err(_) => format!("-- as it was switched off\n{earlier}"),
        }
    }
}
