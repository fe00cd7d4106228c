//! Whom usage is recorded for.

use cotenant_tenancy::{InvalidTenantId, TenantId};
use serde::{Deserialize, Serialize};

/// One of the tenants that have had an id. It is written `acme` for the first, then `acme@2`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Payer {
    pub id: TenantId,
    pub life: u32,
}

impl std::str::FromStr for Payer {
    type Err = InvalidTenantId;

    fn from_str(text: &str) -> Result<Self, InvalidTenantId> {
        let (id, life) = text.split_once('@').unwrap_or((text, "1"));
        Ok(Self { id: id.parse()?, life: life.parse().map_err(|_| InvalidTenantId)? })
    }
}

impl TryFrom<String> for Payer {
    type Error = InvalidTenantId;

    fn try_from(text: String) -> Result<Self, InvalidTenantId> {
        text.parse()
    }
}

impl From<Payer> for String {
    fn from(Payer { id, life }: Payer) -> Self {
        if life == 1 { id.to_string() } else { format!("{id}@{life}") }
    }
}
