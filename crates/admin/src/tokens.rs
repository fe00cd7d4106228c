//! The tokens that the API takes: those of the file, and those made at run time.

use std::time::{Duration, UNIX_EPOCH};

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use cotenant_gateway::enrolment::IssuedToken;
use cotenant_tenancy::{PasswordHash, Role, TenantId};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Admin;
use crate::answer::{Answer, Refusal, parse};
use crate::caller::Caller;
use crate::route::{Readers, Route};

const UNCONFIRMED: &str = "Gateways that have not yet said that the change is in force";

#[rustfmt::skip]
pub fn routes() -> Vec<Route> {
    vec![
        Route::read("/api/v1/whoami", Readers::Anyone, "The caller's own token", whoami)
            .reply("name", "string", "The token's name")
            .reply("role", "string", "admin, read-only or tenant"),
        Route::read("/api/v1/tokens", Readers::Operators, "List tokens, without their text", list)
            .reply("tokens", "array", "Each with its name, role, tenant and source"),
        Route::change(Method::POST, "/api/v1/tokens", "Make a token", create)
            .field("name", "string", "What the audit log calls it")
            .field("role", "string", "admin or read-only")
            .field("tenant", "string", "In place of a role: the one tenant that it may read about")
            .reply("token", "string", "It is stored as a hash, and never shown again")
            .reply("unconfirmed", "array", UNCONFIRMED)
            .status(StatusCode::CREATED),
        Route::change(Method::DELETE, "/api/v1/tokens/{name}", "Revoke a token", revoke)
            .reply("unconfirmed", "array", UNCONFIRMED),
    ]
}

impl Admin {
    pub(crate) fn holder_of(&self, token: &[u8]) -> Option<Caller> {
        let (config, hash) = (self.gateway.config(), PasswordHash::of(token));
        // The file means its own tenant of that id, which is ignored if the API has added one.
        let is_added = |id: &TenantId| {
            self.gateway.tenant_settings(id.as_str()).is_some_and(|it| it.access.is_added)
        };
        let declared = config.tokens.iter().find(|token| token.hash == hash);
        let declared = declared.filter(|token| !token.role.tenant().is_some_and(is_added));
        let declared = declared.map(|token| (token.name.clone(), token.role.clone()));
        let (name, role) = declared.or_else(|| self.gateway.tenants().token(token))?;
        Some(Caller::new(name, role))
    }
}

async fn whoami(caller: Caller) -> Json<Value> {
    Json(json!({ "name": caller.name, "role": caller.role(), "tenant": caller.tenant() }))
}

async fn list(State(admin): State<Admin>) -> Json<Value> {
    let row = |name: &str, role: &Role, issued: Option<&IssuedToken>| {
        let time =
            |it: &IssuedToken| UNIX_EPOCH + Duration::from_millis(it.created_at_ms.unsigned_abs());
        json!({
            "name": name,
            "role": role.as_str(),
            "tenant": role.tenant(),
            "source": if issued.is_some() { "api" } else { "file" },
            "created_at": issued.map(|it| humantime::format_rfc3339_seconds(time(it)).to_string()),
            "created_by": issued.map(|it| &it.created_by),
        })
    };
    let (config, issued) = (admin.gateway.config(), admin.gateway.tenants().tokens());
    let declared = config.tokens.iter().map(|token| row(&token.name, &token.role, None));
    let issued = issued.iter().map(|(name, token)| row(name, &token.role, Some(token)));
    Json(json!({ "tokens": Vec::from_iter(declared.chain(issued)) }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewToken {
    name: String,
    role: Option<String>,
    tenant: Option<TenantId>,
}

async fn create(State(admin): State<Admin>, caller: Caller, body: Bytes) -> Answer {
    let NewToken { name, role, tenant } = parse(&body)?;
    let role = Role::parse(role.as_deref(), tenant).map_err(Refusal::invalid)?;
    let (token, unconfirmed) =
        admin.gateway.tenants().issue_token(&name, &role, &caller.name).await?;
    let reply = json!({ "token": token.expose(), "unconfirmed": unconfirmed });
    Ok((StatusCode::CREATED, Json(reply)).into_response())
}

async fn revoke(State(admin): State<Admin>, Path(name): Path<String>) -> Answer {
    let unconfirmed = admin.gateway.tenants().revoke_token(&name).await?;
    Ok(Json(json!({ "unconfirmed": unconfirmed })).into_response())
}
