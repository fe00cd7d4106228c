//! What can be set, for the engine and for each tenant.

use std::time::Duration;

use crate::record::Records;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Lanes share this much. While shares shift they can hold up to twice as much, and a batch
    /// in flight is a copy.
    pub buffer_bytes: usize,
    /// Batches in flight for healthy tenants. Retries get a quarter as many again.
    pub workers: usize,
    /// A delivery gives up its worker after this long, or after four times its tenant's usual
    /// time if that is longer.
    pub stall_after: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { buffer_bytes: 32 << 20, workers: 64, stall_after: Duration::from_millis(250) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// The share of the workers' time, while tenants compete for it.
    pub weight: u32,
    /// Records per second.
    pub max_rate: Option<u32>,
    /// Batches in flight at once. They never share a partition.
    pub concurrency: usize,
    pub max_records: usize,
    /// A single record may be larger.
    pub max_bytes: usize,
    /// With `None`, a record goes as soon as it can.
    pub closing: Option<Closing>,
    /// The wait after a failure, which doubles with each further one.
    pub backoff: Duration,
    pub max_backoff: Duration,
    pub paused: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            weight: 1,
            max_rate: None,
            concurrency: 1,
            max_records: 500,
            max_bytes: 1 << 20,
            closing: None,
            backoff: Duration::from_millis(100),
            max_backoff: Duration::from_secs(10),
            paused: false,
        }
    }
}

/// Holds records back until they reach one of these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Closing {
    pub records: usize,
    pub bytes: usize,
    pub age: Duration,
}

impl Closing {
    /// The lengths of the closed runs that `records` begins with. The rest is still open.
    pub fn cut(&self, records: &Records) -> Vec<usize> {
        let (mut lengths, mut count, mut bytes) = (Vec::new(), 0, 0);
        for record in records.iter() {
            if count > 0 && bytes + record.size() > self.bytes {
                lengths.push(count);
                (count, bytes) = (0, 0);
            }
            (count, bytes) = (count + 1, bytes + record.size());
            if count >= self.records || bytes >= self.bytes {
                lengths.push(count);
                (count, bytes) = (0, 0);
            }
        }
        lengths
    }
}
