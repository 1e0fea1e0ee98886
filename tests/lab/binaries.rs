//! The Kubernetes binaries: from a folder that the user names, else micromamba, else the official release.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::cache;
use crate::command::{CommandExt, command, sha256};

const DEFAULT_VERSION: &str = "1.34.3";
const RELEASES: &str = "https://dl.k8s.io/release";
const PROGRAMS: [&str; 7] = [
    "kubeadm",
    "kubectl",
    "kubelet",
    "kube-proxy",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];

pub(crate) struct Binaries {
    pub dir: PathBuf,
    /// Such as `v1.34.3`.
    pub version: String,
    pub minor: u32,
}

/// This machine's architecture, as Kubernetes and container images name it.
pub(crate) fn architecture() -> &'static str {
    if env::consts::ARCH == "aarch64" { "arm64" } else { "amd64" }
}

pub(crate) fn find() -> Result<Binaries> {
    let dir = match env::var_os("MUSTER_LAB_KUBERNETES_DIR") {
        Some(dir) => fs::canonicalize(dir).context("MUSTER_LAB_KUBERNETES_DIR")?,
        None => {
            kubernetes_programs(&env::var("MUSTER_LAB_KUBERNETES_VERSION").unwrap_or(DEFAULT_VERSION.into()))?
        }
    };
    for program in PROGRAMS {
        ensure!(dir.join(program).is_file(), "{} lacks {program}", dir.display());
    }
    let version = command!(dir.join("kubeadm"), "version", "--output=short").run()?;
    let minor = version.split('.').nth(1).and_then(|minor| minor.parse().ok());
    Ok(Binaries { dir, minor: minor.with_context(|| format!("kubeadm is {version}"))?, version })
}

/// The folder with the programs of a release, such as 1.33.4.
pub fn kubernetes_programs(version: &str) -> Result<PathBuf> {
    let version = version.trim_start_matches('v');
    Ok(cache::entry(&format!("kubernetes-{version}"), |dir| fetch(dir, version))?.join("bin"))
}

fn fetch(dir: &Path, version: &str) -> Result<()> {
    if command!("micromamba", "--version").run().is_ok() {
        let packages = ["server", "node", "client"].map(|part| format!("kubernetes-{part}={version}"));
        match command!("micromamba", "create", "-yq", "-c", "conda-forge", "-p", dir).args(packages).run() {
            Ok(_) => return Ok(()),
            Err(error) => eprintln!("lab: trying the official release, since {error:#}"),
        }
    }
    let bin = dir.join("bin");
    fs::create_dir_all(&bin)?;
    for program in PROGRAMS {
        download(
            &format!("{RELEASES}/v{version}/bin/linux/{}/{program}", architecture()),
            &bin.join(program),
        )?;
    }
    Ok(())
}

/// Downloads a program, and makes it executable only if it matches the checksum published beside it.
fn download(url: &str, target: &Path) -> Result<()> {
    let curl = |url: &str| command!("curl", "-fsSL", "--retry", "3", "--max-time", "900", url);
    let published = curl(&format!("{url}.sha256")).run()?;
    curl(url).arg("-o").arg(target).run()?;
    let found = sha256(&fs::read(target)?)?;
    ensure!(
        published.split_whitespace().next() == Some(&found),
        "{url} has checksum {found}, not {published}"
    );
    Ok(fs::set_permissions(target, Permissions::from_mode(0o755))?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::random_hex;

    #[test]
    fn a_download_must_match_its_checksum() {
        let dir = env::temp_dir().join(format!("muster-lab-{}", random_hex(8).unwrap()));
        fs::create_dir(&dir).unwrap();
        fs::write(dir.join("kubelet.sha256"), sha256(b"genuine").unwrap()).unwrap();
        let fetch = |content: &str| {
            fs::write(dir.join("kubelet"), content).unwrap();
            let result = download(&format!("file://{}/kubelet", dir.display()), &dir.join(content));
            (result.is_ok(), dir.join(content).metadata().unwrap().permissions().mode() & 0o100 != 0)
        };
        let outcomes = [fetch("genuine"), fetch("altered")];
        fs::remove_dir_all(&dir).unwrap();
        assert_eq!(outcomes, [(true, true), (false, false)]);
    }
}
