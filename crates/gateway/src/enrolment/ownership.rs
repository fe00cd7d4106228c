//! Whether the data at a tenant's place is still its own. Nothing else may be erased or adopted.
//!
//! Stored format: an exclusive server has no marker, so the state's record `servers/<id>` has the
//! addresses at which the tenant has been served, in JSON.

use std::collections::HashMap;

use cotenant_jobs::migration;
use cotenant_pools::state::{Change, PLACEMENT, Place, Verdict};
use cotenant_tenancy::config::{self, Topology};
use cotenant_tenancy::{KeyLayout, TenantId};
use serde::{Deserialize, Serialize};

use super::Tenants;
use crate::directory::Directory;
use crate::moving::MOVE;

pub(super) const SERVERS: &str = "servers";
const MAX_ADDRESSES: usize = 64;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Servers {
    pool: String,
    /// Newest first. Gateways may know one server by several.
    addresses: Vec<String>,
}

impl Servers {
    fn has_any(&self, addresses: &[String]) -> bool {
        addresses.iter().any(|it| self.addresses.contains(it))
    }
}

pub(super) fn addresses_of(pool: &config::Pool) -> Vec<String> {
    match &pool.topology {
        Topology::Standalone(server) => vec![server.to_string()],
        Topology::Sentinel(it) => {
            it.addresses.iter().map(|at| format!("{at}/{}", it.master)).collect()
        }
        Topology::Cluster(seeds) => seeds.iter().map(ToString::to_string).collect(),
    }
}

impl Tenants {
    /// Every place where some tenant has data, or is being moved to.
    fn claims(&self) -> Vec<(String, Place)> {
        let store = &self.shared.store;
        let placed = store.list::<Place>(PLACEMENT).into_iter().map(|(id, it)| (id, it.value));
        let moved = store.list::<migration::Record>(MOVE).into_iter().flat_map(|(id, it)| {
            other_places(it.value).into_iter().map(move |place| (id.clone(), place))
        });
        placed.chain(moved).collect()
    }

    /// An exclusive pool is also taken by data that no tenant is served from: the next would see it.
    pub(super) fn occupants(&self, pools: &[String]) -> HashMap<String, usize> {
        let directory = self.shared.directory();
        let mut occupants = directory.occupants.clone();
        if pools.iter().filter_map(|name| directory.pools.get(name)).any(|it| it.settings.exclusive)
        {
            for (_, place) in self.claims() {
                *occupants.entry(place.pool).or_default() +=
                    usize::from(place.layout == KeyLayout::Bare);
            }
        }
        occupants
    }

    /// Why what is at the place may not be the tenant's, or not only.
    pub(super) fn doubt_about(&self, id: &TenantId, place: &Place) -> Option<String> {
        let (directory, name) = (self.shared.directory(), &place.pool);
        let Some(pool) = directory.pools.get(name).map(|it| &it.settings) else {
            return Some(format!("pool `{name}` is not in the file"));
        };
        if pool.exclusive != (place.layout == KeyLayout::Bare) || !place.fits(pool) {
            return Some(format!("{place} has another use now"));
        }
        if !pool.exclusive {
            return None;
        }
        let (addresses, is_served) = (addresses_of(pool), directory.tenants.contains_key(id));
        let is_rival = |(other, theirs): &(String, Place)| {
            let is_alias = || self.servers(other, theirs).is_some_and(|it| it.has_any(&addresses));
            other != id.as_str() && (theirs.pool == *name || is_alias())
        };
        if let Some((other, _)) = self.claims().into_iter().find(is_rival) {
            return Some(format!("exclusive pool `{name}` also holds `{other}`"));
        }
        match self.servers(id.as_str(), place) {
            _ if !is_served && directory.is_occupied(name) => {
                Some(format!("exclusive pool `{name}` has been given to another tenant"))
            }
            Some(known) if !known.has_any(&addresses) => Some(format!(
                "pool `{name}` leads to {}, but `{id}` was served from {}",
                addresses.join(","),
                known.addresses.join(",")
            )),
            None if !is_served => Some(format!("`{id}` is not known to have used pool `{name}`")),
            _ => None,
        }
    }

    fn servers(&self, id: &str, place: &Place) -> Option<Servers> {
        (place.layout == KeyLayout::Bare).then_some(())?;
        Some(self.shared.store.get::<Servers>(SERVERS, id)?.value)
            .filter(|it| it.pool == place.pool)
    }

    /// The changes that record where the tenants of exclusive pools are being served.
    pub(super) fn plan_note_of_servers(&self, directory: &Directory) -> Vec<Change> {
        let own = directory.tenants.values().filter(|it| it.namespace.layout == KeyLayout::Bare);
        let changes = own.filter(|it| it.settings().access.bar.is_none()).filter_map(|tenant| {
            let (id, place) = (tenant.id.as_str(), tenant.place());
            matches!(self.shared.state.placer.verdict(id), Verdict::Placed(it) if it.place == place)
                .then_some(())?;
            let mut addresses = addresses_of(&directory.pools.get(&place.pool)?.settings);
            let known = self.servers(id, &place);
            if known.as_ref().is_some_and(|known| known.has_any(&addresses)) {
                return None;
            }
            addresses.extend(known.into_iter().flat_map(|it| it.addresses));
            addresses.truncate(MAX_ADDRESSES);
            let version = self.shared.store.get::<Servers>(SERVERS, id).map_or(0, |it| it.version);
            Some(Change::put(SERVERS, id, version, &Servers { pool: place.pool, addresses }))
        });
        changes.collect()
    }

    /// Where an id that is not served has data, and the change that records it if nothing does:
    /// a removal has abandoned it, and its pool is back.
    pub(super) fn remains(&self, id: &TenantId) -> Option<(Place, Option<Change>)> {
        let (placer, directory) = (&self.shared.state.placer, self.shared.directory());
        if let Some(place) = placer.trace_of(id) {
            return Some((place, None));
        }
        let abandoned = self.record(id).ok()?.value.abandoned;
        abandoned.first()?;
        let is_back = |place: &Place| {
            let pool = directory.pools.get(&place.pool);
            pool.is_some_and(|it| !it.settings.exclusive && place.fits(&it.settings))
        };
        let place = abandoned.into_iter().chain(placer.marked_place(id)).find(is_back)?;
        let change = Change::put(PLACEMENT, id.as_str(), 0, &place);
        Some((place, Some(change.at_least(placer.newest_epoch(id) + 1))))
    }
}

/// Besides the one where the tenant is.
pub(super) fn other_places(moves: migration::Record) -> Vec<Place> {
    let coming = moves.under_way().map(|it| it.to.clone());
    moves.old_copies.into_iter().map(|copy| copy.place).chain(coming).collect()
}
