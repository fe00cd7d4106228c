//! What is asked of every gateway only when somebody wants it: keys and slow logs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_gateway::{Gateway, SlowEntry};
use cotenant_tenancy::TenantId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use crate::keys::{BigKey, HotKey, merge_big, merge_hot, shown};
use crate::{Monitor, encode};

const TOPIC: &str = "monitor-detail";
const PATIENCE: Duration = Duration::from_secs(1);
/// An answer serves for this long, so that callers cannot flood the other gateways.
const FRESH: Duration = Duration::from_secs(1);
const LISTED: usize = 50;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SlowRequest {
    pub at_ms: u64,
    pub duration_us: u64,
    pub arguments: Vec<String>,
    pub client: String,
    pub client_name: String,
}

impl SlowRequest {
    fn of(entry: &SlowEntry) -> Self {
        Self {
            at_ms: entry.unix_seconds * 1000,
            duration_us: entry.duration_us,
            arguments: entry.arguments().iter().map(|argument| shown(argument)).collect(),
            client: entry.client.to_string(),
            client_name: shown(&entry.client_name),
        }
    }
}

/// Of one tenant; or only the keys, of all.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Detail {
    pub hot_keys: Vec<HotKey>,
    pub big_keys: Vec<BigKey>,
    pub slowlog: Vec<SlowRequest>,
    pub clients: usize,
    /// By the limit's name, since each gateway started.
    pub limits_met: BTreeMap<String, u64>,
    /// Gateways that did not answer.
    pub silent: Vec<String>,
}

impl Detail {
    fn of(gateway: &Gateway, tenant: Option<&TenantId>) -> Self {
        let is_wanted = |id: &TenantId| tenant.is_none_or(|tenant| tenant == id);
        let hot = gateway.hot_keys().into_iter().filter(|it| is_wanted(&it.tenant)).map(Into::into);
        let big = gateway.big_keys().into_iter().filter(|it| is_wanted(&it.tenant)).map(Into::into);
        let (hot_keys, big_keys) = (merge_hot(hot, LISTED), merge_big(big, LISTED));
        let mut detail = Self { hot_keys, big_keys, ..Self::default() };
        let Some(id) = tenant.map(TenantId::as_str) else { return detail };
        let slow = gateway.slowlog(id).unwrap_or_default();
        detail.slowlog = slow.iter().take(LISTED).map(SlowRequest::of).collect();
        gateway.with_tenant(id, |tenant| {
            let incidents = tenant.incidents();
            detail.clients = tenant.clients();
            for (limit, count) in incidents.refusals.into_iter().chain(incidents.throttles) {
                *detail.limits_met.entry(limit.into()).or_default() += count;
            }
        });
        detail
    }

    fn merge(parts: impl Iterator<Item = Self>, silent: Vec<String>) -> Self {
        let mut all = Self { silent, ..Self::default() };
        for part in parts {
            all.hot_keys.extend(part.hot_keys);
            all.big_keys.extend(part.big_keys);
            all.slowlog.extend(part.slowlog);
            all.clients += part.clients;
            for (limit, count) in part.limits_met {
                *all.limits_met.entry(limit).or_default() += count;
            }
        }
        all.hot_keys = merge_hot(all.hot_keys, LISTED);
        all.big_keys = merge_big(all.big_keys, LISTED);
        all.slowlog.sort_by_key(|request| std::cmp::Reverse(request.at_ms));
        all.slowlog.truncate(LISTED);
        all
    }
}

type Asked = (Instant, Arc<OnceCell<Detail>>);

#[derive(Default)]
pub struct Details(Mutex<HashMap<Option<TenantId>, Asked>>);

impl Monitor {
    /// Its big keys are those seen in traffic and those found by scans.
    pub(crate) async fn detail(&self, tenant: Option<&TenantId>) -> Detail {
        let answer = {
            let asked = &mut *self.details.0.lock();
            asked.retain(|_, (at, _)| at.elapsed() < FRESH);
            asked.entry(tenant.cloned()).or_insert((Instant::now(), Arc::default())).1.clone()
        };
        let ask = async || {
            let answers = self.gateway.fleet().ask(TOPIC, &encode(&tenant), PATIENCE).await;
            let others = answers.bodies.values().flat_map(|body| serde_json::from_slice(body));
            let scanned = Detail { big_keys: self.scanned_keys(tenant), ..Detail::default() };
            let own = [Detail::of(&self.gateway, tenant), scanned];
            Detail::merge(others.chain(own), answers.silent.clone())
        };
        answer.get_or_init(ask).await.clone()
    }

    pub(crate) async fn keep_answering(self: Arc<Self>) {
        let mut questions = self.gateway.fleet().subscribe(TOPIC);
        while let Some(question) = questions.recv().await {
            if let Ok(tenant) = serde_json::from_slice::<Option<TenantId>>(&question.body) {
                let detail = Detail::of(&self.gateway, tenant.as_ref());
                self.gateway.fleet().answer(&question, &encode(&detail));
            }
        }
    }
}
