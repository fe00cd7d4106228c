//! Commands that may block. Each waits on a link of its client's own.
//!
//! Closing that link could lose an element that the server had just popped. So a block is ended
//! with CLIENT UNBLOCK, repeated until the link replies, and what it popped is put back.

use std::time::{Duration, Instant};

use cotenant_commands::{Action, Command, Names, rewrite};
use cotenant_pools::{Chase, Hop, Redirect};
use cotenant_resp::{Encode, Frames, Request, RequestBuf};
use cotenant_tenancy::slots::tag_for;

use super::put_back::put_back;
use super::time_left::with_time_left;
use super::{Answer, Stop};
use crate::backend::{Commands, Failure, Handler, LinkId, NodeId, Shaper, call_node};
use crate::client::{Client, ClientId, Reason, Ticket, Wait};
use crate::tenant::Tenant;
use crate::worker::Worker;
use crate::worker::task::{sleep, with};

pub struct Blocked {
    pub command: Command,
    pub request: RequestBuf,
    physical_database: u8,
    ticket: Ticket,
    /// Set when the block is being ended only so that it can start again elsewhere.
    pub restart: bool,
    is_abandoned: bool,
    node: NodeId,
    /// Set if the write before a WAIT was redirected.
    is_moving: bool,
    began_at: Instant,
}

impl Blocked {
    /// The request that starts it again.
    fn again(&self) -> RequestBuf {
        with_time_left(self.command.name, self.request.request(), self.began_at.elapsed())
            .unwrap_or_else(|| self.request.clone())
    }
}

/// A block that starts again on another of a cluster's nodes.
pub struct Redirected {
    chase: Chase,
    hop: Hop,
}

impl Worker {
    pub(super) fn block(
        &mut self,
        id: ClientId,
        command: Command,
        names: Names,
        request: Request,
    ) -> Result<(), Stop> {
        let (scope, mut wire) = (self.scope(id)?, Vec::new());
        // On a cluster, what the client has in flight may yet be redirected.
        if scope.tenant.is_on_cluster || !self.clients[id].tries_first(command) {
            self.require_idle(id)?;
        }
        rewrite(request, command.keys, scope.prefix(), &mut wire)?;
        let aim = scope.tenant.aim(&command, request)?;
        let follow_ups = self.with_ttls(&scope, command, request).follow_ups;
        if self.clients[id].tries_first(command) {
            let commands = Commands { bytes: wire, count: 1 }.then(&follow_ups);
            return self.try_without_blocking(id, (request, aim), commands, scope.stripper(names));
        }
        let hop =
            self.clients[id].redirected.as_ref().map(|it| (it.hop.at.clone(), it.hop.is_asking));
        let node = match &hop {
            Some((at, _)) => self.node_at(&self.routes[scope.tenant.routes].pool.clone(), at),
            None => self.node_for(&scope.tenant, aim)?,
        };
        let link = self.own_link(id, node).inspect_err(|stop| {
            self.clients[id].redirected.take_if(|_| matches!(stop, Stop::Error(_)));
        })?;
        let is_asking = hop.is_some_and(|(_, is_asking)| is_asking);
        if command.action == Action::Wait {
            self.mark_writes(id, link, command, &scope.tenant);
        } else if is_asking {
            self.send(link, Commands::one(&["ASKING"]), Handler::Discard);
        }
        let strip = scope.stripper(names);
        let then = Box::new(move |worker: &mut Worker, reply: Result<&[u8], Failure>| {
            worker.finish_block(id, reply, strip);
        });
        let ticket = self.submit(id, (link, aim), &wire, 1, Handler::Then(then));
        // A transaction cannot block, so these wait behind it on its link.
        if follow_ups.count > 0 {
            let asking = if is_asking { Commands::one(&["ASKING"]) } else { Commands::default() };
            self.send(link, asking.then(&follow_ups), Handler::Discard);
        }
        let physical_database = scope.tenant.databases().physical(scope.database);
        let blocked = Blocked {
            command,
            request: request.to_buf(),
            physical_database,
            ticket,
            node,
            is_moving: false,
            restart: false,
            is_abandoned: false,
            began_at: Instant::now(),
        };
        let client = &mut self.clients[id];
        client.blocked = Some(Box::new(blocked));
        client.untried_pops = client.untried_pops.saturating_sub(1);
        if self.drain_deadline.is_some() || self.clients[id].hung_up {
            self.interrupt_block(id);
        }
        Ok(())
    }

    /// Only a pop has to be undone. What follows a WAIT still runs, as the client meant it to.
    pub fn abandon_block(&mut self, id: ClientId) {
        match &mut self.clients[id].blocked {
            Some(blocked) if blocked.command.action != Action::Wait => {
                self.close(id, Reason::HungUp)
            }
            Some(blocked) if !blocked.is_abandoned => {
                blocked.is_abandoned = true;
                self.interrupt_block(id);
            }
            _ => {}
        }
    }

    /// WAIT counts the writes of its own connection, and the client's went over a shared one. So
    /// its link first makes a write that comes after them all.
    fn mark_writes(&mut self, id: ClientId, link: LinkId, command: Command, tenant: &Tenant) {
        let key = [b"cotenant:wait{", tag_for(tenant.home_slot), b"}"].concat();
        let marker = match command.name {
            _ if tenant.namespace.is_bare() => {
                crate::exclusive::traceless_write(&self.nodes[self.links[link].node].table)
            }
            "wait" if !tenant.is_on_cluster => Commands::one(&["PUBLISH", "cotenant:wait", ""]),
            // Messages do not reach the append-only file, nor replicas by the same path in a cluster.
            _ => Commands::one(&[&b"SET"[..], &key, b"", b"PX", b"1000"]),
        };
        self.send_then(link, marker, move |worker, reply| {
            if reply.is_ok_and(Redirect::starts) {
                worker.clients[id].blocked.iter_mut().for_each(|blocked| blocked.is_moving = true);
            } else if reply.is_ok_and(|reply| reply.starts_with(b"-")) {
                worker.fail_link(link, "the server refused the write that WAIT needs");
            }
        });
    }

    fn finish_block(&mut self, id: ClientId, reply: Result<&[u8], Failure>, strip: Shaper) {
        let Some(blocked) = self.clients[id].blocked.take() else { return };
        let mut copy = Vec::new();
        let reply = match reply {
            Ok(reply)
                if (blocked.is_moving || is_redirect(reply))
                    && self.nodes[blocked.node].pool.is_cluster() =>
            {
                copy.extend(if Redirect::starts(reply) && !blocked.is_moving {
                    reply
                } else {
                    Chase::GIVEN_UP
                });
                if self.redirect_block(id, &blocked, &mut copy) {
                    return;
                }
                Ok(&copy[..])
            }
            reply => reply,
        };
        self.clients[id].redirected = None;
        let timed_out = reply.is_ok_and(|reply| Frames::new(reply).all(|frame| frame.is_null()));
        if let (Ok(reply), Ok(tenant)) = (reply, self.tenant(id))
            && !timed_out
            && blocked.command.action != Action::Wait
            && self.has_hung_up(id)
        {
            let Blocked { command, request, physical_database, .. } = *blocked;
            self.note_put_back(id, &tenant, command, request.request());
            let task = put_back(tenant, physical_database, command, request, reply.to_vec());
            // As the client's task, it keeps a drain waiting.
            self.give(id, Answer::Later(Box::pin(task)));
            return self.close(id, Reason::HungUp);
        }
        let client = &mut self.clients[id];
        if blocked.restart && timed_out && !client.is_closed() {
            return client.rewind(blocked.again().request());
        }
        client.outbox.write(blocked.ticket, |out| match reply {
            Ok(reply) => strip(reply, out),
            Err(failure) => out.error(failure.to_string()),
        });
    }

    /// Whether the block will start again. If not, `reply` becomes its final one.
    fn redirect_block(&mut self, id: ClientId, blocked: &Blocked, reply: &mut Vec<u8>) -> bool {
        let (node, client) = (&self.nodes[blocked.node], &mut self.clients[id]);
        if client.is_closed() {
            return false;
        }
        let (from, patience) = (&node.server.endpoint, self.directory.limits.backend_timeout);
        let mut chase = client
            .redirected
            .take()
            .map_or_else(|| Chase::new(from.clone(), patience), |it| it.chase);
        let Some(mut hop) = chase.next(&node.pool.servers, reply, from) else { return false };
        if let Some(tenant) = client.session.tenant.as_ref().filter(|_| blocked.is_moving) {
            node.pool.servers.doubt_layout();
            hop.at = self.nodes[tenant.node()].server.endpoint.clone();
        }
        client.rewind(blocked.again().request());
        let (pause, ticket) = (hop.pause, client.outbox.reserve());
        client.redirected = Some(Box::new(Redirected { chase, hop }));
        self.answer_in_task(id, ticket, async move {
            sleep(pause).await;
            Vec::new()
        });
        true
    }

    /// Ends the client's block, if it has one, as if it had timed out.
    pub fn interrupt_block(&mut self, id: ClientId) {
        if self.clients[id].blocked.is_some() {
            self.spawn(async move { _ = unblock(id, "TIMEOUT").await });
        }
    }
}

/// A primary that becomes a replica ends its clients' blocks.
fn is_redirect(reply: &[u8]) -> bool {
    Redirect::starts(reply) || reply.starts_with(b"-UNBLOCKED force unblock")
}

impl Client {
    /// Makes the request its next one again.
    pub fn rewind(&mut self, request: Request) {
        self.input.prepend(request.bytes());
        self.is_repeating = true;
        (self.parser, self.wait) = (Default::default(), Wait::Replies);
    }
}

/// Whether the client was still blocked. `how` is `TIMEOUT` or `ERROR`.
pub async fn unblock(id: ClientId, how: &'static str) -> bool {
    let find = move |worker: &mut Worker| {
        let client = worker.clients.get(id)?;
        let (ticket, own) = (client.blocked.as_ref()?.ticket, client.own_link?);
        let link = &mut worker.links[own];
        link.is_reusable = false;
        Some((ticket, own, link.node, link.server_id))
    };
    let Some((first_ticket, ..)) = with(find).await else { return false };
    let mut pause = Duration::from_millis(1);
    while let Some((_, link, node, server_id)) =
        with(find).await.filter(|found| found.0 == first_ticket)
    {
        if let Some(server_id) = server_id {
            let command = Commands::one(&["CLIENT", "UNBLOCK", &server_id.to_string(), how]);
            match call_node(node, command).await.as_deref() {
                Ok(b":1\r\n") => return true,
                Ok(refusal)
                    if refusal.starts_with(b"-NOPERM") || refusal.starts_with(b"-ERR unknown") =>
                {
                    // The next best thing: the server sees the end, and we still see its last reply.
                    with(move |worker| {
                        worker.links.get_mut(link).map(|link| link.shut_down_writes())
                    })
                    .await;
                    return true;
                }
                _ => {}
            }
        }
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(200));
    }
    false
}
