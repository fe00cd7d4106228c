//! Keeps parked records out of retention's reach.
//!
//! A record is copied to the spill topic when it has waited for a whole round and is past half of
//! the topic's retention time, or a quarter of its retention size from the end.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kafka_protocol::ResponseError;

use super::session::Session;
use super::{Complaint, Sink, label};
use crate::client::{Position, Producer};
use crate::engine::{Chunk, Loss};
use crate::record::{Compression, Records, now_ms};
use crate::{Result, Retention};

const SHORTEST_ROUND: Duration = Duration::from_millis(100);
const LONGEST_ROUND: Duration = Duration::from_secs(1);
/// For size limits and compaction, which give no time to go by.
const BLIND_ROUND: Duration = Duration::from_millis(400);

struct Guard<'a, S: Sink> {
    session: &'a Session<S>,
    /// Never transactional: a copy must not wait for a commit, nor be undone by an abort.
    producer: Producer,
    retention: Retention,
    complaint: Complaint,
}

pub(super) async fn run<S: Sink>(session: &Session<S>, partitions: &[i32]) -> Infallible {
    let engine = &session.core.engine;
    let producer = Producer::new(&session.core.cluster);
    let (retention, complaint) = Default::default();
    let mut guard = Guard { session, producer, retention, complaint };
    let heads =
        || partitions.iter().map(|&p| (p, engine.lock().head(p))).collect::<BTreeMap<_, _>>();
    let _ = guard.learn_retention().await;
    loop {
        let mut waited_below = heads();
        tokio::time::sleep(guard.round()).await;
        waited_below
            .retain(|&p, head| engine.lock().lowest_uncopied(p).is_some_and(|low| low < *head));
        if !waited_below.is_empty()
            && let Err(error) = guard.protect(waited_below).await
        {
            guard
                .complaint
                .make(format_args!("parked records are not safe from retention: {error}"));
        }
    }
}

pub(super) fn report(topic: &str, losses: Vec<Loss>) {
    for Loss { tenant, partition, offsets } in losses {
        let (tenant, first, last) = (label(tenant.as_ref()), offsets.start, offsets.end - 1);
        tracing::error!(
            "tenant {tenant} is stopped: its records in offsets {first} to {last} of {topic}, \
             partition {partition}, were deleted. To go on without them, start with --accept-loss '{tenant}'"
        );
    }
}

impl<S: Sink> Guard<'_, S> {
    fn round(&self) -> Duration {
        let by_age = match self.retention.age {
            Some(Duration::ZERO) => BLIND_ROUND,
            age => age.map_or(LONGEST_ROUND, |age| age / 8),
        };
        let by_size = self.retention.bytes.map_or(LONGEST_ROUND, |_| BLIND_ROUND);
        by_age.min(by_size).max(SHORTEST_ROUND)
    }

    async fn learn_retention(&mut self) -> Result<()> {
        let core = &self.session.core;
        self.retention = Retention::of(&core.cluster, &core.reader.topic).await?;
        *core.retention.lock() = Some(self.retention);
        Ok(())
    }

    async fn protect(&mut self, waited_below: BTreeMap<i32, i64>) -> Result<()> {
        let (core, partitions) = (&self.session.core, Vec::from_iter(waited_below.keys().copied()));
        for (partition, start) in
            core.cluster.offsets(&core.reader.topic, &partitions, Position::Start).await?
        {
            core.engine.lock().set_log_start(partition, start);
            self.expire(partition);
        }
        if core.sink.only().is_some() {
            return Ok(());
        }
        if let Err(error) = self.learn_retention().await {
            self.complaint.make(format_args!("{error}; assuming that retention is near"));
        }
        let mut dangers = self.dangers(&partitions).await?;
        for (&partition, danger) in &mut dangers {
            *danger = waited_below[&partition].min(*danger);
        }
        // One step for each partition in turn, so that a long backlog leaves no other exposed.
        while !dangers.is_empty() {
            for (partition, danger) in dangers.clone() {
                if !self.copy_some(partition, danger).await? {
                    dangers.remove(&partition);
                }
            }
        }
        Ok(())
    }

    /// By partition, the offset below which records are to be copied.
    async fn dangers(&self, partitions: &[i32]) -> Result<BTreeMap<i32, i64>> {
        let core = &self.session.core;
        let offsets = |position| core.cluster.offsets(&core.reader.topic, partitions, position);
        let mut dangers = match self.retention.age {
            None => partitions.iter().map(|&partition| (partition, 0)).collect(),
            Some(Duration::ZERO) => offsets(Position::End).await?,
            Some(age) => offsets(Position::Time(now_ms() - (age / 2).as_millis() as i64)).await?,
        };
        if let Some(bytes) = self.retention.bytes {
            // Until a fetch has shown what a record takes, nothing counts as safe.
            let safe = (bytes / 4).checked_div(self.session.bytes_per_offset.load(Relaxed));
            for (partition, end) in offsets(Position::End).await? {
                let danger = dangers.entry(partition).or_default();
                *danger = end.saturating_sub_unsigned(safe.unwrap_or(0)).max(*danger);
            }
        }
        Ok(dangers)
    }

    /// Copies what is in memory, and then one fetch. Returns whether there may be more.
    async fn copy_some(&self, partition: i32, danger: i64) -> Result<bool> {
        let (core, topic) = (&self.session.core, &self.session.core.reader.topic);
        let queued = core.engine.lock().copy_queues(partition, danger);
        self.store(partition, queued).await?;
        self.expire(partition);
        let Some(from) = core.engine.lock().next_copy(partition, danger) else { return Ok(false) };
        let fetched = match core.cluster.fetch(topic, partition, from).await {
            Err(error) if error.code() == Some(ResponseError::OffsetOutOfRange) => {
                let start = core.cluster.offset(topic, partition, Position::Start).await?;
                core.engine.lock().set_log_start(partition, start);
                return Ok(start > from);
            }
            fetched => fetched?,
        };
        let mut progressed = false;
        for slice in fetched {
            let chunks = core.engine.lock().copy_slice(&slice?, danger);
            self.store(partition, chunks).await?;
            progressed = true;
        }
        Ok(progressed)
    }

    async fn store(&self, partition: i32, chunks: Vec<Chunk>) -> Result<()> {
        if chunks.is_empty() {
            return Ok(());
        }
        let (core, spill) = (&self.session.core, &self.session.core.reader.side_topics.spill);
        let partitions = core.cluster.partition_count(&core.reader.topic).await?;
        self.session.output.ensure_kept(spill, partitions).await?;
        let start = core.cluster.offset(spill, partition, Position::End).await?;
        let mut records = Records::default();
        chunks.iter().for_each(|chunk| chunk.encode(&mut records));
        let end = self.producer.write_as(Compression::Lz4, spill, partition, records.into()).await;
        let end = end.map_err(|failure| failure.error)?;
        core.engine.lock().spilled(partition, &chunks, start..end);
        Ok(())
    }

    fn expire(&self, partition: i32) {
        let core = &self.session.core;
        report(&core.reader.topic, core.engine.lock().expire(partition));
    }
}
