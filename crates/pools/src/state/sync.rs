//! Keeping the three in step: this gateway's copy, the state pool, and the local file.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::home::{self, Candidates, Home};
use super::records::Batch;
use super::table::{PATIENCE, Table, json};
use super::{Change, Error, Store};

/// Writers also tell the fleet, so this matters only when that message is lost.
const POLL: Duration = Duration::from_millis(500);
/// What a silent pool can add to `FRESHNESS` between two attempts, if it stops during a write.
const SLACK: Duration = Duration::from_millis(1900);
const TOPIC: &str = "state";
const MAX_RECORDS: usize = 500_000;

fn unavailable(why: impl ToString) -> Error {
    Error::Unavailable(why.to_string())
}

impl Store {
    /// A gateway that runs, and can reach the state pool, knows of every write older than this.
    pub const FRESHNESS: Duration = Duration::from_secs(3);

    /// To be called on a tokio runtime, at the start and after each reload.
    pub fn configure(self: &Arc<Self>, candidates: Candidates) {
        let mut tenders = JoinSet::new();
        let mut known = self.known.lock();
        known.unasked = candidates.pools.iter().map(|pool| pool.name.clone()).collect();
        for pool in candidates.pools.clone() {
            let store = self.clone();
            tenders.spawn(async move { home::tend(&store, pool).await });
        }
        (known.candidates, known.has_new_file) = (candidates, true);
        *self.tenders.lock() = tenders;
        self.is_due.notify_one();
    }

    /// Keeps everything in step for as long as it is polled.
    pub async fn run(&self) {
        let polling = async {
            loop {
                let _ = self.refresh().await;
                let _ = timeout(POLL, self.is_due.notified()).await;
            }
        };
        // What other gateways write arrives here too, in case the pool loses it at once.
        let listening = async {
            let mut messages = self.fleet.subscribe(TOPIC);
            while let Some(message) = messages.recv().await {
                self.absorb(serde_json::from_slice(&message.body).unwrap_or_default());
            }
        };
        let saving = async {
            let (mut changes, mut problem) = (self.changes(), None);
            loop {
                let began = Instant::now();
                let now = self.save().await.err().map(|error| error.to_string());
                if let Some(error) = now.as_ref().filter(|_| now != problem) {
                    let dir = self.dir.as_ref().map(|dir| dir.display().to_string());
                    tracing::warn!(dir, error, "cannot keep a copy of the state: set `state_dir`");
                }
                problem = now;
                // The whole copy is written each time, so a large one is written less often.
                sleep((began.elapsed() * 10).clamp(POLL / 5, POLL * 10)).await;
                let _ = timeout(POLL * 4, changes.changed()).await;
            }
        };
        tokio::join!(polling, listening, saving);
    }

    /// Returns once the local file has all that is known now.
    pub async fn save(&self) -> std::io::Result<()> {
        let mut saved = self.saved.lock().await;
        let now = (self.generation(), self.known.lock().home.clone());
        let Some(dir) = self.dir.clone().filter(|_| *saved != now) else { return Ok(()) };
        let (copy, draft) = (self.export(), self.fleet.name.clone());
        spawn_blocking(move || copy.save(&dir, &draft)).await??;
        *saved = now;
        Ok(())
    }

    /// It is in the past after the process has stood still, until it has read the pool again.
    pub fn fresh_until(&self) -> Option<Instant> {
        self.known.lock().fresh_until
    }

    /// Returns once the copy has every write that was made before the call.
    pub async fn refresh(&self) -> Result<(), Error> {
        self.exchange(None).await.map(drop)
    }

    /// Makes all of the changes or none, and returns the new versions.
    pub async fn write(&self, changes: &[Change]) -> Result<Vec<u64>, Error> {
        let written = self.exchange(Some(changes)).await?;
        if !written.is_empty() {
            self.fleet.broadcast(TOPIC, json(&written).as_bytes());
        }
        Ok(changes.iter().map(|change| written[&change.path].version).collect())
    }

    async fn exchange(&self, changes: Option<&[Change]>) -> Result<Batch, Error> {
        let called = Instant::now();
        let mut table = self.table.lock().await;
        // Those who queued behind an attempt share its outcome.
        if let Some((began, outcome)) = self.known.lock().attempt.clone()
            && began > called
            && (changes.is_none() || outcome.is_err())
        {
            return outcome.map(|()| Batch::new());
        }
        let began = Instant::now();
        let read = timeout(PATIENCE, self.read(table.take())).await;
        let read = read.unwrap_or_else(|_| Err(unavailable("the state pool is silent")));
        self.note_attempt(began, read.as_ref().map(drop).map_err(Error::clone));
        let mut open = read?;
        let outcome = loop {
            let (batch, unshared, home) = match self.prepare(changes.unwrap_or_default()) {
                Ok(prepared) => prepared,
                Err(error) => break Err(error),
            };
            if unshared.is_empty() {
                break Ok(batch);
            }
            match open.write(&unshared, &home).await {
                Ok(true) => {
                    self.known.lock().records.follow_pool(unshared, false);
                    break Ok(batch);
                }
                Ok(false) => open = self.read(Some(open)).await?,
                // A pool that is full can still be read.
                Err(crate::Error::Refused(_)) if changes.is_none() => break Ok(batch),
                Err(error) => return Err(unavailable(error)),
            }
        };
        *table = Some(open);
        self.announce();
        outcome
    }

    /// The changes as records, those together with all else that the pool lacks, and the home.
    fn prepare(&self, changes: &[Change]) -> Result<(Batch, Batch, Home), Error> {
        let known = self.known.lock();
        let applied = changes.iter().map(|change| change.applied_to(&known.records));
        let batch: Batch = applied.collect::<Result<_, _>>()?;
        let added = batch.keys().filter(|path| known.records.get(path).is_none()).count();
        if added > 0 && known.records.len() + added > MAX_RECORDS {
            return Err(unavailable(format!("it holds at most {MAX_RECORDS} records")));
        }
        let mut unshared = known.records.unshared();
        unshared.extend(batch.clone());
        Ok((batch, unshared, known.home.clone().ok_or_else(|| unavailable("it has no pool"))?))
    }

    /// Reads the state pool, wherever that has moved.
    async fn read(&self, mut table: Option<Table>) -> Result<Table, Error> {
        loop {
            let (home, pool, wanted) = self.find_home().await?;
            let mut open = match table.take() {
                Some(open) if Arc::ptr_eq(&open.pool, &pool) && open.is_usable().await => open,
                _ => Table::open(pool).await.map_err(unavailable)?,
            };
            let news = open.read().await.map_err(unavailable)?;
            self.known.lock().records.follow_pool(news.records, news.is_complete);
            self.announce();
            // A choice counts once its pool has answered. The old pool hears of a move first, so
            // that no write can succeed there afterwards.
            let first = (home.epoch == 0).then(|| Home { epoch: 1, ..home.clone() });
            match (news.home.filter(|found| *found > home).or(first), wanted) {
                (Some(newer), _) => self.adopt(newer),
                (None, Some(next)) => {
                    if open.write(&Batch::new(), &next).await.map_err(unavailable)? {
                        self.adopt(next);
                    }
                }
                (None, None) => return Ok(open),
            }
            table = Some(open);
        }
    }

    /// The home, its pool, and where the file wants the state instead.
    async fn find_home(&self) -> Result<(Home, Arc<crate::Pool>, Option<Home>), Error> {
        while self.must_ask_pools() {
            sleep(Duration::from_millis(1)).await;
        }
        let mut known = self.known.lock();
        let mut wanted = known.candidates.instead_of(known.home.as_ref());
        let current = known.home.as_ref().and_then(|home| known.candidates.find(&home.pool));
        if current.is_none() && (known.has_new_file || known.home.is_none()) && wanted.is_some() {
            known.home = wanted.take();
        }
        wanted = wanted.filter(|wanted| known.has_new_file && wanted.epoch > 0);
        known.has_new_file = wanted.is_some();
        let home = known.home.clone().filter(|_| !known.candidates.pools.is_empty());
        let home = home.ok_or_else(|| unavailable("there is no shared pool"))?;
        let pool = known.candidates.find(&home.pool).ok_or_else(|| {
            unavailable(format!("it is in pool `{}`, which this file does not share", home.pool))
        })?;
        Ok((home, pool, wanted))
    }

    fn must_ask_pools(&self) -> bool {
        let known = self.known.lock();
        known.home.is_none() && !known.unasked.is_empty()
    }

    /// Returns the home, if that is more than a choice whose pool has yet to answer.
    pub(super) fn hear_of_home(&self, pool: &str, found: Option<Home>) -> Option<Home> {
        found.into_iter().for_each(|home| self.adopt(home));
        let mut known = self.known.lock();
        known.unasked.remove(pool);
        known.home.clone().filter(|home| home.epoch > 0)
    }

    fn adopt(&self, home: Home) {
        let mut known = self.known.lock();
        if known.home.as_ref().is_none_or(|current| *current < home) {
            tracing::debug!(pool = home.pool, "found the state pool");
            known.home = Some(home);
            self.has_new_home.notify_waiters();
            self.is_due.notify_one();
        }
    }

    fn note_attempt(&self, began: Instant, outcome: Result<(), Error>) {
        let mut known = self.known.lock();
        let was_up = known.attempt.as_ref().map(|(_, before)| before.is_ok());
        match &outcome {
            Err(error) if was_up != Some(false) && !known.candidates.pools.is_empty() => {
                tracing::warn!(%error, "going on from the local copy of the state");
            }
            Ok(()) if was_up == Some(false) => tracing::info!("the shared state is available"),
            _ => {}
        }
        // After standing still it may have been fenced, which only the state can tell.
        let has_stood_still = known.fresh_until.is_some_and(|until| until.elapsed() > SLACK);
        if outcome.is_ok() {
            known.fresh_until = Some(began + Self::FRESHNESS);
        } else if !has_stood_still || known.candidates.pools.is_empty() {
            known.fresh_until = Some(Instant::now() + Self::FRESHNESS);
        }
        known.has_history |= outcome.is_ok();
        if was_up != Some(outcome.is_ok()) {
            self.changes.send_modify(|_| {});
        }
        known.attempt = Some((began, outcome));
    }
}
