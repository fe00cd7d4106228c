//! The order of a sorted set across its buckets.
//!
//! A place in the order is a value, never a rank, so it means the same in every bucket and stays
//! put while members come and go.

use std::cmp::Ordering;
use std::collections::HashSet;

use crate::backend::{first, int_of, item};
use crate::buckets::Question;
use crate::whole::Pair;
use crate::{Backend, Bytes, Error, Result, Session, digits};

const SCRIPT: &str =
    concat!(include_str!("../../lua/door.lua"), include_str!("../../lua/range.lua"));

#[derive(Clone)]
pub(super) struct Entry {
    pub member: Bytes,
    /// As the server wrote it.
    pub text: Bytes,
    score: f64,
}

impl Entry {
    pub fn new((member, text): Pair) -> Result<Self> {
        let score = str::from_utf8(&text).ok().and_then(|text| text.parse().ok());
        Ok(Self { member, text, score: score.ok_or_else(Error::malformed)? })
    }

    fn order(&self, other: &Self, is_down: bool) -> Ordering {
        let by_score = self.score.partial_cmp(&other.score).unwrap_or(Ordering::Equal);
        let upwards = by_score.then_with(|| self.member.cmp(&other.member));
        if is_down { upwards.reverse() } else { upwards }
    }

    pub fn cut(&self, is_after: bool) -> Cut {
        Cut::new("entry", is_after, &self.text, &self.member)
    }
}

/// A place between members, as range.lua takes it.
#[derive(Clone)]
pub(super) struct Cut([Bytes; 4]);

impl Cut {
    fn new(form: &str, is_after: bool, score: &[u8], member: &[u8]) -> Self {
        let side = if is_after { "after" } else { "before" };
        Self([form.into(), side.into(), score.into(), member.into()])
    }

    pub fn edge(is_end: bool) -> Self {
        Self::new("edge", is_end, b"", b"")
    }

    /// From a bound that the server has accepted.
    pub fn of_score(bound: &[u8], is_upper: bool) -> Self {
        match bound.strip_prefix(b"(") {
            Some(score) => Self::new("score", !is_upper, score, b""),
            None => Self::new("score", is_upper, bound, b""),
        }
    }

    pub fn of_name(bound: &[u8], is_upper: bool) -> Self {
        match bound {
            [b'(', member @ ..] => Self::new("name", !is_upper, b"", member),
            [b'[', member @ ..] => Self::new("name", is_upper, b"", member),
            _ => Self::edge(bound.starts_with(b"+")),
        }
    }
}

#[derive(Clone)]
pub(super) struct Range {
    pub low: Cut,
    pub high: Cut,
    pub is_down: bool,
}

impl Range {
    pub fn all(is_down: bool) -> Self {
        Self { low: Cut::edge(false), high: Cut::edge(true), is_down }
    }

    pub fn start_after(&mut self, entry: &Entry) {
        *(if self.is_down { &mut self.high } else { &mut self.low }) = entry.cut(!self.is_down);
    }

    pub fn up_to(mut self, entry: &Entry) -> Self {
        *(if self.is_down { &mut self.low } else { &mut self.high }) = entry.cut(self.is_down);
        self
    }

    fn question(&self, skipped: usize, count: usize) -> Question {
        let rest =
            [if self.is_down { "down" } else { "up" }.into(), digits(skipped), digits(count)];
        Question { script: SCRIPT, args: [&self.low.0[..], &self.high.0, &rest].concat() }
    }
}

fn total_in(reply: &[u8]) -> Result<usize> {
    Ok(int_of(item(first(reply)?, 0)?)? as usize)
}

impl<B: Backend> Session<'_, B> {
    pub(super) async fn count(&mut self, range: &Range) -> Result<usize> {
        self.ask_all(&range.question(0, 0)).await?.1.iter().map(|reply| total_in(reply)).sum()
    }

    fn entries_in(&self, reply: &[u8]) -> Result<Vec<Entry>> {
        self.members_in(item(first(reply)?, 1)?, true)?.into_iter().map(Entry::new).collect()
    }

    /// The first entries of the range, at most `wanted`, and whether it has more.
    pub(super) async fn page(
        &mut self,
        range: &Range,
        wanted: usize,
    ) -> Result<(Vec<Entry>, bool)> {
        let view = self.view().await?;
        let buckets = view.layout.buckets;
        let most = view.page.min((64 * view.page / buckets).max(1));
        let each = ((wanted / buckets).min(most) * 2 + 6).min(wanted).min(most);
        let (mut entries, mut horizon) = (Vec::new(), None::<Entry>);
        for reply in self.ask_all(&range.question(0, each)).await?.1 {
            let found = self.entries_in(&reply)?;
            let last = if range.is_down { found.first() } else { found.last() };
            // What this bucket has not given may come anywhere after its last.
            if let Some(last) = last.filter(|_| total_in(&reply) != Ok(found.len()))
                && horizon.as_ref().is_none_or(|it| last.order(it, range.is_down).is_lt())
            {
                horizon = Some(last.clone());
            }
            entries.extend(found);
        }
        entries
            .retain(|it| horizon.as_ref().is_none_or(|end| it.order(end, range.is_down).is_le()));
        entries.sort_by(|a, b| a.order(b, range.is_down));
        let has_more = horizon.is_some() || entries.len() > wanted;
        entries.truncate(wanted);
        Ok((entries, has_more))
    }

    /// Moves the start of the range past most of the entries to be skipped, by a search among the
    /// entries of its fullest bucket. Returns how many are left to skip.
    async fn approach(&mut self, range: &mut Range, mut skipped: usize) -> Result<usize> {
        let mut bracket = range.clone();
        while skipped > 4 * self.view().await?.layout.buckets {
            let (layout, replies) = self.ask_all(&bracket.question(0, 0)).await?;
            let totals = replies.iter().map(|it| total_in(it)).collect::<Result<Vec<_>>>()?;
            let total = totals.iter().sum::<usize>();
            let fullest = (0..totals.len()).max_by_key(|at| totals[*at]).unwrap_or(0);
            if total == 0 {
                break;
            }
            let guess = totals[fullest] as u128 * skipped.min(total - 1) as u128 / total as u128;
            let replies =
                self.ask(layout, &[(fullest, bracket.question(guess as usize, 1))]).await?;
            let Some(pivot) = self.entries_in(&replies[0])?.pop() else { continue };
            let before = self.count(&bracket.clone().up_to(&pivot)).await?;
            if before < skipped {
                skipped -= before + 1;
                range.start_after(&pivot);
                bracket.start_after(&pivot);
            } else {
                bracket = bracket.up_to(&pivot);
            }
        }
        Ok(skipped)
    }

    /// A member whose score changes meanwhile is given once at most.
    pub(super) async fn entries(
        &mut self,
        mut range: Range,
        skipped: usize,
        count: usize,
    ) -> Result<Vec<Entry>> {
        let mut skipped = self.approach(&mut range, skipped).await?;
        let (mut all, mut seen, mut bytes, mut has_more) = (Vec::new(), HashSet::new(), 0, true);
        while has_more && all.len() < count {
            let page;
            (page, has_more) = self.page(&range, skipped.saturating_add(count - all.len())).await?;
            page.last().inspect(|last| range.start_after(last));
            let passed = skipped.min(page.len());
            skipped -= passed;
            for entry in page.into_iter().skip(passed).filter(|it| seen.insert(it.member.clone())) {
                bytes += 3 * (entry.member.len() + size_of::<Entry>());
                all.push(entry);
            }
            self.backend.keep_going(bytes).await?;
        }
        Ok(all)
    }

    /// Each rank is counted from its own end, so `0 -101` spares the top 100 whatever is added.
    pub(super) async fn between_ranks(&mut self, start: i64, stop: i64) -> Result<Range> {
        let mut range = Range::all(false);
        if start != 0 {
            range.low = self.cut_at(start, false).await?;
        }
        if stop != -1 {
            range.high = self.cut_at(stop, true).await?;
        }
        Ok(range)
    }

    async fn cut_at(&mut self, rank: i64, is_after: bool) -> Result<Cut> {
        let skipped = if rank < 0 { !rank } else { rank } as usize;
        let found = self.entries(Range::all(rank < 0), skipped, 1).await?;
        Ok(found.first().map_or(Cut::edge(rank >= 0), |entry| entry.cut(is_after)))
    }
}
