//! Bills and slow logs.

use axum::Json;
use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use cotenant_gateway::SlowEntry;
use cotenant_tenancy::TenantId;
use cotenant_usage::{Grain, Period, Query, unix_seconds};
use serde_json::json;

use crate::caller::Caller;
use crate::route::{Readers, Route};
use crate::{Admin, error};

pub fn routes() -> Vec<Route> {
    vec![
        Route::read(
            "/api/v1/usage",
            Readers::Anyone,
            "Usage and its cost, over all gateways",
            usage,
        )
        .query("month", "Such as 2027-01")
        .query("from", "The start of the period, in UTC")
        .query("to", "Its end")
        .query("by", "total, month, day or hour")
        .query("tenants", "Ids, with commas between them")
        .reply("usage", "array", "A line for each tenant and period")
        .reply("gaps", "array", "What could not be read"),
        Route::read(
            "/api/v1/tenants/{id}/slowlog",
            Readers::OwnTenant,
            "A tenant's slow log on this gateway",
            slowlog,
        )
        .reply("slowlog", "array", "Newest first"),
    ]
}

fn parse(text: &str) -> Result<Query, String> {
    let (mut times, mut grain, mut tenants) = ([None, None, None], Grain::Total, Vec::new());
    for (name, value) in url::form_urlencoded::parse(text.as_bytes()) {
        match &*name {
            "month" => times[0] = Some(value),
            "from" => times[1] = Some(value),
            "to" => times[2] = Some(value),
            "by" => {
                grain = serde_json::from_value(value.to_ascii_lowercase().into())
                    .map_err(|_| "`by` is total, month, day or hour")?;
            }
            "tenants" | "tenant" => tenants
                .extend(value.split(',').map(|id| TenantId::from_bytes(id.trim().as_bytes()))),
            _ => return Err("the parameters are month, from, to, by and tenants".into()),
        }
    }
    let period = Period::parse(times.each_ref().map(Option::as_deref), unix_seconds());
    let tenants = tenants.into_iter().collect::<Result<_, _>>();
    Ok(Query {
        period: period.map_err(|error| error.to_string())?,
        grain,
        tenants: tenants.map_err(|error| error.to_string())?,
    })
}

async fn usage(State(admin): State<Admin>, caller: Caller, RawQuery(text): RawQuery) -> Response {
    let mut query = match parse(&text.unwrap_or_default()) {
        Ok(query) => query,
        Err(message) => return error(StatusCode::BAD_REQUEST, &message),
    };
    if let Some(own) = caller.tenant() {
        if query.tenants.iter().any(|id| id != own) {
            return error(StatusCode::FORBIDDEN, "a tenant's token shows only its own usage");
        }
        query.tenants.insert(own.clone());
    }
    let mut unknown = query.tenants.clone();
    let mut report = match admin.gateway.usage(query).await {
        Ok(report) => report,
        Err(too_many) => return error(StatusCode::BAD_REQUEST, &too_many.to_string()),
    };
    if let Some(own) = caller.tenant() {
        let life = admin.gateway.tenants().life(own);
        report.usage.retain(|line| line.life == life);
    }
    // A misspelt name must not read as a bill of nothing.
    report.usage.iter().for_each(|line| _ = unknown.remove(&line.tenant));
    match unknown.iter().find(|id| !admin.gateway.has_tenant(id.as_str())) {
        Some(id) if report.gaps.is_empty() => error(
            StatusCode::NOT_FOUND,
            &format!("there is no tenant `{id}`, and no usage under that name in this period"),
        ),
        _ => Json(report).into_response(),
    }
}

async fn slowlog(State(admin): State<Admin>, caller: Caller, Path(id): Path<String>) -> Response {
    let Some(entries) = admin.gateway.slowlog(&id) else {
        return error(StatusCode::NOT_FOUND, "there is no such tenant");
    };
    let shown = |entry: &SlowEntry| {
        let all = Vec::from_iter(entry.arguments().iter().map(|argument| text(argument)));
        json!({
            "id": entry.id,
            "unix_seconds": entry.unix_seconds,
            "duration_us": entry.duration_us,
            "arguments": if caller.may_see_values() { all } else { admin.gateway.without_values(&all) },
            "client": entry.client,
            "client_name": text(&entry.client_name),
        })
    };
    Json(json!({ "slowlog": Vec::from_iter(entries.iter().map(shown)) })).into_response()
}

/// Bytes that are not UTF-8 are written as `\xNN`.
fn text(bytes: &[u8]) -> String {
    let chunks = bytes.utf8_chunks();
    chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}
