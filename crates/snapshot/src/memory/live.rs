//! From what MEMORY USAGE reports of a live key to what the allocator has handed out for it.

use super::{Cost, Model, size_class};
use crate::{Key, Kind};

/// By default, no packed collection has more members.
const MOST_PACKED: u64 = 512;
/// The default limits on a node of a list and of a stream.
const LIST_NODE: u64 = 8192;
const STREAM_NODE: u64 = 4096;
/// About what a stream takes besides its nodes.
const STREAM_HEADER: u64 = 512;

impl Model {
    /// For a key whose encoding is unknown. Its `elements` may be too.
    pub fn cost_from_usage(&self, key: &Key) -> Cost {
        let (reported, name) = (key.cost.reported, key.name.len() as u64);
        let allocated = match (&key.kind, key.elements) {
            (Kind::Hash | Kind::Set | Kind::SortedSet, MOST_PACKED..) => {
                self.allocated_in_parts(&key.kind, key.elements, reported)
            }
            (Kind::Hash | Kind::Set | Kind::SortedSet | Kind::List, _) if reported < 1 << 10 => {
                self.allocated_in_one_piece(name, key.expires_at_ms.is_some(), reported)
            }
            _ => reported,
        };
        Cost { reported, allocated }
    }

    /// For a string, or a collection in a packed encoding.
    pub fn allocated_in_one_piece(&self, name: u64, expires: bool, reported: u64) -> u64 {
        let key = self.key(name, expires).reported;
        match reported.checked_sub(key) {
            Some(value @ 1..) if !self.reports_rounding => key + size_class(value),
            _ => reported,
        }
    }

    /// Whether short members of this kind of collection are reported without their rounding.
    pub fn understates_members(&self, kind: &Kind) -> bool {
        matches!(kind, Kind::Set) && self.unreported_of_member(1) > 0
    }

    /// What that leaves out, for a member of this length.
    pub fn unreported_of_member(&self, length: u64) -> u64 {
        let cost = self.text(length);
        cost.allocated - cost.reported
    }

    /// For a collection in any other encoding. `elements` is 0 if it is unknown.
    pub fn allocated_in_parts(&self, kind: &Kind, elements: u64, reported: u64) -> u64 {
        let part = match (kind, elements.min(u32::MAX.into())) {
            // Its last node is allocated whole, but only what is filled is reported.
            (Kind::Stream, _) if self.server.is_redis_from(8, 4) => {
                let one_node = STREAM_NODE + STREAM_HEADER;
                return if reported < one_node { one_node } else { reported + STREAM_NODE / 2 };
            }
            (_, 0) => Cost::default(),
            (Kind::Hash, fields) if self.joined_fields && !self.reports_rounding => {
                // Each field is reported unrounded, which is half a step too little on average.
                self.hash(fields) + Cost { reported: 0, allocated: 4 * fields }
            }
            (Kind::Set, members) => self.set(members),
            (Kind::SortedSet, members) => self.sorted_set(members),
            (Kind::List, items) if !self.reports_rounding => {
                let item = (reported / items).max(1);
                let node = item * (LIST_NODE / item).max(1);
                let nodes = reported / node;
                Cost { reported: nodes * node, allocated: nodes * size_class(node) }
            }
            _ => Cost::default(),
        };
        reported.checked_sub(part.reported).map_or(reported, |rest| rest + part.allocated)
    }
}
