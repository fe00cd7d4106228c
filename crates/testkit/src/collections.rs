//! Random commands for one collection, named `k`, checked against a private server.

use std::collections::BTreeSet;

use crate::{Client, Flavor, Server, Value};

/// `$m` is a member, `$v` a value, `$s` a score, `$b` a bound on scores, `$l` a bound on names,
/// `$i` an index, `$n` a small count and `$c` a signed one.
const HASH: &str = "HSET k $m $v|HSET k $m $v $m $v $m $v|HSET k $m $v $m|HMSET k $m $v $m $v|\
    HGET k $m|HMGET k $m $m $m|HDEL k $m|HDEL k $m $m|HEXISTS k $m|HSTRLEN k $m|HSETNX k $m $v|\
    HINCRBY k $m $c|HINCRBY k big 9007199254740993|HINCRBYFLOAT k $m 0.5|HINCRBY k $m x|HLEN k|\
    HGETALL k|HKEYS k|HVALS k|HRANDFIELD k|HRANDFIELD k $c|HRANDFIELD k $i WITHVALUES|\
    HRANDFIELD k x|HSCAN k x|HSCAN k 0 COUNT 0|SADD k $m|SORT k|GEOPOS k $m";
const FIELD_EXPIRY: &str = "HEXPIREAT k 400000000$n FIELDS 2 $m $m|HEXPIREAT k 1 FIELDS 1 $m|\
    HPEXPIREAT k 400000000$n000 GT FIELDS 1 $m|HEXPIRETIME k FIELDS 3 $m $m $m|\
    HPEXPIRETIME k FIELDS 1 $m|HPERSIST k FIELDS 2 $m $m|HGETEX k EXAT 4000000000 FIELDS 2 $m $m|\
    HSETEX k EXAT 4000000001 FIELDS 2 $m $v $m $v|HSETEX k FXX FIELDS 1 $m $v|HGETDEL k FIELDS 2 $m $m";
const SET: &str = "SADD k $m|SADD k $m $m $m|SADD k $m $m $m $m|SREM k $m|SREM k $m $m|\
    SISMEMBER k $m|SMISMEMBER k $m $m|SCARD k|SMEMBERS k|SRANDMEMBER k|SRANDMEMBER k $c|\
    SRANDMEMBER k $i|SPOP k|SPOP k $n|SPOP k -1|HGET k $m|SUNION k|SDIFF k|\
    SINTERCARD 1 k LIMIT $i|SMOVE k k $m|SORT k|SORT_RO k ALPHA DESC LIMIT $i $c|SORT k LIMIT 1";
const ZSET: &str = "ZADD k $s $m|ZADD k $s $m $s $m $s $m $s $m $s $m $s $m $s $m $s $m|\
    ZADD k $s $m $s $m $s $m $s $m $s $m $s $m $s $m $s $m $s $m $s $m $s $m $s $m|\
    ZADD k $s $m $s $m $s $m $s $m $s $m $s $m $s $m $s $m $s $m $s $m $s $m $s $m|\
    ZADD k NX $s $m|ZADD k XX CH $s $m $s $m|ZADD k GT CH $s $m|ZADD k NX XX $s $m|\
    ZADD k INCR $s $m|ZADD k XX INCR 1 $m|ZADD k 1 $m x $m|ZADD k 1 $m 1e999 $m|ZADD k 1 $m 2|\
    ZINCRBY k $s $m|ZREM k $m $m|ZSCORE k $m|ZMSCORE k $m $m|ZCARD k|ZCOUNT k $b $b|ZCOUNT k a b|\
    ZRANK k $m|ZREVRANK k $m|ZRANK k $m WITHSCORE|ZRANGE k $i $i|ZRANGE k $i $i REV WITHSCORES|\
    ZRANGE k $c $c WITHSCORES|ZREVRANGE k $i $i|ZRANGE k $b $b BYSCORE|\
    ZRANGE k $b $b BYSCORE REV LIMIT $n $c WITHSCORES|ZRANGEBYSCORE k -inf $b LIMIT 2$n$n $n|\
    ZREVRANGEBYSCORE k $b $b WITHSCORES|ZRANGE k 0 1 LIMIT 0 1|ZPOPMIN k|ZPOPMAX k $n|\
    BZPOPMIN k 0.01|BZPOPMAX k -1|ZMPOP 1 k MIN COUNT $n|BZMPOP 1 1 k MAX|ZMPOP 1 k UP|\
    ZREMRANGEBYRANK k $n $n|ZREMRANGEBYRANK k 400 -100|ZREMRANGEBYSCORE k 3.5 (4|\
    ZRANDMEMBER k|ZRANDMEMBER k $c WITHSCORES|LLEN k|ZUNION 1 k WITHSCORES|ZDIFF 1 k|ZINTERCARD 1 k|\
    SORT k ALPHA LIMIT $c $n|SORT k BY nosort DESC LIMIT $i $c";
/// `$p` is a position.
const GEO: &str = "GEOADD k $p $m|GEOADD k $p $m $p $m $p $m|GEOADD k XX CH $p $m $p $m|\
    GEOADD k NX $p $m|GEOADD k NX XX $p $m|GEOADD k $p $m 1 86 $m|GEOADD k $p $m x 1 $m|\
    GEOADD k 181 0 $m|GEOADD k $p $m 1|ZREM k $m|GEOPOS k $m $m $m|GEOPOS k|GEOHASH k $m $m|\
    GEODIST k $m $m|GEODIST k $m $m KM|GEODIST k $m $m mi|GEODIST k $m $m miles|\
    GEOSEARCH k FROMLONLAT $p BYRADIUS 1$n km|GEOSEARCH k FROMMEMBER $m BYBOX 2$n 3$n mi DESC|\
    GEOSEARCH k BYRADIUS 9$n km FROMMEMBER $m COUNT $n WITHCOORD WITHHASH WITHDIST|\
    GEOSEARCH k FROMLONLAT $p BYRADIUS 500 km COUNT 1$n DESC WITHDIST|GEOSEARCH k FROMMEMBER $m ASC ASC ASC|\
    GEOSEARCH k FROMLONLAT $p BYRADIUS 9 km ASC COUNT 900 ANY|GEORADIUS k $p 2$n km ASC WITHHASH|\
    GEORADIUS_RO k $p 15000 m WITHCOORD|GEORADIUSBYMEMBER k $m 40000 ft ASC WITHDIST|\
    GEORADIUSBYMEMBER_RO k $m 50 km COUNT 3|GEORADIUS k $p -1 km";
/// For a list whose elements are all numbers.
const NUMBERS: &str = "RPUSH k $s $i $c|LPUSH k $s|SORT k|SORT k DESC LIMIT $i $c|SORT_RO k LIMIT $c $n|\
    SORT k ALPHA LIMIT $n 4$n|SORT k LIMIT 0 x|RPOPLPUSH k k";
/// For a sorted set whose scores are all the same.
const LEXICAL: &str = "ZADD k 0 $m 0 $m 0 $m 0 $m|ZREM k $m|ZRANGEBYLEX k $l $l|ZLEXCOUNT k $l $l|\
    ZREVRANGEBYLEX k $l $l LIMIT $n $c|ZRANGE k $l $l BYLEX REV|ZRANGE k - + BYLEX LIMIT 1$n$n $n|\
    ZREMRANGEBYLEX k [m11 (m111|ZRANGEBYLEX k a b|ZRANK k $m";
const LIST: &str = "LPUSH k $v|RPUSH k $v|LPUSH k $m $v $m $v $m $v $m $v $m $v $m $v $m $m|\
    RPUSH k $m $v $m $v $m $v $m $v $m $v $m $v $m $m|LPUSHX k $v $m $m $m|RPUSHX k $v $m $m $m|\
    LPOP k|RPOP k|LPOP k $n|RPOP k $n|LPOP k -1|BLPOP k 0.01|BRPOP k 0|LMPOP 1 k LEFT COUNT $n|\
    BLMPOP 0 1 k RIGHT|LLEN k|LINDEX k $i|LINDEX k $c|LINDEX k x|LRANGE k $i $i|LRANGE k $c $c|\
    LSET k $i $v|LSET k $c $m|LINSERT k BEFORE $m $v|LINSERT k after $v $m|LINSERT k AT $v $m|\
    LREM k $c $m|LREM k -2 $v|LTRIM k $n -3|LPOS k $v|LPOS k $v RANK $c COUNT $n|\
    LPOS k $v COUNT 0 MAXLEN $i|LPOS k $m RANK -1 MAXLEN 300|ZCARD k|RPOPLPUSH k k|\
    LMOVE k k LEFT RIGHT|LMOVE k k right right|LMOVE k k UP LEFT|BLMOVE k k LEFT RIGHT 0|\
    BRPOPLPUSH k k 1|SORT k ALPHA LIMIT $i $n|SORT k BY nosort LIMIT $i $c|SORT k BY x DESC LIMIT $n 9";
const ANY: &str = "TYPE k|EXISTS k|EXPIREAT k 400000000$n|EXPIRETIME k|PERSIST k|GET k|SET k x NX";

pub struct Oracle {
    /// In RESP2 and in RESP3.
    clients: [Client; 2],
    templates: Vec<&'static str>,
    kind: &'static str,
    state: u64,
}

impl Oracle {
    /// `kind` is a type's name, `lexical`, `geo` or `numbers`.
    pub fn new(private: &Server, kind: &'static str, seed: u64) -> Self {
        let mut clients = [private.client(), private.client()];
        clients[1].run("HELLO 3");
        let own: &[&str] = match kind {
            "hash" if private.flavor() == Flavor::Redis70 => &[HASH],
            "hash" => &[HASH, FIELD_EXPIRY],
            "set" => &[SET],
            "zset" => &[ZSET],
            "lexical" => &[LEXICAL],
            "geo" => &[GEO],
            "numbers" => &[NUMBERS],
            _ => &[LIST],
        };
        let templates = own.iter().chain([&ANY]).flat_map(|list| list.split('|')).collect();
        Self { clients, templates, kind, state: seed }
    }

    fn below(&mut self, bound: u64) -> i64 {
        self.state = self.state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        ((self.state >> 33) % bound) as i64
    }

    fn pick(&mut self, words: &str) -> String {
        let words: Vec<_> = words.split(' ').collect();
        words[self.below(words.len() as u64) as usize].into()
    }

    fn expand(&mut self, template: &str) -> String {
        let mut pieces = template.split('$');
        let mut line = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            line += &match &piece[..1] {
                "m" if self.below(50) == 0 => self.pick("cotenant: M é ~"),
                "m" => format!("m{}", self.below(900)),
                "v" => self.pick("0 1 7 -3 a b text 2.5"),
                "s" if self.below(3) == 0 => format!("{}.25", self.below(100) - 50),
                "s" => self.pick("-inf +inf 0 1 1 1 2 3.5 -7 1e3"),
                "b" => self.pick("-inf (-inf +inf (inf 0 (0 1 (1 3.5 -20 (30.25"),
                "l" => self.pick("- + [ ( [m1 (m1 [m45 (m5 [m8 (cotenant: [d [~"),
                "i" => (self.below(1400) - 700).to_string(),
                "p" => format!("13.{:06} 38.{:06}", self.below(999_999), self.below(999_999)),
                "n" => self.below(7).to_string(),
                _ => (self.below(13) - 6).to_string(),
            };
            line += &piece[1..];
        }
        line
    }

    /// Adds about this many members on both sides. `run` sends a line to the key under test.
    pub fn fill(&mut self, members: usize, mut run: impl FnMut(&str) -> Value) {
        let (verb, each) = match self.kind {
            "hash" => ("HSET k", " $m $v"),
            "set" => ("SADD k", " $m"),
            "zset" => ("ZADD k", " $s $m"),
            "lexical" => ("ZADD k", " 0 $m"),
            "geo" => ("GEOADD k", " $p $m"),
            "numbers" => ("RPUSH k", " $i"),
            _ => ("RPUSH k", " $m"),
        };
        let line = self.expand(&format!("{verb}{}", each.repeat(members)));
        assert_eq!(run(&line), self.ask(false, &line));
    }

    fn ask(&mut self, is_resp3: bool, line: &str) -> Value {
        self.clients[usize::from(is_resp3)].call(&Vec::from_iter(line.split(' ')))
    }

    /// Sends one random command to both sides, and panics if the replies differ.
    pub fn compare(&mut self, is_resp3: bool, mut run: impl FnMut(&str) -> Value) {
        let template = self.below(self.templates.len() as u64) as usize;
        let line = self.expand(self.templates[template]);
        let (actual, verb) = (run(&line), line.split(' ').next().unwrap_or_default());
        let is_random = verb.contains("RAND") || verb == "SPOP";
        if is_random && !matches!(actual, Value::Error(_)) {
            return self.check_random(is_resp3, &line, &actual);
        }
        let expected = self.ask(is_resp3, &line);
        let is_search = verb.starts_with("GEOS") || verb.starts_with("GEOR");
        let is_unordered =
            is_search && !["ASC", "DESC", "COUNT"].iter().any(|it| line.contains(it));
        let verb = if is_unordered { "SMEMBERS" } else { verb };
        assert_eq!(in_order(verb, actual), in_order(verb, expected), "{line}");
    }

    fn check_random(&mut self, is_resp3: bool, line: &str, actual: &Value) {
        let expected = self.ask(is_resp3, &line.replace("SPOP", "SRANDMEMBER"));
        let (words, expected) = (flattened(actual), flattened(&expected));
        assert_eq!(words.len(), expected.len(), "{line}");
        let width = 1 + usize::from(line.contains("WITH"));
        let members = BTreeSet::from_iter(words.iter().step_by(width));
        assert!(line.contains('-') || members.len() * width == words.len(), "{line}");
        for found in words.chunks(width) {
            let verb = match self.kind {
                "hash" => "HGET",
                "set" if line.starts_with("SPOP") => "SREM",
                "set" => "SISMEMBER",
                _ => "ZSCORE",
            };
            let stored = self.ask(is_resp3, &format!("{verb} k {}", found[0].text()));
            assert!(!stored.is_null() && stored != Value::Int(0), "{line}");
            assert!(found.get(1).is_none_or(|value| *value == stored), "{line}");
        }
    }

    /// Compares all members, as read at once and by a cursor.
    pub fn compare_whole(&mut self, mut run: impl FnMut(&str) -> Value) {
        let (line, scan, width) = match self.kind {
            "hash" => ("HGETALL k", "HSCAN", 2),
            "set" => ("SMEMBERS k", "SSCAN", 1),
            "list" | "numbers" => {
                return assert_eq!(run("LRANGE k 0 -1"), self.ask(false, "LRANGE k 0 -1"));
            }
            _ => ("ZRANGE k 0 -1 WITHSCORES", "ZSCAN", 2),
        };
        let (verb, expected) = (&line[..line.find(' ').unwrap_or(0)], self.ask(false, line));
        assert!(expected.items().len() > 10, "the key has shrunk too far to test anything");
        assert_eq!(in_order(verb, run(line)), in_order(verb, expected.clone()));
        let (mut cursor, mut seen) = (None, BTreeSet::new());
        while cursor.as_deref() != Some("0") {
            let page = run(&format!("{scan} k {} COUNT 9", cursor.as_deref().unwrap_or("0")));
            seen.extend(page.items()[1].items().iter().step_by(width).cloned());
            cursor = Some(page.items()[0].text());
        }
        assert_eq!(seen, expected.items().iter().step_by(width).cloned().collect());
    }
}

fn flattened(value: &Value) -> Vec<Value> {
    match value {
        Value::Array(items) | Value::Set(items) => items.iter().flat_map(flattened).collect(),
        _ if value.is_null() => Vec::new(),
        _ => vec![value.clone()],
    }
}

/// Sorts a reply whose order is arbitrary.
fn in_order(verb: &str, mut reply: Value) -> Value {
    if let (
        "HGETALL" | "HKEYS" | "HVALS" | "SMEMBERS" | "SUNION" | "SDIFF",
        Value::Array(items) | Value::Set(items) | Value::Map(items),
    ) = (verb, &mut reply)
    {
        let width = 1 + usize::from(verb == "HGETALL");
        let mut groups: Vec<_> = items.chunks(width).map(<[Value]>::to_vec).collect();
        groups.sort();
        *items = groups.concat();
    }
    reply
}
