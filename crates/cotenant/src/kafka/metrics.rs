//! A pipeline's state for Prometheus.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use cotenant_kafka::{NO_TENANT, Status, TenantProgress};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Metric<T> = (&'static str, MetricType, &'static str, fn(&T) -> Option<f64>);

#[rustfmt::skip]
const PER_TENANT: [Metric<TenantProgress>; 9] = [
    ("backlog_records", Gauge, "Records not yet delivered.", |t| Some(t.lag.backlog as f64)),
    ("backlog_age_seconds", Gauge, "The age of the oldest of them.", |t| t.lag.age_seconds.or(Some(0.0))),
    ("retention_left_seconds", Gauge, "Time until the topic may drop it.", |t| t.lag.retention_left_seconds),
    ("parked", Gauge, "1 if the tenant is behind the shared reader.", |t| Some(t.lag.parked.into())),
    ("failing", Gauge, "1 if its last delivery failed.", |t| Some((t.lag.state == "failing").into())),
    ("spilled", Gauge, "1 if its oldest records are safe in the spill topic.", |t| Some(t.lag.spilled.into())),
    ("lost_offsets", Gauge, "Offsets deleted before it read them.", |t| Some(t.lag.lost_offsets as f64)),
    ("delivered_records", Counter, "Records delivered or set aside.", |t| Some(t.delivered as f64)),
    ("failed_batches", Counter, "Deliveries that failed.", |t| Some(t.failed_batches as f64)),
];

#[rustfmt::skip]
const OVERALL: [Metric<Status>; 4] = [
    ("tenants", Gauge, "Tenants known to this instance.", |s| Some(s.tenants.len() as f64)),
    ("buffered_bytes", Gauge, "Memory in tenants' lanes.", |s| Some(s.buffered_bytes as f64)),
    ("quarantined_records", Counter, "Records sent to quarantine.", |s| Some(s.quarantined as f64)),
    ("unread_lost_offsets", Counter, "Offsets deleted before the group read them.", |s| Some(s.unread_lost_offsets as f64)),
];

struct Live<F>(F);

impl<F> fmt::Debug for Live<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Live")
    }
}

impl<F: Fn() -> Status + Send + Sync + 'static> Collector for Live<F> {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let status = self.0();
        for (name, kind, help, value) in OVERALL {
            put(encoder.encode_descriptor(name, help, None, kind)?, kind, value(&status))?;
        }
        for (name, kind, help, value) in PER_TENANT {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for tenant in &status.tenants {
                let labels =
                    [("tenant", tenant.lag.tenant.as_ref().map_or(NO_TENANT, |id| id.as_str()))];
                put(family.encode_family(&labels)?, kind, value(tenant))?;
            }
        }
        Ok(())
    }
}

fn put(encoder: MetricEncoder<'_>, kind: MetricType, value: Option<f64>) -> fmt::Result {
    match (kind, value) {
        (_, None) => Ok(()),
        (Counter, Some(value)) => ConstCounter::new(value as u64).encode(encoder),
        (_, Some(value)) => ConstGauge::new(value.round() as i64).encode(encoder),
    }
}

/// Returns once it listens.
pub async fn serve(
    address: SocketAddr,
    labels: [(&'static str, String); 2],
    status: impl Fn() -> Status + Send + Sync + 'static,
) -> Result<()> {
    // The encoder writes label values as they are.
    let escape =
        |value: &str| value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    let labels = labels.map(|(name, value)| (name.into(), escape(&value).into()));
    let mut registry = Registry::with_prefix_and_labels("cotenant_kafka", labels.into_iter());
    registry.register_collector(Box::new(Live(status)));
    let registry = Arc::new(registry);
    let render = move || {
        let mut page = String::new();
        text::encode(&mut page, &registry).map(|()| ([(header::CONTENT_TYPE, CONTENT_TYPE)], page))
    };
    // Thousands of tenants take a while to write out, and deliveries should not wait for that.
    let page = async move || {
        let page = tokio::task::spawn_blocking(render).await;
        page.ok().and_then(Result::ok).ok_or(StatusCode::INTERNAL_SERVER_ERROR)
    };
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot serve metrics on {address}"))?;
    tokio::spawn(axum::serve(listener, Router::new().route("/metrics", get(page))).into_future());
    Ok(())
}
