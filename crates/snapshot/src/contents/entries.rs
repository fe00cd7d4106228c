//! The entries of packed blobs, with integers as their digits.

use crate::error::Checked;
use crate::packed;
use crate::value::canonical_integer;

pub type Unpack = fn(&[u8]) -> Checked<Vec<Vec<u8>>>;

fn digits(number: i64) -> Vec<u8> {
    number.to_string().into_bytes()
}

/// A signed little-endian integer of up to eight bytes.
fn signed(bytes: &[u8]) -> Vec<u8> {
    let mut wide = [0; 8];
    wide[8 - bytes.len()..].copy_from_slice(bytes);
    digits(i64::from_le_bytes(wide) >> (64 - 8 * bytes.len()))
}

/// For a blob that has been checked.
fn split(
    mut rest: &[u8],
    count: u64,
    size: fn(&[u8]) -> Option<usize>,
) -> impl Iterator<Item = &[u8]> {
    (0..count).map_while(move |_| rest.split_off(..size(rest)?))
}

pub fn of_listpack(blob: &[u8]) -> Checked<Vec<Vec<u8>>> {
    let count = packed::listpack(blob)?;
    let read = |entry: &[u8]| {
        let first = usize::from(entry[0]);
        let second = usize::from(entry[1]);
        match first {
            0..0x80 => digits(first as i64),
            0x80..0xc0 => entry[1..][..first & 0x3f].to_vec(),
            0xc0..0xe0 => digits((((first << 8 | second) << 3) as i16 >> 3).into()),
            0xe0..0xf0 => entry[2..][..(first & 0xf) << 8 | second].to_vec(),
            0xf0 => {
                let length = u32::from_le_bytes([entry[1], entry[2], entry[3], entry[4]]);
                entry[5..][..length as usize].to_vec()
            }
            0xf1..=0xf3 => signed(&entry[1..][..first - 0xf1 + 2]),
            _ => signed(&entry[1..9]),
        }
    };
    Ok(split(&blob[6..], count, packed::listpack_entry_size).map(read).collect())
}

pub fn of_ziplist(blob: &[u8]) -> Checked<Vec<Vec<u8>>> {
    let count = packed::ziplist(blob)?;
    let read = |entry: &[u8]| {
        let entry = &entry[if entry[0] == 0xfe { 5 } else { 1 }..];
        match entry[0] {
            0..0x40 => entry[1..].to_vec(),
            0x40..0x80 => entry[2..].to_vec(),
            0x80..0xc0 => entry[5..].to_vec(),
            small @ 0xf1..=0xfd => digits((small - 0xf1).into()),
            _ => signed(&entry[1..]),
        }
    };
    Ok(split(&blob[10..], count, packed::ziplist_entry_size).map(read).collect())
}

pub fn of_intset(blob: &[u8]) -> Checked<Vec<Vec<u8>>> {
    packed::intset(blob)?;
    Ok(blob[8..].chunks(blob[0].into()).map(signed).collect())
}

#[derive(Default)]
pub struct Listpack {
    entries: Vec<u8>,
    count: usize,
}

impl Listpack {
    pub fn push_int(&mut self, number: i64) {
        match number {
            0..0x80 => self.push_entry(&[number as u8], &[]),
            -4096..4096 => self.push_entry(&(number as u16 & 0x1fff | 0xc000).to_be_bytes(), &[]),
            _ => self.push_entry(&[0xf4], &number.to_le_bytes()),
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        match (canonical_integer(bytes), bytes.len()) {
            (Some(number), _) => self.push_int(number),
            (_, length @ 0..0x40) => self.push_entry(&[0x80 | length as u8], bytes),
            (_, length @ ..0x1000) => {
                self.push_entry(&(0xe000 | length as u16).to_be_bytes(), bytes)
            }
            (_, length) => {
                self.push_entry(&[&[0xf0][..], &(length as u32).to_le_bytes()].concat(), bytes);
            }
        }
    }

    fn push_entry(&mut self, header: &[u8], body: &[u8]) {
        self.entries.extend(header);
        self.entries.extend(body);
        let size = header.len() + body.len();
        let last = size.ilog2() / 7;
        let more = |group| if group == last { 0 } else { 0x80 };
        self.entries.extend((0..=last).rev().map(|at| (size >> (7 * at)) as u8 & 0x7f | more(at)));
        self.count += 1;
    }

    pub fn finish(self) -> Vec<u8> {
        let size = (self.entries.len() as u32 + 7).to_le_bytes();
        let count = u16::try_from(self.count).unwrap_or(u16::MAX).to_le_bytes();
        [&size[..], &count, &self.entries, &[0xff]].concat()
    }
}
