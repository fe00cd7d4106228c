//! One tenant's undelivered records in one partition.
//!
//! ```text
//!   delivered │ queue │ in the spill topic │ in the source only │
//!           cursor   next               through … resume       end
//! ```

use std::ops::Range;

use crate::checkpoint::{Cursor, Spilled};
use crate::record::{Record, Records};

/// What the lanes hold, and what each may.
pub(super) struct Memory {
    pub budget: usize,
    pub bytes: usize,
    pub lanes: usize,
}

/// How much a tenant's lanes may take in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Appetite {
    Nothing,
    OneRecord,
    FairShare,
    /// Also memory that nobody else is using.
    Spare,
}

impl Memory {
    pub fn new(budget: usize) -> Self {
        Self { budget, bytes: 0, lanes: 0 }
    }

    pub fn share(&self) -> usize {
        self.budget / self.lanes.max(4)
    }

    /// Whether a lane that holds `held` bytes may take more. An empty lane is served last of all,
    /// so that a full buffer slows tenants but stops none.
    pub fn admits(&self, held: usize, appetite: Appetite) -> bool {
        match appetite {
            Appetite::Nothing => false,
            _ if held == 0 => self.bytes < self.budget * 2,
            Appetite::OneRecord => false,
            Appetite::Spare if self.bytes < self.budget / 2 => held < self.budget / 4,
            _ => {
                self.bytes < self.budget * 3 / 2
                    && held.saturating_mul(self.lanes.max(4)) < self.budget
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Lane {
    pub partition: i32,
    pub queue: Records,
    /// How many of the queue's first records a sink has.
    pub in_flight: usize,
    /// Failed deliveries of the first record.
    pub failures: u32,
    /// The tenant's records below this are delivered or queued.
    pub next: i64,
    /// One past its last record that the head reader saw.
    pub end: i64,
    pub backlog: u64,
    /// The first undelivered record's timestamp, or an earlier record's.
    pub oldest_ms: i64,
    pub spill: Option<Spill>,
    pub lost: Option<Range<i64>>,
    /// The last pass in which a record found no room. It takes none after that one.
    pub refused_in: u64,
}

pub(super) struct Spill {
    pub copy: Spilled,
    /// Where in the spill topic to look for the record at `next`.
    pub read_at: i64,
    /// Once the cursor passes this source offset, the copy is needed only from this spill offset.
    pub mark: Option<(i64, i64)>,
}

impl Spill {
    pub fn new(copy: Spilled) -> Self {
        Self { read_at: copy.at.start, mark: None, copy }
    }
}

impl Lane {
    pub fn restore(partition: i32, cursor: Cursor) -> Self {
        Self {
            partition,
            next: cursor.from,
            end: cursor.to,
            backlog: cursor.count,
            oldest_ms: cursor.oldest_ms,
            spill: cursor.spill.map(Spill::new),
            lost: cursor.lost,
            ..Self::default()
        }
    }

    pub fn cursor(&self) -> i64 {
        self.queue.first().map_or(self.next, |record| record.offset)
    }

    pub fn is_behind(&self) -> bool {
        self.next < self.end
    }

    /// A lane that is ahead of the head reader stays, to tell it what to skip.
    pub fn is_finished(&self, head: i64) -> bool {
        self.queue.is_empty() && !self.is_behind() && self.end <= head && self.lost.is_none()
    }

    /// The copy, while the next records are to be read from it.
    pub fn unread_spill(&self) -> Option<&Spill> {
        self.spill.as_ref().filter(|spill| self.next < spill.copy.through)
    }

    /// The first offset that is needed and has no copy in the spill topic.
    pub fn uncopied_from(&self) -> Option<i64> {
        let resume = self.spill.as_ref().map_or(0, |spill| spill.copy.resume);
        Some(self.cursor().max(resume)).filter(|&from| from < self.end)
    }

    /// The head reader has found a record. Returns whether the lane is in step to take it.
    pub fn extend_to(&mut self, record: Record<'_>) -> bool {
        let in_step = !self.is_behind();
        if in_step {
            self.next = record.offset;
            if self.queue.is_empty() {
                self.oldest_ms = record.timestamp_ms;
            }
        }
        if let Some(spill) = self.spill.as_mut().filter(|spill| spill.copy.resume >= self.end) {
            spill.copy.resume = record.offset;
        }
        self.end = record.offset + 1;
        self.backlog = self.backlog.saturating_add(1);
        in_step
    }

    /// Queues the lane's next record if there is room, and else notes where it is.
    pub fn offer(&mut self, record: Record<'_>, memory: &mut Memory, appetite: Appetite) -> bool {
        if self.queue.is_empty() {
            self.oldest_ms = record.timestamp_ms;
        }
        let admitted = memory.admits(self.queue.size(), appetite);
        if admitted {
            self.queue.push(record);
            memory.bytes += record.size();
        }
        self.next = record.offset + i64::from(admitted);
        admitted
    }

    /// The tenant has no record to read below `offset`.
    pub fn skip_to(&mut self, offset: i64) {
        self.next = self.next.max(offset.min(self.end));
        let Some(spill) = &self.spill else { return };
        if self.next >= spill.copy.through {
            self.next = self.next.max(spill.copy.resume.min(self.end));
        }
        if self.cursor() >= spill.copy.through && self.cursor() >= spill.copy.resume.min(self.end) {
            self.spill = None;
        }
    }

    pub fn acknowledge(&mut self, memory: &mut Memory) {
        let count = std::mem::take(&mut self.in_flight);
        memory.bytes -= self.queue.size();
        self.queue.drop_front(count);
        memory.bytes += self.queue.size();
        self.failures = 0;
        self.backlog = self.backlog.saturating_sub(count as u64);
        if let Some(first) = self.queue.first() {
            self.oldest_ms = first.timestamp_ms;
        }
        let cursor = self.cursor();
        if let Some(spill) = &mut self.spill
            && let Some((_, needed_from)) = spill.mark.take_if(|(offset, _)| cursor >= *offset)
        {
            spill.copy.at.start = needed_from;
        }
        self.skip_to(self.next);
    }

    /// Gives records back to the log until the lane holds at most `bytes`, or what is in flight.
    pub fn shrink(&mut self, bytes: usize, log_start: i64, memory: &mut Memory) {
        if self.uncopied_from().is_some_and(|from| from < log_start) {
            return;
        }
        let mut held = 0;
        let first_out = self.queue.iter().enumerate().find(|(position, record)| {
            held += record.size();
            held > bytes && *position >= self.in_flight
        });
        let Some((kept, record)) = first_out else { return };
        self.next = record.offset;
        memory.bytes -= self.queue.size();
        self.queue.truncate(kept);
        memory.bytes += self.queue.size();
        if let Some(spill) = &mut self.spill {
            (spill.read_at, spill.mark) = (spill.copy.at.start, None);
        }
    }
}
