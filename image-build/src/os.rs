//! The image's distribution, and its package manager.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};

use crate::chroot::Chroot;
use crate::program::Processor;
use crate::root::Root;
use crate::tool::progress;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Debian,
    Ubuntu,
    RedHat,
}

pub struct Os<'a> {
    pub root: &'a Root,
    pub name: String,
    pub family: Family,
    pub processor: Processor,
}

/// A file that a package brings, and that package's name on Debian and Ubuntu and on Red Hat's family.
/// A bare name stands for a program.
pub struct Need(pub &'static str, pub &'static str, pub &'static str);

pub fn release_file(root: &Root) -> Option<&'static str> {
    ["/etc/os-release", "/usr/lib/os-release"].into_iter().find(|path| root.has(path))
}

pub fn require_release_file(root: &Root) -> Result<&'static str> {
    release_file(root).context("there is no /etc/os-release: this is not the top of a Linux system")
}

pub fn processor(root: &Root) -> Result<Processor> {
    let found = root.read("/usr/lib/systemd/systemd")?.or(root.read("/lib/systemd/systemd")?);
    Processor::of(
        &found.context("the image has no systemd, which Muster needs; install it first")?,
        "the image",
    )
}

impl<'a> Os<'a> {
    pub fn detect(root: &'a Root) -> Result<Self> {
        let file = require_release_file(root)?;
        let text = root.text(file)?;
        let field = |name: &str| {
            let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
            value.unwrap_or_default().trim().trim_matches(['"', '\''])
        };
        let is = |id: &str| field("ID") == id || field("ID_LIKE").split(' ').any(|like| like == id);
        let name = format!("{} {}", field("ID"), field("VERSION_ID")).trim().to_owned();
        let family = match () {
            () if is("ubuntu") => Family::Ubuntu,
            () if is("debian") => Family::Debian,
            () if is("rhel") || is("fedora") => Family::RedHat,
            () => bail!("the image is {name:?}; start from Debian, Ubuntu or a system of the RHEL family"),
        };
        Ok(Self { root, name, family, processor: processor(root)? })
    }

    /// The packages for those needs that the image does not yet meet.
    pub fn lacking(&self, needs: &[Need]) -> Vec<String> {
        let is_met = |file: &str| {
            if file.contains('/') { self.root.has(file) } else { self.root.program(file).is_some() }
        };
        let package = |need: &Need| if self.family == Family::RedHat { need.2 } else { need.1 };
        let unmet = needs.iter().filter(|need| !is_met(need.0));
        unmet.map(package).filter(|name| !name.is_empty()).map(String::from).collect()
    }

    /// Installs those that are absent. With none absent, it needs no network and changes nothing.
    pub fn add_packages(&self, wanted: &[String], variables: &[(&str, &str)]) -> Result<()> {
        if wanted.is_empty() {
            return Ok(());
        }
        let present = self.packages()?;
        let is_present = |name: &str| match name.split_once('=') {
            Some((name, version)) => present.get(name).is_some_and(|found| found == version),
            None => present.contains_key(name),
        };
        let absent: Vec<_> = wanted.iter().map(String::as_str).filter(|name| !is_present(name)).collect();
        if absent.is_empty() {
            return Ok(());
        }
        progress(format_args!("installing {}", absent.join(" ")));
        let run = |program: &str, options: &[&str], names: &[&str]| {
            Chroot::new(self.root, program)?.envs(variables).args(options).args(names).show()
        };
        let outcome = if self.family == Family::RedHat {
            let options = ["-y", "--setopt=install_weak_deps=False", "install"];
            run("dnf", &options, &absent).and_then(|()| run("dnf", &["-q", "clean", "all"], &[]))
        } else {
            let options = ["-qy", "--no-install-recommends", "-oDpkg::Options::=--force-confold", "install"];
            run("apt-get", &["-q", "update"], &[])
                .and_then(|()| run("apt-get", &options, &absent))
                .and_then(|()| run("apt-get", &["clean"], &[]))
        };
        outcome.with_context(|| {
            format!(
                "cannot install {}; check the names, the network and the free space (--size)",
                absent.join(" ")
            )
        })
    }

    /// The version of each installed package.
    pub fn packages(&self) -> Result<BTreeMap<String, String>> {
        if self.family != Family::RedHat {
            return Ok(installed_by_dpkg(&self.root.text("/var/lib/dpkg/status")?));
        }
        let listed = Chroot::new(self.root, "rpm")?
            .args(["-qa", "--qf", "%{NAME} %{VERSION}-%{RELEASE}\\n"])
            .read()?;
        Ok(listed
            .lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(a, b)| (a.into(), b.into()))
            .collect())
    }
}

pub fn installed_by_dpkg(status: &str) -> BTreeMap<String, String> {
    let installed = |paragraph: &str| {
        let field = |name: &str| paragraph.lines().find_map(|line| line.strip_prefix(name)).map(String::from);
        field("Status: ").filter(|status| status.ends_with(" installed"))?;
        field("Package: ").zip(field("Version: "))
    };
    status.split("\n\n").filter_map(installed).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_removed_or_half_installed_package_is_absent() {
        let status = "Package: a\nStatus: install ok installed\nVersion: 1:2\n\n\
                      Package: b\nStatus: deinstall ok config-files\nVersion: 1\n\n\
                      Package: c\nStatus: install ok half-installed\nVersion: 1\n";
        assert_eq!(Vec::from_iter(super::installed_by_dpkg(status)), [("a".to_owned(), "1:2".to_owned())]);
    }
}
