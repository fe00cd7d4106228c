//! From a client's requests to the code for each.

use cotenant_resp::Encode;

use crate::call::kind_for;
use crate::point::Plan;
use crate::{Backend, Bytes, Call, Error, Kind, Result, Session, encoded, is_own_cursor};

impl Error {
    pub fn into_reply(self) -> Bytes {
        encoded(|out| out.error(self.to_string()))
    }
}

impl<B: Backend> Session<'_, B> {
    /// Answers the first of these requests, and as many of the next as can go out with it.
    /// Each is one that `treatment` says is served.
    pub async fn execute(&mut self, calls: &[Call]) -> Vec<Bytes> {
        let is_split = self.view().await.map(|view| !view.is_plain());
        let mut plans = Vec::new();
        for call in calls.iter().take_while(|_| is_split == Ok(true)) {
            let Some(plan) = Plan::of(self.kind, call) else { break };
            let is_last = plan.as_ref().is_ok_and(|plan| plan.may_remove);
            plans.push(plan);
            // The key may end here, and its TTL with it.
            if is_last {
                break;
            }
        }
        let replies = match (is_split, calls.first()) {
            (_, None) => Vec::new(),
            (Err(error), Some(call)) if !matches!(call.name, "del" | "unlink") => vec![Err(error)],
            (_, Some(call)) if plans.is_empty() => vec![self.execute_one(call).await],
            _ => self.run_plans(calls, plans).await,
        };
        replies.into_iter().map(|reply| reply.unwrap_or_else(Error::into_reply)).collect()
    }

    async fn execute_one(&mut self, call: &Call) -> Result<Bytes> {
        match call.name {
            "blpop" | "brpop" | "lmpop" | "blmpop" | "bzpopmin" | "bzpopmax" | "zmpop"
            | "bzmpop" => self.pop_with_name(call).await,
            "blmove" | "brpoplpush" => self.rotate_or_wait(call).await,
            _ => self.execute_at_once(call).await,
        }
    }

    /// A command that fails with `Changed` has changed nothing.
    pub(crate) async fn execute_at_once(&mut self, call: &Call) -> Result<Bytes> {
        for _ in 0..3 {
            match self.attempt(call).await {
                Err(Error::Changed) => drop(self.fresh_view().await?),
                reply => return reply,
            }
        }
        Err(Error::Changed)
    }

    async fn attempt(&mut self, call: &Call) -> Result<Bytes> {
        let Some(kind) = kind_for(call.name, self.kind) else { return self.generic(call).await };
        let is_scan = is_own_cursor(call.name, call.args());
        if kind != self.kind || self.view().await?.is_plain() && !is_scan {
            let reply = self.send_on(&self.names.key, call).await?;
            let has_met_stub = kind == self.kind
                && reply.starts_with(b"-WRONGTYPE")
                && !self.fresh_view().await?.is_plain();
            return if has_met_stub { Err(Error::Changed) } else { Ok(reply) };
        }
        match call.name {
            "sort" | "sort_ro" => self.sort(call).await,
            _ if kind == Kind::List => self.on_list(call).await,
            _ if Plan::of(kind, call).is_some() => self.run_plan(call).await,
            "hlen" | "scard" | "zcard" => self.length().await,
            "sdiff" | "sinter" | "sintercard" | "smove" | "sunion" | "zdiff" | "zinter"
            | "zintercard" | "zunion" => self.on_key_alone(call).await,
            name if name.starts_with("geo") => self.on_places(call).await,
            "hgetall" | "hkeys" | "hvals" | "smembers" => self.read_whole(call).await,
            "hscan" | "sscan" | "zscan" => self.scan(call).await,
            "hrandfield" | "srandmember" | "zrandmember" => self.read_random(call).await,
            "spop" => self.pop_random(call).await,
            _ => self.on_sorted_set(call).await,
        }
    }

    pub(crate) async fn run_plan(&mut self, call: &Call) -> Result<Bytes> {
        let plan = Plan::of(self.kind, call).unwrap_or(Err(Error::malformed()));
        self.run_plans(std::slice::from_ref(call), vec![plan]).await.remove(0)
    }

    pub(crate) async fn length(&mut self) -> Result<Bytes> {
        let length = self.lengths().await?.1.iter().sum::<usize>();
        Ok(encoded(|out| out.int(length as i64)))
    }
}
