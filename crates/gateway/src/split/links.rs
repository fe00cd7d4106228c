//! A split key's way to its servers, on a worker's shared links.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use cotenant_pools::{Chase, Redirect};
use cotenant_resp::{Encode, Frame, Frames, Protocol};
use cotenant_scripts::Sha;
use cotenant_split::{Backend, Batch, Error};
use futures_channel::oneshot;

use crate::backend::{Commands, Failure, NodeId, Role, call, chase, on_errand, until_probed};
use crate::client::ClientId;
use crate::fairness::call_in_turn;
use crate::request::keep_going;
use crate::state::Gate;
use crate::tenant::LocalTenant;
use crate::worker::task::{defer, sleep, with};

/// About what a server spends on one of the scripts, and on any other command.
const SCRIPT_NANOS: u64 = 10_000;
const PLAIN_NANOS: u64 = 1000;
/// So few plain commands do not wait for the tenant's turn, since timing them would cost more.
const FEW_COMMANDS: u32 = 8;

thread_local! {
    /// The few that `cotenant_split` has.
    static SCRIPTS: RefCell<Vec<(Vec<u8>, Sha)>> = const { RefCell::new(Vec::new()) };
}

/// A server takes longer to hash one of the scripts than to run it.
fn add_briefly(command: Frame, to: &mut Commands) {
    let mut words = command.items();
    let is_script = words.next().and_then(Frame::string) == Some(b"EVAL");
    let Some(text) = words.next().and_then(Frame::string).filter(|_| is_script) else {
        return to.add_encoded(command.raw());
    };
    let sha = SCRIPTS.with_borrow_mut(|known| {
        let at = known.iter().position(|(other, _)| other == text).unwrap_or_else(|| {
            known.push((text.into(), Sha::of(text)));
            known.len() - 1
        });
        known[at].1
    });
    to.count += 1;
    to.bytes.array(command.items().count());
    to.bytes.bulk("EVALSHA");
    to.bytes.bulk(sha.as_bytes());
    to.bytes.raw(words.rest());
}

pub struct Links {
    tenant: Rc<LocalTenant>,
    client: Option<ClientId>,
    /// During a move: the buckets and members that the next batch writes.
    written: Vec<[Vec<u8>; 2]>,
}

impl Links {
    pub fn new(tenant: Rc<LocalTenant>, client: Option<ClientId>) -> Self {
        Self { tenant, client, written: Vec::new() }
    }

    /// The nodes work at the same time. A script that a server does not know yet runs after the rest.
    pub async fn scatter(&mut self, batch: &Batch) -> Result<Vec<u8>, Failure> {
        let nodes = self.nodes_for(batch.slots.clone()).await?;
        let mut parts = Vec::<(NodeId, Commands)>::new();
        for (node, command) in nodes.iter().zip(batch.commands.iter()) {
            let at = parts.iter().position(|(of, _)| of == node).unwrap_or_else(|| {
                parts.push((*node, Commands::default()));
                parts.len() - 1
            });
            add_briefly(command, &mut parts[at].1);
        }
        let (tenant, manner) = (&self.tenant, (batch.protocol, batch.scripts > 0));
        let Some((here, own)) = parts.pop() else { return Ok(Vec::new()) };
        let mut answers = Vec::new();
        for (node, part) in parts {
            let (tenant, (sender, answer)) = (tenant.clone(), oneshot::channel());
            let task = async move { drop(sender.send(send(&tenant, node, part, manner).await)) };
            with(|worker| worker.spawn(task)).await;
            answers.push((node, answer));
        }
        // Nothing is left in flight, for a later request to overtake.
        let mut received = vec![(here, send(tenant, here, own, manner).await)];
        for (node, answer) in answers {
            received.push((node, answer.await.unwrap_or(Err(Failure::MayHaveRun))));
        }
        let mut unread = Vec::new();
        for (node, replies) in &received {
            let failure =
                |own: &Failure| if received.len() > 1 { Failure::MayHaveRun } else { *own };
            unread.push((node, Frames::new(replies.as_ref().map_err(failure)?)));
        }
        let (mut replies, mut deadline) = (Vec::new(), None);
        for (node, command) in nodes.iter().zip(batch.commands.iter()) {
            let reply = unread.iter_mut().find(|(of, _)| *of == node).and_then(|(_, it)| it.next());
            let repeated;
            let mut reply = reply.ok_or(Failure::MayHaveRun)?.raw();
            if reply.starts_with(b"-NOSCRIPT") {
                let whole = Commands { bytes: command.raw().into(), count: 1 };
                repeated = send(tenant, *node, whole, manner).await.or(Err(Failure::MayHaveRun))?;
                reply = &repeated;
            }
            if !(tenant.is_on_cluster && Redirect::starts(reply)) {
                replies.extend(reply);
                continue;
            }
            let soon = with(|worker| worker.now + worker.directory.limits.backend_timeout).await;
            let sender = Some((tenant, *deadline.get_or_insert(soon)));
            replies
                .extend(chase(sender, *node, batch.protocol, command.raw(), reply.into()).await?);
        }
        Ok(replies)
    }

    /// It waits for a flush. It does not for a cutover, which waits for the request to end.
    async fn nodes_for(&mut self, slots: Vec<u16>) -> Result<Vec<NodeId>, Failure> {
        let gates = &self.tenant.gates;
        while gates.is_held() && gates.has(Gate::Command) {
            sleep(Chase::LONGEST_PAUSE).await;
        }
        let (tenant, written) = (self.tenant.clone(), std::mem::take(&mut self.written));
        with(move |worker| {
            worker.note_buckets(&tenant, &written);
            if !worker.is_current(&tenant) {
                return Err(Failure::NotSent);
            }
            Ok(slots.iter().map(|slot| worker.routes[tenant.routes].node_of(*slot)).collect())
        })
        .await
    }
}

async fn send(
    tenant: &Rc<LocalTenant>,
    node: NodeId,
    commands: Commands,
    (protocol, has_scripts): (Protocol, bool),
) -> Result<Vec<u8>, Failure> {
    if protocol == Protocol::Resp2 && (has_scripts || commands.count > FEW_COMMANDS) {
        let each = if has_scripts { SCRIPT_NANOS } else { PLAIN_NANOS };
        let estimate = u64::from(commands.count) * each;
        return call_in_turn(tenant, node, None, commands, estimate).await;
    }
    until_probed(node).await;
    defer(move |worker, resolver| match worker.shared_link(node, protocol) {
        Ok(link) => worker.send_then(link, commands, |worker, replies| {
            resolver.resolve(worker, replies.map(<[u8]>::to_vec));
        }),
        Err(failure) => resolver.resolve(worker, Err(failure)),
    })
    .await
}

impl Backend for Links {
    async fn send(&mut self, batch: &Batch) -> Result<Vec<u8>, Error> {
        self.scatter(batch).await.map_err(|failure| Error::Reply(failure.to_string()))
    }

    async fn send_apart(&mut self, batch: &Batch) -> Result<Vec<u8>, Error> {
        let (tenant, slot) = (self.tenant.clone(), batch.slots[0]);
        let link = with(move |worker| {
            let node = worker.routes[tenant.routes].node_of(slot);
            (node, worker.tenant_link(&tenant, node, Protocol::Resp2, Role::Errand))
        });
        let ask = async |link| Ok(call(link, batch.commands.clone()).await?);
        let replies = match link.await {
            (_, Ok(link)) => {
                let replies = ask(link).await;
                with(move |worker| worker.spare_link(link)).await;
                replies
            }
            // Its blocked clients may hold all the links that the tenant is allowed.
            (node, Err(_)) => on_errand(node, Protocol::Resp2, ask).await,
        };
        replies.map_err(|_| Error::Busy)
    }

    async fn replicated_shard(&mut self, slot: u16) -> Option<usize> {
        let routes = self.tenant.is_spread().then_some(self.tenant.routes)?;
        with(move |worker| worker.routes[routes].layout.as_ref()?.replicated_owner(slot)).await
    }

    async fn sleep(&mut self, delay: Duration) {
        sleep(delay).await;
    }

    fn will_write(&mut self, bucket: &[u8], member: &[u8]) {
        if self.tenant.gates.has(Gate::Journal) {
            self.written.push([bucket.into(), member.into()]);
        }
    }

    fn placement(&self) -> u64 {
        self.tenant.standing.lock().epoch
    }

    async fn may_wait(&mut self) -> bool {
        let Some(id) = self.client else { return true };
        with(move |worker| {
            let is_leaving = worker.is_to_be_passed(&worker.clients[id]);
            !(is_leaving || worker.drain_deadline.is_some() || worker.has_hung_up(id))
        })
        .await
    }

    async fn keep_going(&mut self, held_bytes: usize) -> Result<(), Error> {
        let Some(client) = self.client else { return Ok(()) };
        let gone = |_| Error::Reply("ERR the client has gone".into());
        keep_going(client, held_bytes).await.map_err(gone)
    }
}
