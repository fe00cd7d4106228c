//! Big keys, which are copied and compared in parts while they change.
//!
//! A walk over a key is right for what was not written meanwhile. The journals name the rest,
//! and a patch then reads only that. So the work of a round follows the writes, not the size.

mod list;
mod members;
mod stream;
mod string;

use cotenant_snapshot::Kind;

use super::Gateways;
use super::mover::{Mover, Stop};
use crate::collections::StoredKey;
use crate::compare::{Verdict, same_time};
use crate::journal::Key;
use crate::values::{Item, Value};
use crate::{Change, Error, Part, now_ms};

/// Lists, streams and strings are in large blocks, which a server dumps in about a millisecond
/// for each megabyte.
const BLOCK_BYTES: u64 = 2 << 20;
/// How far a server's clock may be ahead of a gateway's.
const CLOCK_SLACK_MS: i64 = 250;

/// A key that expires and is made again has changed as a whole, whichever part the journals name.
fn require_unexpired(times_ms: &[Option<i64>]) -> Result<(), Error> {
    let has_passed = times_ms.iter().flatten().any(|at| *at <= now_ms() + CLOCK_SLACK_MS);
    if has_passed { Err(Error::KeyChanged) } else { Ok(()) }
}

pub(super) struct Big {
    key: Key,
    from: StoredKey,
    to: StoredKey,
    kind: Kind,
    /// Whether the target has a key of the same type.
    is_there: bool,
}

impl<H: Gateways> Mover<'_, H> {
    /// Makes the target's key like the source's, and says how it found it.
    pub(super) async fn reconcile(&mut self, database: u8, item: Item) -> Result<Verdict, Stop> {
        let key = (database, item.name.clone());
        let reconciled = self.try_reconcile(database, item).await;
        Ok(self.unless_changed(key, reconciled)?.unwrap_or(Verdict::Unclear))
    }

    /// Brings a key up to date that has changed only in this part.
    pub(super) async fn patch(
        &mut self,
        database: u8,
        item: Item,
        part: &Part,
    ) -> Result<(), Stop> {
        let key = (database, item.name.clone());
        let patched = self.try_patch(database, &item, part).await;
        self.unless_changed(key, patched).map(drop)
    }

    /// A key that has changed under a walk or a patch is left for the next round.
    fn unless_changed<T>(&mut self, key: Key, done: Result<T, Stop>) -> Result<Option<T>, Stop> {
        match done {
            Err(Stop::Error(Error::KeyChanged)) => {
                self.watch.backlog.add(key, Change::Whole);
                Ok(None)
            }
            done => done.map(Some),
        }
    }

    async fn look_at(&mut self, database: u8, item: &Item) -> Result<Big, Stop> {
        let mut from = self.source.key(database, &item.name);
        let mut to = self.target.key(database, &item.name);
        let (kind, there) = tokio::try_join!(self.source.kind(&from), self.target.kind(&to))?;
        let kind = kind.ok_or(Error::KeyChanged)?;
        let length = self.source.length(&from, &kind).await?;
        from.member_bytes = (item.bytes / length.max(1)) as usize;
        to.member_bytes = from.member_bytes;
        let key = (database, item.name.clone());
        if kind == Kind::Stream {
            self.watch.note_stream(key.clone());
        }
        Ok(Big { key, from, to, is_there: there.as_ref() == Some(&kind), kind })
    }

    async fn try_reconcile(&mut self, database: u8, item: Item) -> Result<Verdict, Stop> {
        let big = self.look_at(database, &item).await?;
        let is_whole = match big.kind {
            Kind::Array | Kind::Module(_) => true,
            Kind::List | Kind::Stream | Kind::String => {
                self.is_hurried() && item.bytes <= BLOCK_BYTES
            }
            _ => false,
        };
        if is_whole {
            let mut items = [item];
            self.source.fetch(database, &mut items, u64::MAX).await?;
            self.target.write(database, &items, &self.source.versions).await?;
            return Ok(Verdict::Unclear);
        }
        if !big.is_there {
            self.target.delete(&big.to).await?;
        }
        let was_same = match big.kind {
            Kind::String => self.reconcile_string(&big).await?,
            Kind::List => self.reconcile_list(&big).await?,
            Kind::Stream => self.reconcile_stream(&big).await?,
            _ => self.reconcile_members(&big).await?,
        };
        let expired_alike = self.settle(&big).await?;
        require_unexpired(&[item.expires_at_ms])?;
        Ok(match big.is_there && was_same && expired_alike {
            true => Verdict::Same,
            false if self.watch.has_expiring_fields(&big.key) => Verdict::Unclear,
            false => Verdict::Differs,
        })
    }

    async fn try_patch(&mut self, database: u8, item: &Item, part: &Part) -> Result<(), Stop> {
        let copy = self.target.measure(database, vec![item.name.clone()]).await?;
        let big = self.look_at(database, item).await?;
        match big.kind {
            _ if !big.is_there => return Err(Error::KeyChanged.into()),
            Kind::String => self.patch_string(&big, part).await?,
            Kind::List => self.patch_list(&big, part.at_ends).await?,
            Kind::Stream => self.patch_stream(&big, part).await?,
            Kind::Hash | Kind::Set | Kind::SortedSet => self.patch_members(&big, part).await?,
            Kind::Array | Kind::Module(_) => return Err(Error::KeyChanged.into()),
        }
        self.settle(&big).await?;
        Ok(require_unexpired(&[part.expires_at_ms, item.expires_at_ms, copy[0].expires_at_ms])?)
    }

    async fn lengths(&mut self, big: &Big) -> Result<(u64, u64), Error> {
        tokio::try_join!(
            self.source.length(&big.from, &big.kind),
            self.target.length(&big.to, &big.kind)
        )
    }

    /// Copies the expiry time, and returns whether it was the same. Lengths that differ must be
    /// explained by a later write, or the key is walked again.
    async fn settle(&mut self, big: &Big) -> Result<bool, Stop> {
        let (database, name) = &big.key;
        let (ours, theirs) = tokio::try_join!(
            self.source.measure(*database, vec![name.clone()]),
            self.target.measure(*database, vec![name.clone()])
        )?;
        if ours[0].value == Value::Absent {
            return Err(Error::KeyChanged.into());
        }
        let (wanted, present) = (ours[0].expires_at_ms, theirs[0].expires_at_ms);
        if wanted != present {
            self.target.expire(&big.to, wanted).await?;
        }
        let (ours, theirs) = self.lengths(big).await?;
        // A hash's length counts the expired fields that a server has not yet got to.
        if ours != theirs && !self.watch.has_expiring_fields(&big.key) {
            self.unsettled.insert(big.key.clone());
        }
        Ok(same_time(wanted, present, self.expiry_tolerance_ms()))
    }
}
