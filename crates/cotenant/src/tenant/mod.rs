//! `tenant` and its subcommands.

mod life_cycle;
mod transfer;
mod view;

use std::process::ExitCode;

use clap::Subcommand;

#[derive(Subcommand)]
pub enum Command {
    /// Add a tenant, and print its URL
    Add(life_cycle::Add),
    /// List tenants
    List(view::List),
    /// Show a tenant's settings, and where each comes from
    Show(life_cycle::Target),
    /// Change a tenant's limits, or its tier
    Set(life_cycle::Set),
    /// Give a tenant a new password, and print its URL
    Rotate(life_cycle::Rotate),
    /// End a tenant's old or read-only passwords, and their connections
    Revoke(life_cycle::Revoke),
    /// Close a tenant's connections and refuse its logins. Its data stays
    Suspend(life_cycle::Target),
    /// End a suspension
    Resume(life_cycle::Target),
    /// Remove a tenant, and erase its data
    Remove(life_cycle::Remove),
    /// Write a tenant's data to an RDB file that a plain Redis loads
    Export(transfer::Export),
    /// Load an RDB file into a tenant
    Import(transfer::Import),
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Add(flags) => flags.run()?,
        Command::List(flags) => flags.run()?,
        Command::Show(target) => view::show(&target)?,
        Command::Set(flags) => flags.run()?,
        Command::Rotate(flags) => flags.run()?,
        Command::Revoke(flags) => flags.run()?,
        Command::Suspend(target) => target.change_and_show("POST", &["suspend"], None)?,
        Command::Resume(target) => target.change_and_show("POST", &["resume"], None)?,
        Command::Remove(flags) => flags.run()?,
        Command::Export(flags) => flags.run()?,
        Command::Import(flags) => flags.run()?,
    }
    Ok(ExitCode::SUCCESS)
}
