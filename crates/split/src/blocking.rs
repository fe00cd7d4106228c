//! Pops that name their key in the reply, and may wait for it.
//!
//! A split key is never empty, so they wait only if it has just gone. The name is then an
//! ordinary one again, and the reply is empty: the caller starts the request anew, in the usual way.
//! Only while a split has yet to take the key over do they look at intervals.

use std::time::{Duration, Instant};

use cotenant_resp::{Encode, Frame, Protocol, RequestBuf};

use crate::backend::{first, strings_of};
use crate::{Backend, Bytes, Call, Error, Result, Session, encoded};

const LONGEST_PAUSE: Duration = Duration::from_millis(20);

impl<B: Backend> Session<'_, B> {
    pub(crate) async fn pop_with_name(&mut self, call: &Call) -> Result<Bytes> {
        let (request, key_at) = (call.args(), call.key_at());
        let (is_many, is_sorted) = (call.name.ends_with("mpop"), call.name.contains('z'));
        if is_many {
            let name = if is_sorted { "zmpop" } else { "lmpop" };
            let words = [name.as_bytes()].into_iter().chain(request.args_from(key_at - 1));
            let request = RequestBuf::new(&Vec::from_iter(words));
            self.validate(&Call { name, request, protocol: call.protocol }).await?;
        }
        let deadline = match call.name {
            "lmpop" | "zmpop" => Some(Instant::now()),
            _ => deadline_in(request.arg(if is_many { 1 } else { 2 }))?,
        };
        let name = match call.name {
            "blpop" => "lpop",
            "brpop" => "rpop",
            "bzpopmin" => "zpopmin",
            "bzpopmax" => "zpopmax",
            _ if request.is(key_at + 1, "left") => "lpop",
            _ if request.is(key_at + 1, "right") => "rpop",
            _ if request.is(key_at + 1, "min") => "zpopmin",
            _ => "zpopmax",
        };
        let words = [name.as_bytes(), request.arg(key_at), request.get(key_at + 3).unwrap_or(b"1")];
        let pop = Call { name, request: RequestBuf::new(&words), protocol: Protocol::Resp2 };
        self.until_served(call, &pop, deadline, |reply| {
            let popped = strings_of(reply)?;
            let write = |out: &mut _| write_popped(call, is_many, is_sorted, &popped, out);
            Ok((!popped.is_empty()).then(|| encoded(write)))
        })
        .await
    }

    /// BLMOVE or BRPOPLPUSH from the list to itself.
    pub(crate) async fn rotate_or_wait(&mut self, call: &Call) -> Result<Bytes> {
        let (name, mut words) = (&call.name[1..], Vec::from_iter(call.args().args_from(0)));
        let deadline = deadline_in(words.pop().unwrap_or_default())?;
        words[0] = name.as_bytes();
        let rotate = Call { name, request: RequestBuf::new(&words), protocol: Protocol::Resp2 };
        let element = |reply: Frame| Ok((!reply.is_null()).then(|| reply.raw().into()));
        self.until_served(call, &rotate, deadline, element).await
    }

    /// Repeats `attempt` until `answer` makes the reply to `call` of its reply.
    async fn until_served(
        &mut self,
        call: &Call,
        attempt: &Call,
        deadline: Option<Instant>,
        answer: impl Fn(Frame) -> Result<Option<Bytes>>,
    ) -> Result<Bytes> {
        let mut pause = Duration::from_millis(1);
        loop {
            if let Some(reply) = answer(first(&self.execute_at_once(attempt).await?)?)? {
                return Ok(reply);
            }
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Ok(encoded(|out| out.null_array(call.protocol)));
            }
            if self.fresh_view().await?.is_over {
                return Ok(Vec::new());
            }
            self.backend.sleep(pause).await;
            if !self.backend.may_wait().await {
                return Ok(Vec::new());
            }
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }
}

fn deadline_in(seconds: &[u8]) -> Result<Option<Instant>> {
    let seconds = str::from_utf8(seconds).ok().and_then(|text| text.parse::<f64>().ok());
    match seconds.filter(|seconds| !seconds.is_nan()) {
        None => Err(Error::reply("ERR timeout is not a float or out of range")),
        Some(0.0) => Ok(None),
        Some(..0.0) => Err(Error::reply("ERR timeout is negative")),
        Some(seconds) => Ok(Some(Instant::now() + Duration::from_secs_f64(seconds.min(1e9)))),
    }
}

fn write_popped(call: &Call, is_many: bool, is_sorted: bool, popped: &[Bytes], out: &mut Bytes) {
    out.array(if is_many { 2 } else { 1 + popped.len() });
    out.bulk(call.args().arg(call.key_at()));
    let width = 1 + usize::from(is_sorted);
    if is_many {
        out.array(popped.len() / width);
    }
    for element in popped.chunks(width) {
        if is_many && is_sorted {
            out.array(2);
        }
        out.bulk(&element[0]);
        element[1..].iter().for_each(|score| call.write_score(score, out));
    }
}
