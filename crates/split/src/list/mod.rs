//! A list, as a front, a row of chunks, and a back.
//!
//! The front and the back are in the stub's slot, so a push or a pop is one script. The chunks are
//! spread, and never changed: an edit writes new ones and then names them in the manifest, in one
//! step. Whatever reaches a chunk closes the key meanwhile. So every command is atomic.
//!
//! In the manifest, `chunks` lists `<number>:<turn>:<length>` with commas, `middle` is the sum of
//! those lengths, `length` that of the whole list, and `turn` counts the chunks ever written.

mod edits;
mod held;

use cotenant_resp::{Encode, Frames};

use crate::backend::{first, int_of, item, strings_of};
use crate::call::SYNTAX_ERROR;
use crate::manifest::Patience;
use crate::sort::Sorter;
use crate::{Backend, Batch, Bytes, Call, Error, Result, Session, digits, encoded};

use held::CHUNKS_AT_ONCE;
pub use held::Listed;

const SCRIPT: &str =
    concat!(include_str!("../../lua/stub.lua"), include_str!("../../lua/list.lua"));

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    Front,
    Back,
}

impl End {
    fn side(self) -> &'static [u8] {
        if self == Self::Front { b"left" } else { b"right" }
    }
}

impl<B: Backend> Session<'_, B> {
    pub(crate) fn end(&self, end: End) -> Bytes {
        self.names.beside(if end == End::Front { "front" } else { "back" })
    }

    /// The script's results, one after the other. `None` if it needs a chunk.
    async fn at_end(&mut self, action: &str, end: End, rest: &[&[u8]]) -> Result<Option<Bytes>> {
        let keys =
            [self.names.key.clone(), self.manifest(), self.end(End::Front), self.end(End::Back)];
        let (mut batch, mut patience) = (Batch::default(), Patience::new());
        let args = [&[self.names.id.as_bytes(), action.as_bytes(), end.side()], rest].concat();
        batch.add_script(SCRIPT, &keys, &args);
        loop {
            let reply = self.backend.send(&batch).await?;
            let mut items = first(&reply)?.items();
            match items.next().and_then(|outcome| outcome.text()) {
                Some("done") => return Ok(Some(items.rest().into())),
                Some("deep") => return Ok(None),
                Some("closed") => patience.wait(self.backend).await?,
                Some("gone") => return Err(Error::Changed),
                _ => return Err(Error::Lost),
            }
        }
    }

    pub(crate) async fn list_length(&mut self) -> Result<i64> {
        int_of(first(&self.at_end("length", End::Front, &[]).await?.unwrap_or_default())?)
    }

    pub(crate) async fn on_list(&mut self, call: &Call) -> Result<Bytes> {
        let end = if call.name.starts_with('r') { End::Back } else { End::Front };
        match call.name {
            "llen" => self.list_length().await.map(|length| encoded(|out| out.int(length))),
            "lpush" | "rpush" | "lpushx" | "rpushx" => self.push(end, call).await,
            "lpop" | "rpop" => self.pop(end, call).await,
            "lmove" | "rpoplpush" => self.rotate(call).await,
            "lindex" => {
                let found = self.range(call.int(2)?, call.int(2)?).await?.pop();
                Ok(encoded(|out| out.bulk_or_null(call.protocol, found.as_deref())))
            }
            "lrange" => {
                let found = self.range(call.int(2)?, call.int(3)?).await?;
                Ok(encoded(|out| out.bulks(&found)))
            }
            _ => self.edit(call).await,
        }
    }

    async fn push(&mut self, end: End, call: &Call) -> Result<Bytes> {
        let elements: Vec<_> = call.args().args_from(2).collect();
        let results = self.at_end("push", end, &elements).await?.unwrap_or_default();
        let numbers = Frames::new(&results).map(int_of).collect::<Result<Vec<_>>>()?;
        let [length, at_end] = numbers[..] else { return Err(Error::malformed()) };
        // The push stands whatever becomes of this, and the next one tries again.
        _ = self.after_push(end, elements.len(), at_end as usize).await;
        Ok(encoded(|out| out.int(length)))
    }

    /// Moves at least as many elements as have been added, so that pushes outrun neither the making
    /// of chunks nor a merge. Others get their turn between the rounds.
    async fn after_push(&mut self, end: End, added: usize, at_end: usize) -> Result<()> {
        let view = self.view().await?;
        if view.target.is_some() && end == End::Back {
            for _ in at_end.saturating_sub(added) / view.page..at_end / view.page {
                if self.gather(false).await?.is_none_or(|(front, all)| front == all) {
                    break;
                }
            }
        } else if view.target.is_none() && at_end >= 3 * view.page {
            for _ in 0..added.div_ceil(CHUNKS_AT_ONCE * view.page) {
                if self.spill(end, 2 * view.page).await?.0 <= 2 * view.page {
                    break;
                }
            }
        }
        Ok(())
    }

    /// LMOVE or RPOPLPUSH from the list to itself.
    async fn rotate(&mut self, call: &Call) -> Result<Bytes> {
        let end_in = |at| match call.args() {
            request if request.is(at, "left") => Ok(End::Front),
            request if request.is(at, "right") => Ok(End::Back),
            _ => Err(Error::reply(SYNTAX_ERROR)),
        };
        let (from, to) =
            if call.name == "lmove" { (end_in(3)?, end_in(4)?) } else { (End::Back, End::Front) };
        loop {
            let Some(results) = self.at_end("rotate", from, &[to.side()]).await? else {
                self.refill(from, 1).await?;
                continue;
            };
            let at_end = Frames::new(&results).nth(1).and_then(|it| it.int()).unwrap_or(0);
            _ = self.after_push(to, usize::from(from != to), at_end as usize).await;
            return Ok(first(&results)?.raw().into());
        }
    }

    /// Gives the sorter every element, as they are at one moment.
    pub(crate) async fn sort_list(&mut self, sorter: &mut Sorter) -> Result<()> {
        let held = self.hold().await?;
        let work = async {
            for (at, segment) in held.segments.iter().enumerate() {
                let elements = self.read_part(&held, at, 0..segment.length).await?;
                elements.into_iter().try_for_each(|element| sorter.add(element))?;
                self.backend.keep_going(sorter.held_bytes).await?;
            }
            Ok(())
        }
        .await;
        self.release(held, work).await
    }

    async fn pop(&mut self, end: End, call: &Call) -> Result<Bytes> {
        let has_count = call.args().len() > 2;
        if has_count {
            self.validate(call).await?;
        }
        let count = if has_count { call.int(2)? as usize } else { 1 };
        loop {
            match self.at_end("pop", end, &[&digits(count)]).await? {
                Some(popped) if has_count => return Ok(popped),
                Some(popped) => return Ok(item(first(&popped)?, 0)?.raw().into()),
                None => drop(self.refill(end, count).await?),
            }
        }
    }

    pub(crate) async fn range(&mut self, start: i64, stop: i64) -> Result<Vec<Bytes>> {
        if let Some(found) =
            self.at_end("range", End::Front, &[&digits(start), &digits(stop)]).await?
        {
            return strings_of(first(&found)?);
        }
        let held = self.hold().await?;
        let found = self.read_span(&held, held.span(start, stop)).await;
        self.release(held, found).await
    }
}
