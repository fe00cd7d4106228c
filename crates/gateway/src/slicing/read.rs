//! A read of all or much of a collection: what it asks for, and how to find out how much that is.

use std::ops::Range;

use cotenant_commands::Command;
use cotenant_resp::{Commands, Frame, Frames, Request, parse_int};
use cotenant_tenancy::Prefix;

/// Elements that take a server about a millisecond to return.
pub const BIG: u64 = 5000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Hash,
    HashKeys,
    HashValues,
    Set,
    List,
    Sorted { is_reversed: bool, with_scores: bool },
}

enum Bounds {
    Ranks(i64, i64),
    Scores { min: Vec<u8>, max: Vec<u8>, offset: u64, most: u64 },
}

pub struct WholeRead {
    /// As stored.
    pub key: Vec<u8>,
    pub kind: Kind,
    bounds: Bounds,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    /// Of the whole collection.
    pub length: u64,
    /// What the read returns, in its own direction.
    pub ranks: Range<u64>,
}

impl Extent {
    pub fn elements(&self) -> u64 {
        self.ranks.end - self.ranks.start
    }
}

impl WholeRead {
    /// `None` for a request that cannot return much, or that the server should judge for itself.
    pub fn parse(command: &Command, request: Request, prefix: &Prefix) -> Option<Self> {
        let (kind, bounds) = match command.name {
            "hgetall" => (Kind::Hash, Bounds::Ranks(0, -1)),
            "hkeys" => (Kind::HashKeys, Bounds::Ranks(0, -1)),
            "hvals" => (Kind::HashValues, Bounds::Ranks(0, -1)),
            "smembers" => (Kind::Set, Bounds::Ranks(0, -1)),
            "lrange" => (Kind::List, ranks(request)?),
            name => sorted(name, request)?,
        };
        Some(Self { key: prefix.store(request.arg(1))?, kind, bounds })
    }

    /// Quick commands whose replies give the extent.
    pub fn measure(&self) -> Commands {
        let key = &self.key[..];
        let length: &[u8] = match self.kind {
            Kind::Hash | Kind::HashKeys | Kind::HashValues => b"HLEN",
            Kind::Set => b"SCARD",
            Kind::List => b"LLEN",
            Kind::Sorted { .. } => b"ZCARD",
        };
        let commands = Commands::one(&[length, key]);
        let Bounds::Scores { min, max, .. } = &self.bounds else { return commands };
        let onwards: [&[u8]; 2] = match self.kind {
            Kind::Sorted { is_reversed: true, .. } => [b"-inf", max],
            _ => [min, b"+inf"],
        };
        commands.and(&[b"ZCOUNT", key, min, max]).and(&[b"ZCOUNT", key, onwards[0], onwards[1]])
    }

    /// `None` after an error, such as for a key of another type.
    pub fn extent(&self, replies: Frames) -> Option<Extent> {
        let mut numbers = replies.map(Frame::int);
        let mut next = || u64::try_from(numbers.next()??).ok();
        let length = next()?;
        let (start, end) = match self.bounds {
            Bounds::Ranks(first, last) => {
                let place = |rank: i64| if rank < 0 { rank + length as i64 } else { rank };
                (place(first).max(0) as u64, place(last).saturating_add(1).max(0) as u64)
            }
            Bounds::Scores { offset, most, .. } => {
                let (within, first) = (next()?, length.checked_sub(next()?)?);
                let start = first + offset;
                (start, (first + within).min(start.saturating_add(most)))
            }
        };
        let end = end.min(length);
        Some(Extent { length, ranks: start.min(end)..end })
    }
}

fn ranks(request: Request) -> Option<Bounds> {
    let (first, last) = (parse_int(request.get(2)?)?, parse_int(request.get(3)?)?);
    let is_short = match (first < 0, last < 0) {
        (false, true) => false,
        (true, false) => first.unsigned_abs().min(last as u64) < BIG,
        _ => last - first.max(-i64::MAX) < BIG as i64,
    };
    (!is_short).then_some(Bounds::Ranks(first, last))
}

fn sorted(name: &str, request: Request) -> Option<(Kind, Bounds)> {
    let (mut is_reversed, mut by_score) = (name.starts_with("zrev"), name.ends_with("byscore"));
    let (mut with_scores, mut limit, mut at) = (false, None, 4);
    while at < request.len() {
        if request.is(at, "withscores") {
            with_scores = true;
        } else if request.is(at, "limit") {
            limit = Some((parse_int(request.get(at + 1)?)?, parse_int(request.get(at + 2)?)?));
            at += 2;
        } else if name == "zrange" && !is_reversed && request.is(at, "rev") {
            is_reversed = true;
        } else if name == "zrange" && !by_score && request.is(at, "byscore") {
            by_score = true;
        } else {
            return None;
        }
        at += 1;
    }
    let kind = Kind::Sorted { is_reversed, with_scores };
    if !by_score {
        return Some((kind, ranks(request).filter(|_| limit.is_none())?));
    }
    let (offset, most) = limit.unwrap_or((0, -1));
    let (offset, most) = (u64::try_from(offset).ok()?, u64::try_from(most).unwrap_or(u64::MAX));
    let [min, max] = if is_reversed { [3, 2] } else { [2, 3] }.map(|at| request.arg(at).to_vec());
    (most >= BIG).then_some((kind, Bounds::Scores { min, max, offset, most }))
}
