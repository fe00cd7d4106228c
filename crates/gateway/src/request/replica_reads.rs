//! Reads that a tenant lets replicas answer.
//!
//! Only reads are in flight beside one of these. So whatever goes wrong with it, it can be repeated
//! on the primary.

use std::mem;
use std::time::Instant;

use cotenant_commands::policy::StringUse;
use cotenant_commands::{Action, Command, Flags, Keys, Names, glob, rewrite};
use cotenant_pools::{Chase, Redirect};
use cotenant_resp::{Encode, Frames, Lookups, Request};

use super::{Aim, Detour, Held, Reach, Scope, Watch};
use crate::backend::{Failure, Handler, Pending};
use crate::client::ClientId;
use crate::worker::Worker;

/// In a flight's `routing_changes`: it has only these reads, so anything else waits for them.
const ON_REPLICAS: u32 = u32::MAX;

/// What a replica must have before a client may read from it.
#[derive(Default)]
pub struct OwnWrites {
    is_reading: bool,
    /// Whether it has sent anything but a read since `answered_by`.
    is_unsettled: bool,
    answered_by: Option<Instant>,
    /// Its server has restarted or been replaced since its last WAIT.
    pub may_be_lost: bool,
}

impl OwnWrites {
    #[inline(always)]
    pub fn note_requests(&mut self) {
        self.is_unsettled |= !mem::take(&mut self.is_reading);
    }
}

/// Cursors, idle times and encodings differ between servers.
fn reads_alike_everywhere(command: Command) -> bool {
    command.action == Action::Forward(Names::Nowhere)
        && !matches!(command.keys, Keys::None | Keys::Sort)
        && !command.name.ends_with("scan")
        && !["touch", "object|", "memory|"].iter().any(|name| command.name.starts_with(name))
}

impl Worker {
    /// Whether the request has gone to a replica.
    pub(super) fn read_from_replica(
        &mut self,
        id: ClientId,
        (scope, aim): (&Scope, Aim),
        command: Command,
        request: Request,
    ) -> bool {
        let (tenant, client) = (&scope.tenant, &mut self.clients[id]);
        let prepared = tenant.policy.borrow();
        let rules = prepared.rules.policy.replica_reads.as_ref();
        let Some(rules) = rules.filter(|_| command.flags.has(Flags::READONLY)) else {
            return false;
        };
        let (writes, flight) = (&mut client.own_writes, &client.flight);
        writes.is_reading = true;
        if flight.runs > 0 && flight.routing_changes != ON_REPLICAS {
            return false;
        }
        if mem::take(&mut writes.is_unsettled) {
            writes.answered_by = Some(Instant::now());
        }
        let (mut keys, mut are_chosen) = (Vec::new(), true);
        command.keys.for_each(request, |at| {
            let key = request.arg(at);
            let is_hot = rules.hot_keys && tenant.hot.keys.has(key);
            are_chosen &= is_hot || glob::matches_any(&rules.patterns, key);
            are_chosen &= StringUse::of(&command).is_none() || !tenant.may_be_compressed(key);
            keys.push(key);
        });
        let is_free = client.session.watch == Watch::None && client.session.tracking.is_none();
        if !(are_chosen && is_free && reads_alike_everywhere(command))
            || scope.meets_flaw(command, request)
            || tenant.is_for_cache(&client.session, &command, request)
        {
            return false;
        }
        let since = self.now.checked_sub(rules.max_lag).max(writes.answered_by).unwrap_or(self.now);
        let (number, primary) =
            (client.number, self.routes[tenant.routes].node_of(aim.slot.unwrap_or(0)));
        let link = (self.replica_of(tenant.routes, primary, since, number))
            .and_then(|node| self.shared_link(node, scope.protocol).ok())
            .filter(|link| {
                !self.links[*link].is_congested() && tenant.server_database(scope.database) == 0
            });
        let (Some(link), mut read) = (link, Vec::new()) else { return false };
        if rewrite(request, command.keys, scope.prefix(), &mut read).is_err() {
            return false;
        }

        // A replica does not know that a slot is moving, and takes a key that has left for missing.
        let (mut wire, expected) =
            (read.clone(), tenant.is_on_cluster.then_some(keys.len() as i64));
        if expected.is_some() {
            let stored = keys.iter().filter_map(|key| scope.prefix().store(key));
            wire.bulks(&Vec::from_iter([b"EXISTS".to_vec()].into_iter().chain(stored)));
        }
        let (ticket, protocol) = (self.clients[id].outbox.reserve(), scope.protocol);
        let finish = move |worker: &mut Worker, replies: Result<&[u8], Failure>| {
            let mut replies = Frames::new(replies.unwrap_or_default());
            let (reply, found) = (
                replies.next().map(|reply| reply.raw()),
                replies.next().and_then(|found| found.int()),
            );
            if let Some(reply) = reply.filter(|reply| found == expected && !is_refusal(reply)) {
                return worker.finish_reply(id, ticket, reply.len(), |out| out.raw(reply));
            }
            let pending =
                Pending { client: Some((id, ticket)), ..Pending::internal(0, Handler::Hold(1)) };
            let replies = Chase::GIVEN_UP.to_vec();
            worker.detour(
                id,
                Detour::Plain(Held { pending, node: primary, protocol, requests: read, replies }),
            );
        };
        let (aim, replies) =
            (Aim { reach: Reach::ReadMany, ..aim }, 1 + u32::from(expected.is_some()));
        self.submit(id, (link, aim), &wire, replies, Handler::Then(Box::new(finish)));
        self.clients[id].flight.routing_changes = ON_REPLICAS;
        let mut lookups = Lookups::default();
        lookups.mark(0, command.flags.has(Flags::LOOKUP));
        self.expect_lookups(link, lookups);
        true
    }
}

/// Errors that say nothing of the command or its key.
fn is_refusal(reply: &[u8]) -> bool {
    let codes = ["-LOADING", "-MASTERDOWN", "-CLUSTERDOWN", "-BUSY", "-NOPERM"];
    Redirect::starts(reply) || codes.iter().any(|code| reply.starts_with(code.as_bytes()))
}
