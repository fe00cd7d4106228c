//! Backing up, restoring and correcting what gateways share.

use axum::Json;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Path, State};
use axum::http::Method;
use axum::response::IntoResponse;
use cotenant_gateway::enrolment::Denial;
use cotenant_pools::state::Backup;
use serde::Deserialize;
use serde_json::json;

use crate::Admin;
use crate::answer::{Answer, Refusal, parse, tenant_id};
use crate::route::{Audit, JSON, Readers, Route};

const MAX_BACKUP_BYTES: usize = 256 << 20;

#[rustfmt::skip]
pub fn routes() -> Vec<Route> {
    vec![
        Route::read("/api/v1/state/export", Readers::Admins, "The shared state, with hashes of passwords and tokens", export)
            .audit(Audit::AtEnd)
            .reply("records", "object", "By kind and name"),
        Route::change(Method::POST, "/api/v1/state/import", "Restore the records of an export that are newer", import)
            .upload(JSON)
            .reply("records", "integer", "How many the export has")
            .reply("restored", "integer", "How many were newer"),
        Route::change(Method::PUT, "/api/v1/tenants/{id}/place", "Record where a tenant's data is; none moves", place)
            .field("pool", "string", "Its data on any other pool is hidden from it")
            .reply("epoch", "integer", "Of the new placement"),
    ]
}

async fn export(State(admin): State<Admin>) -> Answer {
    admin.gateway.store().refresh().await.map_err(Denial::from)?;
    Ok(Json(admin.gateway.store().export()).into_response())
}

async fn import(State(admin): State<Admin>, body: Body) -> Answer {
    let bytes = to_bytes(body, MAX_BACKUP_BYTES).await;
    let bytes = bytes.map_err(|_| Refusal::invalid("the body is cut short, or over 256mb"))?;
    let backup = Backup::parse(&bytes).map_err(Refusal::invalid)?;
    let records = backup.count();
    let restored = admin.gateway.store().import(backup).await.map_err(Denial::from)?;
    Ok(Json(json!({ "records": records, "restored": restored })).into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Placing {
    pool: String,
}

async fn place(State(admin): State<Admin>, Path(id): Path<String>, body: Bytes) -> Answer {
    let epoch =
        admin.gateway.tenants().place(&tenant_id(&id)?, &parse::<Placing>(&body)?.pool).await?;
    Ok(Json(json!({ "epoch": epoch })).into_response())
}
