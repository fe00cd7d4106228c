//! One attempt at a move: its connections, what it knows, and its checkpoints.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use cotenant_tenancy::DATABASES;
use tokio::time::Instant;

use super::bypass::Bypass;
use super::continuity::Continuity;
use super::feed::Feed;
use super::place::{require_same_pool, require_still_free};
use super::script_log::ScriptLog;
use super::watch::{Located, Watch};
use super::{Gateways, Move, Phase, Record};
use crate::info::Info;
use crate::journal::Key;
use crate::{Error, Keyspace, Pace};

/// Often enough for journals and the feed to stay small.
const COLLECT_EVERY: Duration = Duration::from_millis(100);
const SAVE_EVERY: Duration = Duration::from_secs(1);
const LISTED_DIFFERENCES: usize = 10;

/// Why an attempt does not go on.
#[derive(Debug)]
pub(super) enum Stop {
    Error(Error),
    Aborted,
    Paused,
    /// Changes may have been missed, for this reason.
    VerifyAgain(&'static str),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub(super) struct Mover<'a, H> {
    pub host: &'a H,
    /// The stored one follows it, apart from what the operator sets.
    pub job: &'a mut Move,
    pub source: Keyspace,
    pub target: Keyspace,
    pub watch: Watch,
    pub bypass: Bypass,
    /// Big keys whose lengths differed after the last work on them.
    pub unsettled: HashSet<Key>,
    /// Lists that have been copied rightly only if they have not changed meanwhile.
    pub unsure: HashSet<Key>,
    /// Keys that verification has found to differ, and how often in a row.
    pub suspects: HashMap<Key, u8>,
    /// That of catching up, which rises until it keeps up with the writes.
    pub round_pace: Pace,
    pub next_round_at: Instant,
    pub is_holding: bool,
    /// A key that has taken most of the last round, and how long.
    pub slowest_key: Option<(Key, Duration)>,
    /// The last such key that has made a pause too long.
    pub overrun: Option<(Key, Duration)>,
    /// Attempts to cut over, and verifications, that have come to nothing since it last waited.
    pub failures: u32,
    /// From before the first verification.
    pub verified: Continuity,
    /// Of the big keys that have changed as a whole, in the last round.
    pub rewritten_bytes: u64,
    pub script_log: Option<ScriptLog>,
    feed: Feed,
    /// An exclusive source's databases that have had keys.
    databases_in_use: BTreeSet<u8>,
    collected_at: Instant,
    saved_at: Instant,
}

impl<'a, H: Gateways> Mover<'a, H> {
    /// Starts watching the source.
    pub async fn start(
        host: &'a H,
        job: &'a mut Move,
        mut source: Keyspace,
        mut target: Keyspace,
    ) -> Result<Self, Error> {
        let verified = Continuity::read(&mut source, &mut target).await?;
        host.start_journals().await?;
        let (feed, now) = (Feed::open(&source).await?, Instant::now());
        job.progress.watched_since_ms = Some(crate::now_ms());
        let mut mover = Self {
            host,
            round_pace: job.options.pace,
            job,
            bypass: Bypass::new(source.is_exclusive()),
            source,
            target,
            watch: Watch::default(),
            unsettled: HashSet::new(),
            unsure: HashSet::new(),
            suspects: HashMap::new(),
            next_round_at: now,
            is_holding: false,
            slowest_key: None,
            overrun: None,
            failures: 0,
            verified,
            rewritten_bytes: 0,
            script_log: None,
            feed,
            databases_in_use: BTreeSet::from([0]),
            collected_at: now,
            saved_at: now,
        };
        mover.learn_databases().await?;
        Ok(mover)
    }

    pub fn set_pace(&mut self, pace: Pace) {
        (self.source.pacer.pace, self.target.pacer.pace) = (pace, pace);
    }

    /// Whether the time that a step takes now counts for more than the stall that it causes.
    pub fn is_hurried(&self) -> bool {
        self.job.phase == Phase::CuttingOver && self.source.pace() == Pace::UNPACED
    }

    pub fn expiry_tolerance_ms(&self) -> u64 {
        if self.source.has_exact_expiry() && self.target.has_exact_expiry() { 0 } else { 250 }
    }

    pub async fn learn_databases(&mut self) -> Result<(), Error> {
        let databases = self.host.databases().await?;
        // Only a shared source has a map, and only a shared target takes it over.
        if !self.source.is_exclusive() {
            self.source.databases = databases;
            self.target.databases =
                if self.target.is_exclusive() { self.target.databases } else { databases };
        }
        self.note_databases_in_use().await
    }

    async fn note_databases_in_use(&mut self) -> Result<(), Error> {
        if self.source.is_exclusive() {
            for info in Info::read_all(&mut self.source, &["keyspace"]).await? {
                for database in info.databases() {
                    let beyond = || Error::Failed(format!("database {database} cannot be moved"));
                    let movable = u8::try_from(database).ok().filter(|it| *it < DATABASES);
                    self.databases_in_use.insert(movable.ok_or_else(beyond)?);
                }
            }
        }
        Ok(())
    }

    /// To be called between steps, for what must not wait until a long piece of work is over.
    pub async fn tend(&mut self) -> Result<(), Stop> {
        if !self.is_holding && self.collected_at.elapsed() >= COLLECT_EVERY {
            self.collect().await?;
        }
        Ok(())
    }

    /// Adds to the backlog every change made before this call.
    pub async fn collect(&mut self) -> Result<(), Stop> {
        let reported = self.feed.take().await?;
        let mut journal = self.host.drain_journals().await?;
        if let Some(log) = &mut self.script_log {
            journal.has_unseen_scripts &= !log.is_continuous;
            journal.merge(log.take(&self.source).await?);
        }
        if !reported.keys.is_empty() {
            self.note_databases_in_use().await?;
        }
        let locate = |stored: &Vec<u8>| {
            let (database, name) =
                self.source.locate(0, stored).ok_or_else(|| self.source.outside(stored))?;
            let is_known = !self.source.is_exclusive();
            Ok((
                if is_known { [database].into() } else { self.databases_in_use.clone() },
                name.into(),
            ))
        };
        let located: Located = reported.keys.iter().map(locate).collect::<Result<_, Error>>()?;
        let visible = self.source.namespace.channels().visible();
        let observed = self.watch.observe(&reported, located, journal, visible);

        if let Some(log) = self.script_log.as_mut().filter(|log| !log.is_continuous) {
            (log.is_continuous, self.watch.had_unseen_scripts) = (true, false);
        }

        if !observed.differences.is_empty() {
            self.require_same_source().await?;
        }
        let progress = &mut self.job.progress;
        progress.backlog_keys = self.watch.backlog.keys.len() as u64;
        progress.mirrored_reads += observed.mirrored_reads;
        progress.mirror_differences += observed.differences.len() as u64;
        for name in observed.differences.iter().map(|(_, name)| self.source.show(name)) {
            let listed = &mut progress.differing_keys;
            if listed.len() < LISTED_DIFFERENCES && !listed.contains(&name) {
                listed.push(name);
            }
        }
        self.look_for_bypass(observed.strays).await?;
        self.collected_at = Instant::now();

        if self.stored().filter(|stored| !stored.is_aborting).ok_or(Stop::Aborted)?.is_paused {
            return Err(Stop::Paused);
        }
        if self.watch.backlog.is_incomplete && self.job.phase > Phase::Copying {
            return Err(Stop::VerifyAgain(
                "there has been a flush, a swap or a gap in the journals",
            ));
        }
        if !self.is_holding && self.saved_at.elapsed() >= SAVE_EVERY {
            self.save().await?;
        }
        Ok(())
    }

    /// Before anything is concluded from the feed, which does not follow a slot or a failover.
    pub async fn require_same_source(&mut self) -> Result<(), Error> {
        Continuity::read(&mut self.source, &mut self.target)
            .await?
            .require_same_source(&self.verified)
    }

    pub fn stored(&self) -> Option<Move> {
        self.host.record().latest.filter(|stored| stored.number == self.job.number)
    }

    pub async fn enter(&mut self, phase: Phase) -> Result<(), Error> {
        if phase != Phase::CuttingOver && self.script_log.take().is_some() {
            self.watch.had_unseen_scripts = true;
        }
        if std::mem::replace(&mut self.job.phase, phase) != phase {
            let (tenant, phase) = (self.host.tenant().as_str(), phase.as_str());
            tracing::info!(tenant, phase, "a migration goes on");
        }
        self.save().await
    }

    pub async fn save(&mut self) -> Result<(), Error> {
        self.saved_at = Instant::now();
        require_same_pool(self.host, &self.job.from, &self.source.pool.settings)?;
        require_still_free(self.host, &self.job.to, &self.target.pool.settings)?;
        save(self.host, self.job, |_| ()).await
    }
}

/// Stores the job's own part of a move, and makes any other change along with it.
pub(super) async fn save(
    host: &impl Gateways,
    job: &Move,
    also: impl Fn(&mut Record) + Send + Sync,
) -> Result<(), Error> {
    let change = |record: &mut Record| {
        let stored = record.latest.as_mut().filter(|stored| stored.number == job.number);
        let stored =
            stored.ok_or_else(|| Error::Unavailable("the move's record is gone".into()))?;
        let (options, Move { is_aborting, is_paused, .. }) =
            (stored.options.clone(), stored.clone());
        let objections = std::mem::take(&mut stored.objections);
        *stored = Move { options, is_aborting, is_paused, objections, ..job.clone() };
        also(record);
        record.latest.iter_mut().for_each(Move::show_objections);
        Ok(())
    };
    host.update(change).await.map(drop)
}
