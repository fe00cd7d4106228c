//! Compressed strings.
//!
//! Stored format, version 1. Numbers are little-endian.
//!
//! | Bytes | What |
//! |---|---|
//! | 7 | `MARK` |
//! | 1 | The version |
//! | 4 | The CRC-32C of all that follows |
//! | 1 | 0 for a value as it is, 1 for an LZ4 block, 2 for a zstd frame |
//! | 4 | The length of the original |
//! | Rest | The value |
//!
//! A value that starts with the mark is always wrapped, so that it cannot be mistaken for this.
//! Anything stored that is not all of this is taken as it is. A later version keeps the first three
//! fields, by which it is known and refused.

mod reply;

use std::borrow::Cow;

use cotenant_tenancy::config::Codec;
use crc_fast::crc32_iscsi;

pub use reply::{LONGEST_REPLY, Shown};

pub const MARK: &[u8; 7] = b"\x89CTZ\r\n\x1a";
const VERSION: u8 = 1;
/// Longer values are not compressed, since a worker's other clients would wait for it.
pub const LONGEST: usize = 4 << 20;
const HEADER: usize = MARK.len() + 10;
const ZSTD_LEVEL: i32 = 1;

/// The form to store. With a codec, it is compressed if that saves an eighth.
pub fn pack(value: &[u8], codec: Option<Codec>) -> Cow<'_, [u8]> {
    // The server reads a HyperLogLog itself.
    let codec = codec.filter(|_| value.len() <= LONGEST && !value.starts_with(b"HYLL"));
    let packed = codec.and_then(|codec| match codec {
        Codec::Lz4 => Some((1, lz4_flex::block::compress(value))),
        Codec::Zstd => Some((2, zstd::bulk::compress(value, ZSTD_LEVEL).ok()?)),
    });
    match packed.filter(|(_, body)| HEADER + body.len() <= value.len() - value.len() / 8) {
        Some((method, body)) => wrap(method, value.len(), &body).into(),
        None if value.starts_with(MARK) => wrap(0, value.len(), value).into(),
        None => value.into(),
    }
}

fn wrap(method: u8, length: usize, body: &[u8]) -> Vec<u8> {
    let mut stored =
        [MARK, &[VERSION, 0, 0, 0, 0][..], &[method], &(length as u32).to_le_bytes(), body]
            .concat();
    let (sum, rest) = stored[MARK.len() + 1..].split_at_mut(4);
    sum.copy_from_slice(&crc32_iscsi(rest).to_le_bytes());
    stored
}

/// The value that the application wrote.
pub fn unpack(stored: &[u8]) -> Cow<'_, [u8]> {
    unwrap(stored).unwrap_or(stored.into())
}

/// Whether a later release has stored it, in a form that `unpack` would leave as it is.
pub fn is_later(stored: &[u8]) -> bool {
    parts(stored).is_some_and(|(version, sum, rest)| version > VERSION && sum == crc32_iscsi(rest))
}

/// The version, the checksum, and what that covers.
fn parts(stored: &[u8]) -> Option<(u8, u32, &[u8])> {
    let (&[version, sum @ ..], rest) = stored.strip_prefix(MARK)?.split_first_chunk::<5>()?;
    Some((version, u32::from_le_bytes(sum), rest))
}

fn unwrap(stored: &[u8]) -> Option<Cow<'_, [u8]>> {
    let (version, sum, rest) = parts(stored)?;
    let (&[method, length @ ..], body) = rest.split_first_chunk::<5>()?;
    let length = u32::from_le_bytes(length) as usize;
    let original: Cow<[u8]> = match method {
        _ if version != VERSION || sum != crc32_iscsi(rest) => return None,
        0 => body.into(),
        _ if length > LONGEST => return None,
        1 => lz4_flex::block::decompress(body, length).ok()?.into(),
        2 => zstd::bulk::decompress(body, length).ok()?.into(),
        _ => return None,
    };
    (original.len() == length).then_some(original)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    const CODECS: [Option<Codec>; 3] = [None, Some(Codec::Lz4), Some(Codec::Zstd)];

    #[test]
    fn any_value_comes_back_as_it_was_even_one_that_is_a_stored_form() {
        for seed in 0..300 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let letters = rng.random_range(1..=255);
            let mut value: Vec<u8> =
                (0..rng.random_range(0..3000)).map(|_| rng.random_range(0..letters)).collect();
            for _ in 0..3 {
                let stored = pack(&value, *CODECS.choose(rng).unwrap()).into_owned();
                assert_eq!(unpack(&stored), value, "seed {seed}");
                value = stored;
            }
        }
    }

    #[test]
    fn what_is_not_exactly_a_stored_form_is_left_alone() {
        for seed in 0..3000 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let mut stored = pack(&[7; 500], CODECS[rng.random_range(1..3)]).into_owned();
            assert!(stored.len() < 100);
            let at = rng.random_range(0..stored.len());
            match rng.random_bool(0.5) {
                true => stored[at] ^= rng.random_range(1..=255),
                false => stored.truncate(at),
            }
            assert_eq!(unpack(&stored), stored, "seed {seed}");

            // With a right checksum, the decoders see the damage.
            let body: Vec<u8> = stored.into_iter().skip(HEADER).collect();
            let forged = wrap(rng.random_range(0..4), rng.random::<u32>() as usize, &body);
            assert_eq!(unpack(&forged), forged, "seed {seed}");
        }
    }

    #[test]
    fn the_stored_format_is_fixed() {
        let literal = b"\x89CTZ\r\n\x1a\x01SUM_\x01\x64\0\0\0\x1fa\x01\0\x4a\x60aaaaaa";
        let mut stored = literal.to_vec();
        stored[8..12].copy_from_slice(&crc32_iscsi(&literal[12..]).to_le_bytes());
        assert_eq!(unpack(&stored), &[b'a'; 100][..]);
        assert!(!is_later(&stored));
        stored[7] = 2;
        assert!(is_later(&stored) && !is_later(&pack(&stored, None)));
    }
}
