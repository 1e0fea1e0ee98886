//! A host of the campaign: its canaries, and the faults that strike it alone.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use muster_lab::{Host, HostSpec, Lab, RECORD_FILE, eventually};

use crate::support::{CERTIFICATE, KUBECONFIG, SERVING_CERTIFICATE};

const VOLUMES: [&str; 2] = ["/var/lib/kubelet/lab-volume", "/srv/lab-volume"];
const CANARY: &str = "this volume's data";
const READ_ONLY: &str = "/etc/lab-read-only";
const MOUNTS: &str = "/usr/local/sbin/lab-mounts";

pub struct Machine {
    pub host: Host,
    /// The bytes that are left free, while the disk is full.
    full: Option<u64>,
    read_only: bool,
    console_read: usize,
}

impl Machine {
    pub fn boot(lab: &Lab, spec: HostSpec) -> Result<Self> {
        let machine = Self { host: install(lab, spec)?, full: None, read_only: false, console_read: 0 };
        machine.set_disk()?;
        machine.host.start_boot()?;
        Ok(machine)
    }

    pub fn reimage(&mut self, lab: &Lab, config: &str) -> Result<()> {
        self.retire()?;
        self.host = install(lab, self.host.spec().reimaged().config(config))?;
        self.console_read = 0;
        self.set_disk()?;
        self.host.start_boot()
    }

    pub fn retire(&self) -> Result<()> {
        self.host.pull_plug()?;
        self.ensure_canaries()?;
        self.host.destroy()
    }

    pub fn cut_power(&self) -> Result<()> {
        self.host.pull_plug()?;
        self.host.start_boot()
    }

    /// Kills the unit's program. The agent is waited for; a kubelet may rightly not be running.
    pub fn kill(&self, program: &str) -> Result<()> {
        let may_be_absent = if program == "kubelet" { " || [ $? = 1 ]" } else { "" };
        eventually(&format!("{program} to be killed"), || {
            self.host.sh(&format!("pkill -KILL -P 1 -x {program}{may_be_absent}")).map(drop)
        })
    }

    /// Cuts short or deletes one of the files, if the host has it. Both programs start again, and so read it.
    pub fn damage_file(&self, variant: u8) -> Result<()> {
        let files = [CERTIFICATE, KUBECONFIG, "/etc/kubernetes/pki/ca.crt", SERVING_CERTIFICATE, RECORD_FILE];
        let path = self.host.disk_path(files[usize::from(variant) % files.len()]);
        match fs::File::options().write(true).open(&path) {
            Ok(file) if variant < 160 => file.set_len(variant.into())?,
            Ok(_) => fs::remove_file(path)?,
            Err(_) => {}
        }
        self.kill("kubelet")?;
        self.kill("muster-agent")
    }

    /// Some pages may be left, so that a join fails part of the way.
    pub fn fill_disk(&mut self, variant: u8) -> Result<()> {
        self.full = Some(u64::from(variant % 16).saturating_sub(7) * 4096);
        self.set_disk()
    }

    pub fn make_read_only(&mut self) -> Result<()> {
        self.read_only = true;
        self.set_disk()?;
        self.mount()
    }

    pub fn mend_disk(&mut self) -> Result<()> {
        (self.full, self.read_only) = (None, false);
        self.set_disk()?;
        self.mount()
    }

    pub fn mount(&self) -> Result<()> {
        // A reset may take a mount point away meanwhile.
        eventually("the volumes to be mounted", || self.host.sh(&format!("sh {MOUNTS}"))).map(drop)
    }

    /// The reasons that the agent has shown on the console since the last call.
    pub fn take_reasons(&mut self) -> Result<Vec<String>> {
        let console = self.host.console()?;
        let new = console.get(std::mem::replace(&mut self.console_read, console.len())..).unwrap_or_default();
        Ok(new
            .split("muster: ")
            .skip(1)
            .filter_map(|line| Some(line.split_once(':')?.0.to_owned()))
            .collect())
    }

    pub fn ensure_canaries(&self) -> Result<()> {
        for path in canaries(&self.host) {
            let found = fs::read_to_string(&path).with_context(|| format!("{} is lost", path.display()))?;
            ensure!(found == CANARY, "{} was changed", path.display());
        }
        Ok(())
    }

    fn set_disk(&self) -> Result<()> {
        let flag = self.host.disk_path(READ_ONLY);
        match (self.read_only, flag.exists()) {
            (true, false) => fs::write(flag, "")?,
            (false, true) => fs::remove_file(flag)?,
            _ => {}
        }
        self.full.map_or_else(|| self.host.free_disk(), |spare| self.host.fill_disk(spare))
    }
}

fn canaries(host: &Host) -> Vec<PathBuf> {
    VOLUMES
        .iter()
        .flat_map(|volume| ["data", "below/data"].map(|name| host.disk_path(volume).join(name)))
        .collect()
}

fn install(lab: &Lab, spec: HostSpec) -> Result<Host> {
    let unit = format!(
        "[Unit]\nBefore=muster-agent.service kubelet.service\n[Service]\nType=oneshot\nExecStart=sh {MOUNTS}\n\
         [Install]\nWantedBy=multi-user.target\n"
    );
    let spec =
        spec.file(MOUNTS, include_str!("mounts.sh")).file("/etc/systemd/system/lab-mounts.service", unit);
    let host = lab.install(spec.enable("lab-mounts.service").small_disk().service().cni())?;
    for path in canaries(&host) {
        fs::create_dir_all(path.parent().context("a canary needs a folder")?)?;
        fs::write(path, CANARY)?;
    }
    Ok(host)
}
