//! Keeping a tenant's libraries on every primary of a cluster, which does not do so itself.
//!
//! Stored format: a server that has had a change has the library `cotenant1_<hex of the tenant id>`,
//! where 1 is the format's version. Its one function has that name, `_` and the change's number. It
//! is saved and replicated with the tenant's libraries, so the highest number marks the latest copy.
//! The key `cotenant:libraries:<tenant id>` is a lock.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_resp::{Frame, Frames, Protocol};
use cotenant_tenancy::TenantId;
use cotenant_tenancy::slots::slot_of;

use super::functions::{Reply, Stored, stored_in};
use crate::backend::{
    Commands, Facts, Failure, NodeId, NodeState, call, call_node, call_slot, on_errand,
};
use crate::client::Wait;
use crate::request::{Stop, single};
use crate::tenant::LocalTenant;
use crate::worker::Worker;
use crate::worker::task::{sleep, with};

/// How long a node that is being called goes without being compared with the others.
const CHECK_PERIOD: Duration = Duration::from_secs(5);
const NOT_BEGUN: &str = "ERR backend unavailable: libraries must reach every shard, and one is down. Nothing has changed";
const NOT_FINISHED: &str =
    "ERR backend connection lost: the change is made, but has not reached every shard yet";

/// What a worker knows of one node's copy.
pub enum Copy {
    Checking,
    /// Each reconnection learns the facts anew.
    Checked(Arc<Facts>, Instant),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Age {
    change: u64,
    /// Libraries that a move or an import has brought have no number.
    libraries: usize,
}

impl Worker {
    /// Makes a call of a function wait until the node is known to have the latest libraries.
    pub(super) fn require_libraries(
        &mut self,
        tenant: &Rc<LocalTenant>,
        node: NodeId,
    ) -> Result<(), Stop> {
        let Some(facts) = self.nodes[node].facts.clone().filter(|_| tenant.is_on_cluster) else {
            return Ok(());
        };
        let mut copies = tenant.local_scripts.copies.borrow_mut();
        let is_known = match copies.get(&node) {
            Some(Copy::Checking) => return Err(Stop::Wait(Wait::Parked)),
            Some(Copy::Checked(known, at)) if Arc::ptr_eq(known, &facts) => {
                if self.now < *at + CHECK_PERIOD {
                    return Ok(());
                }
                true
            }
            _ => false,
        };
        let checked = move |now| Copy::Checked(facts.clone(), now);
        copies.insert(node, if is_known { checked(self.now) } else { Copy::Checking });
        let tenant = tenant.clone();
        self.spawn(async move {
            if let Err(Stop::Error(error)) = catch_up(&tenant, node).await {
                let cause = String::from_utf8_lossy(&error);
                tracing::warn!(tenant = %tenant.id, %cause, "cannot copy libraries to a shard");
            }
            with(move |worker| {
                tenant.local_scripts.copies.borrow_mut().insert(node, checked(worker.now));
                worker.unpark();
            })
            .await;
        });
        if is_known { Ok(()) } else { Err(Stop::Wait(Wait::Parked)) }
    }
}

/// For a node that has not found a function.
pub fn doubt_copy(tenant: &LocalTenant, node: NodeId) {
    let mut copies = tenant.local_scripts.copies.borrow_mut();
    if matches!(copies.get(&node), Some(Copy::Checked(..))) {
        copies.remove(&node);
    }
}

/// The node to read the libraries from.
pub async fn latest_copy(tenant: &Rc<LocalTenant>) -> Result<NodeId, Stop> {
    match tenant.is_on_cluster {
        true => Ok(latest(&survey(tenant).await)?.0),
        false => Ok(tenant.node()),
    }
}

/// Makes a change on one node, and copies the outcome to the others.
pub async fn change_everywhere(
    tenant: &Rc<LocalTenant>,
    change: impl AsyncFnOnce(NodeId) -> Reply,
) -> Reply {
    if !tenant.is_on_cluster {
        return change(tenant.node()).await;
    }
    if survey(tenant).await.iter().any(|(_, age)| age.is_none()) {
        return Err(Stop::error(NOT_BEGUN));
    }
    locked(tenant, async || {
        let ages = survey(tenant).await;
        let (leader, age) = latest(&ages)?;
        // First, so that whatever this node ends up with is the latest.
        let number = age.change + 1;
        single(&call_node(leader, stamp(tenant, number)).await?)?;
        let reply = change(leader).await;
        let others: Vec<_> =
            ages.iter().map(|(node, _)| *node).filter(|it| *it != leader).collect();
        let copied = copy(tenant, leader, number, &others).await;
        reply.and_then(|reply| copied.map(|()| reply).map_err(|_| Stop::error(NOT_FINISHED)))
    })
    .await
}

async fn catch_up(tenant: &Rc<LocalTenant>, node: NodeId) -> Result<(), Stop> {
    let newer_copy = async || {
        let ages = survey(tenant).await;
        let own = ages.iter().find(|(it, _)| *it == node)?.1?;
        latest(&ages).ok().filter(|(_, age)| *age > own)
    };
    if newer_copy().await.is_none() {
        return Ok(());
    }
    locked(tenant, async || match newer_copy().await {
        Some((leader, age)) => copy(tenant, leader, age.change, &[node]).await,
        None => Ok(()),
    })
    .await
}

fn latest(ages: &[(NodeId, Option<Age>)]) -> Result<(NodeId, Age), Failure> {
    let known = ages.iter().filter_map(|(node, age)| Some((*node, (*age)?)));
    known.max_by_key(|(_, age)| *age).ok_or(Failure::NotSent)
}

/// Every primary, with the age of its copy if it answers.
async fn survey(tenant: &Rc<LocalTenant>) -> Vec<(NodeId, Option<Age>)> {
    let list =
        |pattern: &[u8]| Commands::one(&[b"FUNCTION", &b"LIST"[..], b"LIBRARYNAME", pattern]);
    let own = tenant.scripts.function_names.store(b"*");
    let question = list(stamp_name(&tenant.id).as_bytes()).then(&list(&own));
    let routes = tenant.routes;
    let nodes = with(move |worker| {
        let nodes = worker.routes[routes].nodes.iter();
        Vec::from_iter(nodes.map(|node| (*node, worker.nodes[*node].state)))
    });
    let mut ages = Vec::new();
    for (node, state) in nodes.await {
        let replies = match state {
            NodeState::Down => None,
            _ => call_node(node, question.clone()).await.ok(),
        };
        ages.push((node, replies.and_then(|replies| read_age(&replies))));
    }
    ages
}

fn read_age(replies: &[u8]) -> Option<Age> {
    let mut replies = Frames::new(replies).filter(|reply| reply.error().is_none());
    let (stamps, libraries) = (replies.next()?, replies.next()?);
    let number = |stamp: Frame| {
        let name = stamp.field("functions")?.item(0)?.field("name")?.text()?;
        name.rsplit('_').next()?.parse().ok()
    };
    Some(Age {
        change: stamps.item(0).and_then(number).unwrap_or(0),
        libraries: libraries.items().count(),
    })
}

pub fn stamp_name(id: &TenantId) -> String {
    format!("cotenant1_{}", hex::encode(id.as_str()))
}

fn stamp(tenant: &LocalTenant, number: u64) -> Commands {
    let name = stamp_name(&tenant.id);
    let text =
        format!("#!lua name={name}\nredis.register_function('{name}_{number}', function() end)");
    Commands::one(&["FUNCTION", "LOAD", "REPLACE", &text])
}

/// Tries every node, and returns the first failure.
async fn copy(tenant: &LocalTenant, from: NodeId, number: u64, to: &[NodeId]) -> Result<(), Stop> {
    let pattern = tenant.scripts.function_names.store(b"*");
    let list = Commands::one(&[b"FUNCTION", &b"LIST"[..], b"LIBRARYNAME", &pattern, b"WITHCODE"]);
    let read = async |link| {
        let listing = call(link, list.clone()).await?;
        Ok::<Vec<Stored>, Stop>(stored_in(single(&listing)?.raw()))
    };
    let wanted = on_errand(from, Protocol::Resp2, &read).await?;
    let mut outcome = Ok(());
    for node in to {
        let copied = on_errand(*node, Protocol::Resp2, async |link| {
            let (present, mut commands) = (read(link).await?, Commands::one(&["MULTI"]));
            for (name, _) in present.iter().filter(|library| !wanted.contains(library)) {
                commands.add(&[b"FUNCTION", &b"DELETE"[..], name]);
            }
            for (_, text) in wanted.iter().filter(|library| !present.contains(library)) {
                commands.add(&[b"FUNCTION", &b"LOAD"[..], text]);
            }
            let replies = call(link, commands.and(&["EXEC"])).await?;
            let results = Frames::new(&replies).flat_map(Frame::items);
            Frames::new(&replies).chain(results).try_for_each(|it| single(it.raw()).map(drop))?;
            single(&call(link, stamp(tenant, number)).await?).map(drop)
        });
        outcome = outcome.and(copied.await);
    }
    outcome
}

/// One gateway at a time. The lock of one that has died lapses after `backend_timeout`.
async fn locked<T>(
    tenant: &LocalTenant,
    work: impl AsyncFnOnce() -> Result<T, Stop>,
) -> Result<T, Stop> {
    let key = format!("cotenant:libraries:{}", tenant.id);
    let ask = async |words: &[&str]| {
        call_slot(tenant.routes, slot_of(key.as_bytes()), Commands::one(words)).await
    };
    let now = async || with(|worker| worker.now).await;
    let lifetime = with(|worker| worker.directory.limits.backend_timeout).await;
    let (millis, deadline) = (lifetime.as_millis().max(1).to_string(), now().await + 2 * lifetime);
    let taken_at = loop {
        let asked_at = now().await;
        if single(&ask(&["SET", &key, "", "NX", "PX", &millis]).await?)?.is_ok() {
            break asked_at;
        } else if asked_at > deadline {
            return Err(Stop::error("TRYAGAIN The libraries are being changed by another client"));
        }
        sleep(Duration::from_millis(5)).await;
    };
    let outcome = work().await;
    if now().await < taken_at + lifetime {
        // If this fails, it lapses.
        _ = ask(&["DEL", &key]).await;
    }
    outcome
}
