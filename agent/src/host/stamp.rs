//! The version that a Kubernetes build stamps into its programs. Running a kubelet only to ask for it
//! costs more time and memory than all the rest of a join.

use std::collections::BTreeSet;
use std::env::consts::ARCH;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use elf::ElfStream;
use elf::abi::{EM_AARCH64, EM_X86_64};
use elf::endian::AnyEndian;
use memchr::memmem;
use nix::unistd::{AccessFlags, access};

const CHUNK: u64 = 1 << 16;
const LONGEST_VERSION: usize = 64;
/// Several times that of any kubelet.
const MOST_SEARCHED: u64 = 128 << 20;

/// `None` in any doubt, also whether it can run here: the program must then be asked.
pub fn stamped_version(program: &str) -> Option<String> {
    let path = std::env::var_os("PATH")?;
    let file = std::env::split_paths(&path).map(|folder| folder.join(program)).find(|path| path.is_file())?;
    access(&file, AccessFlags::X_OK).ok()?;
    let mut file = File::open(file).ok()?;
    let mut headers = ElfStream::<AnyEndian, _>::open_stream(&file).ok()?;
    let runs_here = matches!((ARCH, headers.ehdr.e_machine), ("x86_64", EM_X86_64) | ("aarch64", EM_AARCH64));
    let constants = *headers.section_header_by_name(".rodata").ok()?.filter(|_| runs_here)?;
    file.seek(SeekFrom::Start(constants.sh_offset)).ok()?;
    only_version(file.take(constants.sh_size.min(MOST_SEARCHED)))
}

/// Go's linker puts a value that it is given between zero bytes. Texts from the source have none.
pub fn only_version(mut constants: impl Read) -> Option<String> {
    let (mut found, mut window) = (BTreeSet::new(), Vec::new());
    while found.len() < 2 && constants.by_ref().take(CHUNK).read_to_end(&mut window).ok()? > 0 {
        found.extend(memmem::find_iter(&window, b"\0v1.").filter_map(|at| version_at(&window[at + 1..])));
        window.drain(..window.len().saturating_sub(LONGEST_VERSION + 1));
    }
    found.pop_first().filter(|_| found.is_empty())
}

/// Such as `v1.34.3` or `v1.34.3-eks-1`, and then a zero byte.
fn version_at(bytes: &[u8]) -> Option<String> {
    let end = bytes.iter().take(LONGEST_VERSION).position(|byte| *byte == 0)?;
    let text =
        str::from_utf8(&bytes[..end]).ok().filter(|text| text.bytes().all(|byte| byte.is_ascii_graphic()))?;
    let (minor, patch) = text.strip_prefix("v1.")?.split(['-', '+']).next()?.split_once('.')?;
    (minor.parse::<u32>().is_ok() && patch.parse::<u32>().is_ok()).then(|| text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_version_between_zero_bytes_counts_wherever_it_lies() {
        for padding in CHUNK - 20..CHUNK + 2 {
            let bytes =
                [&vec![b'x'; padding as usize][..], b"\0v1.34.3-eks-1\0v1.20.0.go\0v1.2.3\th1:\0"].concat();
            assert_eq!(only_version(&bytes[..]).as_deref(), Some("v1.34.3-eks-1"), "{padding}");
        }
    }

    #[test]
    fn two_versions_a_cut_one_or_another_program_give_none() {
        assert_eq!(only_version(&b"\0v1.34.3\0v1.2.3\0"[..]), None);
        assert_eq!(only_version(&b"\0v1.34.3"[..]), None);
        assert_eq!(stamped_version("sh"), None);
    }
}
