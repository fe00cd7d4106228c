//! Commands that name their members, each sent as one command for each member.

use cotenant_resp::{Encode, Frame, Request, parse_int};

use crate::backend::{first, int_of, item};
use crate::buckets::{Effect, Op};
use crate::call::SYNTAX_ERROR;
use crate::{Backend, Bytes, Call, Error, Kind, Result, Session, encoded};

const NOT_A_FLOAT: &str = "ERR value is not a valid float";
const FURTHEST_LATITUDE: f64 = 85.051_128_78;

pub(crate) struct Plan {
    ops: Vec<Op>,
    merge: Merge,
    pub may_remove: bool,
}

#[derive(Clone, Copy)]
enum Merge {
    One,
    /// An integer that comes as text.
    Counter,
    Score,
    Sum,
    Ok,
    /// 1 if every reply is.
    All,
    Each,
    Scores,
    /// Each reply is an array of one.
    Joined,
    Positions,
}

impl Plan {
    /// `None` for a command of another sort.
    pub fn of(kind: Kind, call: &Call) -> Option<Result<Self>> {
        use Effect::{Put, Read, Remove, Update};
        let request = call.args();
        let each = |verb, effect, width: usize, merge| {
            if !(request.len() - 2).is_multiple_of(width) {
                return Err(call.wrong_arity());
            }
            let words: Vec<_> = request.args_from(2).map(Vec::from).collect();
            let member = usize::from(verb == "ZINCRBY");
            let ops =
                words.chunks(width).map(|args| Op { verb, args: args.into(), member, effect });
            Ok(Self { ops: ops.collect(), merge, may_remove: effect == Remove })
        };
        let fields = |verb, effect| by_field(call, verb, effect);
        Some(match call.name {
            name if !kind.has(name) => return None,
            "hget" => each("HGET", Read, 1, Merge::One),
            "hmget" => each("HGET", Read, 1, Merge::Each),
            "hexists" => each("HEXISTS", Read, 1, Merge::One),
            "hstrlen" => each("HSTRLEN", Read, 1, Merge::One),
            "hset" => each("HSET", Put, 2, Merge::Sum),
            "hmset" => each("HSET", Put, 2, Merge::Ok),
            "hsetnx" => each("HSETNX", Update, 2, Merge::One),
            "hincrby" => each("HINCRBY", Update, 2, Merge::Counter),
            "hincrbyfloat" => each("HINCRBYFLOAT", Update, 2, Merge::One),
            "hdel" => each("HDEL", Remove, 1, Merge::Sum),
            "httl" => fields("HTTL", Read),
            "hpttl" => fields("HPTTL", Read),
            "hexpiretime" => fields("HEXPIRETIME", Read),
            "hpexpiretime" => fields("HPEXPIRETIME", Read),
            "hexpire" => fields("HEXPIRE", Update),
            "hpexpire" => fields("HPEXPIRE", Update),
            "hexpireat" => fields("HEXPIREAT", Update),
            "hpexpireat" => fields("HPEXPIREAT", Update),
            "hpersist" => fields("HPERSIST", Update),
            "hgetex" => fields("HGETEX", Update),
            "hgetdel" => fields("HGETDEL", Update),
            "hsetex" => fields("HSETEX", Update),
            "sadd" => each("SADD", Put, 1, Merge::Sum),
            "srem" => each("SREM", Remove, 1, Merge::Sum),
            "sismember" => each("SISMEMBER", Read, 1, Merge::One),
            "smismember" => each("SISMEMBER", Read, 1, Merge::Each),
            "zadd" => sorted_add(request),
            "zincrby" => each("ZINCRBY", Update, 2, Merge::Score),
            "zrem" => each("ZREM", Remove, 1, Merge::Sum),
            "zscore" => each("ZSCORE", Read, 1, Merge::Score),
            "zmscore" => each("ZSCORE", Read, 1, Merge::Scores),
            "geoadd" => add_places(request),
            "geohash" => each("GEOHASH", Read, 1, Merge::Joined),
            "geopos" => each("GEOPOS", Read, 1, Merge::Positions),
            _ => return None,
        })
    }

    fn reply(&self, call: &Call, replies: Vec<Result<Bytes>>) -> Result<Bytes> {
        let replies = replies.into_iter().collect::<Result<Vec<_>>>()?;
        let replies = replies.iter().map(|reply| first(reply)).collect::<Result<Vec<_>>>()?;
        let mut out = Vec::new();
        if matches!(self.merge, Merge::Each | Merge::Scores | Merge::Joined | Merge::Positions) {
            out.array(replies.len());
        }
        let sum = || replies.iter().copied().map(int_of).sum::<Result<i64>>();
        match self.merge {
            Merge::Sum | Merge::Counter => out.int(sum()?),
            Merge::All => out.int((sum()? == replies.len() as i64).into()),
            Merge::Ok => out.ok(),
            Merge::Positions => {
                for reply in &replies {
                    match [0, 1].map(|at| reply.item(0)?.item(at)?.string()) {
                        [Some(lon), Some(lat)] => write_position(call, [lon, lat], &mut out),
                        _ => out.null_array(call.protocol),
                    }
                }
            }
            merge => {
                for reply in &replies {
                    let reply = if let Merge::Joined = merge { item(*reply, 0)? } else { *reply };
                    write_value(
                        call,
                        reply,
                        matches!(merge, Merge::Score | Merge::Scores),
                        &mut out,
                    );
                }
            }
        }
        Ok(out)
    }
}

fn write_value(call: &Call, value: Frame, is_score: bool, out: &mut Bytes) {
    match value.string() {
        _ if value.is_null() => out.null(call.protocol),
        Some(score) if is_score => call.write_score(score, out),
        _ => out.raw(value.raw()),
    }
}

pub(crate) fn write_position(call: &Call, position: [&[u8]; 2], out: &mut Bytes) {
    out.array(2);
    position.iter().for_each(|degrees| call.write_score(degrees, out));
}

/// `VERB key [options] FIELDS count field...`. Bad options fail alike for each field.
fn by_field(call: &Call, verb: &'static str, effect: Effect) -> Result<Plan> {
    let (request, width) = (call.args(), if verb == "HSETEX" { 2 } else { 1 });
    let at = (2..request.len()).find(|at| request.is(*at, "fields"));
    let at = at.ok_or_else(|| {
        Error::reply("ERR Mandatory argument FIELDS is missing or not at the right position")
    })?;
    let count = request.get(at + 1).and_then(parse_int).and_then(|it| usize::try_from(it).ok());
    let count = count.filter(|count| (1..=(request.len() - at - 1) / width).contains(count));
    let end = count.map(|count| at + 2 + count * width).filter(|end| *end <= request.len());
    let end = end.ok_or_else(|| {
        Error::reply("ERR The `numfields` parameter must match the number of arguments")
    })?;
    let is_conditional = |at| request.is(at, "fnx") || request.is(at, "fxx");
    if count > Some(1) && (2..at).chain(end..request.len()).any(is_conditional) {
        return Err(Error::Unsupported("HSETEX with FNX or FXX and several fields".into()));
    }
    let ops = (at + 2..end).step_by(width).map(|field| {
        let words = (2..at + 2).chain(field..field + width).chain(end..request.len());
        let mut args: Vec<_> = words.map(|at| request.arg(at).to_vec()).collect();
        args[at - 1] = b"1".into();
        Op { verb, args, member: at, effect }
    });
    let merge = if width == 2 { Merge::All } else { Merge::Joined };
    Ok(Plan { ops: ops.collect(), merge, may_remove: effect == Effect::Update })
}

/// Of ZADD.
pub(crate) fn is_add_flag(request: Request, at: usize) -> bool {
    ["nx", "xx", "gt", "lt", "ch", "incr"].iter().any(|flag| request.is(at, flag))
}

/// What the server would refuse for one pair must not be done for the others.
fn sorted_add(request: Request) -> Result<Plan> {
    let flags = (2..request.len()).take_while(|at| is_add_flag(request, *at)).count();
    let has = |flag| (2..2 + flags).any(|at| request.is(at, flag));
    let words: Vec<_> = request.args_from(2).map(Vec::from).collect();
    let (options, pairs) = words.split_at(flags);
    if pairs.is_empty() || !pairs.len().is_multiple_of(2) {
        return Err(Error::reply(SYNTAX_ERROR));
    }
    if pairs.len() > 2 && has("incr") {
        return Err(Error::reply("ERR INCR option supports a single increment-element pair"));
    }
    if pairs.len() > 2 && !pairs.iter().step_by(2).all(|score| parse_score(score).is_some()) {
        return Err(Error::reply(NOT_A_FLOAT));
    }
    let effect = if flags == usize::from(has("ch")) { Effect::Put } else { Effect::Update };
    let op = |pair| Op { verb: "ZADD", args: [options, pair].concat(), member: flags + 1, effect };
    let merge = if has("incr") { Merge::Score } else { Merge::Sum };
    Ok(Plan { ops: pairs.chunks(2).map(op).collect(), merge, may_remove: false })
}

/// As for ZADD, a bad position among several must stop them all.
fn add_places(request: Request) -> Result<Plan> {
    let is_flag = |at: &usize| ["nx", "xx", "ch"].iter().any(|flag| request.is(*at, flag));
    let words: Vec<_> = request.args_from(2).map(Vec::from).collect();
    let (options, places) = words.split_at((2..request.len()).take_while(is_flag).count());
    if places.is_empty() || !places.len().is_multiple_of(3) {
        return Err(Error::reply(SYNTAX_ERROR));
    }
    for place in places.chunks(3).filter(|_| places.len() > 3) {
        let degrees = parse_score(&place[0]).zip(parse_score(&place[1]));
        let (lon, lat) = degrees.ok_or_else(|| Error::reply(NOT_A_FLOAT))?;
        if lon.abs() > 180.0 || lat.abs() > FURTHEST_LATITUDE {
            return Err(Error::Reply(format!(
                "ERR invalid longitude,latitude pair {lon:.6},{lat:.6}"
            )));
        }
    }
    let effect = if options.is_empty() { Effect::Put } else { Effect::Update };
    let member = options.len() + 2;
    let op = |place| Op { verb: "GEOADD", args: [options, place].concat(), member, effect };
    Ok(Plan { ops: places.chunks(3).map(op).collect(), merge: Merge::Sum, may_remove: false })
}

/// A server refuses a number that overflows or underflows.
pub(crate) fn parse_score(text: &[u8]) -> Option<f64> {
    let mut mantissa = text.iter().take_while(|byte| !matches!(byte, b'e' | b'E'));
    let is_finite_and_not_zero = mantissa.any(|byte| matches!(byte, b'1'..=b'9'));
    let score = str::from_utf8(text).ok().and_then(|text| text.parse::<f64>().ok());
    score.filter(|it| !it.is_nan() && is_finite_and_not_zero == (it.is_finite() && *it != 0.0))
}

impl<B: Backend> Session<'_, B> {
    pub(crate) async fn run_plans(
        &mut self,
        calls: &[Call],
        mut plans: Vec<Result<Plan>>,
    ) -> Vec<Result<Bytes>> {
        let (mut ops, mut counts) = (Vec::new(), Vec::new());
        for plan in &mut plans {
            let is_ours = |op: &Op| op.args[op.member] == self.names.sentinel;
            if plan.as_ref().is_ok_and(|plan| plan.ops.iter().any(is_ours)) {
                *plan = Err(Error::reserved_member());
            }
            counts.push(plan.as_ref().map_or(0, |plan| plan.ops.len()));
            plan.iter_mut().for_each(|plan| ops.append(&mut plan.ops));
        }
        let mut outcomes = self.run(&ops).await.into_iter();
        let (mut replies, mut may_be_empty) = (Vec::new(), false);
        for ((plan, call), count) in plans.into_iter().zip(calls).zip(counts) {
            let outcomes = outcomes.by_ref().take(count).collect();
            let may_remove = plan.as_ref().is_ok_and(|plan| plan.may_remove);
            let reply = plan.and_then(|plan| plan.reply(call, outcomes));
            may_be_empty |= may_remove && reply != Ok(encoded(|out| out.int(0)));
            replies.push(reply);
        }
        if may_be_empty {
            // The members are gone whatever becomes of this, and `tend` looks again.
            _ = self.delete_if_empty().await;
        }
        replies
    }
}
