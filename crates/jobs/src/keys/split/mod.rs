//! The work of splitting a key, merging it, and clearing up after it.
//!
//! The key's own manifest says where its members are, and keeps two jobs from harming each other.
//! Its record only tells the gateways which names to look at.
//!
//! ```text
//! watching ─> routed ─(merged, called off, deleted or expired, and then erased)─> over
//! ```
//!
//! Stored format 1: `Record`, in JSON.

mod run;
mod start;

use cotenant_split::Split;
pub use cotenant_split::{Goal, Kind, Shape};
use cotenant_tenancy::{DATABASES, Namespace, TenantId};
use serde::{Deserialize, Serialize};

pub use run::{Host, clear_up, has_ended, run};
pub use start::{Survey, survey, survey_merge};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Gateways note any use of the key that a split key could not serve.
    Watching,
    /// Gateways serve the name by its manifest.
    Routed,
    /// It is kept for a while, for scans that began on the split key.
    Over,
}

/// It stays the same through SWAPDB and through moves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyName {
    /// The stored number.
    pub database: u8,
    /// What follows the prefix in the key's stored name.
    pub name: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub tenant: TenantId,
    pub key: KeyName,
    pub id: u64,
    pub kind: Kind,
    pub shape: Shape,
    pub stage: Stage,
    pub changed_at_ms: i64,
}

impl Record {
    pub fn split(&self, namespace: &Namespace) -> Split {
        let prefix = namespace.database(self.key.database % DATABASES);
        Split::new(namespace, [prefix.stored(), &self.key.name].concat(), self.kind, self.id)
    }
}
