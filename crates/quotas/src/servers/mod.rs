//! Asking a pool's servers about their memory and their keys.
//!
//! A silent shard is left out of everything here: its reading stays as it was, walks pass it by,
//! and questions about its keys are answered with null. A call fails when a shard falls silent
//! during it, and can be repeated after `refresh`.

mod evict;
mod feed;
mod measure;
mod reading;
mod sentries;
mod walk;

use std::sync::Arc;
use std::time::Duration;

use cotenant_pools::{Client, Discovered, Error, Layout, Pool};
use cotenant_resp::{Commands, Frames};
use cotenant_tenancy::KeyLayout;
use cotenant_tenancy::slots::slot_of;

use crate::Account;
use crate::margin::Capacity;
use crate::outage::{Outage, Silence};
pub(crate) use evict::{Evictor, Surplus};
pub(crate) use feed::{Change, Feed};
pub(crate) use measure::Measured;
pub(crate) use reading::Reading;
use sentries::Sentries;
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
    /// There are none until the first `refresh`.
    sentries: Option<Sentries>,
    pub layout: Arc<Layout>,
    pub outage: Outage,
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
        Self {
            client: pool.client(),
            sentries: None,
            outage: Outage::new(layout.clone(), |_| None),
            layout,
            readings: Vec::new(),
            cost: Duration::ZERO,
            commands: 0,
        }
    }

    /// Takes up the present layout and outage, which hold until the next call.
    pub fn refresh(&mut self) {
        let layout = self.latest_layout();
        let is_new = self.sentries.is_none() || !Arc::ptr_eq(&layout, &self.layout);
        let sentries = self.sentries.get_or_insert_default();
        if is_new {
            sentries.post(&self.client.pool, &layout);
        }
        (self.outage, self.layout) = (sentries.outage(&layout), layout);
        self.client.shunned = self.outage.primaries();
    }

    /// Whether a failure is explained by a shard that has just fallen silent or been replaced.
    pub async fn is_shard_to_blame(&self) -> bool {
        let Some(sentries) = self.sentries.as_ref().filter(|_| self.layout.is_cluster()) else {
            return false;
        };
        !self.latest_layout().primaries().eq(self.layout.primaries())
            || sentries.is_alarm_due().await
    }

    /// Gives up on the work if a shard falls silent.
    pub async fn heeding_silence<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        heeding(self.sentries.as_ref(), work).await
    }

    fn latest_layout(&self) -> Arc<Layout> {
        match self.pool().discovered() {
            Discovered::Layout(layout) => layout,
            _ => self.layout.clone(),
        }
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

    /// Those of them that are shared, have a `maxmemory` and are not lost.
    pub fn capacities_for(&self, account: &Account) -> impl Iterator<Item = (usize, Capacity)> {
        let mut shards = if self.is_exclusive() { Vec::new() } else { self.shards_of(account) };
        shards.retain(|shard| self.outage.of_shard(*shard) != Some(Silence::Lost));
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
        let asking = self.client.scatter(&questions.slots, &questions.commands);
        heeding(self.sentries.as_ref(), asking).await?
    }

    async fn ask(&mut self, questions: &Questions) -> Result<Vec<u8>, Error> {
        checked(self.try_ask(questions).await?)
    }

    async fn ask_shard(&mut self, shard: usize, commands: &Commands) -> Result<Vec<u8>, Error> {
        self.note_call(commands);
        let shard = self.layout.shards.get(shard);
        let at = &shard.ok_or_else(|| Error::Unreachable("a shard has gone".into()))?.primary;
        checked(heeding(self.sentries.as_ref(), self.client.call_on(at, commands)).await??)
    }

    fn note_call(&mut self, commands: &Commands) {
        self.cost += CALL + COMMAND * commands.count;
        self.commands += u64::from(commands.count);
    }
}

async fn heeding<T>(
    sentries: Option<&Sentries>,
    work: impl Future<Output = T>,
) -> Result<T, Error> {
    let Some(sentries) = sentries else { return Ok(work.await) };
    tokio::select! {
        biased;
        outcome = work => Ok(outcome),
        () = sentries.alarm() => Err(Error::Lost("a shard has fallen silent".into())),
    }
}

fn checked(replies: Vec<u8>) -> Result<Vec<u8>, Error> {
    Frames::new(&replies).try_for_each(|reply| Error::check(reply).map(drop))?;
    Ok(replies)
}
