//! A snapshot of the gateway, for the admin API.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use cotenant_tenancy::TenantId;
use serde::Serialize;

use crate::enrolment::Phase;
use crate::shared::Shared;
use crate::stats::{Incidents, Totals};

#[derive(Debug, Serialize)]
pub struct Status {
    pub clients: usize,
    pub buffered_bytes: usize,
    /// Connections that the gateway has closed, by reason.
    pub disconnects: BTreeMap<&'static str, u64>,
    pub state: StateStatus,
    pub pools: Vec<PoolStatus>,
    pub tenants: Vec<TenantStatus>,
    /// Of all tenants, also those that have been removed.
    pub totals: Totals,
    pub incidents: Incidents,
    pub usage: crate::UsageStatus,
    /// How many tenants get metrics of their own.
    pub metrics_tenants: usize,
}

#[derive(Debug, Serialize)]
pub struct StateStatus {
    /// This gateway's name.
    pub gateway: String,
    /// How many are in touch, this one included.
    pub gateways: usize,
    pub pool: Option<String>,
    /// Why the state cannot be read.
    pub problem: Option<String>,
    /// Messages between gateways that were too large or found a queue full.
    pub dropped_messages: u64,
}

#[derive(Debug, Serialize)]
pub struct PoolStatus {
    pub name: String,
    /// Whether any of its primaries can be used.
    pub up: bool,
    /// Why one cannot.
    pub problem: Option<String>,
    /// Such as `redis 8.8.0`.
    pub server: Option<String>,
    pub primaries: Vec<NodeStatus>,
    /// Whether its memory can be measured. While it cannot, writes are not held to quotas.
    pub measured: bool,
}

#[derive(Debug, Serialize)]
pub struct NodeStatus {
    pub address: String,
    pub problem: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct TenantStatus {
    pub id: TenantId,
    pub state: Phase,
    /// `file` or `api`.
    pub source: &'static str,
    pub tier: Option<String>,
    pub pool: String,
    pub naming: &'static str,
    /// Of its placement: 1 at first, and 0 while it has none.
    pub epoch: u64,
    /// Why it is refused, or is not where the file says.
    pub notice: Option<String>,
    pub clients: usize,
    /// Backend connections that serve it alone: for blocking, watching and listening.
    pub own_links: usize,
    pub buffered_bytes: usize,
    /// What it holds in server memory, and how many keys. `None` until it has been counted.
    pub used_memory: Option<u64>,
    pub keys: Option<u64>,
    pub max_memory: Option<u64>,
    pub max_keys: Option<u64>,
    /// It is at one of these limits, or over its share of a pool that is nearly full.
    pub full: bool,
    /// Each of its keys is being kept track of, as it is near a limit.
    pub watched: bool,
    /// By this gateway.
    pub evicted_keys: u64,
    pub failed_logins: u64,
    pub cached_script_bytes: usize,
    /// Scripts that ran over 100 ms.
    pub slow_scripts: u64,
    #[serde(flatten)]
    pub totals: Totals,
    #[serde(flatten)]
    pub incidents: Incidents,
    /// The bounds of the buckets that hold these quantiles.
    pub latency_p50_us: Option<u64>,
    pub latency_p99_us: Option<u64>,
    /// Entries made in its slow log.
    pub slow_requests: u64,
    pub near_cache_bytes: usize,
    #[serde(flatten)]
    pub peaks: crate::KeyPeaks,
}

impl StateStatus {
    pub(crate) fn of(shared: &Shared) -> Self {
        Self {
            gateway: shared.name.clone(),
            gateways: shared.fleet.peers().len() + 1,
            pool: shared.state_pool().map(|pool| pool.name.clone()),
            problem: shared.store.problem().map(|problem| problem.to_string()),
            dropped_messages: shared.fleet.dropped(),
        }
    }
}

impl PoolStatus {
    pub(crate) fn of_all(shared: &Shared) -> Vec<Self> {
        let directory = shared.directory();
        let pools = directory.pools.values().map(|pool| {
            let primaries = pool.primaries();
            let nodes = primaries.iter().flatten().map(|server| NodeStatus {
                address: server.endpoint.to_string(),
                problem: server.problem(),
            });
            let nodes: Vec<_> = nodes.collect();
            PoolStatus {
                name: pool.name.clone(),
                up: nodes.iter().any(|node| node.problem.is_none()),
                problem: primaries
                    .err()
                    .or_else(|| nodes.iter().find_map(|node| node.problem.clone())),
                server: pool.facts().map(|facts| format!("{} {}", facts.server, facts.version)),
                primaries: nodes,
                measured: !shared.quotas.is_blind_to(&pool.name),
            }
        });
        pools.collect()
    }
}

impl Status {
    pub(crate) fn of(shared: &Shared) -> Self {
        let directory = shared.directory();
        let tenants = directory.tenants.values().map(|tenant| (tenant, tenant.stats.totals()));
        let tenants = tenants.map(|(tenant, totals)| TenantStatus {
            id: tenant.id.clone(),
            state: Phase::of(&tenant.settings().access),
            source: if tenant.settings().access.is_added { "api" } else { "file" },
            tier: tenant.settings().tier.clone(),
            pool: tenant.pool.clone(),
            naming: tenant.naming.as_str(),
            epoch: tenant.standing().epoch,
            notice: tenant.standing().notice,
            clients: tenant.clients.load(Relaxed),
            own_links: tenant.own_links(),
            buffered_bytes: tenant.buffered_bytes.load(Relaxed),
            used_memory: tenant.memory.used().map(|used| used.bytes),
            keys: tenant.memory.used().map(|used| used.keys),
            max_memory: tenant.settings().max_memory.map(|size| size.0),
            max_keys: tenant.settings().max_keys,
            full: tenant.memory.fullness().is_some(),
            watched: tenant.memory.is_watched(),
            evicted_keys: tenant.memory.evicted_keys(),
            failed_logins: tenant.logins.failures(),
            cached_script_bytes: tenant.scripts.cached_bytes(),
            slow_scripts: tenant.scripts.slow_count(),
            totals,
            incidents: tenant.stats.incidents(),
            latency_p50_us: totals.latency_within(0.5),
            latency_p99_us: totals.latency_within(0.99),
            slow_requests: tenant.stats.slowlog.count(),
            near_cache_bytes: tenant.heat.cached_bytes.load(Relaxed),
            peaks: shared.findings.peaks(&tenant.id),
        });
        let mut tenants: Vec<_> = tenants.collect();
        tenants.sort_by(|a, b| a.id.cmp(&b.id));
        let (totals, incidents) = shared.roster.sums();
        let disconnects = shared.disconnects.lock().clone();
        Self {
            clients: shared.workers.iter().map(|worker| worker.clients.load(Relaxed)).sum(),
            buffered_bytes: shared.buffered_bytes.load(Relaxed),
            disconnects: disconnects
                .into_iter()
                .map(|(why, count)| (why.as_str(), count))
                .collect(),
            state: StateStatus::of(shared),
            pools: PoolStatus::of_all(shared),
            tenants,
            totals,
            incidents,
            usage: shared.usage.status(shared),
            metrics_tenants: directory.file.metrics_tenants,
        }
    }
}
