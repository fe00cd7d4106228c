//! The checks that a supervisor or a load balancer makes.

use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;

use crate::Admin;
use crate::route::Route;

const PATIENCE: Duration = Duration::from_secs(5);

pub fn routes() -> Vec<Route> {
    vec![Route::open("/healthz", liveness), Route::open("/readyz", readiness)]
}

async fn liveness(State(admin): State<Admin>) -> (StatusCode, &'static str) {
    match admin.gateway.is_alive(PATIENCE).await {
        true => (StatusCode::OK, "alive\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "a thread is stuck\n"),
    }
}

async fn readiness(State(admin): State<Admin>) -> (StatusCode, String) {
    match admin.gateway.why_unready() {
        None => (StatusCode::OK, "ready\n".into()),
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
    }
}
