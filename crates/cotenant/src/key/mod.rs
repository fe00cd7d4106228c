//! `key` and its subcommands.

mod purge;
mod server;
mod split;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::process::ExitCode;

use clap::{Args, Subcommand};
use cotenant_gateway::Started;
use cotenant_jobs::Pace;
use cotenant_jobs::job::{Kind, Request};
use cotenant_tenancy::TenantId;

use crate::admin_client::{AdminClient, AdminFlags};
use crate::migrate::parse_pace;
use crate::output::FormatFlag;

#[derive(Subcommand)]
pub enum Command {
    /// Spread a hash, set, sorted set or list over many buckets, under its one name
    Split(split::Split),
    /// Make a split key an ordinary one again
    Merge(split::Merge),
    /// Show a tenant's split keys
    List(split::List),
    /// Remove a key, the keys that match a pattern, or a key's old members, in paced steps
    Purge(purge::Purge),
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Split(flags) => flags.run(),
        Command::Merge(flags) => flags.run(),
        Command::List(flags) => flags.run(),
        Command::Purge(flags) => flags.run(),
    }
}

/// What every job on a key takes.
#[derive(Args)]
struct Common {
    key: OsString,
    /// The database
    #[arg(long, short = 'n', default_value_t = 0, value_parser = clap::value_parser!(u8).range(..16))]
    db: u8,
    /// The percentage of a server's time that it may take; 100 is unpaced [default: 10]
    #[arg(long, value_name = "PERCENT", value_parser = parse_pace)]
    pace: Option<Pace>,
    /// Return at once, and leave the job to the gateways
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    output: FormatFlag,
    #[command(flatten)]
    admin: AdminFlags,
}

impl Common {
    fn request(&self, kind: Kind, tenant: TenantId) -> Request {
        Request { pace: self.pace, ..Request::new(kind, tenant, (self.db, self.key.as_bytes())) }
    }
}

fn start(admin: &AdminClient, request: &Request) -> anyhow::Result<Started> {
    admin.call("POST", &["jobs"], &[], Some(&serde_json::to_value(request)?))
}
