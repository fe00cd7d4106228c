//! What follows for one tenant from the verdict on where it is.

use std::sync::Arc;

use cotenant_pools::state::{Place, Verdict};
use cotenant_tenancy::config::{self, Bar, Config};

use super::{Gate, State};
use crate::Error;
use crate::backend::read_records;
use crate::directory::Directory;
use crate::shared::Shared;
use crate::tenant::Tenant;
use crate::worker::Worker;

#[derive(Clone, Default, PartialEq)]
pub struct Standing {
    /// Of its placement, or 0 while none is recorded.
    pub epoch: u64,
    /// Why it is refused, or is not where the file says.
    pub notice: Option<String>,
}

pub(super) fn check_reload(state: &State, current: &Directory, next: &Config) -> Result<(), Error> {
    crate::moving::check_removals(&state.store, &current.file, next)?;
    for id in next.tenants.keys() {
        let Verdict::Placed(located) = state.placer.verdict(id.as_str()) else { continue };
        let (place, now) = (&located.place, current.pools.get(&located.place.pool));
        // A shared pool is known under a new name by its markers.
        let is_renamed = |pool: &&config::Pool| {
            now.is_some_and(|now| now.settings.topology == pool.topology && !now.settings.exclusive)
        };
        let pool = next.pools.get(&place.pool).or_else(|| next.pools.values().find(is_renamed));
        if !pool.is_some_and(|pool| place.fits(pool)) {
            return Err(Error::WouldStrandData(id.clone(), place.pool.clone()));
        }
    }
    Ok(())
}

impl Shared {
    pub fn align(self: &Arc<Self>, directory: &Directory, tenant: &Arc<Tenant>) {
        let verdict = self.state.placer.verdict(tenant.id.as_str());
        let standing = match &verdict {
            Verdict::Placed(located) => {
                Standing { epoch: located.epoch, notice: difference(&directory.file, tenant) }
            }
            Verdict::Refused(why) => Standing { epoch: 0, notice: Some(format!("refused: {why}")) },
            Verdict::Pending | Verdict::Unreached => Standing::default(),
        };
        let is_refused = matches!(verdict, Verdict::Refused(_));
        let before = std::mem::replace(&mut *tenant.standing.lock(), standing.clone());
        match standing.notice.filter(|notice| before.notice.as_ref() != Some(notice)) {
            Some(notice) if is_refused => tracing::error!(tenant = %tenant.id, "{notice}"),
            Some(notice) => tracing::warn!(tenant = %tenant.id, "{notice}"),
            None => {}
        }
        if tenant.gates.has(Gate::Unplaced) && standing.epoch > 1 {
            self.arrive(directory, tenant);
        }
        self.follow_cutover(tenant);
        tenant.gates.set(Gate::Refused, is_refused);
        tenant.gates.set(Gate::Unplaced, verdict == Verdict::Pending);
    }

    /// A tenant that has moved has brought its map of databases, which may not have been read yet.
    fn arrive(self: &Arc<Self>, directory: &Directory, tenant: &Arc<Tenant>) {
        tenant.gates.set(Gate::Arriving, true);
        let (shared, tenant) = (self.clone(), tenant.clone());
        let pool = directory.pools[&tenant.pool].clone();
        self.control.spawn(async move {
            // If the pool is down, they are read before it is used again.
            let _ = read_records(&pool, &shared).await;
            tenant.gates.set(Gate::Arriving, false);
            shared.tell_workers(Worker::unpark);
        });
    }
}

fn difference(file: &Config, tenant: &Tenant) -> Option<String> {
    let (settings, place) = (tenant.settings(), tenant.place());
    if let Some(Bar::Invalid(why)) = &settings.access.bar {
        return Some(format!("refused: what was set at run time does not fit the file: {why}"));
    }
    if settings.access.is_added {
        let is_declared = file.tenants.contains_key(&tenant.id);
        return is_declared
            .then(|| "the API added it, so its section in the file is ignored".into());
    }
    let mut wishes =
        settings.pools.iter().map(|name| Place::on(name, &file.pools[name], &settings));
    let wish = wishes.clone().find(|wish| wish.pool == place.pool).or_else(|| wishes.next())?;
    (wish != place).then(|| {
        format!(
            "served from {place}, where its data is, although the file says {wish}: \
             edit the file, or run `cotenant migrate {} --to {}`",
            tenant.id, wish.pool
        )
    })
}
