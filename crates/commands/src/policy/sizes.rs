//! How large a request's values are, and how many elements it has.

use cotenant_resp::{Request, parse_int};

use super::is_among;
use crate::keys::is_keyword;
use crate::{Action, Command, Flags, Keys};

/// Commands on one key or none that take any number of elements, by the arguments in each.
const VARIADIC: [&str; 3] = [
    "sadd srem smismember lpush rpush lpushx rpushx hdel hmget hgetdel hgetex hexpire hpexpire \
     hexpireat hpexpireat hpersist httl hpttl hexpiretime hpexpiretime zrem zmscore pfadd geohash \
     geopos xdel xdelex xack xackdel xnack xclaim arset arinsert arring ardel armget subscribe \
     psubscribe ssubscribe bf.madd bf.mexists cf.mexists topk.add tdigest.add",
    "hset hmset hsetex zadd xadd armset cms.incrby",
    "geoadd",
];

/// How many arguments make one element, for a command that takes any number of them.
pub fn element_width(command: &Command) -> Option<usize> {
    match command.keys {
        // What a script does with its arguments is checked call by call.
        _ if command.arity > 0 || matches!(command.action, Action::Script(_)) => None,
        Keys::Range { last: ..0, step, .. } | Keys::Counted { step, .. } => Some(step.into()),
        Keys::Streams => Some(2),
        _ => Some(1 + VARIADIC.iter().position(|names| is_among(names, command.name))?),
    }
}

/// The shortest form of a command has one element. Options are counted like elements.
pub(super) fn elements(command: &Command, request: Request) -> usize {
    let extra = request.len().saturating_sub(command.arity.unsigned_abs() as usize);
    element_width(command).map_or(0, |width| 1 + extra / width)
}

/// Whether the command stores or publishes its arguments. Scripts' texts are not values.
pub fn holds_values(command: &Command) -> bool {
    match command.action {
        Action::Script(_) => false,
        action => action == Action::Publish || command.flags.has(Flags::DENYOOM),
    }
}

pub(super) fn reaches_by_offset(command: &Command) -> bool {
    matches!(command.name, "setrange" | "setbit" | "bitfield")
}

/// Its longest argument, or the length that it would stretch a string to.
pub(super) fn largest_value(command: &Command, request: Request) -> usize {
    if !holds_values(command) {
        return 0;
    }
    let number = |text: &[u8]| parse_int(text).map_or(0, |number| number.max(0) as usize);
    let field_end = |at: usize| {
        let (bits, offset) = (number(request.get(at + 1)?.get(1..)?), request.get(at + 2)?);
        let start = offset.strip_prefix(b"#").map(|index| number(index).saturating_mul(bits));
        Some(start.unwrap_or_else(|| number(offset)).saturating_add(bits).div_ceil(8))
    };
    let reach = match command.name {
        "setrange" if request.arg(3).is_empty() => 0,
        "setrange" => number(request.arg(2)).saturating_add(request.arg(3).len()),
        "setbit" => number(request.arg(2)) / 8 + 1,
        "bitfield" => (2..request.len())
            .filter(|at| is_keyword(request, *at, "set") || is_keyword(request, *at, "incrby"))
            .filter_map(field_end)
            .fold(0, usize::max),
        _ => 0,
    };
    request.args_from(1).map(<[u8]>::len).fold(reach, usize::max)
}
