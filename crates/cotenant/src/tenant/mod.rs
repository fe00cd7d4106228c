//! `tenant` and its subcommands.

mod transfer;

use std::process::ExitCode;

use clap::Subcommand;

#[derive(Subcommand)]
pub enum Command {
    /// Write a tenant's data to an RDB file that a plain Redis loads
    Export(transfer::Export),
    /// Load an RDB file into a tenant
    Import(transfer::Import),
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Export(flags) => flags.run()?,
        Command::Import(flags) => flags.run()?,
    }
    Ok(ExitCode::SUCCESS)
}
