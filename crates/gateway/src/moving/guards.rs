//! Keeping reloads and new tenants out of the way of moves.

use cotenant_jobs::migration::Record;
use cotenant_pools::state::Store;
use cotenant_tenancy::config::Config;

use super::MOVE;
use crate::{Error, Gateway};

/// A newcomer could read the copy there, and its own keys would be erased with that.
pub fn reserved_pools(store: &Store) -> Vec<String> {
    let records = store.list::<Record>(MOVE);
    records.iter().flat_map(|(_, it)| it.value.reserved_pools()).map(String::from).collect()
}

/// Without its tenant, a move could neither go on nor be aborted.
pub fn check_removals(store: &Store, current: &Config, next: &Config) -> Result<(), Error> {
    let mut removed = current.tenants.keys().filter(|id| !next.tenants.contains_key(*id));
    let is_moving = |id: &&cotenant_tenancy::TenantId| {
        store.get::<Record>(MOVE, id.as_str()).is_some_and(|it| it.value.under_way().is_some())
    };
    removed.find(is_moving).map_or(Ok(()), |id| Err(Error::WouldStrandMove(id.clone())))
}

impl Gateway {
    /// Of each tenant that has ever been moved.
    pub fn moves(&self) -> Vec<(String, Record)> {
        let records = self.shared.store.list::<Record>(MOVE).into_iter();
        records.map(|(id, record)| (id, record.value)).collect()
    }
}
