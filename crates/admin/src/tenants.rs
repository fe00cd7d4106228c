//! Tenants and pools as they are now.

use axum::extract::State;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::Admin;

pub fn routes() -> Router<Admin> {
    Router::new()
        .route("/api/v1/tenants", get(tenants))
        .route("/api/v1/pools", get(pools))
        .route("/api/v1/state", get(state))
}

async fn tenants(State(admin): State<Admin>) -> Json<Value> {
    Json(json!({ "tenants": admin.gateway.status().tenants }))
}

async fn state(State(admin): State<Admin>) -> Json<Value> {
    Json(json!({ "state": admin.gateway.status().state }))
}

async fn pools(State(admin): State<Admin>) -> Json<Value> {
    Json(json!({ "pools": admin.gateway.status().pools }))
}
