//! Tenants in the order of what they use or suffer.

use std::cmp::Ordering;

use cotenant_gateway::Observed;
use cotenant_tenancy::TenantId;
use serde::{Deserialize, Serialize};

use crate::history::{Frame, History, Range};
use crate::{Monitor, Rates};

/// In a row's trend: the last two minutes.
const TREND_FRAMES: usize = 60;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    #[default]
    ServerTime,
    Requests,
    Memory,
    Throttling,
    Latency,
    Name,
}

impl std::str::FromStr for Order {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        serde_json::from_value(text.to_ascii_lowercase().replace(['-', ' '], "_").into())
            .map_err(|_| "tenants go by server_time, requests, memory, throttling, latency or name")
    }
}

#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub by: Order,
    /// A part of the id, in any letter case.
    pub search: String,
    pub pool: Option<String>,
    pub offset: usize,
    pub limit: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TenantRow {
    pub id: TenantId,
    pub pool: String,
    pub tier: Option<String>,
    /// `active`, `suspended` and so on.
    pub state: String,
    #[serde(flatten)]
    pub rates: Rates,
    pub memory_bytes: Option<u64>,
    pub max_memory_bytes: Option<u64>,
    pub keys: Option<u64>,
    pub is_full: bool,
    /// Its server time at each step, oldest first.
    pub trend: Vec<Option<f64>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ranking {
    /// How many match.
    pub total: usize,
    pub tenants: Vec<TenantRow>,
}

pub(super) fn rates_in(recent: &Frame, tenant: &TenantId) -> Rates {
    recent.tenants.get(tenant).map(|it| it.rates(recent.seconds)).unwrap_or_default()
}

impl TenantRow {
    pub(super) fn of(tenant: Observed, history: &mut History) -> Self {
        let (id, used, settings) = (tenant.id(), tenant.used(), tenant.settings());
        let frames = history.frames(Range::Minutes);
        let trend = frames.range(frames.len().saturating_sub(TREND_FRAMES)..);
        let trend = trend.map(|it| Some(it.of(id.as_str())?.rates(it.seconds).server_time));
        Self {
            id: id.clone(),
            pool: tenant.pool().into(),
            tier: settings.tier.clone(),
            state: format!("{:?}", tenant.phase()).to_lowercase(),
            trend: trend.collect(),
            rates: rates_in(history.recent(), id),
            memory_bytes: used.map(|used| used.bytes),
            max_memory_bytes: settings.max_memory.map(|size| size.0),
            keys: used.map(|used| used.keys),
            is_full: tenant.is_full(),
        }
    }
}

impl Order {
    /// The second figure decides ties.
    fn figures(self, tenant: Observed, rates: &Rates) -> [f64; 2] {
        let memory = || tenant.used().map_or(0.0, |used| used.bytes as f64);
        match self {
            Self::ServerTime => [rates.server_time, memory()],
            Self::Requests => [rates.requests_per_second, memory()],
            Self::Memory => [memory(), rates.server_time],
            Self::Throttling => [rates.throttled, rates.refusals_per_second],
            Self::Latency => [rates.p99_us.unwrap_or(0.0), rates.server_time],
            Self::Name => [0.0; 2],
        }
    }
}

impl Monitor {
    pub fn ranking(&self, selection: &Selection) -> Ranking {
        let Selection { by, search, pool, offset, limit } = selection;
        let (history, mut all) = (&mut *self.history.lock(), Vec::new());
        let (recent, search) = (history.recent(), search.trim().as_bytes());
        self.gateway.each_tenant(|tenant| {
            let mut parts = tenant.id().as_str().as_bytes().windows(search.len().max(1));
            if (search.is_empty() || parts.any(|part| part.eq_ignore_ascii_case(search)))
                && pool.as_ref().is_none_or(|pool| pool == tenant.pool())
            {
                all.push((by.figures(tenant, &rates_in(recent, tenant.id())), tenant.id().clone()));
            }
        });
        let (total, end) = (all.len(), offset.saturating_add(*limit));
        let compare = |a: &([f64; 2], TenantId), b: &([f64; 2], TenantId)| {
            b.0.partial_cmp(&a.0).unwrap_or(Ordering::Equal).then_with(|| a.1.cmp(&b.1))
        };
        if end < total {
            all.select_nth_unstable_by(end, compare);
            all.truncate(end);
        }
        all.sort_unstable_by(compare);
        let rows = all.iter().skip(*offset).filter_map(|(_, id)| {
            self.gateway.with_tenant(id.as_str(), |tenant| TenantRow::of(tenant, history))
        });
        Ranking { total, tenants: rows.collect() }
    }
}
