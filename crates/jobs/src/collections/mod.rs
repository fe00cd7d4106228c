//! Reading and writing one big key in parts.

mod list;
mod members;
mod stream;
mod stream_writing;

use cotenant_snapshot::Kind;

pub(crate) use list::{End, ListWalk, anchor_length, occurrences};
pub(crate) use members::{MemberWalk, expire_fields};
pub(crate) use stream::{Groups, StreamHead};
pub(crate) use stream_writing::Rebuild;

use crate::keyspace::{Batch, digits, int_of};
use crate::{Error, Keyspace, Result};

/// A key on one pool.
#[derive(Clone)]
pub(crate) struct StoredKey {
    pub database: u8,
    pub name: Vec<u8>,
    /// About what one of its members takes, which sizes the parts.
    pub member_bytes: usize,
}

impl Keyspace {
    pub(crate) fn key(&self, database: u8, name: &[u8]) -> StoredKey {
        StoredKey { database, name: self.stored(database, name), member_bytes: 1 }
    }

    /// How many of the key's members one call handles.
    pub(crate) fn step(&self, key: &StoredKey) -> usize {
        (self.pace().bytes() / key.member_bytes.max(1)).clamp(1, self.pace().members())
    }

    /// Runs one command on the key.
    pub(crate) async fn on(
        &mut self,
        key: &StoredKey,
        command: &str,
        rest: &[&[u8]],
    ) -> Result<crate::keyspace::Replies> {
        self.call(key.database, &Batch::one(command, &key.name, rest)).await
    }

    pub(crate) async fn int_on(
        &mut self,
        key: &StoredKey,
        command: &str,
        rest: &[&[u8]],
    ) -> Result<i64> {
        int_of(self.on(key, command, rest).await?.first()?)
    }

    pub(crate) async fn kind(&mut self, key: &StoredKey) -> Result<Option<Kind>> {
        let replies = self.on(key, "TYPE", &[]).await?;
        let name = replies.first()?.text().ok_or_else(Error::malformed)?;
        Ok((name != "none").then(|| Kind::from_name(name)))
    }

    pub(crate) async fn length(&mut self, key: &StoredKey, kind: &Kind) -> Result<u64> {
        let Some(command) = kind.length_command() else { return Ok(1) };
        Ok(self.int_on(key, command, &[]).await? as u64)
    }

    pub(crate) async fn expire(&mut self, key: &StoredKey, at_ms: Option<i64>) -> Result<()> {
        match at_ms {
            Some(at_ms) => self.on(key, "PEXPIREAT", &[&digits(at_ms)]).await.map(drop),
            None => self.on(key, "PERSIST", &[]).await.map(drop),
        }
    }

    pub(crate) async fn delete(&mut self, key: &StoredKey) -> Result<()> {
        self.on(key, "UNLINK", &[]).await.map(drop)
    }

    /// `count` bytes of a string, or as many as there are.
    pub(crate) async fn text(&mut self, key: &StoredKey, from: u64, count: u64) -> Result<Vec<u8>> {
        let replies = self.on(key, "GETRANGE", &[&digits(from), &digits(from + count - 1)]).await?;
        crate::keyspace::bytes_of(replies.first()?)
    }
}
