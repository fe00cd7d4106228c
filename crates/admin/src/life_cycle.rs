//! Adding, changing and removing tenants.

use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, RawQuery, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::IntoResponse;
use cotenant_gateway::enrolment::{Edit, NewTenant, Revocation, Unconfirmed};
use cotenant_tenancy::config::Settings;
use cotenant_tenancy::{Secret, TenantId, TimeSpan};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::Admin;
use crate::answer::{Answer, Refusal, parameters, parse, tenant_id};
use crate::caller::Caller;
use crate::login::{Login, given_or_random};
use crate::route::{Readers, Route};

const DEFAULT_OVERLAP: Duration = Duration::from_secs(3600);

#[rustfmt::skip]
pub fn routes() -> Vec<Route> {
    let changed = |route: Route| {
        route
            .reply("tenant", "object", "As GET /api/v1/tenants/{id} gives it")
            .reply("unconfirmed", "array", "Gateways that have not yet said that the change is in force")
    };
    let with_login = |route| {
        changed(route)
            .field("password", "string", "At least 16 characters; by default a random one")
            .reply("password", "string", "It is stored as a hash, and never shown again")
            .reply("url", "string", "For the tenant's application")
    };
    let plain = |method, path, summary, edit: fn() -> Edit| {
        changed(Route::change(method, path, summary, move |admin, id| apply(admin, id, edit())))
    };
    vec![
        with_login(Route::change(Method::POST, "/api/v1/tenants", "Add a tenant", add))
            .field("id", "string", "1 to 64 of A-Z, a-z, 0-9, _ and -")
            .field("settings", "object", "As in the file, such as tier, pool and max_memory")
            .field("adopt", "boolean", "Take over the data that a tenant of the file has left under this id")
            .status(StatusCode::CREATED),
        Route::read("/api/v1/tenants/{id}", Readers::OwnTenant, "Show a tenant", show)
            .reply("state", "string", "active, suspended, invalid, removing or unclaimed")
            .reply("source", "string", "file or api")
            .reply("life", "integer", "Which of the tenants that have had this id, from 1")
            .reply("pool", "string", "Where its data is")
            .reply("settings", "object", "Each has its value, and whether it is from the tier, the file or the API")
            .reply("passwords", "array", "Whether each is read-only, and when it ends"),
        changed(Route::change(Method::PATCH, "/api/v1/tenants/{id}", "Change settings", set))
            .field("settings", "object", "As in the file; null takes back an earlier change"),
        changed(Route::change(Method::DELETE, "/api/v1/tenants/{id}", "Remove a tenant, and erase its data", remove))
            .query("confirm", "The id again")
            .query("abandon_data", "`true` frees the id and erases nothing, if its data cannot be erased")
            .status(StatusCode::ACCEPTED),
        plain(Method::POST, "/api/v1/tenants/{id}/suspend", "Close its connections and refuse its logins", || Edit::Suspend(true)),
        plain(Method::POST, "/api/v1/tenants/{id}/resume", "End a suspension", || Edit::Suspend(false)),
        with_login(Route::change(Method::POST, "/api/v1/tenants/{id}/passwords", "Give it a new password", rotate))
            .field("read_only", "boolean", "Whether it can only read")
            .field("overlap", "string", "How long earlier ones with the same rights stay good; 1h by default")
            .status(StatusCode::CREATED),
        plain(Method::DELETE, "/api/v1/tenants/{id}/passwords/old", "End every overlap now", || Edit::Revoke(Revocation::Old)),
        plain(Method::DELETE, "/api/v1/tenants/{id}/passwords/read-only", "Revoke its read-only passwords", || Edit::Revoke(Revocation::ReadOnly)),
    ]
}

/// The settings that have a value, and the names of those that are null.
fn split_settings(given: Map<String, Value>) -> Result<(Settings, Vec<String>), Refusal> {
    let (unset, set): (Map<_, _>, _) = given.into_iter().partition(|(_, value)| value.is_null());
    let set = Settings::deserialize(Value::Object(set));
    let set = set.map_err(|_| Refusal::invalid("a setting holds a null, or too large a number"))?;
    Ok((set, unset.into_iter().map(|(name, _)| name).collect()))
}

fn outcome(admin: &Admin, id: &TenantId, unconfirmed: Unconfirmed) -> Value {
    json!({ "tenant": admin.gateway.tenants().show(id).ok(), "unconfirmed": unconfirmed })
}

fn with_login(mut outcome: Value, login: Login) -> Answer {
    (outcome["url"], outcome["password"]) = (login.url.into(), login.password.into());
    Ok((StatusCode::CREATED, Json(outcome)).into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Addition {
    id: TenantId,
    #[serde(default)]
    settings: Map<String, Value>,
    password: Option<Secret>,
    #[serde(default)]
    adopt: bool,
}

async fn add(State(admin): State<Admin>, headers: HeaderMap, body: Bytes) -> Answer {
    let Addition { id, settings, password, adopt } = parse(&body)?;
    let (password, (settings, _)) = (given_or_random(password)?, split_settings(settings)?);
    let new = NewTenant { settings, password: password.hash(), adopts: adopt };
    let unconfirmed = admin.gateway.tenants().add(&id, &new).await?;
    with_login(outcome(&admin, &id, unconfirmed), Login::new(&admin, &headers, &id, &password))
}

async fn show(State(admin): State<Admin>, caller: Caller, Path(id): Path<String>) -> Answer {
    let mut tenant = admin.gateway.tenants().show(&tenant_id(&id)?)?;
    if caller.tenant().is_some() {
        // A notice or an obstacle may name another tenant.
        (tenant.notice, tenant.erasure, tenant.servers) = (None, None, None);
    }
    Ok(Json(tenant).into_response())
}

async fn apply(State(admin): State<Admin>, Path(id): Path<String>, edit: Edit) -> Answer {
    let id = tenant_id(&id)?;
    let unconfirmed = admin.gateway.tenants().edit(&id, &edit).await?;
    Ok(Json(outcome(&admin, &id, unconfirmed)).into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Changes {
    settings: Map<String, Value>,
}

async fn set(admin: State<Admin>, id: Path<String>, body: Bytes) -> Answer {
    let (set, unset) = split_settings(parse::<Changes>(&body)?.settings)?;
    apply(admin, id, Edit::Settings { set, unset }).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rotation {
    password: Option<Secret>,
    #[serde(default)]
    read_only: bool,
    overlap: Option<TimeSpan>,
}

async fn rotate(
    State(admin): State<Admin>,
    Path(id): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Answer {
    let (id, Rotation { password, read_only, overlap }) = (tenant_id(&id)?, parse(&body)?);
    let (password, overlap) =
        (given_or_random(password)?, overlap.map_or(DEFAULT_OVERLAP, |it| it.0));
    let edit = Edit::Rotate { password: password.hash(), is_read_only: read_only, overlap };
    let unconfirmed = admin.gateway.tenants().edit(&id, &edit).await?;
    with_login(outcome(&admin, &id, unconfirmed), Login::new(&admin, &headers, &id, &password))
}

async fn remove(
    State(admin): State<Admin>,
    Path(id): Path<String>,
    RawQuery(query): RawQuery,
) -> Answer {
    let (id, [confirmed, abandons]) =
        (tenant_id(&id)?, parameters(query, ["confirm", "abandon_data"])?);
    let abandons = abandons.map_or(Ok(false), |word| word.to_ascii_lowercase().parse());
    let abandons = abandons.map_err(|_| Refusal::invalid("`abandon_data` is true or false"))?;
    if confirmed.as_deref() != Some(id.as_str()) {
        return Err(Refusal::invalid(format!("this erases all of its data: add ?confirm={id}")));
    }
    let unconfirmed = admin.gateway.tenants().remove(&id, abandons).await?;
    Ok((StatusCode::ACCEPTED, Json(outcome(&admin, &id, unconfirmed))).into_response())
}
