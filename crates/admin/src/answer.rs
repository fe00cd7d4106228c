//! What handlers return. A refusal is `{"error": "..."}`.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use cotenant_gateway::enrolment::Denial;
use cotenant_tenancy::TenantId;
use serde::de::DeserializeOwned;
use serde_json::json;

pub const INVALID_BODY: &str = "the body is not valid";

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

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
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

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        let status = match denial {
            Denial::NotFound(_) => StatusCode::NOT_FOUND,
            Denial::Invalid(_) => StatusCode::BAD_REQUEST,
            Denial::Conflict(_) => StatusCode::CONFLICT,
            Denial::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, denial)
    }
}

pub fn tenant_id(text: &str) -> Result<TenantId, Refusal> {
    text.parse().map_err(|_| Refusal::no_tenant(text))
}

/// The values of a query's parameters, which may have only these names.
pub fn parameters<const N: usize>(
    query: Option<String>,
    names: [&str; N],
) -> Result<[Option<String>; N], Refusal> {
    let mut values = [const { None }; N];
    for (name, value) in url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()) {
        let unknown = || Refusal::invalid(format!("the parameters here are {}", names.join(", ")));
        values[names.iter().position(|known| *known == name).ok_or_else(unknown)?] =
            Some(value.into());
    }
    Ok(values)
}

/// An empty body reads as `{}`.
pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body })
        .map_err(|error| Refusal::invalid(format!("{INVALID_BODY}: {error}")))
}
