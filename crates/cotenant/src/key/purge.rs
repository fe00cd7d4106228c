//! `key purge`. It goes to the servers itself, so it needs no gateway, and can be run again.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, bail, ensure};
use clap::{ArgGroup, Args, ValueEnum};
use cotenant_insight::sources::{Observer, Unit};
use cotenant_jobs::Keyspace;
use cotenant_jobs::keys::{Oldest, Rule, Trim};
use cotenant_jobs::migration::Whereabouts;
use cotenant_tenancy::TenantId;
use cotenant_tenancy::config::Config;
use serde_json::json;

use crate::admin_client::AdminFlags;
use crate::analysis::progress::Progress;
use crate::confirm::confirm;
use crate::gateway::runtime;
use crate::migrate::PaceFlag;
use crate::output::{self, FormatFlag, inert};

/// How many names a dry run shows.
const EXAMPLES: u64 = 10;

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
    key: OsString,
    /// The database
    #[arg(long, short = 'n', default_value_t = 0, value_parser = clap::value_parser!(u8).range(..16))]
    db: u8,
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
    members: Option<OsString>,
    /// Keys or members in one step
    #[arg(long, value_name = "COUNT", default_value_t = 500, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    step: u64,
    /// Count what would go, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before erasing data
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    pace: PaceFlag,
    #[command(flatten)]
    output: FormatFlag,
    #[command(flatten)]
    admin: AdminFlags,
}

impl Purge {
    pub fn run(&self) -> anyhow::Result<()> {
        let (unit, name) =
            (if self.rule().is_some() { "members" } else { "keys" }, self.key.to_string_lossy());
        let count = runtime()?.block_on(async {
            let (keyspace, before) = self.reach().await?;
            let mut keyspace = keyspace.at_pace(self.pace.pace);
            if self.dry_run || !self.yes {
                let count = self.pass(&mut keyspace, true).await?;
                if self.dry_run || count == 0 {
                    return Ok(count);
                }
                let unit = if count == 1 { &unit[..unit.len() - 1] } else { unit };
                confirm(&format!("erase {count} {unit} ({})", inert(&name)), false)?;
                self.require_unmoved(before.as_ref())?;
            }
            let count = self.pass(&mut keyspace, false).await?;
            self.require_unmoved(before.as_ref()).map(|()| count)
        })?;
        let row = json!({ "key": name, "db": self.db, unit: count, "erased": !self.dry_run });
        Ok(output::print(self.output.format, [row])?)
    }

    fn rule(&self) -> Option<Rule> {
        let oldest =
            self.oldest.map(|end| if let End::Head = end { Oldest::Head } else { Oldest::Tail });
        (self.keep.map(|kept| Rule::Keep(kept, oldest)))
            .or(self.before.as_ref().map(|bound| Rule::Before(bound.trim().into())))
            .or(self.members.as_ref().map(|pattern| Rule::Matching(pattern.as_bytes().into())))
    }

    async fn pass(&self, keyspace: &mut Keyspace, is_dry_run: bool) -> anyhow::Result<u64> {
        let (key, mut bar) = ((self.db, self.key.as_bytes()), Progress::default());
        if let Some(rule) = self.rule() {
            let mut trim = Trim::of(keyspace, key, rule, self.step).await?;
            bar.begin("members", Unit::Keys, None);
            return Ok(trim.run(is_dry_run, |count| bar.progress(count)).await?);
        }
        if !self.pattern {
            let exists = keyspace.has_key(key.0, key.1).await?;
            if !exists && key.1.iter().any(|byte| b"*?[".contains(byte)) {
                eprintln!("No key has that name. To take it as a pattern, give --pattern.");
            }
            return Ok((exists && (is_dry_run || keyspace.purge_key(key.0, key.1).await?)).into());
        }
        let (mut count, mut examples) = (0, Vec::new());
        bar.begin("keys", Unit::Keys, None);
        let found = |name: &[u8]| {
            examples.extend((is_dry_run && count < EXAMPLES).then(|| name.to_vec()));
            count += 1;
            bar.progress(count);
        };
        keyspace.purge_matching(key, (self.step as usize, is_dry_run), found).await?;
        drop(bar);
        examples
            .iter()
            .for_each(|name| eprintln!("matches: {}", inert(&String::from_utf8_lossy(name))));
        Ok(count)
    }

    fn whereabouts(&self) -> anyhow::Result<Whereabouts> {
        self.admin.client()?.get(&["tenants", &self.place, "place"], &[])
    }

    async fn reach(&self) -> anyhow::Result<(Keyspace, Option<Whereabouts>)> {
        if self.place.contains("://") {
            return Ok((super::server::reach(&self.place, self.db).await?, None));
        }
        let Ok(tenant) = self.place.parse::<TenantId>() else {
            bail!("give a tenant's id, or a URL such as redis://host:6379");
        };
        let path = self.admin.config.as_ref();
        let config = Config::load(path.context("give --config FILE, for the pool's password")?)?;
        let found = self.whereabouts()?;
        let pool = config.pools.get(&found.place.pool);
        let pool = pool.with_context(|| format!("the file has no pool {}", found.place.pool))?;
        Ok((found.reach(&tenant, pool)?, Some(found)))
    }

    fn require_unmoved(&self, before: Option<&Whereabouts>) -> anyhow::Result<()> {
        let Some(before) = before else { return Ok(()) };
        let now = self.whereabouts().context("the tenant may have moved meanwhile")?;
        let is_same = (&now.place, now.databases) == (&before.place, before.databases);
        ensure!(is_same, "the tenant has moved or swapped databases meanwhile: run this again");
        Ok(())
    }
}
