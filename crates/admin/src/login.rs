//! A new password, and the URL that an application connects with.

use std::net::SocketAddr;

use axum::http::HeaderMap;
use axum::http::header::HOST;
use axum::http::uri::Authority;
use cotenant_tenancy::{Secret, TenantId};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::Admin;
use crate::answer::Refusal;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Its hash is not salted, so a short one could be found from a copy of the state.
pub fn given_or_random(given: Option<Secret>) -> Result<Secret, Refusal> {
    let password = given.unwrap_or_else(|| Secret::new(hex::encode(rand::random::<[u8; 20]>())));
    let fits = (16..=512).contains(&password.expose().len());
    fits.then_some(password).ok_or_else(|| Refusal::invalid("a password is 16 to 512 bytes long"))
}

pub struct Login {
    pub url: String,
    pub password: String,
}

impl Login {
    /// `headers` are those of the request.
    pub fn new(admin: &Admin, headers: &HeaderMap, id: &TenantId, password: &Secret) -> Self {
        let config = admin.gateway.config();
        let public = config.admin.as_ref().and_then(|admin| admin.tenant_url.clone());
        let (address, is_tls) =
            public.map(|(at, is_tls)| (at.to_string(), is_tls)).unwrap_or_else(|| {
                let second = config.tls.as_ref().and_then(|tls| tls.listen);
                let listen = second.or(admin.gateway.address()).or(config.listen);
                (listen.map(|at| reachable(at, headers)).unwrap_or_default(), config.tls.is_some())
            });
        let scheme = if is_tls { "rediss" } else { "redis" };
        let encoded = utf8_percent_encode(password.expose(), RESERVED);
        Self {
            url: format!("{scheme}://{id}:{encoded}@{address}"),
            password: password.expose().into(),
        }
    }
}

/// A port on all addresses is likely to be reached by the name that the API was.
fn reachable(listen: SocketAddr, headers: &HeaderMap) -> String {
    let called = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    match (listen.ip().is_unspecified(), called) {
        (true, called) => {
            format!("{}:{}", called.as_ref().map_or("localhost", Authority::host), listen.port())
        }
        (false, _) => listen.to_string(),
    }
}
