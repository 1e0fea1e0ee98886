//! A flag for each key. Values are plain text to clap, which would stop at the first bad one and quote it.

use std::fmt;
use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command};

use super::k3s::{self, Takes};
use super::keys::{KEYS, Key, Shape};
use super::layer::Word;
use super::tree::Origin;
use crate::model::yaml;

const HEADING: &str = "Settings";
/// As k3s has them.
const SHORT_NAMES: &[(&str, char)] = &[("server", 's'), ("token", 't'), ("node-ip", 'i')];

#[derive(Clone, Default)]
pub struct Flags {
    given: Vec<(&'static Key, String)>,
    /// Each flag of k3s, as a `k3s-config` in JSON.
    passed: Vec<(&'static str, String)>,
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
        let passed = self.passed.iter().filter_map(|(flag, text)| {
            Some(Word {
                key: Key::named(k3s::KEY)?,
                text: text.clone(),
                origin: Origin::new(format!("--{flag}")),
            })
        });
        positional.into_iter().chain(named).chain(passed).collect()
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

fn path(text: &str) -> String {
    if text == "-" { "/dev/stdin" } else { text }.to_owned()
}

fn flag(name: &'static str) -> Arg {
    Arg::new(id(name)).long(name).help_heading(HEADING)
}

fn argument(key: &'static Key) -> Arg {
    let arg = flag(key.name).aliases(key.aliases).help(key.help).action(ArgAction::Append);
    let arg =
        arg.short_aliases(SHORT_NAMES.iter().filter(|(name, _)| *name == key.name).map(|(_, short)| *short));
    match key.shape {
        Shape::Switch => switch(arg),
        Shape::Choice(words) => arg.value_name(words.join("|")),
        Shape::Tree | Shape::Roles => arg.value_name("MAP"),
        _ if key.is_path => arg.value_name("FILE"),
        // clap would quote a secret that starts with a dash, as an unknown flag.
        _ => arg.value_name("VALUE").allow_hyphen_values(key.is_secret || key.name == "kubelet-args"),
    }
}

fn switch(arg: Arg) -> Arg {
    arg.value_name("BOOL").num_args(0..=1).require_equals(true).default_missing_value("true")
}

fn k3s_argument(&(name, takes): &(&'static str, Takes)) -> Arg {
    let arg = flag(name).action(ArgAction::Append).hide(true);
    match takes {
        Takes::Switch => switch(arg),
        _ => arg.value_name("VALUE").allow_hyphen_values(k3s::is_secret(name) || name.ends_with("-arg")),
    }
}

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        let config = flag("config").value_name("FILE");
        command
            .arg(config.help("A file of settings, over all sources but flags"))
            .args(keys().map(argument))
            .args(k3s::FLAGS.iter().map(k3s_argument))
            .arg(flag("control-plane").action(ArgAction::SetTrue).help("The same as --type control-plane"))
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
            self.given
                .extend(texts.map(|text| (key, if key.names_a_file() { path(text) } else { text.clone() })));
        }
        for &(name, takes) in k3s::FLAGS {
            let mut texts: Vec<_> = matches.get_many::<String>(&id(name)).into_iter().flatten().collect();
            let config = match takes {
                _ if texts.is_empty() => continue,
                Takes::Many => serde_json::json!({name: texts}),
                _ => serde_json::json!({name: texts.pop()}),
            };
            self.passed.push((name, yaml::escape(&config.to_string())));
        }
        if matches.get_flag(&id("control-plane")) {
            self.given.extend(Key::named("type").map(|key| (key, "control-plane".to_owned())));
        }
        self.config =
            matches.get_one::<String>(&id("config")).map(|text| path(text).into()).or(self.config.take());
        Ok(())
    }
}
