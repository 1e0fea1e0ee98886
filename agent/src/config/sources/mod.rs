//! The sources on the host itself. Each is absent, read or broken; a broken one is never skipped.

pub mod cmdline;
mod files;
pub mod saved;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use files::Files;

use itertools::Itertools;

use super::faults::Faults;
use super::flags::Flags;
use super::import;
use super::key::{self, Key, Shape};
use super::layer::{Layer, Rank, Reader, Word};
use super::tree::Origin;
use crate::host::Host;

pub const BAKED: &str = "/usr/lib/muster/config.yaml";
pub const ETC: &str = "/etc/muster/config.yaml";
/// The likeliest slip of the name, which would otherwise leave a node waiting without a word.
const ETC_SLIP: &str = "/etc/muster/config.yml";
pub const DROP_INS: &str = "/etc/muster/config.d";
/// Read directly, so that a command run by hand sees what the service sees.
const SYSTEM_CREDENTIALS: &str = "/run/credentials/@system";
/// Likewise. Only root can, and only while the service runs.
const SERVICE_CREDENTIALS: &str = "/run/credentials/muster-agent.service";

#[derive(Clone)]
pub struct Sources {
    pub host: Host,
    pub files: Files,
    flags: Flags,
    environment: Vec<(String, String)>,
    working_directory: Option<PathBuf>,
}

impl Sources {
    pub fn new(host: Host, mut flags: Flags, variables: impl Iterator<Item = (OsString, OsString)>) -> Self {
        let lossy = |text: OsString| text.to_string_lossy().into_owned();
        let environment = variables.map(|(name, value)| (lossy(name), lossy(value))).sorted().collect();
        flags.config = flags.config.map(|path| std::path::absolute(&path).unwrap_or(path));
        let named = flags.words().into_iter().filter(|word| word.key.names_a_file());
        let named = named.filter_map(|word| std::path::absolute(word.text).ok());
        let files = Files::new(host.clone(), named.chain(flags.config.clone()));
        Self { host, files, flags, environment, working_directory: std::env::current_dir().ok() }
    }

    /// Every source, weakest first.
    pub fn read(&self, faults: &mut Faults) -> Vec<Layer> {
        let mut layers = Vec::new();
        layers.extend(self.file(Rank::Baked, Path::new(BAKED), faults));
        layers.extend(saved::read(self, faults));
        layers.extend(self.file(Rank::Etc, Path::new(ETC), faults));
        if self.host.exists(ETC_SLIP).unwrap_or(false) && !self.host.exists(ETC).unwrap_or(false) {
            faults.invalid.push(format!("{ETC_SLIP}: this file is not read; rename it to {ETC}"));
        }
        for path in faults.keep(self.host.list(DROP_INS)).iter().flatten().filter(|path| is_drop_in(path)) {
            layers.extend(self.file(Rank::Etc, path, faults));
        }
        layers.push(self.kernel(faults));
        for directory in self.credential_directories() {
            layers.extend(self.credentials(&directory, faults));
        }
        layers.push(self.variables(faults));
        layers.extend(self.config_flag(faults));
        layers.push(self.flag_layer(faults));
        layers
    }

    /// The files and directories that `read` looks at, and that can change during a boot.
    pub fn paths(&self) -> Vec<PathBuf> {
        let fixed = [BAKED, saved::PATH, ETC, ETC_SLIP, DROP_INS].map(PathBuf::from);
        fixed.into_iter().chain(self.flags.config.clone().or_else(|| saved::config_path(self))).collect()
    }

    fn file(&self, rank: Rank, path: &Path, faults: &mut Faults) -> Option<Layer> {
        let bytes = faults.keep(self.files.read(path))??;
        let base = if self.files.is_piped(path) { self.working_directory.as_deref() } else { path.parent() };
        let (mut reader, origin) = (Reader { rank, base, faults }, Origin::new(path.display()));
        let is_given = matches!(rank, Rank::ConfigFlag | Rank::Saved);
        let of_kubeadm = is_given.then(|| import::join_layer(&bytes, &origin, &mut reader)).flatten();
        Some(of_kubeadm.unwrap_or_else(|| reader.document(&bytes, &origin)))
    }

    fn config_flag(&self, faults: &mut Faults) -> Option<Layer> {
        let path = self.flags.config.as_ref()?;
        if self.files.read(path) == Ok(None) {
            faults.invalid.push(format!("--config: there is no file {}", path.display()));
        }
        self.file(Rank::ConfigFlag, path, faults)
    }

    fn flag_layer(&self, faults: &mut Faults) -> Layer {
        Reader { rank: Rank::Flags, base: self.working_directory.as_deref(), faults }
            .words(self.flags.words())
    }

    fn kernel(&self, faults: &mut Faults) -> Layer {
        let line = faults.keep(self.host.read(cmdline::PATH)).flatten().unwrap_or_default();
        let mut words = Vec::new();
        for (name, value) in cmdline::split(String::from_utf8_lossy(&line).trim_end()) {
            let Some(name) = name.strip_prefix("muster.") else { continue };
            let origin = Origin::new(format!("kernel argument muster.{}", key::quotable(name)));
            let Some(key) = faults.keep(dotted_key(name, &origin)) else { continue };
            match value.or_else(|| (key.shape == Shape::Switch).then(|| "true".to_owned())) {
                None => {
                    faults.invalid.push(format!("{origin}: it needs = and a value, with no blank between"))
                }
                // A boot loader's unset variable expands to nothing.
                Some(text) if text.is_empty() => {}
                Some(text) => words.push(Word { key, text, origin }),
            }
        }
        Reader { rank: Rank::Kernel, base: None, faults }.words(words)
    }

    fn credential_directories(&self) -> Vec<PathBuf> {
        let of_unit = self.environment.iter().find(|(name, _)| name == "CREDENTIALS_DIRECTORY");
        let of_service = || self.host.list(SERVICE_CREDENTIALS).is_ok().then(|| SERVICE_CREDENTIALS.into());
        let of_unit = of_unit.map(|(_, path)| path.into()).or_else(of_service);
        [SYSTEM_CREDENTIALS.into()].into_iter().chain(of_unit).collect()
    }

    /// `muster.config` is a document, and `muster.KEY` one value over it.
    fn credentials(&self, directory: &Path, faults: &mut Faults) -> Vec<Layer> {
        let (mut layers, mut words) = (Vec::new(), Vec::new());
        for path in faults.keep(self.host.list(directory)).unwrap_or_default() {
            let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_prefix("muster.")) else {
                continue;
            };
            let origin = Origin::new(format!("credential muster.{name}"));
            if name == "config" {
                let bytes = faults.keep(self.files.read(&path)).flatten().unwrap_or_default();
                layers.push(Reader { rank: Rank::Credentials, base: None, faults }.document(&bytes, &origin));
            } else if let Some(key) = faults.keep(dotted_key(name, &origin))
                && let Some(Some(text)) = faults.keep(self.files.text(&path))
            {
                words.push(Word { key, text, origin });
            }
        }
        layers.push(Reader { rank: Rank::Credentials, base: None, faults }.words(words));
        layers
    }

    fn variables(&self, faults: &mut Faults) -> Layer {
        let mut words = Vec::new();
        for (variable, text) in self.environment.iter().filter(|(_, text)| !text.trim().is_empty()) {
            let Some(name) = variable.strip_prefix("MUSTER_") else { continue };
            let name = name.to_lowercase().replace('_', "-");
            if let Some(key) = Key::named(&name) {
                // Install scripts use MUSTER_VERSION for the release to fetch.
                let word = Word { key, text: text.clone(), origin: Origin::new(variable) };
                words.extend((key.name != "version").then_some(word));
            } else if let Some(near) =
                key::suggest(&name).filter(|near| strsim::osa_distance(near, &name) <= 2)
            {
                // Only near misses are errors, since other programs share the prefix.
                let near = near.to_uppercase().replace('-', "_");
                faults.invalid.push(format!("{variable}: unknown variable; did you mean MUSTER_{near}?"));
            }
        }
        Reader { rank: Rank::Environment, base: self.working_directory.as_deref(), faults }.words(words)
    }
}

/// Leaves out what editors and package managers drop beside a file.
pub fn is_drop_in(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    !name.starts_with('.') && [".yaml", ".yml", ".json"].iter().any(|ending| name.ends_with(ending))
}

/// The key of a kernel argument or credential, where `_` and `-` are the same.
fn dotted_key(name: &str, origin: &Origin) -> Result<&'static Key, String> {
    Key::named(&name.replace('_', "-")).ok_or_else(|| match key::suggest(name) {
        Some(near) => format!("{origin}: unknown key; did you mean muster.{near}?"),
        None => format!("{origin}: unknown key; `muster-agent config schema` lists the keys"),
    })
}
