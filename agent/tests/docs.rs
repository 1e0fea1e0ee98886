//! The reference pages say what the code does.

use clap::CommandFactory;
use muster_agent::cli::Cli;
use muster_agent::model::Reason;

const COMMANDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/commands.md");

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
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(COMMANDS, &page).unwrap();
    }
    assert!(std::fs::read_to_string(COMMANDS).unwrap() == page, "run UPDATE_DOCS=1 cargo test --test docs");
}
