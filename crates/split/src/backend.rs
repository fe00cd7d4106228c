//! What a split key needs of its surroundings.

use std::time::Duration;

use cotenant_resp::{Commands, Encode, Frame, Frames, Protocol};
use cotenant_tenancy::slots::slot_of;

use crate::Bytes;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each reads as the reply to a client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// From a server, or from the way to it.
    #[error("{0}")]
    Reply(String),
    #[error("SPLITLOST A part of this split key has been lost. Restore it, or delete the key")]
    Lost,
    /// Nothing has been changed.
    #[error("TRYAGAIN This split key is busy")]
    Busy,
    /// The buckets that a command was working on have been replaced.
    #[error("TRYAGAIN This key was split, merged or deleted while the command ran")]
    Changed,
    #[error("ERR This key was split, merged or deleted while the command ran. It may have run")]
    Uncertain,
    #[error("ERR The copy does not have as many members as the key")]
    Mismatch,
    #[error("SPLITKEY {0} cannot be used on a split key")]
    Unsupported(String),
}

impl Error {
    pub(crate) fn malformed() -> Self {
        Self::Reply("ERR The stored form of a split key is damaged or of a later version".into())
    }

    pub(crate) fn reserved_member() -> Self {
        Self::Unsupported("That member's name".into())
    }

    pub(crate) fn reply(text: &str) -> Self {
        Self::Reply(text.into())
    }
}

pub trait Backend {
    /// Sends each command to the primary of its slot, in order, and returns the replies in order.
    /// It follows redirects, and repeats nothing that may have run.
    fn send(&mut self, batch: &Batch) -> impl Future<Output = Result<Bytes>>;

    /// The same for commands of one slot that may block their connection.
    fn send_apart(&mut self, batch: &Batch) -> impl Future<Output = Result<Bytes>> {
        self.send(batch)
    }

    /// The number of the slot's shard, if the key is spread over shards and that one has replicas.
    fn replicated_shard(&mut self, _slot: u16) -> impl Future<Output = Option<usize>> {
        async { None }
    }

    fn sleep(&mut self, delay: Duration) -> impl Future<Output = ()>;

    /// Tells these servers from those that the key was on before a move, whose cursors differ.
    fn placement(&self) -> u64 {
        0
    }

    /// Is told of each member of a bucket that the next batch may write.
    fn will_write(&mut self, _bucket: &[u8], _member: &[u8]) {}

    /// Whether a blocking pop is to look again. If not, its reply is empty.
    fn may_wait(&mut self) -> impl Future<Output = bool> {
        async { true }
    }

    /// Fails if the reply is no longer wanted, or may not grow to this size.
    fn keep_going(&mut self, held_bytes: usize) -> impl Future<Output = Result<()>>;
}

/// Commands, each on keys of one slot.
#[derive(Default)]
pub struct Batch {
    pub commands: Commands,
    pub slots: Vec<u16>,
    pub protocol: Protocol,
    /// How many of them are scripts, which cost several times as much.
    pub scripts: u32,
}

impl Batch {
    pub(crate) fn one<T: AsRef<[u8]>>(verb: &str, key: &[u8], rest: &[T]) -> Self {
        let mut batch = Self::default();
        batch.add(verb, key, rest);
        batch
    }

    /// `verb` is the words before the key.
    pub(crate) fn add<T: AsRef<[u8]>>(&mut self, verb: &str, key: &[u8], rest: &[T]) {
        let out = self.begin(key, verb.split(' ').count() + 1 + rest.len());
        verb.split(' ').for_each(|word| out.bulk(word));
        out.bulk(key);
        rest.iter().for_each(|word| out.bulk(word));
    }

    pub(crate) fn add_bare(&mut self, verb: &str, key: &[u8]) {
        self.add::<&str>(verb, key, &[]);
    }

    pub(crate) fn add_script(&mut self, text: &str, keys: &[Bytes], args: &[&[u8]]) {
        let out = self.begin(&keys[0], 3 + keys.len() + args.len());
        out.bulk("EVAL");
        out.bulk(text);
        out.bulk(keys.len().to_string());
        keys.iter().for_each(|key| out.bulk(key));
        args.iter().for_each(|word| out.bulk(word));
        self.scripts += 1;
    }

    pub(crate) fn begin(&mut self, key: &[u8], words: usize) -> &mut Bytes {
        self.slots.push(slot_of(key));
        self.commands.count += 1;
        self.commands.bytes.array(words);
        &mut self.commands.bytes
    }
}

/// The first reply, unless it is an error.
pub(crate) fn first(replies: &[u8]) -> Result<Frame<'_>> {
    checked(Frames::new(replies).next().ok_or_else(Error::malformed)?)
}

pub(crate) fn checked(reply: Frame) -> Result<Frame> {
    match reply.error() {
        Some(text) => Err(Error::Reply(String::from_utf8_lossy(text).into())),
        None => Ok(reply),
    }
}

pub(crate) fn int_of(frame: Frame) -> Result<i64> {
    checked(frame)?.int().or_else(|| frame.text()?.parse().ok()).ok_or_else(Error::malformed)
}

pub(crate) fn bytes_of(frame: Frame) -> Result<Bytes> {
    checked(frame)?.string().map(<[u8]>::to_vec).ok_or_else(Error::malformed)
}

pub(crate) fn strings_of(array: Frame) -> Result<Vec<Bytes>> {
    checked(array)?.items().map(bytes_of).collect()
}

pub(crate) fn item(array: Frame, index: usize) -> Result<Frame> {
    checked(array)?.item(index).ok_or_else(Error::malformed)
}
