//! The commands of a list that search it, or change its middle.

use cotenant_resp::{Encode, Frames};

use super::End;
use super::held::Held;
use crate::backend::{checked, int_of};
use crate::{Backend, Batch, Bytes, Call, Error, Result, Session, digits, encoded};

/// The indexes at which each segment has an element, in the order of the search.
type Found = Vec<(usize, Vec<usize>)>;

impl<B: Backend> Session<'_, B> {
    pub(super) async fn edit(&mut self, call: &Call) -> Result<Bytes> {
        if call.name != "lset" {
            self.validate(call).await?;
        }
        let mut held = self.hold().await?;
        let reply = match call.name {
            "lset" => self.set(&mut held, call).await,
            "linsert" => self.insert(&mut held, call).await,
            "lrem" => self.remove_equal(&mut held, call).await,
            "ltrim" => self.trim(&mut held, call).await,
            _ => self.position(&held, call).await,
        };
        self.release(held, reply).await
    }

    async fn find(&mut self, held: &Held, element: &[u8], from: End, most: usize) -> Result<Found> {
        let (mut found, mut left, segments) = (Found::new(), most, held.segments.len());
        let rank: &[u8] = if from == End::Front { b"1" } else { b"-1" };
        for at in (0..segments).map(|n| if from == End::Front { n } else { segments - 1 - n }) {
            let (segment, count) = (&held.segments[at], digits(left.min(i64::MAX as usize)));
            let mut batch =
                Batch::one("LPOS", &segment.key, &[element, b"RANK", rank, b"COUNT", &count]);
            batch.add_bare("LLEN", &segment.key);
            self.stay_closed(&held.view).await?;
            let replies = self.backend.send(&batch).await?;
            let replies = Frames::new(&replies).map(checked).collect::<Result<Vec<_>>>()?;
            if replies.last().and_then(|length| length.int()) != Some(segment.length as i64) {
                return Err(Error::Lost);
            }
            let indexes = replies[0].items().map(|index| Ok(int_of(index)? as usize));
            let indexes = indexes.collect::<Result<Vec<_>>>()?;
            left = left.saturating_sub(indexes.len());
            found.extend((!indexes.is_empty()).then_some((at, indexes)));
            if left == 0 {
                break;
            }
        }
        Ok(found)
    }

    async fn rewrite(
        &mut self,
        held: &mut Held,
        at: usize,
        edit: impl FnOnce(&mut Vec<Bytes>),
    ) -> Result<()> {
        let mut elements = self.read_part(held, at, 0..held.segments[at].length).await?;
        edit(&mut elements);
        held.retire(at);
        self.insert_chunks(held, at, &elements).await
    }

    async fn set(&mut self, held: &mut Held, call: &Call) -> Result<Bytes> {
        let (index, element) = (call.int(2)?, call.args().arg(3));
        let parts = held.parts_in(held.span(index, index));
        let at = parts.iter().position(|part| !part.is_empty());
        let at = at.ok_or_else(|| Error::reply("ERR index out of range"))?;
        let index = parts[at].start;
        match held.is_end(at) {
            true => held.change(at, "LSET", &[&digits(index), element], held.segments[at].length),
            false => self.rewrite(held, at, |all| all[index] = element.into()).await?,
        }
        Ok(encoded(Encode::ok))
    }

    async fn insert(&mut self, held: &mut Held, call: &Call) -> Result<Bytes> {
        let request = call.args();
        let Some((at, indexes)) = self.find(held, request.arg(3), End::Front, 1).await?.pop()
        else {
            return Ok(encoded(|out| out.int(-1)));
        };
        let (index, words) =
            (indexes[0] + usize::from(request.is(2, "after")), request.args_from(2));
        match held.is_end(at) {
            true => {
                held.change(at, "LINSERT", &Vec::from_iter(words), held.segments[at].length + 1)
            }
            false => self.rewrite(held, at, |all| all.insert(index, request.arg(4).into())).await?,
        }
        Ok(encoded(|out| out.int(held.length() as i64)))
    }

    async fn remove_equal(&mut self, held: &mut Held, call: &Call) -> Result<Bytes> {
        let (count, element, before) = (call.int(2)?, call.args().arg(3), held.length());
        let most = if count == 0 { usize::MAX } else { count.unsigned_abs() as usize };
        let from = if count < 0 { End::Back } else { End::Front };
        let mut found = self.find(held, element, from, most).await?;
        // From the back, so that a chunk that goes shifts none that is still to come.
        found.sort();
        for (at, mut indexes) in found.into_iter().rev() {
            if held.is_end(at) {
                let signed = digits(indexes.len() as i64 * if count < 0 { -1 } else { 1 });
                let length = held.segments[at].length - indexes.len();
                held.change(at, "LREM", &[&signed, element], length);
            } else {
                indexes.sort();
                let remove =
                    |all: &mut Vec<_>| indexes.iter().rev().for_each(|at| drop(all.remove(*at)));
                self.rewrite(held, at, remove).await?;
            }
        }
        Ok(encoded(|out| out.int((before - held.length()) as i64)))
    }

    /// A chunk that is cut becomes the end, so that the next small cut needs no chunk.
    async fn trim(&mut self, held: &mut Held, call: &Call) -> Result<Bytes> {
        let parts = held.parts_in(held.span(call.int(2)?, call.int(3)?));
        let mut cut = Vec::new();
        for (at, part) in parts.into_iter().enumerate().rev() {
            if part.len() == held.segments[at].length {
            } else if held.is_end(at) {
                held.trim(at, part);
            } else {
                let end = if part.start > 0 { End::Front } else { End::Back };
                cut.push((end, self.read_part(held, at, part).await?));
                held.retire(at);
            }
        }
        cut.into_iter().for_each(|(end, elements)| held.extend(end, elements));
        Ok(encoded(Encode::ok))
    }

    async fn position(&mut self, held: &Held, call: &Call) -> Result<Bytes> {
        let request = call.args();
        let option = |name| {
            let at = (3..request.len()).step_by(2).rfind(|at| request.is(*at, name));
            at.map(|at| call.int(at + 1)).transpose()
        };
        let (rank, count, reach) =
            (option("rank")?.unwrap_or(1), option("count")?, option("maxlen")?);
        let or_all = |limit: i64| if limit == 0 { usize::MAX } else { limit as usize };
        let skipped = rank.unsigned_abs() as usize - 1;
        let most = or_all(count.unwrap_or(1)).saturating_add(skipped);
        let from = if rank < 0 { End::Back } else { End::Front };
        let (mut indexes, length) = (Vec::new(), held.length());
        for (at, local) in self.find(held, request.arg(2), from, most).await? {
            let offset = held.segments[..at].iter().map(|segment| segment.length).sum::<usize>();
            indexes.extend(local.into_iter().map(|index| offset + index));
        }
        let distance = |index: usize| if rank < 0 { length - 1 - index } else { index };
        indexes.retain(|index| distance(*index) < or_all(reach.unwrap_or(0)));
        let indexes = indexes.get(skipped..).unwrap_or_default();
        Ok(encoded(|out| {
            match count {
                Some(_) => out.array(indexes.len()),
                None if indexes.is_empty() => out.null(call.protocol),
                None => {}
            }
            indexes.iter().for_each(|index| out.int(*index as i64));
        }))
    }
}
