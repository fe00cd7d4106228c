//! `key` and its subcommands.

mod purge;
mod server;

use std::process::ExitCode;

use clap::Subcommand;

#[derive(Subcommand)]
pub enum Command {
    /// Remove a key, the keys that match a pattern, or a key's old members, in paced steps
    Purge(purge::Purge),
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Purge(flags) => flags.run().map(|()| ExitCode::SUCCESS),
    }
}
