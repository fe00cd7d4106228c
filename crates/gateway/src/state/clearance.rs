//! A new link carries nothing until it is certain that its requests are for the right place.
//!
//! A gateway that misses a move has its links killed. When it wakes it opens new ones, which may
//! already have been given requests. So unless the gateway has been following the state all along,
//! it reads that first, and the link fails if some tenant has been shut out since it was opened.
//! An exclusive pool has no markers, so after standing still it needs a shared pool's word.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use cotenant_pools::state::Store;

use super::{Gate, State};
use crate::backend::LinkId;
use crate::shared::Shared;
use crate::tenant::Tenant;
use crate::worker::Worker;
use crate::worker::task::with;

const IN_DOUBT: &str =
    "this gateway has stood still, and no shared pool can tell it whether the tenant has moved";

/// How things stood when a link was opened.
pub struct Opening {
    at: Instant,
    shutouts: u64,
    was_current: bool,
}

impl State {
    fn is_current(&self, pool: &str) -> bool {
        self.current_until.lock().is_some_and(|until| Instant::now() < until)
            && self.placer.has_ever_read(pool)
    }

    pub fn opening(&self, pool: &str) -> Opening {
        let shutouts = self.shutouts.load(SeqCst);
        Opening { at: Instant::now(), shutouts, was_current: self.is_current(pool) }
    }
}

impl Shared {
    /// Closes a gate behind which the tenant's place may change.
    pub fn shut_out(&self, tenant: &Tenant, gate: Gate) {
        let was_in_use = !tenant.gates.has(Gate::Unplaced) && !tenant.gates.has(Gate::Moving);
        if tenant.gates.set(gate, true) && was_in_use {
            self.state.shutouts.fetch_add(1, SeqCst);
        }
    }
}

impl Worker {
    /// For a link that the server has just accepted, and by whose name it can now be killed.
    pub fn clear_link(
        &mut self,
        id: LinkId,
        opening: Opening,
        then: impl FnOnce(&mut Self) + 'static,
    ) {
        // No move goes on without the word of a gateway that has been heard so recently.
        if opening.was_current && opening.at.elapsed() < Store::FRESHNESS {
            return then(self);
        }
        let (shared, pool) =
            (self.shared.clone(), self.nodes[self.links[id].node].pool.name.clone());
        let is_exclusive = self.nodes[self.links[id].node].pool.settings.exclusive;
        let catching_up = self.shared.control.spawn(async move {
            let State { store, placer, .. } = &shared.state;
            let (read, ()) = tokio::join!(store.refresh(), placer.read_markers(&pool));
            let has_stood_still = store.fresh_until().is_some_and(|until| until < Instant::now());
            let is_in_doubt = is_exclusive
                && read.is_err()
                && has_stood_still
                && !placer.read_any_markers().await;
            shared.apply_state();
            is_in_doubt
        });
        self.spawn(async move {
            let is_in_doubt = catching_up.await.unwrap_or(true);
            with(move |worker| {
                match worker.shared.state.shutouts.load(SeqCst) == opening.shutouts {
                    _ if is_in_doubt => worker.fail_link(id, IN_DOUBT),
                    true if worker.links.contains_key(id) => then(worker),
                    _ => worker.fail_link(id, "a tenant has moved meanwhile"),
                }
            })
            .await;
        });
    }
}
