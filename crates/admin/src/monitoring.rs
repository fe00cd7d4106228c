//! What all gateways and pools are doing: the data of the dashboard and of `cotenant top`.

use std::fmt::Display;
use std::str::FromStr;

use axum::Json;
use axum::extract::{Path, RawQuery, State};
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use cotenant_monitor::Range;
use cotenant_monitor::views::Selection;
use serde_json::json;

use crate::Admin;
use crate::answer::{Answer, Refusal};
use crate::caller::Caller;
use crate::route::{Readers, Route};

const DEFAULT_ROWS: usize = 50;
const MOST_ROWS: usize = 1000;
const RANGE: &str = "Of the history: 5m, 1h or 24h";

#[rustfmt::skip]
pub fn routes() -> Vec<Route> {
    let nodes = async |State(admin): State<Admin>| Json(json!({ "pools": admin.monitor.pool_rows() }));
    let alerts = async |State(admin): State<Admin>| Json(admin.monitor.alerts());
    let scans = async |State(admin): State<Admin>| Json(json!({ "scans": admin.monitor.scans() }));
    let lag = async |State(admin): State<Admin>| Json(admin.monitor.kafka_lag());
    vec![
        Route::read("/api/v1/overview", Readers::Operators, "All gateways at a glance", overview)
            .query("range", RANGE)
            .reply("suspect", "object", "The tenant that takes most of a pool's time, its key and fixes; or null")
            .reply("leaders", "array", "The five tenants with the most server time")
            .reply("history", "object", "Of all tenants, as columns")
            .reply("gateways", "array", "Each that is in touch"),
        Route::read("/api/v1/ranking", Readers::Operators, "Tenants by their rates over all gateways", ranking)
            .query("by", "server_time, requests, memory, throttling, latency or name")
            .query("search", "A part of the id").query("pool", "Only this pool's")
            .query("offset", "How many to skip").query("limit", "50 by default, and at most 1000")
            .reply("total", "integer", "How many match").reply("tenants", "array", "With their rates in the last 20 seconds"),
        Route::read("/api/v1/tenants/{id}/activity", Readers::OwnTenant, "A tenant over all gateways", activity)
            .query("range", RANGE)
            .reply("history", "object", "As columns").reply("limits", "object", "Those in force")
            .reply("hot_keys", "array", "The hottest first").reply("big_keys", "array", "From traffic and from scans")
            .reply("slowlog", "array", "Newest first").reply("fixes", "array", "What can be done about its load or size"),
        Route::read("/api/v1/nodes", Readers::Operators, "Each pool's servers, with their memory and load", nodes)
            .reply("pools", "array", "Each with its nodes, skew and last failover"),
        Route::read("/api/v1/alerts", Readers::Operators, "Alerts, and how the webhook is doing", alerts)
            .reply("firing", "array", "The gravest kinds first").reply("resolved", "array", "Newest first"),
        Route::read("/api/v1/scans", Readers::Operators, "The latest scan of each pool", scans)
            .reply("scans", "array", "Each with the doctor's findings, the biggest keys and growth"),
        Route::change(Method::POST, "/api/v1/pools/{pool}/scan", "Have the doctor scan a configured pool", scan)
            .status(StatusCode::ACCEPTED).reply("pool", "string", "Its name"),
        Route::read("/api/v1/kafka/lag", Readers::Operators, "Tenants' backlogs in the file's consumer groups", lag)
            .reply("tenants", "array", "The parked first, and then the largest"),
    ]
}

fn bad(message: impl ToString) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, message)
}

/// The value of each of `names`. Any other parameter is refused.
fn parameters<const N: usize>(
    RawQuery(query): RawQuery,
    names: [&str; N],
) -> Result<[Option<String>; N], Refusal> {
    let mut values = names.map(|_| None);
    for (name, value) in url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
        let unknown = || bad(format!("this route takes only: {}", names.join(", ")));
        values[names.iter().position(|it| *it == name).ok_or_else(unknown)?] = Some(value.into());
    }
    Ok(values)
}

fn parsed<T: FromStr<Err: Display> + Default>(text: Option<String>) -> Result<T, Refusal> {
    text.map_or_else(|| Ok(T::default()), |text| text.trim().parse().map_err(bad))
}

fn range(query: RawQuery) -> Result<Range, Refusal> {
    let [range] = parameters(query, ["range"])?;
    parsed(range)
}

async fn overview(State(admin): State<Admin>, query: RawQuery) -> Answer {
    Ok(Json(admin.monitor.overview(range(query)?).await).into_response())
}

async fn ranking(State(admin): State<Admin>, query: RawQuery) -> Answer {
    let [by, search, pool, offset, limit] =
        parameters(query, ["by", "search", "pool", "offset", "limit"])?;
    let limit = limit.map_or(Some(DEFAULT_ROWS), |text| text.parse().ok());
    let selection = Selection {
        by: parsed(by)?,
        search: search.unwrap_or_default(),
        pool,
        offset: parsed(offset).map_err(|_| bad("`offset` is a whole number"))?,
        limit: (limit.filter(|limit| *limit <= MOST_ROWS))
            .ok_or_else(|| bad(format!("`limit` is a whole number, at most {MOST_ROWS}")))?,
    };
    Ok(Json(admin.monitor.ranking(&selection)).into_response())
}

async fn activity(
    State(admin): State<Admin>,
    caller: Caller,
    Path(id): Path<String>,
    query: RawQuery,
) -> Answer {
    let tenant = id.parse().map_err(|_| Refusal::no_tenant(&id))?;
    let page = admin.monitor.tenant_page(&tenant, range(query)?).await;
    let mut page = page.ok_or_else(|| Refusal::no_tenant(&id))?;
    // It may name another tenant.
    page.notice.take_if(|_| caller.tenant().is_some());
    for request in page.slowlog.iter_mut().filter(|_| !caller.may_see_values()) {
        request.arguments = admin.gateway.without_values(&request.arguments);
    }
    Ok(Json(page).into_response())
}

async fn scan(State(admin): State<Admin>, Path(pool): Path<String>) -> Answer {
    if !admin.monitor.request_scan(&pool) {
        return Err(Refusal::new(StatusCode::NOT_FOUND, "the file has no pool of this name"));
    }
    Ok((StatusCode::ACCEPTED, Json(json!({ "pool": pool }))).into_response())
}
