//! Bounds on the bytes held for clients: first back-pressure, and only then disconnection.
//!
//! Many clients write a whole pipeline before they read any reply. Pausing such a client early
//! would deadlock it, so while memory is plentiful a client may run well ahead of its reading.

use std::sync::atomic::Ordering::Relaxed;

use super::{Client, ClientId, Reason, Wait};
use crate::tenant::Tenant;
use crate::worker::Worker;

/// All that a client may send in one request, or leave unread, before it has logged in.
pub const STRANGER_BYTES: usize = 4096;
/// Bytes are charged in steps of this size, so that ordinary traffic touches no shared counter.
const STEP: usize = 8 << 10;
/// What a client may still hold in each direction while memory is short.
const ALLOWANCE: usize = 128 << 10;

impl Client {
    #[inline]
    pub fn held_bytes(&self) -> usize {
        let queued = self.session.transaction.as_ref().map_or(0, |transaction| transaction.bytes);
        self.input.len()
            + self.parser.allocated_bytes()
            + queued
            + self.session.tracking.as_ref().map_or(0, |tracking| tracking.prefix_bytes)
            + self.session.subscriptions.as_ref().map_or(0, |subscriptions| subscriptions.bytes)
            + self.flight.request_bytes
            + self.held_elsewhere
            + self.detours.as_ref().map_or(0, |detours| detours.bytes)
            + self.outbox.len()
    }
}

impl Worker {
    /// Whether the client has so much to read that its next request should wait.
    #[inline]
    pub fn is_backlogged(&self, id: ClientId) -> bool {
        let client = &self.clients[id];
        let (backlog, limit) =
            (client.outbox.len(), self.directory.limits.client_buffer.as_usize());
        match &client.session.tenant {
            None => backlog > STRANGER_BYTES,
            Some(tenant) => backlog > limit / 4 || (backlog > ALLOWANCE && self.is_short(tenant)),
        }
    }

    #[inline]
    pub(super) fn may_read(&mut self, id: ClientId) -> bool {
        let client = &self.clients[id];
        let unrun = client.input.len();
        let Some(tenant) = &client.session.tenant else {
            return client.wait == Wait::Input && unrun <= STRANGER_BYTES;
        };
        match client.wait {
            Wait::Input if client.has_upload_turn && client.flight.request_bytes < ALLOWANCE => {
                true
            }
            Wait::Input if unrun < ALLOWANCE && !client.has_upload_turn => true,
            Wait::Input if !self.is_short(tenant) => true,
            // Large requests take turns, so that each can finish and free its memory.
            Wait::Input if !tenant.uploading.swap(true, Relaxed) => {
                self.clients[id].has_upload_turn = true;
                true
            }
            Wait::Input => {
                self.park(id);
                false
            }
            Wait::Output => {
                unrun < self.directory.limits.client_buffer.as_usize() / 2 && !self.is_short(tenant)
            }
            Wait::Replies | Wait::Parked => false,
        }
    }

    fn is_short(&self, tenant: &Tenant) -> bool {
        let limits = &self.directory.limits;
        tenant.buffered_bytes.load(Relaxed) > limits.tenant_buffer.as_usize() / 2
            || self.shared.buffered_bytes.load(Relaxed) > limits.total_buffer.as_usize() / 2
    }

    /// Brings the shared counters up to date with what the client holds, and enforces the limits.
    #[inline]
    pub fn charge(&mut self, id: ClientId) {
        let client = &self.clients[id];
        let held = client.held_bytes() / STEP * STEP;
        // In a transaction, an upload ends with no change in what is held.
        if held != client.charged_bytes || client.has_upload_turn {
            let grew = held > client.charged_bytes;
            self.set_charge(id, held);
            if grew {
                self.enforce_limits(id);
            }
        }
    }

    pub fn set_charge(&mut self, id: ClientId, bytes: usize) {
        let client = &mut self.clients[id];
        let Some(tenant) = &client.session.tenant else { return };
        let change = bytes.wrapping_sub(std::mem::replace(&mut client.charged_bytes, bytes));
        tenant.buffered_bytes.fetch_add(change, Relaxed);
        self.shared.buffered_bytes.fetch_add(change, Relaxed);
        let uploaded = client.input.len() + client.flight.request_bytes;
        if client.has_upload_turn && bytes.min(uploaded) < ALLOWANCE {
            client.has_upload_turn = false;
            tenant.uploading.store(false, Relaxed);
            self.shared.tell_workers(Self::unpark);
        }
    }

    fn enforce_limits(&mut self, id: ClientId) {
        let (client, directory) = (&self.clients[id], self.directory.clone());
        let Some(tenant) = client.session.tenant.clone() else { return };
        if client.charged_bytes > directory.limits.client_buffer.as_usize() {
            self.close(id, Reason::ClientBuffer);
        } else if tenant.buffered_bytes.load(Relaxed) > directory.limits.tenant_buffer.as_usize() {
            self.close_largest(&tenant, Reason::TenantBuffer);
        } else if self.shared.buffered_bytes.load(Relaxed)
            > directory.limits.total_buffer.as_usize()
        {
            let tenants = directory.tenants.values();
            let Some(largest) = tenants.max_by_key(|t| t.buffered_bytes.load(Relaxed)).cloned()
            else {
                return;
            };
            if !self.close_largest(&largest, Reason::TotalBuffer) {
                self.shared.tell_workers(move |worker| {
                    let limit = worker.directory.limits.total_buffer.as_usize();
                    if worker.shared.buffered_bytes.load(Relaxed) > limit {
                        worker.close_largest(&largest, Reason::TotalBuffer);
                    }
                });
            }
        }
    }

    /// Whether this worker had a client of the tenant that was worth closing.
    fn close_largest(&mut self, tenant: &Tenant, reason: Reason) -> bool {
        let average = tenant.buffered_bytes.load(Relaxed) / tenant.clients.load(Relaxed).max(1);
        let sizes =
            self.clients_of(tenant).into_iter().map(|id| (self.clients[id].charged_bytes, id));
        let largest = sizes.max().filter(|(bytes, _)| *bytes >= STEP.max(average / 2));
        largest.inspect(|(_, id)| self.close(*id, reason)).is_some()
    }

    /// Whether the client holds memory, or its place, without making any progress.
    pub(super) fn is_stalled(&self, client: &Client) -> bool {
        let unread = !client.outbox.ready.is_empty();
        let waits_on_peer = client.has_upload_turn
            || (client.wait == Wait::Input && client.input.len() >= ALLOWANCE && !client.readable)
            || (unread && (client.wait == Wait::Output || client.ending.is_some()));
        waits_on_peer && self.now - client.active_at > self.directory.limits.stall_timeout
    }
}
