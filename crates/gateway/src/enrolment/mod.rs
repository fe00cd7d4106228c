//! Tenants that are added, changed and removed at run time.
//!
//! ```text
//! Tenants ─> the state's record ─> every gateway: record + file = settings ─> directory
//! ```
//!
//! What must stay true:
//! - A record wins over the file. A tenant whose record does not fit the file is barred, never
//!   served with fewer limits.
//! - An id is free only once nothing is left of its last tenant where the next could see it.
//! - Nothing is erased that may be another's, and no file brings back a rotated password.
//! - Adding a tenant touches no other.

mod changes;
mod erasure;
mod following;
mod noting;
mod ownership;
mod record;
mod resolving;
mod spreading;
mod tokens;
mod view;

use std::sync::Arc;

use cotenant_pools::state::{self, Change, Versioned};
use cotenant_tenancy::TenantId;

use crate::shared::Shared;
pub use changes::{Edit, NewTenant, Revocation};
pub use following::Following;
use record::{Record, TENANT};
pub use spreading::Unconfirmed;
pub use tokens::IssuedToken;
pub use view::{PasswordView, Phase, TenantView};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Invalid(String),
    /// It cannot be done as things stand.
    #[error("{0}")]
    Conflict(String),
    /// It may work later. It may also have been done.
    #[error("{0}")]
    Unavailable(String),
}

impl From<state::Error> for Denial {
    fn from(error: state::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

type Result<T, E = Denial> = std::result::Result<T, E>;

/// The tenants and tokens of all gateways. Its `async` methods need a tokio runtime.
pub struct Tenants {
    shared: Arc<Shared>,
}

impl Shared {
    pub fn tenants(self: &Arc<Self>) -> Tenants {
        Tenants { shared: self.clone() }
    }

    pub fn take_part_in_enrolment(self: &Arc<Self>) {
        spreading::serve(self);
        self.control.spawn(erasure::watch(self.clone()));
        self.control.spawn(noting::note_servers(self.clone()));
        self.control.spawn(noting::note_passwords(self.clone()));
    }
}

impl Tenants {
    fn record(&self, id: &TenantId) -> Result<Versioned<Record>> {
        resolving::read(&self.shared.store, id).map_err(|why| Denial::Conflict(why.into()))
    }

    /// Writes what `plan` makes of the latest state, and has every gateway take it up.
    async fn commit<F>(&self, mut plan: impl FnMut() -> F) -> Result<Unconfirmed>
    where
        F: Future<Output = Result<Vec<Change>>>,
    {
        self.catch_up().await?;
        for _ in 0..32 {
            match self.shared.store.write(&plan().await?).await {
                Err(state::Error::Conflict) => self.shared.apply_state(),
                written => {
                    written?;
                    return Ok(self.spread().await);
                }
            }
        }
        Err(state::Error::Conflict.into())
    }

    async fn catch_up(&self) -> Result<()> {
        if self.shared.directory().pools.values().all(|pool| pool.settings.exclusive) {
            let why = "changes at run time are kept in a shared pool, and there is none: \
                       edit the file and reload it, or add a pool without `exclusive`";
            return Err(Denial::Conflict(why.into()));
        }
        self.shared.store.refresh().await?;
        self.shared.apply_state();
        Ok(())
    }
}

fn put(id: &TenantId, record: &Versioned<Record>) -> Change {
    Change::put(TENANT, id.as_str(), record.version, &record.value)
}

fn no_tenant(id: &TenantId) -> Denial {
    Denial::NotFound(format!("there is no tenant {:?}", id.as_str()))
}
