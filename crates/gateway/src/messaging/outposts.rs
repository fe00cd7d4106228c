//! On a cluster, the further links that a hub or a feed has to the other nodes.
//!
//! A hub's own link stays where it was opened, whatever slots move: the cluster sends each message
//! to every node. But only a key's node tells of changes to it, and a write can reach a node before
//! any gateway knows that its slot is moving there. So those are listened for on every primary.

use std::collections::HashMap;
use std::rc::Rc;

use cotenant_resp::Protocol;

use crate::backend::{Commands, LinkId, NodeId, NodeState};
use crate::client::Reason;
use crate::request::Stop;
use crate::tenant::LocalTenant;
use crate::worker::Worker;
use crate::worker::task::defer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Has the hub's subscriptions too, because a node counts only its own subscribers.
    Counting,
    Events,
    Changes,
    /// Changes other than those made on its writer, for NOLOOP.
    OthersChanges,
}

#[derive(Clone, Copy)]
pub(super) struct Outpost {
    pub link: LinkId,
    pub node: NodeId,
    pub purpose: Purpose,
    pub writer: Option<LinkId>,
    /// Set once the server reports to it.
    pub is_in_force: bool,
    /// Whether the node has held keys of the tenant.
    pub is_needed: bool,
}

#[derive(Default)]
pub(super) struct Outposts {
    /// By the link of the hub or the feed.
    by_base: HashMap<LinkId, Vec<Outpost>>,
    /// For each outpost's link and writer.
    bases: HashMap<LinkId, LinkId>,
    /// Set while some may be missing or no longer wanted.
    pub is_unsettled: bool,
}

impl Outposts {
    pub fn of(&self, base: LinkId) -> &[Outpost] {
        self.by_base.get(&base).map_or(&[], Vec::as_slice)
    }

    pub fn links(&self, base: LinkId, purpose: Purpose) -> Vec<LinkId> {
        self.of(base).iter().filter(|it| it.purpose == purpose).map(|it| it.link).collect()
    }

    pub fn base_of(&self, link: LinkId) -> Option<LinkId> {
        self.bases.get(&link).copied()
    }

    pub fn get_mut(&mut self, base: LinkId, link: LinkId) -> Option<&mut Outpost> {
        self.by_base.get_mut(&base)?.iter_mut().find(|outpost| outpost.link == link)
    }

    fn take(&mut self, base: LinkId, link: LinkId) -> Option<Outpost> {
        let outposts = self.by_base.get_mut(&base)?;
        let at = outposts.iter().position(|it| it.link == link || it.writer == Some(link))?;
        Some(outposts.swap_remove(at))
    }
}

/// Waits until all that has been sent on the base and its outposts is in force, and all that the
/// servers had to tell them has been heard.
pub(super) async fn catch_up(base: LinkId) {
    defer(move |worker, resolver| {
        worker.ping_listeners(
            base,
            |_| true,
            move |worker| {
                let writers = worker.messaging.outposts.of(base).iter().filter_map(|it| it.writer);
                worker.ping_all(writers.collect(), |worker| resolver.resolve(worker, ()));
            },
        );
    })
    .await;
}

impl Worker {
    /// Runs `then` when each link has answered or failed.
    pub(super) fn ping_all(&mut self, links: Vec<LinkId>, then: impl FnOnce(&mut Self) + 'static) {
        fn arrive(worker: &mut Worker, then: Rc<impl FnOnce(&mut Worker)>) {
            Rc::into_inner(then).into_iter().for_each(|last| last(worker));
        }
        let then = Rc::new(then);
        for link in links {
            let then = then.clone();
            self.send_then(link, Commands::one(&["PING"]), |worker, _| arrive(worker, then));
        }
        arrive(self, then);
    }

    pub(super) fn ping_listeners(
        &mut self,
        base: LinkId,
        is_wanted: fn(&&Outpost) -> bool,
        then: impl FnOnce(&mut Self) + 'static,
    ) {
        let outposts = self.messaging.outposts.of(base).iter().filter(is_wanted);
        self.ping_all(outposts.map(|outpost| outpost.link).chain([base]).collect(), then);
    }

    /// Opens the outposts that are missing, and closes those that are not wanted. The error is
    /// that of one that could not be opened although its node is up.
    pub(super) fn place_outposts(
        &mut self,
        base: LinkId,
        tenant: &Rc<LocalTenant>,
        wanted: &[(NodeId, Purpose)],
    ) -> Result<(), Stop> {
        self.keep_tending();
        let (needed, mut outcome) = (self.nodes_of(tenant), Ok(()));
        for outpost in self.messaging.outposts.of(base).to_vec() {
            if !wanted.contains(&(outpost.node, outpost.purpose)) {
                self.messaging.outposts.take(base, outpost.link);
                self.dismiss(outpost, true);
            } else if let Some(kept) = self.messaging.outposts.get_mut(base, outpost.link) {
                kept.is_needed |= needed.contains(&kept.node);
            }
        }
        for &(node, purpose) in wanted {
            let present = self.messaging.outposts.of(base);
            if present.iter().any(|outpost| (outpost.node, outpost.purpose) == (node, purpose)) {
                continue;
            }
            let is_needed = needed.contains(&node);
            if let Err(stop) = self.open_outpost(base, tenant, node, purpose, is_needed) {
                self.messaging.outposts.is_unsettled = true;
                if is_needed && self.nodes[node].state == NodeState::Up {
                    self.note_gap(base, purpose);
                    outcome = Err(stop);
                }
            }
            // Telling a client can close it, and its feed with it.
            if !(self.messaging.hubs.contains_key(&base)
                || self.messaging.feeds.contains_key(&base))
            {
                break;
            }
        }
        outcome
    }

    fn open_outpost(
        &mut self,
        base: LinkId,
        tenant: &LocalTenant,
        node: NodeId,
        purpose: Purpose,
        is_needed: bool,
    ) -> Result<(), Stop> {
        let role = self.links[base].role;
        let link = self.tenant_link(tenant, node, Protocol::Resp3, role)?;
        let writer = match self.writer_protocol(base).filter(|_| purpose == Purpose::OthersChanges)
        {
            Some(protocol) => {
                let opened = self.tenant_link(tenant, node, protocol, role);
                Some(opened.inspect_err(|_| self.retire_link(link))?)
            }
            None => None,
        };
        for link in writer.into_iter().chain([link]) {
            self.links[link].has_pushes = true;
            self.messaging.outposts.bases.insert(link, base);
        }
        let outpost = Outpost { link, node, purpose, writer, is_in_force: false, is_needed };
        self.messaging.outposts.by_base.entry(base).or_default().push(outpost);
        match purpose {
            Purpose::Counting => self.repeat_subscriptions(base, outpost),
            Purpose::Events => self.listen_for_events(base, outpost),
            Purpose::Changes | Purpose::OthersChanges => self.listen_for_changes(base, outpost),
        }
        Ok(())
    }

    /// With `hears_out`, what the server has already sent to it is still delivered.
    fn dismiss(&mut self, outpost: Outpost, hears_out: bool) {
        self.routing_changes += u32::from(outpost.writer.is_some());
        let links: Vec<_> = outpost.writer.into_iter().chain([outpost.link]).collect();
        let awaited = if hears_out { vec![outpost.link] } else { Vec::new() };
        self.ping_all(awaited, move |worker| {
            for link in links {
                if let Some(base) = worker.messaging.outposts.bases.remove(&link) {
                    worker.forget_event_link(base, link);
                }
                worker.retire_link(link);
            }
        });
    }

    pub(super) fn close_outposts(&mut self, base: LinkId) {
        for outpost in self.messaging.outposts.by_base.remove(&base).unwrap_or_default() {
            self.dismiss(outpost, false);
        }
    }

    pub(super) fn lose_outpost(&mut self, base: LinkId, link: LinkId) {
        let Some(outpost) = self.messaging.outposts.take(base, link) else { return };
        self.messaging.outposts.is_unsettled = true;
        self.dismiss(outpost, false);
        if outpost.is_needed {
            self.note_gap(base, outpost.purpose);
        }
    }

    /// Tells the clients that they may have missed something.
    fn note_gap(&mut self, base: LinkId, purpose: Purpose) {
        match purpose {
            Purpose::Counting => self.lose_local_messages(base),
            Purpose::Events => self.close_event_subscribers(base, Reason::BackendLost),
            Purpose::Changes | Purpose::OthersChanges => self.flush_feed(base),
        }
    }
}
