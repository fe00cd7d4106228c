//! Adding, changing and removing a tenant.

use std::time::Duration;

use cotenant_commands::policy::check_listed;
use cotenant_jobs::migration;
use cotenant_jobs::now_ms;
use cotenant_pools::state::{Change, Place, Versioned};
use cotenant_tenancy::config::Settings;
use cotenant_tenancy::{PasswordHash, TenantId};

use super::record::{Password, Record};
use super::resolving::Resolver;
use super::spreading::OtherFiles;
use super::{Denial, Result, Tenants, Unconfirmed, no_tenant, put};
use crate::moving::MOVE;

/// They say where a new tenant goes.
const PLACING: [&str; 3] = ["pool", "placement", "naming"];
const MAX_SETTINGS_BYTES: usize = 16 << 10;

pub struct NewTenant {
    pub settings: Settings,
    pub password: PasswordHash,
    /// Take over the data that a tenant of the file has left under this id.
    pub adopts: bool,
}

pub enum Edit {
    Settings { set: Settings, unset: Vec<String> },
    Suspend(bool),
    Rotate { password: PasswordHash, is_read_only: bool, overlap: Duration },
    Revoke(Revocation),
}

#[derive(Clone, Copy)]
pub enum Revocation {
    /// Those that a rotation has left good for a while.
    Old,
    ReadOnly,
}

fn conflict<T>(why: impl Into<String>) -> Result<T> {
    Err(Denial::Conflict(why.into()))
}

fn check_size(settings: &Settings) -> Result<()> {
    let too_large = || Denial::Invalid("a tenant's settings take at most 16kb".into());
    (settings.to_string().len() <= MAX_SETTINGS_BYTES).then_some(()).ok_or_else(too_large)
}

impl Tenants {
    pub async fn add(&self, id: &TenantId, new: &NewTenant) -> Result<Unconfirmed> {
        check_size(&new.settings)?;
        let unconfirmed = self.commit(|| self.plan_addition(id, new)).await?;
        let tenant = self.shared.directory().tenants.get(id).cloned();
        if let Some(tenant) = tenant.filter(|it| !new.adopts && it.standing().epoch == 1) {
            self.shared.state.placer.mark(id, &tenant.place()).await;
        }
        Ok(unconfirmed)
    }

    async fn plan_addition(&self, id: &TenantId, new: &NewTenant) -> Result<Vec<Change>> {
        let (directory, mut record) = (self.shared.directory(), self.record(id)?);
        if record.value.is_removing {
            return conflict(format!("the data of an earlier `{id}` is still being erased"));
        }
        if record.value.is_added || directory.tenants.contains_key(id) {
            return conflict(format!("there already is a tenant `{id}`"));
        }
        let (mut settings, (trace, placing)) = (new.settings.clone(), self.remains(id).unzip());
        match (&trace, new.adopts) {
            (Some(place), true) => {
                self.doubt_about(id, place).map_or(Ok(()), conflict)?;
                settings.insert("pool".into(), place.pool.as_str().into());
                record.value.abandoned.retain(|it| it.pool != place.pool);
            }
            (Some(place), false) => {
                return conflict(format!(
                    "an earlier `{id}` has left its data on {place}: \
                     erase that with `cotenant tenant remove {id}`, or adopt it"
                ));
            }
            (None, true) => return conflict(format!("no earlier `{id}` has left data to adopt")),
            (None, false) => {}
        }
        let resolved = directory.file.tenant_with(None, &settings, check_listed);
        let resolved = resolved.map_err(Denial::Invalid)?;
        let mut changes = Vec::from_iter(placing.flatten());
        if trace.is_none() {
            let chosen =
                self.shared.state.placer.choose(id, &resolved, self.occupants(&resolved.pools));
            changes =
                chosen.await.or_else(|why| conflict(format!("it cannot be placed: {why}")))?;
        }
        settings.remove("pool");
        let password =
            Password { hash: new.password.to_hex(), is_read_only: false, ends_at_ms: None };

        let passwords = vec![password];
        record.value = Record { is_added: true, settings, passwords, ..record.value.of_the_id() };
        changes.push(put(id, &record));
        Ok(changes)
    }

    pub async fn edit(&self, id: &TenantId, edit: &Edit) -> Result<Unconfirmed> {
        // During a rolling change, each gateway's file may have a password of its own.
        let others = match edit {
            Edit::Rotate { is_read_only: false, .. } if !self.record(id)?.value.is_added => {
                self.other_files(id).await
            }
            _ => OtherFiles::default(),
        };
        let planned = self.commit(|| async { self.plan_edit(id, edit, &others) }).await;
        let mut unconfirmed = self.make_lasting(planned).await?;
        unconfirmed.retain(|gateway| !others.silent.contains(gateway));
        Ok([unconfirmed, others.silent].concat())
    }

    fn plan_edit(&self, id: &TenantId, edit: &Edit, others: &OtherFiles) -> Result<Vec<Change>> {
        let (directory, mut record) = (self.shared.directory(), self.record(id)?);
        let tenant = directory.tenants.get(id).ok_or_else(|| no_tenant(id))?;
        let own = &mut record.value;
        if own.is_removing {
            return conflict(format!("`{id}` is being removed"));
        }
        match edit {
            Edit::Suspend(is_suspended) => own.is_suspended = *is_suspended,
            Edit::Settings { set, unset } => {
                if let Some(name) =
                    set.keys().chain(unset).find(|it| PLACING.contains(&it.as_str()))
                {
                    return Err(Denial::Invalid(format!(
                        "only `cotenant migrate` changes `{name}`"
                    )));
                }
                // A misspelt name must not pass for one that has been unset.
                let absent = unset.iter().filter(|name| own.settings.remove(*name).is_none());
                if let Some(why) = Vec::from_iter(absent)
                    .into_iter()
                    .find_map(|it| directory.file.why_not_a_setting(it))
                {
                    return Err(Denial::Invalid(why));
                }
                own.settings.extend(set.clone());
                check_size(&own.settings)?;
                let mut resolver = Resolver::new(&directory.file, &self.shared.store);
                resolver.settings(id, own).map_err(Denial::Invalid)?;
            }
            Edit::Rotate { password, is_read_only, overlap } => {
                let settings = tenant.settings();
                if settings.is_open() || (settings.password.is_none() && !is_read_only) {
                    return conflict(format!(
                        "the file gives `{id}` no password: add one there first"
                    ));
                }
                let of_file = directory.file.tenants.get(id).and_then(|it| it.password);
                let new = Password {
                    hash: password.to_hex(),
                    is_read_only: *is_read_only,
                    ends_at_ms: None,
                };
                let now = now_ms();
                let end = now.saturating_add(overlap.as_millis().try_into().unwrap_or(i64::MAX));
                own.rotate(new, of_file, (now, end)).or_else(conflict)?;
                others.declaring.iter().filter_map(|it| it.1).for_each(|hash| own.retire(hash));
            }
            Edit::Revoke(Revocation::Old) => own.passwords.retain(|it| it.ends_at_ms.is_none()),
            Edit::Revoke(Revocation::ReadOnly) => own.passwords.retain(|it| !it.is_read_only),
        }
        Ok(vec![put(id, &record)])
    }

    /// Records that its data is on this pool, whatever else is known, and returns the epoch.
    pub async fn place(&self, id: &TenantId, pool: &str) -> Result<u64> {
        self.catch_up().await?;
        let directory = self.shared.directory();
        let tenant = directory.tenants.get(id).ok_or_else(|| no_tenant(id))?;
        let missing = || Denial::NotFound(format!("there is no pool {pool:?}"));
        let servers = &directory.pools.get(pool).ok_or_else(missing)?.settings;
        if servers.exclusive && tenant.pool != pool && directory.is_occupied(pool) {
            return conflict(format!("pool `{pool}` is exclusive, and has a tenant"));
        }
        let epoch = self
            .shared
            .state
            .placer
            .overrule(id, &Place::on(pool, servers, &tenant.settings()))
            .await?;
        self.spread().await;
        Ok(epoch)
    }

    /// Bars the tenant for good. Its data is erased in the background, by any gateway. Data that
    /// cannot be erased stops the removal, unless it `abandons` that.
    pub async fn remove(&self, id: &TenantId, abandons: bool) -> Result<Unconfirmed> {
        self.catch_up().await?;
        if !self.record(id)?.value.is_added {
            self.require_undeclared(id).await?;
        }
        self.make_lasting(self.commit(|| async { self.plan_removal(id, abandons) }).await).await
    }

    fn plan_removal(&self, id: &TenantId, abandons: bool) -> Result<Vec<Change>> {
        let Versioned { version, value: mut record } = self.record(id)?;
        let moves = self.shared.store.get::<migration::Record>(MOVE, id.as_str());
        if moves.is_some_and(|it| it.value.under_way().is_some()) && record.is_added {
            return conflict(format!("`{id}` is being moved: abort that first"));
        }
        let (place, placing) = self.remains(id).ok_or_else(|| no_tenant(id))?;
        match (self.doubt_about(id, &place), abandons) {
            (Some(why), false) => {
                return conflict(format!(
                    "its data cannot be erased: {why}. Put that right, or free the id and erase \
                     nothing with `cotenant tenant remove {id} --abandon-data`"
                ));
            }
            (None, true) => return conflict("its data can be erased, so it cannot be abandoned"),
            (Some(_), true) if !record.is_added => return self.plan_end(id, None),
            _ => {}
        }
        // A gateway that is down may come back with a file that still declares it.
        if let Some(departed) = self.shared.state.following.departed.lock().get(id) {
            record.retire(departed.password);
        }
        (record.is_added, record.is_removing, record.is_abandoning) = (true, true, abandons);
        (record.passwords, record.settings) = Default::default();
        let mut changes = self.plan_end_of_grants(id);
        changes.extend(placing.into_iter().chain([put(id, &Versioned { version, value: record })]));
        Ok(changes)
    }
}
