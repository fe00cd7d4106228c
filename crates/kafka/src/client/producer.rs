//! An idempotent producer.
//!
//! Each partition has a writer with one batch in flight, which keeps its order. Each broker has a
//! link, which puts the batches of all its partitions into one request.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest, TopicName};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, mpsc, oneshot};
use tokio::task::JoinSet;

use super::partition_writer::{PartitionWriter, Piece};
use super::transaction::Transaction;
use super::{Address, Cluster, millis};
use crate::error::check;
use crate::record::wire::Stamp;
use crate::record::{Compression, Records};
use crate::{Error, Result};

const REQUEST_BYTES: usize = 2 << 20;
/// How long a broker waits for replicas.
const REPLICATION_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{error}")]
pub struct WriteError {
    pub error: Error,
    /// False only if none of the records can have been written.
    pub maybe_written: bool,
}

impl From<Error> for WriteError {
    fn from(error: Error) -> Self {
        Self { error, maybe_written: false }
    }
}

/// Dropping it abandons the writes that are under way.
pub struct Producer {
    pub(super) shared: Arc<Links>,
    writers: Mutex<HashMap<String, HashMap<i32, mpsc::UnboundedSender<Piece>>>>,
}

pub(super) struct Links {
    pub cluster: Cluster,
    pub transaction: Option<Transaction>,
    stamp: OnceCell<Stamp>,
    by_broker: Mutex<HashMap<Address, mpsc::UnboundedSender<Parcel>>>,
    tasks: Mutex<JoinSet<()>>,
}

/// One batch on its way to a broker.
struct Parcel {
    topic: TopicName,
    partition: i32,
    batch: Bytes,
    base_offset: oneshot::Sender<Result<i64>>,
}

impl Producer {
    pub fn new(cluster: &Cluster) -> Self {
        Self::with(cluster, None)
    }

    pub(super) fn with(cluster: &Cluster, transaction: Option<Transaction>) -> Self {
        let stamp = OnceCell::new_with(transaction.as_ref().map(|transaction| transaction.stamp));
        let (by_broker, tasks) = Default::default();
        let links = Links { cluster: cluster.clone(), transaction, stamp, by_broker, tasks };
        Self { shared: links.into(), writers: Mutex::default() }
    }

    /// Queues the records at once, behind the partition's earlier ones. Resolves, when all
    /// in-sync replicas have them, to the offset after the last.
    pub fn write<R: Into<Arc<Records>>>(
        &self,
        topic: &str,
        partition: i32,
        records: R,
    ) -> impl Future<Output = Result<i64, WriteError>> + use<R> {
        self.write_as(self.shared.cluster.settings().compression, topic, partition, records.into())
    }

    /// A partition keeps the codec that it was first written with.
    pub(crate) fn write_as(
        &self,
        codec: Compression,
        topic: &str,
        partition: i32,
        records: Arc<Records>,
    ) -> impl Future<Output = Result<i64, WriteError>> + use<> {
        let (done, result) = oneshot::channel();
        let mut writers = self.writers.lock();
        let of_topic = match writers.get_mut(topic) {
            Some(of_topic) => of_topic,
            None => writers.entry(topic.into()).or_default(),
        };
        let writer = of_topic.entry(partition).or_insert_with(|| {
            let (sender, pieces) = mpsc::unbounded_channel();
            let writer = PartitionWriter::new(self.shared.clone(), topic, partition, codec);
            self.shared.tasks.lock().spawn(writer.run(pieces));
            sender
        });
        // A failed send drops `done`, which is reported below.
        let _ = writer.send(Piece { records, started: false, done });
        async {
            result
                .await
                .unwrap_or_else(|_| Err(WriteError { error: dropped(), maybe_written: true }))
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.shared.tasks.lock().abort_all();
    }
}

impl Links {
    pub async fn stamp(&self) -> Result<Stamp> {
        self.stamp.get_or_try_init(|| self.new_stamp()).await.copied()
    }

    pub async fn new_stamp(&self) -> Result<Stamp> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let response = self.cluster.call_any(&request).await?;
        check(response.error_code, None, || "get a producer id".into())?;
        Ok(Stamp {
            producer_id: response.producer_id.0,
            epoch: response.producer_epoch,
            ..Stamp::default()
        })
    }

    /// One attempt to write a batch. Returns the offset of its first record.
    pub async fn send(
        &self,
        leader: Address,
        topic: TopicName,
        partition: i32,
        batch: Bytes,
    ) -> Result<i64> {
        let (base_offset, result) = oneshot::channel();
        let parcel = Parcel { topic, partition, batch, base_offset };
        let _ = (self.by_broker.lock().entry(leader))
            .or_insert_with_key(|leader| {
                let (sender, parcels) = mpsc::unbounded_channel();
                let id = self.transaction.as_ref().map(Transaction::id);
                let request = ProduceRequest::default()
                    .with_transactional_id(id)
                    .with_acks(-1)
                    .with_timeout_ms(millis(REPLICATION_TIMEOUT));
                self.tasks.lock().spawn(link(
                    self.cluster.clone(),
                    leader.clone(),
                    request,
                    parcels,
                ));
                sender
            })
            .send(parcel);
        result.await.unwrap_or_else(|_| Err(dropped()))
    }
}

async fn link(
    cluster: Cluster,
    leader: Address,
    mut request: ProduceRequest,
    mut parcels: mpsc::UnboundedReceiver<Parcel>,
) {
    while let Some(first) = parcels.recv().await {
        // Lets the writers that are about to run add their batches.
        tokio::task::yield_now().await;
        let (mut bytes, mut next) = (0, Some(first));
        let mut by_topic: HashMap<TopicName, Vec<Parcel>> = HashMap::new();
        while let Some(parcel) = next {
            bytes += parcel.batch.len();
            by_topic.entry(parcel.topic.clone()).or_default().push(parcel);
            next = if bytes < REQUEST_BYTES { parcels.try_recv().ok() } else { None };
        }
        request.topic_data.extend(by_topic.iter().map(|(topic, parcels)| {
            let batches = parcels.iter().map(|parcel| {
                PartitionProduceData::default()
                    .with_index(parcel.partition)
                    .with_records(Some(parcel.batch.clone()))
            });
            TopicProduceData::default()
                .with_name(topic.clone())
                .with_partition_data(batches.collect())
        }));
        let response = cluster.call(&leader, &request).await;
        request.topic_data.clear();

        for topic in response.iter().flat_map(|response| &response.responses) {
            let Some(parcels) = by_topic.get_mut(&topic.name) else { continue };
            for answer in &topic.partition_responses {
                let Some(position) = parcels.iter().position(|p| p.partition == answer.index)
                else {
                    continue;
                };
                let action =
                    || format!("write to {}, partition {}", topic.name.as_str(), answer.index);
                let result = check(answer.error_code, answer.error_message.as_ref(), action);
                let _ = parcels
                    .swap_remove(position)
                    .base_offset
                    .send(result.map(|()| answer.base_offset));
            }
        }
        for parcel in by_topic.into_values().flatten() {
            let error = response.as_ref().err().cloned();
            let _ =
                parcel.base_offset.send(Err(error.unwrap_or_else(|| Error::unanswered("write"))));
        }
    }
}

fn dropped() -> Error {
    Error::Settings("the producer was dropped during a write".into())
}

/// The partition that Java's default partitioner gives a key: its MurmurHash2, made positive.
pub fn partition_of(key: &[u8], partitions: i32) -> i32 {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) as i32 % partitions
}
