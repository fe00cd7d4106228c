//! Work on an assignment, from one restored checkpoint until the engine has to start over.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::membership::Generation;
use super::restore::Beginning;
use super::{Core, Output, Sink, commit, deliver, guard, head, scan};
use crate::client::Producer;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum End {
    /// Stopped, or idle.
    Finished,
    /// The partitions were handed over, or lost.
    Unassigned,
    /// The transaction cannot be committed: go on from the last one.
    Aborted,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Phase {
    Running,
    /// No new batches start.
    Draining,
    /// The transaction holds records that the engine does not count as delivered.
    Spoiled,
}

pub(super) struct Session<S: Sink> {
    pub core: Arc<Core<S>>,
    pub output: Output,
    pub phase: watch::Sender<Phase>,
    /// Flights share it, and a transaction commits alone.
    pub gate: Arc<RwLock<()>>,
    /// Why the sink cannot go on.
    pub fatal: Mutex<Option<Error>>,
    /// Tells the head reader that lanes may have drained.
    pub room: Notify,
    /// Tells the scanner that a lane may want records.
    pub hunger: Notify,
    /// Whether the head reader knows of more records than it has taken in.
    pub backlogged: AtomicBool,
    /// What a recent fetch took per offset, which turns `retention.bytes` into offsets.
    pub bytes_per_offset: AtomicU64,
}

impl<S: Sink> Session<S> {
    pub fn enter(&self, phase: Phase) {
        self.phase.send_if_modified(|now| *now < phase && std::mem::replace(now, phase) != phase);
    }
}

pub(super) async fn run<S: Sink>(
    core: &Arc<Core<S>>,
    generation: &Generation<'_>,
    beginning: &mut Beginning,
    mut lost: watch::Receiver<bool>,
) -> Result<End> {
    let mut flights = JoinSet::new();
    let work = async {
        let open = async {
            let producer = new_producer(core, &generation.partitions).await?;
            Ok::<_, Error>((producer, beginning.restore(core, generation).await?))
        };
        // A stop leaves a moment for aborting the last session's transaction.
        let (producer, restored) = tokio::select! {
            () = core.stopped().then(|()| sleep(Duration::from_secs(2))) => return Ok(End::Finished),
            opened = open => opened?,
        };
        if *core.stop.borrow() {
            return Ok(End::Finished);
        }
        core.engine.lock().assign(restored.checkpoints, Instant::now());
        let session = &Arc::new(Session {
            core: core.clone(),
            output: Output::new(&core.cluster, &core.reader, producer),
            phase: watch::Sender::new(Phase::Running),
            gate: Arc::default(),
            fatal: Mutex::default(),
            room: Notify::new(),
            hunger: Notify::new(),
            backlogged: AtomicBool::new(false),
            bytes_per_offset: AtomicU64::new(0),
        });
        tokio::select! {
            end = Box::pin(commit::run(session, generation, beginning)) => end,
            Err(error) = Box::pin(head::run(session, generation, restored.fresh)) => Err(error),
            Err(error) = Box::pin(scan::run(session)) => Err(error),
            never = Box::pin(guard::run(session, &generation.partitions)) => match never {},
            never = deliver::run(session, generation, &mut flights) => match never {},
        }
    };
    let end = tokio::select! {
        biased;
        _ = lost.wait_for(|&lost| lost) => Ok(End::Unassigned),
        end = work => end,
    };
    // No flight may settle once the engine has started over.
    flights.shutdown().await;
    end
}

/// A transactional id belongs to a partition. Claiming those of all our partitions aborts at once
/// whatever their last owners left open.
async fn new_producer<S: Sink>(core: &Core<S>, partitions: &[i32]) -> Result<Producer> {
    let mut producer = Producer::new(&core.cluster);
    for partition in partitions.iter().rev().filter(|_| core.reader.exactly_once) {
        let id = format!("{}.cotenant.{}.{partition}", core.reader.group, core.reader.topic);
        producer = Producer::transactional(&core.cluster, &id).await?;
    }
    Ok(producer)
}
