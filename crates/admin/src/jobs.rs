//! Jobs of every kind, and split keys. Any gateway answers, whichever of them runs a job.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, RawQuery, State};
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use cotenant_jobs::Pace;
use cotenant_jobs::job::{Order, Request};
use serde::Deserialize;
use serde_json::json;

use crate::Admin;
use crate::answer::{Answer, Refusal, parameters, parse};
use crate::caller::Caller;
use crate::route::{Readers, Route};

#[rustfmt::skip]
pub fn routes() -> Vec<Route> {
    let ordering = |path, summary, order: Order| {
        let handler = move |admin, job, body| give(admin, job, order, body);
        Route::change(Method::POST, path, summary, handler).status(StatusCode::ACCEPTED)
            .field("pace", "integer", "A new pace")
    };
    vec![
        Route::read("/api/v1/jobs", Readers::Anyone, "Splits, merges, purges and moves, newest first", list)
            .query("tenant", "Only this tenant's").reply("jobs", "array", "Each with its state, progress and history"),
        Route::read("/api/v1/jobs/{job}", Readers::Anyone, "One job", show),
        Route::change(Method::POST, "/api/v1/jobs", "Start a split, a merge or a purge", start)
            .status(StatusCode::ACCEPTED)
            .field("kind", "string", "split, merge or purge").field("tenant", "string", "Its id")
            .field("key", "string", "As the tenant names it").field("key_hex", "string", "In place of key")
            .field("db", "integer", "The database").field("pace", "integer", "The percentage of a server's time")
            .field("dry_run", "boolean", "A split only says what it would do, and a purge only counts")
            .field("watch_ms", "integer", "How long a split watches the traffic first")
            .field("pattern", "boolean", "Purge every key that matches")
            .field("keep", "integer", "Purge all but so many members").field("oldest", "string", "head or tail")
            .field("before", "string", "Purge lower scores or ids").field("members", "string", "Purge members that match")
            .field("step", "integer", "Keys or members in one step")
            .reply("job", "object", "Null for a split's dry run").reply("survey", "object", "What a split has found"),
        ordering("/api/v1/jobs/{job}/pause", "Stop a job where it is", Order::Pause),
        ordering("/api/v1/jobs/{job}/resume", "Let a job go on", Order::Resume),
        ordering("/api/v1/jobs/{job}/cancel", "Call a job off", Order::Cancel),
        Route::read("/api/v1/tenants/{id}/splits", Readers::OwnTenant, "A tenant's split keys", splits)
            .reply("splits", "array", "Each with its database, type and buckets"),
    ]
}

fn no_job() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "there is no such job")
}

async fn list(State(admin): State<Admin>, caller: Caller, RawQuery(query): RawQuery) -> Answer {
    let [only] = parameters(query, ["tenant"])?;
    let (own, mut jobs) = (caller.tenant(), admin.gateway.jobs().list());
    jobs.retain(|job| {
        own.is_none_or(|own| *own == job.tenant)
            && only.as_ref().is_none_or(|id| id == job.tenant.as_str())
    });
    Ok(Json(json!({ "jobs": jobs })).into_response())
}

async fn show(State(admin): State<Admin>, caller: Caller, Path(id): Path<String>) -> Answer {
    let job = admin.gateway.jobs().get(&id).filter(|job| caller.may_see(job.tenant.as_str()));
    Ok(Json(job.ok_or_else(no_job)?).into_response())
}

async fn start(State(admin): State<Admin>, body: Bytes) -> Answer {
    let request = parse::<Request>(&body)?;
    request.check().map_err(|why| Refusal::new(StatusCode::BAD_REQUEST, why))?;
    if !admin.gateway.has_tenant(request.tenant.as_str()) {
        return Err(Refusal::no_tenant(request.tenant.as_str()));
    }
    let started = admin.gateway.jobs().start(&request).await?;
    let status = if started.job.is_some() { StatusCode::ACCEPTED } else { StatusCode::OK };
    Ok((status, Json(started)).into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Repacing {
    pace: Option<Pace>,
}

async fn give(
    State(admin): State<Admin>,
    Path(id): Path<String>,
    order: Order,
    body: Bytes,
) -> Answer {
    let job = admin.gateway.jobs().order(&id, order, parse::<Repacing>(&body)?.pace).await?;
    Ok((StatusCode::ACCEPTED, Json(job.ok_or_else(no_job)?)).into_response())
}

async fn splits(State(admin): State<Admin>, Path(id): Path<String>) -> Answer {
    let splits = admin.gateway.jobs().split_keys(&id).ok_or_else(|| Refusal::no_tenant(&id))?;
    Ok(Json(json!({ "splits": splits })).into_response())
}
