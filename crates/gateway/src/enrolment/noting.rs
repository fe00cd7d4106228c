//! Writing down what the files say now, where a later file must not be able to undo it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use cotenant_tenancy::TenantId;
use cotenant_tenancy::config::Config;
use tokio::time::sleep;

use super::record::TENANT;
use super::{Result, Tenants, put};
use crate::shared::Shared;

const TICK: Duration = Duration::from_millis(250);

pub(super) async fn note_servers(shared: Arc<Shared>) {
    let (tenants, mut noted) = (shared.tenants(), None);
    loop {
        let directory = shared.directory();
        let has_any = (directory.pools.values())
            .any(|pool| pool.settings.exclusive && directory.is_occupied(&pool.name));
        let now =
            Some((directory.edition, shared.store.generation(), shared.state.placer.review()));
        if noted != now && shared.store.pool().is_some() && has_any {
            let changes = tenants.plan_note_of_servers(&directory);
            if changes.is_empty() || shared.store.write(&changes).await.is_ok() {
                noted = now;
            }
        }
        drop(directory);
        sleep(TICK).await;
    }
}

pub(super) async fn note_passwords(shared: Arc<Shared>) {
    let (tenants, mut file, mut generation) =
        (shared.tenants(), shared.directory().file.clone(), 0);
    let mut due = BTreeSet::<TenantId>::new();
    loop {
        let before = std::mem::replace(&mut file, shared.directory().file.clone());
        if !Arc::ptr_eq(&before, &file) {
            generation = 0;
        }
        let since = std::mem::replace(&mut generation, shared.store.generation());
        let changed = shared.store.changed_since(TENANT, since).into_iter();
        due.extend(changed.flat_map(|id| id.parse()).filter(|id| file.tenants.contains_key(id)));
        for id in std::mem::take(&mut due) {
            if tenants.end_outdated_passwords(&id, &file).await != Ok(true) {
                due.insert(id);
            }
        }
        sleep(if due.is_empty() { TICK } else { TICK * 4 }).await;
    }
}

impl Tenants {
    /// Those that a new password in the file has ended. False while some gateway may still take them.
    async fn end_outdated_passwords(&self, id: &TenantId, file: &Config) -> Result<bool> {
        let (mut record, of_file) =
            (self.record(id)?, file.tenants.get(id).and_then(|it| it.password));
        let own = &mut record.value;
        if own.is_added {
            return Ok(true);
        }
        let has_full_rights = own.passwords.iter().any(|it| !it.is_read_only);
        if !own.follows_file(of_file) && !has_full_rights {
            tracing::warn!(
                tenant = %id,
                "the file's password has been revoked, and there is no other: give the file a new one"
            );
        }
        if !own.follows_file(of_file) || !has_full_rights {
            return Ok(true);
        }
        let others = self.other_files(id).await;
        if !others.silent.is_empty() || others.declaring.iter().any(|it| !own.follows_file(it.1)) {
            return Ok(false);
        }
        own.passwords.retain(|it| it.is_read_only);
        self.shared.store.write(&[put(id, &record)]).await?;
        let _ = self.shared.store.save().await;
        Ok(true)
    }

    /// An id that left the file before this gateway started may now be meant for someone else.
    pub(crate) fn warn_of_heirs(&self, before: &Config, file: &Config) {
        let tokens = self.tokens().into_iter();
        let holders: HashSet<_> = tokens.filter_map(|(_, it)| it.role.tenant().cloned()).collect();
        let is_known = |id| self.shared.state.following.departed.lock().contains_key(id);
        for id in
            file.tenants.keys().filter(|id| !before.tenants.contains_key(*id) && !is_known(*id))
        {
            let passwords = self.record(id).map(|it| it.value.passwords).unwrap_or_default();
            if holders.contains(id) || passwords.iter().any(|it| it.is_read_only) {
                tracing::warn!(
                    tenant = %id,
                    "it is back in the file with its earlier read-only passwords and tokens: \
                     revoke them if the id has changed hands"
                );
            }
        }
    }
}
