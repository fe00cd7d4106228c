//! What is wrong now, in the words of an alert.

use cotenant_gateway::Observed;
use cotenant_insight::text::{count, percent, share, size, time};
use cotenant_tenancy::TenantId;
use cotenant_tenancy::config::{AlertKind, Alerts, WhenFull};

use super::ledger::{Alert, Conditions, FAILOVER_MS};
use crate::{Growth, HotKey, Key, Monitor, PoolLoad, TenantLag, now_ms};

impl Alert {
    pub(super) fn new(kind: AlertKind, subject: &str, summary: String) -> Self {
        let (id, (pool, tenant, key)) = (format!("{kind}/{subject}"), Default::default());
        Self { id, kind, pool, tenant, key, summary, since_ms: 0, resolved_ms: None }
    }

    fn of_tenant(kind: AlertKind, tenant: &TenantId, detail: &str, summary: String) -> Self {
        let subject = format!("{tenant}{detail}");
        Self { tenant: Some(tenant.clone()), ..Self::new(kind, &subject, summary) }
    }

    fn of_key(kind: AlertKind, Key { tenant, db, key, .. }: &Key, what: String) -> Self {
        let summary = format!("Key {key} of tenant {tenant} {what}");
        let alert = Self::of_tenant(kind, tenant, &format!("/{db}/{key}"), summary);
        Self { key: Some(key.clone()), ..alert }
    }
}

impl Monitor {
    pub(super) async fn conditions(&self, settings: &Alerts) -> Conditions {
        let (detail, kafka, pools) = (self.detail(None).await, self.kafka_lag(), self.pools());
        let mut holding = Vec::from_iter(pools.iter().flat_map(|pool| of_pool(pool, settings)));
        self.gateway.each_tenant(|tenant| holding.extend(quota_near(tenant, settings)));
        holding.extend(detail.hot_keys.iter().filter_map(|key| hot_key(key, settings)));
        holding.extend(self.growth().iter().filter_map(|(pool, it)| grown(pool, it, settings)));
        holding.extend(kafka.tenants.iter().filter_map(parked));
        holding.retain(|alert| !settings.mute.contains(&alert.kind));

        let is_blind = pools.iter().any(|pool| {
            pool.nodes.is_empty()
                || pool.nodes.iter().any(|it| it.is_primary && it.problem.is_some())
        });
        let mut is_uncounted = false;
        for alert in self.ledger().firing.values().filter(|it| it.kind == AlertKind::QuotaNear) {
            let id = alert.tenant.as_ref().map_or("", TenantId::as_str);
            is_uncounted |= self.gateway.with_tenant(id, |it| it.used().is_none()) == Some(true);
        }
        let unknown = [
            (AlertKind::Skew, is_blind),
            (AlertKind::QuotaNear, is_uncounted),
            (AlertKind::HotKey, !detail.silent.is_empty()),
            (AlertKind::KafkaParked, kafka.is_configured && kafka.measured_ms.is_none()),
        ];
        let unknown = unknown.into_iter().filter(|it| it.1 && !settings.mute.contains(&it.0));
        Conditions { holding, unknown: unknown.map(|(kind, _)| kind).collect() }
    }
}

fn of_pool(pool: &PoolLoad, settings: &Alerts) -> Vec<Alert> {
    let (name, mut alerts) = (&pool.name, Vec::new());
    let mut raise = |kind, detail: &str, summary| {
        let alert = Alert::new(kind, &format!("{name}{detail}"), summary);
        alerts.push(Alert { pool: Some(name.clone()), ..alert });
    };
    if let Some(problem) = &pool.problem {
        raise(AlertKind::PoolDown, "", format!("Pool {name} cannot be used: {problem}"));
    }
    if let Some((_, old)) = pool.last_failover.as_ref().filter(|it| now_ms() < it.0 + FAILOVER_MS) {
        let summary = format!("Pool {name} has failed over: {old} is no longer a primary");
        raise(AlertKind::Failover, &format!("/{old}"), summary);
    }
    for (what, skew) in [("memory", &pool.memory_skew), ("load", &pool.load_skew)] {
        if let Some(skew) = skew.as_ref().filter(|skew| skew.times_others >= settings.skew) {
            let (node, times) = (&skew.node, skew.times_others);
            let summary =
                format!("Node {node} of pool {name} has {times:.1} times the {what} of the others");
            raise(AlertKind::Skew, &format!("/{what}"), summary);
        }
    }
    alerts
}

/// A tenant that evicts is meant to be full.
fn quota_near(tenant: Observed, settings: &Alerts) -> Option<Alert> {
    let (used, own) = (tenant.used().filter(|used| used.keys > 0)?, tenant.settings());
    let is_near = |used, most: &u64| share(used, *most) >= settings.quota;
    let (part, limit) = match (own.max_memory.map(|size| size.0), own.max_keys) {
        _ if own.when_full == WhenFull::Evict => return None,
        (Some(most), _) if is_near(used.bytes, &most) => {
            (share(used.bytes, most), format!("max_memory, {}", size(most)))
        }
        (_, Some(most)) if is_near(used.keys, &most) => {
            (share(used.keys, most), format!("max_keys, {}", count(most)))
        }
        _ => return None,
    };
    let summary = format!("Tenant {} is at {} of its {limit}", tenant.id(), percent(part));
    let alert = Alert::of_tenant(AlertKind::QuotaNear, tenant.id(), "", summary);
    Some(Alert { pool: Some(tenant.pool().into()), ..alert })
}

fn hot_key(key: &HotKey, settings: &Alerts) -> Option<Alert> {
    let rate = key.requests_per_second as u64;
    let what = format!("takes {} requests a second", count(rate));
    (rate >= settings.hot_key_ops).then(|| Alert::of_key(AlertKind::HotKey, &key.name, what))
}

fn grown(pool: &str, growth: &Growth, settings: &Alerts) -> Option<Alert> {
    let Growth { tenant, key, since_ms, old_bytes, new_bytes } = growth;
    let (old, new, since) = (size(*old_bytes), size(*new_bytes), time(*since_ms as i64));
    let what = format!("has grown from {old} to {new} since {since}");
    let alert = match key {
        Some(key) => Alert::of_key(AlertKind::BigKeyGrowth, key, what),
        None => {
            Alert::of_tenant(AlertKind::TenantGrowth, tenant, "", format!("Tenant {tenant} {what}"))
        }
    };
    (growth.ratio() >= settings.growth).then(|| Alert { pool: Some(pool.into()), ..alert })
}

fn parked(lag: &TenantLag) -> Option<Alert> {
    let TenantLag { topic, group, state, .. } = lag;
    let (tenant, backlog) = (lag.tenant.as_ref().filter(|_| lag.parked)?, count(lag.backlog));
    let summary = format!(
        "Tenant {tenant} is parked ({state}) in group {group}, with {backlog} records of {topic}"
    );
    Some(Alert::of_tenant(AlertKind::KafkaParked, tenant, &format!("/{group}"), summary))
}

#[cfg(test)]
mod tests {
    use cotenant_tenancy::config::Config;

    use super::*;
    use crate::Skew;

    #[test]
    fn a_pool_alerts_on_skew_from_the_threshold_and_on_a_failover_for_a_while() {
        let settings = Config::parse("c.toml".as_ref(), "").unwrap().alerts;
        let ids = |times_others, age_ms: u64| {
            let pool = PoolLoad {
                name: "big".into(),
                load_skew: Some(Skew { node: "a:1".into(), times_others }),
                last_failover: Some((now_ms() - age_ms, "b:1".into())),
                ..PoolLoad::default()
            };
            Vec::from_iter(of_pool(&pool, &settings).into_iter().map(|alert| alert.id))
        };
        assert_eq!(ids(3.0, 0), ["failover/big/b:1", "skew/big/load"]);
        assert!(ids(2.9, FAILOVER_MS).is_empty());
    }

    #[test]
    fn only_a_parked_tenant_alerts() {
        let alert = |is_parked| {
            parked(&TenantLag {
                topic: "events".into(),
                group: "mail".into(),
                tenant: "acme".parse().ok(),
                backlog: 1200,
                state: "failing".into(),
                parked: is_parked,
                age_seconds: None,
                retention_left_seconds: None,
            })
        };
        let summary = "Tenant acme is parked (failing) in group mail, with 1,200 records of events";
        assert_eq!(alert(true).unwrap().summary, summary);
        assert_eq!(alert(false), None);
    }
}
