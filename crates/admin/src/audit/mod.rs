//! The audit log: who asked for which change, when, and what came of it.

mod entry;
mod log;

use std::sync::Arc;

use axum::Json;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{RawQuery, Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::Admin;
use crate::answer::{Answer, Refusal, parameters};
use crate::route::{About, Audit, Readers, Route};
use entry::Asked;
pub use entry::Entry;
pub use log::Log;

const MAX_BODY_BYTES: usize = 1 << 20;

pub fn routes() -> Vec<Route> {
    vec![
        Route::read("/api/v1/audit", Readers::Operators, "The audit log of all gateways", list)
            .query("tenant", "Only changes to this tenant")
            .query("limit", "How many entries; 100 by default")
            .reply("entries", "array", "Newest first")
            .reply("gap", "string", "Present if only this gateway's entries could be read: why"),
    ]
}

async fn list(State(admin): State<Admin>, RawQuery(query): RawQuery) -> Answer {
    let [tenant, limit] = parameters(query, ["tenant", "limit"])?;
    let limit = limit.map_or(Ok(100), |limit| limit.parse());
    let limit = limit.map_err(|_| Refusal::invalid("`limit` is a whole number"))?;
    let (entries, gap) = admin.audit.latest(&admin.gateway, tenant.as_deref(), limit).await;
    let mut reply = json!({ "entries": entries });
    gap.into_iter().for_each(|gap| reply["gap"] = gap.into());
    Ok(Json(reply).into_response())
}

/// Runs a change and records it. Both go on if the caller hangs up.
pub async fn record(
    admin: Admin,
    about: Arc<About>,
    (who, id): (String, Option<String>),
    request: Request,
    next: Next,
) -> Response {
    let work = tokio::spawn(async move {
        let (head, body) = request.into_parts();
        let (body, seen) = match about.upload {
            Some(_) => (Some(body), Bytes::new()),
            None => match to_bytes(body, MAX_BODY_BYTES).await {
                Ok(bytes) => (Some(Body::from(bytes.clone())), bytes),
                Err(_) => (None, Bytes::new()),
            },
        };
        let asked = Asked { who, about, uri: head.uri.clone(), id, body: seen };
        let is_known = asked.id.as_ref().is_some_and(|id| admin.gateway.has_tenant(id));
        if asked.about.audit == Audit::AlsoAtStart && is_known {
            let entry = Entry::of_request(&asked, StatusCode::PROCESSING, None);
            admin.audit.add(&admin.gateway, entry).await;
        }
        let response = match body {
            Some(body) => next.run(Request::from_parts(head, body)).await,
            None => crate::error(StatusCode::PAYLOAD_TOO_LARGE, "the body is at most 1mb"),
        };
        let refusal = response.extensions().get::<Refusal>();
        let entry = Entry::of_request(&asked, response.status(), refusal.map(|it| &*it.message));
        admin.audit.add(&admin.gateway, entry).await;
        response
    });
    work.await.unwrap_or_else(|_| crate::error(StatusCode::SERVICE_UNAVAILABLE, "it is stopping"))
}
