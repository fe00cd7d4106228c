//! Bills and slow logs.

use axum::extract::{Path, RawQuery, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use cotenant_gateway::SlowEntry;
use cotenant_tenancy::TenantId;
use cotenant_usage::{Grain, Period, Query, unix_seconds};
use serde_json::{Value, json};

use crate::{Admin, error};

pub fn routes() -> Router<Admin> {
    Router::new()
        .route("/api/v1/usage", get(usage))
        .route("/api/v1/tenants/{id}/slowlog", get(slowlog))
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

async fn usage(State(admin): State<Admin>, RawQuery(text): RawQuery) -> Response {
    let query = match parse(&text.unwrap_or_default()) {
        Ok(query) => query,
        Err(message) => return error(StatusCode::BAD_REQUEST, &message),
    };
    let mut unknown = query.tenants.clone();
    let report = match admin.gateway.usage(query).await {
        Ok(report) => report,
        Err(too_many) => return error(StatusCode::BAD_REQUEST, &too_many.to_string()),
    };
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

async fn slowlog(State(admin): State<Admin>, Path(id): Path<String>) -> Response {
    let Some(entries) = admin.gateway.slowlog(&id) else {
        return error(StatusCode::NOT_FOUND, "there is no such tenant");
    };
    Json(json!({ "slowlog": Vec::from_iter(entries.iter().map(shown)) })).into_response()
}

/// Bytes that are not UTF-8 are written as `\xNN`.
fn shown(entry: &SlowEntry) -> Value {
    let text = |bytes: &Vec<u8>| {
        let chunks = bytes.utf8_chunks();
        chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
    };
    let (arguments, name): (Vec<String>, String) =
        (entry.arguments().iter().map(text).collect(), text(&entry.client_name));
    json!({
        "id": entry.id,
        "unix_seconds": entry.unix_seconds,
        "duration_us": entry.duration_us,
        "arguments": arguments,
        "client": entry.client,
        "client_name": name,
    })
}
