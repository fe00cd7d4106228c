//! Keeping the copy that a move has left for its grace period, and then purging it.
//!
//! A copy that was left on an exclusive pool has no prefix to say whose its keys are. So it is
//! erased only while nothing suggests that the server has another use.

use cotenant_pools::state::OWNERS_KEY;
use cotenant_tenancy::KeyLayout;

use super::place::{
    Servers, alias_of, holds_same_keys, reach, reach_for_job, require_still_free, share_a_server,
};
use super::run::until;
use super::{Gateways, Move, OldCopy, Place, Record, Registry};
use crate::keyspace::Batch;
use crate::{Error, Keyspace, Result, now_ms};

const RETRY_AFTER_MS: i64 = 60_000;

pub(super) fn leave_copy(record: &mut Record, job: &Move, has_switched: bool) {
    let (place, servers, grace_ms) = match has_switched {
        true => (&job.from, &job.from_servers, job.options.grace_ms),
        false => (&job.to, &job.to_servers, 0),
    };
    let left_at_ms = now_ms();
    record.forget_copy(place);
    record.old_copies.push(OldCopy {
        place: place.clone(),
        servers: servers.clone(),
        ignores_clients: job.options.ignore_clients,
        left_at_ms,
        purge_at_ms: left_at_ms.saturating_add_unsigned(grace_ms),
        obstacle: None,
    });
}

impl Record {
    pub(super) fn forget_copy(&mut self, place: &Place) {
        for copies in [&mut self.old_copies, &mut self.spared] {
            copies.retain(|copy| !holds_same_keys(&copy.place, place));
        }
    }
}

/// It gives way to a new move, which may want the same place.
pub(super) async fn purge_due_copies(host: &impl Gateways) -> Result<()> {
    let Some(copy) = host.record().old_copies.into_iter().find(OldCopy::is_due) else {
        return Ok(());
    };
    let purged = tokio::select! {
        purged = purge(host, &copy) => purged,
        () = until(|| host.record().under_way().is_some()) => return Ok(()),
    };
    let (tenant, pool) = (host.tenant().as_str(), &copy.place.pool);
    match &purged {
        Ok(None) => tracing::info!(tenant, pool, "an old copy has been purged"),
        Ok(Some(why)) => tracing::warn!(tenant, pool, why, "an old copy is left as it is"),
        Err(error) => tracing::warn!(tenant, pool, %error, "an old copy could not be purged yet"),
    }
    let change = |record: &mut Record| {
        record.forget_copy(&copy.place);
        match &purged {
            Ok(None) => {}
            Ok(why) => record.spared.push(OldCopy { obstacle: why.clone(), ..copy.clone() }),
            Err(error) => {
                let (purge_at_ms, obstacle) = (now_ms() + RETRY_AFTER_MS, Some(error.to_string()));
                record.old_copies.push(OldCopy { purge_at_ms, obstacle, ..copy.clone() });
            }
        }
        Ok(())
    };
    host.update(change).await.map(drop)
}

/// Returns why the data in that place is no longer ours to erase, if it is not.
async fn purge(host: &impl Gateways, copy: &OldCopy) -> Result<Option<String>> {
    let current = host.place().await?;
    if holds_same_keys(&current, &copy.place) {
        return Ok(Some("the tenant is there".into()));
    }
    if host.pool(&copy.place.pool).is_none() {
        return Ok(Some("its pool is no longer configured".into()));
    }
    let pace = host.record().latest.map(|latest| latest.options.pace).unwrap_or_default();
    let mut old = reach_for_job(host, &copy.place, pace).await?;
    if let Some(why) = copy.why_not_ours(host, &mut old).await? {
        return Ok(Some(why));
    }
    let is_same_pool = current.pool == copy.place.pool;
    if !is_same_pool && share_a_server(&mut old, &mut reach(host, &current).await?).await? {
        return Ok(Some("its pool has the same server as the tenant's".into()));
    }
    if let Some(client) = copy.later_user(&mut old).await? {
        return Err(Error::Failed(format!("{client} has used it since the move")));
    }
    let pool = old.pool.clone();
    let still_free = || require_still_free(host, &copy.place, &pool.settings);
    let purged = old.purge_while(still_free, drop).await;
    if let Err(why) = still_free() {
        return Ok(Some(why.to_string()));
    }
    purged?;
    if !is_same_pool {
        old.purge_libraries().await?;
    }
    Ok(None)
}

impl OldCopy {
    /// `there` reaches its place.
    pub(super) async fn why_not_ours(
        &self,
        host: &impl Registry,
        there: &mut Keyspace,
    ) -> Result<Option<String>> {
        if let Err(why) = require_still_free(host, &self.place, &there.pool.settings) {
            return Ok(Some(why.to_string()));
        }
        if self.place.layout != KeyLayout::Bare {
            return Ok(None);
        }
        let servers = Servers::of(there).await?;
        if !servers.are_like(&self.servers) {
            return Ok(Some("its pool has been given other servers".into()));
        }
        if let Some(other) = alias_of(host, &self.place.pool, &servers).await {
            return Ok(Some(format!("pool {other} has the same server")));
        }
        let owners = there.call(0, &Batch::one("EXISTS", OWNERS_KEY.as_bytes(), &[])).await?;
        Ok((owners.first()?.int() != Some(0)).then(|| "its server has shared tenants".into()))
    }

    /// A client that has used an exclusive pool's keys since the copy was left there.
    pub(super) async fn later_user(&self, there: &mut Keyspace) -> Result<Option<String>> {
        if !there.is_exclusive() {
            return Ok(None);
        }
        let since = std::time::Duration::from_millis(now_ms().abs_diff(self.left_at_ms));
        // Where the tenant had only a prefix, other applications write too.
        let has_all = there.has_whole_server();
        let mut strangers = there.strangers(since).await?.into_iter();
        let user = strangers.find(|it| !self.ignores_clients || it.is_writing && has_all);
        Ok(user.map(|it| it.to_string()))
    }
}
