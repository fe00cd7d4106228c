//! One visit of the doctor to a pool, with its largest keys put in their tenants' words.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;

use cotenant_gateway::Gateway;
use cotenant_insight::doctor::{self, Diagnosis};
use cotenant_insight::live::{Target, WalkOptions};
use cotenant_insight::sources::Observer;
use cotenant_insight::{Report, scan};
use cotenant_pools::Pool;
use cotenant_tenancy::TenantId;
use cotenant_tenancy::config::Topology;

use super::baseline::{LISTED, Sizes};
use crate::keys::{BigKey, Key};
use crate::{now_ms, on_own_thread};

pub struct Examination {
    pub diagnosis: Diagnosis,
    pub sizes: Sizes,
    pub keys: u64,
    pub is_whole: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Found {
    bytes: u64,
    db: u32,
    name: Vec<u8>,
    tenant: Option<TenantId>,
    kind: String,
    elements: Option<u64>,
}

/// A report has names as text, which cannot be turned back into bytes.
#[derive(Default)]
struct Largest(BinaryHeap<Reverse<Found>>, scan::Options);

impl Largest {
    fn floor_bytes(&self) -> u64 {
        let last = self.0.peek().filter(|_| self.0.len() == LISTED);
        last.map_or(0, |last| last.0.bytes)
    }
}

impl Observer for Largest {
    fn key(
        &mut self,
        key: &cotenant_snapshot::Key,
        tenant: Option<&[u8]>,
        has_length: bool,
    ) -> io::Result<()> {
        if key.cost.reported > self.floor_bytes() && self.1.is_big(key) {
            self.0.push(Reverse(Found {
                bytes: key.cost.reported,
                db: key.db,
                name: key.name.clone(),
                tenant: tenant.and_then(|id| TenantId::from_bytes(id).ok()),
                kind: key.kind.name().into(),
                elements: has_length.then_some(key.elements),
            }));
            if self.0.len() > LISTED {
                self.0.pop();
            }
        }
        Ok(())
    }
}

pub async fn examine(gateway: &Gateway, pool: &Pool) -> Result<Examination, String> {
    let (targets, settings) = (targets(pool).await?, gateway.config().scans.clone());
    let walk = WalkOptions {
        duty: settings.pace,
        primaries: false,
        time_limit: Some(settings.time_limit),
    };
    let options = doctor::Options { walk: Some(walk), ..doctor::Options::default() };
    let visit = move || {
        let mut problem = String::new();
        for target in &targets {
            let mut largest = Largest::default();
            match doctor::collect(target, &options, &mut largest) {
                Ok(facts) => return Ok((doctor::diagnose(&facts, &options), facts, largest)),
                Err(error) => problem = error.to_string(),
            }
        }
        Err(problem)
    };
    let (diagnosis, facts, largest) = on_own_thread("scan", visit).await?;
    let report = facts.report.as_ref();
    Ok(Examination {
        diagnosis,
        sizes: sizes(gateway, pool, report, largest),
        keys: report.map_or(0, |report| report.total.keys),
        is_whole: facts.is_report_whole,
    })
}

/// Ways into the pool, the best first: the doctor learns more through a Sentinel.
async fn targets(pool: &Pool) -> Result<Vec<Target>, String> {
    let layout = pool.layout().await.map_err(|error| error.to_string())?;
    let settings = &pool.settings;

    let target = |address: String| Target {
        address,
        tls: settings.tls.is_some(),
        pool_tls: settings.tls.clone(),
        username: settings.username.clone(),
        password: settings.password.clone(),
        master: None,
        sentinel_password: None,
    };
    let mut targets = Vec::new();
    if let Topology::Sentinel(sentinels) = &settings.topology
        && sentinels.tls.is_some() == settings.tls.is_some()
    {
        targets.extend(sentinels.addresses.iter().map(|at| Target {
            master: Some(sentinels.master.clone()),
            sentinel_password: sentinels.password.clone(),
            ..target(at.to_string())
        }));
    }
    targets.extend(layout.primaries().map(|at| target(at.to_string())));
    Ok(targets)
}

/// Leaves out what belongs to no tenant that lives here, such as a copy left by a move.
fn sizes(gateway: &Gateway, pool: &Pool, report: Option<&Report>, largest: Largest) -> Sizes {
    let mut owner = None;
    if pool.settings.exclusive {
        gateway.each_tenant(|it| {
            owner = owner.take().or((it.pool() == pool.name).then(|| it.id().clone()))
        });
    }
    let (at_ms, key_floor_bytes) = (now_ms(), largest.floor_bytes());
    let own = |Reverse(found): Reverse<Found>| {
        let id = owner.as_ref().or(found.tenant.as_ref())?;
        let (db, name) = gateway.with_tenant(id.as_str(), |tenant| {
            tenant.own_name(found.db, &found.name).filter(|_| tenant.pool() == pool.name)
        })??;
        let Found { kind, elements, bytes, .. } = found;
        Some(BigKey {
            name: Key::new(id, db, &name),
            kind: Some(kind),
            elements,
            bytes,
            seen_ms: at_ms,
        })
    };
    let keys = largest.0.into_sorted_vec().into_iter().filter_map(own).collect();
    let mut tenants: Vec<(TenantId, u64)> = match (report, owner) {
        (None, _) => Vec::new(),
        (Some(report), Some(owner)) => vec![(owner, report.total.bytes)],
        (Some(report), None) => (report.tenants.iter())
            .filter(|it| gateway.with_tenant(&it.name, |it| it.pool() == pool.name) == Some(true))
            .filter_map(|it| Some((it.name.parse().ok()?, it.tally.bytes)))
            .collect(),
    };
    let tenant_floor_bytes = tenants.get(LISTED).map_or(0, |(_, bytes)| *bytes);
    tenants.truncate(LISTED);
    Sizes {
        at_ms,
        keys,
        key_floor_bytes,
        tenants: tenants.into_iter().collect(),
        tenant_floor_bytes,
    }
}
