//! `job` and its subcommands.

mod follow;

use std::process::ExitCode;

use clap::{Args, Subcommand};
use cotenant_jobs::Pace;
use cotenant_jobs::job::{State, Status};
use cotenant_tenancy::TenantId;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::admin_client::AdminFlags;
use crate::migrate::parse_pace;
use crate::output::{self, FormatFlag};
pub use follow::{follow, verdict};

#[derive(Subcommand)]
pub enum Command {
    /// Show the splits, merges, purges and moves of all gateways, newest first
    List(List),
    /// Show what has happened to a job, and when
    History(One),
    /// Stop a job where it is
    Pause(One),
    /// Let a job go on, or change its pace
    Resume(Resume),
    /// Call a job off, and return once what it has begun is undone
    Cancel(One),
}

#[derive(Args)]
pub struct List {
    /// Only this tenant's
    tenant: Option<TenantId>,
    #[command(flatten)]
    output: FormatFlag,
    #[command(flatten)]
    admin: AdminFlags,
}

#[derive(Args)]
pub struct One {
    /// The job's id, from `job list`
    id: String,
    #[command(flatten)]
    output: FormatFlag,
    #[command(flatten)]
    admin: AdminFlags,
}

#[derive(Args)]
pub struct Resume {
    #[command(flatten)]
    job: One,
    /// The percentage of a server's time that it may take from now on
    #[arg(long, value_name = "PERCENT", value_parser = parse_pace)]
    pace: Option<Pace>,
}

#[derive(Deserialize)]
struct Listing {
    jobs: Vec<Status>,
}

pub fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::List(List { tenant, output, admin }) => {
            let only = Vec::from_iter(tenant.iter().map(|id| ("tenant", id.as_str())));
            let Listing { jobs } = admin.client()?.get(&["jobs"], &only)?;
            output::print(output.format, jobs.iter().map(row))?;
        }
        Command::History(One { id, output, admin }) => {
            let Status { history, .. } = admin.client()?.get(&["jobs", &id], &[])?;
            output::print(output.format, history.iter().map(|happening| json!(happening)))?;
        }
        Command::Pause(job) => return job.order("pause", None),
        Command::Resume(Resume { job, pace }) => return job.order("resume", pace),
        Command::Cancel(job) => return job.order("cancel", None),
    }
    Ok(ExitCode::SUCCESS)
}

impl One {
    fn order(&self, order: &str, pace: Option<Pace>) -> anyhow::Result<ExitCode> {
        let (admin, body) = (self.admin.client()?, json!({ "pace": pace }));
        let mut job: Status = admin.call("POST", &["jobs", &self.id, order], &[], Some(&body))?;
        let mut code = ExitCode::SUCCESS;
        if order == "cancel" {
            job = follow(&admin, job)?;
            code = verdict(&job, State::Cancelled);
        }
        output::print(self.output.format, [row(&job)])?;
        Ok(code)
    }
}

pub fn row(job: &Status) -> Value {
    json!({
        "id": job.id, "kind": job.kind, "tenant": job.tenant, "db": job.db, "key": job.key,
        "state": job.state, "phase": job.phase, "done": job.done, "total": job.total,
        "started": job.started, "error": job.error,
    })
}
