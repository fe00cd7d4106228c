//! However it is flooded, a tenant stops at its quota as `used_memory` sees it.

use cotenant_testkit::{Flavor, Value};

use crate::site::*;

const SCRIPT: &str =
    "for i = 1, 10 do redis.call('SET', KEYS[1] .. i, string.rep('v', ARGV[1])) end";

fn stops(site: &Site, what: &str, setup: &[Command], command: impl Fn(usize) -> Command + Sync) {
    let before = site.empty();
    assert_accepted(&mut site.login("t"), setup.to_vec());
    site.flood("t", command);
    site.assert_at_quota(what, before);
}

fn many(start: &str, count: usize, each: impl Fn(usize) -> String) -> Command {
    words(format!("{start} {}", Vec::from_iter((0..count).map(each)).join(" ")))
}

fn eval(script: &str, key: String, argument: usize) -> Command {
    vec!["EVAL".into(), script.into(), "1".into(), key, argument.to_string()]
}

fn stops_floods_of_small_requests(shape: Shape) {
    let site = Site::start(shape, WITH_QUOTA);
    stops(&site, "SETBIT", &[], |n| words(format!("SETBIT b{n} 2000000 1")));
    stops(&site, "SETRANGE", &[], |n| words(format!("SETRANGE r{n} 100000 x")));
    stops(&site, "COPY", &[set("{c}", 200_000)], |n| words(format!("COPY {{c}} {{c}}{n}")));
    let members = [many("SADD {s}", 3000, |n| format!("member{n}"))];
    stops(&site, "SUNIONSTORE", &members, |n| words(format!("SUNIONSTORE {{s}}{n} {{s}}")));
    stops(&site, "ZUNIONSTORE", &members, |n| words(format!("ZUNIONSTORE {{s}}{n} 1 {{s}}")));
    stops(&site, "a script", &[], |n| eval(SCRIPT, format!("{{{n}}}"), 20_000));
    let deletes_first = format!("redis.call('DEL', KEYS[1]) {SCRIPT}");
    stops(&site, "a script that deletes first", &[], |n| {
        eval(&deletes_first, format!("{{{n}}}"), 5000)
    });
    stops(&site, "1 kB values", &[], |n| set(n, 1000));
}

#[test]
fn floods_stop_on_one_server() {
    stops_floods_of_small_requests(Shape::Standalone(Flavor::Redis8));
}

#[test]
fn floods_stop_when_pinned() {
    stops_floods_of_small_requests(Shape::Pinned(Flavor::Valkey9));
}

#[test]
fn floods_stop_when_spread() {
    stops_floods_of_small_requests(Shape::Spread(Flavor::Redis8));
}

#[test]
fn tiny_keys_stop() {
    for shape in Shape::SHARED {
        stops(&Site::start(shape, WITH_QUOTA), "tiny keys", &[], |n| set(n, 1));
    }
}

#[test]
fn floods_of_collections_stop() {
    let site = Site::start(Shape::Standalone(Flavor::Redis8), WITH_QUOTA);
    stops(&site, "one sorted set", &[], |n| many("ZADD z", 100, |m| format!("{m} {n}:{m}")));
    stops(&site, "streams", &[], |n| words(format!("XADD {n} * f v")));
    stops(&site, "appends", &[], |n| words(format!("APPEND {} {}", n % 500, "v".repeat(2000))));
}

#[test]
fn two_gateways_hold_one_quota() {
    for shape in Shape::SHARED {
        let mut site = Site::start(shape, WITH_QUOTA);
        site.add_gateway(WITH_QUOTA);
        stops(&site, "two gateways", &[], |n| set(n, 1000));
        stops(&site, "scripts on two gateways", &[], |n| eval(SCRIPT, format!("{{{n}}}"), 10_000));

        // One after the other, while the second has not seen the tenant for a while.
        let before = site.empty();
        assert_accepted(
            &mut site.login_at(0, "t"),
            (0..12_000).map(|n| set(format!("a{n}"), 1000)),
        );
        let replies = site.login_at(1, "t").pipeline((0..12_000).map(|n| set(n, 1000)));
        assert!(is_oom(replies.last().unwrap()));
        site.assert_at_quota("one gateway after another", before);
    }
}

#[test]
fn data_that_was_there_before_counts() {
    for shape in Shape::SHARED {
        let mut site = Site::start(shape, "");
        let before = site.empty();
        assert_accepted(&mut site.login("t"), (0..12_000).map(|n| set(format!("old{n}"), 1000)));
        site.gateways.clear();
        site.add_gateway(WITH_QUOTA);
        site.flood("t", |n| set(n, 1000));
        site.assert_at_quota("earlier data", before);
    }
}

#[test]
fn data_written_straight_to_the_server_counts() {
    let site = Site::start(Shape::Standalone(Flavor::Redis8), WITH_QUOTA);
    let before = site.empty();
    let direct = (0..12_000).map(|n| set(format!("tenant:t@3:{n}"), 1000));
    assert_accepted(&mut site.pool.servers()[0].client(), direct);
    site.flood("t", |n| set(n, 1000));
    site.assert_at_quota("direct writes", before);
}

#[test]
fn a_neighbours_deletes_do_not_hide_a_flood() {
    let site = Site::start(Shape::Standalone(Flavor::Redis8), WITH_QUOTA);
    let (before, mut neighbour) = (site.empty(), site.login("t1"));
    assert_accepted(&mut neighbour, (0..60).map(|n| words(format!("SETBIT {n} 8000000 1"))));
    cotenant_testkit::eventually("it is counted", || site.status("t1").keys == Some(60));
    std::thread::scope(|scope| {
        scope.spawn(|| site.flood("t", |n| set(n, 1000)));
        for some in 0..3 {
            neighbour.call(&many("DEL", 20, |n| (20 * some + n).to_string()));
        }
    });
    site.assert_at_quota("a flood beside deletes", before);
}

#[test]
fn one_command_may_pass_the_quota_but_not_a_second() {
    let site = Site::start(Shape::Standalone(Flavor::Redis8), WITH_QUOTA);
    assert_eq!(site.flood("t", |n| words(format!("SETBIT b{n} 400000000 1"))), 1);
    assert_eq!(site.login("t").run("DBSIZE"), Value::Int(1));
}
