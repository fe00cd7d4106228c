//! From readings of a gateway's counters to its sheets.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Sub};

use crate::period::HOUR_SECONDS;
use crate::sheet::{Row, SheetId};
use crate::{Hour, Payer, Sheet};

/// Memory is not billed across a longer silence, such as a jump of the clock.
const LONGEST_GAP_SECONDS: u64 = 60;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub requests: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, more: Self) {
        self.requests = self.requests.saturating_add(more.requests);
        self.bytes_in = self.bytes_in.saturating_add(more.bytes_in);
        self.bytes_out = self.bytes_out.saturating_add(more.bytes_out);
    }
}

impl Sub for Traffic {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            requests: self.requests - earlier.requests,
            bytes_in: self.bytes_in - earlier.bytes_in,
            bytes_out: self.bytes_out - earlier.bytes_out,
        }
    }
}

pub struct Reading {
    pub tenant: Payer,
    pub tier: Option<String>,
    /// Since the reading before.
    pub traffic: Traffic,
    pub memory_bytes: u64,
}

pub struct Recorder {
    sheet: Sheet,
    /// The time of the last readings, in Unix seconds.
    read_at: u64,
}

fn fresh_sheet(hour: Hour) -> Sheet {
    // Never used before, so that a clock which steps back cannot overwrite an earlier sheet.
    let id = SheetId { hour, writer: format!("{:016x}", rand::random::<u64>()) };
    Sheet { id, revision: 0, rows: BTreeMap::new() }
}

impl Recorder {
    pub fn new(now_seconds: u64) -> Self {
        Self { sheet: fresh_sheet(Hour::at(now_seconds)), read_at: now_seconds }
    }

    /// Returns the sheets that have changed. Traffic goes to the hour that it began in.
    pub fn record(&mut self, now_seconds: u64, readings: &[Reading]) -> Vec<Sheet> {
        let is_steady = (self.read_at..=self.read_at + LONGEST_GAP_SECONDS).contains(&now_seconds);
        if !is_steady {
            *self = Self::new(now_seconds);
        }
        let end_of_hour = self.sheet.id.hour.start() + HOUR_SECONDS;
        let mut changed = Vec::from_iter(self.add(now_seconds.min(end_of_hour), readings, true));
        if now_seconds >= end_of_hour {
            *self = Self::new(end_of_hour);
            changed.extend(self.add(now_seconds, readings, false));
        }
        changed
    }

    fn add(&mut self, until: u64, readings: &[Reading], with_traffic: bool) -> Option<Sheet> {
        let [from, to] = [self.read_at, until].map(|at| (at - self.sheet.id.hour.start()) as u16);
        let mut has_changed = false;
        for reading in readings {
            let traffic = if with_traffic { reading.traffic } else { Traffic::default() };
            let byte_seconds = reading.memory_bytes.saturating_mul((to - from).into());
            if traffic == Traffic::default() && byte_seconds == 0 {
                continue;
            }
            let row: &mut Row = self.sheet.rows.entry(reading.tenant.clone()).or_default();
            row.tier.clone_from(&reading.tier);
            row.traffic += traffic;
            if byte_seconds > 0 {
                row.watched = if row.byte_seconds == 0 { from } else { row.watched.start }..to;
                row.byte_seconds = row.byte_seconds.saturating_add(byte_seconds);
            }
            has_changed = true;
        }
        self.read_at = until;
        self.sheet.revision += u64::from(has_changed);
        has_changed.then(|| self.sheet.clone())
    }
}
