//! SETNX and MSETNX under a default TTL. A PEXPIRE behind one that fails would make a key expire
//! that it has not written, so each becomes a command that sets the TTL with the value.

use cotenant_commands::{Command, Keys, rewrite};
use cotenant_resp::{Encode, Request, RequestBuf};

use crate::request::{Scope, Stop, Translation};

/// ARGV has each key's value, and its TTL or 0.
const MSETNX: &str = "\
    for _, key in ipairs(KEYS) do if redis.call('EXISTS', key) == 1 then return 0 end end \
    for at, key in ipairs(KEYS) do \
      local value, ttl = ARGV[2 * at - 1], ARGV[2 * at] \
      if ttl == '0' then redis.call('SET', key, value) \
      else redis.call('SET', key, value, 'PX', ttl) end \
    end \
    return 1";

impl Scope {
    /// `None` if the request is to be sent as it is.
    pub fn translate_if_absent(
        &self,
        command: Command,
        request: Request,
        out: &mut Vec<u8>,
    ) -> Result<Option<Translation>, Stop> {
        if !matches!(command.name, "setnx" | "msetnx") || request.len().is_multiple_of(2) {
            return Ok(None);
        }
        let (policy, places) = (self.tenant.policy.borrow(), (1..request.len()).step_by(2));
        let ttl = |at| policy.rules.default_ttl_ms(request.arg(at), rand::random).unwrap_or(0);
        let ttls = Vec::from_iter(places.clone().map(|at| ttl(at).to_string()));
        if ttls.iter().all(|ttl| ttl == "0") {
            return Ok(None);
        }
        if let [ttl] = &ttls[..] {
            let words = [b"SET", request.arg(1), request.arg(2), b"NX", b"PX", ttl.as_bytes()];
            rewrite(RequestBuf::new(&words).request(), Keys::FIRST, self.prefix(), out)?;
            return Ok(Some(Translation::shaped(|reply, out| {
                out.raw(if reply.kind() == b'+' { b":1\r\n" } else { b":0\r\n" });
            })));
        }
        let count = ttls.len().to_string();
        let mut words = vec![b"EVAL", MSETNX.as_bytes(), count.as_bytes()];
        words.extend(places.clone().map(|at| request.arg(at)));
        words.extend(places.zip(&ttls).flat_map(|(at, ttl)| [request.arg(at + 1), ttl.as_bytes()]));
        let keys = Keys::Counted { destination: false, count_at: 2, step: 1 };
        rewrite(RequestBuf::new(&words).request(), keys, self.prefix(), out)?;
        Ok(Some(Translation::Plain))
    }
}
