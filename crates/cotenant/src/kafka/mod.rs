//! `cotenant kafka`: flags and the configuration file in, pipelines and plans out.

mod batch;
mod dispatch;
mod lag;
mod metrics;
mod provision;
mod reader;
mod route;
mod setup;
mod tail;
pub mod watch;

use std::process::ExitCode;

use clap::{Args, Subcommand};

use crate::gateway::{logging, runtime};

#[derive(Args)]
#[group(id = "kafka")]
pub struct Flags {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Copy a mixed topic to a topic per tenant
    Route(route::Flags),
    /// Print one tenant's records
    Tail(tail::Flags),
    /// Give each tenant's records, in batches, to its handler
    Dispatch(dispatch::Flags),
    /// Write single-tenant batches, spread evenly over a shared topic
    Batch(batch::Flags),
    /// Show a group's backlog by tenant
    Lag(lag::Flags),
    /// Show what `apply` would change
    Plan(provision::Flags),
    /// Set up each tenant's topics, SCRAM user, ACLs and quotas
    Apply(provision::ApplyFlags),
}

pub fn run(Flags { command, logging }: Flags) -> anyhow::Result<ExitCode> {
    logging.install();
    let runtime = runtime()?;
    let result = runtime.block_on(async {
        match command {
            Command::Route(flags) => route::run(flags).await,
            Command::Tail(flags) => tail::run(flags).await,
            Command::Dispatch(flags) => dispatch::run(flags).await,
            Command::Batch(flags) => batch::run(flags).await,
            Command::Lag(flags) => lag::run(flags).await,
            Command::Plan(flags) => provision::plan(flags).await,
            Command::Apply(flags) => provision::apply(flags).await,
        }
    });
    // A write to a full pipe is not waited for.
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}
