//! Sending commands to the buckets of a hash, a set or a sorted set.
//!
//! A bucket normally takes plain commands. While it is copied or counted it is *shelved*: renamed,
//! with a *door* under its old name, a string that holds a version of the manifest. Plain commands
//! then fail, however late they come, and scripts that know the version are let through. Whoever
//! is turned away reads the manifest again and *aligns* the bucket with it, so a process that dies
//! leaves nothing that needs it.

use std::collections::{BTreeSet, HashSet};
use std::time::Instant;

use cotenant_resp::{Frame, Frames};

use crate::backend::{first, int_of};
use crate::flaws::{MENDED_COMMAND, flawed};
use crate::manifest::{Changes, Opening, Patience, View};
use crate::names::{Layout, SHELF};
use crate::{Backend, Batch, Bytes, Error, Result, Session, digits};

const ALIGN: &str = include_str!("../lua/align.lua");
const COMMAND: &str = concat!(include_str!("../lua/door.lua"), include_str!("../lua/command.lua"));
/// The most commands that go out together.
const ROUND: usize = 256;

/// A command on one member.
pub(crate) struct Op {
    pub verb: &'static str,
    pub args: Vec<Bytes>,
    /// Its place in `args`.
    pub member: usize,
    pub effect: Effect,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    Read,
    /// What it stores does not depend on what was there.
    Put,
    Remove,
    /// In a lost bucket it would store a wrong value, so it looks first.
    Update,
}

impl Effect {
    /// Whether a write's reply is right even if its bucket has been lost. A read's never is: see
    /// `volley`.
    pub fn has_found(self, reply: Frame) -> bool {
        match self {
            _ if reply.error().is_some() => true,
            Self::Put => reply.int() == Some(0),
            Self::Remove => reply.int() == Some(1),
            Self::Read | Self::Update => false,
        }
    }
}

/// A reply that does not show that its bucket was there.
pub(crate) struct Unproven {
    /// The caller's number for it.
    pub at: usize,
    pub bucket: usize,
    pub effect: Effect,
    pub reply: Bytes,
}

/// A script that starts with door.lua, and its own arguments.
#[derive(Clone)]
pub(crate) struct Question {
    pub script: &'static str,
    pub args: Vec<Bytes>,
}

impl Question {
    pub fn command(verb: &str, args: impl IntoIterator<Item = Bytes>) -> Self {
        let script = if flawed(verb).is_some() { &MENDED_COMMAND } else { COMMAND };
        Self { script, args: [Vec::new(), verb.into()].into_iter().chain(args).collect() }
    }
}

/// Some buckets, and the version that their doors have if they are shelved.
#[derive(Clone, Copy)]
pub(crate) struct Way {
    pub layout: Layout,
    pub door: Option<u64>,
}

impl View {
    pub fn way(&self) -> Way {
        Way { layout: self.layout, door: self.target.map(|_| self.version) }
    }

    /// For whoever has closed the key.
    pub fn sealed(&self) -> Way {
        Way { layout: self.layout, door: Some(self.version) }
    }
}

/// For the reply to a probe.
pub(crate) fn is_sentinel(reply: Frame) -> bool {
    !reply.is_null() && reply.error().is_none() && reply.int() != Some(0)
}

pub(crate) fn is_turned_away(reply: &[u8]) -> bool {
    reply.starts_with(b"-WRONGTYPE") || reply.starts_with(b"-ERR WRONGTYPE")
}

impl<B: Backend> Session<'_, B> {
    fn probe(&self) -> &'static str {
        self.kind.probe_verb()
    }

    fn add_question(&self, batch: &mut Batch, way: Way, bucket: usize, question: &Question) {
        let (keys, door) = (self.names.bucket_keys(way.layout, bucket), way.door.map(digits));
        let sentinel = if way.layout == Layout::PLAIN { &[] } else { &self.names.sentinel[..] };
        let mut args = vec![door.as_deref().unwrap_or_default(), self.probe().as_bytes(), sentinel];
        args.extend(question.args.iter().map(Vec::as_slice));
        batch.add_script(question.script, &keys[..if door.is_some() { 3 } else { 1 }], &args);
    }

    /// Returns those that are lost.
    pub(crate) async fn align(
        &mut self,
        way: Way,
        version: u64,
        buckets: BTreeSet<usize>,
    ) -> Result<Vec<usize>> {
        let (mut batch, version) = (Batch::default(), digits(version));
        let shelve: &[u8] = if way.door.is_some() { b"shelve" } else { b"" };
        for bucket in &buckets {
            let args = [&version, self.probe().as_bytes(), &self.names.sentinel, shelve];
            batch.add_script(ALIGN, &self.names.bucket_keys(way.layout, *bucket), &args);
        }
        let replies = self.backend.send(&batch).await?;
        let found = Frames::new(&replies).map(int_of).collect::<Result<Vec<_>>>()?;
        Ok(buckets.into_iter().zip(found).filter(|(_, it)| *it == 0).map(|(at, _)| at).collect())
    }

    /// Puts every bucket behind a door with this version.
    pub(crate) async fn shelve(&mut self, layout: Layout, version: u64) -> Result<()> {
        let way = Way { layout, door: Some(version) };
        let lost = self.align(way, version, (0..layout.buckets).collect()).await?;
        if lost.is_empty() { Ok(()) } else { Err(Error::Lost) }
    }

    /// After these buckets have turned requests away.
    async fn recover(&mut self, old: Layout, buckets: BTreeSet<usize>) -> Result<View> {
        let view = self.fresh_view().await?;
        if view.is_plain() && old == Layout::PLAIN {
            return Err(Error::reply(crate::call::WRONG_TYPE));
        }
        let is_lost = view.layout == old
            && !self.align(view.way(), view.version, buckets).await?.is_empty()
            && self.fresh_view().await?.layout == old;
        if is_lost { Err(Error::Lost) } else { Ok(view) }
    }

    /// For a caller that knows the doors: a bucket that turns it away is an error.
    pub(crate) async fn ask_by(
        &mut self,
        way: Way,
        questions: &[(usize, Question)],
    ) -> Result<Vec<Bytes>> {
        let replies = self.try_asking(way, questions).await?;
        if replies.iter().any(|reply| is_turned_away(reply)) {
            return Err(Error::Changed);
        }
        replies.iter().try_for_each(|reply| first(reply).map(drop)).map(|()| replies)
    }

    async fn try_asking(&mut self, way: Way, all: &[(usize, Question)]) -> Result<Vec<Bytes>> {
        let mut replies = Vec::with_capacity(all.len());
        for questions in all.chunks(ROUND) {
            let mut batch = Batch::default();
            for (bucket, question) in questions {
                self.add_question(&mut batch, way, *bucket, question);
            }
            let received = self.backend.send(&batch).await?;
            replies.extend(Frames::new(&received).map(|reply| reply.raw().to_vec()));
        }
        Ok(replies)
    }

    /// Questions that can be asked twice. It fails with `Changed` if the key has left this layout.
    pub(crate) async fn ask(
        &mut self,
        layout: Layout,
        questions: &[(usize, Question)],
    ) -> Result<Vec<Bytes>> {
        let (mut view, mut patience) = (self.view().await?, Patience::new());
        while view.layout == layout {
            let replies = self.try_asking(view.way(), questions).await?;
            let refused = questions.iter().zip(&replies).filter(|(_, it)| is_turned_away(it));
            let refused: BTreeSet<_> = refused.map(|((bucket, _), _)| *bucket).collect();
            if refused.is_empty() {
                return replies.iter().try_for_each(|it| first(it).map(drop)).map(|()| replies);
            }
            patience.wait(self.backend).await?;
            view = self.recover(layout, refused).await?;
        }
        Err(Error::Changed)
    }

    /// Asks each bucket of whichever layout the key has.
    pub(crate) async fn ask_all(&mut self, question: &Question) -> Result<(Layout, Vec<Bytes>)> {
        loop {
            let layout = self.view().await?.layout;
            match self.ask(layout, &to_each(layout, question)).await {
                Err(Error::Changed) => {}
                replies => return Ok((layout, replies?)),
            }
        }
    }

    /// Runs each once, wherever its member is by then. Those on one member keep their order.
    pub(crate) async fn run(&mut self, ops: &[Op]) -> Vec<Result<Bytes>> {
        let mut replies = Vec::with_capacity(ops.len());
        while replies.len() < ops.len() {
            let rest = &ops[replies.len()..];
            let mut outcomes = vec![None; independent(rest)];
            let failure = self.run_round(rest, &mut outcomes).await.err();
            let failure = failure.unwrap_or(Error::Uncertain);
            replies.extend(outcomes.into_iter().map(|it| it.unwrap_or(Err(failure.clone()))));
        }
        replies
    }

    async fn run_round(&mut self, ops: &[Op], done: &mut [Option<Result<Bytes>>]) -> Result<()> {
        let (mut view, mut patience) = (self.view().await?, Patience::new());
        loop {
            let (way, mut batch, mut sent) = (view.way(), Batch::default(), Vec::new());
            for (at, op) in ops.iter().enumerate().take(done.len()) {
                if done[at].is_none() {
                    let bucket = self.names.bucket_of(way.layout, &op.args[op.member]);
                    sent.push((at, bucket, self.add_op(&mut batch, way, bucket, op)));
                }
            }
            let is_plain_read = |(at, _, is_checked): &&(usize, usize, bool)| {
                !is_checked && ops[*at].effect == Effect::Read
            };
            let mut proven = BTreeSet::from_iter(sent.iter().filter(is_plain_read).map(|it| it.1));
            self.add_probes(&mut batch, way.layout, &proven);
            let replies = self.backend.send(&batch).await?;
            let is_timely = Instant::now() < view.good_until;
            let mut probes = Frames::new(&replies).skip(sent.len());
            proven.retain(|_| probes.next().is_some_and(is_sentinel));
            let (mut refused, mut unproven) = (BTreeSet::new(), Vec::new());
            for ((at, bucket, is_checked), reply) in sent.into_iter().zip(Frames::new(&replies)) {
                let effect = ops[at].effect;
                if is_turned_away(reply.raw()) {
                    refused.insert(bucket);
                } else if is_checked
                    || proven.contains(&bucket)
                    || is_timely && effect.has_found(reply)
                {
                    done[at] = Some(Ok(reply.raw().to_vec()));
                } else {
                    unproven.push(Unproven { at, bucket, effect, reply: reply.raw().into() });
                }
            }
            for (at, verdict) in self.prove(&view, is_timely, unproven).await {
                done[at] = verdict;
            }
            if done.iter().all(Option::is_some) {
                return Ok(());
            }
            patience.wait(self.backend).await?;
            view = self.recover(way.layout, refused).await?;
        }
    }

    /// What each comes to. `None` is for a read that must be made again.
    pub(crate) async fn prove(
        &mut self,
        view: &View,
        is_timely: bool,
        unproven: Vec<Unproven>,
    ) -> Vec<(usize, Option<Result<Bytes>>)> {
        let buckets = unproven.iter().map(|it| it.bucket).collect();
        let found: Result<_> = async {
            let missing = self.missing(view, buckets).await?;
            Ok((!missing.is_empty() && self.fresh_view().await?.layout == view.layout, missing))
        }
        .await;
        let verdict = |Unproven { at, bucket, effect, reply }| match &found {
            Ok((_, missing)) if !missing.contains(&bucket) => (at, Some(Ok(reply))),
            Ok((true, _)) => (at, Some(Err(Error::Lost))),
            Err(error) if effect == Effect::Read || *error == Error::Lost => {
                (at, Some(Err(error.clone())))
            }
            _ if effect == Effect::Read => (at, None),
            Ok(_) if is_timely => (at, Some(Ok(reply))),
            _ => (at, Some(Err(Error::Uncertain))),
        };
        unproven.into_iter().map(verdict).collect()
    }

    fn add_probes(&self, batch: &mut Batch, layout: Layout, buckets: &BTreeSet<usize>) {
        for bucket in buckets {
            batch.add(self.probe(), &self.names.bucket(layout, *bucket), &[&self.names.sentinel]);
        }
    }

    /// Returns whether the reply needs no proof that the bucket is there.
    fn add_op(&mut self, batch: &mut Batch, way: Way, bucket: usize, op: &Op) -> bool {
        let name = self.names.bucket(way.layout, bucket);
        if op.effect != Effect::Read {
            // The shelf is named even when it is not in use, or a copy of it could go stale.
            self.backend.will_write(&name, &op.args[op.member]);
            self.backend.will_write(&[&name, SHELF.as_bytes()].concat(), &op.args[op.member]);
        }
        if way.door.is_none() && op.effect != Effect::Update {
            batch.add(op.verb, &name, &op.args);
            return way.layout == Layout::PLAIN;
        }
        let mut question = Question::command(op.verb, op.args.iter().cloned());
        if way.door.is_some() && op.effect != Effect::Read {
            question.args[0] = digits(op.member);
        }
        self.add_question(batch, way, bucket, &question);
        true
    }

    /// Those of these buckets that have no sentinel, in the open or on the shelf.
    async fn missing(&mut self, view: &View, mut buckets: BTreeSet<usize>) -> Result<Vec<usize>> {
        let mut batch = Batch::default();
        self.add_probes(&mut batch, view.layout, &buckets);
        if !buckets.is_empty() {
            let replies = self.backend.send(&batch).await?;
            let mut replies = Frames::new(&replies);
            buckets.retain(|_| !replies.next().is_some_and(is_sentinel));
        }
        match buckets.is_empty() {
            true => Ok(Vec::new()),
            false => self.align(view.way(), view.version, buckets).await,
        }
    }

    /// The number of members in each bucket.
    pub(crate) async fn lengths(&mut self) -> Result<(Layout, Vec<usize>)> {
        let question = Question::command(self.kind.length_verb(), []);
        let (layout, replies) = self.ask_all(&question).await?;
        Ok((layout, lengths_in(layout, &replies)?))
    }

    pub(crate) async fn length_by(&mut self, way: Way) -> Result<usize> {
        let question = Question::command(self.kind.length_verb(), []);
        let replies = self.ask_by(way, &to_each(way.layout, &question)).await?;
        Ok(lengths_in(way.layout, &replies)?.iter().sum())
    }

    /// A key goes with its last member.
    pub(crate) async fn delete_if_empty(&mut self) -> Result<()> {
        let view = self.view().await?;
        if view.is_plain() {
            return Ok(());
        }
        let keys = self.names.bucket_keys(view.layout, rand::random_range(0..view.layout.buckets));
        let any = &keys[usize::from(view.target.is_some())];
        let reply =
            self.backend.send(&Batch::one::<&str>(self.kind.length_verb(), any, &[])).await?;
        if first(&reply).is_ok_and(|length| length.int() > Some(1))
            || self.lengths().await?.1.iter().any(|length| *length > 0)
        {
            return Ok(());
        }
        let closed = self.close().await?;
        let mut changes = Changes::default();
        if !closed.is_plain()
            && self.shelve(closed.layout, closed.version).await.is_ok()
            && self.length_by(closed.sealed()).await == Ok(0)
        {
            changes = changes.and::<&str>("UNLINK", &self.names.key, &[]);
        }
        self.open(&closed, Opening::Commit, changes).await?;
        self.fresh_view().await.map(drop)
    }
}

pub(crate) fn to_each(layout: Layout, question: &Question) -> Vec<(usize, Question)> {
    (0..layout.buckets).map(|bucket| (bucket, question.clone())).collect()
}

fn lengths_in(layout: Layout, replies: &[Bytes]) -> Result<Vec<usize>> {
    let sentinels = usize::from(layout != Layout::PLAIN);
    replies
        .iter()
        .map(|reply| Ok((int_of(first(reply)?)? as usize).saturating_sub(sentinels)))
        .collect()
}

/// How many can go out together. One that is turned away must not be overtaken on its member.
fn independent(ops: &[Op]) -> usize {
    if ops.len() == 1 || ops.iter().take(ROUND).all(|op| op.effect == Effect::Read) {
        return ops.len().min(ROUND);
    }
    let mut seen = HashSet::new();
    ops.iter().take(ROUND).take_while(|op| seen.insert(&op.args[op.member])).count()
}
