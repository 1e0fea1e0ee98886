//! The reference pages say what the code does.

#![cfg(test)]

use clap::{Args, CommandFactory};
use muster_agent::cli::Cli;
use muster_agent::config::{self, Flags, ROWS, Row, Section};
use muster_agent::model::Reason;

const COMMANDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/commands.md");
const CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/config.md");

#[track_caller]
fn assert_current(path: &str, page: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "run UPDATE_DOCS=1 cargo test --test docs");
}

#[test]
fn every_reason_has_one_row_and_every_row_a_reason() {
    let rows = include_str!("../../docs/reasons.md")
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    let mut documented: Vec<_> = rows.filter(|name| name.starts_with(char::is_uppercase)).collect();
    let mut known: Vec<_> = Reason::ALL.iter().map(ToString::to_string).collect();
    documented.sort_unstable();
    known.sort_unstable();
    assert_eq!(documented, known);
}

/// A command's help without the settings' flags, which `config.md` has.
fn describe(command: &mut clap::Command, page: &mut String) {
    let help = command.render_help().to_string();
    let own: Vec<_> =
        help.split("\n\n").filter(|part| !part.starts_with("Settings:")).map(str::trim_end).collect();
    let settings = if help.contains("\nSettings:") {
        "\nIt also takes [the settings](config.md) as flags.\n"
    } else {
        ""
    };
    let name = command.get_bin_name().unwrap_or(command.get_name());
    *page += &format!("\n## {name}\n\n```\n{}\n```\n{settings}", own.join("\n\n"));
    command.get_subcommands_mut().filter(|sub| sub.get_name() != "help").for_each(|sub| describe(sub, page));
}

#[test]
fn the_command_reference_is_current() {
    let mut page =
        "# Commands\n\nMade from the agent's help by `UPDATE_DOCS=1 cargo test --test docs`.\n".to_owned();
    let mut command = Cli::command();
    command.build();
    describe(&mut command, &mut page);
    assert_current(COMMANDS, &page);
}

#[test]
fn the_help_of_join_fits_a_screen_and_names_the_full_one() {
    let help = |flag| {
        let shown = Cli::command().try_get_matches_from(["muster-agent", "join", flag]).unwrap_err();
        assert_eq!(shown.kind(), clap::error::ErrorKind::DisplayHelp, "{flag}");
        shown.to_string()
    };
    let short = help("--help");
    assert!(short.lines().count() <= 27, "{short}");
    assert!(short.contains("--token-file") && short.contains("--help-all") && short == help("-h"));
    let full = help("--help-all");
    for name in ROWS.iter().map(|row| row.key.name).filter(|name| *name != "version") {
        assert!(full.contains(&format!("--{name} ")) || full.contains(&format!("--{name}[")), "{name}");
    }
}

fn table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let line = |cells: &str| format!("| {cells} |\n").replace("|  |", "| |");
    let head = line(&headings.join(" | ")) + &"|---".repeat(headings.len()) + "|\n";
    rows.fold(head, |table, cells| table + &line(&cells.join(" | ")))
}

fn code(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

/// A section's keys. It has a column only if some row fills it.
fn key_table(is_wanted: fn(Section) -> bool) -> String {
    let cells = |row: &Row| {
        let only_for = match row.section {
            Section::Only(whom) => format!("{whom}{}", if row.key.in_roles { " *" } else { "" }),
            section => {
                let in_roles = section == Section::Node;
                assert_eq!(row.key.in_roles, in_roles, "{} is in the wrong section", row.key.name);
                String::new()
            }
        };
        [code([row.key.name]), only_for, row.value.to_owned(), row.default.to_owned()]
    };
    let rows: Vec<_> = ROWS.iter().filter(|row| is_wanted(row.section)).map(cells).collect();
    let columns = || (0..4).filter(|column| rows.iter().any(|cells| !cells[*column].is_empty()));
    let headings: Vec<_> = columns().map(|column| ["Key", "For", "Value", "Default"][column]).collect();
    table(&headings, rows.iter().map(|cells| columns().map(|column| cells[column].clone()).collect()))
}

fn alias_table() -> String {
    let command = Flags::augment_args(clap::Command::new("flags"));
    let aliased = ROWS.iter().filter_map(|Row { key, .. }| {
        let flag = command.get_arguments().find(|flag| flag.get_long() == Some(key.name))?;
        let short = flag.get_all_short_aliases().into_iter().flatten().map(|name| format!("-{name}"));
        let aliases = code(key.aliases.iter().map(|name| format!("--{name}")).chain(short));
        (!aliases.is_empty()).then(|| vec![aliases, code([key.name])])
    });
    // The other hidden flags are those of k3s. Some are there only to be refused with a reason.
    let hidden = command.get_arguments().filter(|flag| flag.is_hide_set()).filter_map(clap::Arg::get_long);
    let hidden = hidden.filter(|name| !ROWS.iter().any(|row| row.key.aliases.contains(name)));
    let is_taken =
        |name: &&str| config::validate(format!("k3s-config: {{{name}: x}}").as_bytes(), "", false).is_ok();
    let others = [
        vec![code(["--control-plane"]), code(["type: control-plane"])],
        vec![
            code(hidden.filter(is_taken).map(|name| format!("--{name}"))),
            "That key of `k3s-config`".into(),
        ],
    ];
    table(&["Alias", "Key"], aliased.chain(others))
}

/// The prose is written by hand; each table after a mark comes from `config/keys.rs`.
#[test]
fn the_config_reference_is_current() {
    let mut page = std::fs::read_to_string(CONFIG).unwrap();
    for (name, table) in [
        ("cluster", key_table(|section| section == Section::Cluster)),
        ("more", key_table(|section| section == Section::More)),
        ("node", key_table(|section| section == Section::Node)),
        ("distribution", key_table(|section| matches!(section, Section::Only(_)))),
        ("aliases", alias_table()),
    ] {
        let mark = format!("<!-- generated: {name} -->\n\n");
        let start = page.find(&mark).expect(&mark) + mark.len();
        let end = start + page[start..].find("\n\n").unwrap() + 1;
        page.replace_range(start..end, &table);
    }
    assert_current(CONFIG, &page);
}
