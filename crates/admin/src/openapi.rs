//! The OpenAPI document, made from the routes' declarations.

use std::sync::Arc;

use axum::{Extension, Json};
use serde_json::{Map, Value, json};

use crate::caller::Caller;
use crate::route::{About, Field, JSON, Readers, Route};

#[derive(Clone)]
pub struct Document(pub Arc<Value>);

pub fn routes() -> Vec<Route> {
    vec![Route::read("/api/v1/openapi.json", Readers::Anyone, "This document", show)]
}

async fn show(caller: Caller, Extension(document): Extension<Document>) -> Json<Value> {
    // It is the same for every tenant.
    caller.tenant();
    Json(Value::clone(&document.0))
}

pub fn document<'a>(routes: impl Iterator<Item = &'a About>) -> Value {
    let mut paths = json!({});
    for route in routes {
        if let Some(callers) = route.callers {
            paths[route.path][route.method.as_str().to_lowercase()] = operation(route, callers);
        }
    }
    let error = object(&[Field { name: "error", kind: "string", help: "What went wrong" }]);
    json!({
        "openapi": "3.1.0",
        "info": { "title": "cotenant", "version": env!("CARGO_PKG_VERSION") },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "responses": {
                "Refusal": { "description": "A refusal", "content": { JSON: { "schema": error } } },
            },
        },
    })
}

fn operation(route: &About, callers: Readers) -> Value {
    let (access, description) = match callers {
        Readers::Admins => ("admins", "Needs an admin token."),
        Readers::Operators => ("operators", "Needs an admin or read-only token."),
        Readers::OwnTenant => ("own-tenant", "A tenant's token may ask about its own tenant."),
        Readers::Anyone => ("anyone", "A tenant's token is shown only its own tenant."),
    };
    let segments = Vec::from_iter(route.path.trim_start_matches("/api/v1").split('/').skip(1));
    let text = json!({ "type": "string" });
    let in_path = (segments.iter().filter_map(|it| it.strip_prefix('{')?.strip_suffix('}')))
        .map(|name| json!({ "name": name, "in": "path", "required": true, "schema": text }));
    let in_query = (route.query.iter()).map(
        |it| json!({ "name": it.name, "in": "query", "description": it.help, "schema": text }),
    );
    let words = segments.join("_").replace(['{', '}'], "").replace(['.', '-'], "_");
    let reply = if route.media == JSON { object(&route.reply) } else { text.clone() };
    let mut operation = json!({
        "operationId": format!("{}_{words}", route.method.as_str().to_lowercase()),
        "tags": [segments[0]],
        "summary": route.summary,
        "description": description,
        "x-access": access,
        "parameters": Vec::from_iter(in_path.chain(in_query)),
        "responses": {
            route.status.as_str(): {
                "description": route.status.canonical_reason(),
                "content": { route.media: { "schema": reply } },
            },
            "default": { "$ref": "#/components/responses/Refusal" },
        },
    });
    if let Some(media) = route.upload {
        operation["requestBody"] = json!({ "required": true, "content": { media: {} } });
    } else if !route.body.is_empty() {
        operation["requestBody"] =
            json!({ "content": { JSON: { "schema": object(&route.body) } } });
    }
    operation
}

fn object(fields: &[Field]) -> Value {
    let property =
        |it: &Field| (it.name.into(), json!({ "type": it.kind, "description": it.help }));
    json!({ "type": "object", "properties": Map::from_iter(fields.iter().map(property)) })
}
