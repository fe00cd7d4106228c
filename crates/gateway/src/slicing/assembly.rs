//! Putting the reply to a whole read together from slices. It has no clock and no sockets.

use cotenant_resp::{Commands, Encode, Frame, Protocol};

use super::read::{Extent, Kind, WholeRead};
use crate::request::Recent;

/// Either takes a server about a quarter of a millisecond.
const MOST_ELEMENTS: u64 = 500;
const MOST_BYTES: u64 = 256 << 10;
/// The size of the elements is not known at first.
const FIRST_ELEMENTS: u64 = 16;

pub struct Assembly<'a> {
    read: &'a WholeRead,
    extent: Extent,
    reply: Vec<u8>,
    elements: u64,
    /// How many to ask for next.
    slice: u64,
    /// `None` once a scan has come full circle.
    cursor: Option<Vec<u8>>,
    recent: Recent,
}

impl<'a> Assembly<'a> {
    pub fn new(read: &'a WholeRead, extent: Extent, protocol: Protocol) -> Self {
        let (mut reply, count) = (Vec::new(), extent.elements() as usize);
        match (read.kind, protocol) {
            (Kind::Hash, _) => reply.map(protocol, count),
            (Kind::Set, _) => reply.set(protocol, count),
            (Kind::Sorted { with_scores: true, .. }, Protocol::Resp2) => reply.array(count * 2),
            _ => reply.array(count),
        }
        let (cursor, recent) = (Some(b"0".into()), Recent::default());
        Self { read, extent, reply, elements: 0, slice: FIRST_ELEMENTS, cursor, recent }
    }

    pub fn bytes(&self) -> usize {
        self.reply.len()
    }

    /// The command for the next slice; `None` at the end.
    pub fn next_slice(&self) -> Option<Commands> {
        let key = &self.read.key[..];
        let scan = |name: &[u8]| {
            let (cursor, count) = (self.cursor.as_ref()?, self.slice.to_string());
            Some(Commands::one(&[name, key, cursor, b"COUNT", count.as_bytes()]))
        };
        let range = |name: &[u8], with_scores: bool| {
            let (first, count) = (self.extent.ranks.start + self.elements, self.next_ranks());
            let [first, last] = [first, first + count.checked_sub(1)?].map(|rank| rank.to_string());
            let args = [name, key, first.as_bytes(), last.as_bytes(), b"WITHSCORES"];
            Some(Commands::one(&args[..4 + usize::from(with_scores)]))
        };
        match self.read.kind {
            Kind::Hash | Kind::HashKeys | Kind::HashValues => scan(b"HSCAN"),
            Kind::Set => scan(b"SSCAN"),
            Kind::List => range(b"LRANGE", false),
            Kind::Sorted { is_reversed: false, with_scores } => range(b"ZRANGE", with_scores),
            Kind::Sorted { is_reversed: true, with_scores } => range(b"ZREVRANGE", with_scores),
        }
    }

    fn next_ranks(&self) -> u64 {
        self.slice.min(self.extent.elements() - self.elements)
    }

    /// Takes the reply to the last slice. `None` if it is an error.
    pub fn add(&mut self, slice: Frame) -> Option<()> {
        if slice.kind() != b'*' {
            return None;
        }
        match self.read.kind {
            // A slice is short only if the key has changed, which the watch will show.
            Kind::List | Kind::Sorted { .. } => {
                self.reply.raw(slice.items().rest());
                self.elements += self.next_ranks();
            }
            kind => {
                let mut parts = slice.items();
                self.cursor = Some(parts.next()?.string()?.to_vec()).filter(|next| next != b"0");
                self.add_scanned(kind, parts.next()?)?;
            }
        }
        let fitting = self.slice * MOST_BYTES / slice.raw().len() as u64;
        self.slice = fitting.clamp(1, MOST_ELEMENTS.min(self.slice * 4));
        Some(())
    }

    fn add_scanned(&mut self, kind: Kind, page: Frame) -> Option<()> {
        let mut items = page.items();
        while let Some(name) = items.next() {
            let value = if kind == Kind::Set { &[] } else { items.next()?.raw() };
            if self.recent.is_new(name.raw()) {
                self.elements += 1;
                self.reply.raw(if kind == Kind::HashValues { &[] } else { name.raw() });
                self.reply.raw(if kind == Kind::HashKeys { &[] } else { value });
            }
        }
        Some(())
    }

    /// The reply, if the key is as it was and every element was found. A watch does not notice
    /// fields that expire, but these counts do.
    pub fn finish(self, extent_now: &Extent) -> Option<Vec<u8>> {
        let is_whole = self.extent == *extent_now && self.elements == self.extent.elements();
        is_whole.then_some(self.reply)
    }
}
