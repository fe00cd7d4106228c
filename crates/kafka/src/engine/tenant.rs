//! A tenant's lanes and health, and when its next batch is due.

use std::time::{Duration, Instant};

use cotenant_tenancy::TenantId;

use super::lane::{Appetite, Lane};
use super::policy::Policy;
use super::schedule::Place;
use crate::checkpoint::Hold;
use crate::record::Records;

pub(super) struct Tenant {
    pub id: Option<TenantId>,
    pub policy: Policy,
    /// In order of partition.
    pub lanes: Vec<Lane>,
    /// The next batch starts with the first lane from this partition on.
    pub next_partition: i32,
    pub place: Option<Place>,
    pub touched_in: u64,
    /// Sink time used, divided by weight.
    pub virtual_time: Duration,
    pub usual_time: Option<Duration>,
    pub flights: usize,
    pub stalled_flights: usize,
    pub stopped: bool,
    /// Failures since the last success.
    pub failures: u32,
    /// Set by a failure, until the back-off is over.
    pub retry_at: Option<Instant>,
    pub rate_allows_at: Option<Instant>,
    pub waiting_since: Option<Instant>,
    /// One after a failure, which singles out a bad record, and doubled by each success.
    pub batch_limit: usize,
    /// Halved by a batch that cost everybody a transaction, and doubled by each commit.
    pub batch_ceiling: usize,
    pub delivered: u64,
    pub failed_batches: u64,
}

impl Tenant {
    pub fn new(id: Option<TenantId>, policy: Policy) -> Self {
        Self {
            id,
            policy,
            lanes: Vec::new(),
            next_partition: 0,
            place: None,
            touched_in: 0,
            virtual_time: Duration::ZERO,
            usual_time: None,
            flights: 0,
            stalled_flights: 0,
            stopped: false,
            failures: 0,
            retry_at: None,
            rate_allows_at: None,
            waiting_since: None,
            batch_limit: usize::MAX,
            batch_ceiling: usize::MAX,
            delivered: 0,
            failed_batches: 0,
        }
    }

    pub fn find_lane(&self, partition: i32) -> Result<usize, usize> {
        self.lanes.binary_search_by_key(&partition, |lane| lane.partition)
    }

    pub fn lane_mut(&mut self, partition: i32) -> Option<&mut Lane> {
        self.find_lane(partition).ok().map(|position| &mut self.lanes[position])
    }

    pub fn appetite(&self) -> Appetite {
        if self.policy.paused || self.stopped || self.retry_at.is_some() {
            Appetite::Nothing
        } else if self.failures > 0 {
            let has_probe = self.lanes.iter().any(|lane| !lane.queue.is_empty());
            if has_probe { Appetite::Nothing } else { Appetite::OneRecord }
        } else if self.stalled_flights > 0 {
            Appetite::FairShare
        } else {
            Appetite::Spare
        }
    }

    pub fn hold(&self, lane: &Lane) -> Option<Hold> {
        [
            (self.stopped, Hold::Stopped),
            (self.policy.paused, Hold::Paused),
            (self.failures > 0, Hold::Failing),
            (lane.is_behind(), Hold::CatchingUp),
        ]
        .into_iter()
        .find_map(|(applies, hold)| applies.then_some(hold))
    }

    /// When the next batch may start, if there is one.
    pub fn due_at(&mut self, now: Instant, flushing: bool) -> Option<Instant> {
        self.retry_at.take_if(|at| *at <= now);
        if self.retry_at.is_some() {
            return self.retry_at;
        }
        let concurrency = if self.failures > 0 { 1 } else { self.policy.concurrency.max(1) };
        let idle = self.lanes.iter().filter(|lane| lane.in_flight == 0);
        let (count, bytes) = idle.fold((0, 0), |(count, bytes), lane| {
            (count + lane.queue.len(), bytes + lane.queue.size())
        });
        if count == 0 {
            self.waiting_since = None;
            return None;
        }
        let since = *self.waiting_since.get_or_insert(now);
        if self.policy.paused || self.stopped || self.flights >= concurrency {
            return None;
        }
        let hurried = flushing || self.failures > 0 || self.lanes.iter().any(Lane::is_behind);
        let closes_at = match self.policy.closing {
            Some(at) if count < at.records && bytes < at.bytes && !hurried => since + at.age,
            _ => now,
        };
        Some(self.rate_allows_at.map_or(closes_at, |at| at.max(closes_at)))
    }

    /// Copies the next batch out of the idle lanes. Returns it and the partitions that it is from.
    pub fn take_batch(&mut self, now: Instant, flushing: bool) -> (Records, Vec<i32>) {
        let policy = &self.policy;
        let burst = policy.max_rate.map_or(usize::MAX, |rate| rate as usize / 10);
        let limit = policy.max_records.min(self.batch_limit).min(self.batch_ceiling).min(burst);
        let first = self.find_lane(self.next_partition).unwrap_or_else(|position| position);
        let (before, after) = self.lanes.split_at(first);
        let idle = || after.iter().chain(before).filter(|lane| lane.in_flight == 0);

        let mut records = Records::default();
        let queued: usize = idle().map(|lane| lane.queue.size()).sum();
        records.reserve(queued.min(policy.max_bytes).min(limit.saturating_mul(1024)));
        let mut exhausted = true;
        for record in idle().flat_map(|lane| lane.queue.iter()) {
            let full = records.len() >= limit || records.size() + record.size() > policy.max_bytes;
            if full && !records.is_empty() {
                exhausted = false;
                break;
            }
            records.push(record);
        }
        if let Some(closing) = policy.closing {
            let aged = flushing || self.waiting_since.is_some_and(|at| at + closing.age <= now);
            let closed: usize = closing.cut(&records).iter().sum();
            if closed > 0 && !(aged && exhausted) {
                records.truncate(closed);
            }
            if exhausted {
                self.waiting_since = None;
            }
        }
        if let Some(rate) = policy.max_rate {
            let cost = Duration::from_secs(records.len() as u64) / rate.max(1);
            // Timers fire late: a batch that starts a little late keeps its place in the rhythm.
            let in_rhythm = self.rate_allows_at.filter(|&at| now < at + Duration::from_millis(20));
            self.rate_allows_at = Some(in_rhythm.unwrap_or(now) + cost);
        }

        let (mut left, mut partitions) = (records.len(), Vec::new());
        for position in (first..self.lanes.len()).chain(0..first) {
            let lane = &mut self.lanes[position];
            if left > 0 && lane.in_flight == 0 && !lane.queue.is_empty() {
                lane.in_flight = lane.queue.len().min(left);
                left -= lane.in_flight;
                partitions.push(lane.partition);
            }
        }
        (records, partitions)
    }

    pub fn note_failure(&mut self, now: Instant) {
        let doubled = self.policy.backoff.saturating_mul(1 << self.failures.min(20));
        let wait = doubled.min(self.policy.max_backoff.max(self.policy.backoff));
        self.retry_at = Some(now + wait);
        self.failures = self.failures.saturating_add(1);
        self.failed_batches += 1;
        self.batch_limit = 1;
    }
}
