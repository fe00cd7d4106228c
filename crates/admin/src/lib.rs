//! The admin listener.
//!
//! Each subject has a module with a `routes` function. A route can be added only as a `Route`,
//! which says who may call it.

mod answer;
mod caller;
mod guard;
mod health;
mod jobs;
mod metrics;
mod migrations;
mod openapi;
mod placement;
mod route;
mod tenants;
mod tls;
mod tokens;
mod usage;

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use cotenant_gateway::Gateway;
use cotenant_tenancy::{PasswordHash, Secret};
use parking_lot::{Mutex, RwLock};
use tokio::net::TcpListener;

use answer::Refusal;
use route::Route;

fn routes() -> Vec<Route> {
    let subjects = [
        health::routes(),
        jobs::routes(),
        metrics::routes(),
        migrations::routes(),
        openapi::routes(),
        placement::routes(),
        tenants::routes(),
        tokens::routes(),
        usage::routes(),
    ];
    subjects.into_iter().flatten().collect()
}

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
        match (self.tls.clone(), guard::router(self, routes())) {
            (None, routes) => axum::serve(listener, routes).await,
            (Some(tls), routes) => axum::serve(tls::TlsPort::new(listener, tls), routes).await,
        }
    }
}

fn error(status: StatusCode, message: &str) -> Response {
    Refusal::new(status, message).into_response()
}
