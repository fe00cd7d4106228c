//! One entry of the audit log. It holds no secret, and its size is bounded.

use std::time::SystemTime;

use axum::http::{StatusCode, Uri};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::answer::INVALID_BODY;
use crate::route::About;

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
    pub fn of_request(
        who: String,
        about: &About,
        uri: &Uri,
        tenant: Option<String>,
        body: &[u8],
    ) -> Self {
        let mut details: Map<_, _> = serde_json::from_slice(body).unwrap_or_default();
        let query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let query = query.filter(|(name, _)| about.query.iter().any(|known| known.name == name));
        details.extend(query.map(|(name, value)| (name.into(), value.into())));
        let in_body = || ["tenant", "id"].iter().find_map(|name| details.get(*name)?.as_str());
        let tenant =
            tenant.as_deref().filter(|_| about.path.contains("/tenants/")).or_else(in_body);
        let (tenant, action) = (tenant.map(cut), cut(&format!("{} {}", about.method, uri.path())));
        let mut details = Value::Object(details);
        hide_secrets(&mut details);
        if details.to_string().len() > MAX_DETAILS_BYTES {
            details = cut(&details.to_string()).into();
        }
        Self { who, action, tenant, details, ..Self::default() }
    }

    pub fn end(&mut self, status: StatusCode, error: Option<&str>) {
        // A parser's message may quote the body.
        let safe =
            |error: &str| cut(if error.starts_with(INVALID_BODY) { INVALID_BODY } else { error });
        self.at = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        (self.status, self.error) = (status.as_u16(), error.map(safe));
    }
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
                true => *value = "***".into(),
                false => hide_secrets(value),
            }
        }),
        _ => {}
    }
}
