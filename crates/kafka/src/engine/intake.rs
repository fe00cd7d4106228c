//! What the head reader finds.

use std::borrow::Cow;
use std::time::Instant;

use super::lane::Lane;
use super::{Engine, name_of};
use crate::record::Record;
use crate::record::wire::Slice;

/// With this many lanes the head reader has to wait: ids come from records, so they are unbounded.
const MAX_LANES: usize = 200_000;

impl Engine {
    /// The offset that the head reader is to read next.
    pub fn head(&self, partition: i32) -> i64 {
        self.partitions[&partition].head
    }

    /// Takes the slice that follows the head. A tenant with no room for a record falls behind.
    pub fn read_head(&mut self, slice: &Slice, now: Instant) {
        let mut touched = self.begin_pass();
        for record in slice.records.iter() {
            let Some(name) = self.owner_of(record) else { continue };
            let index = self.tenant_named(&name);
            let tenant = &mut self.tenants[index];
            let position = tenant.find_lane(slice.partition).unwrap_or_else(|position| {
                let lane = Lane { partition: slice.partition, ..Lane::default() };
                tenant.lanes.reserve_exact(usize::from(tenant.lanes.is_empty()));
                tenant.lanes.insert(position, lane);
                self.memory.lanes += 1;
                position
            });
            let lane = &mut tenant.lanes[position];
            if record.offset >= lane.end && lane.extend_to(record) {
                let appetite = tenant.appetite();
                tenant.lanes[position].offer(record, &mut self.memory, appetite);
                self.touch(index, &mut touched);
            }
        }
        self.partition_mut(slice.partition).head = slice.offsets.end;
        self.end_pass(touched, now);
    }

    pub fn has_too_many_lanes(&self) -> bool {
        self.memory.lanes >= MAX_LANES
    }

    /// Whether a sink that is keeping up has enough to do. Reading on would put its tenants
    /// behind, and their records would be read twice.
    pub fn is_congested(&self) -> bool {
        self.schedule.is_working() && self.has_full_load()
    }

    /// Whether the lanes hold enough for a shared sink's batches to be as large as they get.
    pub fn has_full_load(&self) -> bool {
        self.memory.bytes > self.memory.budget / 4
    }

    /// The name of the record's lane, or `None` if the record is to be skipped.
    pub(super) fn owner_of<'a>(&self, record: Record<'a>) -> Option<Cow<'a, [u8]>> {
        let name = self.source.tenant_of(record).unwrap_or_default();
        self.only.as_ref().is_none_or(|only| *name == *name_of(Some(only))).then_some(name)
    }

    pub(super) fn partition_mut(&mut self, partition: i32) -> &mut super::Partition {
        self.partitions.get_mut(&partition).expect("only assigned partitions are read")
    }

    pub(super) fn begin_pass(&mut self) -> Vec<usize> {
        self.pass += 1;
        Vec::new()
    }

    pub(super) fn touch(&mut self, index: usize, touched: &mut Vec<usize>) {
        if std::mem::replace(&mut self.tenants[index].touched_in, self.pass) != self.pass {
            touched.push(index);
        }
    }

    pub(super) fn end_pass(&mut self, touched: Vec<usize>, now: Instant) {
        for index in touched {
            self.schedule.place(index, &mut self.tenants[index], now);
            self.tidy(index);
        }
    }
}
