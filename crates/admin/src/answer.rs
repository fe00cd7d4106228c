//! What handlers return. A refusal is `{"error": "..."}`.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde_json::json;

pub type Answer = Result<Response, Refusal>;

#[derive(Clone, Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn no_tenant(id: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no tenant {id:?}"))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(json!({ "error": self.message }))).into_response();
        // For the audit log.
        response.extensions_mut().insert(self);
        response
    }
}

impl From<cotenant_jobs::Error> for Refusal {
    fn from(error: cotenant_jobs::Error) -> Self {
        let is_final = matches!(error, cotenant_jobs::Error::Failed(_));
        let status = if is_final { StatusCode::CONFLICT } else { StatusCode::SERVICE_UNAVAILABLE };
        Self::new(status, error)
    }
}

/// An empty body reads as `{}`.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body }).map_err(|error| {
        Refusal::new(StatusCode::BAD_REQUEST, format!("the body is not valid: {error}"))
    })
}
