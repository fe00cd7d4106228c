//! What is unsafe about a file's quotas, given the servers that it names.

use std::time::Duration;

use cotenant_pools::{Error, Pool};
use cotenant_tenancy::config::Config;
use cotenant_tenancy::{ByteSize, KeyLayout, Namespace};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::servers::Servers;

/// For all pools together, since they are asked at once.
const PATIENCE: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub struct Findings {
    pub warnings: Vec<String>,
    /// The pools that did not answer, and why.
    pub unchecked: Vec<(String, Error)>,
}

/// Asks each shared pool for its `maxmemory`. To be called on a tokio runtime.
pub async fn check(config: &Config) -> Findings {
    let mut asking = JoinSet::new();
    for (name, settings) in config.pools.iter().filter(|(_, pool)| !pool.exclusive) {
        let pool = Pool::start(name, settings, "cotenant-check");
        asking.spawn(async move {
            let read = async {
                let mut servers = Servers::new(&pool, pool.layout().await?);
                servers.read(false).await.map(|()| servers)
            };
            let silent = |_| Err(Error::Unreachable("no answer in time".into()));
            (pool.name.clone(), timeout(PATIENCE, read).await.unwrap_or_else(silent))
        });
    }
    let mut answers = asking.join_all().await;
    answers.sort_by(|a, b| a.0.cmp(&b.0));
    let mut findings = Findings::default();
    for (name, answer) in answers {
        match answer {
            Ok(servers) => {
                findings.warnings.extend(of_room(config, &name, &servers));
                findings.warnings.extend(of_eviction(&name, &servers));
            }
            Err(error) => findings.unchecked.push((name, error)),
        }
    }
    findings
}

/// A server counts its replies against `maxmemory`, and nothing bounds a single one.
fn of_eviction(name: &str, servers: &Servers) -> Option<String> {
    let mut shards = servers.layout.primaries().zip(&servers.readings);
    let (server, _) = shards.find(|(_, reading)| reading.evicts && reading.maxmemory > 0)?;
    Some(format!(
        "pool `{name}` evicts on {server}, so one tenant's huge reply or script can cost others \
         their keys: set maxmemory-policy to noeviction there, and `when_full = \"evict\"` for caches"
    ))
}

fn of_room(config: &Config, name: &str, servers: &Servers) -> Option<String> {
    let shards = || servers.layout.primaries().zip(&servers.readings);
    if let Some((server, _)) = shards().find(|(_, reading)| reading.maxmemory == 0) {
        return Some(format!(
            "pool `{name}` has no maxmemory on {server}, so a tenant without `max_memory` can take \
             all of that machine's memory: set maxmemory there"
        ));
    }
    let mut sold = vec![0_u64; servers.readings.len()];
    for (id, tenant) in config.tenants.iter().filter(|(_, it)| it.pools.iter().any(|it| it == name))
    {
        // A tier's tenants are dealt evenly among its pools.
        let quota = tenant.max_memory.map_or(0, |size| size.0) / tenant.pools.len() as u64;
        let shards = sold.len() as u64;
        let home = match KeyLayout::on(&config.pools[name], tenant.placement) {
            KeyLayout::Pinned => Some(Namespace::new(id, tenant.naming, KeyLayout::Pinned)),
            _ => None,
        };
        match home.map(|namespace| servers.layout.owner(namespace.home_slot())) {
            Some(home) => sold[home] = sold[home].saturating_add(quota),
            None => sold.iter_mut().for_each(|sold| *sold = sold.saturating_add(quota / shards)),
        }
    }
    let ((server, reading), sold) =
        shards().zip(sold).find(|((_, it), sold)| *sold > it.maxmemory)?;
    Some(format!(
        "pool `{name}` is oversold: its tenants' `max_memory` adds up to {} on {server}, whose \
         maxmemory is {}. As it fills, the largest are refused before they reach their quotas",
        ByteSize(sold),
        ByteSize(reading.maxmemory),
    ))
}
