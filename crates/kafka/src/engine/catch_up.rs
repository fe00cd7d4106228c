//! Reading again what tenants had no room for.
//!
//! One scan feeds every lane that it passes. Scans take turns: from the lowest cursor, which
//! gathers the tenants into one pass over the log, and from the highest, so that a tenant that is
//! a little behind never waits for one that is far behind.

use std::collections::BTreeMap;
use std::time::Instant;

use super::lane::Lane;
use super::spill::Chunk;
use super::{Engine, name_of};
use crate::record::Malformed;
use crate::record::wire::Slice;

/// A scan for the highest cursor starts early enough to take in those this near to it.
const NEAR_OFFSETS: i64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Log {
    Source,
    Spill,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scan {
    pub log: Log,
    pub partition: i32,
    pub from: i64,
}

impl Lane {
    /// Where the lane's next record is to be looked for.
    fn wanted(&self) -> Option<(Log, i64)> {
        match self.unread_spill() {
            Some(spill) => Some((Log::Spill, spill.read_at)),
            None => self.is_behind().then_some((Log::Source, self.next)),
        }
    }

    /// Whether a scan that is in `pass`, and has come over `start..=offset`, can feed the lane.
    fn is_met(&self, log: Log, start: i64, offset: i64, pass: u64) -> bool {
        self.refused_in != pass
            && self.wanted().is_some_and(|(of, at)| of == log && (start..=offset).contains(&at))
    }
}

impl Engine {
    /// The scan to make next. Its partition gets no other until [`Self::end_scan`].
    pub fn next_scan(&mut self) -> Option<Scan> {
        let mut hungry: BTreeMap<i32, Vec<(Log, i64)>> = BTreeMap::new();
        for (_, tenant) in &self.tenants {
            let appetite = tenant.appetite();
            for lane in &tenant.lanes {
                let Some(wanted @ (log, from)) = lane.wanted() else { continue };
                let partition = &self.partitions[&lane.partition];
                let half_empty = self.memory.admits(lane.queue.size() * 2, appetite);
                let deleted = log == Log::Source && from < partition.log_start;
                if half_empty && !deleted && !partition.scanning {
                    hungry.entry(lane.partition).or_default().push(wanted);
                }
            }
        }
        let (partition, wanted) =
            hungry.into_iter().min_by_key(|(p, _)| self.partitions[p].last_scan)?;
        self.pass += 1;
        let pass = self.pass;
        let state = self.partition_mut(partition);
        (state.scanning, state.last_scan) = (true, pass);
        state.scans += 1;

        let spill_turn = state.scans % 4 < 2;
        let any_in = |log| wanted.iter().any(|(of, _)| *of == log);
        let from_spill = any_in(Log::Spill) && (spill_turn || !any_in(Log::Source));
        let log = if from_spill { Log::Spill } else { Log::Source };
        let offsets = wanted.iter().filter(|(of, _)| *of == log).map(|(_, at)| *at);
        let floor =
            if state.scans.is_multiple_of(2) { offsets.clone().max()? - NEAR_OFFSETS } else { 0 };
        Some(Scan { log, partition, from: offsets.filter(|&at| at >= floor).min()? })
    }

    pub fn end_scan(&mut self, scan: Scan) {
        self.partition_mut(scan.partition).scanning = false;
    }

    /// Feeds the lanes whose next record is within this slice of the source.
    pub fn read_again(&mut self, slice: &Slice, now: Instant) {
        let touched = self.begin_pass();
        for record in slice.records.iter() {
            let index = self.owner_of(record).and_then(|name| self.by_name.get(&*name));
            let Some(tenant) = index.map(|&index| &mut self.tenants[index]) else { continue };
            let appetite = tenant.appetite();
            if let Some(lane) = tenant.lane_mut(slice.partition)
                && lane.is_met(Log::Source, slice.offsets.start, record.offset, self.pass)
                && record.offset < lane.end
                && !lane.offer(record, &mut self.memory, appetite)
            {
                lane.refused_in = self.pass;
            }
        }
        self.pass_over(Log::Source, slice, touched, now);
    }

    /// Feeds the lanes whose next record is within this slice of the spill topic.
    pub fn read_spill(&mut self, slice: &Slice, now: Instant) -> Result<(), Malformed> {
        let touched = self.begin_pass();
        for stored in slice.records.iter() {
            let index = self.by_name.get(stored.key().unwrap_or_default());
            let Some(tenant) = index.map(|&index| &mut self.tenants[index]) else { continue };
            let appetite = tenant.appetite();
            let met = |lane: &&mut Lane| {
                lane.is_met(Log::Spill, slice.offsets.start, stored.offset, self.pass)
            };
            let Some(lane) = tenant.lane_mut(slice.partition).filter(met) else { continue };
            let chunk = Chunk::decode(stored)?;
            if Some(name_of(chunk.tenant.as_ref())) != stored.key() {
                return Err(Malformed("a spilled chunk is filed under another tenant"));
            }
            if !chunk.offsets.contains(&lane.next) {
                continue;
            }
            let wanted = lane.next..lane.end;
            let mut records = chunk.records.iter().filter(|r| wanted.contains(&r.offset));
            let whole = records.all(|record| lane.offer(record, &mut self.memory, appetite));
            if let Some(spill) = &mut lane.spill {
                spill.read_at = stored.offset;
                spill.mark.get_or_insert((wanted.start, stored.offset));
            }
            if whole {
                lane.skip_to(chunk.offsets.end);
            } else {
                lane.refused_in = self.pass;
            }
        }
        self.pass_over(Log::Spill, slice, touched, now);
        Ok(())
    }

    /// Moves the lanes that took all they were offered to the end of the slice.
    fn pass_over(&mut self, log: Log, slice: &Slice, mut touched: Vec<usize>, now: Instant) {
        for (index, tenant) in &mut self.tenants {
            let Some(lane) = tenant.lane_mut(slice.partition) else { continue };
            if lane.is_met(log, slice.offsets.start, slice.offsets.end, self.pass) {
                match (log, &mut lane.spill) {
                    (Log::Spill, Some(spill)) => spill.read_at = slice.offsets.end,
                    _ => lane.skip_to(slice.offsets.end),
                }
            }
            lane.skip_to(lane.next);
            if tenant.place.is_none_or(|place| place.is_waiting()) {
                touched.push(index);
            }
        }
        self.end_pass(touched, now);
    }
}
