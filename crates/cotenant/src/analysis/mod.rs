//! The commands that analyse snapshots and live servers. None needs a gateway.

mod charts;
mod diff;
mod doctor;
mod flags;
mod gate;
mod html;
mod keys;
pub mod progress;
mod prose;
mod scan;
mod sections;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use clap::Subcommand;
use cotenant_insight::Error;

use crate::output::inert;

#[derive(Subcommand)]
pub enum Command {
    /// Report on the keys of snapshots or live servers: who and what takes the memory
    Scan(scan::Args),
    /// Show what grew between two snapshots or saved reports
    Diff(diff::Args),
    /// Hold a scan against budgets, and exit with 1 if one is exceeded
    Gate(gate::Args),
    /// Examine live servers, read-only, and print each problem with its fix
    Doctor(doctor::Args),
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    let result = match command {
        Command::Scan(args) => scan::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Gate(args) => gate::run(args),
        Command::Doctor(args) => doctor::run(args),
    };
    result.map_err(|error| match error.downcast::<Error>() {
        Ok(Error::Output(error)) => error.into(),
        // It may quote a server, or a file.
        Ok(error) => anyhow::anyhow!("{}", inert(&error.to_string())),
        Err(other) => other,
    })
}

/// The status of a command whose status is its result. A closed pipe must not turn it into success.
fn verdict(printed: io::Result<()>, has_failed: bool) -> anyhow::Result<ExitCode> {
    match printed {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::from(u8::from(has_failed))),
    }
}
