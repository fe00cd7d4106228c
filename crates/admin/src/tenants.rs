//! Tenants and pools as they are now.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use cotenant_gateway::TenantStatus;
use serde_json::{Value, json};

use crate::Admin;
use crate::caller::Caller;
use crate::route::{Readers, Route};

pub fn routes() -> Vec<Route> {
    vec![
        Route::read("/api/v1/tenants", Readers::Anyone, "List tenants", tenants).reply(
            "tenants",
            "array",
            "Each with its place, limits and this gateway's counts",
        ),
        Route::read("/api/v1/pools", Readers::Operators, "List pools", pools).reply(
            "pools",
            "array",
            "Each with its nodes and their health",
        ),
        Route::read("/api/v1/state", Readers::Operators, "Whether the shared state is up", state)
            .reply("state", "object", "The state pool, its problem if any, and the gateways"),
    ]
}

async fn tenants(
    State(admin): State<Admin>,
    caller: Caller,
) -> Json<BTreeMap<&'static str, Vec<TenantStatus>>> {
    let (mut tenants, own) = (admin.gateway.status().tenants, caller.tenant());
    tenants.retain(|tenant| own.is_none() || caller.may_see(tenant.id.as_str()));
    // A notice may name another tenant.
    tenants.iter_mut().filter(|_| own.is_some()).for_each(|tenant| tenant.notice = None);
    Json([("tenants", tenants)].into())
}

async fn state(State(admin): State<Admin>) -> Json<Value> {
    Json(json!({ "state": admin.gateway.state_status() }))
}

async fn pools(State(admin): State<Admin>) -> Json<Value> {
    Json(json!({ "pools": admin.gateway.pool_statuses() }))
}
