//! Cluster slots, and names chosen for the slot that they fall in.

use std::sync::LazyLock;

use crc::{CRC_16_XMODEM, Crc, Table};

pub const SLOTS: usize = 16_384;

static CRC16: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);

/// What is between the first `{` and the next `}`, unless that is empty.
#[inline]
pub fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[memchr::memchr(b'{', key)? + 1..];
    Some(&rest[..memchr::memchr(b'}', rest)?]).filter(|tag| !tag.is_empty())
}

/// The slot of a hash tag, or of a key that has none.
#[inline]
pub fn slot_of_hashed(bytes: &[u8]) -> u16 {
    CRC16.checksum(bytes) % SLOTS as u16
}

#[inline]
pub fn slot_of(key: &[u8]) -> u16 {
    slot_of_hashed(hash_tag(key).unwrap_or(key))
}

/// For each checksum, the first four letters and digits that have it when a colon follows them.
/// Stored names contain these, so the order of the search is a stored format.
static WORDS: LazyLock<Vec<[u8; 5]>> = LazyLock::new(|| {
    const ALPHABET: &[u8; 36] = b"abcdefghijklmnopqrstuvwxyz0123456789";
    // The checksum is linear, so each position adds its part whatever the others hold.
    let parts = [0, 1, 2, 3].map(|position| {
        ALPHABET.map(|letter| {
            let mut word = [0; 5];
            word[position] = letter;
            (letter, CRC16.checksum(&word))
        })
    });
    let (mut words, colon) = (vec![[0; 5]; 1 << 16], CRC16.checksum(b":"));
    for (a, first) in parts[0] {
        for (b, second) in parts[1] {
            for (c, third) in parts[2] {
                for (d, fourth) in parts[3] {
                    let word = &mut words[usize::from(first ^ second ^ third ^ fourth ^ colon)];
                    if word[0] == 0 {
                        *word = [a, b, c, d, b':'];
                    }
                }
            }
        }
    }
    words
});

/// Five bytes that, as a hash tag, put a key in this slot.
pub fn tag_for(slot: u16) -> &'static [u8] {
    &WORDS[usize::from(slot)]
}

/// Lengthens a prefix so that every key under it is in the slot that it has without it.
pub(crate) fn made_neutral(prefix: &[u8]) -> Vec<u8> {
    let checksum = CRC16.checksum(&[prefix, &[0; 5]].concat());
    [prefix, &WORDS[usize::from(checksum)]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_checksum_has_a_word() {
        assert!(
            (0..).zip(WORDS.iter()).all(|(sum, word): (u32, _)| sum == CRC16.checksum(word).into())
        );
        assert!(
            (0..SLOTS as u16).all(|slot| slot_of(&[b"x{", tag_for(slot), b"}"].concat()) == slot)
        );
    }

    #[test]
    fn a_neutral_prefix_moves_no_key() {
        let prefix = made_neutral(b"tenant:acme:");
        assert_eq!(prefix, b"tenant:acme:d0tw:");
        for key in ["", "k", "x:{k}", "{}k", "}{", "{a}{b}"] {
            assert_eq!(slot_of(&[&prefix, key.as_bytes()].concat()), slot_of(key.as_bytes()));
        }
    }
}
