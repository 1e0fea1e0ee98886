//! The agent as users get it: in packages, and through `cargo install`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::bakery::muster_image;
use crate::command::{CommandExt, command};
use crate::rootfs::checkout;
use crate::{Host, Lab, cache};

const ARM64: &str = "aarch64-unknown-linux-gnu";

impl Lab {
    /// A folder with the packages of the agent under test.
    pub fn packages(&self) -> Result<PathBuf> {
        let mut package = command!(checkout().join("image-build/package"), "--agent", self.sandbox.agent());
        self.package(package.args(["--arch", crate::binaries::architecture()]))
    }

    /// A folder with the packages of an agent built for arm64.
    pub fn arm64_packages(&self) -> Result<PathBuf> {
        let mut package = with_rust(checkout().join("image-build/package"), &arm64_toolchain()?)?;
        self.package(package.args(["--arch", "arm64"]))
    }

    fn package(&self, package: &mut Command) -> Result<PathBuf> {
        let dir = self.scratch()?;
        package.env("MUSTER_IMAGE", muster_image()?).arg(&dir).run()?;
        Ok(dir)
    }

    /// The agent that `cargo install --git` makes of the checkout's last commit.
    pub fn cargo_install(&self, options: &[&str]) -> Result<PathBuf> {
        let (dir, clone) = (self.scratch()?, self.scratch()?);
        command!("git", "-c", "safe.directory=*", "clone", "--quiet", checkout(), &clone).run()?;
        let mut cargo = with_rust("cargo", own_toolchain())?;
        cargo.args(["install", "--locked", "--git", &format!("file://{}", clone.display()), "muster-agent"]);
        cargo.args(options).arg("--root").arg(&dir).current_dir(&dir).run()?;
        Ok(dir.join("bin/muster-agent"))
    }
}

impl Host {
    /// Copies a file or folder of the real machine to `/opt/NAME` on a running host.
    pub fn receive(&self, from: &Path, name: &str) -> Result<()> {
        command!("cp", "-rLT", from, self.outside_path(&format!("/opt/{name}"))?).run().map(drop)
    }
}

/// The programs that built the lab. Root may have none of its own.
fn own_toolchain() -> &'static Path {
    Path::new(env!("CARGO")).parent().unwrap_or(Path::new("/usr/bin"))
}

fn arm64_toolchain() -> Result<PathBuf> {
    let libraries =
        command!(own_toolchain().join("rustc"), "--print", "target-libdir", "--target", ARM64).run()?;
    if Path::new(&libraries).is_dir() {
        return Ok(own_toolchain().to_owned());
    }
    let version = env!("CARGO_PKG_RUST_VERSION");
    let packages = [format!("rust={version}"), format!("rust-std-{ARM64}={version}")];
    let fetch = |dir: &Path| {
        command!("micromamba", "create", "-yq", "-c", "conda-forge", "-p", dir).args(packages).run().map(drop)
    };
    Ok(cache::entry(&format!("rust-{version}"), fetch)?.join("bin"))
}

fn with_rust(program: impl AsRef<std::ffi::OsStr>, toolchain: &Path) -> Result<Command> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut command = Command::new(program);
    command.env("PATH", env::join_paths([toolchain.to_owned()].into_iter().chain(env::split_paths(&path)))?);
    command.env("CARGO_TARGET_DIR", cache::lab_dir()?.join("cache/cargo"));
    Ok(command)
}
