//! Deleting one tenant's least recently used keys.
//!
//! As in a server, they are the coldest of a sample. A walk goes round the tenant's keys, and
//! the coldest eighth of each few thousand are next in line.

use std::mem;
use std::time::{Duration, Instant};

use cotenant_pools::Error;
use cotenant_resp::Frames;
use cotenant_tenancy::KeyLayout;

use super::{Measured, Name, Questions, Servers, Walk};
use crate::amount::{Holding, Nature};
use crate::margin::Margin;
use crate::{Account, Amount, Cause};

const SAMPLE_KEYS: usize = 4096;
const SAMPLE_NAME_BYTES: usize = 1 << 20;
const KEYS_PER_STEP: usize = 256;
/// How long a tenant that has nothing to evict counts as full before it is looked at again.
const REST: Duration = Duration::from_secs(1);

/// Longer than the parts of a split key usually outlast it.
const ERASING: Duration = Duration::from_secs(5);

/// Longer than it takes to see that they have gone.
const RECOUNTING: Duration = Duration::from_secs(2);

/// What is still to be freed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Surplus {
    pub amount: Amount,
    /// If only this one is short of memory.
    pub shard: Option<usize>,
    pub only_expiring: bool,
}

impl Surplus {
    /// Adds what one limit calls for. The tenant's own come first.
    pub fn include(&mut self, margin: &Margin) {
        match margin.cause {
            Cause::Memory => self.amount.bytes = margin.surplus,
            Cause::Keys => self.amount.keys = margin.surplus,
            Cause::Pool if self.amount == Amount::NONE && margin.surplus > 0 => {
                (self.amount.bytes, self.shard) = (margin.surplus, margin.shard);
            }
            Cause::Pool => {}
        }
    }
}

struct Candidate {
    key: Name,
    /// Seconds idle, or how seldom it is used.
    coldness: i64,
    seen_at: Instant,
}

#[derive(Default)]
pub(crate) struct Evictor {
    walk: Option<Walk>,
    /// The sample has every key that the walk has passed.
    is_whole: bool,
    sample: Vec<Candidate>,
    /// The coldest last.
    in_line: Vec<Candidate>,
    found_nothing_at: Option<Instant>,
    /// Split keys that have gone while their parts have not, and since when.
    awaited: Option<(Vec<Name>, Instant)>,
    parts_erased_at: Option<Instant>,
}

impl Evictor {
    pub fn has_nothing(&self) -> bool {
        self.found_nothing_at.is_some_and(|at| at.elapsed() < REST)
    }

    /// Whether the parts of a split key are about to be erased, which may free enough.
    pub async fn waits_for_parts(
        &mut self,
        servers: &mut Servers,
        account: &Account,
        surplus: &mut Surplus,
    ) -> Result<bool, Error> {
        let (mut gone, mut questions) = (account.split_keys.lock().clone(), Questions::default());
        gone.iter().for_each(|key| questions.add(key, &[b"EXISTS", key]));
        let replies = servers.ask(&questions).await?;
        let mut replies = Frames::new(&replies);
        gone.retain(|_| replies.next().is_some_and(|reply| reply.int() == Some(0)));
        if self.awaited.take_if(|(known, _)| *known != gone).is_some() {
            self.parts_erased_at = Some(Instant::now());
        }
        if self.parts_erased_at.is_some_and(|at| at.elapsed() < RECOUNTING) {
            // It may have been reckoned with those parts.
            surplus.amount = Amount::NONE;
            return Ok(true);
        }
        Ok(!gone.is_empty()
            && self.awaited.get_or_insert((gone, Instant::now())).1.elapsed() < ERASING)
    }

    /// Does a little of the work, and returns the keys that it has deleted.
    pub async fn step(
        &mut self,
        servers: &mut Servers,
        account: &Account,
        surplus: &mut Surplus,
    ) -> Result<Vec<(Name, Measured)>, Error> {
        self.in_line.retain(|it| surplus.shard.is_none_or(|at| at == servers.shard_of(&it.key)));
        if self.in_line.is_empty() {
            self.extend_sample(servers, account, surplus).await?;
            return Ok(Vec::new());
        }
        let next = self.in_line.split_off(self.in_line.len().saturating_sub(KEYS_PER_STEP));
        let keys: Vec<Name> = next.iter().map(|candidate| candidate.key.clone()).collect();
        let sizes = servers.measure(&keys, true).await?;
        let coldness = coldness(servers, &keys).await?;

        let (mut victims, mut spared, mut deletes) = (Vec::new(), Vec::new(), Questions::default());
        for ((candidate, size), now) in next.into_iter().zip(sizes).zip(coldness).rev() {
            let reading = &servers.readings[servers.shard_of(&candidate.key)];
            let waited = candidate.seen_at.elapsed().as_secs() as i64;
            // A server's clock for this ticks once a second.
            let aged = if reading.counts_frequency { 0 } else { (waited - 1).max(0) };
            let is_untouched = now >= Some(candidate.coldness + aged);
            let is_split = account.split_keys.lock().contains(&candidate.key);
            if is_split && (size.is_none() || now.is_none()) {
                // Another gateway has just evicted it.
                surplus.amount = Amount::NONE;
            }
            let size = size.filter(|size| size.ttl.is_some() || !surplus.only_expiring);
            let Some(size) = size.filter(|_| is_untouched) else { continue };
            if surplus.amount == Amount::NONE {
                spared.push(candidate);
                continue;
            }
            let mut holding = Holding::default();
            holding.add(size.bytes, Nature::of(&candidate.key, size.ttl.is_some()));
            surplus.amount -= reading.cost_of(holding, account.layout);
            if is_split {
                // It frees far more than its own size. A later verdict says whether that is enough.
                surplus.amount = Amount::NONE;
            }
            let key = &candidate.key[..];
            match surplus.only_expiring && reading.version.is_some_and(|it| it.is_from(7, 0)) {
                // This spares a key that has just lost its TTL.
                true => deletes.add(key, &[b"PEXPIREAT", key, b"1", b"XX"]),
                false => deletes.add(key, &[b"UNLINK", key]),
            }
            victims.push((candidate.key, size));
        }
        self.in_line.extend(spared.into_iter().rev());
        let replies = servers.ask(&deletes).await?;
        let mut replies = Frames::new(&replies);
        victims.retain(|_| replies.next().is_some_and(|reply| reply.int() == Some(1)));
        Ok(victims)
    }

    async fn extend_sample(
        &mut self,
        servers: &mut Servers,
        account: &Account,
        surplus: &Surplus,
    ) -> Result<(), Error> {
        let walk = self.walk.get_or_insert_with(|| {
            let shards = surplus.shard.map_or_else(|| servers.shards_of(account), |it| vec![it]);
            if account.layout == KeyLayout::Bare {
                servers.client.select(servers.readings[shards[0]].fullest_database);
            }
            self.is_whole = true;
            self.sample.clear();
            Walk::new(&account.pattern, shards)
        });
        let mut keys = walk.step(servers).await?;
        let is_over = walk.is_over(servers);
        keys.retain(|key| !account.is_internal(key));
        if surplus.only_expiring {
            let mut ttls = Questions::default();
            keys.iter().for_each(|key| ttls.add(key, &[b"PTTL", key]));
            let ttls = servers.ask(&ttls).await?;
            let mut ttls = Frames::new(&ttls);
            keys.retain(|_| ttls.next().is_some_and(|ttl| ttl.int() >= Some(0)));
        }
        let (coldness, seen_at) = (coldness(servers, &keys).await?, Instant::now());
        let found = keys.into_iter().zip(coldness);
        (self.sample)
            .extend(found.filter_map(|(key, it)| Some(Candidate { key, coldness: it?, seen_at })));

        let name_bytes: usize = self.sample.iter().map(|candidate| candidate.key.len()).sum();
        let is_large = self.sample.len() >= SAMPLE_KEYS || name_bytes >= SAMPLE_NAME_BYTES;
        // The last few keys of a walk may all be in use, so they make no sample of their own.
        if is_large || (is_over && self.is_whole) {
            self.is_whole = false;
            // Idle times that were read earlier have grown since.
            let ages = !servers.readings.iter().any(|reading| reading.counts_frequency);
            let since =
                |it: &Candidate| if ages { (seen_at - it.seen_at).as_secs() as i64 } else { 0 };
            self.sample.sort_by_key(|candidate| candidate.coldness + since(candidate));
            self.in_line = self.sample.split_off(self.sample.len() * 7 / 8);
            self.found_nothing_at = self.in_line.is_empty().then_some(seen_at);
            drop(mem::take(&mut self.sample));
        }
        if is_over {
            self.walk = None;
        }
        Ok(())
    }
}

/// `None` for a key that has gone.
async fn coldness(servers: &mut Servers, keys: &[Name]) -> Result<Vec<Option<i64>>, Error> {
    let by_frequency = servers.readings.iter().any(|reading| reading.counts_frequency);
    let mut questions = Questions::default();
    for key in keys {
        questions.add(key, &[b"OBJECT", if by_frequency { b"FREQ" } else { b"IDLETIME" }, key]);
    }
    let sign = if by_frequency { -1 } else { 1 };
    Ok(Frames::new(&servers.ask(&questions).await?).map(|it| Some(sign * it.int()?)).collect())
}
