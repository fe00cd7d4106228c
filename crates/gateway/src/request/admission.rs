//! What a tenant may send now, and what it has sent. Every limit and every meter hooks in here.
//!
//! The fast path asks once before a run of plain commands and reports once after it.

use cotenant_commands::{Action, Command, Flags};
use cotenant_resp::{Request, RequestLimits, parse_int};

use super::{Stop, refuse};
use crate::client::ClientId;
use crate::tenant::LocalTenant;
use crate::worker::Worker;

/// A server builds the whole reply before it serves anyone else.
const MOST_DRAWS: i64 = 1_000_000;

/// Bounds on one run of the fast path. What they keep out goes through `vet`.
pub struct Allowance {
    pub requests: u32,
    /// Of one request.
    pub limits: RequestLimits,
    /// Commands that have any of these flags.
    pub diverted: Flags,
}

/// Requests that have started.
#[derive(Default)]
pub struct Tally<'a> {
    pub requests: u32,
    /// As the client sent them.
    pub bytes: usize,
    /// Begins with the likeliest of them to be slow.
    pub suspect: &'a [u8],
    /// All of them, unless none can change a key that is cached.
    pub may_write: &'a [u8],
}

fn draws_too_many(command: Command, request: Request) -> bool {
    command.flags.has(Flags::DRAWS)
        && request.get(2).and_then(parse_int).is_some_and(|count| count < -MOST_DRAWS)
}

impl Worker {
    #[inline]
    pub fn allowance(&self, tenant: &LocalTenant) -> Allowance {
        let unsampled = tenant.hot.countdown.left().min(cotenant_resp::Lookups::MOST);
        Allowance {
            requests: if tenant.gates.are_open() { unsampled } else { 0 },
            limits: self.request_limits(Some(tenant)),
            diverted: tenant.fair.big_keys.diverted()
                | Flags::CURSOR
                | Flags::DRAWS
                | Flags::FLAWED,
        }
    }

    /// For each request off the fast path, before it starts or is queued in a transaction.
    /// It is asked again if the request has to wait.
    pub(super) fn vet(
        &mut self,
        id: ClientId,
        command: Command,
        request: Request,
    ) -> Result<(), Stop> {
        let tenant = self.tenant(id)?;
        if !tenant.gates.are_open() {
            self.pass_gates(id, &tenant, command, request)?;
        }
        self.check_rates(id, &tenant, &command)?;
        self.vet_for_split_keys(id, &tenant, &command, request)?;
        self.wait_for_sliced_reads(id, &tenant, &command, request)?;
        match command.action {
            Action::Refuse(refusal) => Err(refuse(&tenant, command, refusal)),
            _ if draws_too_many(command, request) && !tenant.namespace.is_bare() => {
                Err(Stop::error(format!(
                    "ERR value is out of range: at most {MOST_DRAWS} members can be drawn"
                )))
            }
            _ => self.check_policy(id, &tenant, command, request),
        }
    }

    /// Once for each run of the fast path, and for each other request when it has started.
    #[inline]
    pub fn account(&mut self, id: ClientId, tally: Tally) {
        let client = &mut self.clients[id];
        client.own_writes.note_requests();
        self.batching.note_run(tally.requests);
        if let Some(tenant) = &client.session.tenant {
            tenant.hot.countdown.count(tally.requests);
            if !tenant.policy.borrow().rules.policy.near_cache.patterns.is_empty() {
                self.note_writes(id, tally.may_write);
            }
        }
        self.meter_requests(id, tally.requests, tally.bytes, tally.suspect);
    }
}
