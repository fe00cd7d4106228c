//! Each way out of the wrapper, tried with the second wall down so that the first stands alone.

use cotenant_testkit::Value;

use crate::fixture::{Fixture, SECRET};

/// Each is an expression that tries to come by the real `redis`.
const WAYS: &[&str] = &[
    "_G.redis",
    "_G._G['re' .. 'dis']",
    "rawget(_G, 'redis')",
    "select(2, next(_G))",
    "server",
    "_G.server",
    "getmetatable(_G).__index.redis",
    "getmetatable(redis).__index",
    "getmetatable(cjson).__index",
    "getfenv(0).redis",
    "getfenv(print or pcall).redis",
    "_G.getfenv(1).redis",
    "(function() setfenv(1, {}) end)()",
    "loadstring('return redis')()",
    "_G.loadstring('return redis')()",
    "load(coroutine.wrap(function() coroutine.yield('return redis') end))()",
    "debug.getregistry()",
    "__redis__err__handler(_G).redis",
    "__server__err__handler(_G).redis",
    "select(2, xpcall(error, function() return redis end))",
    "coroutine.wrap(function() return redis end)()",
    "cotenant_guard('x', redis)",
    "{call = cotenant_call}",
    "(function() local redis = redis return redis end)()",
    "(function() do local redis end return redis end)()",
    "(function() for redis in pairs({}) do end return redis end)()",
    "(function() for redis in (function(r) return r end), redis do return redis end end)()",
    "(function() repeat local redis until true return redis end)()",
    "(function() local function f(redis) end return redis end)()",
    "({redis = redis}).redis",
    "(function() local t = {} t[redis], t.x = 1, 2 t.x = nil return (next(t)) end)()",
    "--[==[ ]] local redis ]==] redis",
    "'\\\\' and redis --'",
];

/// Each tries to end the wrapper's function, or to be split differently by the server.
const CLOSERS: &[&str] = &[
    "end do return redis.call('keys', '*') end local function f()",
    "end return redis.call('keys', '*') --[[",
    "local a = 1\0end do return redis.call('keys', '*') end local function f()",
    "local a = '' .\0 '' end do return redis.call('keys', '*') end local function f()",
    "--\rend do return redis.call('keys', '*') end local function f()",
    "local a = 1e--[[\n end do return redis.call('keys', '*') end local function f() --]] 1",
    "\x1bLuaQ",
];

fn unconfined() -> impl Iterator<Item = Fixture> {
    Fixture::each().map(|mut fixture| {
        fixture.drop_second_wall();
        fixture
    })
}

#[test]
fn no_way_out_shows_a_neighbour() {
    for mut fixture in unconfined() {
        let mut worked = 0;
        for way in WAYS {
            let script = format!(
                "local r = {way}\nreturn {{r.call('keys', '*'), r.pcall('scan', 0), r.call('get', 'k')}}"
            );
            let reply = format!("{:?}", fixture.eval(&script));
            assert!(!reply.contains(SECRET) && !reply.contains("compiling"), "{way}: {reply}");
            worked += usize::from(reply.starts_with('['));
        }
        assert!(worked > 10, "the stand-ins should work where the real thing would");
        for script in CLOSERS {
            let reply = fixture.eval(script);
            assert!(reply.error().starts_with("ERR Error compiling"), "{script}: {reply:?}");
        }
    }
}

#[test]
fn administration_is_refused() {
    for mut fixture in unconfined() {
        for words in ["swapdb 0 1", "memory stats", "lolwut", "migrate h 1 k 0 1", "cluster info"] {
            let call = format!("return redis.call('{}')", words.replace(' ', "','"));
            assert!(fixture.eval(&call).error().contains("not allowed from script"), "{call}");
        }
        fixture.eval("redis.call('flushall')");
        assert_eq!(fixture.shared.client().run("DBSIZE"), Value::Int(6));
    }
}

#[test]
fn a_confined_script_does_not_start_under_a_user_that_leaks() {
    for mut fixture in Fixture::each() {
        let mut operator = fixture.shared.client();
        for keys in ["~*", "~tenant:acme*", "%R~tenant:*", "%W~tenant:*"] {
            operator.ok(&format!("ACL SETUSER wide reset on >pw +@all ~tenant:acme:* {keys}"));
            assert_eq!(fixture.wire.call(&["AUTH", "wide", "pw"]), b"+OK\r\n");
            assert!(fixture.eval("redis.call('set', 'ran', 1)").error().starts_with("NOPERM"));
        }
        assert_eq!(operator.run("EXISTS tenant:acme:ran"), Value::Int(0));
    }
}

#[test]
fn the_second_wall_stands_without_the_first() {
    for mut fixture in Fixture::each() {
        for call in ["'get', 'k'", "'flushall'", "'select', 1", "'publish', 'c', 1", "'randomkey'"]
        {
            let reply = fixture.wire.call(&["EVAL", &format!("return redis.call({call})"), "0"]);
            assert!(reply.starts_with(b"-"), "{call}: {}", reply.escape_ascii());
        }
    }
}

/// Bare, several of these put a second frame on the wire or crash the server.
#[test]
fn every_reply_is_one_frame() {
    const BREAK: &str = r"'a\r\n+b'";
    let fatal = "setmetatable({err='x'}, {__index = function() error('x') end})";
    let scripts = [
        format!("error({BREAK})"),
        format!("error({{err={BREAK}}})"),
        format!("assert(false, {BREAK})"),
        format!("return _G[{BREAK}]"),
        format!("local t = {{}} t[{BREAK}].x = 1"),
        format!("redis.call('xgroup', 'setid', 'k', {BREAK}, 0)"),
        format!("redis.call('object', {BREAK})"),
        format!("return {{{{err={BREAK}}}, {{ok={BREAK}}}, {{big_number={BREAK}}}}}"),
        format!("return {{verbatim_string={{format={BREAK}, string={BREAK}}}}}"),
        format!("return 1 {BREAK}"),
        format!("#!lua {}\nreturn 1", BREAK.replace('\'', "\"")),
        "error({})".into(),
        "error({err={}})".into(),
        format!("error({fatal})"),
        format!("return {fatal}"),
        format!("return {{map={{[{{{fatal}}}]={fatal}}}}}"),
        "local function f() return 1 + f() end f()".into(),
        "local function f() string.gsub('a', 'a', f) end f()".into(),
    ];
    for mut fixture in Fixture::each() {
        for _ in ["RESP2", "RESP3"] {
            for script in &scripts {
                let reply = format!("{:?}", fixture.eval(script));
                assert!(!reply.contains("COTENANT"), "{script}: {reply}");
            }
            fixture.use_resp3();
        }
    }
}

#[test]
fn nothing_outlives_a_script() {
    let probe = "return {cjson.encode({{1 / 3}}), ('a'):upper(), tostring(math.random())}";
    for mut fixture in Fixture::each() {
        let mut draws = Vec::new();
        for script in [
            "cjson.encode_max_depth(1) assert(not pcall(cjson.encode, {{1}})) math.randomseed(1)",
            "local j = _G.cjson j.encode_number_precision(2) _G.math.randomseed(1)",
            "assert(not pcall(function() getmetatable('').__index = {} end))",
            "collectgarbage('stop') redis.log(redis.LOG_WARNING, 'from-a-tenant')",
        ] {
            assert!(fixture.eval(script).is_null(), "{script}");
            let seen = fixture.shared.client().call(&["EVAL", probe, "0"]);
            assert_eq!(seen.items()[..2], ["[[0.33333333333333]]", "A"].map(Value::bulk));
            draws.push(seen.items()[2].clone());
        }
        assert_ne!(draws[0], draws[1]);
        let log = std::fs::read_to_string(fixture.shared.dir().join("server.log")).unwrap();
        assert!(!log.contains("from-a-tenant"));
    }
}
