//! WAIT and WAITAOF where one server cannot answer: for writes that an earlier server took, and
//! for a spread tenant.
//!
//! Every shard is asked at once, and the least count stands. Each waits a short while at a time, so
//! that a client that leaves needs no unblocking.

use std::rc::Rc;
use std::time::{Duration, Instant};

use cotenant_pools::{Chase, Redirect};
use cotenant_resp::{Encode, Frame, Frames, Protocol, Request, RequestBuf, parse_int};
use cotenant_tenancy::slots::{SLOTS, tag_for};
use futures_channel::oneshot;

use super::{Answer, Stop, encoded, single};
use crate::backend::{Commands, Failure, LinkId, NodeId, Role, call};
use crate::client::ClientId;
use crate::tenant::LocalTenant;
use crate::worker::Worker;
use crate::worker::task::with;

const TURN: Duration = Duration::from_millis(100);

struct Question {
    client: ClientId,
    tenant: Rc<LocalTenant>,
    request: RequestBuf,
    deadline: Option<Instant>,
}

impl Worker {
    /// Without a gateway, these clients would have lost their connections.
    pub fn doubt_writes_on(&mut self, node: NodeId) {
        for client in self.clients.values_mut() {
            client.own_writes.may_be_lost |= client.session.tenant.as_ref().is_some_and(|tenant| {
                tenant.node() == node
                    || tenant.is_spread() && self.routes[tenant.routes].nodes.contains(&node)
            });
        }
    }
    /// `None` if one node can answer, or say what is wrong with the timeout.
    pub(super) fn wait_on_all_shards(
        &mut self,
        id: ClientId,
        request: Request,
    ) -> Result<Option<Answer>, Stop> {
        self.require_idle(id)?;
        if std::mem::take(&mut self.clients[id].own_writes.may_be_lost) {
            return Err(Stop::error(
                "ERR backend connection lost: the server was replaced, and earlier writes may be lost",
            ));
        }
        let tenant = self.tenant(id)?;
        let timeout =
            parse_int(request.arg(request.len() - 1)).and_then(|ms| u64::try_from(ms).ok());
        let Some(timeout) = timeout.filter(|_| tenant.is_spread()) else { return Ok(None) };
        let mut links = Vec::new();
        for node in self.nodes_of(&tenant) {
            match self.tenant_link(&tenant, node, Protocol::Resp2, Role::Errand) {
                Ok(link) => links.push(link),
                Err(stop) => {
                    links.into_iter().for_each(|link| self.spare_link(link));
                    return Err(stop);
                }
            }
        }
        let deadline = self.now.checked_add(Duration::from_millis(timeout)).filter(|_| timeout > 0);
        let question =
            Rc::new(Question { client: id, tenant, request: request.to_buf(), deadline });
        let mut answers = Vec::new();
        for link in links {
            let (question, (sender, answer)) = (question.clone(), oneshot::channel());
            answers.push(answer);
            self.spawn(async move {
                let counts = question.ask(link, || !sender.is_canceled()).await;
                drop(sender.send(counts));
                with(move |worker| worker.spare_link(link)).await;
            });
        }
        let least = async move {
            let mut least = [i64::MAX; 2];
            for answer in answers {
                let counts = answer.await.map_err(|_| Failure::MayHaveRun)??;
                least = [0, 1].map(|at| least[at].min(counts[at]));
            }
            encoded(|out| match question.request.request().is(0, "wait") {
                true => out.int(least[0]),
                false => {
                    out.array(2);
                    least.into_iter().for_each(|count| out.int(count));
                }
            })
        };
        Answer::later(least).map(Some)
    }
}

impl Question {
    /// One shard's counts; WAIT has only the first.
    async fn ask(&self, link: LinkId, is_wanted: impl Fn() -> bool) -> Result<[i64; 2], Stop> {
        self.mark_writes(link).await?;
        let (request, client, mut most) = (self.request.request(), self.client, [0; 2]);
        let words: Vec<_> = request.args_from(0).take(request.len() - 1).collect();
        let mut now = with(|worker| worker.now).await;
        loop {
            let turn = self.deadline.map_or(TURN, |deadline| TURN.min(deadline - now));
            let millis = (turn.as_millis() + 1).to_string();
            let reply =
                call(link, Commands::one(&[&words[..], &[millis.as_bytes()]].concat())).await?;
            let reply = single(&reply)?;
            let counts = reply.int().into_iter().chain(reply.items().filter_map(Frame::int));
            most.iter_mut().zip(counts).for_each(|(most, count)| *most = count.max(*most));
            let is_met =
                words[1..].iter().zip(most).all(|(it, count)| parse_int(it) <= Some(count));
            let is_over;
            (now, is_over) = with(move |worker| {
                let is_gone =
                    worker.clients.get(client).is_none_or(|it| it.is_closed() || it.hung_up);
                (worker.now, is_gone || worker.drain_deadline.is_some())
            })
            .await;
            if is_met || is_over || !is_wanted() || self.deadline.is_some_and(|end| now >= end) {
                return Ok(most);
            }
        }
    }

    /// WAIT counts the writes of its own connection, so the link makes one after the client's.
    async fn mark_writes(&self, link: LinkId) -> Result<(), Stop> {
        if self.tenant.namespace.is_bare() {
            let node = self.tenant.node();
            let write =
                with(move |worker| crate::exclusive::traceless_write(&worker.nodes[node].table));
            return single(&call(link, write.await).await?).map(drop);
        }
        // Another slot is tried if one is moving.
        for _ in 0..8 {
            let routes = self.tenant.routes;
            let slot = with(move |worker| {
                let (node, start) = (worker.links.get(link)?.node, rand::random_range(0..SLOTS));
                let mut slots = (start..SLOTS).chain(0..start).map(|slot| slot as u16);
                slots.find(|slot| worker.routes[routes].node_of(*slot) == node)
            });
            let key =
                [b"cotenant:wait{", tag_for(slot.await.ok_or(Failure::NotSent)?), b"}"].concat();
            let marker = Commands::one(&[&b"SET"[..], &key, b"", b"PX", b"1000"]);
            let replies = call(link, marker.and(&[&b"DEL"[..], &key])).await?;
            if !Frames::new(&replies).any(|reply| Redirect::starts(reply.raw())) {
                return single(&replies).map(drop);
            }
        }
        single(Chase::GIVEN_UP).map(drop)
    }
}
