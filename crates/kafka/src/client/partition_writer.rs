//! Writes to one partition, in order, and finds the record that a broker objects to.

use std::collections::VecDeque;
use std::sync::Arc;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::TopicName;
use tokio::sync::{mpsc, oneshot};

use super::producer::{Links, WriteError};
use super::{Backoff, topic_name};
use crate::record::wire::{self, Stamp};
use crate::record::{Compression, Records};

/// Just under a broker's default `message.max.bytes`.
const BATCH_BYTES: usize = 1_000_000;

const BAD_RECORD: [ResponseError; 5] =
    [MessageTooLarge, RecordListTooLarge, InvalidRecord, InvalidTimestamp, CorruptMessage];
/// Nothing was written, and trying at once would change nothing. The caller backs off instead.
const BAD_PARTITION: [ResponseError; 5] = [
    TopicAuthorizationFailed,
    InvalidTopicException,
    NotEnoughReplicas,
    UnsupportedCompressionType,
    UnsupportedForMessageFormat,
];
const FORGOTTEN_SEQUENCE: [ResponseError; 3] =
    [OutOfOrderSequenceNumber, UnknownProducerId, InvalidProducerEpoch];

/// The records of one call.
pub(super) struct Piece {
    pub records: Arc<Records>,
    pub started: bool,
    pub done: oneshot::Sender<Result<i64, WriteError>>,
}

pub(super) struct PartitionWriter {
    links: Arc<Links>,
    topic: TopicName,
    partition: i32,
    codec: Compression,
    queue: VecDeque<Piece>,
    batch_bytes: usize,
    stamp: Option<Stamp>,
    /// A batch with the present sequence number may or may not have been written.
    sequence_in_doubt: bool,
    /// The last transaction that the partition was added to.
    transaction: Option<u64>,
}

impl PartitionWriter {
    pub fn new(links: Arc<Links>, topic: &str, partition: i32, codec: Compression) -> Self {
        Self {
            links,
            topic: topic_name(topic),
            partition,
            codec,
            queue: VecDeque::new(),
            batch_bytes: BATCH_BYTES,
            stamp: None,
            sequence_in_doubt: false,
            transaction: None,
        }
    }

    pub async fn run(mut self, mut pieces: mpsc::UnboundedReceiver<Piece>) {
        while let Some(piece) = pieces.recv().await {
            self.queue.push_back(piece);
            while !self.queue.is_empty() {
                self.queue.extend(std::iter::from_fn(|| pieces.try_recv().ok()));
                Box::pin(self.write_front()).await;
            }
        }
    }

    async fn write_front(&mut self) {
        let (count, size) = self.measure_front();
        let written = if count == 0 { Ok(-1) } else { self.write(count, size).await };
        let failure = match written {
            Ok(base_offset) => return self.finish(count, base_offset),
            Err(failure) => failure,
        };
        let bad_record = is_one_of(&failure.error, &BAD_RECORD) && !failure.maybe_written;
        if bad_record && count > 1 {
            self.batch_bytes = size / 2;
            return;
        }
        self.batch_bytes = BATCH_BYTES;
        for piece in self.queue.drain(..if bad_record { 1 } else { self.queue.len() }) {
            let maybe_written = failure.maybe_written || piece.started;
            let _ = piece.done.send(Err(WriteError { maybe_written, ..failure.clone() }));
        }
    }

    /// The count and size of the records that make the next batch.
    fn measure_front(&self) -> (usize, usize) {
        let (mut count, mut size) = (0, 0);
        for Piece { records, .. } in &self.queue {
            if records.is_empty() {
                break;
            }
            if size + records.size() <= self.batch_bytes {
                (count, size) = (count + records.len(), size + records.size());
                continue;
            }
            for record in records.iter() {
                if count > 0 && size + record.size() > self.batch_bytes {
                    return (count, size);
                }
                (count, size) = (count + 1, size + record.size());
            }
        }
        (count, size)
    }

    fn finish(&mut self, mut count: usize, mut offset: i64) {
        self.batch_bytes = (self.batch_bytes + self.batch_bytes / 16).min(BATCH_BYTES);
        while let Some(piece) = self.queue.pop_front_if(|piece| piece.records.len() <= count) {
            count -= piece.records.len();
            offset += piece.records.len() as i64;
            let _ = piece.done.send(Ok(offset));
        }
        if let Some(piece) = self.queue.front_mut().filter(|_| count > 0) {
            Arc::make_mut(&mut piece.records).drop_front(count);
            piece.started = true;
        }
    }

    /// Writes the first records as one batch, which keeps its sequence number through retries.
    async fn write(&mut self, count: usize, size: usize) -> Result<i64, WriteError> {
        let links = self.links.clone();
        let mut backoff = Backoff::new(links.cluster.settings().patience);
        let mut maybe_written = false;
        let error = loop {
            let (leader, mut stamp) = match self.prepare().await {
                Ok(prepared) => prepared,
                Err(error) => {
                    let unreachable =
                        error.is_missing_topic() || error.code() == Some(LeaderNotAvailable);
                    let worth_waiting = error.is_transient() && (maybe_written || !unreachable);
                    if worth_waiting && backoff.wait().await {
                        continue;
                    }
                    break error;
                }
            };
            let records = self.queue.iter().flat_map(|piece| piece.records.iter()).take(count);
            let batch = wire::encode(records, size, stamp, self.codec);
            let error = match links.send(leader, self.topic.clone(), self.partition, batch).await {
                Ok(base_offset) => {
                    stamp.sequence = stamp.sequence.wrapping_add(count as i32) & i32::MAX;
                    self.stamp = Some(stamp);
                    return Ok(base_offset);
                }
                Err(error) => error,
            };
            if is_one_of(&error, &BAD_RECORD) || is_one_of(&error, &BAD_PARTITION) {
                break error;
            }
            links.cluster.forget(&self.topic);
            maybe_written |= !error.is_missing_topic();
            let start_over = is_one_of(&error, &FORGOTTEN_SEQUENCE) && links.transaction.is_none();
            self.sequence_in_doubt |= start_over;
            if !((start_over || error.is_transient()) && backoff.wait().await) {
                break error;
            }
        };
        self.sequence_in_doubt |= maybe_written && links.transaction.is_none();
        Err(WriteError { error, maybe_written })
    }

    async fn prepare(&mut self) -> crate::Result<(super::Address, Stamp)> {
        let leader = self.links.cluster.leader(&self.topic, self.partition).await?;
        let mut stamp = match self.stamp {
            Some(stamp) => stamp,
            None => self.links.stamp().await?,
        };
        if self.sequence_in_doubt {
            // Brokers keep the epoch by partition. A new one also shuts out the batch in doubt.
            stamp = match stamp.epoch.checked_add(1) {
                Some(epoch) => Stamp { epoch, sequence: 0, ..stamp },
                None => self.links.new_stamp().await?,
            };
        }
        (self.stamp, self.sequence_in_doubt) = (Some(stamp), false);
        if let Some(transaction) = &self.links.transaction
            && self.transaction != Some(transaction.number())
        {
            transaction.add(&self.topic, self.partition).await?;
            self.transaction = Some(transaction.number());
        }
        Ok((leader, stamp))
    }
}

fn is_one_of(error: &crate::Error, codes: &[ResponseError]) -> bool {
    error.code().is_some_and(|code| codes.contains(&code))
}
