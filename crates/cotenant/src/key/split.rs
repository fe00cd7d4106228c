//! `key split`, `key merge` and `key list`. The first two can be interrupted and run again at any
//! time. They exit with 1 if the key does not end up as was asked.

use std::process::ExitCode;

use clap::Args;
use cotenant_gateway::{SplitKey, Started};
use cotenant_jobs::job::{Kind, Request, State};
use cotenant_jobs::keys::split::Survey;
use cotenant_tenancy::{TenantId, TimeSpan};
use serde::Deserialize;
use serde_json::json;

use super::{Common, start};
use crate::admin_client::AdminFlags;
use crate::job::{follow, row, verdict};
use crate::migrate::milliseconds;
use crate::output::{self, FormatFlag, human_bytes, inert};

#[derive(Args)]
pub struct List {
    tenant: TenantId,
    #[command(flatten)]
    output: FormatFlag,
    #[command(flatten)]
    admin: AdminFlags,
}

#[derive(Args)]
pub struct Merge {
    tenant: TenantId,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct Split {
    tenant: TenantId,
    /// How long to watch the traffic first, for uses that a split key cannot serve
    #[arg(long, value_name = "TIME", default_value = "10s")]
    watch: TimeSpan,
    /// Say how the key would be split, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Deserialize)]
struct Listing {
    splits: Vec<SplitKey>,
}

impl List {
    pub fn run(&self) -> anyhow::Result<ExitCode> {
        let path = ["tenants", self.tenant.as_str(), "splits"];
        let Listing { splits } = self.admin.client()?.get(&path, &[])?;
        let row = |it: &SplitKey| json!({ "db": it.db, "key": it.key, "type": it.kind, "buckets": it.buckets });
        output::print(self.output.format, splits.iter().map(row))?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Split {
    pub fn run(&self) -> anyhow::Result<ExitCode> {
        let request = self.common.request(Kind::Split, self.tenant.clone());
        let watch_ms = Some(milliseconds(self.watch));
        self.common.carry_out(&Request { watch_ms, dry_run: self.dry_run, ..request })
    }
}

impl Merge {
    pub fn run(&self) -> anyhow::Result<ExitCode> {
        self.common.carry_out(&self.common.request(Kind::Merge, self.tenant.clone()))
    }
}

impl Common {
    fn carry_out(&self, request: &Request) -> anyhow::Result<ExitCode> {
        let admin = self.admin.client()?;
        let Started { job, survey } = start(&admin, request)?;
        if let Some(Survey { kind, members, bytes, shape, notice, .. }) = &survey {
            let (name, size, buckets) = (kind.name(), human_bytes(*bytes as f64), shape.buckets);
            if *members > 0 {
                eprintln!("A {name} of {members} members and about {size}, for {buckets} buckets.");
            }
            notice.iter().for_each(|notice| eprintln!("note: {}", inert(notice)));
            if job.is_none() {
                let row =
                    json!({ "type": kind, "members": members, "bytes": bytes, "buckets": buckets });
                output::print(self.output.format, [row])?;
            }
        }
        let Some(job) = job else { return Ok(ExitCode::SUCCESS) };
        let job = if self.detach { job } else { follow(&admin, job)? };
        output::print(self.output.format, [row(&job)])?;
        Ok(if self.detach { ExitCode::SUCCESS } else { verdict(&job, State::Done) })
    }
}
