//! `key purge`: a job of the gateways for a tenant, and this process's own work for a server.

use std::process::ExitCode;

use anyhow::{Context, anyhow, bail, ensure};
use clap::{ArgGroup, Args, ValueEnum};
use cotenant_insight::sources::{Observer, Unit};
use cotenant_jobs::job::{self, Kind, Request, State};
use cotenant_jobs::keys::Oldest;
use serde_json::json;

use super::{Common, server, start};
use crate::analysis::progress::Progress;
use crate::confirm::confirm;
use crate::gateway::runtime;
use crate::job::{follow, row};
use crate::output::{self, inert};

#[derive(Clone, Copy, ValueEnum)]
enum End {
    Head,
    Tail,
}

#[derive(Args)]
#[command(group(ArgGroup::new("what").args(["pattern", "keep", "before", "members"])))]
pub struct Purge {
    /// A tenant, or the URL of a server or cluster that has no gateway
    #[arg(value_name = "TENANT|URL")]
    place: String,
    /// Take KEY as a pattern, and remove every key that matches
    #[arg(long)]
    pattern: bool,
    /// Trim to the highest scores, the latest entries of a stream, or a list's newest elements
    #[arg(long, value_name = "COUNT")]
    keep: Option<u64>,
    /// With --keep, the end of a list that is cut: head if it grows by RPUSH, tail if by LPUSH
    #[arg(long, value_enum, ignore_case = true, requires = "keep")]
    oldest: Option<End>,
    /// Trim the members with lower scores, or the entries with lower ids
    #[arg(long, value_name = "SCORE|ID", allow_hyphen_values = true)]
    before: Option<String>,
    /// Trim the fields or members whose names match
    #[arg(long, value_name = "PATTERN")]
    members: Option<String>,
    /// Keys or members in one step [default: 500]
    #[arg(long, value_name = "COUNT")]
    step: Option<u64>,
    /// Count what would go, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before erasing data
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    common: Common,
}

impl Purge {
    pub fn run(&self) -> anyhow::Result<ExitCode> {
        let (name, format) = (self.common.key.to_string_lossy(), self.common.output.format);
        let is_trim = self.keep.is_some() || self.before.is_some() || self.members.is_some();
        let unit = if is_trim { "members" } else { "keys" };
        ensure!(!(self.common.detach && self.is_on_server()), "--detach needs a gateway");
        let mut count = None;
        if self.dry_run || !self.yes {
            let found = self.pass(true)?;
            found.examples.iter().for_each(|name| eprintln!("matches: {}", inert(name)));
            if self.dry_run || found.done == 0 {
                count = Some(found.done);
            } else {
                let unit = if found.done == 1 { &unit[..unit.len() - 1] } else { unit };
                confirm(&format!("erase {} {unit} ({})", found.done, inert(&name)), false)?;
            }
        }
        if count.is_none() && self.common.detach {
            let started = start(&self.common.admin.client()?, &self.request(false)?)?;
            output::print(format, started.job.iter().map(row))?;
            return Ok(ExitCode::SUCCESS);
        }
        let count = count.map_or_else(|| self.pass(false).map(|erased| erased.done), Ok)?;
        if count == 0 && !is_trim && !self.pattern && name.contains(['*', '?', '[']) {
            eprintln!("No key has that name. To take it as a pattern, give --pattern.");
        }
        let row =
            json!({ "key": name, "db": self.common.db, unit: count, "erased": !self.dry_run });
        output::print(format, [row])?;
        Ok(ExitCode::SUCCESS)
    }

    fn is_on_server(&self) -> bool {
        self.place.contains("://")
    }

    fn request(&self, dry_run: bool) -> anyhow::Result<Request> {
        let tenant = if self.is_on_server() { "server" } else { &self.place };
        let Ok(tenant) = tenant.parse() else {
            bail!("give a tenant's id, or a URL such as redis://host:6379");
        };
        Ok(Request {
            dry_run,
            pattern: self.pattern,
            keep: self.keep,
            oldest: self
                .oldest
                .map(|end| if let End::Head = end { Oldest::Head } else { Oldest::Tail }),
            before: self.before.clone(),
            members: self.members.clone(),
            step: self.step,
            ..self.common.request(Kind::Purge, tenant)
        })
    }

    fn pass(&self, is_dry_run: bool) -> anyhow::Result<job::Progress> {
        let request = self.request(is_dry_run)?;
        let purge = request.purge(request.check().map_err(|why| anyhow!(why))?);
        if self.is_on_server() {
            return runtime()?.block_on(async {
                let keyspace = server::reach(&self.place, self.common.db).await?;
                let mut keyspace =
                    keyspace.at_pace(request.pace.unwrap_or_default()).minding_latency();
                let mut bar = Progress::default();
                bar.begin("purging", Unit::Keys, None);
                Ok(purge.run(&mut keyspace, |progress| bar.progress(progress.done)).await?)
            });
        }
        let admin = self.common.admin.client()?;
        let job = follow(&admin, start(&admin, &request)?.job.context("no job has begun")?)?;
        match (job.state, job.error) {
            (State::Done, _) => {}
            (State::Failed, Some(why)) => bail!("{}", inert(&why)),
            (state, _) => {
                bail!("job {} is {}, after {} {}", job.id, state.name(), job.done, job.unit)
            }
        }
        Ok(job::Progress { done: job.done, examples: job.examples, ..Default::default() })
    }
}
