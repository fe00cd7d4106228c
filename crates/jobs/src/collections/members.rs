//! The members of a hash, a set or a sorted set.

use std::collections::BTreeMap;

use cotenant_resp::Frame;
use cotenant_snapshot::Kind;
use cotenant_snapshot::contents::{Member, Members};

use super::StoredKey;
use crate::keyspace::{Batch, bytes_of, digits, int_of};
use crate::versions::has_field_expiry;
use crate::{Error, Keyspace, Result};

/// It gives every member that is there from start to end, and may give one twice.
pub(crate) struct MemberWalk {
    /// `None` at the end.
    cursor: Option<Vec<u8>>,
}

impl MemberWalk {
    pub fn new() -> Self {
        Self { cursor: Some(b"0".into()) }
    }

    pub async fn next(
        &mut self,
        keyspace: &mut Keyspace,
        key: &StoredKey,
        kind: &Kind,
    ) -> Result<Option<Members>> {
        let Some(cursor) = self.cursor.take() else { return Ok(None) };
        let (command, count) = (by_kind(kind, ["HSCAN", "SSCAN", "ZSCAN"]), keyspace.step(key));
        let replies = keyspace.on(key, command, &[&cursor, b"COUNT", &digits(count)]).await?;
        let (cursor, found) = replies.first()?.pairs().next().ok_or_else(Error::malformed)?;
        self.cursor = Some(bytes_of(cursor)?).filter(|cursor| cursor != b"0");
        let members = match kind {
            Kind::Set => found.items().map(|it| Ok((bytes_of(it)?, Member::default()))).collect(),
            _ => members_of(kind, found),
        };
        keyspace.with_expiry(key, kind, members?).await.map(Some)
    }
}

impl Keyspace {
    /// Those of these members that the key has.
    pub(crate) async fn members(
        &mut self,
        key: &StoredKey,
        kind: &Kind,
        names: &[&[u8]],
    ) -> Result<Members> {
        if names.is_empty() {
            return Ok(Members::new());
        }
        let replies =
            self.on(key, by_kind(kind, ["HMGET", "SMISMEMBER", "ZMSCORE"]), names).await?;
        let found = names.iter().zip(replies.first()?.items());
        let present = found.filter(|(_, reply)| !reply.is_null() && reply.int() != Some(0));
        let members = present.map(|(name, reply)| Ok((name.to_vec(), member(kind, reply)?)));
        let members = members.collect::<Result<_>>()?;
        self.with_expiry(key, kind, members).await
    }

    /// The member with the lowest score, or the highest.
    pub(crate) async fn outermost(&mut self, key: &StoredKey, is_top: bool) -> Result<Members> {
        let rank: &[u8] = if is_top { b"-1" } else { b"0" };
        let replies = self.on(key, "ZRANGE", &[rank, rank, b"WITHSCORES"]).await?;
        members_of(&Kind::SortedSet, replies.first()?)
    }

    pub(crate) async fn change_members(
        &mut self,
        key: &StoredKey,
        kind: &Kind,
        put: &Members,
        removed: &[&[u8]],
    ) -> Result<()> {
        let (mut batch, mut words) = (Batch::default(), Vec::new());
        for (name, Member { value, .. }) in put {
            match kind {
                Kind::Hash => words.extend([name, value]),
                Kind::Set => words.push(name),
                _ => words.extend([value, name]),
            }
        }
        if !put.is_empty() {
            batch.add(by_kind(kind, ["HSET", "SADD", "ZADD"]), &key.name, &words);
        }
        if put.values().any(|member| member.expires_at_ms.is_some()) {
            self.require_field_expiry()?;
            expire_fields(&mut batch, &key.name, put);
        }
        if !removed.is_empty() {
            batch.add(by_kind(kind, ["HDEL", "SREM", "ZREM"]), &key.name, removed);
        }
        self.call(key.database, &batch).await.map(drop)
    }

    async fn with_expiry(
        &mut self,
        key: &StoredKey,
        kind: &Kind,
        mut members: Members,
    ) -> Result<Members> {
        if *kind != Kind::Hash || members.is_empty() || !has_field_expiry(self.version()) {
            return Ok(members);
        }
        let count = digits(members.len());
        let names = members.keys().map(Vec::as_slice);
        let words: Vec<_> = [b"FIELDS", &count[..]].into_iter().chain(names).collect();
        let replies = self.on(key, "HPEXPIRETIME", &words).await?;
        let times = replies.first()?.items().map(int_of).collect::<Result<Vec<_>>>()?;
        let mut times = times.into_iter();
        members.retain(|_, member| {
            let time = times.next().unwrap_or(-2);
            member.expires_at_ms = (time >= 0).then_some(time);
            time != -2
        });
        Ok(members)
    }
}

pub(crate) fn expire_fields(batch: &mut Batch, key: &[u8], fields: &Members) {
    let mut by_time = BTreeMap::<i64, Vec<&[u8]>>::new();
    for (name, member) in fields {
        if let Some(at) = member.expires_at_ms {
            by_time.entry(at).or_default().push(name);
        }
    }
    for (at, names) in by_time {
        let start = [&digits(at)[..], b"FIELDS", &digits(names.len())];
        batch.add("HPEXPIREAT", key, &[&start[..], &names].concat());
    }
}

fn by_kind(kind: &Kind, [hash, set, sorted_set]: [&'static str; 3]) -> &'static str {
    match kind {
        Kind::Hash => hash,
        Kind::Set => set,
        _ => sorted_set,
    }
}

fn members_of(kind: &Kind, pairs: Frame) -> Result<Members> {
    pairs.pairs().map(|(name, value)| Ok((bytes_of(name)?, member(kind, value)?))).collect()
}

fn member(kind: &Kind, reply: Frame) -> Result<Member> {
    match kind {
        Kind::Hash => Ok(Member { value: bytes_of(reply)?, expires_at_ms: None }),
        Kind::Set => Ok(Member::default()),
        _ => reply
            .string()
            .and_then(Member::parse_score)
            .map(Member::scored)
            .ok_or_else(Error::malformed),
    }
}
