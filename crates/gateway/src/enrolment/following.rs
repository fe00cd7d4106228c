//! Keeping this gateway's directory in step with the records.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use cotenant_jobs::now_ms;
use cotenant_tenancy::config::{self, Bar, Config};
use cotenant_tenancy::{PasswordHash, TenantId};
use parking_lot::Mutex;

use super::record::TENANT;
use super::resolving::{Resolver, read};
use crate::Error;
use crate::directory::Directory;
use crate::shared::Shared;
use crate::state::State;
use crate::worker::Worker;

#[derive(Default)]
pub struct Following {
    /// The store's generation that the directory reflects.
    generation: Mutex<u64>,
    /// When passwords end, in Unix milliseconds.
    ends: Mutex<BTreeSet<(i64, TenantId)>>,
    /// The tenants that reloads have taken out of the file. Other files may still have them.
    pub(super) departed: Mutex<HashMap<TenantId, Departed>>,
}

#[derive(Clone, Copy)]
pub(super) struct Departed {
    pub password: PasswordHash,
    life: u32,
}

impl State {
    /// The file, with the tenants as they are to be served.
    pub fn in_force(&self, file: &Config) -> Config {
        let (mut config, mut resolver) = (file.clone(), Resolver::new(file, &self.store));
        let recorded = self.store.changed_since(TENANT, 0).into_iter().flat_map(|id| id.parse());
        for id in recorded {
            config.tenants.extend(self.resolve(&mut resolver, &id).map(|tenant| (id, tenant)));
        }
        config
    }

    fn resolve(&self, resolver: &mut Resolver, id: &TenantId) -> Option<config::Tenant> {
        let (tenant, next_end) = resolver.tenant(id)?;
        self.following.ends.lock().extend(next_end.map(|at| (at, id.clone())));
        Some(tenant)
    }

    /// The tenants whose records have changed, or one of whose passwords has ended.
    fn take_news(&self) -> BTreeSet<TenantId> {
        let seen =
            std::mem::replace(&mut *self.following.generation.lock(), self.store.generation());
        let changed = self.store.changed_since(TENANT, seen).into_iter().flat_map(|id| id.parse());
        let (mut news, mut ends) = (BTreeSet::from_iter(changed), self.following.ends.lock());
        while ends.first().is_some_and(|(at, _)| *at <= now_ms()) {
            news.extend(ends.pop_first().map(|(_, id)| id));
        }
        news
    }

    /// Whether an id comes back to its data with another password than it left with.
    fn may_change_hands(&self, id: &TenantId, file: &Config) -> bool {
        let left = self.following.departed.lock().get(id).copied();
        left.is_some_and(|it| {
            Some(it.password) != file.tenants[id].password && it.life == self.life_of(id)
        }) && self.placer.trace_of(id).is_some()
    }

    fn life_of(&self, id: &TenantId) -> u32 {
        read(&self.store, id).map_or(0, |record| record.value.life)
    }

    pub fn note_departures(&self, before: &Config, file: &Config) {
        let gone = before.tenants.iter().filter(|(id, _)| !file.tenants.contains_key(*id));
        let gone = gone.filter_map(|(id, it)| {
            Some((id.clone(), Departed { password: it.password?, life: self.life_of(id) }))
        });
        let gone = Vec::from_iter(gone);
        self.following.departed.lock().extend(gone);
    }

    /// Refuses a file that would bar a tenant, or take an added one for its own. `next` is what
    /// `in_force` makes of it.
    pub fn check_enrolled(
        &self,
        current: &Directory,
        file: &Config,
        next: &Config,
    ) -> Result<(), Error> {
        for (id, tenant) in &next.tenants {
            let was_barred =
                || current.tenants.get(id).is_none_or(|it| it.settings().access.bar.is_some());
            if let Some(Bar::Invalid(why)) = tenant.access.bar.as_ref().filter(|_| !was_barred()) {
                return Err(Error::WouldBarTenant(id.clone(), why.to_string()));
            }
            let Some(written) = file.written.tenant(id.as_str()) else { continue };
            let before = current.file.written.tenant(id.as_str());
            if tenant.access.is_added && before.is_none() {
                return Err(Error::AddedByApi(id.clone()));
            }
            if before.is_none() && self.may_change_hands(id, file) {
                return Err(Error::ChangesHands(id.clone()));
            }
            let overridden = read(&self.store, id).map(|it| it.value.settings).unwrap_or_default();
            for setting in overridden.keys() {
                if written.get(setting) != before.and_then(|before| before.get(setting)) {
                    tracing::warn!(
                        tenant = %id,
                        "the file's `{setting}` has changed, but one that was set at run time is in \
                         force: `cotenant tenant set {id} --unset {setting}` ends that"
                    );
                }
            }
        }
        Ok(())
    }
}

/// The settings by which a pool's memory is shared out among all its tenants.
fn share_of_memory(tenant: &config::Tenant) -> impl PartialEq + use<> {
    (tenant.max_memory, tenant.max_keys, tenant.when_full, tenant.weight)
}

impl Shared {
    /// For `apply_state`, which alone may replace the directory meanwhile.
    pub fn follow_tenants(self: &Arc<Self>) {
        let news = self.state.take_news();
        if news.is_empty() {
            return;
        }
        let current = self.directory();
        let (mut next, mut arrivals) = (Directory::clone(&current), Vec::new());
        let (mut resolver, mut edited) = (Resolver::new(&current.file, &self.store), Vec::new());
        let mut concerns_others = false;
        for id in &news {
            let mut settings = self.state.resolve(&mut resolver, id);
            if let Some(before) = current.tenants.get(id) {
                edited.push(before);
                // Nothing is kept of an earlier tenant with the same id.
                match settings.take_if(|it| it.access.life == before.settings().access.life) {
                    Some(settings) => {
                        self.state.placer.enrol(id, Some(&settings));
                        concerns_others |=
                            share_of_memory(&before.settings()) != share_of_memory(&settings);
                        before.configure(&settings);
                    }
                    None => {
                        self.state.placer.enrol(id, None);
                        concerns_others = true;
                        next.remove(id);
                        self.findings.forget(id);
                    }
                }
            }
            if let Some(settings) = settings {
                self.state.placer.enrol(id, Some(&settings));
                arrivals.extend(next.insert(id, &settings, None, &self.state).ok());
            }
        }
        if concerns_others {
            self.publish(next);
        } else {
            next.edition += u64::from(!edited.is_empty());
            self.usage.follow(edited.into_iter());
            self.publish_arrivals(next, &arrivals);
        }
        self.tell_workers(Worker::catch_up_with_directory);
        if !arrivals.is_empty() {
            self.follow_splits();
        }
        let directory = self.directory();
        news.iter()
            .filter_map(|id| directory.tenants.get(id))
            .for_each(|it| self.align(&directory, it));
        self.tell_workers(Worker::unpark);
    }
}
