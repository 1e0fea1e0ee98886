//! One build of a PXE image. Its files stay open, so they outlast the rebuild that replaces their folder.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use aws_lc_rs::digest::{Context, SHA256};
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use serde::Deserialize;

use super::settings::kernel_arguments;
use crate::model::boot_image::{CMDLINE, DIRECT_INITRD, INITRD, KERNEL, MANIFEST, ROOT};

const SERVED: [&str; 4] = [KERNEL, INITRD, DIRECT_INITRD, ROOT];
const MAX_TEXT_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Processor {
    Amd64,
    Arm64,
}

pub struct Image {
    /// Follows from the content. It is in each file's URL.
    pub id: String,
    pub processor: Processor,
    /// Without `root=`.
    pub arguments: String,
    files: BTreeMap<&'static str, (File, Content)>,
}

/// Changes when a file is written to, but not when it is renamed or removed.
type Content = (u64, Option<SystemTime>);

#[derive(Deserialize)]
struct Manifest {
    version: u32,
    architecture: Processor,
    files: BTreeMap<String, String>,
}

fn content(metadata: &Metadata) -> Content {
    (metadata.len(), metadata.modified().ok())
}

/// Differs once the folder holds other files.
pub type Stamp = Vec<Option<(u64, Content)>>;

pub fn stamp(folder: &Path) -> Stamp {
    let stamp = |name: &&str| folder.join(name).metadata().ok().map(|found| (found.ino(), content(&found)));
    SERVED.iter().chain(&[CMDLINE, MANIFEST]).map(stamp).collect()
}

impl Image {
    /// Reads every byte, so that a folder which is still being copied is not taken for an image.
    pub fn open(folder: &Path) -> Result<Self, String> {
        Self::read(folder).map_err(|cause| {
            let fix = "give a folder that `muster-image build --format pxe` wrote, or copy all of it again";
            format!("boot: the image {}: {cause}; {fix}", folder.display())
        })
    }

    fn read(folder: &Path) -> Result<Self, String> {
        // Through one descriptor, so that all files are of one build. A pipe must not block the open.
        let flags = OFlag::O_CLOEXEC | OFlag::O_NONBLOCK;
        let folder = nix::fcntl::open(folder, flags | OFlag::O_DIRECTORY, Mode::empty())
            .map_err(|errno| errno.desc())?;
        let open = |name: &str| {
            let file = openat(&folder, name, flags, Mode::empty()).map(File::from);
            let file = file.map_err(|errno| format!("{name}: {}", errno.desc()))?;
            let found = file.metadata().ok().filter(Metadata::is_file);
            found.map(|found| (file, content(&found))).ok_or_else(|| format!("{name} is no regular file"))
        };
        let text = |name: &str| {
            io::read_to_string(open(name)?.0.take(MAX_TEXT_BYTES)).map_err(|error| format!("{name}: {error}"))
        };
        let manifest = serde_json::from_str(&text(MANIFEST)?).ok().filter(|it: &Manifest| it.version == 1);
        let manifest = manifest.ok_or(format!("{MANIFEST} is not version 1 of a manifest"))?;

        let cmdline = text(CMDLINE)?;
        let words: Vec<_> = cmdline.split_whitespace().filter(|word| !word.starts_with("root=")).collect();
        let arguments = kernel_arguments(&words.join(" ")).map_err(|cause| format!("{CMDLINE}: {cause}"))?;
        let names =
            SERVED.into_iter().filter(|name| *name != DIRECT_INITRD || manifest.files.contains_key(*name));
        let (mut files, mut all_sums) = (BTreeMap::new(), Context::new(&SHA256));
        for name in names.chain([CMDLINE]) {
            let (file, content) = open(name)?;
            let sum = sha256(&file).map_err(|error| format!("{name}: {error}"))?;
            if manifest.files.get(name) != Some(&sum) {
                return Err(format!("{name} does not have the hash that {MANIFEST} gives"));
            }
            all_sums.update(sum.as_bytes());
            files.extend((name != CMDLINE).then_some((name, (file, content))));
        }
        let id = hex::encode(&all_sums.finish().as_ref()[..8]);
        Ok(Self { id, processor: manifest.architecture, arguments, files })
    }

    /// With its length. `None` too if it has been written to since it was checked.
    pub fn file(&self, name: &str) -> Option<(&File, u64)> {
        let (file, checked) = self.files.get(name)?;
        (content(&file.metadata().ok()?) == *checked).then_some((file, checked.0))
    }

    pub fn is_intact(&self) -> bool {
        self.files.keys().all(|name| self.file(name).is_some())
    }
}

fn sha256(mut file: &File) -> io::Result<String> {
    let (mut sum, mut buffer) = (Context::new(&SHA256), vec![0; 256 << 10]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(sum.finish())),
            count => sum.update(&buffer[..count]),
        }
    }
}
