//! The cursors that clients are given.
//!
//! A server's cursor means nothing to another server, so it goes with a tag that says whose it is.
//! All of it stays below 2^53, which JavaScript can hold. From the high bits down:
//!
//! ```text
//! 2: the width of the position | 1: whether it goes by slot | tag | position
//! ```
//!
//! Servers ignore the bits above their table's size. So inside MULTI or Lua, where cursors pass
//! unchanged, one of these still works; and one from there has no width, and is taken as it is.

const WIDTHS: [u32; 3] = [30, 36, 40];
const PAYLOAD_BITS: u32 = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub position: u64,
    pub is_by_slot: bool,
    tag: u64,
    tag_bits: u32,
}

impl Cursor {
    /// A position that is too wide loses its high bits, which takes a scan a few buckets back.
    pub fn encode(position: u64, is_by_slot: bool, tag: u64) -> u64 {
        let class = WIDTHS.iter().position(|width| position >> width == 0).unwrap_or(2);
        let payload = tag << WIDTHS[class] | low(position, WIDTHS[class]);
        ((class as u64 + 1) << 1 | u64::from(is_by_slot)) << PAYLOAD_BITS
            | low(payload, PAYLOAD_BITS)
    }

    /// `None` for one that `encode` has not made.
    pub fn decode(cursor: u64) -> Option<Self> {
        let width = *WIDTHS.get(((cursor >> (PAYLOAD_BITS + 1)) as usize).checked_sub(1)?)?;
        Some(Self {
            position: low(cursor, width),
            is_by_slot: cursor >> PAYLOAD_BITS & 1 == 1,
            tag: low(cursor, PAYLOAD_BITS) >> width,
            tag_bits: PAYLOAD_BITS - width,
        })
    }

    /// What was added to `base` to make the tag, if that is below 1024.
    pub fn tag_above(self, base: u64) -> u64 {
        low(self.tag.wrapping_sub(base), self.tag_bits)
    }
}

fn low(value: u64, bits: u32) -> u64 {
    value & ((1 << bits) - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_fits_a_double_and_keeps_its_parts() {
        for position in (0..=40).map(|bits| (1 << bits) - 1) {
            for (base, shard) in [(0, 0), (u64::MAX, 1023), (0x1234_5678_9abc_def0, 7)] {
                let encoded = Cursor::encode(position, shard == 7, base.wrapping_add(shard));
                assert!((1..1 << 53).contains(&encoded));
                let cursor = Cursor::decode(encoded).unwrap();
                assert_eq!((cursor.position, cursor.is_by_slot), (position, shard == 7));
                assert_eq!(cursor.tag_above(base), shard);
            }
        }
        assert!(Cursor::encode(u64::MAX, true, u64::MAX) < 1 << 53);
        assert_eq!([0, 17, u64::MAX].map(Cursor::decode), [None; 3]);
    }
}
