//! Asking a pool's servers about their memory and their keys.

mod evict;
mod feed;
mod measure;
mod reading;
mod walk;

use std::sync::Arc;
use std::time::Duration;

use cotenant_pools::{Client, Error, Layout, Pool};
use cotenant_resp::{Commands, Frames};
use cotenant_tenancy::KeyLayout;
use cotenant_tenancy::slots::slot_of;

use crate::Account;
use crate::margin::Capacity;
pub(crate) use evict::{Evictor, Surplus};
pub(crate) use feed::{Change, Feed};
pub(crate) use measure::Measured;
pub(crate) use reading::Reading;
pub(crate) use walk::Walk;

/// What work costs a server with millions of keys, where each key is a cache miss. Timing it from
/// here would count the network and other clients.
const CALL: Duration = Duration::from_micros(25);
const COMMAND: Duration = Duration::from_nanos(2200);
const SCANNED_KEY: Duration = Duration::from_nanos(1200);
const SAMPLED_MEMBER: Duration = Duration::from_nanos(60);

pub(crate) type Name = Box<[u8]>;

pub(crate) struct Servers {
    client: Client,
    pub layout: Arc<Layout>,
    /// One for each shard, after the first `read`.
    pub readings: Vec<Reading>,
    /// The server time and the commands that have been taken so far.
    pub cost: Duration,
    pub commands: u64,
}

/// Questions about keys.
#[derive(Default)]
struct Questions {
    commands: Commands,
    slots: Vec<u16>,
}

impl Questions {
    fn add(&mut self, key: &[u8], command: &[&[u8]]) {
        self.commands.add(command);
        self.slots.push(slot_of(key));
    }
}

impl Servers {
    pub fn new(pool: &Arc<Pool>, layout: Arc<Layout>) -> Self {
        Self { client: pool.client(), layout, readings: vec![], cost: Duration::ZERO, commands: 0 }
    }

    pub fn pool(&self) -> &Arc<Pool> {
        &self.client.pool
    }

    pub fn shard_of(&self, key: &[u8]) -> usize {
        if self.layout.is_cluster() { self.layout.owner(slot_of(key)) } else { 0 }
    }

    /// Those that can hold the tenant's keys.
    pub fn shards_of(&self, account: &Account) -> Vec<usize> {
        match account.layout {
            KeyLayout::Pinned => vec![self.layout.owner(account.home_slot)],
            _ => (0..self.layout.shards.len()).collect(),
        }
    }

    /// Those of them that are shared and have a `maxmemory`.
    pub fn capacities_for(&self, account: &Account) -> impl Iterator<Item = (usize, Capacity)> {
        let shards = if self.is_exclusive() { Vec::new() } else { self.shards_of(account) };
        shards.into_iter().filter_map(|shard| Some((shard, self.readings.get(shard)?.capacity()?)))
    }

    pub fn is_exclusive(&self) -> bool {
        self.pool().settings.exclusive
    }

    /// The replies, errors among them.
    async fn try_ask(&mut self, questions: &Questions) -> Result<Vec<u8>, Error> {
        if questions.slots.is_empty() {
            return Ok(Vec::new());
        }
        self.note_call(&questions.commands);
        self.client.scatter(&questions.slots, &questions.commands).await
    }

    async fn ask(&mut self, questions: &Questions) -> Result<Vec<u8>, Error> {
        checked(self.try_ask(questions).await?)
    }

    async fn ask_shard(&mut self, shard: usize, commands: &Commands) -> Result<Vec<u8>, Error> {
        self.note_call(commands);
        let shard = self.layout.shards.get(shard);
        let at = &shard.ok_or_else(|| Error::Unreachable("a shard has gone".into()))?.primary;
        checked(self.client.call_on(at, commands).await?)
    }

    fn note_call(&mut self, commands: &Commands) {
        self.cost += CALL + COMMAND * commands.count;
        self.commands += u64::from(commands.count);
    }
}

fn checked(replies: Vec<u8>) -> Result<Vec<u8>, Error> {
    Frames::new(&replies).try_for_each(|reply| Error::check(reply).map(drop))?;
    Ok(replies)
}
