//! The gateway's status as Prometheus metrics.

use std::fmt;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use cotenant_gateway::{Status, TenantStatus};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::{Admin, error};

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn routes() -> Router<Admin> {
    Router::new().route("/metrics", get(prometheus))
}

async fn prometheus(State(admin): State<Admin>) -> Response {
    match render(admin.gateway.status()) {
        Ok(text) => ([(header::CONTENT_TYPE, CONTENT_TYPE)], text).into_response(),
        Err(_) => error(StatusCode::INTERNAL_SERVER_ERROR, "the metrics could not be written"),
    }
}

fn render(status: Status) -> Result<String, fmt::Error> {
    let (mut registry, mut out) = (Registry::with_prefix("cotenant"), String::new());
    registry.register_collector(Box::new(Snapshot(status)));
    text::encode(&mut out, &registry).map(|()| out)
}

type Reading = fn(&TenantStatus) -> usize;

#[derive(Debug)]
struct Snapshot(Status);

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (status, out) = (&self.0, &mut encoder);
        let gauge = |value: usize| ConstGauge::new(value as i64);
        for (name, help, value) in [
            ("clients", "Open client connections", status.clients),
            (
                "buffered_bytes",
                "Bytes held for clients, against total_buffer",
                status.buffered_bytes,
            ),
        ] {
            gauge(value).encode(out.encode_descriptor(
                name,
                help,
                None,
                ConstGauge::<i64>::TYPE,
            )?)?;
        }
        let disconnects =
            status.disconnects.iter().map(|(why, count)| (*why, ConstCounter::new(*count)));
        family(out, "disconnects", "Client connections that ended", "reason", disconnects)?;
        let pools = status.pools.iter().map(|pool| (pool.name.as_str(), gauge(pool.up.into())));
        family(out, "pool_up", "Whether the pool can be reached", "pool", pools)?;

        let gauges: [(_, _, Reading); 4] = [
            ("tenant_cached_script_bytes", "Bytes in its script cache", |tenant| {
                tenant.cached_script_bytes
            }),
            ("tenant_clients", "Logged-in connections", |tenant| tenant.clients),
            ("tenant_links", "Backend connections of its own, against tenant_links", |tenant| {
                tenant.own_links
            }),
            ("tenant_buffered_bytes", "Bytes held, against tenant_buffer", |tenant| {
                tenant.buffered_bytes
            }),
        ];
        for (name, help, read) in gauges {
            let values =
                status.tenants.iter().map(|tenant| (tenant.id.as_str(), gauge(read(tenant))));
            family(out, name, help, "tenant", values)?;
        }
        let slow =
            status.tenants.iter().map(|t| (t.id.as_str(), ConstCounter::new(t.slow_scripts)));
        family(out, "tenant_slow_scripts", "Scripts that ran over 100 ms", "tenant", slow)?;
        let failures =
            status.tenants.iter().map(|t| (t.id.as_str(), ConstCounter::new(t.failed_logins)));
        family(out, "tenant_failed_logins", "Logins with a wrong password", "tenant", failures)
    }
}

/// The encoder does not escape label values, so they must be ids or fixed words.
fn family<'a, M: EncodeMetric + TypedMetric>(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    label: &str,
    values: impl IntoIterator<Item = (&'a str, M)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, M::TYPE)?;
    values
        .into_iter()
        .try_for_each(|(id, metric)| metric.encode(family.encode_family(&[(label, id)])?))
}
