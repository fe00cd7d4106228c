//! `state export`, `import` and `place`, which go straight to the pools.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::Subcommand;
use cotenant_pools::state::{Backup, Candidates, Place, Placer, Store};
use cotenant_pools::{Fleet, Pool};
use cotenant_tenancy::TenantId;
use cotenant_tenancy::config::Config;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::ConfigFlag;
use crate::admin_client::AdminFlags;
use crate::confirm::confirm;

#[derive(Subcommand)]
pub enum Command {
    /// Print the state as JSON: placements and jobs, but no tenant's data
    Export(ConfigFlag),
    /// Restore an export. Records that are newer than its own stay as they are
    Import {
        /// What `state export` printed [default: standard input]
        file: Option<PathBuf>,
        #[command(flatten)]
        config: ConfigFlag,
    },
    /// Record where a tenant's data is, when the records disagree or its pool is lost. No data moves
    Place {
        tenant: TenantId,
        /// The pool. Placement and naming are taken from the file
        #[arg(long)]
        pool: String,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
        #[command(flatten)]
        config: ConfigFlag,
    },
}

struct State {
    config: Config,
    pools: BTreeMap<String, Arc<Pool>>,
    store: Arc<Store>,
    placer: Arc<Placer>,
}

impl State {
    fn open(file: &ConfigFlag) -> Result<Self> {
        let config = Config::load(&file.config)?;
        let store = Store::open(Fleet::new("cli", Handle::current()), config.state.dir.clone())?;
        let placer = Placer::new(store.clone());
        let start = |(name, settings): (String, _)| {
            (name.clone(), Pool::start(&name, &settings, "cotenant-cli"))
        };
        let pools = placer.pools_of(&config).into_iter().map(start).collect();
        store.configure(Candidates::of(&config, &pools, false));
        Ok(Self { config, pools, store, placer })
    }
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Export(config) => export(&State::open(&config)?.store).await,
        Command::Import { file, config } => {
            let backup = read_backup(file.filter(|file| file.as_os_str() != "-"))?;
            let count = backup.count();
            let newer = State::open(&config)?.store.import(backup).await?;
            Ok(writeln!(
                io::stdout(),
                "restored {newer} of {count} records; the rest were up to date"
            )?)
        }
        Command::Place { tenant, pool, yes, config } => {
            let state = State::open(&config)?;
            match state.config.tenants.contains_key(&tenant) {
                true => place(state, &tenant, &pool, yes).await,
                false => place_added(config, &tenant, &pool, yes),
            }
        }
    }
}

async fn export(store: &Store) -> Result<()> {
    match store.refresh().await {
        Err(error) if store.generation() == 0 => bail!("{error}, and there is no local copy"),
        Err(error) => eprintln!("warning: {error}; this is the local copy"),
        Ok(()) => {}
    }
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&store.export())?)?)
}

fn read_backup(file: Option<PathBuf>) -> Result<Backup> {
    let name = file.as_ref().map_or("standard input".into(), |file| file.display().to_string());
    let mut bytes = Vec::new();
    let read = match &file {
        Some(file) => std::fs::File::open(file).and_then(|mut file| file.read_to_end(&mut bytes)),
        None => io::stdin().read_to_end(&mut bytes),
    };
    read.and_then(|_| Backup::parse(&bytes)).with_context(|| format!("cannot import {name}"))
}

/// Only a gateway knows the settings of a tenant that the API has added.
fn place_added(file: ConfigFlag, tenant: &TenantId, pool: &str, is_confirmed: bool) -> Result<()> {
    let flags =
        AdminFlags { config: Some(file.config), admin: None, token_file: None, admin_ca: None };
    let asked = flags
        .client()
        .and_then(|client| client.get::<Value>(&["tenants", tenant.as_str()], &[]).map(|_| client));
    let client = asked.context("the file has no such tenant, so a gateway was asked")?;
    confirm(&format!("hide any data of `{tenant}` that is not on pool `{pool}`"), is_confirmed)?;
    let reply = client.change(
        "PUT",
        &["tenants", tenant.as_str(), "place"],
        &[],
        Some(&json!({ "pool": pool })),
    )?;
    Ok(writeln!(io::stdout(), "`{tenant}` is on pool `{pool}`, with epoch {}", reply["epoch"])?)
}

async fn place(state: State, tenant: &TenantId, pool: &str, is_confirmed: bool) -> Result<()> {
    let State { config, pools, store, placer } = state;
    let settings = &config.tenants[tenant];
    let servers = &pools.get(pool).context("the file has no such pool")?.settings;
    store.refresh().await?;
    let is_there = |id: &&TenantId| placer.place_of(id.as_str()).is_some_and(|it| it.pool == pool);
    let neighbour = config.tenants.keys().filter(|id| *id != tenant).find(is_there);
    if let Some(other) = neighbour.filter(|_| placer.pools_of(&config)[pool].exclusive) {
        bail!("pool `{pool}` is exclusive, and holds `{other}`");
    }
    let place =
        Place::on(pool, if neighbour.is_some() { servers } else { &config.pools[pool] }, settings);
    confirm(&format!("hide any data of `{tenant}` that is not on {place}"), is_confirmed)?;
    placer.configure(&config, pools);
    let epoch = placer.overrule(tenant, &place).await?;
    Ok(writeln!(io::stdout(), "`{tenant}` is on {place}, with epoch {epoch}")?)
}
