//! A flag for each key. Values are plain text to clap, which would stop at the first bad one and quote it.

use std::fmt;
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command};

use super::keys::{KEYS, Key, Shape};
use super::layer::Word;
use super::tree::Origin;

const HEADING: &str = "Settings";

#[derive(Clone, Default)]
pub struct Flags {
    given: Vec<(&'static Key, String)>,
    positional_server: Option<String>,
    pub(super) config: Option<PathBuf>,
}

impl Flags {
    /// Takes the address that `kubeadm join` has before its flags.
    pub fn add_server(&mut self, text: String) {
        self.positional_server = Some(text);
    }

    pub(super) fn words(&self) -> Vec<Word> {
        let positional = Key::named("server").zip(self.positional_server.clone());
        let positional =
            positional.map(|(key, text)| Word { key, text, origin: Origin::new("the server address") });
        let named = self.given.iter().cloned();
        let named =
            named.map(|(key, text)| Word { key, text, origin: Origin::new(format!("--{}", key.name)) });
        positional.into_iter().chain(named).collect()
    }
}

impl fmt::Debug for Flags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.given.iter().map(|(key, _)| key.name)).finish()
    }
}

/// `--version` is the program's own.
fn keys() -> impl Iterator<Item = &'static Key> {
    KEYS.iter().filter(|key| key.name != "version")
}

/// Prefixed, so that it meets no argument of the command that the flags are part of.
fn id(name: &str) -> String {
    format!("setting-{name}")
}

fn flag(name: &'static str) -> Arg {
    Arg::new(id(name)).long(name).help_heading(HEADING)
}

fn argument(key: &'static Key) -> Arg {
    let arg = flag(key.name).aliases(key.aliases).help(key.help).action(ArgAction::Append);
    match key.shape {
        Shape::Switch => {
            arg.value_name("BOOL").num_args(0..=1).require_equals(true).default_missing_value("true")
        }
        Shape::Choice(words) => arg.value_name(words.join("|")),
        Shape::Tree | Shape::Roles => arg.value_name("MAP"),
        _ if key.is_path => arg.value_name("FILE"),
        // clap would quote a secret that starts with a dash, as an unknown flag.
        _ => arg.value_name("VALUE").allow_hyphen_values(key.is_secret || key.name == "kubelet-args"),
    }
}

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        let config = flag("config").value_name("FILE").value_parser(clap::value_parser!(PathBuf));
        command
            .arg(config.help("A file of settings, over all sources but flags"))
            .args(keys().map(argument))
            // kubeadm's line for a control-plane node gets a clearer answer than "unknown flag".
            .arg(flag("control-plane").action(ArgAction::SetTrue).hide(true))
            .arg(flag("certificate-key").requires(id("control-plane")).hide(true))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut flags = Self::default();
        flags.update_from_arg_matches(matches)?;
        Ok(flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        for key in keys() {
            let texts = matches.get_many::<String>(&id(key.name)).into_iter().flatten();
            self.given.extend(texts.map(|text| (key, text.clone())));
        }
        if matches.get_flag(&id("control-plane")) {
            self.given.extend(Key::named("type").map(|key| (key, "control-plane".to_owned())));
        }
        self.config = matches.get_one(&id("config")).cloned().or(self.config.take());
        Ok(())
    }
}
