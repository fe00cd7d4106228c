//! One tenant's page. Its own token may read it, so it says nothing of its neighbours.

use std::collections::BTreeMap;

use cotenant_tenancy::TenantId;
use cotenant_tenancy::config::WhenFull;
use serde::{Deserialize, Serialize};

use super::advice::{Culprit, fixes};
use super::{Fix, Series, TenantRow};
use crate::{Alert, BigKey, HotKey, Key, Monitor, Range, SlowRequest, TenantLag, now_ms};

#[derive(Debug, Serialize, Deserialize)]
pub struct TenantPage {
    #[serde(flatten)]
    pub row: TenantRow,
    pub notice: Option<String>,
    pub clients: usize,
    pub limits: Limits,
    /// Refusals and waits by the limit's name, since each gateway started.
    pub limits_met: BTreeMap<String, u64>,
    /// The key behind most of its load, if one is, and what to say after its name.
    pub key: Option<Key>,
    pub evidence: Option<String>,
    pub fixes: Vec<Fix>,
    pub hot_keys: Vec<HotKey>,
    pub big_keys: Vec<BigKey>,
    pub slowlog: Vec<SlowRequest>,
    pub alerts: Vec<Alert>,
    pub kafka: Vec<TenantLag>,
    pub history: Series,
    /// Their keys and slow logs are missing.
    pub silent_gateways: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Limits {
    pub max_keys: Option<u64>,
    pub max_ops: Option<u64>,
    pub max_bandwidth_bytes: Option<u64>,
    pub max_clients: Option<usize>,
    pub weight: u32,
    pub evicts: bool,
}

impl Monitor {
    pub async fn tenant_page(&self, id: &TenantId, range: Range) -> Option<TenantPage> {
        let (row, notice, settings) = self.gateway.with_tenant(id.as_str(), |tenant| {
            (TenantRow::of(tenant, &mut self.history.lock()), tenant.notice(), tenant.settings())
        })?;
        let mut history = Series::of(&self.history.lock(), range, |frame| frame.of(id.as_str()));
        if history.memory_bytes.iter().all(Option::is_none) {
            let steps = history.memory_bytes.iter_mut().zip(&history.server_time);
            steps.for_each(|(memory, known)| *memory = known.and(row.memory_bytes));
        }
        let detail = self.detail(Some(id)).await;
        let culprit = Culprit::find(&row, &detail, now_ms());
        let (key, evidence) = culprit.as_ref().map(|it| (it.key.clone(), it.evidence())).unzip();
        let (mut alerts, mut kafka) = (self.alerts().firing, self.kafka_lag().tenants);
        alerts.retain(|it| {
            it.tenant.as_ref() == Some(id) && it.since_ms as i64 >= settings.access.since_ms
        });
        kafka.retain(|lag| lag.tenant.as_ref() == Some(id));
        Some(TenantPage {
            fixes: fixes(&row, &detail, culprit.as_ref()),
            limits: Limits {
                max_keys: settings.max_keys,
                max_ops: settings.rates.max_ops,
                max_bandwidth_bytes: settings.rates.max_bandwidth.map(|size| size.0),
                max_clients: settings.rates.max_clients,
                weight: settings.weight,
                evicts: settings.when_full == WhenFull::Evict,
            },
            clients: detail.clients,
            limits_met: detail.limits_met,
            hot_keys: detail.hot_keys,
            big_keys: detail.big_keys,
            slowlog: detail.slowlog,
            silent_gateways: detail.silent.len(),
            row,
            notice,
            key,
            evidence,
            alerts,
            kafka,
            history,
        })
    }
}
