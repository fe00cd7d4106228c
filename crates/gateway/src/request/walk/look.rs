//! One slice of one node's keys, and which slots the node had whole while it was taken.

use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use cotenant_pools::{Chase, Holdings, Redirect, SlotSet};
use cotenant_resp::{Commands, Frame, Frames, Protocol};
use cotenant_tenancy::slots::{self, SLOTS};

use crate::backend::{Failure, NodeId, chase};
use crate::fairness::call_in_turn;
use crate::request::{Stop, single};
use crate::tenant::LocalTenant;
use crate::worker::task::{sleep, with};

/// Keys that the server looks at in one SCAN: about half a millisecond of its time.
pub const SLICE: u64 = 1000;

/// About what a server takes to look at a key, or to run a small command on it.
pub const NANOS_PER_KEY: u64 = 500;

pub struct Filter {
    pub pattern: Vec<u8>,
    pub key_type: Option<Vec<u8>>,
}

impl Filter {
    pub fn command(&self, cursor: u64, count: u64) -> Commands {
        let (cursor, count) = (cursor.to_string(), count.to_string());
        let mut args =
            vec![b"SCAN", cursor.as_bytes(), b"MATCH", &self.pattern, b"COUNT", count.as_bytes()];
        args.extend(self.key_type.iter().flat_map(|key_type| [b"TYPE", &key_type[..]]));
        Commands::one(&args)
    }
}

#[derive(Default)]
pub struct Seen {
    pub keys: Vec<Vec<u8>>,
    /// `None` once the node's walk has come full circle.
    pub cursor: Option<u64>,
    pub settled: SlotSet,
}

pub fn slots_of(tenant: &LocalTenant) -> Range<u16> {
    if tenant.is_spread() { 0..SLOTS as u16 } else { tenant.home_slot..tenant.home_slot + 1 }
}

pub fn slot_of(tenant: &LocalTenant, stored: &[u8]) -> u16 {
    if tenant.is_spread() { slots::slot_of(stored) } else { tenant.home_slot }
}

pub fn random_cursor() -> u64 {
    rand::random::<u32>().into()
}

/// A node that has been replaced has nothing settled.
pub async fn look(
    tenant: &Rc<LocalTenant>,
    node: NodeId,
    cursor: u64,
    count: u64,
    filter: &Filter,
) -> Result<Seen, Stop> {
    let check = match () {
        () if tenant.is_spread() => Commands::one(&["CLUSTER", "NODES"]),
        () if tenant.is_on_cluster => {
            Commands::one(&[&b"EXISTS"[..], &tenant.namespace.ghost(tenant.home_slot)])
        }
        () => Commands::default(),
    };
    // Not a transaction, which a server that is out of memory would refuse.
    let commands = check.clone().then(&filter.command(cursor, count)).then(&check);
    let replies = match call_in_turn(tenant, node, None, commands, count * NANOS_PER_KEY).await {
        Ok(replies) => replies,
        Err(failure) => {
            let routes = tenant.routes;
            let is_primary = with(move |worker| worker.routes[routes].nodes.contains(&node)).await;
            return if is_primary { Err(failure.into()) } else { Ok(Seen::default()) };
        }
    };
    let settled = |check: Frame| {
        Ok::<_, Stop>(match () {
            () if Redirect::starts(check.raw()) => SlotSet::default(),
            () if tenant.is_spread() => {
                Holdings::read(single(check.raw())?.text().unwrap_or_default()).settled()
            }
            () => single(check.raw()).map(|_| slots_of(tenant).collect())?,
        })
    };
    let (page, settled) = match Frames::new(&replies).collect::<Vec<_>>()[..] {
        [page] => (page, slots_of(tenant).collect()),
        [before, page, after] => (page, settled(before)?.and(&settled(after)?)),
        _ => return Err(Failure::MayHaveRun.into()),
    };
    let page = single(page.raw())?;
    let keys = page.item(1).into_iter().flat_map(Frame::items).filter_map(Frame::string);
    let cursor = page.item(0).and_then(|cursor| cursor.text()?.parse().ok());
    Ok(Seen { keys: keys.map(Vec::from).collect(), cursor: cursor.filter(|it| *it != 0), settled })
}

pub async fn ask_each(
    tenant: &Rc<LocalTenant>,
    node: NodeId,
    commands: &Commands,
    keys: usize,
    around: Option<[Commands; 2]>,
) -> Result<Vec<u8>, Stop> {
    if keys == 0 {
        return Ok(Vec::new());
    }
    let [before, after] = around.unwrap_or_default();
    let (skipped, all) = (before.count as usize, before.then(commands).then(&after));
    let first = call_in_turn(tenant, node, None, all, keys as u64 * NANOS_PER_KEY).await?;
    let mut replies = Vec::with_capacity(first.len());
    for (command, reply) in commands.iter().zip(Frames::new(&first).skip(skipped)) {
        let start = replies.len();
        match Redirect::starts(reply.raw()) {
            true => replies.extend(
                chase(None, node, Protocol::Resp2, command.raw(), reply.raw().into()).await?,
            ),
            false => replies.extend(reply.raw()),
        }
        single(&replies[start..])?;
    }
    Ok(replies)
}

/// Waits for slots to stop moving, for `backend_timeout` at most.
#[derive(Default)]
pub struct Patience {
    since: Option<Instant>,
}

impl Patience {
    pub async fn wait(&mut self, tenant: &LocalTenant) -> Result<(), Stop> {
        let routes = tenant.routes;
        let (now, timeout) = with(move |worker| {
            worker.routes[routes].pool.servers.doubt_layout();
            (worker.now, worker.directory.limits.backend_timeout)
        })
        .await;
        let waited = now - *self.since.get_or_insert(now);
        if waited >= timeout {
            return Err(Stop::error(
                "TRYAGAIN The keys are moving between servers: the command did not finish",
            ));
        }
        sleep(waited.clamp(Duration::from_millis(1), Chase::LONGEST_PAUSE)).await;
        Ok(())
    }
}
