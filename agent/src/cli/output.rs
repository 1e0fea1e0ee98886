//! Printing. A reader that has gone away, as in `| head`, is no error.

use std::io::Write;
use std::time::Duration;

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

/// Reads `90s`, `5m` or bare seconds; 0 is no limit.
pub fn time_limit(text: &str) -> Result<Duration, String> {
    let limit = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    let limit = limit.map_err(|_| "write a time such as 90s or 5m, or 0 for no limit".to_owned())?;
    Ok(if limit.is_zero() { Duration::MAX } else { limit })
}
