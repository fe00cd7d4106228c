//! Copying backlogs out of retention's way, and noticing when that came too late.

use std::collections::BTreeMap;
use std::ops::Range;

use cotenant_tenancy::TenantId;

use super::lane::{Lane, Spill};
use super::tenant::Tenant;
use super::{Closing, Engine, name_of};
use crate::checkpoint::Spilled;
use crate::record::wire::Slice;
use crate::record::{Content, Envelope, Header, Malformed, Record, Records, now_ms};

const CHUNK_BYTES: usize = 256 << 10;
const FROM_HEADER: &str = "cotenant-from";
const TO_HEADER: &str = "cotenant-to";

/// All of a tenant's records in a range of source offsets. That stays true whoever wrote it and
/// however often, so a repeated or stale chunk does no harm.
#[derive(Clone, Debug, PartialEq)]
pub struct Chunk {
    pub tenant: Option<TenantId>,
    pub offsets: Range<i64>,
    pub records: Records,
}

/// Offsets that were deleted while they may have held undelivered records of a tenant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    pub tenant: Option<TenantId>,
    pub partition: i32,
    pub offsets: Range<i64>,
}

impl Chunk {
    /// Appends the chunk as records of the spill topic, each of a size that a broker takes.
    pub fn encode(&self, out: &mut Records) {
        let cuts = Closing { records: usize::MAX, bytes: CHUNK_BYTES, age: Default::default() };
        let (mut rest, mut from) = (self.records.iter().peekable(), self.offsets.start);
        let mut lengths = cuts.cut(&self.records).into_iter();
        while rest.peek().is_some() {
            let records = rest.by_ref().take(lengths.next().unwrap_or(usize::MAX)).collect();
            let to = rest.peek().map_or(self.offsets.end, |record| record.offset);
            let value = Envelope { tenant: self.tenant.clone(), records }.encode();
            let bounds = [from.to_string(), to.to_string()];
            let headers =
                &[Header::new(FROM_HEADER, &bounds[0]), Header::new(TO_HEADER, &bounds[1])];
            let key = Some(name_of(self.tenant.as_ref()));
            out.push_new(now_ms(), Content { key, value: Some(&value), headers });
            from = to;
        }
    }

    pub fn decode(stored: Record<'_>) -> Result<Self, Malformed> {
        let bound = |name: &str| {
            let header = stored.headers().find(|header| header.name == name.as_bytes());
            let text = header.and_then(|header| str::from_utf8(header.value?).ok());
            text.and_then(|text| text.parse().ok()).ok_or(Malformed("a spilled chunk has no range"))
        };
        let Envelope { tenant, records } = Envelope::decode(stored.value().unwrap_or_default())?;
        Ok(Self { tenant, offsets: bound(FROM_HEADER)?..bound(TO_HEADER)?, records })
    }
}

impl Lane {
    /// The offset that the lane's next chunk starts at.
    fn chunk_start(&self) -> i64 {
        self.spill.as_ref().map_or(self.cursor(), |spill| spill.copy.through)
    }

    /// Where the source has to be read to copy more, once all that is in memory has a copy.
    fn copy_from_source(&self) -> Option<i64> {
        self.uncopied_from().filter(|&from| from >= self.next)
    }

    fn skip_source_to(&mut self, offset: i64) {
        if let Some(spill) = &mut self.spill {
            spill.copy.resume = offset.min(self.end);
            self.skip_to(self.next);
        } else {
            self.skip_to(offset);
        }
    }
}

impl Tenant {
    /// The lane's next chunk. If there is nothing to copy below `to`, the lane only notes that.
    fn chunk(&mut self, partition: i32, to: i64, records: Records) -> Option<Chunk> {
        let lane = self.lane_mut(partition)?;
        if records.is_empty() {
            lane.skip_source_to(to);
            return None;
        }
        Some(Chunk { offsets: lane.chunk_start()..to, tenant: self.id.clone(), records })
    }
}

impl Engine {
    fn lanes_in(&self, partition: i32) -> impl Iterator<Item = &Lane> {
        self.tenants
            .iter()
            .filter_map(move |(_, tenant)| Some(&tenant.lanes[tenant.find_lane(partition).ok()?]))
    }

    /// The lowest offset that some tenant needs and that has no copy.
    pub fn lowest_uncopied(&self, partition: i32) -> Option<i64> {
        self.lanes_in(partition).filter_map(Lane::uncopied_from).min()
    }

    /// Chunks of what is in memory, for the lanes that need a record below `danger`.
    pub fn copy_queues(&mut self, partition: i32, danger: i64) -> Vec<Chunk> {
        let chunks = self.tenants.iter_mut().filter_map(|(_, tenant)| {
            let lane = tenant.lane_mut(partition)?;
            let from = lane.uncopied_from().filter(|&from| from < danger.min(lane.next))?;
            let records = lane.queue.iter().filter(|record| record.offset >= from).collect();
            let to = lane.next;
            tenant.chunk(partition, to, records)
        });
        chunks.collect()
    }

    /// Where to read the source for [`Self::copy_slice`].
    pub fn next_copy(&self, partition: i32, danger: i64) -> Option<i64> {
        let offsets = self.lanes_in(partition).filter_map(Lane::copy_from_source);
        offsets.min().filter(|&from| from < danger)
    }

    /// Chunks of this slice, for the lanes that need a record in it below `danger`.
    pub fn copy_slice(&mut self, slice: &Slice, danger: i64) -> Vec<Chunk> {
        let starts = slice.offsets.start..slice.offsets.end.min(danger);
        let mut copies: BTreeMap<usize, (Range<i64>, Records)> = BTreeMap::new();
        for (index, tenant) in &mut self.tenants {
            if let Some(lane) = tenant.lane_mut(slice.partition)
                && let Some(from) = lane.copy_from_source().filter(|from| starts.contains(from))
            {
                copies.insert(index, (from..lane.end.min(slice.offsets.end), Records::default()));
            }
        }
        for record in slice.records.iter() {
            let index = self.owner_of(record).and_then(|name| self.by_name.get(&*name));
            if let Some((offsets, records)) = index.and_then(|index| copies.get_mut(index))
                && offsets.contains(&record.offset)
            {
                records.push(record);
            }
        }
        let chunks = copies.into_iter().filter_map(|(index, (offsets, records))| {
            self.tenants[index].chunk(slice.partition, offsets.end, records)
        });
        chunks.collect()
    }

    /// The chunks are stored, somewhere in these offsets of the spill topic's partition.
    pub fn spilled(&mut self, partition: i32, chunks: &[Chunk], at: Range<i64>) {
        self.partition_mut(partition).spill_end = at.end;
        for chunk in chunks {
            let index = self.by_name.get(name_of(chunk.tenant.as_ref()));
            let lane = index.and_then(|&index| self.tenants[index].lane_mut(partition));
            let Some(lane) = lane.filter(|lane| chunk.offsets.contains(&lane.chunk_start())) else {
                continue;
            };
            let through = chunk.offsets.end;
            match &mut lane.spill {
                Some(Spill { copy, .. }) => {
                    *copy = Spilled { through, resume: through, at: copy.at.start..at.end }
                }
                None => {
                    let copy = Spilled { through, resume: through, at: at.clone() };
                    lane.spill = Some(Spill::new(copy));
                }
            }
            // A record that came while the chunk was being written is the first without a copy.
            let later = lane.queue.iter().map(|record| record.offset).find(|&at| at >= through);
            let resume = later.unwrap_or(lane.next).max(through);
            if let Some(spill) = &mut lane.spill {
                spill.copy.resume = resume;
            }
        }
    }

    /// The source has no records below `offset` any more.
    pub fn set_log_start(&mut self, partition: i32, offset: i64) {
        let state = self.partition_mut(partition);
        state.log_start = state.log_start.max(offset);
    }

    /// Stops the tenants that need a deleted record. No chunk may be on its way meanwhile.
    pub fn expire(&mut self, partition: i32) -> Vec<Loss> {
        let log_start = self.partitions[&partition].log_start;
        self.stop_where(partition, |lane| {
            let from = lane.copy_from_source().filter(|&from| from < log_start)?;
            lane.skip_source_to(log_start);
            Some(from..log_start.min(lane.end))
        })
    }

    /// Stops the tenants that have looked through their copy without finding their next record.
    pub fn expire_spill(&mut self, partition: i32) -> Vec<Loss> {
        self.stop_where(partition, |lane| {
            let spill = lane.unread_spill().filter(|spill| spill.read_at >= spill.copy.at.end)?;
            let lost = lane.next..spill.copy.through;
            lane.skip_to(lost.end);
            Some(lost)
        })
    }

    fn stop_where(
        &mut self,
        partition: i32,
        lose: impl Fn(&mut Lane) -> Option<Range<i64>>,
    ) -> Vec<Loss> {
        let losses = self.tenants.iter_mut().filter_map(|(index, tenant)| {
            let lane = tenant.lane_mut(partition)?;
            let offsets = lose(lane)?;
            let earlier = lane.lost.take().unwrap_or(offsets.clone());
            lane.lost = Some(earlier.start.min(offsets.start)..earlier.end.max(offsets.end));
            tenant.stopped = true;
            self.schedule.withdraw(index, tenant);
            Some(Loss { tenant: tenant.id.clone(), partition, offsets })
        });
        losses.collect()
    }
}
