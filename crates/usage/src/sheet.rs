//! What one run of one gateway saw in one hour.
//!
//! This is a stored format, version 1, the same in a file and in the state pool. The first line is
//! `cotenant-usage 1 <hour since 1970> <writer> <revision>`. Then comes a JSON object that gives
//! each tenant `[tier, requests, bytes in, bytes out, byte-seconds of memory, from, to]`, where the
//! last two are the seconds of the hour between which its memory was watched. The second tenant
//! to have an id is named `<id>@2`, and so on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::period::HOUR_SECONDS;
use crate::{Hour, Payer, Traffic};

const START: &str = "cotenant-usage 1";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SheetId {
    pub hour: Hour,
    /// Hex digits.
    pub writer: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sheet {
    pub(crate) id: SheetId,
    /// Of two copies, the higher holds all that the lower does.
    pub(crate) revision: u64,
    pub(crate) rows: BTreeMap<Payer, Row>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredRow", into = "StoredRow")]
pub(crate) struct Row {
    pub tier: Option<String>,
    pub traffic: Traffic,
    pub byte_seconds: u64,
    pub watched: std::ops::Range<u16>,
}

type StoredRow = (Option<String>, u64, u64, u64, u64, u16, u16);

impl From<StoredRow> for Row {
    fn from((tier, requests, bytes_in, bytes_out, byte_seconds, from, to): StoredRow) -> Self {
        let watched = from.min(to)..to.min(HOUR_SECONDS as u16);
        Self { tier, traffic: Traffic { requests, bytes_in, bytes_out }, byte_seconds, watched }
    }
}

impl From<Row> for StoredRow {
    fn from(Row { tier, traffic, byte_seconds, watched }: Row) -> Self {
        let Traffic { requests, bytes_in, bytes_out } = traffic;
        (tier, requests, bytes_in, bytes_out, byte_seconds, watched.start, watched.end)
    }
}

impl Sheet {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let SheetId { hour, writer } = &self.id;
        let mut bytes = format!("{START} {} {writer} {}\n", hour.0, self.revision).into_bytes();
        serde_json::to_writer(&mut bytes, &self.rows).expect("rows can be written as JSON");
        bytes
    }

    /// `None` if it is damaged, or of a later version.
    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let (id, revision, rows) = heading(bytes)?;
        Some(Self { id, revision, rows: serde_json::from_slice(rows).ok()? })
    }
}

/// A stored sheet's id and revision, and what follows them.
pub(crate) fn heading(bytes: &[u8]) -> Option<(SheetId, u64, &[u8])> {
    let (line, rest) = bytes.split_at(bytes.iter().position(|byte| *byte == b'\n')?);
    let words: Vec<_> = str::from_utf8(line).ok()?.strip_prefix(START)?.split(' ').collect();
    let ["", hour, writer, revision] = words[..] else { return None };
    let id = SheetId { hour: Hour(hour.parse().ok()?), writer: writer.into() };
    // The writer becomes part of a file's name.
    writer.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(())?;
    Some((id, revision.parse().ok()?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written_and_nothing_else() {
        let stored = "cotenant-usage 1 500000 0a1b 7\n{\"acme\":[\"free\",1,2,3,4,5,6]}";
        assert_eq!(Sheet::decode(stored.as_bytes()).unwrap().encode(), stored.as_bytes());
        assert!((0..stored.len()).all(|cut| Sheet::decode(&stored.as_bytes()[..cut]).is_none()));
        for (from, to) in [("usage 1", "usage 2"), ("usage 1", "usage 11"), ("0a1b", "../x")] {
            assert_eq!(Sheet::decode(stored.replace(from, to).as_bytes()), None, "{to}");
        }
    }
}
