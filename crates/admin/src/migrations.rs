//! Moving a tenant. Any gateway answers, whichever of them runs the job.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use cotenant_jobs::Error;
use cotenant_jobs::migration::{self, Order, Place, Registry, Request, Whereabouts};
use serde::Deserialize;

use crate::Admin;
use crate::answer::{Answer, Refusal, parse};
use crate::route::{Readers, Route};

#[rustfmt::skip]
pub fn routes() -> Vec<Route> {
    let aimed = |route: Route| {
        route.field("to", "string", "The pool").field("placement", "string", "pinned or spread")
            .field("naming", "string", "transparent or prefixed")
            .field("options", "object", "pace, max_pause_ms, grace_ms, mirror_ms, replica_wait_ms, stop_before_cutover, ignore_clients, replace")
    };
    let begun = |path, summary, order: fn(&[u8]) -> Result<Order, Refusal>| {
        let handler = move |admin, id, body: Bytes| give(admin, id, order(&body));
        Route::change(Method::POST, path, summary, handler).status(StatusCode::ACCEPTED)
    };
    vec![
        Route::read("/api/v1/tenants/{id}/place", Readers::Operators, "Where a tenant's data is", whereabouts),
        Route::read("/api/v1/tenants/{id}/migration", Readers::Operators, "A tenant's latest move, or null", show),
        aimed(Route::change(Method::POST, "/api/v1/tenants/{id}/migration", "Start a move", start))
            .status(StatusCode::ACCEPTED),
        aimed(Route::change(Method::POST, "/api/v1/tenants/{id}/migration/preflight", "Check a move", preflight)),
        begun("/api/v1/tenants/{id}/migration/cutover", "Switch to the new pool", cutover)
            .field("max_pause_ms", "integer", "How long the tenant may be held")
            .field("ignore_clients", "boolean", "Do not stop for other clients of an exclusive source"),
        begun("/api/v1/tenants/{id}/migration/abort", "Give up a move", |_| Ok(Order::Abort)),
        begun("/api/v1/tenants/{id}/migration/purge", "Erase the old copy", |_| Ok(Order::Purge)),
    ]
}

fn registry(admin: &Admin, id: &str) -> Result<impl Registry + use<>, Refusal> {
    let found = id.parse().ok().and_then(|id| admin.gateway.migration(&id));
    found.ok_or_else(|| Refusal::no_tenant(id))
}

async fn destination(
    admin: &Admin,
    host: &impl Registry,
    request: &Request,
) -> Result<Place, Error> {
    let configured = admin.gateway.tenant_settings(host.tenant().as_str()).map(|it| it.placement);
    request.destination(host, configured.unwrap_or_default()).await
}

async fn whereabouts(State(admin): State<Admin>, Path(id): Path<String>) -> Answer {
    Ok(Json(Whereabouts::of(&registry(&admin, &id)?).await?).into_response())
}

async fn show(State(admin): State<Admin>, Path(id): Path<String>) -> Answer {
    Ok(Json(registry(&admin, &id)?.record()).into_response())
}

async fn preflight(State(admin): State<Admin>, Path(id): Path<String>, body: Bytes) -> Answer {
    let (host, request) = (registry(&admin, &id)?, parse::<Request>(&body)?);
    let to = destination(&admin, &host, &request).await?;
    Ok(Json(migration::preflight(&host, &to, &request.options).await?).into_response())
}

async fn start(State(admin): State<Admin>, Path(id): Path<String>, body: Bytes) -> Answer {
    let (host, request) = (registry(&admin, &id)?, parse::<Request>(&body)?);
    let to = destination(&admin, &host, &request).await?;
    let record = migration::start(&host, &to, &request.options).await?;
    Ok((StatusCode::ACCEPTED, Json(record)).into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cutover {
    max_pause_ms: Option<u64>,
    #[serde(default)]
    ignore_clients: bool,
}

fn cutover(body: &[u8]) -> Result<Order, Refusal> {
    let Cutover { max_pause_ms, ignore_clients } = parse(body)?;
    Ok(Order::CutOver { max_pause_ms, ignore_clients })
}

async fn give(
    State(admin): State<Admin>,
    Path(id): Path<String>,
    order: Result<Order, Refusal>,
) -> Answer {
    let record = migration::order(&registry(&admin, &id)?, order?).await?;
    Ok((StatusCode::ACCEPTED, Json(record)).into_response())
}
