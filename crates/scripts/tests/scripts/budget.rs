//! A script that does not end is ended.

use std::time::Duration;

use cotenant_scripts::SLOW_SCRIPT;
use cotenant_testkit::Value;

use crate::fixture::Fixture;

const ENDLESS: &[&str] = &[
    "while true do end",
    "repeat until false",
    "for i = 1, math.huge do end",
    "for _ in gcinfo do end",
    "local function f() return f() end f()",
    "local function f(n) if n > 0 then f(n - 1) f(n - 1) end end f(99)",
    "while true do pcall(function() while true do end end) end",
    "pcall(function() while true do end end) return 'swallowed'",
    "pcall(function() while true do end end) redis.pcall('set', 'late', 1)",
    "local function f() while true do end end xpcall(f, f)",
    "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
    "while true do redis.pcall('time') end",
    "local cotenant_ticks, cotenant_check = 1 / 0, type while true do end",
    "pcall(function() cotenant_ticks = 1 / 0 end) while true do end",
    "while true do local s = string.rep('x', 1e6) end",
];

#[test]
fn an_endless_script_is_stopped_and_keeps_its_writes() {
    for mut fixture in Fixture::each() {
        fixture.budget = Duration::from_millis(10);
        for script in ENDLESS {
            let reply = fixture.eval(&format!("redis.call('incr', 'runs') {script}"));
            assert!(reply.error().contains("over its budget of 10 ms"), "{script}: {reply:?}");
        }
        let stored = fixture.shared.client().run("MGET tenant:acme:runs tenant:acme:late");
        assert_eq!(stored.items(), [Value::bulk(ENDLESS.len().to_string()), Value::NullBulk]);
    }
}

#[test]
fn a_slow_script_reports_its_time_beside_any_outcome() {
    let wait =
        "local function now() if redis.REDIS_VERSION_NUM >= 0x070200 then return os.clock() end
            local t = redis.call('time') return t[1] + t[2] / 1e6 end
        local start = now() while now() - start < 0.11 do end";
    for mut fixture in Fixture::each() {
        for end in ["return {1, {2}}", "return nil", "return {err='NO way'}", "error('x')"] {
            fixture.agree(&format!("{wait} {end}"));
            assert!(fixture.elapsed.is_some_and(|elapsed| elapsed >= SLOW_SCRIPT), "{end}");
        }
    }
}

#[test]
fn repetition_is_bounded() {
    for mut fixture in Fixture::each() {
        for call in ["string.rep('x', 2e9)", "('xx'):rep(1e9)", "_G.string['rep']('x', '1e9')"] {
            assert!(fixture.eval(&format!("return {call}")).error().contains("over 64 MiB"));
        }
        assert_eq!(fixture.eval("return string.rep('', 2e9) .. ('x'):rep(-3e9)"), Value::bulk(""));
    }
}
