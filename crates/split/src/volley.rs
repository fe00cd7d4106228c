//! The short way for commands on one member: each becomes one command for its bucket, which the
//! caller sends itself, with no task. It is open while the lease holds and nothing is being copied.
//!
//! A reply counts only if it shows that the bucket was there. A lookup asks for the sentinel in the
//! same command, and a write that finds its member needs no more. Anything else is followed by a
//! probe for the sentinel: see `probes`. So a wrong value that a counter leaves in a lost bucket is
//! never read.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::Instant;

use cotenant_resp::{Encode, Frames, Request};
use cotenant_tenancy::slots::slot_of;

use crate::buckets::{Effect, Unproven, is_sentinel, is_turned_away};
use crate::manifest::View;
use crate::names::{Layout, Names};
use crate::point::is_add_flag;
use crate::{Backend, Bytes, Call, Error, Findings, Kind, Probes, Session, Split, encoded};

/// For so many volleys after an insert, or a removal that missed, the like are probed at once.
const WARY_VOLLEYS: u8 = 8;

/// The names and slots of one layout's buckets, ready to be sent.
pub(crate) struct Targets {
    pub layout: Layout,
    pub buckets: Vec<(Bytes, u16)>,
    pub sentinel: Bytes,
}

impl Targets {
    pub fn new(names: &Names, layout: Layout) -> Self {
        let target = |bucket| {
            let name = names.bucket(layout, bucket);
            (encoded(|out| out.bulk(&name)), slot_of(&name))
        };
        let buckets = (0..layout.buckets).map(target).collect();
        Self { layout, buckets, sentinel: encoded(|out| out.bulk(&names.sentinel)) }
    }
}

/// What earlier volleys have found. It decides only how many round trips the next ones take.
#[derive(Default)]
pub(crate) struct Habits {
    /// Of puts, and of removals.
    wary_for: [AtomicU8; 2],
    /// A bucket had more members than a volley can remove.
    is_roomy: AtomicBool,
}

/// One request of a volley.
#[derive(Clone, Copy)]
pub struct Shot {
    pub slot: u16,
    /// The caller's number for the connection that it goes on.
    pub lane: u8,
    bucket: u16,
    effect: Effect,
    /// The start of a command that looks up the member and the sentinel, if there is one.
    lookup: Option<&'static [u8]>,
    member_at: u8,
    is_probed: bool,
    is_measured: bool,
    is_proven: bool,
}

impl Shot {
    /// Whether its lane must be followed by `Probes`.
    pub fn needs_probes(&self) -> bool {
        self.is_probed || self.is_measured
    }
}

#[derive(Clone, Copy)]
pub enum Outcome<T> {
    Done(T),
    Unproven(T),
    NotRun,
}

/// What has come of a volley.
pub struct Landing<T> {
    pub outcomes: Vec<Outcome<T>>,
    may_be_empty: bool,
}

impl Landing<&[u8]> {
    /// Otherwise it needs `Session::repair`.
    pub fn is_clean(&self) -> bool {
        !self.may_be_empty && self.outcomes.iter().all(|it| matches!(it, Outcome::Done(_)))
    }

    pub fn to_owned(&self) -> Landing<Bytes> {
        let own = |outcome: &Outcome<&[u8]>| match *outcome {
            Outcome::Done(reply) => Outcome::Done(reply.to_vec()),
            Outcome::Unproven(reply) => Outcome::Unproven(reply.to_vec()),
            Outcome::NotRun => Outcome::NotRun,
        };
        Landing {
            outcomes: self.outcomes.iter().map(own).collect(),
            may_be_empty: self.may_be_empty,
        }
    }
}

/// Requests of one client that go out together. Nothing else of that client's may be in flight.
pub struct Volley {
    view: View,
    pub(crate) targets: Arc<Targets>,
    shots: Vec<Shot>,
    removals: usize,
    /// Of some bucket, after a removal.
    length: usize,
    is_wary: [bool; 2],
}

impl Split {
    /// `None` while requests must go by `Session::execute`.
    pub fn volley(&self, now: Instant) -> Option<Volley> {
        let (view, targets) = self.open_buckets(now)?;
        let is_wary = self.habits.wary_for.each_ref().map(|volleys| volleys.load(Relaxed) > 0);
        Some(Volley { view, targets, shots: Vec::new(), removals: 0, length: 0, is_wary })
    }
}

impl Volley {
    pub const MOST_SHOTS: usize = 256;

    /// `None` if the request cannot join. `name` is from the command table.
    #[inline]
    pub fn aim(&self, split: &Split, name: &str, request: Request) -> Option<Shot> {
        use {Effect::*, Kind::*};
        let (effect, member_at, lookup): (_, usize, Option<&[u8]>) =
            match (split.kind, name, request.len()) {
                (Hash, "hget", 3) => (Read, 2, Some(b"*4\r\n$5\r\nHMGET\r\n")),
                (Set, "sismember", 3) => (Read, 2, Some(b"*4\r\n$10\r\nSMISMEMBER\r\n")),
                (Zset, "zscore", 3) => (Read, 2, Some(b"*4\r\n$7\r\nZMSCORE\r\n")),
                (Hash, "hexists" | "hstrlen", 3) => (Read, 2, None),
                (Hash, "hset", 4) | (Set, "sadd", 3) => (Put, 2, None),
                (Zset, "zadd", 4) => (Put, 3, None),
                (Zset, "geoadd", 5) => (Put, 4, None),
                (Hash, "hdel", 3) | (Set, "srem", 3) | (Zset, "zrem", 3) => (Remove, 2, None),
                (Hash, "hincrby" | "hincrbyfloat" | "hsetnx", 4) => (Update, 2, None),
                (Zset, "zincrby", 4) => (Update, 3, None),
                (Zset, "zadd", words @ 5..=9)
                    if (2..words - 2).all(|at| is_add_flag(request, at)) =>
                {
                    (Update, words - 1, None)
                }
                _ => return None,
            };
        let member = request.arg(member_at);
        // The key may end with a removal, and its TTL with it.
        let must_wait = self.removals > 0
            && matches!(effect, Put | Update)
            && !split.habits.is_roomy.load(Relaxed);
        if must_wait || self.shots.len() == Self::MOST_SHOTS || member == split.names.sentinel {
            return None;
        }
        let bucket = split.names.bucket_of(self.targets.layout, member);
        Some(Shot {
            slot: self.targets.buckets[bucket].1,
            lane: 0,
            bucket: bucket as u16,
            effect,
            lookup,
            member_at: member_at as u8,
            is_probed: match effect {
                Put | Remove => self.is_wary[usize::from(effect == Remove)],
                Read | Update => lookup.is_none(),
            },
            is_measured: effect == Remove && self.removals == 0,
            is_proven: false,
        })
    }

    /// Appends the shot's one command.
    #[inline]
    pub fn fire(&mut self, shot: Shot, request: Request, out: &mut Bytes) {
        let (bytes, bucket) = (request.bytes(), &self.targets.buckets[usize::from(shot.bucket)].0);
        out.raw(shot.lookup.unwrap_or(&bytes[..request.range(0).end + 2]));
        out.raw(bucket);
        out.raw(&bytes[request.range(1).end + 2..]);
        if shot.lookup.is_some() {
            out.raw(&self.targets.sentinel);
        }
        self.removals += usize::from(shot.effect == Effect::Remove);
        self.shots.push(shot);
    }

    /// `probes` will follow this lane's commands on their connection.
    pub fn ask(&self, lane: u8, probes: &mut Probes) {
        for shot in self.shots.iter().filter(|shot| shot.lane == lane) {
            if shot.is_probed {
                probes.probe(shot.bucket);
            }
            if shot.is_measured {
                probes.measure(shot.bucket);
            }
        }
    }

    /// What has come of `ask`.
    pub fn learn(&mut self, lane: u8, findings: &Findings) {
        for shot in self.shots.iter_mut().filter(|shot| shot.lane == lane) {
            shot.is_proven = findings.has_sentinel(shot.bucket);
            if shot.is_measured {
                self.length = findings.length;
            }
        }
    }

    /// `lanes` has the replies on each connection.
    pub fn land<'a>(
        &self,
        split: &Split,
        lanes: &mut [Frames<'a>],
        now: Instant,
    ) -> Landing<&'a [u8]> {
        let (is_timely, mut has_doubted) = (now < self.view.good_until, [None; 2]);
        let (length, mut has_removed) = (self.length, false);
        let judge = |shot: &Shot| {
            let lane = &mut lanes[usize::from(shot.lane)];
            let reply = lane.next().expect("each command has its reply");
            let (mut answer, mut is_proven) = (reply, shot.is_proven);
            if reply.error().is_some() {
                return if has_not_run(reply.raw()) {
                    Outcome::NotRun
                } else {
                    Outcome::Done(reply.raw())
                };
            } else if shot.lookup.is_some() {
                let mut items = reply.items();
                answer = items.next().unwrap_or(reply);
                is_proven = items.next().is_some_and(is_sentinel);
            } else if matches!(shot.effect, Effect::Put | Effect::Remove) {
                let has_found = shot.effect.has_found(reply);
                *has_doubted[usize::from(shot.effect == Effect::Remove)].get_or_insert(false) |=
                    !has_found;
                has_removed |= has_found && shot.effect == Effect::Remove;
                is_proven |= has_found && is_timely;
            }
            if is_proven { Outcome::Done(answer.raw()) } else { Outcome::Unproven(answer.raw()) }
        };
        let outcomes = self.shots.iter().map(judge).collect();
        let Habits { wary_for, is_roomy } = &split.habits;
        for (wary_for, has_doubted) in wary_for.iter().zip(has_doubted) {
            // Workers share these, so they are written only when they change.
            match (has_doubted, wary_for.load(Relaxed)) {
                (Some(true), ..WARY_VOLLEYS) => wary_for.store(WARY_VOLLEYS, Relaxed),
                (Some(false), left @ 1..) => wary_for.store(left - 1, Relaxed),
                _ => {}
            }
        }
        if self.removals > 0 && is_roomy.load(Relaxed) != (length > Self::MOST_SHOTS) {
            is_roomy.store(length > Self::MOST_SHOTS, Relaxed);
        }
        Landing { outcomes, may_be_empty: has_removed && length <= self.removals }
    }

    /// Nothing is repeated behind a later write to its member, and a later read is repeated too.
    fn keep_order(&self, calls: &[Call], outcomes: &mut [Outcome<Bytes>]) {
        let member = |at: usize| calls[at].args().arg(self.shots[at].member_at.into());
        for at in 0..calls.len() {
            for later in at + 1..calls.len() {
                let has_run = |at: usize| !matches!(outcomes[at], Outcome::NotRun);
                if has_run(at) {
                    break;
                } else if !has_run(later) || member(later) != member(at) {
                } else if self.shots[later].effect == Effect::Read {
                    outcomes[later] = Outcome::NotRun;
                } else {
                    outcomes[at] = Outcome::Done(Error::Busy.into_reply());
                }
            }
        }
    }
}

fn has_not_run(error: &[u8]) -> bool {
    let redirects: [&[u8]; 3] = [b"-MOVED ", b"-ASK ", b"-TRYAGAIN "];
    is_turned_away(error) || redirects.iter().any(|start| error.starts_with(start))
}

impl<B: Backend> Session<'_, B> {
    /// The replies to a volley that has not landed cleanly. `calls` are its requests.
    pub async fn repair(
        &mut self,
        volley: &Volley,
        calls: &[Call],
        landing: Landing<Bytes>,
    ) -> Vec<Bytes> {
        let Landing { mut outcomes, may_be_empty } = landing;
        let mut unproven = Vec::new();
        for (at, (shot, outcome)) in volley.shots.iter().zip(&outcomes).enumerate() {
            if let Outcome::Unproven(reply) = outcome {
                let (bucket, effect) = (shot.bucket.into(), shot.effect);
                unproven.push(Unproven { at, bucket, effect, reply: reply.clone() });
            }
        }
        let is_timely = Instant::now() < volley.view.good_until;
        for (at, verdict) in self.prove(&volley.view, is_timely, unproven).await {
            let done =
                |reply: Result<_, Error>| Outcome::Done(reply.unwrap_or_else(Error::into_reply));
            outcomes[at] = verdict.map_or(Outcome::NotRun, done);
        }
        volley.keep_order(calls, &mut outcomes);
        let is_due = |(_, outcome): &(&Call, &Outcome<_>)| matches!(outcome, Outcome::NotRun);
        let again =
            Vec::from_iter(calls.iter().zip(&outcomes).filter(is_due).map(|it| it.0.clone()));
        let mut repeated = Vec::new();
        while repeated.len() < again.len() {
            repeated.extend(self.execute(&again[repeated.len()..]).await);
        }
        if may_be_empty {
            // The members are gone whatever becomes of this, and `tend` looks again.
            _ = self.delete_if_empty().await;
        }
        let mut repeated = repeated.into_iter();
        let reply = |outcome| match outcome {
            Outcome::Done(reply) | Outcome::Unproven(reply) => reply,
            Outcome::NotRun => repeated.next().unwrap_or_default(),
        };
        outcomes.into_iter().map(reply).collect()
    }
}
