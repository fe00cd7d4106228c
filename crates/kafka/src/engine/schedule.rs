//! Whose batch goes next.
//!
//! The tenant that has used the least sink time for its weight goes first. Retries have workers
//! of their own, and a delivery that hangs gives its worker up, so neither delays the healthy.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_tenancy::TenantId;
use slab::Slab;

use super::tenant::Tenant;
use super::{Engine, Limits};
use crate::record::Records;

/// How many deliveries may hang without a worker, by pool. Each holds a connection or a process.
const MAX_STALLED: [usize; 2] = [768, 512];
const HEALTHY: usize = 0;
const RETRYING: usize = 1;

/// Records of one tenant, in offset order within each partition.
#[derive(Clone, Debug)]
pub struct Batch {
    /// `None` for records that have no valid tenant id.
    pub tenant: Option<TenantId>,
    pub records: Arc<Records>,
    /// 1, plus the failed deliveries of the first record.
    pub attempt: u32,
}

/// Stands for a batch in flight.
#[derive(Debug)]
pub struct Ticket(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Delivered,
    Failed,
    /// Failed after some records may have been written, so that a transaction has to be aborted.
    Spoiled,
}

#[derive(Clone, Copy)]
pub(super) enum Place {
    Ready { pool: usize, virtual_time: Duration },
    Waiting(Instant),
}

impl Place {
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Waiting(_))
    }
}

struct Flight {
    tenant: usize,
    partitions: Vec<i32>,
    records: usize,
    pool: usize,
    started: Instant,
    stalls_at: Instant,
}

#[derive(Default)]
pub(super) struct Schedule {
    limits: Limits,
    ready: [BTreeSet<(Duration, usize)>; 2],
    waiting: BTreeSet<(Instant, usize)>,
    flights: Slab<Flight>,
    /// The flights that hold a worker, by the time at which they stall.
    working: [BTreeSet<(Instant, usize)>; 2],
    virtual_time: Duration,
    usual_time: Duration,
    flushing: bool,
}

impl Schedule {
    pub fn new(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    pub fn clear(&mut self) {
        *self = Self { virtual_time: self.virtual_time, ..Self::new(self.limits) };
    }

    pub fn is_working(&self) -> bool {
        !self.working[HEALTHY].is_empty() || !self.ready[HEALTHY].is_empty()
    }

    pub fn withdraw(&mut self, index: usize, tenant: &mut Tenant) {
        match tenant.place.take() {
            Some(Place::Ready { pool, virtual_time }) => {
                self.ready[pool].remove(&(virtual_time, index))
            }
            Some(Place::Waiting(until)) => self.waiting.remove(&(until, index)),
            None => false,
        };
    }

    pub fn place(&mut self, index: usize, tenant: &mut Tenant, now: Instant) {
        // A tenant earns no credit while it is idle, and loses none while it waits for a worker.
        if !matches!(tenant.place, Some(Place::Ready { .. })) {
            tenant.virtual_time = tenant.virtual_time.max(self.virtual_time);
        }
        self.withdraw(index, tenant);
        tenant.place = tenant.due_at(now, self.flushing).map(|due| {
            if due > now {
                self.waiting.insert((due, index));
                return Place::Waiting(due);
            }
            let pool = if tenant.failures > 0 { RETRYING } else { HEALTHY };
            self.ready[pool].insert((tenant.virtual_time, index));
            Place::Ready { pool, virtual_time: tenant.virtual_time }
        });
    }

    fn has_worker(&self, pool: usize) -> bool {
        let workers = if pool == HEALTHY { self.limits.workers } else { self.limits.workers / 4 };
        self.working[pool].len() < workers.max(1)
    }

    fn next_stall(&self, pool: usize) -> Option<(Instant, usize)> {
        let stalled = self.flights.len() - self.working.iter().map(BTreeSet::len).sum::<usize>();
        self.working[pool].first().copied().filter(|_| stalled < MAX_STALLED[pool])
    }
}

impl Engine {
    /// Acts on the timers that have run out. Returns when the next one does.
    pub fn advance(&mut self, now: Instant) -> Option<Instant> {
        while let Some(&(_, index)) = self.schedule.waiting.first().filter(|(at, _)| *at <= now) {
            self.schedule.place(index, &mut self.tenants[index], now);
        }
        for pool in [HEALTHY, RETRYING] {
            while let Some((_, key)) = self.schedule.next_stall(pool).filter(|(at, _)| *at <= now) {
                self.schedule.working[pool].pop_first();
                let index = self.schedule.flights[key].tenant;
                self.tenants[index].stalled_flights += 1;
                self.shrink(index, |_| None);
                self.schedule.place(index, &mut self.tenants[index], now);
            }
        }
        let timers = [HEALTHY, RETRYING].map(|pool| self.schedule.next_stall(pool));
        timers
            .into_iter()
            .flatten()
            .chain(self.schedule.waiting.first().copied())
            .min()
            .map(|(at, _)| at)
    }

    /// The next batch to deliver, if one is due and a worker is free.
    pub fn next_batch(&mut self, now: Instant) -> Option<(Ticket, Batch)> {
        let schedule = &mut self.schedule;
        let (pool, &(virtual_time, index)) = [HEALTHY, RETRYING]
            .into_iter()
            .filter(|&pool| schedule.has_worker(pool))
            .find_map(|pool| Some((pool, schedule.ready[pool].first()?)))?;
        schedule.virtual_time = schedule.virtual_time.max(virtual_time);

        let tenant = &mut self.tenants[index];
        let (records, partitions) = tenant.take_batch(now, schedule.flushing);
        let attempt = tenant.lane_mut(partitions[0]).map_or(0, |lane| lane.failures) + 1;
        let usual = tenant.usual_time.unwrap_or(schedule.usual_time);
        let stalls_at = now + schedule.limits.stall_after.max(usual * 4);
        let flight = Flight {
            tenant: index,
            partitions,
            records: records.len(),
            pool,
            started: now,
            stalls_at,
        };
        let key = schedule.flights.insert(flight);
        schedule.working[pool].insert((stalls_at, key));
        tenant.flights += 1;
        schedule.place(index, tenant, now);
        Some((Ticket(key), Batch { tenant: tenant.id.clone(), records: records.into(), attempt }))
    }

    /// Ends a flight. Returns how often in a row the tenant had failed before.
    pub fn settle(&mut self, Ticket(key): Ticket, outcome: Outcome, now: Instant) -> u32 {
        let flight = self.schedule.flights.remove(key);
        let tenant = &mut self.tenants[flight.tenant];
        let earlier_failures = tenant.failures;
        tenant.flights -= 1;
        if !self.schedule.working[flight.pool].remove(&(flight.stalls_at, key)) {
            tenant.stalled_flights -= 1;
        }
        self.schedule.withdraw(flight.tenant, tenant);
        tenant.virtual_time +=
            (now.min(flight.stalls_at) - flight.started) / tenant.policy.weight.max(1);

        let first = flight.partitions[0];
        for &partition in &flight.partitions {
            let lane = tenant.lane_mut(partition).expect("a lane outlives its flight");
            if outcome == Outcome::Delivered {
                lane.acknowledge(&mut self.memory);
            } else {
                lane.in_flight = 0;
                lane.failures = lane.failures.saturating_add((partition == first).into());
            }
        }
        if outcome == Outcome::Delivered {
            let took = now - flight.started;
            tenant.usual_time =
                Some(tenant.usual_time.map_or(took, |usual| (usual * 3 + took) / 4));
            self.schedule.usual_time =
                (self.schedule.usual_time * 63 + took.min(flight.stalls_at - flight.started)) / 64;
            (tenant.failures, tenant.retry_at) = (0, None);
            tenant.batch_limit = tenant.batch_limit.saturating_mul(2);
            tenant.next_partition = flight.partitions[flight.partitions.len() - 1] + 1;
            tenant.delivered += flight.records as u64;
        } else {
            tenant.note_failure(now);
            tenant.next_partition = first;
            if outcome == Outcome::Spoiled {
                tenant.batch_ceiling = (flight.records / 2).max(1);
            }
            // Only the record to retry stays, so that a stuck tenant costs no memory and no scans.
            let share = self.memory.share();
            self.shrink(flight.tenant, |lane| {
                let probe = lane.queue.first().filter(|_| lane.partition == first);
                Some(probe.map_or(0, |record| record.size().min(share)))
            });
        }
        self.end_pass(vec![flight.tenant], now);
        earlier_failures
    }

    /// Closes batches without waiting for them to fill, from now on.
    pub fn flush(&mut self, now: Instant) {
        if !std::mem::replace(&mut self.schedule.flushing, true) {
            self.end_pass(self.tenants.iter().map(|(index, _)| index).collect(), now);
        }
    }

    /// Asks for every tenant's policy again, and retries the failing ones at once.
    pub fn reload(&mut self, now: Instant) {
        for (index, tenant) in &mut self.tenants {
            tenant.policy = (self.policies)(tenant.id.as_ref());
            (tenant.retry_at, tenant.rate_allows_at) = (None, None);
            self.schedule.place(index, tenant, now);
        }
    }

    /// Whether a flight is worth waiting for, as it is not a retry.
    pub fn has_healthy_flight(&self) -> bool {
        self.schedule.flights.iter().any(|(_, flight)| flight.pool == HEALTHY)
    }

    /// Whether there are batches that wait for a worker.
    pub fn is_saturated(&self) -> bool {
        !self.schedule.ready[HEALTHY].is_empty() && !self.schedule.has_worker(HEALTHY)
    }

    /// Shrinks each of the tenant's lanes to the bytes given, or to its fair share.
    fn shrink(&mut self, index: usize, bytes: impl Fn(&super::lane::Lane) -> Option<usize>) {
        let share = self.memory.share();
        for lane in &mut self.tenants[index].lanes {
            let log_start = self.partitions[&lane.partition].log_start;
            lane.shrink(bytes(lane).unwrap_or(share), log_start, &mut self.memory);
        }
    }
}
