//! Advice on where tenants should be.

use std::collections::HashMap;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use cotenant_gateway::{Gateway, TenantStatus};
use cotenant_jobs::advice::{self, PoolUse, TenantUse};
use serde_json::json;
use tokio::task::JoinSet;

use crate::route::{Readers, Route};
use crate::{Admin, error};

/// Load is that which this gateway sees in so long.
const WINDOW: Duration = Duration::from_secs(2);

pub fn routes() -> Vec<Route> {
    let routes = [
        Route::read(
            "/api/v1/placement/advice",
            Readers::Operators,
            "Who has outgrown a pool",
            outgrown,
        ),
        Route::read(
            "/api/v1/placement/drain/{pool}",
            Readers::Operators,
            "How to empty a pool",
            drain,
        ),
    ];
    routes.map(|route| route.reply("moves", "array", "The moves that it advises")).into()
}

async fn outgrown(State(admin): State<Admin>) -> Response {
    let (pools, tenants) = tokio::join!(pools(&admin.gateway), tenants(&admin.gateway, WINDOW));
    Json(json!({ "moves": advice::outgrown(&pools, &tenants) })).into_response()
}

async fn drain(State(admin): State<Admin>, Path(pool): Path<String>) -> Response {
    let (pools, tenants) =
        tokio::join!(pools(&admin.gateway), tenants(&admin.gateway, WINDOW / 10));
    if !pools.iter().any(|known| known.name == pool) {
        return error(StatusCode::NOT_FOUND, &format!("there is no pool {pool:?}"));
    }
    Json(json!({ "moves": advice::drain(&pool, &pools, &tenants) })).into_response()
}

async fn pools(gateway: &Gateway) -> Vec<PoolUse> {
    let pools = gateway.config().pools.clone().into_iter();
    let reads = pools.map(async |(name, settings)| PoolUse::read(&name, &settings).await);
    let mut pools = JoinSet::from_iter(reads).join_all().await;
    pools.sort_by(|a, b| a.name.cmp(&b.name));
    pools
}

async fn tenants(gateway: &Gateway, window: Duration) -> Vec<TenantUse> {
    let before = gateway.status().tenants.into_iter();
    let before: HashMap<_, _> = before.map(|it| (it.id, it.totals.server_time_ns)).collect();
    tokio::time::sleep(window).await;
    let config = gateway.config();
    let usage = |tenant: TenantStatus| {
        let now = tenant.totals.server_time_ns;
        let spent = now.saturating_sub(*before.get(&tenant.id).unwrap_or(&now));
        let tier = tenant.tier.and_then(|tier| config.tiers.get(&tier));
        TenantUse {
            id: tenant.id.to_string(),
            pool: tenant.pool,
            bytes: tenant.used_memory.unwrap_or(0),
            load: spent as f64 / window.as_nanos() as f64,
            allowed_pools: tier.map(|tier| tier.pools.clone()).unwrap_or_default(),
        }
    };
    gateway.status().tenants.into_iter().map(usage).collect()
}
