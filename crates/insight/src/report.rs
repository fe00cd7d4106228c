//! What a scan finds. Its JSON form is a stored format: fields may be added, but none changes
//! its meaning without a new `FORMAT_VERSION`.

use std::io::Read;

use serde::{Deserialize, Serialize};

use crate::Finding;

pub const FORMAT_VERSION: u32 = 1;

/// The name of the row that holds whatever did not fit in a list.
pub const OTHERS: &str = "(others)";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub format_version: u32,
    /// When the first source was saved or scanned. Times to live count from here.
    pub taken_at_ms: i64,
    #[serde(flatten)]
    pub total: Tally,
    /// The part of `bytes` that MEMORY USAGE leaves out: tables and rounding.
    pub overhead_bytes: u64,
    pub tenant_rules: Vec<String>,
    /// What the report does not cover.
    pub notes: Vec<String>,
    pub findings: Vec<Finding>,
    pub nodes: Vec<Node>,
    /// This and the other groups come largest first.
    pub tenants: Vec<Group>,
    pub without_tenant: Tally,
    pub types: Vec<Group>,
    pub databases: Vec<Group>,
    pub patterns: Vec<Group>,
    /// The largest of the `big_keys`.
    pub biggest_keys: Vec<BigKey>,
    pub expiry_timeline: Vec<ExpiryBin>,
    pub expiry_storms: Vec<Storm>,
    /// Empty unless the source records idle times.
    pub idle: Vec<Group>,
    /// Empty unless the source records access frequency.
    pub hottest_keys: Vec<HotKey>,
    pub heaviest_slots: Vec<Slot>,
    pub hash_tags: Vec<HashTag>,
    /// Every slot, for planning moves. Not saved.
    #[serde(skip)]
    pub slots: Vec<Slot>,
}

/// Totals over some keys. Sizes include the keys' share of their database's tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub keys: u64,
    pub bytes: u64,
    pub keys_without_ttl: u64,
    pub without_ttl_bytes: u64,
    pub big_keys: u64,
    /// As MEMORY USAGE reports it.
    pub largest_key_bytes: u64,
    pub cold_bytes: u64,
    /// What compressing strings of 1 KiB and more would save.
    pub compressible_bytes: u64,
}

impl Tally {
    #[inline]
    pub(crate) fn add(&mut self, other: &Self) {
        self.keys += other.keys;
        self.bytes += other.bytes;
        self.keys_without_ttl += other.keys_without_ttl;
        self.without_ttl_bytes += other.without_ttl_bytes;
        self.big_keys += other.big_keys;
        self.largest_key_bytes = self.largest_key_bytes.max(other.largest_key_bytes);
        self.cold_bytes += other.cold_bytes;
        self.compressible_bytes += other.compressible_bytes;
    }

    pub(crate) fn keys_with_ttl(&self) -> u64 {
        self.keys - self.keys_without_ttl
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Group {
    pub name: String,
    #[serde(flatten)]
    pub tally: Tally,
}

/// A snapshot, or a primary whose keys were read from it or from a replica.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub server: String,
    pub keys: u64,
    pub bytes: u64,
    /// The server's own figure, which includes its buffers.
    pub used_memory_bytes: Option<u64>,
    pub maxmemory_bytes: Option<u64>,
    pub rdb_version: Option<u16>,
    pub function_libraries: Option<u64>,
    pub read_from: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BigKey {
    pub key: String,
    pub db: u32,
    #[serde(rename = "type")]
    pub kind: String,
    pub elements: u64,
    /// As MEMORY USAGE reports it.
    pub bytes: u64,
    pub tenant: Option<String>,
    pub expires_at_ms: Option<i64>,
    pub node: String,
    pub slot: u16,
    pub remedy: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HotKey {
    pub key: String,
    pub db: u32,
    /// The LFU counter, which grows with the logarithm of the accesses.
    pub frequency: u8,
    pub tenant: Option<String>,
    pub node: String,
    pub slot: u16,
}

/// What expires from `from_ms` until before `to_ms`. Keys that are overdue count as due now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExpiryBin {
    pub from_ms: i64,
    pub to_ms: i64,
    pub keys: u64,
    pub bytes: u64,
}

/// Seconds in which far more keys expire than in the time around them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Storm {
    pub at_ms: i64,
    pub seconds: u64,
    pub keys: u64,
    pub bytes: u64,
    /// Whose keys most of them are.
    pub tenant: Option<String>,
    pub pattern: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Slot {
    pub slot: u16,
    pub keys: u64,
    pub bytes: u64,
    pub largest_key_bytes: u64,
    /// The most members in one collection.
    pub most_elements: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HashTag {
    pub tag: String,
    pub slot: u16,
    pub keys: u64,
    pub bytes: u64,
    /// The tenant of the first key seen with it.
    pub tenant: Option<String>,
}

impl Report {
    /// Reads a saved report. The error says what is wrong with it.
    pub fn from_json(mut source: impl Read) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            format_version: u64,
        }
        let mut text = String::new();
        source.read_to_string(&mut text).map_err(|error| error.to_string())?;
        let text = text.trim_start_matches('\u{feff}');
        let invalid = |error| format!("not a report saved by `cotenant scan`: {error}");
        match serde_json::from_str::<Versioned>(text).map_err(invalid)?.format_version {
            version if version == u64::from(FORMAT_VERSION) => {
                serde_json::from_str(text).map_err(invalid)
            }
            version => Err(format!(
                "the report has format version {version}, and this release reads {FORMAT_VERSION}"
            )),
        }
    }
}
