//! The whole installation at a glance, and the tenant to look at first.

use std::collections::HashMap;

use cotenant_tenancy::TenantId;
use serde::{Deserialize, Serialize};

use super::advice::HEAVY;
use super::ranking::rates_in;
use super::{Fix, Selection, Series, TenantRow};
use crate::{Alert, BigKey, HotKey, Key, Monitor, PoolLoad, Range, Rates, now_ms};

const LEADERS: usize = 5;
const LISTED_KEYS: usize = 5;

#[derive(Debug, Serialize, Deserialize)]
pub struct Overview {
    pub now_ms: u64,
    /// 0 until the first step has ended.
    pub measured_seconds: f64,
    pub tenants: usize,
    pub clients: usize,
    pub memory_bytes: u64,
    #[serde(flatten)]
    pub rates: Rates,
    pub suspect: Option<Suspect>,
    pub alerts: Vec<Alert>,
    pub gateways: Vec<GatewayRow>,
    pub pools: Vec<PoolRow>,
    /// Those with the most server time, and the history of each.
    pub leaders: Vec<TenantRow>,
    pub leader_histories: Vec<Series>,
    pub history: Series,
    pub hot_keys: Vec<HotKey>,
    pub big_keys: Vec<BigKey>,
}

/// A tenant that takes most of a pool's server time.
#[derive(Debug, Serialize, Deserialize)]
pub struct Suspect {
    pub tenant: TenantId,
    pub pool: String,
    /// Of what all tenants of its pool take.
    pub share: f64,
    pub server_time: f64,
    pub usual_server_time: Option<f64>,
    pub key: Option<Key>,
    pub evidence: Option<String>,
    pub fixes: Vec<Fix>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct GatewayRow {
    pub name: String,
    pub is_this_one: bool,
    /// It sends the alerts and runs the scheduled scans.
    pub leads: bool,
    pub started_ms: u64,
    pub clients: usize,
    pub requests_per_second: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PoolRow {
    #[serde(flatten)]
    pub load: PoolLoad,
    pub tenants: usize,
    /// What its tenants take.
    pub server_time: f64,
    pub requests_per_second: f64,
    /// The one that takes the most, and how much.
    pub busiest: Option<(TenantId, f64)>,
}

impl PoolRow {
    /// A tenant with no neighbour is noisy to nobody.
    fn suspect(&self) -> Option<(&Self, &TenantId, f64)> {
        let (id, time) = self.busiest.as_ref().filter(|_| self.tenants > 1)?;
        (*time >= HEAVY && *time >= self.server_time / 2.0).then_some((self, id, *time))
    }
}

impl Monitor {
    pub fn pool_rows(&self) -> Vec<PoolRow> {
        let row = |load: PoolLoad| {
            let (tenants, server_time, requests_per_second, busiest) = Default::default();
            (
                load.name.clone(),
                PoolRow { load, tenants, server_time, requests_per_second, busiest },
            )
        };
        let mut rows: HashMap<_, _> = self.watch_pools().into_iter().map(row).collect();
        let history = &mut *self.history.lock();
        let recent = history.recent();
        self.gateway.each_tenant(|tenant| {
            let Some(row) = rows.get_mut(tenant.pool()) else { return };
            let rates = rates_in(recent, tenant.id());
            row.tenants += 1;
            row.server_time += rates.server_time;
            row.requests_per_second += rates.requests_per_second;
            if rates.server_time > row.busiest.as_ref().map_or(0.0, |(_, time)| *time) {
                row.busiest = Some((tenant.id().clone(), rates.server_time));
            }
        });
        let mut rows = Vec::from_iter(rows.into_values());
        rows.sort_by(|a, b| a.load.name.cmp(&b.load.name));
        rows
    }

    pub async fn overview(&self, range: Range) -> Overview {
        let (pools, members) = (self.pool_rows(), self.members());
        let (suspect, mut keys) = tokio::join!(self.suspect(&pools), self.detail(None));
        keys.hot_keys.truncate(LISTED_KEYS);
        keys.big_keys.truncate(LISTED_KEYS);
        let ranking = self.ranking(&Selection { limit: LEADERS, ..Selection::default() });
        let gateways = members.iter().enumerate().map(|(rank, member)| GatewayRow {
            name: member.name.clone(),
            is_this_one: member.name == self.gateway.name(),
            leads: rank == 0,
            started_ms: member.started_ms,
            clients: member.clients,
            requests_per_second: member.requests_per_second,
        });
        let alerts = self.alerts().firing;
        let history = &mut *self.history.lock();
        let (total, seconds) = (history.recent().total, history.recent().seconds);
        let history_of = |row: &TenantRow| Series::of(history, range, |it| it.of(row.id.as_str()));
        Overview {
            now_ms: now_ms(),
            measured_seconds: seconds,
            tenants: ranking.total,
            clients: members.iter().map(|member| member.clients).sum(),
            memory_bytes: total.memory_bytes.unwrap_or(0),
            rates: total.rates(seconds),
            gateways: gateways.collect(),
            leader_histories: ranking.tenants.iter().map(history_of).collect(),
            leaders: ranking.tenants,
            history: Series::of(history, range, |frame| Some(frame.total)),
            hot_keys: keys.hot_keys,
            big_keys: keys.big_keys,
            suspect,
            alerts,
            pools,
        }
    }

    async fn suspect(&self, pools: &[PoolRow]) -> Option<Suspect> {
        let suspects = pools.iter().filter_map(PoolRow::suspect);
        let (pool, id, server_time) = suspects.max_by(|a, b| a.2.total_cmp(&b.2))?;
        let page = self.tenant_page(id, Range::Minutes).await?;
        Some(Suspect {
            tenant: id.clone(),
            pool: pool.load.name.clone(),
            share: server_time / pool.server_time,
            server_time,
            usual_server_time: self.history.lock().usual_server_time(id.as_str()),
            key: page.key,
            evidence: page.evidence,
            fixes: page.fixes,
        })
    }
}
