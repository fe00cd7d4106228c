//! The command line: arguments in, rendering out.

mod admin_client;
mod analysis;
mod confirm;
mod gateway;
mod job;
#[cfg(feature = "kafka")]
mod kafka;
mod key;
mod manual;
mod migrate;
mod output;
mod tenant;
mod top;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Many tenants on a few Redis or Valkey servers and Kafka topics, as if each had its own.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Gateway(gateway::Command),
    /// Act on one tenant
    #[command(subcommand)]
    Tenant(Box<tenant::Command>),
    /// Watch tenants over all gateways: who takes the servers' time, and with which key
    Top(Box<top::Flags>),
    /// Repair big keys while they are in use
    #[command(subcommand)]
    Key(Box<key::Command>),
    /// Follow, pause or cancel background work
    #[command(subcommand)]
    Job(Box<job::Command>),
    /// Move a tenant to another pool while it is in use
    Migrate(Box<migrate::Flags>),
    /// Many tenants on a shared Kafka topic
    #[cfg(feature = "kafka")]
    Kafka(Box<kafka::Flags>),
    #[command(flatten)]
    Analysis(analysis::Command),
    #[command(flatten)]
    Manual(manual::Command),
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Gateway(command) => gateway::run(command),
        Command::Tenant(command) => tenant::run(*command),
        Command::Top(flags) => top::run(*flags),
        Command::Key(command) => key::run(*command),
        Command::Job(command) => job::run(*command),
        Command::Migrate(flags) => migrate::run(&flags),
        #[cfg(feature = "kafka")]
        Command::Kafka(flags) => kafka::run(*flags),
        Command::Analysis(command) => analysis::run(command),
        Command::Manual(command) => manual::run(command, Cli::command()),
    }
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => {
            eprint!("{}", without_urls(error.render().to_string()));
            return ExitCode::from(2);
        }
        Err(help) => help.exit(),
    };
    match run(cli.command) {
        Ok(status) => status,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// A usage error quotes the misplaced argument, which may be a URL with a password.
fn without_urls(message: String) -> String {
    let args = std::env::args_os().map(|arg| arg.to_string_lossy().into_owned());
    args.fold(message, |message, arg| {
        match arg.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@')) {
            Some((login, _)) => message.replace(&format!("://{login}@"), "://***@"),
            None => message,
        }
    })
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
}
