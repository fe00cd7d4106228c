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
