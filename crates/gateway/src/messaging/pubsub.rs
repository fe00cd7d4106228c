//! PUBLISH, the SUBSCRIBE family and PUBSUB.

use std::collections::{BTreeSet, HashSet};

use cotenant_commands::glob::Scoped;
use cotenant_commands::{Action, Command, Keys, Local, Subscription, rewrite};
use cotenant_resp::{Encode, Frame, Frames, Protocol, Request};
use cotenant_tenancy::Prefix;

use super::enable_events;
use super::hub::{LISTENER_BITS, marker, verb};
use super::outposts::catch_up;
use crate::backend::{Commands, Failure, LinkId, NodeId, NodeState, call_node};
use crate::client::{ClientId, Wait};
use crate::request::{Aim, Answer, Scope, Stop, Translation, encoded, single};
use crate::tenant::Tenant;
use crate::worker::Worker;
use crate::worker::task::{gather, with};

/// The server tries every pattern on every tenant's messages. Per tenant and worker.
const MAX_PATTERNS: usize = 1000;
const MAX_NAME_BYTES: usize = 4096;
/// Well below the 32 MB at which a server closes a subscriber, here all of the tenant's at once.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// Roughly what a subscription takes here and on the server, apart from its name.
const BYTES_PER_SUBSCRIPTION: usize = 256;
const FOREIGN_CHANNEL: &str =
    "NOPERM No permissions to access a channel: names must start with tenant:<your id>:";

/// A client's subscriptions, by kind.
#[derive(Default)]
pub struct Subscriptions {
    pub(super) names: [BTreeSet<Vec<u8>>; 3],
    pub bytes: usize,
    /// Set while the process that this one replaces still delivers the messages.
    pub(super) is_early: bool,
}

impl Subscriptions {
    pub fn counts(&self) -> [usize; 3] {
        self.names.each_ref().map(BTreeSet::len)
    }
}

fn prefix_of(tenant: &Tenant, kind: Subscription) -> &Prefix {
    let stand_ins = tenant.namespace.shard_channels().filter(|_| kind == Subscription::Shard);
    stand_ins.unwrap_or(tenant.namespace.channels())
}

/// Channels of the server's own, such as keyspace events, need no prefix in any naming.
pub(super) fn stored_channel(tenant: &Tenant, kind: Subscription, name: &[u8]) -> Option<Vec<u8>> {
    let prefix = prefix_of(tenant, kind);
    let start = if tenant.namespace.is_bare() { &[] } else { prefix.stored() };
    prefix.store(name).or_else(|| name.starts_with(b"__").then(|| [start, name].concat()))
}

fn check_length(name: &[u8]) -> Result<(), Stop> {
    match name.len() > MAX_NAME_BYTES {
        true => {
            Err(Stop::error(format!("ERR a channel or pattern is at most {MAX_NAME_BYTES} bytes")))
        }
        false => Ok(()),
    }
}

impl Scope {
    pub fn publish(
        &self,
        command: Command,
        request: Request,
        out: &mut Vec<u8>,
    ) -> Result<Translation, Stop> {
        let is_sharded = command.name == "spublish";
        let kind = if is_sharded { Subscription::Shard } else { Subscription::Channel };
        let prefix = prefix_of(&self.tenant, kind);
        let stored = prefix.store(request.arg(1)).ok_or_else(|| Stop::error(FOREIGN_CHANNEL))?;
        check_length(request.arg(1))?;
        if request.bytes().len() > MAX_MESSAGE_BYTES {
            return Err(Stop::error(format!("ERR a message is at most {MAX_MESSAGE_BYTES} bytes")));
        }
        match self.tenant.namespace.shard_channels() {
            Some(_) => out.bulks(&[b"PUBLISH", &stored[..], request.arg(2)]),
            None => rewrite(request, Keys::FIRST, prefix, out)?,
        }
        Ok(match self.tenant.extra_listeners.of_channel(&stored, is_sharded) {
            0 => Translation::Plain,
            extra => {
                Translation::shaped(move |count, out| out.int(count.int().unwrap_or(0) + extra))
            }
        })
    }
}

impl Worker {
    /// A subscription that every shard feeds is not confirmed while one is being probed.
    pub fn await_sources(
        &self,
        id: ClientId,
        kind: Subscription,
        request: Request,
    ) -> Result<(), Stop> {
        let is_probed = |node: &NodeId| self.nodes[*node].state == NodeState::Connecting;
        let is_of_shards = kind != Subscription::Channel
            || request.args_from(1).any(|it| it.starts_with(b"__key"));
        match is_of_shards && self.nodes_of(&*self.tenant(id)?).iter().any(is_probed) {
            true => Err(Stop::Wait(Wait::Parked)),
            false => Ok(()),
        }
    }

    pub fn subscribe(
        &mut self,
        id: ClientId,
        kind: Subscription,
        on: bool,
        request: Request,
    ) -> Result<Answer, Stop> {
        let Scope { tenant, protocol, .. } = self.scope(id)?;
        let mut names: Vec<Vec<u8>> = request.args_from(1).map(Vec::from).collect();
        if on {
            let hub = self.hub_link(&tenant)?;
            self.check_subscription(id, hub, kind, &names)?;
        }
        let mut own = self.clients[id].session.subscriptions.take().unwrap_or_default();
        if names.is_empty() {
            names.extend(own.names[kind as usize].iter().cloned());
        }
        let mut confirmations = Vec::new();
        let mut confirm = |name: Option<&[u8]>, [channels, patterns, shards]: [usize; 3]| {
            confirmations.push_header(protocol, 3);
            confirmations.bulk(verb(kind, on));
            confirmations.bulk_or_null(protocol, name);
            confirmations
                .int(if kind == Subscription::Shard { shards } else { channels + patterns } as i64);
        };
        if names.is_empty() {
            confirm(None, own.counts());
        }
        for name in &names {
            let (set, bytes) =
                (&mut own.names[kind as usize], BYTES_PER_SUBSCRIPTION + 4 * name.len());
            if if on { set.insert(name.clone()) } else { set.remove(name) } {
                own.bytes = if on { own.bytes + bytes } else { own.bytes - bytes };
                self.set_member(id, &tenant, kind, name, on);
            }
            confirm(Some(name), own.counts());
        }
        let client = &mut self.clients[id];
        client.session.subscriptions = Some(own).filter(|own| own.bytes > 0);
        // CLIENT REPLY does not silence these.
        client.outbox.muted = false;
        let Some(link) = tenant.hub.get() else {
            return Ok(Answer::Now(confirmations));
        };
        self.place_hub_outposts(link);
        // A server that has just been promoted may not be sending events yet.
        let has_events =
            self.messaging.hubs.get(&link).is_some_and(|it| !it.events.topics.is_empty());
        let sources = if on && has_events { self.nodes_of(&tenant) } else { Vec::new() };
        // Once confirmed, a subscription must be in force on the server.
        Answer::later(async move {
            for node in sources {
                _ = enable_events(node, tenant.stored().events).await;
            }
            catch_up(link).await;
            let is_open = with(move |worker| worker.links.contains_key(link)).await;
            if is_open || !on { Ok(confirmations) } else { Err(Failure::MayHaveRun.into()) }
        })
    }

    fn check_subscription(
        &self,
        id: ClientId,
        hub: LinkId,
        kind: Subscription,
        names: &[Vec<u8>],
    ) -> Result<(), Stop> {
        let tenant = self.tenant(id)?;
        let topics = &self.messaging.hubs[&hub].topics[kind as usize];
        let (mut new_topics, mut bytes) = (0, self.clients[id].held_bytes());
        for name in names {
            let stored =
                stored_channel(&tenant, kind, name).ok_or_else(|| Stop::error(FOREIGN_CHANNEL))?;
            check_length(name)?;
            new_topics += usize::from(!topics.contains_key(&stored));
            bytes += BYTES_PER_SUBSCRIPTION + 4 * name.len();
        }
        if kind == Subscription::Pattern && topics.len() + new_topics > MAX_PATTERNS {
            return Err(Stop::error(format!(
                "ERR tenant quota exceeded: {MAX_PATTERNS} different patterns"
            )));
        }
        if bytes > self.directory.limits.subscriber_buffer.as_usize() {
            return Err(Stop::error(
                "ERR tenant quota exceeded: too many subscriptions for subscriber_buffer",
            ));
        }
        Ok(())
    }

    pub(super) fn unsubscribe_all(&mut self, id: ClientId) {
        let (Some(own), Ok(tenant)) =
            (self.clients[id].session.subscriptions.take(), self.tenant(id))
        else {
            return;
        };
        for kind in [Subscription::Channel, Subscription::Pattern, Subscription::Shard] {
            own.names[kind as usize]
                .iter()
                .for_each(|name| self.set_member(id, &tenant, kind, name, false));
        }
    }

    /// In RESP2 a subscriber can send few commands, and PING has another reply.
    pub fn answer_subscriber(
        &self,
        id: ClientId,
        command: Command,
        request: Request,
    ) -> Option<Result<Answer, Stop>> {
        let session = &self.clients[id].session;
        if session.subscriptions.is_none() || session.protocol == Protocol::Resp3 {
            return None;
        }
        match command.action {
            Action::Subscribe(_)
            | Action::Unsubscribe(_)
            | Action::Local(Local::Quit | Local::Reset) => None,
            _ if command.name == "ping" && request.len() <= 2 => {
                Some(Answer::now(|out| out.bulks(&[b"pong", request.get(1).unwrap_or_default()])))
            }
            _ => Some(Err(Stop::error(format!(
                "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context",
                command.name
            )))),
        }
    }

    pub fn inspect_pubsub(
        &mut self,
        id: ClientId,
        command: Command,
        request: Request,
    ) -> Result<Answer, Stop> {
        let scope = self.scope(id)?;
        let subcommand = command.name.trim_start_matches("pubsub|");
        let args: Vec<Vec<u8>> = request.args_from(2).map(Vec::from).collect();
        let (kind, question) = match subcommand.strip_prefix("shard") {
            Some(plain) if scope.tenant.namespace.shard_channels().is_some() => {
                (Subscription::Shard, plain)
            }
            Some(_) => (Subscription::Shard, subcommand),
            None => (Subscription::Channel, subcommand),
        };
        // Any one node has every subscription, other than to a real shard channel.
        let nodes = match kind == Subscription::Shard && scope.tenant.has_real_shard_channels() {
            true => self.nodes_of(&scope.tenant),
            false => vec![self.node_for(&scope.tenant, Aim::default())?],
        };
        match subcommand {
            "numpat" if scope.tenant.namespace.is_bare() => Answer::later(async move {
                Ok(call_node(nodes[0], Commands::one(&["PUBSUB", "NUMPAT"])).await?)
            }),
            "numpat" => Answer::later(count_patterns(scope)),
            "numsub" | "shardnumsub" => {
                Answer::later(count_subscribers(scope, nodes, (kind, question), args))
            }
            _ if args.len() > 1 => {
                let (before, after) = (
                    b"ERR unknown subcommand or wrong number of arguments for '",
                    b"'. Try PUBSUB HELP.",
                );
                Err(Stop::error([before, request.arg(1), after].concat()))
            }
            _ => Answer::later(async move {
                let (prefix, mut names) = (prefix_of(&scope.tenant, kind), Vec::new());
                let pattern = Scoped::new(args.first().map_or(b"*", Vec::as_slice), prefix);
                let question = Commands::one(&[b"PUBSUB", question.as_bytes(), &pattern.stored]);
                for node in nodes {
                    let reply = call_node(node, question.clone()).await?;
                    let stored = single(&reply)?.items().filter_map(Frame::string);
                    names.extend(stored.filter_map(|channel| pattern.show(prefix, channel)));
                }
                encoded(|out| out.bulks(&names))
            }),
        }
    }
}

async fn count_patterns(scope: Scope) -> Result<Vec<u8>, Stop> {
    let id = scope.tenant.id.clone();
    let patterns = gather(move |worker| {
        let hubs = worker.messaging.hubs.values().filter(|hub| hub.tenant.id == id);
        hubs.flat_map(|hub| hub.topics[Subscription::Pattern as usize].values())
            .map(|topic| topic.name.clone())
            .collect::<Vec<_>>()
    });
    let distinct: HashSet<_> = patterns.await.into_iter().flatten().collect();
    encoded(|out| out.int(distinct.len() as i64))
}

async fn count_subscribers(
    scope: Scope,
    nodes: Vec<NodeId>,
    (kind, subcommand): (Subscription, &str),
    names: Vec<Vec<u8>>,
) -> Result<Vec<u8>, Stop> {
    let mut out = Vec::new();
    out.array(names.len() * 2);
    // An exclusive pool has no markers, so there only this gateway's listeners are all known.
    let is_bare = scope.tenant.namespace.is_bare();

    let unmarked =
        |name| if is_bare { scope.tenant.extra_listeners.of_topic(kind, name) } else { 0 };
    for names in names.chunks(64) {
        let mut questions = Commands::default();
        for name in names {
            let stored =
                stored_channel(&scope.tenant, kind, &name[..name.len().min(MAX_NAME_BYTES + 1)]);
            let stored = stored.ok_or_else(|| Stop::error(FOREIGN_CHANNEL))?;
            let markers = (0..LISTENER_BITS).filter(|_| !is_bare).map(|bit| marker(bit, &stored));
            let start = ["PUBSUB".into(), subcommand.into(), stored.clone()];
            questions.add(&start.into_iter().chain(markers).collect::<Vec<Vec<u8>>>());
        }
        let mut totals: Vec<i64> = names.iter().map(|name| unmarked(name)).collect();
        for node in &nodes {
            let replies = call_node(*node, questions.clone()).await?;
            single(&replies)?;
            for (total, counts) in totals.iter_mut().zip(Frames::new(&replies)) {
                let weights = std::iter::once(1).chain((0..LISTENER_BITS).map(|bit| 1 << bit));
                let counts = counts.items().filter_map(Frame::int).zip(weights);
                *total += counts.map(|(count, weight)| count * weight).sum::<i64>();
            }
        }
        for (name, total) in names.iter().zip(totals) {
            out.bulk(name);
            out.int(total);
        }
    }
    Ok(out)
}
