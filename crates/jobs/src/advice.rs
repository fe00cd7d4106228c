//! Which tenants have outgrown their shared pool, and where tenants should go.

use cotenant_pools::Pool;
use cotenant_resp::{Commands, Frames};
use cotenant_tenancy::config;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::info::Info;

/// The part of a pool above which a tenant is better off elsewhere.
const LARGE_SHARE: f64 = 0.1;
/// Below these, a share of a pool that is nearly idle or empty means nothing.
const LEAST_BYTES: u64 = 1 << 20;
const LEAST_LOAD: f64 = 0.001;
/// What a tenant takes of a pool, for each byte of its keys.
const OVERHEAD: f64 = 1.25;

/// How much of a `maxmemory` moves may fill. Beyond it, a shared pool holds its tenants back.
pub(crate) fn usable_bytes(maxmemory: u64, is_exclusive: bool) -> u64 {
    if is_exclusive { maxmemory } else { (maxmemory as f64 * cotenant_pools::PRESSURE) as u64 }
}

#[derive(Clone, Debug)]
pub struct PoolUse {
    pub name: String,
    pub is_exclusive: bool,
    pub is_up: bool,
    /// Its servers' `maxmemory`, if they have one.
    pub capacity_bytes: Option<u64>,
    pub used_bytes: u64,
}

impl PoolUse {
    pub async fn read(name: &str, settings: &config::Pool) -> Self {
        let infos = memory_of(Pool::start(name, settings, "cotenant-check").client()).await;
        let all = |field| infos.iter().flatten().map(move |info| info.number(field));
        Self {
            name: name.into(),
            is_exclusive: settings.exclusive,
            is_up: infos.is_ok(),
            capacity_bytes: (all("maxmemory").min() > Some(0)).then(|| all("maxmemory").sum()),
            used_bytes: all("used_memory").sum(),
        }
    }
}

async fn memory_of(mut client: cotenant_pools::Client) -> Result<Vec<Info>> {
    let mut infos = Vec::new();
    for at in client.pool.layout().await?.primaries() {
        let reply = client.call_on(at, &Commands::one(&["INFO", "memory"])).await?;
        let text = Frames::new(&reply).find_map(|info| info.text());
        infos.push_mut(Info::default()).add(text.unwrap_or_default());
    }
    Ok(infos)
}

#[derive(Clone, Debug)]
pub struct TenantUse {
    pub id: String,
    pub pool: String,
    pub bytes: u64,
    /// Seconds of server time a second.
    pub load: f64,
    /// Those of its tier. Empty for a tenant without one, which may go on any.
    pub allowed_pools: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Advice {
    pub tenant: String,
    pub pool: String,
    pub bytes: u64,
    /// Of the pool's `maxmemory`, or without one of what all its tenants have.
    pub memory_share: f64,
    /// Of the server time that all its tenants take.
    pub load_share: f64,
    /// `None` if no pool is fit.
    pub to: Option<String>,
}

/// The tenants with more than a tenth of a shared pool's memory or load, the largest first.
pub fn outgrown(pools: &[PoolUse], tenants: &[TenantUse]) -> Vec<Advice> {
    let mut plan = Plan::new(pools, tenants);
    let is_large = |advice: &Advice, tenant: &TenantUse| {
        advice.memory_share > LARGE_SHARE && tenant.bytes >= LEAST_BYTES
            || advice.load_share > LARGE_SHARE && tenant.load >= LEAST_LOAD
    };
    let mut all = Vec::new();
    for tenant in largest_first(tenants) {
        let advice = plan.shares_of(tenant);
        if plan.rows.iter().any(|it| it.pool.name == tenant.pool && it.is_crowded)
            && is_large(&advice, tenant)
        {
            let is_better = |row: &Row| {
                let capacity = row.pool.capacity_bytes.unwrap_or(row.bytes + tenant.bytes) as f64;
                let stays_small = tenant.bytes as f64 <= LARGE_SHARE * capacity
                    && tenant.load <= LARGE_SHARE * (row.load + tenant.load);
                row.tenants == 0 || stays_small && !row.pool.is_exclusive
            };
            all.push(Advice { to: plan.place(tenant, is_better), ..advice });
        }
    }
    all
}

/// Where each of a pool's tenants would go, the largest first, to leave it empty.
pub fn drain(pool: &str, pools: &[PoolUse], tenants: &[TenantUse]) -> Vec<Advice> {
    let (mut plan, mut all) = (Plan::new(pools, tenants), Vec::new());
    for tenant in largest_first(tenants).into_iter().filter(|tenant| tenant.pool == pool) {
        let advice = plan.shares_of(tenant);
        all.push(Advice { to: plan.place(tenant, |row| !row.pool.is_exclusive), ..advice });
    }
    all
}

fn largest_first(tenants: &[TenantUse]) -> Vec<&TenantUse> {
    let mut sorted: Vec<_> = tenants.iter().collect();
    sorted.sort_by_key(|tenant| (std::cmp::Reverse(tenant.bytes), &tenant.id));
    sorted
}

/// The pools as they are, and as they would be after the moves advised so far.
struct Plan<'a> {
    rows: Vec<Row<'a>>,
}

struct Row<'a> {
    pool: &'a PoolUse,
    /// Of the tenants that are there now.
    bytes: u64,
    load: f64,
    is_crowded: bool,
    /// With those that would come.
    tenants: usize,
    used_bytes: u64,
}

impl<'a> Plan<'a> {
    fn new(pools: &'a [PoolUse], tenants: &[TenantUse]) -> Self {
        let row = |pool: &'a PoolUse| {
            let own = || tenants.iter().filter(|tenant| tenant.pool == pool.name);
            let (bytes, load) = (own().map(|it| it.bytes).sum(), own().map(|it| it.load).sum());
            let (tenants, used_bytes) = (own().count(), pool.used_bytes);
            Row { pool, bytes, load, is_crowded: tenants > 1, tenants, used_bytes }
        };
        Self { rows: pools.iter().map(row).collect() }
    }

    fn shares_of(&self, tenant: &TenantUse) -> Advice {
        let row = self.rows.iter().find(|row| row.pool.name == tenant.pool);
        let share = |part: f64, whole: Option<f64>| {
            whole.filter(|it| *it > 0.0).map_or(0.0, |it| part / it)
        };
        let capacity = row.map(|row| row.pool.capacity_bytes.unwrap_or(row.bytes) as f64);
        Advice {
            tenant: tenant.id.clone(),
            pool: tenant.pool.clone(),
            bytes: tenant.bytes,
            memory_share: share(tenant.bytes as f64, capacity),
            load_share: share(tenant.load, row.map(|row| row.load)),
            to: None,
        }
    }

    /// Among the fit pools with room: a free exclusive one, or else the emptiest.
    fn place(&mut self, tenant: &TenantUse, is_fit: impl Fn(&Row) -> bool) -> Option<String> {
        let needed = (tenant.bytes as f64 * OVERHEAD) as u64;
        let is_open = |row: &&mut Row| {
            let PoolUse { name, is_exclusive, is_up, capacity_bytes, .. } = row.pool;
            let is_allowed = tenant.allowed_pools.is_empty() || tenant.allowed_pools.contains(name);
            let usable = capacity_bytes.map(|it| usable_bytes(it, *is_exclusive));
            let has_room = usable.is_none_or(|it| row.used_bytes + needed <= it);
            *name != tenant.pool
                && *is_up
                && (is_allowed || *is_exclusive)
                && has_room
                && is_fit(row)
        };
        let open = self.rows.iter_mut().filter(is_open);
        let row = open.min_by_key(|row| (!row.pool.is_exclusive, row.used_bytes, row.tenants))?;
        (row.tenants, row.used_bytes) = (row.tenants + 1, row.used_bytes + needed);
        Some(row.pool.name.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(name: &str, capacity: u64, used: u64) -> PoolUse {
        let (capacity_bytes, used_bytes) = (Some(capacity << 20), used << 20);
        PoolUse {
            name: name.into(),
            is_exclusive: name == "own",
            is_up: true,
            capacity_bytes,
            used_bytes,
        }
    }

    fn tenant(id: &str, megabytes: u64, load: f64) -> TenantUse {
        TenantUse {
            id: id.into(),
            pool: "a".into(),
            bytes: megabytes << 20,
            load,
            allowed_pools: vec![],
        }
    }

    fn moves(advice: &[Advice]) -> Vec<(&str, Option<&str>)> {
        advice.iter().map(|it| (it.tenant.as_str(), it.to.as_deref())).collect()
    }

    #[test]
    fn large_and_busy_tenants_get_a_free_pool_each() {
        let tenants = [tenant("big", 200, 0.0), tenant("busy", 2, 0.5), tenant("small", 99, 0.05)];
        let advice = outgrown(&[pool("a", 1000, 400), pool("own", 500, 1)], &tenants);
        assert_eq!(moves(&advice), [("big", Some("own")), ("busy", None)]);
        assert_eq!(advice[0].memory_share, 0.2);
        assert_eq!(outgrown(&[pool("a", 1000, 400)], &tenants[..1]), []);
    }

    #[test]
    fn a_drain_spreads_tenants_over_the_shared_pools_that_have_room() {
        let pools =
            [pool("a", 1000, 0), pool("b", 350, 10), pool("c", 350, 20), pool("own", 999, 0)];
        // The first would fit below `maxmemory`, but not below the pressure that starts before it.
        let mut tenants =
            [("w", 250), ("x", 200), ("y", 100), ("z", 1)].map(|(id, size)| tenant(id, size, 0.0));
        tenants[3].allowed_pools = vec!["a".into(), "b".into()];
        let expected = [("w", None), ("x", Some("b")), ("y", Some("c")), ("z", Some("b"))];
        assert_eq!(moves(&drain("a", &pools, &tenants)), expected);
    }
}
