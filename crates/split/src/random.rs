//! Members chosen at random, each as likely as any other whatever the size of its bucket.

use std::collections::BTreeMap;

use cotenant_resp::Encode;
use rand::seq::{SliceRandom, index};

use crate::backend::{first, int_of};
use crate::buckets::{Effect, Op, Question};
use crate::whole::Pair;
use crate::{Backend, Bytes, Call, Error, Kind, Result, Session, digits, encoded};

/// So that no bucket is asked for more than it can give in a few milliseconds.
const MOST_DRAWN: usize = 100_000;
/// After so many that found nothing, the lengths are mostly of fields that have expired.
const DRAWS: usize = 8;

impl<B: Backend> Session<'_, B> {
    /// Fewer if members are being removed. `None` if there are none.
    async fn draw(&mut self, count: usize, may_repeat: bool) -> Result<Option<Vec<Pair>>> {
        let (layout, lengths) = self.lengths().await?;
        let ends = lengths.iter().scan(0, |end, length| {
            *end += length;
            Some(*end)
        });
        let ends: Vec<usize> = ends.collect();
        let Some(total) = ends.last().copied().filter(|total| *total > 0) else { return Ok(None) };
        let drawn = match may_repeat {
            true => (0..count).map(|_| rand::random_range(0..total)).collect(),
            false => index::sample(&mut rand::rng(), total, count.min(total)).into_vec(),
        };
        // By bucket: how often each of some members was drawn. The bucket chooses the members.
        let mut times = BTreeMap::<usize, BTreeMap<usize, usize>>::new();
        for index in drawn {
            let bucket = ends.partition_point(|end| *end <= index);
            *times.entry(bucket).or_default().entry(index).or_default() += 1;
        }
        let verb = self.kind.pick(["HRANDFIELD", "SRANDMEMBER", "ZRANDMEMBER", ""]);
        let option = self.kind.pick([Some("WITHVALUES"), None, Some("WITHSCORES"), None]);
        let questions = Vec::from_iter(times.iter().map(|(bucket, times)| {
            let args = [digits(times.len() + 1)].into_iter().chain(option.map(Vec::from));
            (*bucket, Question::command(verb, args))
        }));
        let (replies, mut all) = (self.ask(layout, &questions).await?, Vec::new());
        for (reply, times) in replies.iter().zip(times.values()) {
            let mut members = self.members_in(first(reply)?, option.is_some())?;
            members.shuffle(&mut rand::rng());
            for (pair, times) in members.into_iter().zip(times.values()) {
                let bytes = (pair.0.len() + pair.1.len()) * (all.len() + times);
                if *times > 1 && bytes > 1 << 20 {
                    self.backend.keep_going(bytes).await?;
                }
                all.extend(std::iter::repeat_n(pair, *times));
            }
        }
        all.shuffle(&mut rand::rng());
        Ok(Some(all))
    }

    async fn choose(&mut self, count: usize, may_repeat: bool) -> Result<Vec<Pair>> {
        for _ in 0..if count > MOST_DRAWN { 0 } else { DRAWS } {
            match self.draw(count, may_repeat).await? {
                Some(drawn) if drawn.is_empty() && count > 0 => {}
                drawn => return Ok(drawn.unwrap_or_default()),
            }
        }
        let mut members = self.all_members().await?;
        members.shuffle(&mut rand::rng());
        members.truncate(count);
        Ok(members)
    }

    pub(crate) async fn read_random(&mut self, call: &Call) -> Result<Bytes> {
        let has_count = call.args().len() > 2;
        if has_count {
            self.validate(call).await?;
        }
        let count = if has_count { call.int(2)? } else { 1 };
        let wanted = count.unsigned_abs() as usize;
        if wanted > MOST_DRAWN && count < 0 {
            return Err(Error::Unsupported(format!("A count below -{MOST_DRAWN}")));
        }
        let members = self.choose(wanted, count < 0).await?;
        Ok(match call.args().len() {
            2 => {
                encoded(|out| out.bulk_or_null(call.protocol, members.first().map(|it| &it.0[..])))
            }
            3 => encoded(|out| out.bulks(&Vec::from_iter(members.into_iter().map(|it| it.0)))),
            _ => call.pairs(self.kind, &members),
        })
    }

    /// A member goes to the one client whose SREM removed it.
    pub(crate) async fn pop_random(&mut self, call: &Call) -> Result<Bytes> {
        debug_assert_eq!(self.kind, Kind::Set);
        let has_count = call.args().len() > 2;
        if has_count {
            self.validate(call).await?;
        }
        let (wanted, mut popped) = (if has_count { call.int(2)? as usize } else { 1 }, Vec::new());
        let mut failure = None;
        while popped.len() < wanted && failure.is_none() {
            let drawn = match self.draw((wanted - popped.len()).min(MOST_DRAWN), false).await {
                Ok(Some(drawn)) => drawn,
                Ok(None) => break,
                Err(Error::Changed) => continue,
                Err(error) => (Vec::new(), failure = Some(error)).0,
            };
            let remove = |(member, _)| Op {
                verb: "SREM",
                args: vec![member],
                member: 0,
                effect: Effect::Remove,
            };
            let ops: Vec<_> = drawn.into_iter().map(remove).collect();
            failure =
                failure.or(self.remove(ops, |mut op| popped.push(op.args.remove(0))).await.err());
        }
        self.after_pops(popped.len(), failure).await?;
        Ok(encoded(|out| match has_count {
            true => {
                out.set(call.protocol, popped.len());
                popped.iter().for_each(|member| out.bulk(member));
            }
            false => out.bulk_or_null(call.protocol, popped.first().map(Vec::as_slice)),
        }))
    }

    /// `removed` is given each that removed its member, even if another has failed.
    pub(crate) async fn remove(&mut self, ops: Vec<Op>, mut removed: impl FnMut(Op)) -> Result<()> {
        let mut outcome = Ok(());
        for (reply, op) in self.run(&ops).await.into_iter().zip(ops) {
            match reply.and_then(|reply| int_of(first(&reply)?)) {
                Ok(0) => {}
                Ok(_) => removed(op),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// What has been popped must reach the client, so an error after that only ends the command.
    pub(crate) async fn after_pops(&mut self, popped: usize, failure: Option<Error>) -> Result<()> {
        if popped > 0 {
            _ = self.delete_if_empty().await;
        }
        failure.filter(|_| popped == 0).map_or(Ok(()), Err)
    }
}
