//! The files of upstream releases: from the user's folder, or downloaded, verified and cached.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::Options;
use crate::checksum;
use crate::program::Processor;
use crate::root::{Root, name_of};
use crate::tool::{Run, progress, tool};

// A long-term release of containerd, and the two that its source names.
const CNI_PLUGINS: &str = "v1.9.1";
const CONTAINERD: &str = "2.3.4";
const RUNC: &str = "v1.4.3";
/// Its tag adds `-flannel1`.
const FLANNEL: &str = "v1.9.1";

/// One file of a release.
pub struct Release {
    name: &'static str,
    version: String,
    /// The URL of its folder, without the scheme.
    folder: String,
    file: String,
    /// The file, in the same folder, that holds its checksum.
    sums: String,
    /// Under `--binaries`, any version will do whose name starts like this.
    any_version: Option<String>,
}

impl Release {
    pub fn kubernetes(name: &'static str, version: &str, processor: Processor) -> Self {
        let folder = format!("dl.k8s.io/release/{version}/bin/linux/{processor}");
        Self {
            name,
            version: version.into(),
            folder,
            file: name.into(),
            sums: format!("{name}.sha256"),
            any_version: None,
        }
    }

    fn github(name: &'static str, project: &str, version: &str, file: String, sums: String) -> Self {
        let folder = format!("github.com/{project}/releases/download/{}", version.replace('+', "%2B"));
        Self { name, version: version.into(), folder, file, sums, any_version: None }
    }

    pub fn cni_plugins(processor: Processor) -> Self {
        let start = format!("cni-plugins-linux-{processor}-");
        let file = format!("{start}{CNI_PLUGINS}.tgz");
        let sums = format!("{file}.sha256");
        Self {
            any_version: Some(start),
            ..Self::github("cni-plugins", "containernetworking/plugins", CNI_PLUGINS, file, sums)
        }
    }

    pub fn flannel(processor: Processor) -> Self {
        let start = format!("cni-plugin-flannel-linux-{processor}-");
        let (file, tag) = (format!("{start}{FLANNEL}.tgz"), format!("{FLANNEL}-flannel1"));
        let sums = format!("{file}.sha256");
        Self {
            any_version: Some(start),
            ..Self::github("flannel", "flannel-io/cni-plugin", &tag, file, sums)
        }
    }

    pub fn containerd(processor: Processor) -> Self {
        let file = format!("containerd-static-{CONTAINERD}-linux-{processor}.tar.gz");
        let (version, sums) = (format!("v{CONTAINERD}"), format!("{file}.sha256sum"));
        Self {
            any_version: Some("containerd-".into()),
            ..Self::github("containerd", "containerd/containerd", &version, file, sums)
        }
    }

    pub fn runc(processor: Processor) -> Self {
        let file = format!("runc.{processor}");
        Self {
            any_version: Some(file.clone()),
            ..Self::github("runc", "opencontainers/runc", RUNC, file, "runc.sha256sum".into())
        }
    }

    pub fn k3s(version: &str, processor: Processor) -> Self {
        let file = if processor == Processor::Amd64 { "k3s".into() } else { format!("k3s-{processor}") };
        Self::github("k3s", "k3s-io/k3s", version, file, format!("sha256sum-{processor}.txt"))
    }

    pub fn rke2(version: &str, processor: Processor) -> Self {
        let file = format!("rke2.linux-{processor}.tar.gz");
        Self::github("rke2", "rancher/rke2", version, file, format!("sha256sum-{processor}.txt"))
    }
}

/// A file that went into the image, for the manifest.
#[derive(Serialize)]
pub struct Component {
    pub name: &'static str,
    /// Unknown where the user's own file stood in for a pinned version.
    pub version: Option<String>,
    pub file: String,
    pub sha256: String,
}

pub struct Supply<'a> {
    options: &'a Options,
    pub used: Vec<Component>,
}

impl<'a> Supply<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self { options, used: Vec::new() }
    }

    /// The files under `--binaries` whose names start so, but for checksums and signatures.
    pub fn given(&self, start: &str) -> Result<Vec<PathBuf>> {
        let Some(dir) = &self.options.binaries else { return Ok(Vec::new()) };
        let mut files = fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        let is_aside = |name: &str| [".sha", ".asc", ".sig"].iter().any(|mark| name.contains(mark));
        files.retain(|path| name_of(path).starts_with(start) && !is_aside(&name_of(path)));
        files.sort();
        Ok(files)
    }

    /// The user's own file for a release.
    pub fn own(&self, release: &Release) -> Result<Option<PathBuf>> {
        let mut files = self.given(release.any_version.as_ref().unwrap_or(&release.file))?;
        let ending = Path::new(&release.file).extension();
        files.retain(|path| {
            path.extension() == ending && (release.any_version.is_some() || path.ends_with(&release.file))
        });
        ensure!(files.len() <= 1, "--binaries holds more than one release of {}; keep one", release.name);
        Ok(files.pop())
    }

    /// Whether the user's own folder or mirror does not have it.
    pub fn is_left_out(&self, release: &Release) -> Result<bool> {
        Ok(match self.options.binaries {
            Some(_) => self.own(release)?.is_none(),
            None => self.options.mirror.is_some() && self.download(release).is_err(),
        })
    }

    pub fn get(&mut self, release: &Release) -> Result<PathBuf> {
        let (path, is_known) = match (&self.options.binaries, self.own(release)?) {
            (None, _) => (self.download(release)?, true),
            (Some(_), Some(path)) => (path, release.any_version.is_none()),
            (Some(dir), None) => {
                bail!(
                    "{} lacks {1}; get it from https://{2}/{1}",
                    dir.display(),
                    release.file,
                    release.folder
                )
            }
        };
        let version = is_known.then(|| release.version.clone());
        self.used.push(Component {
            name: release.name,
            version,
            file: name_of(&path),
            sha256: checksum::of_file(&path)?,
        });
        Ok(path)
    }

    fn download(&self, release: &Release) -> Result<PathBuf> {
        let Release { file, sums, .. } = release;
        let origin = self.options.mirror.as_ref().map_or("https:/", |url| url.as_str().trim_end_matches('/'));
        let folder = format!("{origin}/{}", release.folder);
        let dir =
            cache_dir()?.join(format!("{}-{}", release.name, &checksum::of_bytes(folder.as_bytes())[..16]));
        let (kept, kept_sum) = (dir.join(file), dir.join(format!("{file}.sha256")));
        if fs::read_to_string(&kept_sum)
            .is_ok_and(|sum| checksum::of_file(&kept).is_ok_and(|found| found == sum))
        {
            return Ok(kept);
        }
        progress(format_args!("downloading {} {}", release.name, release.version));
        fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
        let curl = |name: &str| {
            let mut curl = tool!("curl", "-fsSL", "--globoff", "--proto-redir", "=https", "--retry", "3");
            curl.args(["--connect-timeout", "30", "--speed-time", "60", "--url"])
                .arg(format!("{folder}/{name}"));
            curl
        };
        let failed = |name: &str| {
            format!("cannot download {}/{name}; check the version, or use --binaries", release.folder)
        };
        let listing = curl(sums).read().with_context(|| failed(sums))?;
        let published =
            published_sum(&listing, file).with_context(|| format!("{sums} has no checksum for {file}"))?;
        let new = tempfile::NamedTempFile::new_in(&dir)?;
        curl(file).arg("-o").arg(new.path()).read().with_context(|| failed(file))?;
        let found = checksum::of_file(new.path())?;
        ensure!(
            found == published,
            "{file} has the checksum {found}, but {published} is published; try again, or another mirror"
        );
        new.persist(&kept)?;
        fs::write(kept_sum, found)?;
        Ok(kept)
    }
}

fn cache_dir() -> Result<PathBuf> {
    let home = || Some(PathBuf::from(env::var_os("HOME")?).join(".cache"));
    let base = env::var_os("XDG_CACHE_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from).or_else(home);
    Ok(base.context("there is no place for downloads; set XDG_CACHE_HOME")?.join("muster-image"))
}

/// Reads a bare checksum, or the line for `file` in the output of sha256sum.
pub fn published_sum(listing: &str, file: &str) -> Option<String> {
    listing.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let sum = words.next().filter(|sum| sum.len() == 64 && hex::decode(sum).is_ok())?;
        words
            .next()
            .is_none_or(|name| Path::new(name.trim_start_matches('*')).ends_with(file))
            .then(|| sum.to_lowercase())
    })
}

/// Unpacks outside the image, where tar cannot be misled by its symlinks, and copies from there.
/// `program`, a path in the archive, must suit the processor.
pub fn unpack(archive: &Path, program: &str, processor: Processor, root: &Root, to: &str) -> Result<()> {
    let (stage, _guard) = Root::temporary()?;
    let content = stage.make_dir("/content")?;
    tool!("tar", "--force-local", "--no-same-owner", "-xpf", archive, "-C", &content).read()?;
    let name = format!("{program} in {}", archive.display());
    processor.ensure_runs(
        &Root::open(&content)?.read(program)?.with_context(|| format!("there is no {name}"))?,
        &name,
    )?;
    root.copy_in(&content, Path::new(to))
}

/// The bytes of a program that suits the processor.
pub fn read_program(path: &Path, processor: Processor) -> Result<Vec<u8>> {
    let program = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    processor.ensure_runs(&program, &path.display().to_string())?;
    Ok(program)
}
