//! The tokens that the API takes.

use axum::Json;
use cotenant_tenancy::{PasswordHash, Role};
use serde_json::{Value, json};

use crate::Admin;
use crate::caller::Caller;
use crate::route::{Readers, Route};

pub fn routes() -> Vec<Route> {
    vec![
        Route::read("/api/v1/whoami", Readers::Anyone, "The caller's own token", whoami)
            .reply("name", "string", "The token's name")
            .reply("role", "string", "admin, read-only or tenant"),
    ]
}

impl Admin {
    pub(crate) fn holder_of(&self, token: PasswordHash) -> Option<Caller> {
        (Some(token) == *self.token.read()).then(|| Caller::new("admin".into(), Role::Admin))
    }
}

async fn whoami(caller: Caller) -> Json<Value> {
    Json(json!({ "name": caller.name, "role": caller.role(), "tenant": caller.tenant() }))
}
