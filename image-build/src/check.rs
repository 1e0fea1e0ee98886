//! `check`: what in an image would break a fleet.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use muster_agent::distro::kubeadm::FLAGS_VARIABLE;
use muster_agent::model::boot_image;
use serde::Serialize;
use serde_json::json;

use crate::build::{disk, initrd};
use crate::install::runtime;
use crate::root::Root;
use crate::tool::{Run, tool};
use crate::{cloud_init, config, identity, os, program, units, workspace};

/// `build` does not clear these: a host that had them is likely to hold further copies.
const CONTROL_PLANE_FILES: [&str; 7] = [
    "/etc/kubernetes/pki/ca.key",
    "/etc/kubernetes/admin.conf",
    "/var/lib/etcd/member",
    "/var/lib/rancher/k3s/server/token",
    "/var/lib/rancher/k3s/server/db",
    "/var/lib/rancher/rke2/server/token",
    "/var/lib/rancher/rke2/server/db",
];

#[derive(clap::Args)]
pub struct Args {
    /// A qcow2 or raw disk, a PXE folder or its root.squashfs, or the top of a root file system
    #[arg(value_name = "IMAGE|DIR")]
    image: PathBuf,
    #[arg(long, default_value = "text")]
    output: Output,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Text,
    Json,
}

#[derive(Serialize)]
pub struct Fault {
    pub kind: &'static str,
    pub message: String,
    pub next: &'static str,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}\n  next: {}", self.kind, self.message, self.next)
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    ensure!(args.image.exists(), "there is no {}", args.image.display());
    let packed = args.image.join(boot_image::ROOT);
    let image = if packed.is_file() { &packed } else { &args.image };
    if image.is_dir() {
        return report(&Root::open(image)?, args.output);
    }
    let scratch = std::env::var_os("TMPDIR").map_or_else(|| "/var/tmp".into(), PathBuf::from);
    workspace::confined(&scratch.join(format!("muster-image-check-{}", std::process::id())), |dir| {
        report(&mount(image, dir)?, args.output)
    })
}

fn mount(image: &Path, dir: &Path) -> Result<Root> {
    let top = dir.join("root");
    std::fs::create_dir(&top)?;
    if disk::starts_with(image, b"hsqs")? {
        tool!("mount", "-t", "squashfs", "-o", "loop,ro", image.canonicalize()?, &top).read()?;
    } else {
        // A copy, since even a read-only mount may replay a journal.
        disk::Disk::copy_of(image, dir)?.mount(&top)?;
    }
    Root::open(&top)
}

fn report(root: &Root, output: Output) -> Result<ExitCode> {
    let faults = faults(root)?;
    let text = match output {
        Output::Json => format!("{:#}\n", json!({"version": 1, "faults": faults})),
        Output::Text if faults.is_empty() => "no faults\n".to_owned(),
        Output::Text => faults.iter().map(|fault| format!("{fault}\n")).collect(),
    };
    std::io::stdout().write_all(text.as_bytes()).context("cannot write the report")?;
    Ok(if faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn faults(root: &Root) -> Result<Vec<Fault>> {
    os::require_release_file(root)?;
    let mut faults = Vec::new();
    for trace in identity::traces(root)? {
        let message = format!("{} is baked in, so {}", trace.path.display(), trace.harm);
        let next = match trace.kind {
            "machine-id" => "empty the file, as `muster-image build` does",
            _ => "remove it, as `muster-image build` does",
        };
        faults.push(Fault { kind: trace.kind, message, next });
    }
    let mut add =
        |kind, found: Option<String>, next| faults.extend(found.map(|message| Fault { kind, message, next }));
    let found = CONTROL_PLANE_FILES.into_iter().find(|path| root.has(path));
    add(
        "control-plane",
        found.map(|path| format!("{path} is baked in, so whoever has the image could control the cluster")),
        "start from a system that was never a control plane",
    );
    let install = "run `muster-image install`";
    add("agent", agent(root).err().map(|error| error.to_string()), install);
    add("unit", unit_fault(root, units::AGENT), install);
    for unit in units::RANCHER.into_iter().filter(|unit| units::is_enabled(root, unit)) {
        add("unit", Some(format!("{unit} is enabled, and would start before it has a config")), "disable it");
    }
    let install = "run `muster-image install` with --kubernetes, --k3s or --rke2";
    match ["k3s", "rke2"].into_iter().find(|name| root.program(name).is_some()) {
        Some(name) => {
            let has_one =
                units::RANCHER.iter().any(|unit| unit.starts_with(name) && units::find(root, unit).is_some());
            add("unit", (!has_one).then(|| format!("{name} has no unit, or it is masked")), install);
        }
        None => {
            add("kubelet", kubelet_fault(root)?, install);
            add(
                "runtime",
                runtime_fault(root)?,
                "install and enable containerd, with its CRI plugin, or CRI-O",
            );
        }
    }
    let documents = config::in_image(root)?;
    // A PXE image gets its settings from the kernel command line.
    let needs_user_data = documents.is_empty() && !initrd::is_pxe_root(root);
    add(
        "cloud-init",
        (needs_user_data && cloud_init::is_disabled(root))
            .then(|| format!("{} is there, so machines would ignore their user data", cloud_init::SWITCH)),
        "run `cloud-init clean --machine-id` in the image and remove that file, or bake in a config",
    );
    for (_, document) in documents {
        add("config", document.err().map(|error| error.to_string()), "correct the file");
    }
    Ok(faults)
}

fn agent(root: &Root) -> Result<()> {
    let found = root.program("muster-agent").map(|path| root.read(path)).transpose()?.flatten();
    let Some(agent) = found else { anyhow::bail!("there is no muster-agent") };
    os::processor(root)?.ensure_runs(&agent, "muster-agent")?;
    program::ensure_static(&agent, "muster-agent")
}

fn unit_fault(root: &Root, unit: &str) -> Option<String> {
    match units::find(root, unit) {
        None => Some(format!("{unit} is absent or masked")),
        Some(_) => (!units::is_enabled(root, unit)).then(|| format!("{unit} is not enabled")),
    }
}

fn kubelet_fault(root: &Root) -> Result<Option<String>> {
    Ok(match units::command(root, units::KUBELET)? {
        _ if root.program("kubelet").is_none() => Some("there is no kubelet, k3s or rke2".to_owned()),
        None => Some("kubelet.service is absent or masked".to_owned()),
        Some(command) if command.contains(FLAGS_VARIABLE) => None,
        Some(_) => {
            Some(format!("kubelet.service does not pass ${FLAGS_VARIABLE}, so a join cannot configure it"))
        }
    })
}

fn runtime_fault(root: &Root) -> Result<Option<String>> {
    Ok(match runtime::found_in(root) {
        None => Some("there is no container runtime".to_owned()),
        Some("containerd") if runtime::has_cri_disabled(root)? => {
            Some(format!("{} disables the CRI plugin", runtime::CONFIG))
        }
        Some("cri-dockerd") => None,
        Some(name) => unit_fault(root, &format!("{name}.service")),
    })
}
