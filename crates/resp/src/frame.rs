//! Looking inside replies that have arrived whole.

use crate::{ReplyScanner, parse_int};

/// One complete frame. An accessor gives `None`, or nothing, for a frame of another type.
#[derive(Clone, Copy)]
pub struct Frame<'a>(&'a [u8]);

impl<'a> Frame<'a> {
    /// The frame as it was on the wire.
    pub fn raw(self) -> &'a [u8] {
        self.0
    }

    pub fn kind(self) -> u8 {
        self.0[0]
    }

    /// The first line, with its CRLF.
    pub fn header(self) -> &'a [u8] {
        &self.0[..memchr::memchr(b'\n', self.0).map_or(self.0.len(), |end| end + 1)]
    }

    pub fn is_null(self) -> bool {
        matches!(self.0, b"$-1\r\n" | b"*-1\r\n" | b"_\r\n")
    }

    pub fn is_ok(self) -> bool {
        self.0 == b"+OK\r\n"
    }

    pub fn error(self) -> Option<&'a [u8]> {
        self.0.strip_prefix(b"-")?.strip_suffix(b"\r\n")
    }

    pub fn int(self) -> Option<i64> {
        parse_int(self.0.strip_prefix(b":")?.strip_suffix(b"\r\n")?)
    }

    /// The contents of any kind of string, or the digits of a double.
    pub fn string(self) -> Option<&'a [u8]> {
        let start = match self.kind() {
            b'+' | b',' => 1,
            b'$' => self.header().len(),
            b'=' => self.header().len() + "txt:".len(),
            _ => return None,
        };
        self.0.get(start..self.0.len() - 2)
    }

    pub fn text(self) -> Option<&'a str> {
        str::from_utf8(self.string()?).ok()
    }

    /// The elements of an aggregate; a map's names and values come in turn.
    pub fn items(self) -> Frames<'a> {
        match self.kind() {
            b'*' | b'~' | b'>' | b'%' => Frames(&self.0[self.header().len()..]),
            _ => Frames(&[]),
        }
    }

    pub fn item(self, index: usize) -> Option<Self> {
        self.items().nth(index)
    }

    /// The elements two by two.
    pub fn pairs(self) -> impl Iterator<Item = (Self, Self)> {
        let mut items = self.items();
        std::iter::from_fn(move || Some((items.next()?, items.next()?)))
    }

    /// The value after `name` in a map, or in an array of names and values.
    pub fn field(self, name: &str) -> Option<Self> {
        self.pairs().find(|(key, _)| key.string() == Some(name.as_bytes())).map(|(_, value)| value)
    }
}

/// The complete frames at the start of some bytes.
#[derive(Clone)]
pub struct Frames<'a>(&'a [u8]);

impl<'a> Frames<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// The bytes not yet iterated over.
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = Frame<'a>;

    fn next(&mut self) -> Option<Frame<'a>> {
        let scanned = ReplyScanner::default().scan(self.0, 1).ok().filter(|s| s.replies == 1)?;
        let frame;
        (frame, self.0) = self.0.split_at(scanned.bytes);
        Some(Frame(frame))
    }
}
