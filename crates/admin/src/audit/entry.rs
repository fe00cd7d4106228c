//! One entry of the audit log. It holds no secret, and its size is bounded.

use std::sync::Arc;
use std::time::SystemTime;

use axum::body::Bytes;
use axum::http::{StatusCode, Uri};
use cotenant_tenancy::TenantId;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::answer::INVALID_BODY;
use crate::route::About;

const HIDDEN: &str = "***";
const MAX_TEXT: usize = 300;
const MAX_DETAILS_BYTES: usize = 1024;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    /// When it ended, in RFC 3339.
    pub at: String,
    /// A token's name, or a signal's.
    pub who: String,
    pub action: String,
    pub tenant: Option<String>,
    /// The request's parameters and body.
    pub details: Value,
    pub status: u16,
    pub error: Option<String>,
    pub gateway: String,
}

impl Entry {
    /// Of a request that may not have ended. A refused one can have a secret in any part, such as a
    /// token in place of its name, so it gives only what the route declares or has recognised.
    pub fn of_request(asked: &Asked, status: StatusCode, error: Option<&str>) -> Self {
        let Asked { who, about, uri, id, body } = asked;
        let mut details: Map<_, _> = serde_json::from_slice(body).unwrap_or_default();
        let in_body = || ["tenant", "id"].iter().find_map(|name| details.get(*name)?.as_str());
        let tenant = id.as_deref().filter(|_| about.path.contains("/tenants/")).or_else(in_body);
        let is_refused = status.as_u16() >= 400;
        let is_unknown =
            status == StatusCode::NOT_FOUND || (is_refused && about.path.contains("/tokens/"));
        let tenant = tenant.filter(|it| !is_unknown && TenantId::is_valid(it.as_bytes()));
        let tenant = tenant.map(String::from);
        if is_refused {
            details.retain(|name, _| about.body.iter().any(|known| known.name == name));
            details.values_mut().for_each(|value| *value = HIDDEN.into());
        }
        let query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let query = query.filter(|(name, _)| about.query.iter().any(|known| known.name == name));
        let shown = |value| if is_refused { HIDDEN.into() } else { Value::from(value) };
        details.extend(query.map(|(name, value)| (name.into(), shown(value))));
        let mut details = Value::Object(details);
        hide_secrets(&mut details);
        if details.to_string().len() > MAX_DETAILS_BYTES {
            details = cut(&details.to_string()).into();
        }
        let path = if is_unknown { about.path } else { uri.path() };
        let action = cut(&format!("{} {path}", about.method));
        let mut entry = Self { who: who.clone(), action, tenant, details, ..Self::default() };
        entry.end(status, error.filter(|_| status != StatusCode::NOT_FOUND));
        entry
    }

    pub fn end(&mut self, status: StatusCode, error: Option<&str>) {
        // A parser's message may quote the body.
        let safe =
            |error: &str| cut(if error.starts_with(INVALID_BODY) { INVALID_BODY } else { error });
        self.at = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        (self.status, self.error) = (status.as_u16(), error.map(safe));
    }
}

pub struct Asked {
    pub who: String,
    pub about: Arc<About>,
    pub uri: Uri,
    /// The path's `{id}`.
    pub id: Option<String>,
    pub body: Bytes,
}

fn cut(text: &str) -> String {
    text.chars().take(MAX_TEXT).collect()
}

fn hide_secrets(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(hide_secrets),
        Value::Object(fields) => fields.iter_mut().for_each(|(name, value)| {
            let name = name.to_ascii_lowercase();
            match ["pass", "token", "secret", "url"].iter().any(|word| name.contains(word)) {
                true => *value = HIDDEN.into(),
                false => hide_secrets(value),
            }
        }),
        _ => {}
    }
}
