//! A wrapped script gets the replies that the bare one gets on a private server.

use cotenant_commands::{Action, Flags, Keys, glob};
use cotenant_tenancy::Naming;
use cotenant_testkit::{Flavor, Value};
use rand::prelude::*;

use crate::fixture::{Fixture, SECRET};

const LANGUAGE: &[&str] = &[
    "return {KEYS, ARGV, #ARGV, select('#', ...)}",
    "return {1, 2.5, 'a', true, false, {ok='fine'}, {err='BAD thing'}, {double=1.5}}",
    "return redis.error_reply('MY own')",
    "return redis.status_reply('fine')",
    "local a = 1\n\nerror('on line three')",
    "error({err='CODE from a table'})",
    "error(42)",
    "error()",
    "error('no position', 0)",
    "local function f() error('blames the caller', 2) end\nf()",
    "\r\n\n\r--[[\n]] local s = 'a\\\nb' .. [==[\n]]]==]\nreturn s + 1",
    "return nosuch",
    "nosuch = 1",
    "redis = 1",
    "redis.call = 1",
    "local r = redis\nr.call = 1",
    "_G.x = 1",
    "_G['x'] = 1",
    "getmetatable(_G).__index = {}",
    "setmetatable(_G, {})",
    "rawset(_G, 'x', 1)",
    "return _G.nosuch",
    "return _G",
    "return _G.redis.call('set', 'k', _G.KEYS[1])",
    "return server.call('get', 'k')",
    "return redis.nosuch()",
    "\nreturn redis.call('incr', 'k')",
    "local rcall = redis.call\nlocal function f()\nreturn rcall('hget', 'k', 'f')\nend\nreturn f()",
    "return redis\n.call -- here\n  'ping'",
    "return {pcall(redis.call, 'incr', 'k')}",
    "return {pcall(error, 'x')}",
    "return {pcall(function()\nlocal x = nil + 1 end)}",
    "return redis.call()",
    "return redis.call('get')",
    "return redis.call('get', nil)",
    "return redis.call('get', 'k', 'x')",
    "return redis.pcall('get', {})",
    "return redis.pcall('nosuch', 'k')",
    "return redis.pcall('get\\0', 'k')",
    "return redis.pcall('object|encoding', 'k')",
    "return redis.pcall('multi')",
    "return redis.pcall('config', 'get', 'port')",
    "redis.call('set', 1e15, 0.1) redis.call('set', 0.1, 2) return redis.call('mget', 1e15, 0.1)",
    "redis.setresp(3) redis.call('hset', 'h', 'f', 'v') return {redis.call('hgetall', 'h')}",
    "redis.setresp(3) return redis.call('get', 'absent') == nil",
    "local redis = {call = function() return 'mine' end} return redis.call('flushall')",
    "local cotenant_ticks, cotenant__ticks = 1, 2 return {cotenant_ticks, cotenant__ticks}",
    "local function f(...) return arg.n end return f(1, 2)",
    "local function f(n) if n == 0 then return 0 end return f(n - 1) end return f(100000)",
    "local t = {} for i=1,3 do(t)[i]=i end repeat local x=1 until x return t",
    "local a=math string.len'x'redis.call'ping'return(a.floor(1.5))",
    "return {('ab'):rep(2):rep(2), string.rep('x', 0), ({rep=function(s, n) return n end}):rep(5)}",
    "\nreturn string.rep('x')",
    "math.randomseed(7) return {tostring(math.random()), math.random(1000), math.random(-5, 5)}",
    "math.randomseed('-123456789') math.random() return tostring(math.random())",
    "return cjson.encode(cjson.decode('[1,null,{\"a\":[2]}]'))",
    "return cmsgpack.unpack(cmsgpack.pack({1, 'a'}))",
    "return coroutine.wrap(function() coroutine.yield(redis.call('echo', 'x')) end)()",
    "return {redis.sha1hex(''), redis.acl_check_cmd('get', 'k'), redis.log(redis.LOG_DEBUG, 'x')}",
    "redis.log(9, 'x')",
    "return redis.acl_check_cmd('nosuch')",
    "#!lua flags=no-writes\nreturn redis.call('set', 'k', 'v')",
    "#!lua flags=no-writes\nreturn redis.call('flushall')",
    "#!lua\r\n\rerror('x')",
    "#!lua flags=nosuch\nreturn 1",
    "#!lua",
    "return 1 -- no line feed",
    "",
];

#[test]
fn the_language_and_its_errors_are_unchanged() {
    for mut fixture in Fixture::each() {
        for _ in ["RESP2", "RESP3"] {
            for script in LANGUAGE {
                fixture.agree_with(script, &["a", "tenant:acme:b"], &["1", ""]);
            }
            fixture.use_resp3();
        }
    }
}

const COMMANDS: &str = "
    mset a 1 b 2|mget a b c|del a c|exists b b|rename b c|rpush l 3 1 2|lmove l m left left
    lmpop 2 none l left|blpop l 0|zadd z 1 a 2 b|zunionstore y 2 z z weights 1 2|zmpop 1 y min
    zunion 9 z|zunion x z|object encoding z|object|bitop not n c|xadd s 1-1 f v|xadd t 1-1 f v
    xread count 1 streams s t 0 0|xgroup create s streams 0|xreadgroup group streams streams streams s >
    xreadgroup group none c streams s >|xgroup setid s none 0|xpending none g|xread streams s
    geoadd g 13 38 p|georadius g 13 38 1 km store o storedist p|zcard p|type o
    keys c|keys [c]|keys nomatch*|dbsize|scan 0 match c count 99|scan 0 count 99 type list match m|scan 0 match|scan x
    copy c d|copy c d|copy c d replace|copy c c|copy c c db 2|copy c d db x|copy c d db 99|copy c d x
    move c 2|move d 3|move none 3|move c 0|move c 16|select 16|select x|dump none
    rpush r 2 1 3 4|mset w1 9 w2 8 w3 8 o1 x o3 z|hset h1 f b|hset h2 f a|sadd set 3 1 2
    sort r|sort r desc limit 1 2|sort r by w*|sort r by w* desc limit 1 2 get o* get #
    sort r by h*->f alpha limit 2 9|sort r by o*|sort r by nosort desc get h*->f get none
    sort_ro set by nosort get w*|sort r by w* get o* store out|lrange out 0 -1|sort r store out
    sort none by w* store out|exists out|sort c by w*|sort r limit a b|sort_ro r store x|sort r by
    publish news x|spublish news x|pubsub numsub news|pubsub channels|pubsub shardchannels a*
    echo x|ping|flushdb x|flushdb|dbsize|randomkey|set only 1|randomkey|flushall async|keys *";

#[test]
fn commands_are_rewritten_whether_spelled_out_or_not() {
    let commands = || COMMANDS.split(['|', '\n']).map(str::trim).filter(|line| !line.is_empty());
    for mut fixture in Fixture::each() {
        for words in commands().map(|line| line.split(' ').collect::<Vec<_>>()) {
            fixture.agree(&format!("return redis.call('{}')", words.join("', '")));
        }
        fixture.use_resp3();
        for words in commands().map(|line| line.split(' ').collect::<Vec<_>>()) {
            // Lua's order of a map's keys is not fixed.
            let script = "redis.setresp(3) local r = redis.pcall(unpack(ARGV))
                return type(r) == 'table' and r.map and {r.map.s, r.map.t} or r";
            fixture.agree_with(script, &[], &words);
        }
        assert_eq!(fixture.shared.client().run("DBSIZE"), Value::Int(6));
    }
}

#[test]
fn select_lasts_until_the_script_ends() {
    for mut fixture in Fixture::each() {
        fixture.agree(
            "redis.call('select', 3) redis.call('set', 'k', 3) return redis.call('keys', '*')",
        );
        fixture.agree("return redis.call('get', 'k')");
        assert_eq!(fixture.shared.client().run("GET tenant:acme@3:k"), Value::bulk("3"));
    }
}

/// Without the second wall, which looks for keywords more crudely than the commands do.
#[test]
fn random_requests_find_the_keys_that_the_server_finds() {
    const WORDS: [&str; 22] = [
        "a",
        "b",
        "l",
        "z",
        "s",
        "0",
        "1",
        "2",
        "-1",
        "01",
        "streams",
        "STREAMS\0x",
        "group",
        "count",
        "store",
        "STORE\0",
        "storedist",
        "km",
        "left",
        "min",
        "weights",
        "db",
    ];
    const FILL: &str =
        "redis.call('flushall') redis.call('set', 'a', 1) redis.call('rpush', 'l', 1, 2)
        redis.call('geoadd', 'z', 1, 1, 'a') redis.call('xadd', 's', '1-1', 'f', 'v')";
    let mut random = StdRng::seed_from_u64(3);
    for mut fixture in Fixture::each() {
        fixture.drop_second_wall();
        let names: Vec<&str> = (fixture.table.commands().iter())
            .filter(|command| !matches!(command.keys, Keys::None | Keys::FIRST))
            .filter(|command| matches!(command.action, Action::Forward(_) | Action::Block(_)))
            .filter(|command| !command.flags.has(Flags::MODULE) && !command.name.contains('|'))
            .map(|command| command.name)
            .collect();
        for _ in 0..20 {
            let requests = (0..50).map(|_| {
                let name = *names.choose(&mut random).unwrap();
                let start = match name {
                    "georadius" => "z 1 1 9 km ",
                    "georadiusbymember" => "z a 9 km ",
                    _ => "",
                };
                let count = random.random_range(1..7);
                let words: Vec<_> =
                    (0..count).map(|_| *WORDS.choose(&mut random).unwrap()).collect();
                format!("{name} {start}{}", words.join(" "))
            });
            fixture.agree(FILL);
            for request in requests {
                let words = Vec::from_iter(request.split(' '));
                fixture.agree_with("return redis.pcall(unpack(ARGV))", &[], &words);
            }
            fixture.agree("local keys = redis.call('keys', '*') table.sort(keys) return keys");
        }
        fixture.agree("redis.call('flushall')");
        assert_eq!(fixture.shared.client().run("DBSIZE"), Value::Int(6));
    }
}

#[test]
fn prefixed_naming_shows_and_demands_the_prefix() {
    let mut fixture = Fixture::start(Flavor::Redis8, Naming::Prefixed);
    let script = "redis.call('select', 1) redis.call('rpush', KEYS[1], 1)
        return {redis.call('keys', '*'), redis.call('keys', 'ten*:l'), redis.call('keys', 'l'),
            redis.call('scan', 0), redis.call('lmpop', 1, KEYS[1], 'left')}";
    fixture.agree_with(script, &["tenant:acme:l"], &[]);
    for call in ["'get', 'k'", "'get', 'tenant:acme2:k'", "'publish', 'c', 1", "'sort', 'k'"] {
        let reply = fixture.eval(&format!("return redis.call({call})"));
        assert!(reply.error().starts_with("NOPERM this tenant's names must"), "{reply:?}");
    }
}

#[test]
fn patterns_match_as_in_the_gateway() {
    let mut fixture = Fixture::start(Flavor::Redis70, Naming::Prefixed);
    let names =
        ["", "a", "ab", "a]", "b-", "\\", "^a", "é"].map(|name| format!("tenant:acme:{name}"));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    fixture.agree_with("for _, key in ipairs(KEYS) do redis.call('set', key, 1) end", &names, &[]);
    let mut random = StdRng::seed_from_u64(4);
    for _ in 0..400 {
        let pieces = ["a", "b", "*", "?", "[", "]", "^", "-", "\\", "é"];
        let tail = (0..random.random_range(0..6)).map(|_| *pieces.choose(&mut random).unwrap());
        let pattern = format!("*e:{}", tail.collect::<String>());
        let script = b"return #redis.call('keys', ARGV[1])";
        let matching =
            names.iter().filter(|name| glob::matches(pattern.as_bytes(), name.as_bytes()));
        let found = fixture.eval_with(script, (&[], &[&pattern]));
        assert_eq!(found.int(), matching.count() as i64, "{pattern}");
    }
}

#[test]
fn subscriber_counts_include_those_behind_a_worker() {
    for mut fixture in Fixture::each() {
        let mut worker = fixture.shared.client();
        let markers = ["cotenant:listeners:0:tenant:acme:c", "cotenant:listeners:2:tenant:acme:c"];
        for channel in ["tenant:acme:c", "tenant:other:d", markers[0], markers[1]] {
            worker.call(&["SUBSCRIBE", channel]);
        }
        for version in [2, 3] {
            let reply = fixture.eval(&format!(
                "redis.setresp({version}) return {{redis.call('publish', 'c', 'x'),
                    redis.call('pubsub', 'numsub', 'c', 'd'), redis.call('pubsub', 'channels')}}"
            ));
            assert_eq!(format!("{reply:?}"), r#"[:6, ["c", :6, "d", :0], ["c"]]"#);
        }
    }
}

#[test]
fn info_and_restore_are_limited() {
    for mut fixture in Fixture::each() {
        let info = fixture.eval("return redis.call('info', 'everything')").text();
        assert!(info.contains("\r\nredis_version:") && info.contains("\r\nrole:master"), "{info}");
        assert!(["db0:", "used_memory", "cmdstat", SECRET].iter().all(|word| !info.contains(word)));
        let script = "redis.call('set', 'a', 1) return redis.call('restore', 'b', 0, redis.call('dump', 'a'))";
        fixture.agree(script);
        fixture.restores = false;
        assert!(fixture.eval(script).error().contains("not allowed from script"));
    }
}
