//! Life in the group: join, work until the assignment ends, and join again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{self, *};
use tokio::sync::watch;
use tokio::time::{sleep, timeout, timeout_at};

use super::restore::Beginning;
use super::session::{self, End};
use super::{Complaint, Core, Sink};
use crate::client::{Group, Member, Position};
use crate::{Error, Result};

/// How often the topic is asked whether it has more partitions.
const PARTITION_CHECK: Duration = Duration::from_secs(5);

const NEW_GENERATION: [ResponseError; 3] =
    [RebalanceInProgress, IllegalGeneration, UnknownMemberId];
const DEAD_TRANSACTION: [ResponseError; 7] = [
    ProducerFenced,
    InvalidProducerEpoch,
    InvalidProducerIdMapping,
    InvalidTxnState,
    OutOfOrderSequenceNumber,
    UnknownProducerId,
    TransactionAbortable,
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    /// Until this time, no other member can have been given our partitions.
    Good(Instant),
    /// The partitions are to be handed over.
    Revoked,
}

/// One generation of the group, as this member sees it.
pub(super) struct Generation<'a> {
    pub member: &'a Member,
    pub partitions: Vec<i32>,
    pub standing: watch::Sender<Standing>,
    /// The offsets that the group has to commit to be idle, in every partition that had records.
    pub goal: Option<&'a BTreeMap<i32, i64>>,
}

pub(super) fn kills_transaction(error: &Error) -> bool {
    error.code().is_some_and(|code| DEAD_TRANSACTION.contains(&code))
}

pub(super) fn ends_generation(error: &Error) -> bool {
    error.code().is_some_and(|code| NEW_GENERATION.contains(&code))
}

pub(super) async fn run<S: Sink>(core: &Arc<Core<S>>) -> Result<()> {
    let mut member = Member::new(Group::new(&core.cluster, &core.reader.group, &core.reader.topic));
    let result = stay(core, &mut member).await;
    // A member that cannot say goodbye is dropped after its session timeout.
    let _ = timeout(Duration::from_secs(2), member.leave()).await;
    match core.unread_lost_offsets.load(Relaxed) {
        lost @ 1.. if core.reader.until_idle => result.and(Err(Error::Lost(format!(
            "retention deleted {lost} offsets of {} before the group read them",
            core.reader.topic
        )))),
        _ => result,
    }
}

async fn stay<S: Sink>(core: &Arc<Core<S>>, member: &mut Member) -> Result<()> {
    let (cluster, topic) = (&core.cluster, &core.reader.topic);
    let all: Vec<i32> = (0..cluster.current_partition_count(topic).await?).collect();
    let starts = cluster.offsets(topic, &all, Position::Start).await?;
    let mut goal = cluster.offsets(topic, &all, Position::End).await?;
    let mut beginning = Beginning::new(core, &goal).await?;
    goal.retain(|partition, end| *end > starts[partition]);

    let mut complaint = Complaint::default();
    loop {
        let join = async {
            let count = cluster.current_partition_count(topic).await?;
            Ok::<_, Error>((count, member.join().await?))
        };
        let joined = tokio::select! {
            biased;
            () = core.stopped() => return Ok(()),
            joined = join => joined,
        };
        let ended = match joined {
            Ok((count, partitions)) => {
                tracing::info!("reading {topic}, partitions {partitions:?}");
                let lease = Standing::Good(Instant::now() + cluster.settings().session_timeout);
                let goal = core.reader.until_idle.then_some(&goal);
                let generation =
                    Generation { member, partitions, standing: watch::Sender::new(lease), goal };
                serve(core, &generation, count, &mut beginning).await
            }
            Err(error) => Err(error),
        };
        match ended {
            Ok(End::Finished) => return Ok(()),
            Ok(_) => {}
            Err(error) if ends_generation(&error) => {}
            Err(error) if error.is_transient() || kills_transaction(&error) => {
                complaint.make(format_args!("{error}; trying again"));
                sleep(Duration::from_millis(200)).await;
            }
            Err(error) => return Err(error),
        }
        core.engine.lock().assign(BTreeMap::new(), Instant::now());
    }
}

/// Runs sessions, each from the last commit, for as long as the generation lasts.
async fn serve<S: Sink>(
    core: &Arc<Core<S>>,
    generation: &Generation<'_>,
    partition_count: i32,
    beginning: &mut Beginning,
) -> Result<End> {
    let (lose, lost) = watch::channel(false);
    let sessions = async {
        loop {
            match session::run(core, generation, beginning, lost.clone()).await? {
                End::Aborted => {}
                end => return Ok(end),
            }
        }
    };
    let presence = async {
        tokio::select! {
            () = keep_alive(core, generation) => lose.send_replace(true),
            () = watch_partitions(core, generation, partition_count) => false,
        };
        std::future::pending().await
    };
    tokio::select! {
        end = sessions => end,
        never = presence => never,
    }
}

/// Returns when the member has been dropped from the group, or may have been.
async fn keep_alive<S: Sink>(core: &Core<S>, generation: &Generation<'_>) {
    let settings = core.cluster.settings();
    let mut expires = Instant::now() + settings.session_timeout;
    loop {
        sleep(settings.heartbeat_interval).await;
        let sent = Instant::now();
        let Ok(answer) = timeout_at(expires.into(), generation.member.heartbeat()).await else {
            return tracing::warn!("the group's coordinator is out of reach; joining again");
        };
        expires = sent + settings.session_timeout;
        match answer {
            Ok(()) => generation.standing.send_modify(|standing| {
                if let Standing::Good(until) = standing {
                    *until = expires;
                }
            }),
            Err(error) if error.code() == Some(RebalanceInProgress) => {
                generation.standing.send_replace(Standing::Revoked);
            }
            Err(error) => return tracing::warn!("{error}; joining again"),
        }
    }
}

async fn watch_partitions<S: Sink>(core: &Core<S>, generation: &Generation<'_>, count: i32) {
    loop {
        sleep(PARTITION_CHECK).await;
        if core
            .cluster
            .current_partition_count(&core.reader.topic)
            .await
            .is_ok_and(|now| now > count)
        {
            generation.standing.send_replace(Standing::Revoked);
        }
    }
}
