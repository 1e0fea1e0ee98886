//! What went into an image, and the checksums of what came out.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::Format;
use super::source::{self, Source};
use crate::checksum;
use crate::install::{Component, Inputs};
use crate::os::Os;

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Manifest {
    version: u32,
    muster_image: &'static str,
    format: Format,
    source: String,
    source_sha256: Option<String>,
    system: String,
    architecture: String,
    config_sha256: Option<String>,
    components: Vec<Component>,
    /// The SHA-256 of each file that was written, by name.
    pub files: BTreeMap<String, String>,
    packages: BTreeMap<String, String>,
}

impl Manifest {
    pub fn new(
        format: Format,
        source: &Source,
        os: &Os<'_>,
        inputs: &Inputs<'_>,
        mut components: Vec<Component>,
    ) -> Result<Self> {
        // An agent for another processor cannot always be asked.
        let asked = crate::chroot::Chroot::new(os.root, "muster-agent")?.args(["--version"]).read().ok();
        let version = asked.and_then(|line| Some(line.split_once(' ')?.1.to_owned()));
        let sha256 = checksum::of_bytes(&inputs.agent);
        components
            .insert(0, Component { name: "muster-agent", version, file: "muster-agent".into(), sha256 });
        Ok(Self {
            version: 1,
            muster_image: env!("CARGO_PKG_VERSION"),
            format,
            source: source.path().map_or(source::DEBIAN.into(), crate::root::name_of),
            source_sha256: source.path().filter(|path| path.is_file()).map(checksum::of_file).transpose()?,
            system: os.name.clone(),
            architecture: os.processor.to_string(),
            config_sha256: inputs.config.as_ref().map(|config| checksum::of_bytes(&config.bytes)),
            components,
            files: BTreeMap::new(),
            packages: os.packages()?,
        })
    }
}
