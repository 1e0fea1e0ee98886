//! What an executable's ELF headers say.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use elf::endian::AnyEndian;
use elf::{ElfBytes, abi};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Processor {
    Amd64,
    Arm64,
}

impl Processor {
    pub fn serial_console(self) -> &'static str {
        if self == Self::Amd64 { "ttyS0" } else { "ttyAMA0" }
    }

    /// `name` is what errors call the program.
    pub fn of(program: &[u8], name: &str) -> Result<Self> {
        match parse(program, name)?.ehdr.e_machine {
            abi::EM_X86_64 => Ok(Self::Amd64),
            abi::EM_AARCH64 => Ok(Self::Arm64),
            _ => bail!("{name} is for a processor other than amd64 and arm64"),
        }
    }

    pub fn ensure_runs(self, program: &[u8], name: &str) -> Result<()> {
        let wanted = Self::of(program, name)?;
        ensure!(wanted == self, "{name} is for {wanted}, but the image is for {self}; give the {self} build");
        Ok(())
    }
}

/// As Debian and Kubernetes name it.
impl fmt::Display for Processor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Amd64 { "amd64" } else { "arm64" })
    }
}

pub fn ensure_static(program: &[u8], name: &str) -> Result<()> {
    let segments =
        parse(program, name)?.segments().with_context(|| format!("{name} is not an executable"))?;
    ensure!(
        segments.iter().all(|segment| segment.p_type != abi::PT_INTERP),
        "{name} is not static, and the image's C library may not suit it; \
         use the packaged agent, or `cargo build --release` in Muster's checkout"
    );
    Ok(())
}

fn parse<'a>(program: &'a [u8], name: &str) -> Result<ElfBytes<'a, AnyEndian>> {
    ElfBytes::minimal_parse(program)
        .ok()
        .with_context(|| format!("{name} is not a Linux executable, or is cut short"))
}
