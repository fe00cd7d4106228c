//! Shell completions and man pages, from the definitions that `--help` prints.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::Subcommand;
use clap_complete::Shell;
use clap_mangen::Man;

#[derive(Subcommand)]
pub enum Command {
    /// Print a completion script for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
    /// Write a man page for each command
    Man {
        /// The folder to write them in, such as ~/.local/share/man/man1
        dir: PathBuf,
        /// The date to put on them
        #[arg(long, value_name = "YYYY-MM-DD")]
        date: Option<String>,
    },
}

pub fn run(command: Command, mut cli: clap::Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Completions { shell } => {
            // The generator panics if it cannot write, as to a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut cli, "cotenant", &mut script);
            io::stdout().write_all(&script)?;
        }
        Command::Man { dir, date } => {
            let mut cli = cli.disable_help_subcommand(true);
            cli.build();
            (fs::create_dir_all(&dir))
                .and_then(|()| write_pages(&cli, &dir, date.as_deref().unwrap_or_default()))
                .with_context(|| format!("cannot write to {}", dir.display()))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn write_pages(command: &clap::Command, dir: &Path, date: &str) -> io::Result<()> {
    let title = command.get_display_name().unwrap_or(command.get_name()).to_uppercase();
    let page = Man::new(command.clone()).title(title).date(date).manual("cotenant manual");
    page.source(concat!("cotenant ", env!("CARGO_PKG_VERSION"))).generate_to(dir)?;
    let mut shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    shown.try_for_each(|command| write_pages(command, dir, date))
}
