//! The four patterns, each a [`Sink`](crate::Sink).

mod batch;
mod dispatch;
mod http;
mod process;
mod route;
mod tail;

pub use batch::{Batcher, Order};
pub use dispatch::{Call, Dispatch, Handler, HandlerError, Handling};
pub use http::{HttpClient, HttpHandler};
pub use process::ProcessHandler;
pub use route::{CreateTopics, Destination, Route};
pub use tail::Tail;

use std::sync::Arc;

use crate::client::partition_of;
use crate::engine::Policy;
use crate::record::Records;

/// For sinks that write to Kafka, where a batch costs little more than its bytes.
fn large_batches(paused: bool) -> Policy {
    Policy {
        concurrency: 2,
        max_records: usize::MAX,
        max_bytes: 2 << 20,
        paused,
        ..Policy::default()
    }
}

/// Sorts records by the partition that Java's producer would choose. A record without a key
/// follows its source partition, which keeps the order of those too.
fn by_key(records: &Arc<Records>, partitions: i32) -> Vec<(i32, Arc<Records>)> {
    if partitions == 1 {
        return vec![(0, records.clone())];
    }
    let mut lists = std::collections::BTreeMap::<i32, Records>::new();
    for record in records.iter() {
        let keyed = record.key().map(|key| partition_of(key, partitions));
        lists.entry(keyed.unwrap_or(record.partition % partitions)).or_default().push(record);
    }
    lists.into_iter().map(|(partition, list)| (partition, list.into())).collect()
}
