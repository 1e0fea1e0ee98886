//! iPXE, from the host's own package: its licence keeps it out of this program.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::image::Processor;
use crate::host::Host;

/// Those of Debian and Ubuntu, and of Red Hat's family.
const FOLDERS: [&str; 2] = ["/usr/lib/ipxe", "/usr/share/ipxe"];
const MAX_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Loader {
    Bios,
    Amd64,
    Arm64,
}

impl Loader {
    pub const ALL: [Self; 3] = [Self::Bios, Self::Amd64, Self::Arm64];

    /// The name under which it is served.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bios => "undionly.kpxe",
            Self::Amd64 => "ipxe-amd64.efi",
            Self::Arm64 => "ipxe-arm64.efi",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|loader| loader.name() == name)
    }

    pub fn processor(self) -> Processor {
        if self == Self::Arm64 { Processor::Arm64 } else { Processor::Amd64 }
    }

    /// Best first: `snponly` uses the firmware's driver, and iPXE's own hang on some servers.
    fn files(self) -> &'static [&'static str] {
        match self {
            Self::Bios => &["undionly.kpxe"],
            Self::Amd64 => {
                &["snponly.efi", "ipxe-snponly-x86_64.efi", "ipxe-amd64.efi", "ipxe-x86_64.efi", "ipxe.efi"]
            }
            Self::Arm64 => &["arm64-efi/snponly.efi", "ipxe-arm64.efi"],
        }
    }

    /// `folder` takes the place of the usual ones.
    pub fn find(self, host: &Host, folder: Option<&Path>) -> Option<PathBuf> {
        let folders = folder.map_or(FOLDERS.map(Path::new).to_vec(), |folder| vec![folder]);
        let paths = self.files().iter().flat_map(|file| folders.iter().map(move |folder| folder.join(file)));
        let is_built_for_it =
            |path: &PathBuf| self == Self::Bios || efi_processor(path) == Some(self.processor());
        paths.map(|path| host.path(path)).filter(|path| path.is_file()).find(is_built_for_it)
    }

    pub fn read(self, host: &Host, folder: Option<&Path>) -> Option<Bytes> {
        start_of(&self.find(host, folder)?, MAX_BYTES).map(Bytes::from)
    }

    pub fn lack(self) -> String {
        let (kind, fix) = match self {
            Self::Bios => ("a BIOS", "`apt install ipxe` or `dnf install ipxe-bootimgs-x86`"),
            Self::Amd64 => ("UEFI on amd64", "`apt install ipxe` or `dnf install ipxe-bootimgs-x86`"),
            Self::Arm64 => (
                "UEFI on arm64",
                "`apt install ipxe`, from Debian 13 on, or `dnf install ipxe-bootimgs-aarch64`",
            ),
        };
        format!(
            "this host has no iPXE for {kind}; run {fix}, or put {} in the folder of boot.ipxe",
            self.files()[0]
        )
    }
}

fn start_of(path: &Path, most: u64) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(most).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// A name such as `snponly.efi` does not tell it. The PE header does, after its signature.
fn efi_processor(path: &Path) -> Option<Processor> {
    let start = start_of(path, 1024)?;
    match start.get(memchr::memmem::find(&start, b"PE\0\0")? + 4..)? {
        [0x64, 0x86, ..] => Some(Processor::Amd64),
        [0x64, 0xaa, ..] => Some(Processor::Arm64),
        _ => None,
    }
}
