//! What data costs in the memory of a 64-bit server with its bundled jemalloc.
//!
//! Each size is given twice: as MEMORY USAGE reports it, and as the allocator counts it in
//! `used_memory`. They differ, since some servers report sizes before rounding, and none
//! reports the tables that find keys and expiry times. The tests calibrate both.

mod collections;
mod live;
mod tables;

use std::ops::{Add, AddAssign};

pub(crate) use collections::StreamShape;
pub use tables::TableCost;

use crate::ServerVersion;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// What MEMORY USAGE with SAMPLES 0 replies.
    pub reported: u64,
    /// What the allocator hands out, apart from the database's tables.
    pub allocated: u64,
}

impl Cost {
    #[inline]
    pub fn exact(bytes: u64) -> Self {
        Self { reported: bytes, allocated: bytes }
    }

    #[inline]
    pub(crate) fn rounded(request: u64) -> Self {
        Self::exact(size_class(request))
    }

    #[inline]
    fn unrounded(request: u64) -> Self {
        Self { reported: request, allocated: size_class(request) }
    }
}

impl Add for Cost {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self {
            reported: self.reported + other.reported,
            allocated: self.allocated + other.allocated,
        }
    }
}

impl AddAssign for Cost {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// What jemalloc gives for a request: steps of 8 up to 64, then four sizes for each doubling.
#[inline]
fn size_class(request: u64) -> u64 {
    let last = request.max(1) - 1;
    let step = 1 << ((last | 32).ilog2() - 2);
    (last | (step - 1)) + 1
}

/// A server's string: a header that grows with the length, the bytes and a terminator.
#[inline]
fn sds(length: u64) -> u64 {
    let header = match length {
        1..32 => 1,
        0 | 32..253 => 3,
        253..65_531 => 5,
        _ => 9,
    };
    header + length + 1
}

/// The same, where the smallest header is not allowed.
#[inline]
fn sds8(length: u64) -> u64 {
    sds(length).max(length + 4)
}

const OBJECT: u64 = 16;
const POINTER: u64 = 8;
const DICT_ENTRY: u64 = 24;

#[derive(Clone, Copy, PartialEq)]
enum KeyHome {
    /// The table entry, the name and the value's object are three allocations.
    Apart,
    /// The name is inside the table entry.
    Entry,
    /// The name and the expiry time are inside the value's object.
    Object,
}

#[derive(Clone, Copy)]
pub(crate) enum StringValue {
    /// One that a server may share between keys.
    SmallInteger,
    Integer,
    Text(u64),
}

/// The layouts of one server version.
#[derive(Clone, Copy)]
pub struct Model {
    server: ServerVersion,
    key_home: KeyHome,
    /// Whether MEMORY USAGE counts the allocator's rounding of packed values.
    reports_rounding: bool,
    /// Tables of cache-line buckets, in place of chained entries.
    bucket_tables: bool,
    /// A hash field and a short value share an allocation.
    joined_fields: bool,
    /// A sorted set's member is inside its skip list node.
    joined_members: bool,
}

impl Model {
    pub fn new(server: ServerVersion) -> Self {
        let key_home = if server.is_redis_from(8, 2) || server.is_valkey_from(8, 1) {
            KeyHome::Object
        } else if server.is_valkey_from(8, 0) {
            KeyHome::Entry
        } else {
            KeyHome::Apart
        };
        Self {
            server,
            key_home,
            reports_rounding: server.is_from(7, 0) && !server.is_redis_from(8, 4),
            bucket_tables: server.is_valkey_from(8, 1),
            joined_fields: server.is_redis_from(8, 6) || server.is_valkey_from(8, 1),
            joined_members: server.is_redis_from(8, 6) || server.is_valkey_from(9, 1),
        }
    }

    /// A key with its value's object, but not what that points to.
    #[inline]
    pub(crate) fn key(&self, name: u64, expires: bool) -> Cost {
        match self.key_home {
            KeyHome::Object => Cost::rounded(OBJECT + Self::inside_object(name, expires)),
            _ => self.name_and_entry(name) + Cost::exact(OBJECT),
        }
    }

    #[inline]
    fn name_and_entry(&self, name: u64) -> Cost {
        match self.key_home {
            KeyHome::Entry => Cost::rounded(2 * POINTER + 1 + sds(name)),
            _ => Cost::exact(DICT_ENTRY) + Cost::rounded(sds(name)),
        }
    }

    /// Room for an expiry time is kept beside a long name, to spare copying it later.
    #[inline]
    fn inside_object(name: u64, expires: bool) -> u64 {
        1 + sds(name) + if expires || name >= 128 { 8 } else { 0 }
    }

    #[inline]
    pub(crate) fn string_key(&self, name: u64, expires: bool, value: StringValue) -> Cost {
        let key = self.key(name, expires);
        let length = match value {
            StringValue::SmallInteger if self.key_home != KeyHome::Object => {
                return Cost { allocated: key.allocated - OBJECT, ..key };
            }
            StringValue::SmallInteger | StringValue::Integer => return key,
            StringValue::Text(length) => length,
        };
        let whole = OBJECT + sds8(length) + Self::inside_object(name, expires);
        let joined = if self.key_home != KeyHome::Object {
            (length <= 44).then(|| {
                // Redis 6 reports two bytes of the value's header and terminator, not four.
                let object = self.packed(OBJECT + sds8(length));
                let reported = object.reported - if self.reports_rounding { 0 } else { 2 };
                self.name_and_entry(name) + Cost { reported, ..object }
            })
        } else if self.server.is_valkey_from(9, 1) {
            // The value takes the place of the pointer to it.
            (whole - POINTER <= 128).then(|| Cost::rounded(whole - POINTER))
        } else {
            let expiry = if expires && !self.server.is_redis_from(8, 6) { 8 } else { 0 };
            (OBJECT + name + 3 + sds8(length) + expiry <= 64).then(|| Cost::rounded(whole))
        };
        joined.unwrap_or_else(|| key + self.text(length))
    }

    /// A string in an allocation of its own.
    #[inline]
    pub(crate) fn text(&self, length: u64) -> Cost {
        // The smallest header has no room to record the allocation's real size.
        if length < 32 && self.server.is_redis_from(8, 4) {
            return Cost::unrounded(sds(length));
        }
        Cost::rounded(sds(length))
    }

    #[inline]
    pub(crate) fn packed(&self, bytes: u64) -> Cost {
        if self.reports_rounding { Cost::rounded(bytes) } else { Cost::unrounded(bytes) }
    }
}

#[cfg(test)]
mod tests {
    use super::size_class;

    #[test]
    fn sizes_round_up_to_jemalloc_classes() {
        let classes = [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320];
        for request in 0..=320 {
            assert_eq!(Some(size_class(request)), classes.into_iter().find(|&c| c >= request));
        }
        assert_eq!(size_class((1 << 20) + 1), 5 << 18);
    }
}
