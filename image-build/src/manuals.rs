//! The agent's man pages and completions, made from its own command line.

use std::fs;
use std::path::Path;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use muster_agent::cli::Cli;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "muster-agent"),
    (Shell::Fish, "fish/vendor_completions.d", "muster-agent.fish"),
    (Shell::Zsh, "zsh/site-functions", "_muster-agent"),
];

pub fn write(share: &Path) -> Result<()> {
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(Cli::command(), pages)?;
    for (shell, folder, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "muster-agent", &mut script);
        fs::create_dir_all(share.join(folder))?;
        fs::write(share.join(folder).join(name), script)?;
    }
    Ok(())
}
