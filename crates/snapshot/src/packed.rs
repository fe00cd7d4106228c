//! The packed encodings of small collections. Each function checks one and counts its entries.

use crate::error::Checked;

const END: u8 = 0xff;

fn bytes_at<const N: usize>(blob: &[u8], at: usize) -> Option<[u8; N]> {
    blob.get(at..)?.first_chunk().copied()
}

fn u32_at(blob: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(bytes_at(blob, at)?) as usize)
}

/// Walks the entries from `at` to the end marker, which must be the last byte.
#[inline]
fn walk(blob: &[u8], mut at: usize, entry_size: impl Fn(&[u8]) -> Option<usize>) -> Option<u64> {
    let mut count = 0;
    while *blob.get(at)? != END {
        at += entry_size(&blob[at..])?;
        count += 1;
    }
    (at + 1 == blob.len()).then_some(count)
}

/// Listpacks and ziplists start with their size, and end their header with a count that saturates.
#[inline]
fn counted(blob: &[u8], header: usize, entry_size: impl Fn(&[u8]) -> Option<usize>) -> Option<u64> {
    let declared = u16::from_le_bytes(bytes_at(blob, header - 2)?);
    let count = walk(blob, header, entry_size)?;
    (u32_at(blob, 0)? == blob.len() && (declared == u16::MAX || count == u64::from(declared)))
        .then_some(count)
}

/// With the size that follows it.
#[inline]
pub fn listpack_entry_size(entry: &[u8]) -> Option<usize> {
    let first = usize::from(entry[0]);
    let size = match first {
        0..0x80 => 1,
        0x80..0xc0 => 1 + (first & 0x3f),
        0xc0..0xe0 => 2,
        0xe0..0xf0 => 2 + ((first & 0xf) << 8 | usize::from(*entry.get(1)?)),
        0xf0 => 5 + u32_at(entry, 1)?,
        0xf1..=0xf3 => first - 0xf1 + 3,
        0xf4 => 9,
        _ => return None,
    };
    // The size follows again, seven bits a byte, for walking backwards.
    let back_length = match size {
        ..=127 => 1,
        128..16_383 => 2,
        16_383..2_097_151 => 3,
        2_097_151..268_435_455 => 4,
        _ => 5,
    };
    // Servers differ on whether a size of all ones takes a byte more, which is then zero.
    let exact = matches!(size, 16_383 | 2_097_151 | 268_435_455) && *entry.get(size)? != 0;
    Some(size + back_length - usize::from(exact))
}

pub fn listpack(blob: &[u8]) -> Checked<u64> {
    counted(blob, 6, listpack_entry_size).ok_or("a listpack's entries do not match its header")
}

#[inline]
pub fn ziplist_entry_size(entry: &[u8]) -> Option<usize> {
    let at = if entry[0] == 0xfe { 5 } else { 1 };
    let first = usize::from(*entry.get(at)?);
    let size = match first {
        0..0x40 => 1 + first,
        0x40..0x80 => 2 + ((first & 0x3f) << 8 | usize::from(*entry.get(at + 1)?)),
        0x80..0xc0 => 5 + u32::from_be_bytes(bytes_at(entry, at + 1)?) as usize,
        0xc0 => 3,
        0xd0 => 5,
        0xe0 => 9,
        0xf0 => 4,
        0xfe => 2,
        0xf1..=0xfd => 1,
        _ => return None,
    };
    Some(at + size)
}

pub fn ziplist(blob: &[u8]) -> Checked<u64> {
    counted(blob, 10, ziplist_entry_size).ok_or("a ziplist's entries do not match its header")
}

/// Counts fields and values, as for the other encodings of a hash.
pub fn zipmap(blob: &[u8]) -> Checked<u64> {
    const LONG: u8 = 0xfe;
    let string_size = |bytes: &[u8]| match *bytes.first()? {
        LONG => Some((5, u32_at(bytes, 1)?)),
        END => None,
        length => Some((1, usize::from(length))),
    };
    let pair_size = |pair: &[u8]| {
        let (header, length) = string_size(pair)?;
        let value = pair.get(header + length..)?;
        let (value_header, value_length) = string_size(value)?;
        let unused = usize::from(*value.get(value_header)?);
        Some(header + length + value_header + 1 + value_length + unused)
    };
    walk(blob, 1, pair_size)
        .filter(|&pairs| blob[0] == LONG || u64::from(blob[0]) == pairs)
        .map(|pairs| 2 * pairs)
        .ok_or("a zipmap's entries do not match its header")
}

pub fn intset(blob: &[u8]) -> Checked<u64> {
    match (u32_at(blob, 0), u32_at(blob, 4)) {
        (Some(width @ (2 | 4 | 8)), Some(count)) if 8 + width * count == blob.len() => {
            Ok(count as u64)
        }
        _ => Err("an integer set's size does not match its header"),
    }
}
