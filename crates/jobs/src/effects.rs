//! What each write command can change of a key. One that is not listed can change all of it.

use cotenant_commands::Keys;
use cotenant_resp::{Request, parse_int};

use crate::journal::{Change, PAGE_BYTES, PENDING};

/// For the key at argument `at`, or `None` if the command only reads that key.
pub(crate) fn change(command: &str, request: Request, at: usize) -> Option<Change> {
    let last = request.len() - 1;
    let from = |first: usize| request.args_from(first.min(request.len()));
    let number = |at| request.get(at).and_then(parse_int).and_then(|it| u64::try_from(it).ok());
    let at_ends = |count| Change::part(|part| part.at_ends = count);
    let pending = || from(3).map(|id| [PENDING, id].concat());
    let has = |option: &str| (2..=last).any(|at| request.is(at, option));
    let bytes = |first: Option<u64>, count: usize| match first.filter(|_| count <= 1 << 20) {
        Some(first) => Change::part(|part| {
            part.pages.extend(first / PAGE_BYTES..=(first + count as u64) / PAGE_BYTES);
        }),
        None => Change::Whole,
    };
    Some(match command {
        "sunionstore" | "sinterstore" | "sdiffstore" | "zunionstore" | "zinterstore"
        | "zdiffstore" | "zrangestore" | "geosearchstore"
            if at > 1 =>
        {
            return None;
        }
        "bitop" if at > 2 => return None,
        "sort" | "georadius" | "georadiusbymember" => {
            let stores = request.is(at - 1, "store") || request.is(at - 1, "storedist");
            return stores.then_some(Change::Whole);
        }

        "persist" | "append" => Change::members([]),
        "expire" | "pexpire" | "expireat" | "pexpireat" => expiring(command, request.get(2)),
        "getex" => {
            let unit = str::from_utf8(request.get(2).unwrap_or_default()).unwrap_or_default();
            expiring(&unit.to_ascii_lowercase(), request.get(3))
        }
        // These mostly cut an end off. A cut from the middle shows in the length.
        "zremrangebyscore" | "zremrangebyrank" | "zremrangebylex" => at_ends(1),

        "hset" | "hmset" | "hsetnx" | "hincrby" | "hincrbyfloat" => {
            Change::members(from(2).step_by(2))
        }
        // An option taken for a member costs a look, and no more.
        "hdel" | "hgetdel" | "hgetex" | "hsetex" | "hexpire" | "hpexpire" | "hexpireat"
        | "hpexpireat" | "hpersist" | "sadd" | "srem" | "zrem" | "geoadd" => {
            Change::members(from(2))
        }
        "zadd" => Change::members(from(3).skip(last.saturating_sub(3) % 2).step_by(2)),
        "zincrby" | "smove" => Change::members(from(3)),

        "lpush" | "rpush" | "lpushx" | "rpushx" => at_ends(last as u64),
        "lpop" | "rpop" | "zpopmin" | "zpopmax" => at_ends(number(2).unwrap_or(1)),
        "bzpopmin" | "bzpopmax" => at_ends(1),
        "blpop" | "brpop" | "lmove" | "blmove" | "rpoplpush" | "brpoplpush" => at_ends(1),
        "lmpop" | "blmpop" | "zmpop" | "bzmpop" => at_ends(number(last).unwrap_or(1)),
        // How much it cuts depends on the length, which the job knows.
        "ltrim" => at_ends(0),

        "xadd" | "xtrim" => Change::members(has("delref").then_some(PENDING)),
        "xdel" => Change::members(from(2)),
        "xack" | "xnack" | "xclaim" => Change::part(|part| part.members.extend(pending())),
        "xdelex" | "xackdel" => {
            let deleted = from(3).map(<[u8]>::to_vec);
            Change::part(|part| part.members.extend(pending().chain(deleted)))
        }
        "xreadgroup" => {
            let mut keys = 0;
            Keys::Streams.for_each(request, |_| keys += 1);
            let reads_new = request.get(at + keys) == Some(b">");
            Change::members((!reads_new || has("claim")).then_some(PENDING))
        }
        "xautoclaim" => Change::members([PENDING]),
        _ if command.starts_with("xgroup|") => Change::members([PENDING]),

        "setbit" => bytes(number(2).map(|bit| bit / 8), 0),
        "setrange" => bytes(number(2), request.get(3).map_or(0, <[u8]>::len)),
        "bitfield" => bit_fields(request).unwrap_or(Change::Whole),
        _ => Change::Whole,
    })
}

/// `unit` is a command such as `pexpireat`, or an option such as `pxat`.
fn expiring(unit: &str, time: Option<&[u8]>) -> Change {
    let scale = if unit.starts_with('p') { 1 } else { 1000 };
    let from = if unit.ends_with("at") { 0 } else { crate::now_ms() };
    let time = time.and_then(parse_int);
    let at = time.map(|time| time.saturating_mul(scale).saturating_add(from));
    Change::part(|part| part.expires_at_ms = at)
}

fn bit_fields(request: Request) -> Option<Change> {
    let mut pages = Vec::new();
    for at in (2..request.len()).filter(|at| request.is(*at, "set") || request.is(*at, "incrby")) {
        let (width, offset) = (parse_int(request.get(at + 1)?.get(1..)?)?, request.get(at + 2)?);
        let bit = match offset.strip_prefix(b"#") {
            Some(index) => parse_int(index)?.checked_mul(width)?,
            None => parse_int(offset)?,
        };
        let byte = u64::try_from(bit).ok()? / 8;
        pages.extend([byte / PAGE_BYTES, (byte + 8) / PAGE_BYTES]);
    }
    Some(Change::part(|part| part.pages.extend(pages)))
}
