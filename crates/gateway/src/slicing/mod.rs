//! Whole reads of big collections, cut into slices so that neighbours get a turn in between.
//!
//! The request stays in its client's input while a task looks at the key. When it is tried again
//! it finds a verdict: its reply, or that it is to run whole after all.

mod assembly;
mod big_keys;
mod read;
mod task;

use cotenant_commands::{Action, Command, CostClass, Flags, Script};
use cotenant_resp::Request;

use crate::client::{ClientId, Wait};
use crate::request::Stop;
use crate::tenant::{DatabaseMap, LocalTenant};
use crate::worker::Worker;
use crate::worker::task::with;
pub use big_keys::BigKeys;
use read::WholeRead;
use task::SlicedRead;

/// With such an estimate, in nanoseconds, a tenant's next read of that kind may well be big.
const SUSPECT_COST: u64 = 1_000_000;

pub enum Verdict {
    Whole,
    Reply(Vec<u8>),
}

impl Worker {
    /// The reply to a request that has been read in slices. `None` if it is to be sent as it is.
    pub fn slice(
        &mut self,
        id: ClientId,
        command: &Command,
        request: Request,
    ) -> Result<Option<Vec<u8>>, Stop> {
        let client = &mut self.clients[id];
        match &mut client.verdict {
            Some(Verdict::Reply(reply)) => {
                client.held_elsewhere = 0;
                return Ok(Some(std::mem::take(reply)));
            }
            // A tracked read is noted when it starts, and a change before then would be missed.
            None if command.flags.has(Flags::WHOLE_READ) && client.session.tracking.is_none() => {}
            _ => return Ok(None),
        }
        let scope = self.scope(id)?;
        // It has no neighbour to spare, and its keys need not be in database 0.
        if scope.tenant.namespace.is_bare() {
            return Ok(None);
        }
        let (tenant, class) = (scope.tenant.clone(), command.cost.class);
        let big_keys = &tenant.fair.big_keys;
        let is_suspect = tenant.fair.estimates.of(class) >= SUSPECT_COST;
        let is_alert = big_keys.is_still_alert(self.now);
        let read =
            (is_alert || is_suspect).then(|| WholeRead::parse(command, request, scope.prefix()));
        let Some(read) = read.flatten() else { return Ok(None) };

        let aim = tenant.aim(command, request)?;
        let node = self.node_for(&tenant, aim)?;
        // These two must agree on their order, so only the key's length may decide for them.
        let is_half = class == CostClass::HKEYS || class == CostClass::HVALS;
        let is_known = is_alert && (is_half || big_keys.contains(&read.key));
        let is_shared = self.has_neighbours(&tenant, node);
        if !(is_known || (is_suspect && is_shared)) {
            return Ok(None);
        }
        self.require_idle(id)?;
        if is_half && big_keys.completes_pair(class, self.now) {
            self.clients[id].verdict = Some(Verdict::Whole);
            return Ok(None);
        }
        let databases = tenant.databases();
        let sliced = SlicedRead { client: id, tenant, node, protocol: scope.protocol, read };
        self.clients[id].in_task = true;
        self.spawn(judge(sliced, databases, is_shared || is_half));
        Err(Stop::Wait(Wait::Replies))
    }

    /// Makes a write wait if it names a key that is being read in slices for the last time.
    pub fn wait_for_sliced_reads(
        &self,
        id: ClientId,
        tenant: &LocalTenant,
        command: &Command,
        request: Request,
    ) -> Result<(), Stop> {
        let (session, big_keys) = (&self.clients[id].session, &tenant.fair.big_keys);
        if !big_keys.has_holds() {
            return Ok(());
        }
        let prefix = tenant.prefix(session.database);
        let writes_held_key = |command: &Command, request: Request| {
            let is_script = command.action == Action::Script(Script::Run);
            let mut keys = Vec::new();
            if command.flags.has(Flags::WRITE) || (is_script && !command.name.ends_with("_ro")) {
                command.keys.for_each(request, |at| keys.extend(prefix.store(request.arg(at))));
            }
            big_keys.is_held(&keys)
        };
        let must_wait = match &session.transaction {
            Some(transaction) if command.action == Action::Exec => {
                let mut queued = transaction.queued().iter();
                queued.any(|(command, request)| writes_held_key(command, request.request()))
            }
            Some(_) => false,
            None => writes_held_key(command, request),
        };
        if must_wait { Err(Stop::Wait(Wait::Parked)) } else { Ok(()) }
    }
}

async fn judge(sliced: SlicedRead, databases: DatabaseMap, renews_alert: bool) {
    let mut reply = None;
    if sliced.is_big().await {
        if renews_alert {
            sliced.tenant.fair.big_keys.alert(with(|worker| worker.now).await);
        }
        reply = sliced.reply().await;
    }
    let (id, tenant) = (sliced.client, sliced.tenant);
    with(move |worker| {
        // After a move or a SWAPDB, what was read may be purged, or another database's.
        let reply = reply.filter(|_| worker.is_current(&tenant) && tenant.databases() == databases);
        let client = &mut worker.clients[id];
        (client.in_task, client.held_elsewhere) = (false, reply.as_ref().map_or(0, Vec::len));
        client.verdict = Some(reply.map_or(Verdict::Whole, Verdict::Reply));
        worker.wake(id);
        worker.flush_later(id);
    })
    .await;
}
