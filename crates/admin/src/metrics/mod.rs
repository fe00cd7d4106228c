//! The gateway's status as Prometheus metrics.

mod chosen;
mod monitored;
mod moves;
mod text;

use std::time::Instant;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use cotenant_gateway::{Incidents, Status, TenantStatus, Totals};

use crate::Admin;
use crate::route::{Readers, Route};
pub use chosen::Chosen;
use text::{Number, Text};

/// A name after `cotenant_`, its help, and its reading. A name that ends in `_total` is a counter's.
type Metric<Of, Reading> = (&'static str, &'static str, fn(&Of) -> Reading);

#[rustfmt::skip]
const OF_GATEWAY: &[Metric<Status, usize>] = &[
    ("clients", "Open client connections", |s| s.clients),
    ("buffered_bytes", "Bytes held for clients, against total_buffer", |s| s.buffered_bytes),
    ("tenants", "Tenants that the gateway knows", |s| s.tenants.len()),
    ("gateways", "Gateways in touch, this one included", |s| s.state.gateways),
    ("state_up", "Whether the shared state can be read", |s| s.state.problem.is_none().into()),
    ("fleet_dropped_messages_total", "Messages between gateways that were too large or found a queue full", |s| s.state.dropped_messages as usize),
    ("misplaced_tenants", "Tenants that are refused, or are not where the file says", |s| s.tenants.iter().filter(|t| t.notice.is_some()).count()),
    ("usage_unshared_records", "Hourly usage records that the state pool lacks", |s| s.usage.unshared),
    ("usage_saved_locally", "Whether state_dir took the latest usage", |s| s.usage.is_saved_locally.into()),
    ("usage_saved_in_pool", "Whether the state pool took the latest usage", |s| s.usage.is_saved_in_pool.into()),
];

/// Each is given for the whole gateway, and as `tenant_<name>` for each chosen tenant.
#[rustfmt::skip]
const OF_TOTALS: &[Metric<Totals, Number>] = &[
    ("connections_total", "Logins", |t| t.connections.into()),
    ("commands_total", "Requests", |t| t.commands.into()),
    ("errors_total", "Error replies", |t| t.errors.into()),
    ("received_bytes_total", "Bytes of requests", |t| t.in_bytes.into()),
    ("sent_bytes_total", "Bytes of replies and messages", |t| t.out_bytes.into()),
    ("hits_total", "Values that were asked for and found", |t| t.hits.into()),
    ("misses_total", "Values that were asked for and not found", |t| t.misses.into()),
    ("coalesced_reads_total", "Reads that shared another's request to the server", |t| t.coalesced_reads.into()),
    ("near_cache_reads_total", "Reads that the near cache answered", |t| t.cached_reads.into()),
    ("compression_saved_bytes_total", "By how much compression shrank the values that were written", |t| t.compression_saved_bytes.into()),
    ("server_seconds_total", "Estimated time on the servers", |t| Number::micros(t.server_time_ns / 1000)),
];

/// `None` leaves the series out.
#[rustfmt::skip]
const OF_TENANT: &[Metric<TenantStatus, Option<u64>>] = &[
    ("tenant_memory_bytes", "Server memory that its keys take", |t| t.used_memory),
    ("tenant_max_memory_bytes", "Its max_memory", |t| t.max_memory),
    ("tenant_keys", "Its keys", |t| t.keys),
    ("tenant_evicted_keys_total", "Keys of its own that this gateway has evicted", |t| Some(t.evicted_keys)),
    ("tenant_clients", "Logged-in connections", |t| Some(t.clients as u64)),
    ("tenant_links", "Backend connections of its own, against tenant_links", |t| Some(t.own_links as u64)),
    ("tenant_buffered_bytes", "Bytes held, against tenant_buffer", |t| Some(t.buffered_bytes as u64)),
    ("tenant_cached_script_bytes", "Bytes in its script cache", |t| Some(t.cached_script_bytes as u64)),
    ("tenant_near_cache_bytes", "Bytes in its near cache, against near_cache_size", |t| Some(t.near_cache_bytes as u64)),
    ("tenant_hottest_key_requests_per_second", "Requests for its most requested key", |t| Some(t.peaks.hottest_key_requests_per_second)),
    ("tenant_hottest_key_bytes_per_second", "Traffic of its key with the most", |t| Some(t.peaks.hottest_key_bytes_per_second)),
    ("tenant_biggest_key_bytes", "Its biggest known key, if over 64 KiB", |t| Some(t.peaks.biggest_key_bytes)),
    ("tenant_fastest_key_growth_bytes_per_second", "Growth of its fastest-growing known key", |t| Some(t.peaks.fastest_key_growth_bytes_per_second)),
    ("tenant_slow_scripts_total", "Scripts that ran over 100 ms", |t| Some(t.slow_scripts)),
    ("tenant_slow_requests_total", "Entries made in its slow log", |t| Some(t.slow_requests)),
    ("tenant_failed_logins_total", "Logins with a wrong password", |t| Some(t.failed_logins)),
];

/// Like `OF_TOTALS`, with a series for each limit that has been met.
#[rustfmt::skip]
const OF_LIMITS: &[Metric<Incidents, Vec<(&str, Number)>>] = &[
    ("refusals_total", "Requests and logins that were refused", |i| by_limit(&i.refusals, Number::from)),
    ("throttles_total", "Times that requests had to wait", |i| by_limit(&i.throttles, Number::from)),
    ("throttled_seconds_total", "How long they waited", |i| by_limit(&i.throttled_us, Number::micros)),
];

fn by_limit<'a>(
    counts: impl IntoIterator<Item = (&'a &'static str, &'a u64)>,
    number: fn(u64) -> Number,
) -> Vec<(&'static str, Number)> {
    counts.into_iter().map(|(limit, count)| (*limit, number(*count))).collect()
}

pub fn routes() -> Vec<Route> {
    vec![
        Route::read("/metrics", Readers::Operators, "This gateway's metrics", prometheus)
            .media(text::CONTENT_TYPE),
    ]
}

async fn prometheus(State(admin): State<Admin>) -> impl IntoResponse {
    let status = admin.gateway.status();
    let chosen = admin.chosen.lock().among(&status.tenants, status.metrics_tenants, Instant::now());
    let mut text = render(&status, &chosen);
    text.family("admin_connections_shed_total", "Admin connections closed to keep to the limit")
        .sample(&[], admin.shed.load(std::sync::atomic::Ordering::Relaxed));
    monitored::render(&admin.monitor, &mut text);
    moves::render(&admin.gateway.moves(), status.metrics_tenants, &mut text);
    ([(header::CONTENT_TYPE, text::CONTENT_TYPE)], text.finish())
}

fn render(status: &Status, chosen: &[&TenantStatus]) -> Text {
    let mut text = Text::default();
    for (name, help, read) in OF_GATEWAY {
        text.family(name, help).sample(&[], read(status) as u64);
    }
    let omitted = (status.tenants.len() - chosen.len()) as u64;
    text.family("tenants_omitted", "Tenants without series of their own").sample(&[], omitted);
    text.family("disconnects_total", "Client connections that ended");
    status.disconnects.iter().for_each(|(why, count)| text.sample(&[("reason", why)], *count));
    text.family("pool_up", "Whether the pool can be reached");
    status.pools.iter().for_each(|pool| text.sample(&[("pool", &pool.name)], u64::from(pool.up)));

    let whole = [(Vec::new(), &status.totals, &status.incidents)];
    let each = chosen.iter().map(|t| (vec![("tenant", t.id.as_str())], &t.totals, &t.incidents));
    for (prefix, subjects) in [("", &whole[..]), ("tenant_", &Vec::from_iter(each))] {
        for (name, help, read) in OF_TOTALS {
            text.family(&format!("{prefix}{name}"), help);
            subjects.iter().for_each(|(labels, totals, _)| text.sample(labels, read(totals)));
        }
        for (name, help, read) in OF_LIMITS {
            text.family(&format!("{prefix}{name}"), help);
            for (labels, _, incidents) in subjects {
                for (limit, number) in read(incidents) {
                    text.sample(&[&labels[..], &[("limit", limit)]].concat(), number);
                }
            }
        }
        let help = "From reading a request to having its reply";
        text.family(&format!("{prefix}request_duration_seconds"), help);
        subjects.iter().for_each(|(labels, totals, _)| text.latency(labels, totals));
    }
    for (name, help, read) in OF_TENANT {
        text.family(name, help);
        for (id, value) in chosen.iter().filter_map(|tenant| Some((&tenant.id, read(tenant)?))) {
            text.sample(&[("tenant", id.as_str())], value);
        }
    }
    text
}
