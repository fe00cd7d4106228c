//! The commands of a sorted set that depend on its order.

mod range;

use cotenant_resp::Encode;

use crate::backend::first;
use crate::buckets::{Effect, Op};
use crate::whole::Pair;
use crate::{Backend, Bytes, Call, Error, Kind, Result, Session, encoded};
use range::{Cut, Entry, Range};

/// The form of ZRANGE that a command stands for. The server has accepted its arguments.
#[derive(Default)]
struct Query {
    by_score: bool,
    by_name: bool,
    is_down: bool,
    with_scores: bool,
    limit: Option<(i64, i64)>,
}

impl Query {
    fn of(call: &Call) -> Result<Self> {
        let (request, name) = (call.args(), call.name);
        let has = |option| (4..request.len()).any(|at| request.is(at, option));
        let limit = (4..request.len()).rfind(|at| request.is(*at, "limit"));
        Ok(Self {
            by_score: name.ends_with("byscore") || name == "zcount" || has("byscore"),
            by_name: name.contains("lex") || has("bylex"),
            is_down: name.starts_with("zrev") || has("rev"),
            with_scores: has("withscores"),
            limit: limit
                .map(|at| Ok::<_, Error>((call.int(at + 1)?, call.int(at + 2)?)))
                .transpose()?,
        })
    }

    /// `None` if it goes by rank.
    fn range(&self, call: &Call) -> Option<Range> {
        let cut = if self.by_score { Cut::of_score } else { Cut::of_name };
        let [low, high] = if self.is_down { [3, 2] } else { [2, 3] }.map(|at| call.args().arg(at));
        let range = Range { low: cut(low, false), high: cut(high, true), is_down: self.is_down };
        (self.by_score || self.by_name).then_some(range)
    }
}

impl<B: Backend> Session<'_, B> {
    pub(crate) async fn on_sorted_set(&mut self, call: &Call) -> Result<Bytes> {
        if call.args().len() > 2 {
            self.validate(call).await?;
        }
        let number = match call.name {
            "zrank" | "zrevrank" => return self.rank(call).await,
            "zpopmin" | "zpopmax" => return self.pop_in_order(call).await,
            "zcount" | "zlexcount" => {
                self.count(&Query::of(call)?.range(call).ok_or_else(Error::malformed)?).await?
            }
            name if name.starts_with("zrem") => self.remove_range(call).await?,
            _ => return self.read_range(call).await,
        };
        Ok(encoded(|out| out.int(number as i64)))
    }

    /// The sum, over all buckets, of the members that sort before it.
    async fn rank(&mut self, call: &Call) -> Result<Bytes> {
        let (member, with_score) = (call.args().arg(2).to_vec(), call.args().len() > 3);
        let op = Op { verb: "ZSCORE", args: vec![member.clone()], member: 0, effect: Effect::Read };
        let reply = self.run(&[op]).await.remove(0)?;
        let Some(score) = first(&reply)?.string().filter(|_| member != self.names.sentinel) else {
            let write = if with_score { Encode::null_array } else { Encode::null };
            return Ok(encoded(|out| write(out, call.protocol)));
        };
        let entry = Entry::new((member, score.into()))?;
        let rank = self.count(&Range::all(call.name == "zrevrank").up_to(&entry)).await? as i64;
        Ok(encoded(|out| {
            if with_score {
                out.array(2);
            }
            out.int(rank);
            if with_score {
                call.write_score(score, out);
            }
        }))
    }

    async fn read_range(&mut self, call: &Call) -> Result<Bytes> {
        let query = Query::of(call)?;
        let entries = match (query.range(call), query.limit.unwrap_or((0, -1))) {
            (Some(_), (..0, _)) => Vec::new(),
            (Some(range), (skipped, count)) => {
                self.entries(range, skipped as usize, count.try_into().unwrap_or(usize::MAX))
                    .await?
            }
            (None, _) => self.by_rank(call.int(2)?, call.int(3)?, query.is_down).await?,
        };
        let pairs: Vec<Pair> = entries.into_iter().map(|it| (it.member, it.text)).collect();
        Ok(match query.with_scores {
            true => call.pairs(Kind::Zset, &pairs),
            false => encoded(|out| out.bulks(&Vec::from_iter(pairs.into_iter().map(|it| it.0)))),
        })
    }

    pub(crate) async fn members_by_rank(
        &mut self,
        start: i64,
        stop: i64,
        is_down: bool,
    ) -> Result<Vec<Bytes>> {
        Ok(self.by_rank(start, stop, is_down).await?.into_iter().map(|it| it.member).collect())
    }

    async fn by_rank(&mut self, start: i64, stop: i64, is_down: bool) -> Result<Vec<Entry>> {
        let count = || if start <= stop { stop.abs_diff(start) as usize + 1 } else { 0 };
        if start >= 0 && stop >= 0 {
            return self.entries(Range::all(is_down), start as usize, count()).await;
        }
        if start < 0 && stop < 0 {
            let entries = self.entries(Range::all(!is_down), !stop as usize, count()).await?;
            return Ok(entries.into_iter().rev().collect());
        }
        let (start, stop) = if is_down { (!stop, !start) } else { (start, stop) };
        let range = self.between_ranks(start, stop).await?;
        self.entries(Range { is_down, ..range }, 0, usize::MAX).await
    }

    async fn remove_range(&mut self, call: &Call) -> Result<usize> {
        let mut range = match Query::of(call)?.range(call) {
            Some(range) => range,
            None => self.between_ranks(call.int(2)?, call.int(3)?).await?,
        };
        let (mut removed, mut has_more) = (0, true);
        while has_more {
            let page;
            (page, has_more) = self.page(&range, usize::MAX).await?;
            page.last().inspect(|last| range.start_after(last));
            self.remove(removals(page), |_| removed += 1).await?;
        }
        self.after_pops(removed, None).await.map(|()| removed)
    }

    /// A member goes to the one client that removed it, with the score that it then had.
    async fn pop_in_order(&mut self, call: &Call) -> Result<Bytes> {
        let has_count = call.args().len() > 2;
        let wanted = if has_count { call.int(2)? as usize } else { 1 };
        let (range, mut popped, mut failure) =
            (Range::all(call.name == "zpopmax"), Vec::new(), None);
        while popped.len() < wanted && failure.is_none() {
            failure = match self.page(&range, wanted - popped.len()).await {
                Ok((page, _)) if page.is_empty() => break,
                Ok((page, _)) => {
                    let take = |mut op: Op| popped.push((op.args.remove(0), op.args.remove(0)));
                    self.remove(removals(page), take).await.err()
                }
                Err(error) => Some(error),
            };
        }
        self.after_pops(popped.len(), failure).await?;
        Ok(match &popped[..] {
            [(member, score)] if !has_count => encoded(|out| {
                out.array(2);
                out.bulk(member);
                call.write_score(score, out);
            }),
            _ => call.pairs(Kind::Zset, &popped),
        })
    }
}

/// Each spares a member whose score has changed. See command.lua.
fn removals(entries: Vec<Entry>) -> Vec<Op> {
    let removal = |Entry { member, text, .. }| Op {
        verb: "ZREMIF",
        args: vec![member, text],
        member: 0,
        effect: Effect::Update,
    };
    entries.into_iter().map(removal).collect()
}
