//! The admin listener.
//!
//! Each subject has a module with a `routes` function. A route can be added only as a `Route`,
//! which says who may call it.

mod answer;
mod audit;
mod caller;
mod closing;
mod config;
mod dashboard;
mod guard;
mod health;
mod jobs;
mod keys;
mod life_cycle;
mod login;
mod metrics;
mod migrations;
mod monitoring;
mod openapi;
mod placement;
mod route;
mod state;
mod tenants;
mod tls;
mod tokens;
mod transfer;
mod usage;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use cotenant_gateway::Gateway;
use cotenant_monitor::Monitor;

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use answer::Refusal;
use route::Route;

fn routes() -> Vec<Route> {
    let subjects = [
        audit::routes(),
        config::routes(),
        dashboard::routes(),
        health::routes(),
        jobs::routes(),
        life_cycle::routes(),
        keys::routes(),
        metrics::routes(),
        migrations::routes(),
        monitoring::routes(),
        openapi::routes(),
        placement::routes(),
        state::routes(),
        tenants::routes(),
        tokens::routes(),
        transfer::routes(),
        usage::routes(),
    ];
    subjects.into_iter().flatten().collect()
}

#[derive(Clone)]
pub struct Admin {
    gateway: Arc<Gateway>,
    audit: Arc<audit::Log>,
    fixed: config::Fixed,
    transfers: Arc<Semaphore>,
    /// Counts the connections that the port's limit has closed.
    shed: Arc<AtomicU64>,
    /// To be started once the gateway is open.
    pub monitor: Arc<Monitor>,
    chosen: Arc<Mutex<metrics::Chosen>>,
    /// To be set before it serves.
    pub tls: Option<Arc<cotenant_tls::Server>>,
    /// The one to reload. To be set before it serves.
    pub file: Option<PathBuf>,
}

impl Admin {
    /// To be called on a tokio runtime.
    pub fn new(gateway: Arc<Gateway>) -> Self {
        let audit = Arc::<audit::Log>::default();
        tokio::spawn(audit.clone().keep_sharing(Arc::downgrade(&gateway)));
        Self {
            audit,
            fixed: config::Fixed::of(&gateway.config()),
            transfers: Semaphore::new(1).into(),
            shed: Arc::default(),
            chosen: Arc::default(),
            monitor: Monitor::new(gateway.clone()),
            tls: None,
            file: None,
            gateway,
        }
    }

    /// Once `stop` is ready it accepts no more, and ends when its requests have.
    pub async fn serve(
        self,
        listener: TcpListener,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> std::io::Result<()> {
        let shed = self.shed.clone();
        match (self.tls.clone(), guard::router(self, routes())) {
            (None, routes) => closing::serve_until(listener, routes, &shed, stop).await,
            (Some(tls), routes) => {
                closing::serve_until(tls::TlsPort::new(listener, tls), routes, &shed, stop).await
            }
        }
    }
}

fn error(status: StatusCode, message: &str) -> Response {
    Refusal::new(status, message).into_response()
}
