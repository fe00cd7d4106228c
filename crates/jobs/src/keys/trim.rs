//! Removing some members of one key, a few at a time, while it is in use.
//!
//! Each step says by itself what must go, so a member that has just been added or renewed stays.

use cotenant_resp::{Commands, Frame, Frames, Protocol, RequestBuf};
use cotenant_snapshot::Kind;
use cotenant_split::{Call, Split};
use cotenant_tenancy::slots::slot_of;

use serde::{Deserialize, Serialize};

use super::Wire;
use crate::collections::StoredKey;
use crate::keyspace::{bytes_of, digits, int_of};
use crate::{Error, Keyspace, Result};

const REMOVE_BELOW: &str = "\
local count = math.min(redis.call('ZCOUNT', KEYS[1], '-inf', ARGV[1]), ARGV[2] + 0)
return count > 0 and redis.call('ZREMRANGEBYRANK', KEYS[1], 0, count - 1) or 0";

/// The end of a list at which its old elements are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Oldest {
    Head,
    Tail,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    /// So many stay: the highest scores, the latest entries, or a list's newest elements.
    Keep(u64, Option<Oldest>),
    /// Scores or stream ids below this go.
    Before(String),
    /// Members whose names match go.
    Matching(Vec<u8>),
}

pub struct Trim<'a> {
    keyspace: &'a mut Keyspace,
    key: StoredKey,
    kind: Kind,
    split: Option<Split>,
    rule: Rule,
    step: u64,
}

impl<'a> Trim<'a> {
    /// `name` is as the tenant writes it. It fails if the rule is not one for the key's type.
    pub async fn of(
        keyspace: &'a mut Keyspace,
        (database, name): (u8, &[u8]),
        rule: Rule,
        step: u64,
    ) -> Result<Self> {
        let key =
            StoredKey { database, name: keyspace.stored_name(database, name)?, member_bytes: 1 };
        let kind = keyspace.kind(&key).await?;
        let kind = kind.ok_or_else(|| Error::Failed("there is no such key".into()))?;
        let split = if kind == Kind::Stream { keyspace.find_split(&key.name).await? } else { None };
        let kind = split.as_ref().map_or(kind, |split| Kind::from_name(split.kind.name()));
        let problem = match (&rule, &kind) {
            (Rule::Keep(_, None), Kind::List) => "say which end of the list is its oldest",
            (Rule::Keep(_, Some(_)), Kind::List) => "",
            (Rule::Keep(_, Some(_)), _) => "only a list has an oldest end to be named",
            (Rule::Keep(..) | Rule::Before(_), Kind::SortedSet | Kind::Stream) => "",
            (Rule::Keep(..), _) => "only a list, a sorted set or a stream has an order",
            (Rule::Before(_), _) => "only a sorted set or a stream has scores or ids",
            (Rule::Matching(_), Kind::Hash | Kind::Set | Kind::SortedSet) => "",
            (Rule::Matching(_), _) => "only a hash, a set or a sorted set has named members",
        };
        match problem {
            "" => Ok(Self { keyspace, key, kind, split, rule, step }),
            _ => Err(Error::Failed(format!("the key is a {}: {problem}", kind.name()))),
        }
    }

    /// Returns how many members went, or would. `progress` is told the count so far.
    pub async fn run(&mut self, is_dry_run: bool, mut progress: impl FnMut(u64)) -> Result<u64> {
        let (mut total, mut cursor) = (0, Some(Vec::new()));
        while let Some(position) = cursor {
            let count;
            (count, cursor) = match self.rule.clone() {
                Rule::Keep(kept, _) if is_dry_run => {
                    (self.length().await?.saturating_sub(kept), None)
                }
                Rule::Keep(kept, oldest) => self.keep(kept, oldest).await?,
                Rule::Before(id) if self.kind == Kind::Stream => {
                    self.entries_before(id, position, is_dry_run).await?
                }
                Rule::Before(score) => {
                    self.scores_below(format!("({score}").as_bytes(), is_dry_run).await?
                }
                Rule::Matching(pattern) => self.matching(&pattern, position, is_dry_run).await?,
            };
            total += count;
            progress(total);
        }
        while let Some(split) = &self.split
            && !split.on(&mut Wire(self.keyspace)).discard_kept().await
        {
            tokio::time::sleep(cotenant_split::LEASE).await;
        }
        Ok(total)
    }

    async fn send(&mut self, name: &'static str, rest: &[&[u8]]) -> Result<Vec<u8>> {
        let Some(split) = &self.split else {
            return Ok(self.keyspace.on(&self.key, name, rest).await?.first()?.raw().into());
        };
        let request = RequestBuf::new(&[&[name.as_bytes(), &self.key.name], rest].concat());
        self.keyspace.pacer.wait().await;
        let call = Call { name, request, protocol: Protocol::Resp2 };
        let reply = split.on(&mut Wire(self.keyspace)).execute(&[call]).await.concat();
        Error::check(first(&reply)?, &self.keyspace.pool.name)?;
        Ok(reply)
    }

    async fn count(&mut self, name: &'static str, rest: &[&[u8]]) -> Result<u64> {
        Ok(int_of(first(&self.send(name, rest).await?)?)? as u64)
    }

    async fn length(&mut self) -> Result<u64> {
        match self.kind {
            Kind::List => self.count("llen", &[]).await,
            Kind::Stream => self.count("xlen", &[]).await,
            _ => self.count("zcard", &[]).await,
        }
    }

    /// The server's work goes by the members that it frees, not by the size of the command.
    fn charge(&mut self, members: u64) -> (u64, Option<Vec<u8>>) {
        self.keyspace.pacer.charge(members as u32, 0, 0);
        (members, (members > 0).then(Vec::new))
    }

    async fn keep(&mut self, kept: u64, oldest: Option<Oldest>) -> Result<(u64, Option<Vec<u8>>)> {
        let length = self.length().await?;
        if length <= kept {
            return Ok((0, None));
        }
        let left = kept.max(length.saturating_sub(self.step)) as i64;
        match (&self.kind, oldest) {
            (Kind::Stream, _) => self.send("xtrim", &[b"MAXLEN", &digits(left)]).await?,
            (_, None) => self.send("zremrangebyrank", &[b"0", &digits(-left - 1)]).await?,
            _ if left == 0 => self.send("ltrim", &[b"1", b"0"]).await?,
            (_, Some(Oldest::Head)) => self.send("ltrim", &[&digits(-left), b"-1"]).await?,
            (_, Some(Oldest::Tail)) => self.send("ltrim", &[b"0", &digits(left - 1)]).await?,
        };
        // What is written from here on is not this purge's to remove.
        let (count, more) = self.charge(length - left as u64);
        Ok((count, more.filter(|_| left as u64 > kept)))
    }

    async fn scores_below(
        &mut self,
        bound: &[u8],
        is_dry_run: bool,
    ) -> Result<(u64, Option<Vec<u8>>)> {
        let (count, step) = (self.count("zcount", &[b"-inf", bound]).await?, digits(self.step));
        if is_dry_run || count == 0 {
            return Ok((count, None));
        }
        let removed = if self.split.is_some() {
            let last = [b"-inf", bound, b"WITHSCORES", b"LIMIT", &digits(self.step - 1), b"1"];
            let found = self.send("zrangebyscore", &last).await?;
            let score = first(&found)?.item(1).and_then(Frame::string);
            self.count("zremrangebyscore", &[b"-inf", score.unwrap_or(bound)]).await?
        } else {
            let layout = self.keyspace.pool.layout().await?;
            let script = [b"EVAL", REMOVE_BELOW.as_bytes(), b"1", &self.key.name, bound, &step];
            let (at, script) = (layout.primary(slot_of(&self.key.name)), Commands::one(&script));
            int_of(self.keyspace.call_on(at, self.key.database, &script).await?.first()?)? as u64
        };
        Ok(self.charge(removed))
    }

    async fn entries_before(
        &mut self,
        id: String,
        from: Vec<u8>,
        is_dry_run: bool,
    ) -> Result<(u64, Option<Vec<u8>>)> {
        let id = if id.contains('-') { id } else { format!("{id}-0") };
        let (from, end) = (if from.is_empty() { b"-".into() } else { from }, format!("({id}"));
        let found =
            self.send("xrange", &[&from, end.as_bytes(), b"COUNT", &digits(self.step + 1)]).await?;
        let next = first(&found)?.item(self.step as usize).and_then(|entry| entry.item(0));
        let next = next.map(bytes_of).transpose()?;
        let count = match is_dry_run {
            true => self.step.min(first(&found)?.items().count() as u64),
            false => {
                self.count("xtrim", &[b"MINID", next.as_deref().unwrap_or(id.as_bytes())]).await?
            }
        };
        Ok((count, next))
    }

    async fn matching(
        &mut self,
        pattern: &[u8],
        cursor: Vec<u8>,
        is_dry_run: bool,
    ) -> Result<(u64, Option<Vec<u8>>)> {
        let (scan, remove, width) = match self.kind {
            Kind::Hash => ("hscan", "hdel", 2),
            Kind::Set => ("sscan", "srem", 1),
            _ => ("zscan", "zrem", 2),
        };
        let cursor = if cursor.is_empty() { b"0".into() } else { cursor };
        let reply =
            self.send(scan, &[&cursor, b"MATCH", pattern, b"COUNT", &digits(self.step)]).await?;
        self.charge(self.step);
        let (next, page) = first(&reply)?.pairs().next().ok_or_else(Error::malformed)?;
        let members: Vec<_> = page.items().step_by(width).filter_map(Frame::string).collect();
        let count = match is_dry_run || members.is_empty() {
            true => members.len() as u64,
            false => self.count(remove, &members).await?,
        };
        Ok((count, Some(bytes_of(next)?).filter(|next| next != b"0")))
    }
}

fn first(reply: &[u8]) -> Result<Frame<'_>> {
    Frames::new(reply).next().ok_or_else(Error::malformed)
}
