//! The arguments of `migrate`.

use clap::{ArgGroup, Args};
use cotenant_jobs::Pace;
use cotenant_jobs::migration::Options;
use cotenant_tenancy::{TenantId, TimeSpan};
use serde_json::{Value, json};

use crate::admin_client::AdminFlags;
use crate::output::FormatFlag;

#[derive(Args)]
#[command(group(ArgGroup::new("subject").args(["tenant", "advise", "drain"]).required(true)))]
#[command(group(ArgGroup::new("order").args(["cutover", "abort", "purge"]).conflicts_with_all(["move", "advise"])))]
#[command(group(ArgGroup::new("move").args(["to", "drain"]).multiple(true).conflicts_with("advise")))]
pub struct Flags {
    /// The tenant. With nothing else, show its latest move
    pub tenant: Option<TenantId>,
    /// The pool to move it to
    #[arg(long, value_name = "POOL")]
    pub to: Option<String>,
    /// Check the move and estimate it, and change nothing
    #[arg(long, requires = "move")]
    pub dry_run: bool,
    /// On a shared cluster [default: as it is]
    #[arg(long, value_parser = ["pinned", "spread"], ignore_case = true, requires = "to")]
    placement: Option<String>,
    /// How the application names its keys from the cutover on [default: as it is]
    #[arg(long, value_parser = ["transparent", "prefixed"], ignore_case = true, requires = "to")]
    naming: Option<String>,
    #[command(flatten)]
    pace: PaceFlag,
    /// The longest that requests may wait at the cutover [default: 500ms]
    #[arg(long, value_name = "TIME")]
    pub max_pause: Option<TimeSpan>,
    /// How long the old copy is kept [default: 24h]
    #[arg(long, value_name = "TIME", requires = "move")]
    grace: Option<TimeSpan>,
    /// Before the cutover, repeat reads on the target for so long, and stop if any differ
    #[arg(long, value_name = "TIME", requires = "move")]
    mirror: Option<TimeSpan>,
    /// Keep the target up to date, but wait for --cutover
    #[arg(long, requires = "move")]
    pub stop_before_cutover: bool,
    /// Erase keys and functions that the target already has in the tenant's place
    #[arg(long, requires = "move")]
    replace: bool,
    /// Do not stop for other clients of an exclusive source, unless they write the tenant's keys
    #[arg(long)]
    pub ignore_clients: bool,
    /// How long the target's replicas may take to get the copy [default: 1m]
    #[arg(long, value_name = "TIME", requires = "move")]
    replica_wait: Option<TimeSpan>,
    /// Return at once. The gateways carry on
    #[arg(long, conflicts_with = "drain")]
    pub detach: bool,
    /// Let a move that is waiting cut over
    #[arg(long)]
    pub cutover: bool,
    /// Stop a move, and erase what it has copied
    #[arg(long)]
    pub abort: bool,
    /// Erase the tenant's old copies now
    #[arg(long)]
    pub purge: bool,
    /// List the tenants with over 10% of a shared pool's memory or load
    #[arg(long)]
    pub advise: bool,
    /// Move every tenant off this pool, one after the other
    #[arg(long, value_name = "POOL")]
    pub drain: Option<String>,
    /// Do not ask before erasing data
    #[arg(long, short)]
    pub yes: bool,
    #[command(flatten)]
    pub output: FormatFlag,
    #[command(flatten)]
    pub admin: AdminFlags,
}

#[derive(Args, Clone, Copy)]
pub struct PaceFlag {
    /// The percentage of a server's time that it may take; 100 is unpaced
    #[arg(long, value_name = "PERCENT", default_value = "10", value_parser = parse_pace)]
    pub pace: Pace,
}

pub fn parse_pace(text: &str) -> Result<Pace, &'static str> {
    Pace::try_from(text.trim().trim_end_matches('%').parse().unwrap_or(0))
}

pub fn milliseconds(span: TimeSpan) -> u64 {
    span.0.as_millis() as u64
}

impl Flags {
    /// The body that asks for a move to this pool.
    pub fn request(&self, to: &str) -> Value {
        let usual = Options::default();
        let options = Options {
            pace: self.pace.pace,
            max_pause_ms: self.max_pause.map_or(usual.max_pause_ms, milliseconds),
            grace_ms: self.grace.map_or(usual.grace_ms, milliseconds),
            mirror_ms: self.mirror.map_or(usual.mirror_ms, milliseconds),
            stop_before_cutover: self.stop_before_cutover,
            replace: self.replace,
            ignore_clients: self.ignore_clients,
            replica_wait_ms: self.replica_wait.map_or(usual.replica_wait_ms, milliseconds),
        };
        json!({ "to": to, "placement": self.placement, "naming": self.naming, "options": options })
    }
}
