//! `history`: what has happened to the node, and why.

use super::output::{Format, columns, json, to_stdout};
use super::{Failure, require_root};
use crate::host::Host;
use crate::model::{Entry, Problem, plain_text};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, short, value_enum, default_value_t)]
    output: Format,
}

pub fn run(host: &Host, args: &Args) -> Result<(), Failure> {
    require_root()?;
    let entries = host.history().map_err(Problem::from)?.entries;
    let line = |Entry { at, reason, message, .. }: &Entry| {
        format!("{at}\t{reason}\t{}", plain_text(message).replace('\n', "; "))
    };
    match args.output {
        Format::Json => json(&serde_json::json!({ "version": 1, "entries": entries })),
        Format::Text if entries.is_empty() => to_stdout("nothing has happened yet"),
        Format::Text => to_stdout(columns(entries.iter().map(line)).trim_end()),
    }
    Ok(())
}
