//! The sums over all tenants, which must not fall when one is removed.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Incidents, TenantStats, Totals};
use crate::directory::Directory;

type Sums = (Totals, Incidents);

/// The present tenants, and the sums of those that have left.
#[derive(Default)]
pub struct Roster(Mutex<(Vec<Arc<TenantStats>>, Sums)>);

fn add((totals, incidents): &mut Sums, tenant: &TenantStats) {
    *totals = *totals + tenant.totals();
    *incidents += tenant.incidents();
}

impl Roster {
    pub fn follow(&self, directory: &Directory) {
        let (present, departed) = &mut *self.0.lock();
        let next = Vec::from_iter(directory.tenants.values().map(|tenant| tenant.stats.clone()));
        let staying: HashSet<_> = next.iter().map(Arc::as_ptr).collect();
        let leaving = present.iter().filter(|tenant| !staying.contains(&Arc::as_ptr(tenant)));
        leaving.for_each(|tenant| add(departed, tenant));
        *present = next;
    }

    pub fn add(&self, arrivals: impl Iterator<Item = Arc<TenantStats>>) {
        self.0.lock().0.extend(arrivals);
    }

    pub fn sums(&self) -> Sums {
        let (present, departed) = &*self.0.lock();
        let mut sums = departed.clone();
        present.iter().for_each(|tenant| add(&mut sums, tenant));
        sums
    }
}
