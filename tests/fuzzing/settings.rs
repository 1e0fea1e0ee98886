//! The sources of the settings. Nothing here discovers or fetches.

use std::sync::LazyLock;

use clap::{Args, Command, FromArgMatches};
use muster_agent::config::import::Source;
use muster_agent::config::{self, Flags, Loaded, Loader};
use muster_agent::model::{Reason, Settings};
use serde_json::{Value, json};

use crate::sandbox::*;

const ETC: &str = "/etc/muster/config.yaml";

fn loader(sandbox: &Sandbox, flags: Flags) -> Loader {
    Loader::with_environment(sandbox.host.clone(), flags, [])
}

/// All that `config show` prints.
fn shown(loaded: &Loaded) -> String {
    let problem = loaded.settings.incomplete.as_ref().map(ToString::to_string).unwrap_or_default();
    let text = loaded.to_text() + &problem;
    assert_no_escape(&text);
    text + &loaded.to_json().to_string()
}

fn is_valid(settings: &Settings) -> bool {
    settings.incomplete.as_ref().is_none_or(|problem| problem.reason != Reason::InvalidConfig)
}

/// Complete settings hold only what the kubelet's files can carry.
fn assert_usable(settings: &Settings) {
    let settings = config::place(settings.clone(), Some(&address()));
    if settings.incomplete.is_some() {
        return;
    }
    settings.node_name.iter().for_each(|name| config::check_node_name(name).unwrap());
    let labels = settings.labels.iter().flat_map(|(key, value)| [key, value]);
    for word in labels.chain(settings.taints.iter().flat_map(|taint| [&taint.key, &taint.value])) {
        assert!(word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c)), "{word:?}");
    }
    for argument in &settings.kubelet_args {
        assert!(argument.chars().all(|c| c.is_ascii_graphic() && !"\"'`$\\".contains(c)), "{argument:?}");
    }
}

pub fn document(input: &[u8]) -> bool {
    if may_climb(input) {
        return false;
    }
    let sandbox = Sandbox::new();
    sandbox.put(ETC, input);
    let loaded = loader(&sandbox, Flags::default()).local_with_sources();
    let refusal = |fetched| config::validate(input, "input", fetched).err().map(|it| it.to_string());
    let output = shown(&loaded) + &[false, true].into_iter().filter_map(refusal).collect::<String>();
    if !documents(input).is_some_and(|all| shows_canary(&all)) {
        assert_no_secret(&output);
    }
    assert_usable(&loaded.settings);
    refusal(false).is_none()
}

/// A `key=value` a line, given as variables and as flags. Flags that were saved must read back alike.
pub fn flags(input: &[u8]) -> bool {
    static COMMAND: LazyLock<Command> = LazyLock::new(|| {
        let mut command = Flags::augment_args(Command::new("fuzz").no_binary_name(true));
        command.build();
        command
    });
    let Some(text) = str::from_utf8(input).ok().filter(|_| !may_climb(input)) else { return false };
    let pairs: Vec<_> = text.lines().filter_map(|line| line.split_once('=')).collect();
    let sandbox = Sandbox::new();
    let name = |key: &str| format!("MUSTER_{}", key.to_uppercase().replace('-', "_"));
    let variables = pairs.iter().map(|(key, value)| (name(key).into(), value.into()));
    let of_variables = Loader::with_environment(sandbox.host.clone(), Flags::default(), variables);
    assert_usable(&of_variables.local());

    let arguments = pairs.iter().map(|(key, value)| format!("--{key}={value}"));
    let Ok(matches) = COMMAND.clone().try_get_matches_from(arguments) else { return false };
    let first = loader(&sandbox, Flags::from_arg_matches(&matches).unwrap());
    let given = first.local_with_sources();
    let mut output = shown(&given);
    if given.settings.incomplete.is_none()
        && let Ok(notes) = first.save_flags()
    {
        output += &sandbox.host.read_value("/var/lib/muster/flags.json").unwrap_or_default();
        let again = loader(&sandbox, Flags::default()).local_with_sources();
        if !notes.iter().any(|note| note.contains("not saved")) {
            assert_eq!(again.settings.incomplete, None);
            assert_eq!(again.to_json()["settings"], given.to_json()["settings"]);
        }
    }
    // An escape in inline YAML can spell the canary.
    if !text.contains('\\') && !pairs.iter().any(|(key, value)| shows_canary(&json!({*key: value}))) {
        assert_no_secret(&output);
    }
    is_valid(&given.settings)
}

pub fn cmdline(input: &[u8]) -> bool {
    if may_climb(input) {
        return false;
    }
    let sandbox = Sandbox::new();
    sandbox.put("/proc/cmdline", input);
    let loaded = loader(&sandbox, Flags::default()).local_with_sources();
    let (output, line) = (shown(&loaded), String::from_utf8_lossy(input));
    let mut with_canary = line.split_ascii_whitespace().filter(|word| word.to_lowercase().contains(CANARY));
    if !line.contains(['"', '\\']) && with_canary.all(|word| word.starts_with("muster.token=")) {
        assert_no_secret(&output);
    }
    assert_usable(&loaded.settings);
    is_valid(&loaded.settings)
}

/// A line each: a role's pattern, a text with placeholders, and the files that those are filled from.
pub fn machine(input: &[u8]) -> bool {
    const FILES: [&str; 6] = [
        "/proc/sys/kernel/hostname",
        "/sys/class/dmi/id/product_serial",
        "/sys/class/dmi/id/product_uuid",
        "/run/cloud-init/instance-data.json",
        "/proc/net/route",
        "/sys/class/net/eth0/address",
    ];
    if may_climb(input) {
        return false;
    }
    let (sandbox, mut lines) = (Sandbox::new(), input.split(|byte| *byte == b'\n'));
    let [pattern, text] = [(); 2].map(|()| String::from_utf8_lossy(lines.next().unwrap_or_default()));
    FILES.iter().zip(lines).for_each(|(path, line)| sandbox.put(path, line));
    let roles = json!({
        "a": {"match": {"hostname": pattern}, "node-name": text, "labels": {"a": text}},
        "b": {"match": {"serial": pattern}, "kubelet-args": [format!("a={text}")]},
    });
    sandbox.put(ETC, json!({"roles": roles}).to_string());
    let settings = loader(&sandbox, Flags::default()).local();
    assert_usable(&settings);
    is_valid(&settings)
}

/// What is imported must be valid, in both forms of output.
pub fn import(input: &[u8]) -> bool {
    let source = config::import::import(input, "input");
    let is_imported = matches!(source, Ok(Source::Config(_)));
    match source {
        Ok(Source::Config(imported)) => {
            let yaml = imported.to_yaml();
            assert_eq!(config::validate(yaml.as_bytes(), "imported", false), Ok(()), "{yaml}");
            let user_data = documents(imported.to_cloud_config().as_bytes()).unwrap();
            assert_eq!(user_data[0]["write_files"][0]["content"], Value::from(yaml));
        }
        Ok(Source::Kubeconfig) => {}
        Err(problem) => assert_no_escape(&problem.to_string()),
    }
    is_imported
}
