//! Reading and writing members in bulk.
//!
//! A copy writes by scripts, so that a door stops a former owner. It reads by plain commands, at a
//! third of the cost: whatever a shelf has is current, and only scripts that find it write to it.

use std::mem;

use cotenant_resp::{Frame, Frames};

use crate::backend::{checked, first, int_of, item, strings_of};
use crate::buckets::{Question, Way, is_sentinel};
use crate::manifest::View;
use crate::names::Layout;
use crate::whole::Position;
use crate::{Backend, Batch, Bytes, Error, Kind, Result, Session, digits};

pub(super) const EXPIRY: &str = "HPEXPIRETIME";
const NO_FIELD: i64 = -2;
const LAST_PAGE: &[u8] = b"*2\r\n$1\r\n0\r\n";

const JOURNAL: &str =
    concat!(include_str!("../../lua/door.lua"), include_str!("../../lua/journal.lua"));

#[derive(Clone, Debug, Default)]
pub struct Member {
    pub name: Bytes,
    /// Its value or score. `None` if it is absent.
    pub value: Option<Bytes>,
    pub expires_at_ms: Option<i64>,
}

impl Member {
    pub fn named(name: Bytes) -> Self {
        Self { name, ..Self::default() }
    }

    /// From its part of a reply to `EXPIRY`.
    pub(super) fn take_expiry(&mut self, reply: Frame) -> Result<()> {
        match int_of(reply)? {
            NO_FIELD => self.value = None,
            time => self.expires_at_ms = (time >= 0).then_some(time),
        }
        Ok(())
    }

    /// A server writes one score in several ways.
    pub fn is_like(&self, other: &Self, kind: Kind) -> bool {
        let score = |it: &Self| str::from_utf8(it.value.as_ref()?).ok()?.parse::<f64>().ok();
        let has_same_value = if kind == Kind::Zset {
            score(self) == score(other)
        } else {
            self.value == other.value
        };
        has_same_value && self.expires_at_ms == other.expires_at_ms
    }
}

/// Some of what the journals have.
#[derive(Default)]
pub(super) struct Written {
    /// For each bucket: members, each followed by the number of times that it has been written.
    pub sample: Vec<Vec<Bytes>>,
    pub total: usize,
}

impl<B: Backend> Session<'_, B> {
    /// Places in `members`, in groups that are each of one bucket and fit in one command.
    fn grouped(&self, layout: Layout, members: &[Member], page: usize) -> Vec<(usize, Vec<usize>)> {
        let mut groups = vec![Vec::new(); layout.buckets];
        for (at, member) in members.iter().enumerate() {
            groups[self.names.bucket_of(layout, &member.name)].push(at);
        }
        let mut parts = Vec::new();
        for (bucket, places) in groups.iter().enumerate() {
            parts.extend(places.chunks(page).map(|part| (bucket, part.to_vec())));
        }
        parts
    }

    /// Moves past the page in the reply to a scan, and returns its members.
    pub(super) fn scanned(&self, position: &mut Position, reply: &[u8]) -> Result<Vec<Member>> {
        let page = self.members_in(position.advance(reply)?, self.kind != Kind::Set)?;
        let present = |(name, value)| Member { value: Some(value), ..Member::named(name) };
        Ok(page.into_iter().map(present).collect())
    }

    /// A bucket's first and last pages go by script, to show that it is there and has not moved.
    pub(super) async fn scan_shelf(
        &mut self,
        (layout, page): (Layout, usize),
        position: &mut Position,
    ) -> Result<Vec<Member>> {
        if position.cursor != 0 {
            let words = [digits(position.cursor), b"COUNT".into(), digits(page)];
            let shelf = self.names.shelf(layout, position.bucket);
            let reply =
                self.backend.send(&Batch::one(self.kind.scan_verb(), &shelf, &words)).await?;
            if !reply.starts_with(LAST_PAGE) {
                return self.scanned(position, &reply);
            }
        }
        let replies = self.ask(layout, &[position.next_page(self.kind, page)]).await?;
        self.scanned(position, &replies[0])
    }

    /// Sends a command that takes names to their shelves, and gives `take` each one's reply.
    async fn for_each_name(
        &mut self,
        (layout, page): (Layout, usize),
        verb: &str,
        members: &mut [Member],
        take: fn(&mut Member, Frame) -> Result<()>,
    ) -> Result<()> {
        let (groups, mut batch) = (self.grouped(layout, members, page), Batch::default());
        for (bucket, places) in &groups {
            let count = digits(1 + places.len());
            let mut words: Vec<&[u8]> =
                if verb == EXPIRY { vec![b"FIELDS", &count] } else { vec![] };
            words.push(&self.names.sentinel);
            words.extend(places.iter().map(|at| &members[*at].name[..]));
            batch.add(verb, &self.names.shelf(layout, *bucket), &words);
        }
        if groups.is_empty() {
            return Ok(());
        }
        let replies = self.backend.send(&batch).await?;
        for ((_, places), reply) in groups.iter().zip(Frames::new(&replies)) {
            let mut items = checked(reply)?.items();
            if !items.next().is_some_and(|it| is_sentinel(it) && it.int() != Some(NO_FIELD)) {
                return Err(Error::Changed);
            }
            places.iter().zip(items).try_for_each(|(at, value)| take(&mut members[*at], value))?;
        }
        Ok(())
    }

    pub(super) async fn read_values(
        &mut self,
        from: (Layout, usize),
        members: &mut [Member],
    ) -> Result<()> {
        let verb = self.kind.pick(["HMGET", "SMISMEMBER", "ZMSCORE", ""]);
        self.for_each_name(from, verb, members, |member, reply| {
            member.value =
                reply.string().map(Vec::from).or((reply.int() == Some(1)).then(Vec::new));
            Ok(())
        })
        .await
    }

    pub(super) async fn read_expiry(
        &mut self,
        from: (Layout, usize),
        members: &mut [Member],
    ) -> Result<()> {
        self.for_each_name(from, EXPIRY, members, Member::take_expiry).await
    }

    pub(super) async fn write_members(
        &mut self,
        (to, page): (Way, usize),
        mut members: Vec<Member>,
    ) -> Result<()> {
        let mut questions = Vec::new();
        for (bucket, places) in self.grouped(to.layout, &members, page) {
            let (mut put, mut removed, mut expiries) = (Vec::new(), Vec::new(), Vec::new());
            for Member { name, value, expires_at_ms } in
                places.iter().map(|at| mem::take(&mut members[*at]))
            {
                if let Some(time) = expires_at_ms {
                    let args = [digits(time), b"FIELDS".into(), b"1".into(), name.clone()];
                    expiries.push(Question::command("HPEXPIREAT", args));
                }
                match (value, self.kind) {
                    (None, _) => removed.push(name),
                    (Some(value), Kind::Hash) => put.extend([name, value]),
                    (Some(score), Kind::Zset) => put.extend([score, name]),
                    (Some(_), _) => put.push(name),
                }
            }
            let verbs = [["HSET", "SADD", "ZADD", ""], ["HDEL", "SREM", "ZREM", ""]];
            let changes =
                verbs.into_iter().zip([put, removed]).filter(|(_, words)| !words.is_empty());
            let changes =
                changes.map(|(verbs, words)| Question::command(self.kind.pick(verbs), words));
            questions.extend(changes.chain(expiries).map(|question| (bucket, question)));
        }
        self.ask_by(to, &questions).await.map(drop)
    }

    /// Strikes off what has been copied, and returns some of what the journals still have.
    /// The doors are the view's own, so that a former owner strikes nothing off.
    pub(super) async fn next_written(
        &mut self,
        way: Way,
        view: &View,
        copied: &Written,
    ) -> Result<Written> {
        let count =
            digits((4 * view.page / way.layout.buckets).clamp(16.min(view.page), view.page));
        let questions = Vec::from_iter((0..way.layout.buckets).map(|bucket| {
            let args = [count.clone()]
                .into_iter()
                .chain(copied.sample.get(bucket).cloned().unwrap_or_default());
            (bucket, Question { script: JOURNAL, args: args.collect() })
        }));
        let mut written = Written::default();
        for reply in self.ask_by(way, &questions).await? {
            written.total += int_of(item(first(&reply)?, 0)?)? as usize;
            written.sample.push(strings_of(item(first(&reply)?, 1)?)?);
        }
        Ok(written)
    }
}
