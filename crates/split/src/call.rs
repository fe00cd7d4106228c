//! A client's request for a split key, and which requests there can be.

use cotenant_resp::{Encode, Protocol, Request, RequestBuf, parse_int};

use crate::backend::first;
use crate::{Backend, Batch, Bytes, Error, Kind, Result, Session, encoded};

pub(crate) const WRONG_TYPE: &str =
    "WRONGTYPE Operation against a key holding the wrong kind of value";
pub(crate) const SYNTAX_ERROR: &str = "ERR syntax error";
/// Set in every cursor that is given out here, and in none of a server's.
pub(crate) const CURSOR_MARK: u64 = 1 << 52;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    /// The stub gives the right answer, also among other keys and in a transaction.
    AsUsual,
    /// By `Session::execute`, if it names no other key.
    Served,
    Refused,
}

/// `command` is a name from the command table.
pub fn treatment(command: &str) -> Treatment {
    match command {
        "exists" | "touch" | "ttl" | "pttl" | "expiretime" | "pexpiretime" | "persist" | "mget"
        | "object|idletime" | "object|freq" | "object|refcount" | "get" | "strlen" | "getrange"
        | "setnx" | "append" | "incr" | "incrby" | "decr" | "decrby" => Treatment::AsUsual,
        "type" | "del" | "unlink" | "set" | "setex" | "psetex" | "expire" | "pexpire"
        | "expireat" | "pexpireat" | "object|encoding" | "memory|usage" => Treatment::Served,
        _ if kind_for(command, Kind::List).is_some() => Treatment::Served,
        _ => Treatment::Refused,
    }
}

/// The type that a command works on, if it can be served on a split key of that type.
/// `own` is the key's type, which decides for a command that works on several.
pub(crate) fn kind_for(command: &str, own: Kind) -> Option<Kind> {
    Some(match command {
        "sort" | "sort_ro" if own == Kind::Hash => Kind::List,
        "sort" | "sort_ro" => own,
        "sdiff" | "sinter" | "sintercard" | "smove" | "sunion" => Kind::Set,
        "zdiff" | "zinter" | "zintercard" | "zunion" => Kind::Zset,
        "geoadd"
        | "geodist"
        | "geohash"
        | "geopos"
        | "georadius"
        | "georadius_ro"
        | "georadiusbymember"
        | "georadiusbymember_ro"
        | "geosearch" => Kind::Zset,
        "lmove" | "rpoplpush" | "blmove" | "brpoplpush" => Kind::List,
        "hdel" | "hexists" | "hexpire" | "hexpireat" | "hexpiretime" | "hget" | "hgetall"
        | "hgetdel" | "hgetex" | "hincrby" | "hincrbyfloat" | "hkeys" | "hlen" | "hmget"
        | "hmset" | "hpersist" | "hpexpire" | "hpexpireat" | "hpexpiretime" | "hpttl"
        | "hrandfield" | "hscan" | "hset" | "hsetex" | "hsetnx" | "hstrlen" | "httl" | "hvals" => {
            Kind::Hash
        }
        "sadd" | "scard" | "sismember" | "smembers" | "smismember" | "spop" | "srandmember"
        | "srem" | "sscan" => Kind::Set,
        "zadd" | "zcard" | "zcount" | "zincrby" | "zlexcount" | "zmpop" | "zmscore" | "zpopmax"
        | "zpopmin" | "zrandmember" | "zrange" | "zrangebylex" | "zrangebyscore" | "zrank"
        | "zrem" | "zremrangebylex" | "zremrangebyrank" | "zremrangebyscore" | "zrevrange"
        | "zrevrangebylex" | "zrevrangebyscore" | "zrevrank" | "zscan" | "zscore" | "bzmpop"
        | "bzpopmax" | "bzpopmin" => Kind::Zset,
        "lindex" | "linsert" | "llen" | "lmpop" | "lpop" | "lpos" | "lpush" | "lpushx"
        | "lrange" | "lrem" | "lset" | "ltrim" | "rpop" | "rpush" | "rpushx" | "blmpop"
        | "blpop" | "brpop" => Kind::List,
        _ => return None,
    })
}

impl Kind {
    /// Whether the command is one of this type's own, and can be served.
    pub fn has(self, command: &str) -> bool {
        kind_for(command, self) == Some(self)
    }
}

/// Whether it moves a member from a key to the same key, as in the rotation of a list.
pub fn is_turn_in_place(command: &str, request: Request) -> bool {
    matches!(command, "lmove" | "rpoplpush" | "blmove" | "brpoplpush" | "smove")
        && request.get(1) == request.get(2)
}

/// Whether this is a scan that began on a split key. A server would misread its cursor.
pub fn is_own_cursor(command: &str, request: Request) -> bool {
    matches!(command, "hscan" | "sscan" | "zscan")
        && request.get(2).and_then(parse_int).is_some_and(|at| at as u64 & CURSOR_MARK != 0)
}

/// It has as many arguments as its command needs.
#[derive(Clone)]
pub struct Call {
    /// From the command table.
    pub name: &'static str,
    pub request: RequestBuf,
    pub protocol: Protocol,
}

impl Call {
    pub(crate) fn key_at(&self) -> usize {
        match self.name {
            "blmpop" | "bzmpop" => 3,
            "lmpop" | "zmpop" | "object|encoding" | "memory|usage" => 2,
            "sintercard" | "zdiff" | "zinter" | "zintercard" | "zunion" => 2,
            _ => 1,
        }
    }

    pub(crate) fn args(&self) -> Request<'_> {
        self.request.request()
    }

    pub(crate) fn int(&self, at: usize) -> Result<i64> {
        let number = self.args().get(at).and_then(parse_int);
        number.ok_or_else(|| Error::reply("ERR value is not an integer or out of range"))
    }

    pub(crate) fn wrong_arity(&self) -> Error {
        Error::Reply(format!("ERR wrong number of arguments for '{}' command", self.name))
    }

    /// A score, as the server wrote it.
    pub(crate) fn write_score(&self, score: &[u8], out: &mut Bytes) {
        match self.protocol {
            Protocol::Resp2 => out.bulk(score),
            Protocol::Resp3 => out.line(b',', score),
        }
    }

    /// Members, each with its value or score: flat in RESP2, and in pairs in RESP3.
    pub(crate) fn pairs(&self, kind: Kind, pairs: &[(Bytes, Bytes)]) -> Bytes {
        let is_nested = self.protocol == Protocol::Resp3;
        encoded(|out| {
            out.array(if is_nested { pairs.len() } else { 2 * pairs.len() });
            for (member, value) in pairs {
                if is_nested {
                    out.array(2);
                }
                out.bulk(member);
                if kind == Kind::Zset { self.write_score(value, out) } else { out.bulk(value) }
            }
        })
    }
}

impl<B: Backend> Session<'_, B> {
    /// Sends the request as it is, for this stored key.
    pub(crate) async fn send_on(&mut self, key: &[u8], call: &Call) -> Result<Bytes> {
        let mut batch = Batch { protocol: call.protocol, ..Batch::default() };
        let named = 1 + usize::from(is_turn_in_place(call.name, call.args()));
        let places = call.key_at()..call.key_at() + named;
        let words = call.args().args_from(0).enumerate();
        let words = words.map(|(at, word)| if places.contains(&at) { key } else { word });
        if let Some(command) = crate::flaws::flawed(call.name) {
            batch.add_mended(command, &Vec::from_iter(words))?;
        } else {
            let out = batch.begin(key, call.args().len());
            words.for_each(|word| out.bulk(word));
        }
        self.backend.send(&batch).await
    }

    /// Has the server judge the arguments, on a key that never exists. Not for a command that
    /// would create it.
    pub(crate) async fn validate(&mut self, call: &Call) -> Result<()> {
        first(&self.send_on(&self.names.beside("absent"), call).await?).map(drop)
    }
}
