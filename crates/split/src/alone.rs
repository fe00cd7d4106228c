//! Commands for several keys, given this key alone. Each then stands for a simpler one.

use cotenant_resp::{Encode, RequestBuf};

use crate::backend::{first, int_of};
use crate::{Backend, Bytes, Call, Error, Result, Session, encoded};

impl<B: Backend> Session<'_, B> {
    pub(crate) async fn on_key_alone(&mut self, call: &Call) -> Result<Bytes> {
        self.validate(call).await?;
        let request = call.args();
        let simpler = |name: &'static str, rest: &[&[u8]]| {
            let words = [&[name.as_bytes(), request.arg(call.key_at())], rest].concat();
            Call { name, request: RequestBuf::new(&words), protocol: call.protocol }
        };
        match call.name {
            "sunion" | "sinter" | "sdiff" => self.read_whole(&simpler("smembers", &[])).await,
            "smove" => self.run_plan(&simpler("sismember", &[request.arg(3)])).await,
            "sintercard" | "zintercard" => {
                let limit = if request.len() > 3 { call.int(request.len() - 1)? } else { 0 };
                let length = int_of(first(&self.length().await?)?)?;
                Ok(encoded(|out| out.int(if limit > 0 { length.min(limit) } else { length })))
            }
            _ if (3..request.len()).all(|at| request.is(at, "withscores")) => {
                let words = [&b"0"[..], b"-1", b"WITHSCORES"];
                self.on_sorted_set(&simpler("zrange", &words[..request.len().min(4) - 1])).await
            }
            name => Err(Error::Unsupported(name.to_uppercase() + " with WEIGHTS or AGGREGATE")),
        }
    }
}
