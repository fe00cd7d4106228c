//! Moving a tenant. Any gateway answers, whichever of them runs the job.

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use cotenant_jobs::Error;
use cotenant_jobs::migration::{self, Order, Place, Registry, Request, Whereabouts};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::Admin;

pub fn routes() -> Router<Admin> {
    Router::new()
        .route("/api/v1/tenants/{id}/place", get(whereabouts))
        .route("/api/v1/tenants/{id}/migration", get(show).post(start))
        .route("/api/v1/tenants/{id}/migration/preflight", post(preflight))
        .route("/api/v1/tenants/{id}/migration/{order}", post(order))
}

struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        crate::error(self.0, &self.1)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let is_final = matches!(error, Error::Failed(_));
        let status = if is_final { StatusCode::CONFLICT } else { StatusCode::SERVICE_UNAVAILABLE };
        Self(status, error.to_string())
    }
}

type Answer = Result<Response, Refusal>;

fn registry(admin: &Admin, id: &str) -> Result<impl Registry + use<>, Refusal> {
    let found = id.parse().ok().and_then(|id| admin.gateway.migration(&id));
    found.ok_or_else(|| Refusal(StatusCode::NOT_FOUND, format!("there is no tenant {id:?}")))
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body }).map_err(|error| {
        Refusal(StatusCode::BAD_REQUEST, format!("the body is not valid: {error}"))
    })
}

async fn destination(
    admin: &Admin,
    host: &impl Registry,
    request: &Request,
) -> Result<Place, Error> {
    let configured = admin.gateway.config().tenants.get(host.tenant()).map(|it| it.placement);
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
}

async fn order(
    State(admin): State<Admin>,
    Path((id, order)): Path<(String, String)>,
    body: Bytes,
) -> Answer {
    let order = match order.as_str() {
        "cutover" => Order::CutOver { max_pause_ms: parse::<Cutover>(&body)?.max_pause_ms },
        "abort" => Order::Abort,
        "purge" => Order::Purge,
        _ => return Err(Refusal(StatusCode::NOT_FOUND, "there is no such route".into())),
    };
    let record = migration::order(&registry(&admin, &id)?, order).await?;
    Ok((StatusCode::ACCEPTED, Json(record)).into_response())
}
