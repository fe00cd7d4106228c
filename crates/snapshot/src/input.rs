//! A buffered byte source that knows its offset and the checksum of what it has handed out.
//!
//! Nothing is allocated on the word of a length field: buffers grow only as data arrives.

use std::io::{ErrorKind, Read};

use crc_fast::{CrcAlgorithm, Digest};

use crate::error::{Cause, Checked, Error, Result};

/// The most that `take` and `peek` can return. Small enough to stay in the processor's cache.
pub const WINDOW: usize = 256 << 10;

pub struct Input<'a> {
    source: Box<dyn Read + 'a>,
    buffer: Box<[u8]>,
    position: usize,
    end: usize,
    /// The offset and the checksum of all that came before `buffer`.
    base: u64,
    digest: Digest,
    /// What has been handed out since `start_recording`, up to this position in `buffer`.
    recording: Option<(Vec<u8>, usize)>,
}

impl<'a> Input<'a> {
    pub fn new(source: impl Read + 'a) -> Self {
        Self::with_window(source, WINDOW)
    }

    pub fn of(bytes: &'a [u8]) -> Self {
        Self::with_window(bytes, bytes.len().min(WINDOW))
    }

    fn with_window(source: impl Read + 'a, window: usize) -> Self {
        Self {
            source: Box::new(source),
            buffer: vec![0; window].into(),
            recording: None,
            position: 0,
            end: 0,
            base: 0,
            digest: Digest::new(CrcAlgorithm::Crc64Redis),
        }
    }

    pub fn start_recording(&mut self) {
        self.recording = Some((Vec::new(), self.position));
    }

    pub fn end_recording(&mut self) -> Vec<u8> {
        let (mut recorded, from) = self.recording.take().unwrap_or((Vec::new(), self.position));
        recorded.extend(&self.buffer[from..self.position]);
        recorded
    }

    pub fn offset(&self) -> u64 {
        self.base + self.position as u64
    }

    pub fn checksum(&self) -> u64 {
        let mut digest = self.digest;
        digest.update(&self.buffer[..self.position]);
        digest.finalize()
    }

    pub fn error(&self, cause: Cause) -> Error {
        Error::new(self.offset(), cause)
    }

    pub fn damaged(&self, what: &'static str) -> Error {
        self.error(Cause::Damaged(what))
    }

    /// Places a fault that was found in the bytes just read.
    #[inline]
    pub fn check<T>(&self, checked: Checked<T>) -> Result<T> {
        checked.map_err(|what| self.damaged(what))
    }

    /// Buffers `count` bytes, or all that is left.
    #[cold]
    fn refill(&mut self, count: usize) -> Result<()> {
        self.digest.update(&self.buffer[..self.position]);
        if let Some((recorded, from)) = &mut self.recording {
            recorded.extend(&self.buffer[std::mem::take(from)..self.position]);
        }
        self.buffer.copy_within(self.position..self.end, 0);
        self.base += self.position as u64;
        self.end -= std::mem::take(&mut self.position);
        while self.end < count {
            let cause = match self.source.read(&mut self.buffer[self.end..]) {
                Ok(0) => break,
                Ok(read) => {
                    self.end += read;
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => Cause::Truncated,
                Err(error) => Cause::Io(error),
            };
            return Err(Error::new(self.base + self.end as u64, cause));
        }
        Ok(())
    }

    /// The next `count` bytes, or fewer at the end of the input.
    #[inline]
    pub fn peek_up_to(&mut self, count: usize) -> Result<&[u8]> {
        if self.end - self.position < count {
            self.refill(count)?;
        }
        Ok(&self.buffer[self.position..self.end.min(self.position + count)])
    }

    #[inline]
    pub fn peek(&mut self, count: usize) -> Result<&[u8]> {
        if self.end - self.position < count {
            self.refill(count)?;
            if self.end < count {
                return Err(Error::new(self.base + self.end as u64, Cause::Truncated));
            }
        }
        Ok(&self.buffer[self.position..self.position + count])
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&[u8]> {
        self.peek(count)?;
        self.position += count;
        Ok(&self.buffer[self.position - count..self.position])
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into().expect("take returns N bytes"))
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.array::<1>()?[0])
    }

    /// Hands the next `count` bytes to `sink`, in pieces.
    #[inline]
    pub fn stream(&mut self, mut count: u64, mut sink: impl FnMut(&[u8])) -> Result<()> {
        while count > 0 {
            self.peek(1)?;
            let piece = count.min((self.end - self.position) as u64);
            sink(self.take(piece as usize)?);
            count -= piece;
        }
        Ok(())
    }

    #[inline]
    pub fn skip(&mut self, count: u64) -> Result<()> {
        self.stream(count, |_| ())
    }

    /// Reads to the end, which also makes a decompressor verify its own checksum.
    pub fn drain(&mut self) -> Result<u64> {
        let start = self.offset();
        while !self.peek_up_to(1)?.is_empty() {
            self.position = self.end;
        }
        Ok(self.offset() - start)
    }
}
