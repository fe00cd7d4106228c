//! Who is calling.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use cotenant_tenancy::{Role, TenantId};

use crate::answer::Refusal;
use crate::route::Readers;

/// An extractor for the handlers of guarded routes.
#[derive(Clone)]
pub struct Caller {
    /// Of its token.
    pub name: String,
    role: Role,
    was_asked: Arc<AtomicBool>,
}

impl Caller {
    pub fn new(name: String, role: Role) -> Self {
        Self { name, role, was_asked: Arc::default() }
    }

    pub fn role(&self) -> &'static str {
        self.role.as_str()
    }

    /// The tenant that it is confined to, if it is.
    pub fn tenant(&self) -> Option<&TenantId> {
        self.was_asked.store(true, Relaxed);
        self.role.tenant()
    }

    /// A read-only token is given to monitoring, which has no use for tenants' data.
    pub fn may_see_values(&self) -> bool {
        !matches!(self.role, Role::ReadOnly)
    }

    pub fn may_see(&self, tenant: &str) -> bool {
        self.tenant().is_none_or(|own| own.as_str() == tenant)
    }

    /// `named` is the tenant in the path.
    pub fn is_among(&self, readers: Readers, named: Option<&str>) -> bool {
        match (&self.role, readers) {
            (Role::Admin, _) | (_, Readers::Anyone) => true,
            (Role::ReadOnly, _) => readers != Readers::Admins,
            (Role::Tenant(own), _) => readers == Readers::OwnTenant && named == Some(own.as_str()),
        }
    }

    /// Whether it is confined, and no handler has asked to what.
    pub fn was_overlooked(&self) -> bool {
        self.role.tenant().is_some() && !self.was_asked.load(Relaxed)
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let caller = parts.extensions.get().cloned();
        caller.ok_or_else(|| Refusal::new(StatusCode::UNAUTHORIZED, "this route takes no token"))
    }
}
