//! `tenant export` and `tenant import`. They ask a gateway where the tenant is, and then go to its
//! pool themselves, so that no gateway holds a big key in memory.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Args;
use cotenant_insight::sources::{Observer, Unit};
use cotenant_jobs::Keyspace;
use cotenant_jobs::migration::Whereabouts;
use cotenant_jobs::transfer::{self, Existing, Totals};
use cotenant_snapshot::files;
use cotenant_tenancy::config::Config;
use cotenant_tenancy::{ByteSize, TenantId};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::admin_client::AdminFlags;
use crate::analysis::progress::Progress;
use crate::confirm::confirm;
use crate::gateway::runtime;
use crate::migrate::PaceFlag;
use crate::output::{self, FormatFlag, inert};

#[derive(Args)]
struct Common {
    tenant: TenantId,
    /// The RDB file
    file: PathBuf,
    #[command(flatten)]
    pace: PaceFlag,
    #[command(flatten)]
    output: FormatFlag,
    #[command(flatten)]
    admin: AdminFlags,
}

impl Common {
    fn whereabouts(&self) -> anyhow::Result<Whereabouts> {
        self.admin.client()?.get(&["tenants", self.tenant.as_str(), "place"], &[])
    }

    /// To be called on a runtime.
    fn reach(&self) -> anyhow::Result<(Keyspace, Whereabouts)> {
        let path = self.admin.config.as_ref();
        let config = Config::load(path.context("give --config FILE, for the pool's password")?)?;
        let found = self.whereabouts()?;
        let pool = config.pools.get(&found.place.pool);
        let pool = pool.with_context(|| format!("the file has no pool {}", found.place.pool))?;
        Ok((found.reach(&self.tenant, pool)?.at_pace(self.pace.pace), found))
    }

    fn require_unmoved(&self, before: &Whereabouts) -> anyhow::Result<()> {
        let now = self.whereabouts().context("the tenant may have moved meanwhile")?;
        let is_same = (&now.place, now.databases) == (&before.place, before.databases);
        ensure!(is_same, "the tenant has moved or swapped databases meanwhile: run this again");
        Ok(())
    }

    fn print(&self, Totals { keys, bytes, libraries }: Totals) -> anyhow::Result<()> {
        let (tenant, file) = (&self.tenant, self.file.to_string_lossy());
        let row = json!({
            "tenant": tenant, "file": file, "keys": keys, "bytes": bytes, "libraries": libraries,
        });
        Ok(output::print(self.output.format, [row])?)
    }
}

#[derive(Args)]
pub struct Export {
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    common: Common,
}

impl Export {
    pub fn run(&self) -> anyhow::Result<()> {
        let (common, path) = (&self.common, &self.common.file);
        let name = path.display();
        ensure!(path != Path::new("-"), "give a file: its header is written last");
        ensure!(!path.exists() || path.is_file(), "{name} is not a regular file");
        ensure!(self.force || !path.exists(), "{name} exists: give --force to replace it");
        let directory = path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
        let partial = NamedTempFile::new_in(directory).map_err(|error| {
            anyhow::anyhow!("cannot write in {}: {}", directory.display(), error.kind())
        })?;
        let exported = runtime()?.block_on(async {
            let ((mut source, before), mut bar) = (common.reach()?, Progress::default());
            bar.begin(common.tenant.as_str(), Unit::Bytes, None);
            let progress = |totals: Totals| bar.progress(totals.bytes);
            let exported = transfer::export(&mut source, partial.reopen()?, progress).await?;
            common.require_unmoved(&before).map(|()| exported)
        })?;
        partial.persist(path).with_context(|| format!("cannot write {name}"))?;
        let servers = match exported.rdb_version {
            ..=9 => "Redis 6.2 and later, and Valkey",
            10 | 11 => "Redis 7.0 and later, and Valkey",
            12 => "Redis 7.4 and later, since it has hashes whose fields expire",
            _ => "the source's version of Redis and later ones",
        };
        eprintln!("{name} is for {servers}.");
        for key in &exported.streams_for_later_servers {
            eprintln!(
                "warning: Redis 7 would misread the stream {}, for a field's length",
                inert(key)
            );
        }
        common.print(exported.totals)
    }
}

#[derive(Args)]
pub struct Import {
    /// Erase the tenant's keys and functions first
    #[arg(long, conflicts_with = "merge")]
    replace: bool,
    /// Add to the tenant's keys, replacing those of the same names
    #[arg(long)]
    merge: bool,
    /// Do not ask before erasing data
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    common: Common,
}

impl Import {
    pub fn run(&self) -> anyhow::Result<()> {
        let common = &self.common;
        let existing = match (self.replace, self.merge) {
            (true, _) => Existing::Erase,
            (_, true) => Existing::Merge,
            _ => Existing::Refuse,
        };
        let totals = runtime()?.block_on(async {
            let (mut target, before) = common.reach()?;
            let quota = before.max_memory_bytes.map(ByteSize);
            let import =
                transfer::Import::check(&mut target, self.open()?, existing, quota).await?;
            let (totals, mut bar) = (import.totals, Progress::default());
            if self.replace {
                confirm(&format!("erase all data of tenant {}", common.tenant), self.yes)?;
            }
            common.require_unmoved(&before)?;
            bar.begin(common.tenant.as_str(), Unit::Keys, Some(totals.keys));
            let done = import.run(self.open()?, |keys| bar.progress(keys)).await;
            done.context("only a part has been imported: run it again with --merge or --replace")?;
            common.require_unmoved(&before).map(|()| totals)
        })?;
        common.print(totals)
    }

    fn open(&self) -> anyhow::Result<Box<dyn Read>> {
        let path = &self.common.file;
        let opened = (|| {
            ensure!(
                path.is_dir() || path.metadata()?.is_file(),
                "it is read twice, so it must be a file"
            );
            let found = files::locate(path)?;
            ensure!(
                found.later_bytes == 0,
                "the AOF has commands after its base: run BGSAVE instead"
            );
            Ok(files::decompressed(found.file)?)
        })();
        opened.with_context(|| format!("cannot read {}", path.display()))
    }
}
