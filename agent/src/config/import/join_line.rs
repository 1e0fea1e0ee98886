//! The line that kubeadm prints, alone or within all that `kubeadm init` says.

use super::Found;
use super::join_configuration::ONE_TOKEN;
use crate::config::flags::TOKEN_FLAGS;
use crate::config::key::{Key, Shape, quotable};
use crate::config::tree::Origin;

/// Flags that steer only kubeadm's own run, and whether each takes a value.
const LEFT_OUT: &[(&str, bool)] = &[
    ("add-dir-header", false),
    ("dry-run", false),
    ("log-file", true),
    ("log-file-max-size", true),
    ("one-output", false),
    ("rootfs", true),
    ("skip-headers", false),
    ("skip-log-headers", false),
    ("v", true),
    ("vmodule", true),
];

/// `None` if the text has no such line.
pub fn read(text: &str, source: &Origin) -> Option<Found> {
    let commands = commands(text);
    let is_for_workers =
        |(_, words): &&(usize, Vec<String>)| !words.iter().any(|word| word == "--control-plane");
    let mut for_workers = commands.iter().filter(is_for_workers);
    let (line, words) = for_workers.next().or(commands.first())?;
    let origin = Origin { line: Some(*line), ..source.clone() };
    let mut found = Found::default();
    if let Some((second, _)) = for_workers.find(|(_, other)| other != words) {
        found.faults.invalid.push(format!("{origin}: line {second} has another join command; keep one"));
    }
    let mut tokens = Vec::new();
    let mut words = words.iter().map(String::as_str).peekable();
    while let Some(word) = words.next() {
        let Some(flag) = word.strip_prefix("--").or_else(|| word.strip_prefix('-')) else {
            found.add("server", word, &origin);
            continue;
        };
        let (name, attached) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
        let mut value = || attached.or_else(|| words.next_if(|next| !next.starts_with('-')));
        let key = Key::all().find(|key| key.name == name || key.aliases.contains(&name));
        match (key, LEFT_OUT.iter().find(|(known, _)| *known == name)) {
            (Some(key), _) if key.shape == Shape::Switch => {
                found.add(key.name, attached.unwrap_or("true"), &origin)
            }
            _ if TOKEN_FLAGS.contains(&name) => tokens.push((name, value().unwrap_or_default())),
            (Some(key), _) => match value().unwrap_or_default() {
                path if key.name == "patches" && path.starts_with('~') => {
                    found.notes.push("Left out --patches, whose path must start with /.".to_owned())
                }
                text => found.add(key.name, text, &origin),
            },
            (_, Some((_, takes_value))) => {
                takes_value.then(value);
                found.notes.push(format!("Left out --{name}, which only kubeadm has a use for."));
            }
            _ if name == "control-plane" => found.add("type", name, &origin),
            _ if name == "skip-phases" => {
                value().unwrap_or_default().split(',').for_each(|phase| found.skip_phase(phase, &origin))
            }
            _ => {
                value();
                let fix = if name == "config" {
                    "import the file that it names"
                } else {
                    "kubeadm has no such flag; remove it"
                };
                found.faults.invalid.push(format!("{origin}: cannot import --{}; {fix}", quotable(name)));
            }
        }
    }
    tokens.sort_by_key(|(name, _)| TOKEN_FLAGS.iter().position(|flag| flag == name));
    found.notes.extend(tokens.iter().any(|(_, token)| *token != tokens[0].1).then(|| ONE_TOKEN.to_owned()));
    tokens.iter().for_each(|(_, token)| found.add("token", *token, &origin));
    Some(found)
}

/// Each join command's line number and arguments.
fn commands(text: &str) -> Vec<(usize, Vec<String>)> {
    let mut commands = Vec::new();
    let mut lines = text.lines().map(str::trim).enumerate().peekable();
    while let Some((index, first)) = lines.next() {
        let mut command = first.to_owned();
        // Pasting often loses the backslash, so a line that starts with a flag continues too.
        while let Some((_, next)) =
            lines.next_if(|(_, next)| command.ends_with('\\') || next.starts_with("--"))
        {
            command.truncate(command.trim_end_matches('\\').len());
            command.extend([" ", next]);
        }
        commands.extend(arguments(&command).map(|words| (index + 1, words)));
    }
    commands
}

fn arguments(command: &str) -> Option<Vec<String>> {
    // No value of kubeadm's holds a blank, so quotes, also those around the whole line, just go.
    let plain = command.replace("\\n", " ").replace("\\t", " ").replace(['"', '\'', '`', '\\'], "");
    let plain = plain.replace(';', " ;");
    let words: Vec<_> = plain.split_whitespace().collect();
    let is_program = |word: &str| word.ends_with("kubeadm") || word.ends_with("muster-agent");
    let start = words.windows(2).position(|pair| matches!(pair, [program, "join"] if is_program(program)))?;
    let is_argument = |word: &&&str| !word.starts_with(['&', '|', '>', '#', ';']) && !word.starts_with("2>");
    let arguments: Vec<_> =
        words.iter().skip(start + 2).take_while(is_argument).map(|word| (*word).to_owned()).collect();
    // Prose mentions the command too.
    arguments.iter().any(|word| word.starts_with("--")).then_some(arguments)
}
