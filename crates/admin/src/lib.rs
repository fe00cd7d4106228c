//! The admin listener. Every route but the health checks needs the bearer token.
//!
//! Each subject has a module with a `routes` function. A refusal is `{"error": "..."}`.

mod metrics;
mod migrations;
mod placement;
mod tenants;
mod tls;
mod usage;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use cotenant_gateway::Gateway;
use cotenant_tenancy::{PasswordHash, Secret};
use parking_lot::{Mutex, RwLock};
use serde_json::json;
use tokio::net::TcpListener;

#[derive(Clone)]
pub struct Admin {
    gateway: Arc<Gateway>,
    token: Arc<RwLock<Option<PasswordHash>>>,
    chosen: Arc<Mutex<metrics::Chosen>>,
    /// To be set before it serves.
    pub tls: Option<Arc<cotenant_tls::Server>>,
}

impl Admin {
    /// It accepts no token until it is given one.
    pub fn new(gateway: Arc<Gateway>) -> Self {
        Self { gateway, token: Arc::default(), chosen: Arc::default(), tls: None }
    }

    pub fn set_token(&self, token: Option<&Secret>) {
        *self.token.write() = token.map(Secret::hash);
    }

    pub async fn serve(self, listener: TcpListener) -> std::io::Result<()> {
        let routes = Router::new()
            .merge(metrics::routes())
            .merge(migrations::routes())
            .merge(placement::routes())
            .merge(tenants::routes())
            .merge(usage::routes())
            .fallback(async || error(StatusCode::NOT_FOUND, "there is no such route"))
            .layer(middleware::from_fn_with_state(self.clone(), require_token))
            .route("/healthz", get(async || "alive\n"))
            .route("/readyz", get(readiness));
        match (self.tls.clone(), routes.with_state(self)) {
            (None, routes) => axum::serve(listener, routes).await,
            (Some(tls), routes) => axum::serve(tls::TlsPort::new(listener, tls), routes).await,
        }
    }
}

fn error(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({ "error": message }))).into_response()
}

async fn require_token(State(admin): State<Admin>, request: Request, next: Next) -> Response {
    let header = request.headers().get(AUTHORIZATION).map(|header| header.as_bytes());
    let given = header
        .and_then(|header| header.split_at_checked("Bearer ".len()))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer "))
        .map(|(_, token)| PasswordHash::of(token.trim_ascii()));
    if given.is_some() && given == *admin.token.read() {
        return next.run(request).await;
    }
    let refusal =
        error(StatusCode::UNAUTHORIZED, "send the admin token as `Authorization: Bearer TOKEN`");
    ([(WWW_AUTHENTICATE, "Bearer")], refusal).into_response()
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
