//! The name of a tenant.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// 1 to 64 of `A-Za-z0-9_-`: no id holds a delimiter or a glob character, so no tenant's prefix
/// is the start of another's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct TenantId(Arc<str>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a tenant id is 1 to 64 of the characters A-Z, a-z, 0-9, _ and -")]
pub struct InvalidTenantId;

impl TenantId {
    pub fn is_valid(id: &[u8]) -> bool {
        (1..=64).contains(&id.len())
            && id.iter().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
    }

    pub fn from_bytes(id: &[u8]) -> Result<Self, InvalidTenantId> {
        str::from_utf8(id).map_err(|_| InvalidTenantId)?.parse()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for TenantId {
    type Err = InvalidTenantId;

    fn from_str(id: &str) -> Result<Self, Self::Err> {
        if Self::is_valid(id.as_bytes()) { Ok(Self(id.into())) } else { Err(InvalidTenantId) }
    }
}

impl TryFrom<String> for TenantId {
    type Error = InvalidTenantId;

    fn try_from(id: String) -> Result<Self, Self::Error> {
        id.parse()
    }
}

impl Serialize for TenantId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl Borrow<str> for TenantId {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for TenantId {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for TenantId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_cannot_hold_delimiters_or_globs() {
        for id in ["", "a:b", "a@1", "a*", "{a}", "a.b", "é", &"a".repeat(65)] {
            assert_eq!(id.parse::<TenantId>(), Err(InvalidTenantId), "{id}");
        }
        for id in ["a", "Acme_2-x", &"a".repeat(64)] {
            assert_eq!(id.parse::<TenantId>().unwrap().as_str(), id);
        }
    }
}
