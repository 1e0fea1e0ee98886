//! The line that kubeadm prints, alone or within all that `kubeadm init` says.

use super::Found;
use crate::config::key::{Key, Shape, quotable};
use crate::config::tree::Origin;

/// Flags that steer only kubeadm's own run, and whether each takes a value.
const LEFT_OUT: &[(&str, bool)] =
    &[("v", true), ("skip-phases", true), ("patches", true), ("dry-run", false)];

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
            (Some(key), _) => found.add(key.name, value().unwrap_or_default(), &origin),
            (_, Some((_, takes_value))) => {
                takes_value.then(value);
                found.notes.push(format!("Left out --{name}, which only kubeadm has a use for."));
            }
            _ if name == "control-plane" => found.add("type", name, &origin),
            _ => {
                value();
                found.faults.invalid.push(format!("{origin}: cannot import --{}; remove it", quotable(name)));
            }
        }
    }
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
