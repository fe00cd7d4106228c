//! Bytes that are appended at one end and consumed at the other.

use std::io::{self, Write};

/// Above this, an emptied buffer gives its memory back.
const KEPT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Buffer {
    /// Append here. The first `consumed` bytes are stale.
    pub bytes: Vec<u8>,
    consumed: usize,
}

impl Buffer {
    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() - self.consumed
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.consumed += count;
        // Moving at most four bytes per byte consumed keeps both time and waste proportional.
        if self.consumed * 4 >= self.len() {
            self.bytes.drain(..self.consumed);
            self.consumed = 0;
            if self.bytes.capacity() > KEPT_BYTES {
                self.bytes.shrink_to_fit();
            }
        }
    }

    pub fn prepend(&mut self, bytes: &[u8]) {
        *self = Self { bytes: [bytes, self.unread()].concat(), consumed: 0 };
    }

    /// Writes up to `most` bytes in one call, and returns how many were taken.
    #[inline]
    pub fn write_to(&mut self, stream: &mut impl Write, most: usize) -> io::Result<usize> {
        let written = match stream.write(&self.unread()[..most.min(self.len())]) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            result => result?,
        };
        self.consume(written);
        Ok(written)
    }
}

/// Emptied buffers, so that an idle client holds none and a busy one allocates none.
#[derive(Default)]
pub struct Spares(Vec<Vec<u8>>);

impl Spares {
    const MOST: usize = 256;
    const LARGEST: usize = 64 << 10;

    #[inline]
    pub fn lend(&mut self, buffer: &mut Buffer) {
        if buffer.bytes.capacity() == 0 {
            buffer.bytes = self.0.pop().unwrap_or_default();
        }
    }

    #[inline]
    pub fn reclaim_if_empty(&mut self, buffer: &mut Buffer) {
        if buffer.is_empty() && buffer.bytes.capacity() > 0 {
            let bytes = std::mem::take(&mut buffer.bytes);
            if bytes.capacity() <= Self::LARGEST && self.0.len() < Self::MOST {
                self.0.push(bytes);
            }
        }
    }
}
