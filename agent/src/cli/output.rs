//! Printing. A reader that has gone away, as in `| head`, is no error.

use std::io::Write;

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

pub fn to_stdout(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

pub fn to_stderr(text: &str) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

pub fn json(value: &impl Serialize) {
    to_stdout(&serde_json::to_string_pretty(value).unwrap_or_default());
}

/// Aligns the cells, which tabs separate.
pub fn columns(lines: impl Iterator<Item = String>) -> String {
    let mut table = tabwriter::TabWriter::new(Vec::new());
    lines.for_each(|line| drop(writeln!(table, "{line}")));
    String::from_utf8_lossy(&table.into_inner().unwrap_or_default()).into_owned()
}
