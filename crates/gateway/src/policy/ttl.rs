//! Sending a write so that its keys get the TTLs that the tenant's rules ask for.
//!
//! A write that cannot carry a TTL goes in a transaction with the PEXPIREs that follow it, and the
//! client gets the write's own reply.

use std::rc::Rc;
use std::sync::Once;
use std::time::{SystemTime, UNIX_EPOCH};

use cotenant_commands::{Command, Keys, rewrite};
use cotenant_resp::{Commands, Encode, Frame, Frames, Request, RequestBuf};
use cotenant_tenancy::KeyLayout;

use crate::backend::{Failure, Handler};
use crate::client::{ClientId, Ticket, Wait};
use crate::request::{Again, Aim, Scope, Stop, Translation, Watch, database_number};
use crate::worker::Worker;

#[derive(Default)]
pub struct WithTtls {
    /// To send in place of the client's request.
    changed: Option<RequestBuf>,
    /// In their stored form.
    pub follow_ups: Commands,
}

impl WithTtls {
    pub fn request<'a>(&'a self, original: Request<'a>) -> Request<'a> {
        self.changed.as_ref().map_or(original, RequestBuf::request)
    }
}

/// All that it takes to send a write, and to send it again if a cluster redirects it.
struct Write {
    scope: Scope,
    aim: Aim,
    command: Command,
    request: RequestBuf,
    follow_ups: Commands,
}

impl Worker {
    pub fn with_ttls(&self, scope: &Scope, command: Command, request: Request) -> WithTtls {
        let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let policy = scope.tenant.policy.borrow();
        let plan = policy.rules.ttl_plan(
            &command,
            request,
            || now().as_millis() as i64,
            &mut rand::random,
        );
        let Some(plan) = plan else { return WithTtls::default() };
        let mut with = WithTtls { changed: plan.request, follow_ups: Commands::default() };
        if self.nodes[scope.tenant.node()].table.get("pexpire").is_some_and(|c| !c.accepts(4)) {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| tracing::warn!("before Redis 7.0, TTL rules apply only in part"));
            return with;
        }
        for follow_up in plan.follow_ups {
            let named = follow_up.database_at.map(|at| database_number(request.arg(at)).ok());
            // On an exclusive pool a prefix does not choose the database.
            let is_reachable = |database: &u8| {
                *database == scope.database || scope.tenant.namespace.layout != KeyLayout::Bare
            };
            let Some(database) = named.unwrap_or(Some(scope.database)).filter(is_reachable) else {
                continue;
            };
            let (prefix, wire) = (scope.tenant.prefix(database), &mut with.follow_ups);
            let written =
                rewrite(follow_up.request.request(), Keys::FIRST, prefix, &mut wire.bytes);
            wire.count += u32::from(written.is_ok());
        }
        with
    }

    pub fn write_with_follow_ups(
        &mut self,
        id: ClientId,
        (scope, aim): (Scope, Aim),
        command: Command,
        request: Request,
        with: WithTtls,
    ) -> Result<(), Stop> {
        let aim = if scope.tenant.is_on_cluster { aim.guarded() } else { aim };
        let request = with.changed.unwrap_or_else(|| request.to_buf());
        let write = Write { scope, aim, command, request, follow_ups: with.follow_ups };
        self.send_write(id, &Rc::new(write), None)
    }

    fn send_write(
        &mut self,
        id: ClientId,
        write: &Rc<Write>,
        ticket: Option<Ticket>,
    ) -> Result<(), Stop> {
        let Write { scope, aim, command, request, follow_ups } = &**write;
        let mut link = self.link_for(id, *aim)?;
        // EXEC would end a watch, so the write goes alone on another link.
        let client = &self.clients[id];
        let is_aside = client.session.watch == Watch::Active && client.own_link == Some(link);
        if is_aside && client.flight.runs > 0 {
            return Err(Stop::Wait(Wait::Replies));
        } else if is_aside {
            let (node, database) = (self.links[link].node, self.links[link].database);
            link = self.shared_link_in(node, scope.protocol, database)?;
        }

        let mut wire = Commands { count: 1, ..Commands::default() };
        let translation = scope.translate(*command, request.request(), &mut wire.bytes)?;
        wire = wire.then(follow_ups);
        if let Some(slot) = aim.slot {
            wire.add(&[&b"EXISTS"[..], &scope.tenant.namespace.ghost(slot)]);
        }
        wire.add(&["EXEC"]);

        let client = &mut self.clients[id];
        let ticket = ticket.unwrap_or_else(|| client.outbox.reserve());
        client.in_task |= is_aside;
        let (slot, same) = (aim.slot, write.clone());
        let again = slot.map(|_| {
            Rc::new(move |worker: &mut Worker, ticket| worker.send_write(id, &same, Some(ticket)))
                as Again
        });
        let finish = move |worker: &mut Worker, replies: Result<&[u8], Failure>| {
            worker.clients[id].in_task &= !is_aside;
            if worker.repeat_if_refused(id, (slot, ticket), replies.unwrap_or_default(), again) {
                return;
            }
            let reply = replies.map(reply_to_first);
            worker.finish_reply(id, ticket, reply.map_or(0, <[u8]>::len), |out| {
                match (reply, translation) {
                    (Ok(reply), Translation::Plain) => out.raw(reply),
                    (Ok(reply), Translation::Shaped(shape)) => shape(reply, out),
                    (Err(failure), _) => out.error(failure.to_string()),
                }
            });
        };
        self.send_multi(link);
        self.submit(id, (link, *aim), &wire.bytes, wire.count, Handler::Then(Box::new(finish)));
        Ok(())
    }
}

/// From the replies to a transaction's commands and to EXEC: what its first would have got alone.
fn reply_to_first(replies: &[u8]) -> &[u8] {
    let refusal = Frames::new(replies).find(|reply| reply.error().is_some());
    let reply = refusal.or_else(|| Frames::new(replies).last()?.item(0));
    reply.map_or(b"-ERR the server left out a reply\r\n", Frame::raw)
}
