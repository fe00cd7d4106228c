//! The shared reader: one fetch at a time from each broker, for all its partitions.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use tokio::task::{JoinSet, yield_now};
use tokio::time::timeout;

use super::membership::Generation;
use super::session::Session;
use super::{Complaint, Pace, Sink};
use crate::client::{Fetched, Position};
use crate::record::{Records, Slice};
use crate::{Error, Result};

const LONG_POLL: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(200);
/// The longest that one slice waits with [`Pace::Briefly`].
const BRIEF_WAIT: Duration = Duration::from_millis(250);
/// What all brokers' fetches together may hold, and what one may.
const MEBIBYTES_IN_ALL: usize = 16;
const MEBIBYTES_EACH: usize = 2;

pub(super) async fn run<S: Sink>(
    session: &Session<S>,
    generation: &Generation<'_>,
    fresh: BTreeMap<i32, i64>,
) -> Result<Infallible> {
    let core = &session.core;
    let mut partitions = generation.partitions.clone();
    let mut fetches = JoinSet::new();
    let (mut busy_brokers, mut busy_partitions) = (HashSet::new(), HashSet::new());
    let mut failed_at: HashMap<i32, Instant> = HashMap::new();
    let mut complaint = Complaint::default();
    loop {
        failed_at.retain(|_, at| at.elapsed() < RETRY);
        let mut idle = partitions.clone();
        idle.retain(|p| !busy_partitions.contains(p) && !failed_at.contains_key(p));
        let groups = match core.cluster.by_leader(&core.reader.topic, &idle).await {
            Err(error) if error.is_transient() => {
                complaint.make(error);
                HashMap::new()
            }
            groups => groups?,
        };
        if let Some(id) = core.cluster.topic_id(&core.reader.topic)
            && id != *core.source_id.get_or_init(|| id)
        {
            return Err(Error::Data(format!(
                "{} has been deleted and made anew: reset the group's offsets, unless the broker \
                 has forgotten them",
                core.reader.topic
            )));
        }
        let mebibytes =
            (MEBIBYTES_IN_ALL / (groups.len() + fetches.len()).max(1)).clamp(1, MEBIBYTES_EACH);
        for (leader, group) in groups {
            if busy_brokers.insert(leader.clone()) {
                busy_partitions.extend(group.iter().copied());
                let engine = core.engine.lock();
                let wanted: Vec<_> = group.iter().map(|&p| (p, engine.head(p))).collect();
                let (cluster, topic) = (core.cluster.clone(), core.reader.topic.clone());
                fetches.spawn(async move {
                    let fetched = cluster
                        .fetch_from(&leader, &topic, &wanted, mebibytes as i32, LONG_POLL)
                        .await;
                    (leader, group, fetched)
                });
            }
        }

        let Ok(Some(done)) = timeout(RETRY, fetches.join_next()).await else {
            tokio::time::sleep(if fetches.is_empty() { RETRY } else { Duration::ZERO }).await;
            continue;
        };
        let (leader, group, fetched) = done.expect("a fetch does not panic");
        busy_brokers.remove(&leader);
        let results =
            fetched.unwrap_or_else(|e| group.iter().map(|&p| (p, Err(e.clone()))).collect());
        let (mut served, mut has_more) = (HashSet::new(), false);
        session.backlogged.store(true, Relaxed);
        for (partition, result) in results {
            busy_partitions.remove(&partition);
            match result {
                Ok(fetched) => {
                    served.extend((fetched.wire_bytes() > 0).then_some(partition));
                    let end = fetched.end;
                    take_in(session, partition, fetched).await?;
                    has_more |= core.engine.lock().head(partition) < end;
                }
                Err(error) if error.code() == Some(ResponseError::OffsetOutOfRange) => {
                    skip_deleted(session, partition, &fresh).await?
                }
                Err(error) if error.is_transient() => {
                    failed_at.insert(partition, Instant::now());
                    complaint.make(error);
                }
                Err(error) => return Err(error),
            }
        }
        session.backlogged.store(has_more, Relaxed);
        if !served.is_empty() {
            core.work.notify_one();
        }
        // A broker fills its answer in the order asked, so those just served go last.
        partitions.sort_by_key(|partition| served.contains(partition));
    }
}

async fn take_in<S: Sink>(session: &Session<S>, partition: i32, fetched: Fetched) -> Result<()> {
    let core = &session.core;
    let (wire_bytes, mut offsets) = (fetched.wire_bytes() as u64, 0);
    core.engine.lock().set_log_start(partition, fetched.log_start);
    for slice in fetched {
        let slice = slice?;
        offsets += slice.offsets.end.abs_diff(slice.offsets.start);
        wait_for_room(session).await;
        core.engine.lock().read_head(&slice, Instant::now());
        core.work.notify_one();
        if slice.records.size() > 256 << 10 && S::PACE == Pace::Never {
            // A flood is taken in by the slice, with everybody's deliveries in between.
            yield_now().await;
        }
    }
    if let Some(latest) = wire_bytes.checked_div(offsets) {
        // Leans to the larger, as too small a figure would spill too late.
        let earlier = session.bytes_per_offset.load(Relaxed);
        session.bytes_per_offset.store(latest.max(earlier - earlier / 64), Relaxed);
    }
    Ok(())
}

async fn wait_for_room<S: Sink>(session: &Session<S>) {
    let engine = &session.core.engine;
    let since = Instant::now();
    let patient =
        || S::PACE == Pace::Always || (S::PACE == Pace::Briefly && since.elapsed() < BRIEF_WAIT);
    let must_wait = || {
        let engine = engine.lock();
        engine.has_too_many_lanes() || (patient() && engine.is_congested())
    };
    while must_wait() {
        let _ = timeout(BRIEF_WAIT, session.room.notified()).await;
    }
}

async fn skip_deleted<S: Sink>(
    session: &Session<S>,
    partition: i32,
    fresh: &BTreeMap<i32, i64>,
) -> Result<()> {
    let (core, topic) = (&session.core, &session.core.reader.topic);
    let start = core.cluster.offset(topic, partition, Position::Start).await?;
    let head = core.engine.lock().head(partition);
    if start <= head {
        let end = core.cluster.offset(topic, partition, Position::UncommittedEnd).await?;
        return if head <= end {
            Ok(())
        } else {
            Err(Error::Data(format!(
                "the group is at {head} in {topic}, partition {partition}, which ends at {end}: if \
                 the topic was truncated or made anew, reset the group's offsets"
            )))
        };
    }
    if fresh.get(&partition) == Some(&head) {
        tracing::warn!("{topic}, partition {partition}, starts at {start}, not at {head}");
    } else {
        tracing::error!(
            "retention deleted offsets {head} to {} of {topic}, partition {partition}, before the group read them",
            start - 1
        );
        core.unread_lost_offsets.fetch_add(start.abs_diff(head), Relaxed);
    }
    let gap = Slice { partition, offsets: head..start, records: Records::default() };
    core.engine.lock().read_head(&gap, Instant::now());
    Ok(())
}
