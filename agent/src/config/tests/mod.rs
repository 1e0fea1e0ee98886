//! The module as the rest of the agent uses it, on a host whose root is a temporary directory.

mod bad_input;
mod changes;
mod distributions;
mod fetching;
mod importing;
mod importing_talos;
mod kubeadm_input;
mod layering;
mod roles;
mod saving;
mod spellings;

use clap::{Args, FromArgMatches};

use super::{Flags, Loader};
use crate::model::{NodeAddress, Reason, Settings, Token};
use crate::testing::TestHost;

const ETC: &str = "/etc/muster/config.yaml";
const BAKED: &str = "/usr/lib/muster/config.yaml";
const TOKEN: &str = "abcdef.0123456789abcdef";

fn pin() -> String {
    format!("sha256:{}", "ab".repeat(32))
}

fn address() -> NodeAddress {
    NodeAddress { ip: [10, 0, 1, 5].into(), interface: "eth0".to_owned() }
}

/// A host called w1, with one interface and the default route through it.
fn machine() -> TestHost {
    let test = TestHost::new();
    test.put("/proc/sys/kernel/hostname", "W1.example.net\n");
    test.put("/sys/class/net/eth0/address", "52:54:00:0a:bc:01\n");
    test.put("/proc/net/route", "eth0\t00000000\t0100000A\t0003\t0\t0\t100\t00000000\t0\n");
    test
}

/// `arguments` are flags, and variables in the form `NAME=value`.
fn loader(test: &TestHost, arguments: &[&str]) -> Loader {
    let is_variable = |word: &&str| word.starts_with("MUSTER_") || word.starts_with("CREDENTIALS_");
    let (variables, flags): (Vec<_>, Vec<_>) = arguments.iter().copied().partition(is_variable);
    let command = Flags::augment_args(clap::Command::new("test").no_binary_name(true));
    let flags = Flags::from_arg_matches(&command.try_get_matches_from(flags).unwrap()).unwrap();
    let variables = variables.iter().filter_map(|word| word.split_once('='));
    let variables = variables.map(|(name, value)| (name.into(), value.into()));
    let mut loader = Loader::with_environment(test.host.clone(), flags, variables);
    loader.machine.addresses = || Ok(vec![address()]);
    loader
}

fn of_file(content: impl AsRef<[u8]>) -> Settings {
    let test = machine();
    test.put(ETC, content);
    loader(&test, &[]).local()
}

#[track_caller]
fn complete(settings: Settings) -> Settings {
    assert_eq!(settings.incomplete, None);
    settings
}

/// The message of a problem that must have this reason.
#[track_caller]
fn problem(settings: Settings, reason: Reason) -> String {
    let problem = settings.incomplete.expect("the settings are complete");
    assert_eq!(problem.reason, reason, "{problem}");
    problem.message
}

fn token(settings: &Settings) -> Option<&str> {
    if let Token::Given(secret) = &settings.token { Some(secret.expose()) } else { None }
}

fn texts<T: ToString>(items: &[T]) -> Vec<String> {
    items.iter().map(T::to_string).collect()
}

fn labels(settings: &Settings) -> Vec<String> {
    settings.labels.iter().map(|(key, value)| format!("{key}={value}")).collect()
}
