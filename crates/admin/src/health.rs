//! The checks that a supervisor or a load balancer makes.

use axum::extract::State;
use axum::http::StatusCode;

use crate::Admin;
use crate::route::Route;

pub fn routes() -> Vec<Route> {
    vec![Route::open("/healthz", async || "alive\n"), Route::open("/readyz", readiness)]
}

async fn readiness(State(admin): State<Admin>) -> (StatusCode, &'static str) {
    if admin.gateway.is_draining() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
    } else if admin.gateway.status().pools.iter().any(|pool| pool.up) {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "no pool is up\n")
    }
}
