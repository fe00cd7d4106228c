//! Checkpoints out and in, and each tenant's state for metrics.

use std::collections::BTreeMap;
use std::time::Instant;

use cotenant_tenancy::TenantId;

use super::lane::{Lane, Memory};
use super::tenant::Tenant;
use super::{Engine, Partition, name_of};
use crate::checkpoint::{Checkpoint, Cursor};

#[derive(Clone, Debug)]
pub struct TenantStatus {
    pub tenant: Option<TenantId>,
    /// One for each partition in which it has a backlog.
    pub cursors: Vec<Cursor>,
    pub delivered: u64,
    pub failed_batches: u64,
}

impl Engine {
    /// Starts over with these partitions. Earlier tickets are void, but tenants keep their health.
    pub fn assign(&mut self, checkpoints: BTreeMap<i32, Checkpoint>, now: Instant) {
        self.schedule.clear();
        self.memory = Memory::new(self.memory.budget);
        self.partitions.clear();
        for (_, tenant) in &mut self.tenants {
            tenant.lanes.clear();
            (tenant.flights, tenant.stalled_flights) = (0, 0);
            (tenant.place, tenant.stopped) = (None, false);
        }
        for (partition, checkpoint) in checkpoints {
            let copies = checkpoint.cursors.iter().filter_map(|cursor| cursor.spill.as_ref());
            let spill_end = copies.map(|copy| copy.at.end).max().unwrap_or(0);
            let state = Partition { head: checkpoint.head, spill_end, ..Partition::default() };
            self.partitions.insert(partition, state);
            for cursor in checkpoint.cursors {
                let index = self.tenant_named(name_of(cursor.tenant.as_ref()));
                let tenant = &mut self.tenants[index];
                tenant.stopped |= cursor.lost.is_some();
                tenant.lanes.push(Lane::restore(partition, cursor));
                self.memory.lanes += 1;
            }
        }
        self.end_pass(self.tenants.iter().map(|(index, _)| index).collect(), now);
    }

    pub fn checkpoints(&mut self) -> BTreeMap<i32, Checkpoint> {
        let indexes: Vec<usize> = self.tenants.iter().map(|(index, _)| index).collect();
        indexes.into_iter().for_each(|index| self.tidy(index));

        let mut checkpoints = BTreeMap::new();
        for (&partition, state) in &self.partitions {
            let (by, only) = (self.source.to_string(), self.only.clone());
            checkpoints
                .insert(partition, Checkpoint { by, only, head: state.head, cursors: vec![] });
        }
        for (_, tenant) in &self.tenants {
            for lane in &tenant.lanes {
                let checkpoint = checkpoints.entry(lane.partition).or_default();
                checkpoint.cursors.push(cursor_of(tenant, lane));
            }
        }
        checkpoints
    }

    /// One past the last offset of the spill topic that a lane has been given.
    pub fn spill_end(&self, partition: i32) -> i64 {
        self.partitions[&partition].spill_end
    }

    /// A transaction has been committed.
    pub fn committed(&mut self) {
        for (_, tenant) in self.tenants.iter_mut().filter(|(_, tenant)| tenant.failures == 0) {
            tenant.batch_ceiling = tenant.batch_ceiling.saturating_mul(2);
        }
    }

    pub fn status(&self) -> Vec<TenantStatus> {
        let status = self.tenants.iter().map(|(_, tenant)| TenantStatus {
            tenant: tenant.id.clone(),
            cursors: tenant.lanes.iter().map(|lane| cursor_of(tenant, lane)).collect(),
            delivered: tenant.delivered,
            failed_batches: tenant.failed_batches,
        });
        status.collect()
    }
}

fn cursor_of(tenant: &Tenant, lane: &Lane) -> Cursor {
    let from = lane.cursor();
    Cursor {
        tenant: tenant.id.clone(),
        from,
        to: lane.end,
        count: if from < lane.end { lane.backlog } else { 0 },
        oldest_ms: lane.oldest_ms,
        hold: tenant.hold(lane),
        spill: lane.spill.as_ref().map(|spill| spill.copy.clone()),
        lost: lane.lost.clone(),
    }
}
