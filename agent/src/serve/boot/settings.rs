//! The `boot` key of the service's config.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::config::tree::Node;
use crate::config::{holds_secret, port, quotable, unknown_among};
use crate::model::StateDisk;

const OF_ROLES: [&str; 3] = ["image", "state-disk", "arguments"];
const OTHERS: [&str; 5] = ["interface", "dhcp", "port", "ipxe", "roles"];
/// With the rest, this fits the kernel's 2,048.
const MAX_ARGUMENT_BYTES: usize = 800;

#[derive(Clone, smart_default::SmartDefault)]
pub struct Settings {
    /// When absent, that of the default route.
    pub interface: Option<String>,
    #[default(true)]
    pub answers_dhcp: bool,
    #[default(9445)]
    pub port: u16,
    pub ipxe: Option<PathBuf>,
    usual: Choice,
    roles: BTreeMap<String, Choice>,
}

/// `Some(None)` is the word `none`.
#[derive(Clone, Default)]
struct Choice {
    image: Option<Option<PathBuf>>,
    state_disk: Option<Option<StateDisk>>,
    arguments: String,
}

/// What the machines of one role boot.
pub struct OfRole<'a> {
    pub image: &'a Path,
    pub state_disk: Option<&'a StateDisk>,
    pub arguments: String,
}

impl Settings {
    pub fn read(node: &Node, folder: &Path) -> Result<Self, String> {
        let mut settings = Self::default();
        entries(node)?.try_for_each(|(key, node)| settings.set(key, node, folder))?;
        for (role, own) in &settings.roles {
            kernel_arguments(&format!("{} {}", settings.usual.arguments, own.arguments)).map_err(
                |cause| {
                    node.origin
                        .fault("arguments", format!("with those of {}, they are {cause}", quotable(role)))
                },
            )?;
        }
        Ok(settings)
    }

    pub fn set(&mut self, key: &str, node: &Node, folder: &Path) -> Result<(), String> {
        let fault = |cause: &str| node.origin.fault(key, cause);
        match key {
            "interface" => self.interface = Some(node.required_text(key)?.to_owned()),
            "dhcp" => {
                self.answers_dhcp = match node.required_text(key)?.to_lowercase().as_str() {
                    "proxy" => true,
                    // What YAML 1.1 tools make of `off`.
                    "off" | "false" => false,
                    _ => return Err(fault("write proxy or off")),
                }
            }
            "port" => self.port = port(node.required_text(key)?).map_err(|fix| fault(&fix))?,
            "ipxe" => self.ipxe = Some(folder.join(node.required_text(key)?)),
            "roles" => {
                for (role, node) in entries(node)? {
                    let choice = self.roles.entry(role.clone()).or_default();
                    entries(node)?.try_for_each(|(key, node)| choice.set(key, node, folder, &[]))?;
                }
            }
            _ => self.usual.set(key, node, folder, &OTHERS)?,
        }
        Ok(())
    }

    pub fn images(&self) -> Vec<&Path> {
        let choices = [&self.usual].into_iter().chain(self.roles.values());
        choices.filter_map(|choice| choice.image.as_ref()?.as_deref()).unique().collect()
    }

    /// `None` for a role that boots from its own disk. A control plane does, unless its role names an image.
    pub fn of(&self, role: Option<&str>, is_control_plane: bool) -> Option<OfRole<'_>> {
        let own = role.and_then(|role| self.roles.get(role));
        let usual_image = self.usual.image.as_ref().filter(|_| !is_control_plane);
        let state_disk = own.and_then(|own| own.state_disk.as_ref()).or(self.usual.state_disk.as_ref());
        Some(OfRole {
            image: own.and_then(|own| own.image.as_ref()).or(usual_image)?.as_deref()?,
            state_disk: state_disk.and_then(Option::as_ref),
            arguments: [&self.usual].into_iter().chain(own).map(|choice| &choice.arguments).join(" "),
        })
    }
}

impl Choice {
    fn set(&mut self, key: &str, node: &Node, folder: &Path, others: &[&str]) -> Result<(), String> {
        let fault = |cause: String| node.origin.fault(key, cause);
        let unless_none =
            || node.required_text(key).map(|text| (!text.eq_ignore_ascii_case("none")).then_some(text));
        match key {
            "image" => self.image = Some(unless_none()?.map(|path| folder.join(path))),
            "state-disk" => {
                self.state_disk = Some(unless_none()?.map(str::parse).transpose().map_err(fault)?)
            }
            "arguments" => {
                let texts =
                    node.items().iter().map(|item| item.required_text(key)).collect::<Result<Vec<_>, _>>()?;
                self.arguments = kernel_arguments(&texts.join(" ")).map_err(fault)?;
            }
            _ => {
                let known = [&OF_ROLES, others].concat();
                return Err(node.origin.fault("boot", unknown_among(key, &known)));
            }
        }
        Ok(())
    }
}

/// As one line, in which iPXE finds nothing to act on.
pub fn kernel_arguments(text: &str) -> Result<String, String> {
    let line = text.split_whitespace().join(" ");
    let names_secret = |word: &str| {
        let name = word.strip_prefix("muster.").and_then(|rest| rest.split('=').next());
        name.is_some_and(|name| holds_secret(&name.replace('_', "-")))
    };
    match line.chars().find(|c| !matches!(c, ' '..='~') || "\"#$&';\\|".contains(*c)) {
        Some(odd) => Err(format!("a boot script cannot pass {odd:?} on; leave it out")),
        None if line.len() > MAX_ARGUMENT_BYTES => {
            Err(format!("longer than the limit of {MAX_ARGUMENT_BYTES} bytes; shorten them"))
        }
        None if line.split(' ').any(names_secret) => {
            Err("anybody on the network can read these, so they take no secret; use `admit: identity`"
                .to_owned())
        }
        None => Ok(line),
    }
}

fn entries(node: &Node) -> Result<impl Iterator<Item = (&String, &Node)>, String> {
    let fix = "expected a map, such as {image: /srv/muster/image}";
    node.map().map(|map| map.iter()).ok_or_else(|| node.origin.fault("boot", fix))
}
