//! Makes the catch-up scans that the engine asks for, a few at a time.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::ResponseError;
use tokio::task::yield_now;
use tokio::time::sleep;

use super::session::Session;
use super::{Complaint, Sink, guard};
use crate::client::Position;
use crate::engine::{Log, Scan};
use crate::record::{Records, Slice};
use crate::{Error, Result};

const AT_ONCE: usize = 2;
/// Looking for a scan visits every lane, so it is not done for each delivery.
const LOOK_AGAIN: Duration = Duration::from_millis(2);
const RETRY: Duration = Duration::from_millis(200);

pub(super) async fn run<S: Sink>(session: &Session<S>) -> Result<Infallible> {
    let engine = &session.core.engine;
    let mut scans = FuturesUnordered::new();
    let mut complaint = Complaint::default();
    loop {
        let looked = Instant::now();
        while scans.len() < AT_ONCE
            && let Some(scan) = { engine.lock().next_scan() }
        {
            scans.push(paced(session, scan));
        }
        let pause = LOOK_AGAIN.max(looked.elapsed() * 50).min(RETRY);
        let hungry = async {
            sleep(pause).await;
            session.hunger.notified().await;
        };
        tokio::select! {
            Some(result) = scans.next() => match result {
                Err(error) if error.is_transient() => complaint.make(error),
                result => result?,
            },
            () = hungry => {}
        }
    }
}

async fn paced<S: Sink>(session: &Session<S>, scan: Scan) -> Result<()> {
    let engine = &session.core.engine;
    let started = Instant::now();
    let found = read(session, scan).await;
    if !matches!(found, Ok(true)) {
        sleep(RETRY).await;
    } else if engine.lock().is_saturated() {
        // Lanes that drain meanwhile share the next scan.
        sleep((started.elapsed() * 3).min(RETRY)).await;
    }
    engine.lock().end_scan(scan);
    found.map(drop)
}

/// Returns whether the scan got anywhere.
async fn read<S: Sink>(session: &Session<S>, scan: Scan) -> Result<bool> {
    let (core, Scan { log, partition, from }) = (&session.core, scan);
    let topic = match log {
        Log::Source => &core.reader.topic,
        Log::Spill => &core.reader.side_topics.spill,
    };
    let fetched = match core.cluster.fetch(topic, partition, from).await {
        Err(error) if error.code() == Some(ResponseError::OffsetOutOfRange) => {
            let start = core.cluster.offset(topic, partition, Position::Start).await?;
            if log == Log::Source {
                core.engine.lock().set_log_start(partition, start);
                return Ok(start > from);
            }
            // Past the end, the topic is not the one that was written to.
            let offsets = from..if start > from { start } else { i64::MAX };
            return feed(session, log, &Slice { partition, offsets, records: Records::default() });
        }
        fetched => fetched?,
    };
    let mut progressed = false;
    for slice in fetched {
        progressed = feed(session, log, &slice?)?;
        yield_now().await;
    }
    Ok(progressed)
}

fn feed<S: Sink>(session: &Session<S>, log: Log, slice: &Slice) -> Result<bool> {
    let core = &session.core;
    let mut engine = core.engine.lock();
    match log {
        Log::Source => engine.read_again(slice, Instant::now()),
        Log::Spill => {
            let spill = &core.reader.side_topics.spill;
            (engine.read_spill(slice, Instant::now()))
                .map_err(|error| Error::Data(format!("cannot read {spill}: {error}")))?;
            guard::report(&core.reader.topic, engine.expire_spill(slice.partition));
        }
    }
    core.work.notify_one();
    Ok(true)
}
