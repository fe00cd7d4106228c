//! What a token of the admin API may do.

use serde::{Deserialize, Serialize};

use crate::TenantId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Admin,
    ReadOnly,
    /// Reads about one tenant.
    Tenant(TenantId),
}

impl Role {
    /// A tenant alone is enough for its role. No other is given by default.
    pub fn parse(role: Option<&str>, tenant: Option<TenantId>) -> Result<Self, &'static str> {
        let role = role.map(|role| role.to_ascii_lowercase().replace(['-', '_'], ""));
        match (role.as_deref(), tenant) {
            (Some("admin"), None) => Ok(Self::Admin),
            (Some("readonly"), None) => Ok(Self::ReadOnly),
            (Some("tenant") | None, Some(id)) => Ok(Self::Tenant(id)),
            _ => Err("give either a `role`, which is admin or read-only, or a `tenant`"),
        }
    }

    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::ReadOnly => "read-only",
            Self::Tenant(_) => "tenant",
        }
    }

    pub fn tenant(&self) -> Option<&TenantId> {
        if let Self::Tenant(id) = self { Some(id) } else { None }
    }
}
