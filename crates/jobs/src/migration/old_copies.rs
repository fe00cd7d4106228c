//! Keeping the copy that a move has left for its grace period, and then purging it.

use super::place::{address_of, holds_same_keys, reach, reach_for_job, share_a_server};
use super::run::until;
use super::{Gateways, OldCopy, Place, Record};
use crate::{Error, Result, now_ms};

const RETRY_AFTER_MS: i64 = 60_000;

pub(super) fn leave_copy(host: &impl Gateways, record: &mut Record, place: &Place, grace_ms: u64) {
    let left_at_ms = now_ms();
    record.old_copies.retain(|copy| !holds_same_keys(&copy.place, place));
    record.old_copies.push(OldCopy {
        place: place.clone(),
        address: host.pool(&place.pool).as_ref().map(address_of).unwrap_or_default(),
        left_at_ms,
        purge_at_ms: left_at_ms.saturating_add_unsigned(grace_ms),
        obstacle: None,
    });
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
        record.old_copies.retain(|it| it.place != copy.place);
        if let Err(error) = &purged {
            let (purge_at_ms, obstacle) = (now_ms() + RETRY_AFTER_MS, Some(error.to_string()));
            record.old_copies.push(OldCopy { purge_at_ms, obstacle, ..copy.clone() });
        }
        Ok(())
    };
    host.update(change).await.map(drop)
}

/// Returns why the data in that place is no longer ours to erase, if it is not.
async fn purge(host: &impl Gateways, copy: &OldCopy) -> Result<Option<&'static str>> {
    let current = host.place().await?;
    let Some(pool) = host.pool(&copy.place.pool) else {
        return Ok(Some("its pool is no longer configured"));
    };
    if holds_same_keys(&current, &copy.place) {
        return Ok(Some("the tenant is there"));
    }
    if !copy.is_still_on(&pool) {
        return Ok(Some("its pool has been given other servers"));
    }
    if pool.exclusive && host.other_tenant_on(&copy.place.pool).is_some() {
        return Ok(Some("its pool has been given to another tenant"));
    }
    let pace = host.record().latest.map(|latest| latest.options.pace).unwrap_or_default();
    let mut old = reach_for_job(host, &copy.place, pace).await?;
    let is_same_pool = current.pool == copy.place.pool;
    if !is_same_pool && share_a_server(&mut old, &mut reach(host, &current).await?).await? {
        return Ok(Some("its pool has the same server as the tenant's"));
    }
    if let Some(client) = copy.later_writer(&mut old).await? {
        return Err(Error::Failed(format!("{client} has written to it since the move")));
    }
    old.purge(drop).await?;
    if !is_same_pool {
        old.purge_libraries().await?;
    }
    Ok(None)
}
