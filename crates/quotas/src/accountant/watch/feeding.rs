//! Hearing which keys of the watched tenants have changed.

use std::collections::BTreeSet;
use std::mem;
use std::time::{Duration, Instant};

use cotenant_pools::Error;

use super::{ALL_TENANTS, Stage};
use crate::accountant::{Accountant, owner};
use crate::ledger::Ledger;
use crate::servers::{Change, Feed};

/// A server compares every key that is written with every prefix. Past so many tenants, it is
/// cheaper to be told of all keys.
const MOST_FED_SINGLY: usize = 16;
/// Of the names that wait to be measured. Past it, the ledger is made anew.
const MOST_DIRTY_BYTES: usize = 64 << 20;
const BYTES_PER_NAME: usize = 48;
const RETRY_FEED: Duration = Duration::from_secs(30);

impl Accountant {
    pub async fn catch_up_with_feed(&mut self) -> Result<(), Error> {
        let Some(feed) = &mut self.watches.feed else { return Ok(()) };
        let (mut unknown, mut swamped) = (BTreeSet::new(), BTreeSet::new());
        let caught_up = feed.catch_up(&self.servers, |change| match change {
            Change::Everything(shard) => _ = unknown.insert(shard),
            Change::Key(key) => {
                let Some(book) = owner(&mut self.books, key) else { return };
                let watch = book.watch.as_mut().filter(|watch| watch.stage != Stage::Unfed);
                let Some(watch) = watch.filter(|watch| !watch.dirty.contains(key)) else { return };
                if watch.dirty_bytes > MOST_DIRTY_BYTES {
                    swamped.insert(book.account.id.clone());
                    return;
                }
                if !mem::replace(&mut watch.has_news, true) {
                    self.watches.due.insert(book.account.id.clone());
                }
                watch.dirty.insert(key.into());
                watch.dirty_bytes += key.len() + BYTES_PER_NAME;
            }
        });
        let outcome = caught_up.await;
        unknown.into_iter().for_each(|shard| self.restart_watches_on(shard));
        for id in swamped {
            self.begin_watch(&id);
            self.must_review = true;
        }
        outcome
    }

    /// Has the feed cover the tenants that are watched now.
    pub async fn maintain_feed(&mut self) -> Result<(), Error> {
        let is_resting = self.watches.refused_at.is_some_and(|at| at.elapsed() < RETRY_FEED);
        if !self.watches.has_changed || is_resting {
            return Ok(());
        }
        let roots = self.watches.all.iter().flat_map(|id| self.books[id].account.roots.clone());
        let is_few = self.watches.all.len() <= MOST_FED_SINGLY;
        let prefixes = if is_few { roots.collect() } else { vec![ALL_TENANTS.to_vec()] };
        if prefixes.is_empty() {
            (self.watches.feed, self.watches.census) = (None, None);
        } else {
            match self.connect_feed(prefixes).await {
                Err(Error::Refused(error)) if !self.servers.is_shard_to_blame().await => {
                    tracing::warn!(
                        pool = self.servers.pool().name,
                        error,
                        "CLIENT TRACKING is refused, so quotas go by sweeps alone and can be passed"
                    );
                    self.watches.refused_at = Some(Instant::now());
                    self.restart_watches();
                    return Ok(());
                }
                outcome => outcome?,
            }
            self.watches.refused_at = None;
        }
        for id in &self.watches.all {
            let book = self.books.get_mut(id).expect("watched tenants have books");
            let (Some(watch), Some(feed)) = (&mut book.watch, &self.watches.feed) else { continue };
            let shards = self.servers.shards_of(&book.account).into_iter();
            watch.missed.extend(shards.filter(|shard| !feed.covers(*shard)));
            if watch.stage == Stage::Unfed {
                watch.stage = Stage::Fed;
                *book.account.ledger.lock() = Some(Ledger::new(Some(self.servers.layout.clone())));
                self.watches.is_census_needed = true;
            }
        }
        self.watches.has_changed = false;
        Ok(())
    }

    async fn connect_feed(&mut self, prefixes: Vec<Vec<u8>>) -> Result<(), Error> {
        if let Some(feed) = self.watches.feed.as_mut().filter(|feed| feed.prefixes == prefixes) {
            return feed.connect(&self.servers).await;
        }
        let mut feed = Feed::new(prefixes);
        feed.connect(&self.servers).await?;
        // The old one has been listening until the new one was.
        self.catch_up_with_feed().await?;
        self.watches.feed = Some(feed);
        Ok(())
    }
}
