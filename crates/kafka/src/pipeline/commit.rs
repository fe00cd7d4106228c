//! Commits progress, and decides when a session is over.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::OffsetMetadataTooLarge;
use tokio::time::{sleep, timeout};

use super::membership::{Generation, Standing, ends_generation, kills_transaction};
use super::restore::Beginning;
use super::session::{End, Phase, Session};
use super::{Complaint, Sink, label};
use crate::checkpoint::{Checkpoint, Cursor, Hold, Note};
use crate::client::Commit;
use crate::{Error, Result, store};

/// A broker's default `offset.metadata.max.bytes`.
const METADATA_BYTES: usize = 4096;
const INTERVAL: Duration = Duration::from_secs(1);
/// Where somebody is waiting for the commit: readers of transactions, or `until_idle`.
const SHORT_INTERVAL: Duration = Duration::from_millis(100);
/// How long batches in flight get to finish before their partitions are given up.
const DRAIN: Duration = Duration::from_secs(5);
const LAST_COMMIT: Duration = Duration::from_secs(15);
const TRIM_INTERVAL: Duration = Duration::from_secs(5);

struct Committer<'a, S: Sink> {
    session: &'a Session<S>,
    generation: &'a Generation<'a>,
    committed: BTreeMap<i32, Checkpoint>,
    /// Where the head reader was at the last commit.
    heads: BTreeMap<i32, i64>,
    metadata_bytes: usize,
    /// By partition, the spill topic's offset below which the last commit needs nothing.
    trims: BTreeMap<i32, i64>,
    trimmed: BTreeMap<i32, i64>,
    complaint: Complaint,
}

pub(super) async fn run<S: Sink>(
    session: &Session<S>,
    generation: &Generation<'_>,
    beginning: &mut Beginning,
) -> Result<End> {
    let core = &session.core;
    let eager = core.reader.exactly_once || core.reader.until_idle;
    let interval = core.cluster.settings().commit_interval;
    let interval = interval.unwrap_or(if eager { SHORT_INTERVAL } else { INTERVAL });
    let (committed, trims, trimmed, complaint) = Default::default();
    let heads = generation.partitions.iter().map(|&p| (p, core.engine.lock().head(p))).collect();
    let metadata_bytes = METADATA_BYTES;
    let mut committer = Committer {
        session,
        generation,
        committed,
        heads,
        metadata_bytes,
        trims,
        trimmed,
        complaint,
    };
    let (mut standing, mut phase) = (generation.standing.subscribe(), session.phase.subscribe());
    let (mut pause, mut trim_at) = (interval, Instant::now());
    loop {
        let end = tokio::select! {
            biased;
            () = core.stopped() => Some(End::Finished),
            _ = phase.wait_for(|&phase| phase != Phase::Running) => Some(End::Finished),
            _ = standing.wait_for(|&standing| standing == Standing::Revoked) => Some(End::Unassigned),
            () = sleep(pause) => None,
        };
        let result = match end {
            None => committer.commit().await,
            Some(_) => committer.drain_and_commit().await,
        };
        if *phase.borrow() == Phase::Spoiled {
            // Even to stop: starting again aborts the transaction, which readers are waiting on.
            return Ok(End::Aborted);
        }
        match result {
            // Thousands of cursors take a while to write down, and must not crowd out the work.
            Ok(took) => pause = interval.max((took * 20).min(INTERVAL)),
            Err(error) if end.is_some() => tracing::warn!("{error}"),
            Err(error) if core.reader.exactly_once && kills_transaction(&error) => {
                return Ok(End::Aborted);
            }
            Err(error) if error.is_transient() && !core.reader.exactly_once => {
                committer.complaint.make(error)
            }
            Err(error) => return Err(error),
        }
        committer.committed.keys().for_each(|&partition| beginning.note_committed(partition));
        if end.is_some() || trim_at <= Instant::now() {
            trim_at = Instant::now() + TRIM_INTERVAL;
            let _ = timeout(TRIM_INTERVAL, committer.trim_spill()).await;
        }
        if let Some(end) = end {
            return session.fatal.lock().take().map_or(Ok(end), Err);
        }
        if committer.is_idle().await? {
            core.stop.send_replace(true);
        }
    }
}

impl<S: Sink> Committer<'_, S> {
    async fn drain_and_commit(&mut self) -> Result<Duration> {
        let session = self.session;
        session.enter(Phase::Draining);
        let since = Instant::now();
        while *session.phase.borrow() != Phase::Spoiled
            && since.elapsed() < DRAIN
            && session.core.engine.lock().has_healthy_flight()
        {
            sleep(Duration::from_millis(5)).await;
        }
        let late =
            |_| Error::Data("the last commit took too long: its records will be read again".into());
        timeout(LAST_COMMIT, self.commit()).await.map_err(late)?
    }

    /// Returns the time that it kept the thread for.
    async fn commit(&mut self) -> Result<Duration> {
        let (session, core) = (self.session, &self.session.core);
        if *session.phase.borrow() == Phase::Spoiled {
            return Ok(Duration::ZERO);
        }
        let _alone = if core.reader.exactly_once { Some(session.gate.write().await) } else { None };
        if *session.phase.borrow() == Phase::Spoiled {
            return Ok(Duration::ZERO);
        }
        let started = Instant::now();
        let (mut changed, trims) = {
            let mut engine = core.engine.lock();
            let checkpoints = engine.checkpoints();
            let trim = |(&partition, checkpoint): (&i32, &Checkpoint)| {
                let copies = checkpoint.cursors.iter().filter_map(|cursor| cursor.spill.as_ref());
                (
                    partition,
                    copies.map(|copy| copy.at.start).fold(engine.spill_end(partition), i64::min),
                )
            };
            let trims = checkpoints.iter().map(trim).collect();
            (checkpoints, trims)
        };
        changed.retain(|partition, checkpoint| self.committed.get(partition) != Some(checkpoint));
        if changed.is_empty() && !session.output.producer.has_open_transaction() {
            return Ok(started.elapsed());
        }

        let (mut commits, mut too_long) = (BTreeMap::new(), BTreeMap::new());
        let may_repeat = !core.reader.exactly_once && *session.phase.borrow() == Phase::Running;
        for (&partition, checkpoint) in &mut changed {
            let mut metadata = Note::Whole(checkpoint.clone()).encode();
            let earlier_head = self.heads.insert(partition, checkpoint.head);
            // Most cursors are of records that came a moment ago, and may as well be repeated.
            if let Some(head) =
                earlier_head.filter(|_| may_repeat && metadata.len() > self.metadata_bytes)
            {
                *checkpoint = checkpoint.rewound_to(head);
                metadata = Note::Whole(checkpoint.clone()).encode();
            }
            if metadata.len() > self.metadata_bytes {
                too_long.insert(partition, std::mem::take(&mut metadata));
            }
            commits.insert(partition, Commit { offset: checkpoint.offset(), metadata });
        }
        let took = started.elapsed();
        let exact = self.store(too_long, &mut commits).await?;

        match session.output.producer.commit(self.generation.member, &commits).await {
            Err(error)
                if error.code() == Some(OffsetMetadataTooLarge) && !core.reader.exactly_once =>
            {
                self.metadata_bytes /= 2;
                return Ok(took);
            }
            Err(error) if ends_generation(&error) => {
                self.generation.standing.send_replace(Standing::Revoked);
                return Err(error);
            }
            result => result?,
        }
        core.engine.lock().committed();
        self.committed.append(&mut changed);
        if exact {
            self.trims = trims;
        }
        Ok(took)
    }

    /// Returns whether every commit now has its checkpoint.
    async fn store(
        &mut self,
        notes: BTreeMap<i32, String>,
        commits: &mut BTreeMap<i32, Commit>,
    ) -> Result<bool> {
        if notes.is_empty() {
            return Ok(true);
        }
        let reader = &self.session.core.reader;
        match store::write_stored(&self.session.output, notes).await {
            Ok(pointers) => {
                for (partition, pointer) in pointers {
                    commits.entry(partition).and_modify(|commit| commit.metadata = pointer);
                }
                Ok(true)
            }
            Err(error) if reader.exactly_once || error.is_transient() => Err(error),
            Err(error) => {
                self.complaint
                    .make(format_args!("{error}; a restart will repeat from the lowest cursor"));
                Ok(false)
            }
        }
    }

    async fn is_idle(&self) -> Result<bool> {
        let (core, Some(goal)) = (&self.session.core, self.generation.goal) else {
            return Ok(false);
        };
        let (ours, others): (Vec<i32>, Vec<i32>) =
            goal.keys().partition(|partition| self.generation.partitions.contains(partition));
        if !ours.iter().all(|p| self.committed.get(p).is_some_and(|done| done.head >= goal[p])) {
            return Ok(false);
        }
        core.engine.lock().flush(Instant::now());
        core.work.notify_one();

        let just = &core.reader.just;
        let open = ours
            .iter()
            .flat_map(|p| self.committed[p].cursors.iter().filter(|c| c.lowest() < goal[p]));
        let open: Vec<&Cursor> = open.filter(|c| just.is_none() || c.tenant == *just).collect();
        if !open.iter().all(|cursor| cursor.hold == Some(Hold::Stopped)) {
            return Ok(false);
        }
        if let Some(stopped) = open.first() {
            let tenant = label(stopped.tenant.as_ref());
            return Err(Error::Lost(format!(
                "tenant {tenant} is stopped, as retention deleted some of its records: to go on \
                 without them, start with --accept-loss '{tenant}'"
            )));
        }
        if others.is_empty() {
            return Ok(true);
        }
        let commits = self.generation.member.group.committed(&others).await.unwrap_or_default();
        Ok(others.iter().all(|p| commits.get(p).is_some_and(|commit| commit.offset >= goal[p])))
    }

    async fn trim_spill(&mut self) {
        let (core, spill) = (&self.session.core, &self.session.core.reader.side_topics.spill);
        for (&partition, &offset) in &self.trims {
            if offset > self.trimmed.get(&partition).copied().unwrap_or(0) {
                match core.cluster.delete_records(spill, partition, offset).await {
                    Ok(()) => drop(self.trimmed.insert(partition, offset)),
                    Err(error) => self.complaint.make(error),
                }
            }
        }
    }
}
