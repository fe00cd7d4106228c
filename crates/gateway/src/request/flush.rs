//! FLUSHDB and FLUSHALL, which take many steps. While one runs, a note beside the data says so.
//! A gateway that finds such a note holds the tenant and ends the flush, so a crash shows no half.
//! A pinned tenant's flush goes without one rather than wait for another shard.

use std::rc::Rc;
use std::sync::Arc;

use cotenant_tenancy::DATABASES;

use super::Stop;
use super::hold::Hold;
use super::walk::{Step, Walk};
use crate::backend::{
    Commands, Failure, NodeState, Pool, is_keeper_away, keeper_run_id, note_flush, read_records,
};
use crate::messaging::quietly;
use crate::state::Gate;
use crate::tenant::LocalTenant;
use crate::worker::Worker;
use crate::worker::task::{gather, with};

/// Stands for every database where a stored number is expected.
const ALL: u8 = DATABASES;

/// `database` is as the tenant numbers it. It runs to its end even if the client leaves.
pub(super) async fn flush(
    hold: Hold,
    tenant: Rc<LocalTenant>,
    database: Option<u8>,
) -> Result<(), Stop> {
    hold.quiesce().await;
    let stored = database.map_or(ALL, |database| tenant.databases().physical(database));
    // Nothing of ours is stored on an exclusive pool, and nobody would look for it there.
    let is_noted = !tenant.namespace.is_bare() && !is_keeper_away(&tenant).await;
    if is_noted {
        match note_flush(&tenant, Some(stored)).await {
            // A flush is how a full server gets room again.
            Err(Stop::Error(error)) if error.starts_with(b"OOM") => {}
            noted => noted?,
        }
    } else {
        hold.change_no_record().await;
    }
    carry_out(&hold, &tenant, stored, is_noted).await
}

async fn carry_out(
    hold: &Hold,
    tenant: &Rc<LocalTenant>,
    stored: u8,
    is_noted: bool,
) -> Result<(), Stop> {
    let pattern = match stored {
        ALL.. => tenant.namespace.all_keys_pattern(),
        _ => [tenant.namespace.database(stored).stored(), b"*"].concat(),
    };
    let erased = erase(hold, tenant, Walk::new(tenant, pattern)).await;
    if !hold.is_valid() {
        return Err(Failure::MayHaveRun.into());
    }
    tenant.splits.outlast_leases().await;
    let ended = if is_noted { note_flush(tenant, None).await } else { Ok(()) };
    let shared = tenant.shared.clone();
    gather(move |worker| worker.flush_trackers(&shared)).await;
    hold.spread().await;
    erased.and(ended)
}

/// It stops once other gateways may have let the tenant go: the keys may be newer than the flush.
async fn erase(hold: &Hold, tenant: &Rc<LocalTenant>, mut walk: Walk) -> Result<(), Stop> {
    while let Some(step) = walk.next().await?.filter(|_| hold.is_valid()) {
        let Step::Found(keys) = step else { continue };
        // A cluster refuses several keys in different slots, or in one that is moving.
        let mut unlinks = Commands::default();
        for keys in keys.chunks(if tenant.is_on_cluster { 1 } else { usize::MAX }) {
            unlinks.add(&Vec::from_iter(
                [&b"UNLINK"[..]].into_iter().chain(keys.iter().map(Vec::as_slice)),
            ));
        }
        let (tenant, node) = (tenant.clone(), walk.node());
        let around = with(move |worker| quietly(&tenant, &worker.nodes[node])).await;
        walk.ask(&unlinks, keys.len(), around).await?;
    }
    Ok(())
}

impl Worker {
    /// For a tenant with a note that nobody seems to be working on.
    pub fn resume_flush(&mut self, id: &str, pool: &Arc<Pool>) -> Option<()> {
        let found =
            self.directory.tenants.get(id).filter(|it| it.gates.has(Gate::Flushing))?.clone();
        let tenant = self.local_tenant(&found)?;
        let is_up =
            self.nodes_of(&tenant).iter().all(|node| self.nodes[*node].state == NodeState::Up);
        if tenant.gates.set(Gate::Stuck, !is_up) {
            self.shared.tell_workers(Self::unpark);
        }
        let hold = is_up.then(|| self.hold(&found).ok())??;
        let (pool, shared) = (pool.clone(), self.shared.clone());
        self.spawn(async move {
            hold.quiesce().await;
            let (reader, id) = (shared.clone(), tenant.id.clone());
            let noted = shared.control.spawn(async move {
                read_records(&pool, &reader).await.ok()?;
                let records = pool.records.lock();
                let is_void = records.unconfirmed.contains(id.as_str());
                Some((records.flushes.get(id.as_str()).cloned()?, is_void))
            });
            let Ok(Some((note, is_void))) = noted.await else { return };
            // Its writer deals with it, for as long as that lives.
            if shared.fleet.peers().contains(&note.gateway) {
                return;
            }
            // One shard's failover can lose the note's end while others keep later writes.
            let may_have_ended = tenant.is_on_cluster && note.run_id != keeper_run_id(&tenant).await;
            if may_have_ended || is_void {
                tracing::warn!(tenant = %tenant.id, "dropping the note of a flush that may have ended");
                let _ = note_flush(&tenant, None).await;
                hold.spread().await;
            } else {
                tracing::info!(tenant = %tenant.id, "ending a flush that was interrupted");
                let _ = carry_out(&hold, &tenant, note.database, true).await;
            }
        });
        Some(())
    }
}
