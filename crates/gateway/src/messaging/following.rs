//! Keeping a worker's hubs and feeds on the right servers as their pool changes.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use cotenant_pools::Member;
use cotenant_resp::Frames;

use crate::backend::{Commands, LinkId, NodeId, NodeState, RoutesId, call_node};
use crate::tenant::LocalTenant;
use crate::worker::Worker;
use crate::worker::task::with;

const PERIOD: Duration = Duration::from_millis(250);

/// What is known of a cluster beyond its layout.
#[derive(Default)]
pub(super) struct Surveys {
    empty_primaries: HashMap<RoutesId, Vec<NodeId>>,
    under_way: HashSet<RoutesId>,
    is_due: bool,
}

impl Worker {
    fn bases(&self) -> impl Iterator<Item = (LinkId, &Rc<LocalTenant>)> {
        let hubs = self.messaging.hubs.iter().map(|(link, hub)| (*link, &hub.tenant));
        hubs.chain(self.messaging.feeds.iter().map(|(link, feed)| (*link, &feed.tenant)))
    }

    /// Every node of the tenant's cluster that could take a write.
    pub(super) fn primaries(&self, tenant: &LocalTenant) -> Vec<NodeId> {
        let with_slots = &self.routes[tenant.routes].nodes;
        let empty =
            self.messaging.surveys.empty_primaries.get(&tenant.routes).into_iter().flatten();
        with_slots.iter().chain(empty.filter(|node| !with_slots.contains(node))).copied().collect()
    }

    /// To be called when a layout has changed.
    pub fn follow_with_listeners(&mut self) {
        self.messaging.outposts.is_unsettled = false;
        let bases: Vec<_> = self.bases().map(|(base, tenant)| (base, tenant.clone())).collect();
        for (base, tenant) in bases {
            let Some(link) = self.links.get(base) else { continue };
            if !tenant.is_on_cluster && link.node != tenant.node() {
                self.fail_link(base, "its server has been replaced");
            } else if self.messaging.hubs.contains_key(&base) {
                self.lose_moved_channels(base);
                self.place_hub_outposts(base);
                self.doubt_event_slots(base);
            } else {
                // Its clients have been told to flush, and it is tried again.
                _ = self.place_feed_outposts(base);
            }
        }
    }

    /// For as long as anyone listens on a cluster.
    pub(super) fn keep_tending(&mut self) {
        if !std::mem::replace(&mut self.messaging.surveys.is_due, true) {
            self.after(PERIOD, Self::tend_listeners);
        }
    }

    fn tend_listeners(&mut self) {
        self.messaging.surveys.is_due = false;
        if self.messaging.outposts.is_unsettled {
            self.follow_with_listeners();
        }
        let on_clusters = self.bases().filter(|(_, tenant)| tenant.is_on_cluster);
        let clusters: HashSet<_> = on_clusters.map(|(_, tenant)| tenant.routes).collect();
        self.messaging.surveys.empty_primaries.retain(|routes, _| clusters.contains(routes));
        for routes in clusters {
            self.keep_tending();
            let is_up = |node: &&NodeId| self.nodes[**node].state == NodeState::Up;
            let Some(&asked) = self.routes[routes].nodes.iter().find(is_up) else { continue };
            if self.messaging.surveys.under_way.insert(routes) {
                self.spawn(async move {
                    let reply = call_node(asked, Commands::one(&["CLUSTER", "SHARDS"])).await;
                    with(move |worker| {
                        worker.messaging.surveys.under_way.remove(&routes);
                        reply.map(|reply| worker.take_survey(routes, asked, &reply)).ok();
                    })
                    .await;
                });
            }
        }
    }

    fn take_survey(&mut self, routes: RoutesId, asked: NodeId, reply: &[u8]) {
        let (pool, asked) = (self.routes[routes].pool.clone(), &self.nodes[asked].server.endpoint);
        let read = |shards| Member::all_in(shards, asked, pool.settings.tls.is_some());
        let members: Vec<_> = Frames::new(reply).flat_map(read).collect();

        let empty = members.iter().filter(|member| member.is_empty_primary);
        let empty: Vec<_> = empty.map(|member| self.node_at(&pool, &member.endpoint)).collect();
        let before = self.messaging.surveys.empty_primaries.insert(routes, empty.clone());
        self.messaging.outposts.is_unsettled |= before.unwrap_or_default() != empty;

        // A node that has left its cluster may run on, and hear nothing.
        let has_left = |(base, tenant): &(LinkId, &Rc<LocalTenant>)| {
            let node = self.links[*base].node;
            tenant.routes == routes
                && !self.routes[routes].nodes.contains(&node)
                && members.iter().all(|member| member.endpoint != self.nodes[node].server.endpoint)
        };
        for base in self.bases().filter(has_left).map(|(base, _)| base).collect::<Vec<_>>() {
            self.fail_link(base, "its server has left the cluster");
        }
    }
}
