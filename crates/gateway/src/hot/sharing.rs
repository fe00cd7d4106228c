//! Coalescing: identical reads that wait to be sent share one request to the server.
//!
//! What must stay true, so that each read could have run alone at the same moment:
//! - A read joins only one that has not left the gateway, and so runs after the joiner arrived.
//! - It joins only one that stands behind all of its client's earlier requests. Its client's later
//!   requests follow on the same link.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use cotenant_commands::{Command, Flags};
use cotenant_pools::Redirect;
use cotenant_resp::{Frames, Lookups, Request, RequestBuf};

use super::keys::{Key, Read};
use super::serving::{Asked, Reply};
use crate::backend::{Failure, Handler, LinkId, NodeId, Pending, Role, Shaper};
use crate::client::{ClientId, Ticket, Wait};
use crate::request::{Aim, Detour, Held, Scope, Stop, Translation};
use crate::worker::Worker;

/// What all the copies of one reply are expected to take.
const MOST_WEIGHT: usize = 32 << 20;
/// Copies of a larger reply are sent off one by one, so that the limits on buffers hold.
const LARGE_REPLY: usize = 32 << 10;
/// With so many readers in flight, others wait and go together: about once in `SPACING` while the
/// server keeps up, and less often when it does not.
const CROWD: u32 = 4;
const SPACING: Duration = Duration::from_micros(200);

#[derive(Default)]
pub(super) struct Sharing {
    /// The latest, until it is answered.
    latest: RefCell<Option<Rc<Group>>>,
    groups: Cell<u32>,
    readers: Cell<u32>,
    waiting: RefCell<Vec<ClientId>>,
    /// The turn in which those were last let go.
    released_at: Cell<Option<Instant>>,
}

struct Group {
    link: LinkId,
    /// The link's count when the read was put on it, and the worker's.
    flushes: u64,
    launch: u64,
    weight: Cell<usize>,
    members: RefCell<Vec<Member>>,
}

struct Member {
    client: ClientId,
    ticket: Ticket,
    count: u32,
    weight: usize,
}

/// A read as it goes to the server.
pub(super) struct Sent {
    pub scope: Scope,
    pub node: NodeId,
    pub command: Command,
    pub request: RequestBuf,
    pub key: Rc<Key>,
    pub read: Rc<Read>,
}

impl Sent {
    /// Its stored form, and what makes the tenant's reply of the server's.
    pub fn translate(&self) -> Result<(Vec<u8>, Shaper), Stop> {
        let mut wire = Vec::new();
        Ok(match self.scope.translate(self.command, self.request.request(), &mut wire)? {
            Translation::Plain => (wire, Box::new(|reply, out| out.extend_from_slice(reply))),
            Translation::Shaped(shape) => (wire, shape),
        })
    }
}

impl Worker {
    /// How many of the requests have joined another. With 0, the first is to lead.
    pub(super) fn join_read(&mut self, asked: Asked) -> Option<Result<u32, Wait>> {
        let Asked { client: id, tenant, read, .. } = asked;
        let is_whole = asked.command.flags.has(Flags::WHOLE_READ);
        let may_be_sliced = is_whole && tenant.fair.big_keys.is_alert();
        if tenant.policy.borrow().rules.policy.never_coalesces
            || (may_be_sliced && !(1..LARGE_REPLY).contains(&read.reply_bytes.get()))
        {
            return asked.key.watched.as_ref().map(|_| Ok(0));
        }
        let aim = tenant.aim(asked.command, asked.request).ok()?;
        let link = self.link_for(id, aim).ok()?;
        let (flight, sharing) = (&self.clients[id].flight, &read.sharing);
        let each = flight.expected_reply(false).max(read.reply_bytes.get());
        let unsent = sharing.latest.borrow().clone().filter(|group| {
            (group.link, group.flushes) == (link, self.links[link].flushes)
                && group.weight.get() + each <= MOST_WEIGHT
        });
        Some(match unsent {
            Some(group) if flight.runs == 0 || flight.last_launch <= group.launch => {
                let room = flight.room().min(MOST_WEIGHT - group.weight.get());
                let count = asked.count.min((room / each).max(1) as u32);
                let ticket = self.clients[id].outbox.reserve();
                self.add_member(
                    &group,
                    read,
                    aim,
                    Member { client: id, ticket, count, weight: each },
                );
                tenant.counts.coalesced_reads.add(count.into());
                Ok(count)
            }
            // Its own requests are in the way. In the next turn they have left, with the others'.
            Some(group) if group.members.borrow().iter().any(|member| member.client != id) => {
                self.wake(id);
                Err(Wait::Replies)
            }
            None if flight.runs == 0 && self.is_crowded(asked, link) => {
                sharing.waiting.borrow_mut().push(id);
                Err(Wait::Replies)
            }
            _ => Ok(0),
        })
    }

    fn is_crowded(&mut self, asked: Asked, link: LinkId) -> bool {
        let sharing = &asked.read.sharing;
        sharing.readers.get() >= CROWD
            && sharing.released_at.get() != Some(self.now)
            && SPACING * sharing.groups.get()
                >= self.shortest_round_trip(asked.tenant, self.links[link].node)
    }

    /// The member's `weight` is that of one request.
    fn add_member(&mut self, group: &Group, read: &Read, aim: Aim, mut member: Member) {
        member.weight *= member.count as usize;
        let flight = &mut self.clients[member.client].flight;
        flight.add(group.link, aim.reach, self.routing_changes);
        (flight.weight, flight.last_launch) = (flight.weight + member.weight, group.launch);
        group.weight.update(|weight| weight + member.weight);
        read.sharing.readers.update(|readers| readers + member.count);
        group.members.borrow_mut().push(member);
    }

    /// Sends a hot read so that others can join it. `None` if it is no such read.
    pub fn lead_read(
        &mut self,
        id: ClientId,
        (scope, aim): (&Scope, Aim),
        command: Command,
        request: Request,
    ) -> Option<Result<(), Stop>> {
        if !scope.tenant.hot.keys.is_any() || !self.reads_plainly(id, &scope.tenant) {
            return None;
        }
        let (key, read) = scope.tenant.hot_read(&self.clients[id].session, &command, request)?;
        let link = self.link_for(id, aim).ok().filter(|it| self.links[*it].role == Role::Shared)?;
        let (node, request) = (self.links[link].node, request.to_buf());
        let sent = Sent { scope: scope.clone(), node, command, request, key, read: read.clone() };
        Some(sent.translate().map(|(wire, shape)| {
            let (flushes, launch) = (self.links[link].flushes, self.hot.launches + 1);
            let (weight, members) = Default::default();
            let group = Rc::new(Group { link, flushes, launch, weight, members });
            let (ticket, same) = (self.clients[id].outbox.reserve(), group.clone());
            let finish = move |worker: &mut Worker, reply: Result<&[u8], Failure>| {
                worker.answer_group(&same, sent, shape, reply);
            };
            self.submit(id, (link, aim), &wire, 1, Handler::Then(Box::new(finish)));
            if command.flags.has(Flags::LOOKUP) {
                self.expect_lookups(link, Lookups::ALL);
            }
            self.add_member(&group, &read, aim, Member { client: id, ticket, count: 1, weight: 0 });
            read.sharing.groups.update(|groups| groups + 1);
            read.sharing.latest.replace(Some(group));
        }))
    }

    fn answer_group(
        &mut self,
        group: &Rc<Group>,
        sent: Sent,
        shape: Shaper,
        stored: Result<&[u8], Failure>,
    ) {
        let (members, tenant) = (group.members.take(), &sent.scope.tenant);
        let readers = members.iter().map(|member| member.count).sum();
        self.release_waiting(&sent.read.sharing, group, readers);
        sent.key.note_readers(readers);
        let mut bytes = Vec::new();
        match stored {
            Ok(stored) => shape(stored, &mut bytes),
            Err(failure) => bytes = Stop::from(failure).into_reply(),
        }
        let (reply, is_error) = (bytes.len(), bytes.starts_with(b"-"));
        sent.read.reply_bytes.set(reply);
        let reply = Reply::new(&sent.command, bytes);
        reply.meter(tenant, readers - 1);

        let is_redirected = tenant.is_on_cluster && stored.is_ok_and(Redirect::starts);
        for member in members {
            let Member { client: id, ticket, count, weight } = member;
            if let Some(stored) =
                stored.ok().filter(|_| is_redirected || self.clients[id].detours.is_some())
            {
                self.detour_member(&sent, member, stored);
                continue;
            }
            self.clients[id].flight.observe(reply.bytes.len(), 1);
            for _ in 0..count {
                let client = &mut self.clients[id];
                if !client.is_closed() {
                    self.spares.lend(&mut client.outbox.ready);
                    client.outbox.relay(ticket, &reply.bytes, is_error.into());
                }
                if reply.bytes.len() >= LARGE_REPLY {
                    self.flush_client(id);
                }
            }
            self.land(id, ticket, weight, 0);
        }
        if !is_error {
            self.fill_cache(sent);
        }
    }

    fn release_waiting(&mut self, sharing: &Sharing, answered: &Rc<Group>, readers: u32) {
        sharing.latest.borrow_mut().take_if(|latest| Rc::ptr_eq(latest, answered));
        sharing.groups.update(|groups| groups - 1);
        sharing.readers.update(|all| all - readers);
        sharing.released_at.set(Some(self.now));
        for id in sharing.waiting.take() {
            if self.clients.contains_key(id) {
                self.wake(id);
            }
        }
    }

    /// From here on its requests are the client's own, to be repeated like any others.
    fn detour_member(&mut self, sent: &Sent, member: Member, stored: &[u8]) {
        let Member { client: id, ticket, count, weight } = member;
        let (wires, shapes): (Vec<_>, Vec<_>) = (0..count).flat_map(|_| sent.translate()).unzip();
        let shape_all = Handler::Shape(Box::new(|replies, out| {
            Frames::new(replies).zip(shapes).for_each(|(reply, shape)| shape(reply.raw(), out));
        }));
        self.clients[id].flight.remove(weight, 0);
        let held = Held {
            pending: Pending { client: Some((id, ticket)), ..Pending::internal(0, shape_all) },
            node: sent.node,
            protocol: sent.scope.protocol,
            requests: wires.concat(),
            replies: stored.repeat(count as usize),
        };
        self.detour(id, Detour::Plain(held));
    }
}
