//! A flag for each key. Values are plain text to clap, which would stop at the first bad one and quote it.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Command};

use super::k3s::{self, Takes};
use super::key::{Key, Shape};
use super::layer::Word;
use super::tree::Origin;
use crate::model::yaml;

#[derive(Clone, Default, derive_more::Debug)]
#[debug("{:?}", Vec::from_iter(given.iter().map(|word| word.key.name)))]
pub struct Flags {
    given: Vec<Word>,
    positional_server: Option<Word>,
    pub(super) config: Option<PathBuf>,
}

impl Flags {
    /// Takes the address that `kubeadm join` has before its flags.
    pub fn add_server(&mut self, text: String) {
        self.positional_server = Word::new("server", text, &Origin::new(crate::model::Origins::POSITIONAL));
    }

    /// Takes what a flag that is no key's own stands for.
    pub(crate) fn add(&mut self, key: &str, text: &str, flag: &str) {
        self.given.extend(Word::new(key, text, &Origin::new(flag)));
    }

    pub(super) fn words(&self) -> Vec<Word> {
        self.positional_server.iter().chain(&self.given).cloned().collect()
    }
}

/// kubeadm's flags for a token, the strongest last. Muster uses one token for both steps of a join.
pub(super) const TOKEN_FLAGS: [&str; 3] = ["discovery-token", "token", "tls-bootstrap-token"];

/// `--version` is the program's own.
fn keys() -> impl Iterator<Item = &'static Key> {
    Key::all().filter(|key| key.name != "version")
}

/// Prefixed, so that it meets no argument of the command that the flags are part of.
fn id(name: &str) -> String {
    format!("setting-{name}")
}

fn path(text: &str) -> String {
    if text == "-" { "/dev/stdin" } else { text }.to_owned()
}

fn flag(name: &'static str) -> Arg {
    Arg::new(id(name)).long(name).help_heading("Settings")
}

fn argument(key: &'static Key) -> Arg {
    let aliases = key.aliases.iter().filter(|alias| !TOKEN_FLAGS.contains(alias));
    let arg = flag(key.name).aliases(aliases).help(key.help).action(ArgAction::Append);
    let arg = arg.short_aliases(key.short).hide_short_help(!key.is_common);
    match key.shape {
        Shape::Switch => switch(arg),
        Shape::Choice(words) => arg.value_name(words.join("|")),
        Shape::Tree | Shape::Roles => arg.value_name("MAP"),
        _ if key.is_path => arg.value_name("FILE"),
        // clap would quote a secret that starts with a dash, as an unknown flag.
        _ => arg.value_name("VALUE").allow_hyphen_values(key.is_secret || key.name.ends_with("-args")),
    }
}

fn token_argument(name: &'static str) -> Arg {
    flag(name).action(ArgAction::Append).hide(true).allow_hyphen_values(true)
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
        // clap's own --help is the long form.
        let help = |name, action| Arg::new(id(name)).long(name).action(action);
        command
            .disable_help_flag(true)
            .arg(help("help", ArgAction::HelpShort).short('h').help("Print help, with the common settings"))
            .arg(help("help-all", ArgAction::HelpLong).help("Print help, with every setting"))
            .arg(config.help("A file of settings, over all sources but flags"))
            .args(keys().map(argument))
            .args(TOKEN_FLAGS.into_iter().filter(|name| *name != "token").map(token_argument))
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
        let texts = |name| matches.get_many::<String>(&id(name)).into_iter().flatten();
        let mut add =
            |key, text, flag| self.given.extend(Word::new(key, text, &Origin::new(format!("--{flag}"))));
        for key in keys() {
            let names = if key.name == "token" { &TOKEN_FLAGS[..] } else { std::slice::from_ref(&key.name) };
            for text in names.iter().flat_map(|name| texts(*name)) {
                add(key.name, if key.names_a_file() { path(text) } else { text.clone() }, key.name);
            }
        }
        if matches.get_flag(&id("control-plane")) {
            add("type", "control-plane".to_owned(), "type");
        }
        for &(name, takes) in k3s::FLAGS {
            let config = match (takes, texts(name).next_back()) {
                (_, None) => continue,
                (Takes::Many, _) => serde_json::json!({name: Vec::from_iter(texts(name))}),
                (_, last) => serde_json::json!({name: last}),
            };
            add(k3s::KEY, yaml::escape(&config.to_string()), name);
        }
        self.config = texts("config").next().map(|text| path(text).into()).or(self.config.take());
        Ok(())
    }
}
