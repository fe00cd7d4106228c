//! The lengths and strings that every other part of a snapshot is made of.

use crate::error::Result;
use crate::input::{Input, WINDOW};
use crate::{Head, lzf};

/// The longest key or packed node that is held in memory; servers stop at the same size.
const MAX_HELD_BYTES: u64 = 1 << 30;

/// How a string is stored. Any bytes come next in the input.
#[derive(Clone, Copy)]
pub enum Stored {
    Plain(u64),
    Integer(i32),
    Lzf { compressed: u64, length: u64 },
}

impl Stored {
    #[inline]
    pub fn length(self) -> u64 {
        match self {
            Self::Plain(length) | Self::Lzf { length, .. } => length,
            Self::Integer(number) => {
                let digits = number.unsigned_abs().checked_ilog10().unwrap_or(0) + 1;
                u64::from(digits) + u64::from(number < 0)
            }
        }
    }
}

impl Input<'_> {
    #[inline]
    pub fn length(&mut self) -> Result<u64> {
        let first = self.byte()?;
        self.length_from(first)
    }

    #[inline]
    fn length_from(&mut self, first: u8) -> Result<u64> {
        match first {
            0..0x40 => Ok(first.into()),
            0x40..0x80 => Ok(u64::from(first & 0x3f) << 8 | u64::from(self.byte()?)),
            0x80 => Ok(u32::from_be_bytes(self.array()?).into()),
            0x81 => Ok(u64::from_be_bytes(self.array()?)),
            _ => Err(self.damaged("a length has an unknown encoding")),
        }
    }

    pub fn skip_lengths(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| self.length().map(drop))
    }

    #[inline]
    pub fn string_header(&mut self) -> Result<Stored> {
        Ok(match self.byte()? {
            0xc0 => Stored::Integer(i8::from_le_bytes(self.array()?).into()),
            0xc1 => Stored::Integer(i16::from_le_bytes(self.array()?).into()),
            0xc2 => Stored::Integer(i32::from_le_bytes(self.array()?)),
            0xc3 => {
                let (compressed, length) = (self.length()?, self.length()?);
                if length > compressed.saturating_mul(lzf::MAX_RATIO) {
                    return Err(self.damaged(lzf::BAD_LENGTH));
                }
                Stored::Lzf { compressed, length }
            }
            first => Stored::Plain(self.length_from(first)?),
        })
    }

    /// Checks and passes a string of any size. Returns its length.
    #[inline]
    pub fn skip_string(&mut self) -> Result<u64> {
        let stored = self.string_header()?;
        self.skip_body(stored)?;
        Ok(stored.length())
    }

    #[inline]
    pub fn skip_body(&mut self, stored: Stored) -> Result<()> {
        match stored {
            Stored::Plain(length) => self.skip(length),
            Stored::Integer(_) => Ok(()),
            Stored::Lzf { compressed, length } => self.skip_lzf(compressed, length),
        }
    }

    fn skip_lzf(&mut self, mut compressed: u64, length: u64) -> Result<()> {
        let mut produced = 0;
        while compressed > 0 {
            let piece = self.peek(compressed.min(WINDOW as u64) as usize)?;
            let used = lzf::measure(piece, &mut produced);
            let used = self.check(used)? as u64;
            if used == 0 {
                return Err(self.damaged(lzf::BAD_LENGTH));
            }
            self.skip(used)?;
            compressed -= used;
        }
        if produced == length { Ok(()) } else { Err(self.damaged(lzf::BAD_LENGTH)) }
    }

    /// Copies the start of the string whose header was just read, and stays in place.
    pub fn peek_head(&mut self, stored: Stored, head: &mut Head) -> Result<()> {
        let (size, lzf) = match stored {
            Stored::Plain(length) => (length, false),
            Stored::Lzf { compressed, .. } => (compressed, true),
            Stored::Integer(_) => (0, false),
        };
        head.set(self.peek(size.min(Head::BYTES as u64) as usize)?, lzf);
        Ok(())
    }

    pub fn owned_string(&mut self) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        self.string(&mut out).map(|()| out)
    }

    /// Reads a string into `out`, replacing what it held.
    pub fn string(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let stored = self.string_header()?;
        if stored.length() > MAX_HELD_BYTES {
            return Err(self.damaged("a name or a packed node claims to be over 1 GiB"));
        }
        out.clear();
        match stored {
            Stored::Plain(length) => return self.stream(length, |piece| out.extend(piece)),
            Stored::Integer(number) => out.extend(number.to_string().bytes()),
            Stored::Lzf { compressed, length } => {
                let used = if compressed <= WINDOW as u64 {
                    lzf::expand(self.take(compressed as usize)?, length as usize, out)
                } else if compressed <= 2 * length {
                    let mut whole = Vec::new();
                    self.stream(compressed, |piece| whole.extend(piece))?;
                    lzf::expand(&whole, length as usize, out)
                } else {
                    Err(lzf::BAD_LENGTH)
                };
                if self.check(used)? as u64 != compressed || out.len() as u64 != length {
                    return Err(self.damaged(lzf::BAD_LENGTH));
                }
            }
        }
        Ok(())
    }
}

/// Appends `bytes` as an uncompressed string.
pub fn write_string(out: &mut Vec<u8>, bytes: &[u8]) {
    write_length(out, bytes.len() as u64);
    out.extend(bytes);
}

pub fn write_length(out: &mut Vec<u8>, length: u64) {
    match length {
        length @ 0..0x40 => out.push(length as u8),
        length @ 0x40..0x4000 => out.extend((0x4000 | length as u16).to_be_bytes()),
        length @ 0x4000..=0xffff_ffff => {
            out.push(0x80);
            out.extend((length as u32).to_be_bytes());
        }
        length => {
            out.push(0x81);
            out.extend(length.to_be_bytes());
        }
    }
}
