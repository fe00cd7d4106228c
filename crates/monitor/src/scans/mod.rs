//! Scans of the configured pools, on a schedule or on request: the doctor's findings, the largest
//! keys, and growth since a baseline.
//!
//! A pool's `Record` is a stored format, kept as the state record `scan` of that name (see `kept`).

mod baseline;
mod examine;

use std::collections::VecDeque;
use std::sync::Arc;

use cotenant_gateway::Observed;
use cotenant_insight::Finding;
use cotenant_pools::Pool;
use cotenant_tenancy::TenantId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::history::STEP;
use crate::kept::Kept;
use crate::keys::BigKey;
use crate::{Monitor, now_ms};
use baseline::Baselines;
pub use baseline::Growth;

const LISTED_FINDINGS: usize = 100;
/// A scan that failed is repeated after this long, if its schedule would wait longer.
const RETRY_MS: u64 = 5 * 60_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    /// When the latest attempt ended.
    pub tried_ms: Option<u64>,
    /// Why it failed. The rest is then from the scan before.
    pub problem: Option<String>,
    pub scanned_ms: Option<u64>,
    pub keys: u64,
    /// Whether it saw every key before its time limit.
    pub is_whole: bool,
    /// The worst first.
    pub findings: Vec<Finding>,
    /// What could not be checked, and why.
    pub unchecked: Vec<String>,
    pub big_keys: Vec<BigKey>,
    pub growth: Vec<Growth>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    #[serde(flatten)]
    outcome: Outcome,
    baselines: Baselines,
}

#[derive(Debug, Serialize)]
pub struct PoolScan {
    pub pool: String,
    pub is_running: bool,
    /// `None` without a schedule.
    pub due_ms: Option<u64>,
    #[serde(flatten)]
    pub outcome: Outcome,
}

pub struct Scans {
    pub kept: Kept<Record>,
    /// Pools, each once. The first is being scanned.
    queue: Mutex<VecDeque<String>>,
    requested: Notify,
}

impl Default for Scans {
    fn default() -> Self {
        Self { kept: Kept::new("scan"), queue: Mutex::default(), requested: Notify::new() }
    }
}

impl Scans {
    pub fn queued(&self) -> Vec<String> {
        self.queue.lock().iter().cloned().collect()
    }
}

impl Monitor {
    /// Of every pool.
    pub fn scans(&self) -> Vec<PoolScan> {
        let running = self.running_scans();
        let scan = |(pool, record): (String, Arc<Record>)| PoolScan {
            is_running: running.contains(&pool),
            due_ms: self.due_ms(&record.outcome),
            outcome: record.outcome.clone(),
            pool,
        };
        self.records().into_iter().map(scan).collect()
    }

    /// Returns whether there is such a pool. One that is being scanned is not scanned again.
    pub fn request_scan(&self, pool: &str) -> bool {
        let is_known = self.pool(pool).is_some();
        if is_known && !self.running_scans().iter().any(|name| name == pool) {
            self.scans.queue.lock().push_back(pool.into());
            self.scans.requested.notify_one();
        }
        is_known
    }

    /// By the name of the pool.
    pub fn growth(&self) -> Vec<(String, Growth)> {
        let mut all = Vec::new();
        for (pool, record) in self.records() {
            let is_here = |it: &&Growth| self.lives_on(&it.tenant, &pool, it.since_ms);
            let growth = record.outcome.growth.iter().filter(is_here);
            all.extend(growth.map(|growth| (pool.clone(), growth.clone())));
        }
        all
    }

    pub(crate) fn scanned_keys(&self, tenant: Option<&TenantId>) -> Vec<BigKey> {
        let mut all = Vec::new();
        for (pool, record) in self.records() {
            let is_wanted = |BigKey { name, seen_ms, .. }: &&BigKey| {
                tenant.is_none_or(|id| *id == name.tenant)
                    && self.lives_on(&name.tenant, &pool, *seen_ms)
            };
            all.extend(record.outcome.big_keys.iter().filter(is_wanted).cloned());
        }
        all
    }

    /// Whether it is on the pool, and is the same tenant that had this id at that time.
    fn lives_on(&self, tenant: &TenantId, pool: &str, at_ms: u64) -> bool {
        let is_here =
            |it: Observed| it.pool() == pool && it.settings().access.since_ms <= at_ms as i64;
        self.gateway.with_tenant(tenant.as_str(), is_here) == Some(true)
    }

    fn pool(&self, name: &str) -> Option<Arc<Pool>> {
        self.gateway.pools().into_iter().map(|(pool, _)| pool).find(|pool| pool.name == name)
    }

    fn records(&self) -> Vec<(String, Arc<Record>)> {
        let record = |name: &String| (name.clone(), self.scans.kept.get(name).unwrap_or_default());
        self.gateway.pools().iter().map(|(pool, _)| record(&pool.name)).collect()
    }

    fn running_scans(&self) -> Vec<String> {
        let own = &self.gateway.fleet().name;
        let others = self.members().into_iter().filter(|member| member.name != *own);
        others.flat_map(|member| member.scanning).chain(self.scans.queued()).collect()
    }

    fn due_ms(&self, last: &Outcome) -> Option<u64> {
        let every_ms = self.gateway.config().scans.every?.as_millis() as u64;
        let wait_ms = if last.problem.is_some() { every_ms.min(RETRY_MS) } else { every_ms };
        Some(last.tried_ms.map_or(0, |tried_ms| tried_ms + wait_ms))
    }

    pub(crate) async fn keep_scanning(self: Arc<Self>) {
        loop {
            if self.leads() && self.gateway.store().has_tried() {
                for (pool, record) in self.records() {
                    if self.due_ms(&record.outcome).is_some_and(|due_ms| due_ms <= now_ms()) {
                        self.request_scan(&pool);
                    }
                }
            }
            let Some(name) = self.scans.queue.lock().front().cloned() else {
                let _ = timeout(STEP, self.scans.requested.notified()).await;
                continue;
            };
            if let Some(pool) = self.pool(&name) {
                self.scan(&pool).await;
            }
            self.scans.queue.lock().pop_front();
        }
    }

    async fn scan(&self, pool: &Pool) {
        let examined = examine::examine(&self.gateway, pool).await;
        let mut record = Arc::unwrap_or_clone(self.scans.kept.get(&pool.name).unwrap_or_default());
        let span_ms = self.gateway.config().scans.baseline.as_millis() as u64;
        match examined {
            Ok(examine::Examination { diagnosis, sizes, keys, is_whole }) => {
                record.outcome = Outcome {
                    scanned_ms: Some(sizes.at_ms),
                    keys,
                    is_whole,
                    findings: diagnosis.findings.into_iter().take(LISTED_FINDINGS).collect(),
                    unchecked: diagnosis.unchecked.iter().map(ToString::to_string).collect(),
                    growth: record.baselines.advance(&sizes, is_whole, span_ms),
                    big_keys: sizes.keys,
                    ..Outcome::default()
                }
            }
            Err(problem) => {
                tracing::warn!(pool = pool.name, problem, "scan failed");
                record.outcome.problem = Some(problem);
            }
        }
        record.outcome.tried_ms = Some(now_ms());
        self.scans.kept.put(&pool.name, record);
    }
}
