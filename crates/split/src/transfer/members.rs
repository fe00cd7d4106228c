//! Reading and writing members in bulk, behind doors.

use std::collections::BTreeMap;

use cotenant_resp::Frame;

use crate::backend::{first, int_of, item, strings_of};
use crate::buckets::{Question, Way};
use crate::manifest::View;
use crate::names::Layout;
use crate::{Backend, Bytes, Kind, Result, Session, digits};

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

/// One side of a copy. The source's doors follow the manifest until it is sealed, as the target is.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Source(Layout),
    Sealed(Way),
}

impl Side {
    fn layout(self) -> Layout {
        match self {
            Self::Source(layout) | Self::Sealed(Way { layout, .. }) => layout,
        }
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
    async fn ask_side(
        &mut self,
        side: Side,
        questions: &[(usize, Question)],
    ) -> Result<Vec<Bytes>> {
        match side {
            Side::Source(layout) => self.ask(layout, questions).await,
            Side::Sealed(way) => self.ask_by(way, questions).await,
        }
    }

    /// Places in `members`, in groups that are each of one bucket and fit in one command.
    fn grouped(&self, side: Side, members: &[Member], page: usize) -> Vec<(usize, Vec<usize>)> {
        let mut groups = BTreeMap::<usize, Vec<usize>>::new();
        for (at, member) in members.iter().enumerate() {
            groups.entry(self.names.bucket_of(side.layout(), &member.name)).or_default().push(at);
        }
        let mut parts = Vec::new();
        for (bucket, places) in groups {
            parts.extend(places.chunks(page).map(|part| (bucket, part.to_vec())));
        }
        parts
    }

    /// Sends a command that takes names to their buckets, and gives `take` each one's reply.
    async fn for_each_name(
        &mut self,
        (side, page): (Side, usize),
        verb: &str,
        members: &mut [Member],
        take: fn(&mut Member, Frame) -> Result<()>,
    ) -> Result<()> {
        let groups = self.grouped(side, members, page);
        let questions = Vec::from_iter(groups.iter().map(|(bucket, places)| {
            let head = (verb == "HPEXPIRETIME").then(|| [b"FIELDS".to_vec(), digits(places.len())]);
            let names = places.iter().map(|at| members[*at].name.clone());
            (*bucket, Question::command(verb, head.into_iter().flatten().chain(names)))
        }));
        for ((_, places), reply) in groups.iter().zip(self.ask_side(side, &questions).await?) {
            for (at, value) in places.iter().zip(first(&reply)?.items()) {
                take(&mut members[*at], value)?;
            }
        }
        Ok(())
    }

    pub(super) async fn read_values(
        &mut self,
        from: (Side, usize),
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
        from: (Side, usize),
        members: &mut [Member],
    ) -> Result<()> {
        self.for_each_name(from, "HPEXPIRETIME", members, |member, reply| {
            match int_of(reply)? {
                -2 => member.value = None,
                time => member.expires_at_ms = (time >= 0).then_some(time),
            }
            Ok(())
        })
        .await
    }

    pub(super) async fn write_members(
        &mut self,
        (to, page): (Side, usize),
        members: &[Member],
    ) -> Result<()> {
        let mut questions = Vec::new();
        for (bucket, places) in self.grouped(to, members, page) {
            let (mut put, mut removed, mut expiries) = (Vec::new(), Vec::new(), Vec::new());
            for Member { name, value, expires_at_ms } in
                places.iter().map(|at| members[*at].clone())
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
        self.ask_side(to, &questions).await.map(drop)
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
