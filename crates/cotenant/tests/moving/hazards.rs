//! What must not lose a write or an element, although no fence or journal sees it.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use cotenant_testkit::{Value, eventually};
use serde_json::json;

use crate::faults::wired_site;

#[test]
fn a_gateway_that_wakes_out_of_reach_of_the_state_does_not_write_to_an_exclusive_pool() {
    let (site, wire, [source, _target]) = wired_site(true);
    let [first, sleeper] = &site.gateways;
    let mut client = sleeper.connect("t");
    client.ok("SET k before");
    sleeper.process.freeze();
    let heal = wire.cut(1);
    first.migrate("target", json!({}));
    first.wait_for_phase("done");
    sleeper.process.thaw();
    for _ in 0..20 {
        assert!(client.run("SET k lost").error().starts_with("ERR backend"));
        sleep(Duration::from_millis(100));
    }
    assert_eq!(source.client().run("GET k").text(), "before");
    heal();
    eventually("it serves the new place", || client.run("SET k after") == Value::ok());
    assert_eq!(site.login().run("GET k").text(), "after");
}

#[test]
fn a_gateway_that_froze_before_the_move_stops_it_where_client_list_is_withheld() {
    let (site, _wire, [source, _target]) = wired_site(true);
    source.client().ok("ACL SETUSER default -client|list");
    let [first, sleeper] = &site.gateways;
    let mut client = sleeper.connect("t");
    client.ok("SET k before");
    sleeper.process.freeze();
    // It counts as gone after five.
    sleep(Duration::from_secs(6));
    first.migrate("target", json!({}));
    first.wait_for_obstacle("is connected but silent");
    sleeper.process.thaw();
    client.ok("SET k after");
    eventually("the move is done", || {
        let phase = first.latest_move()["phase"].clone();
        // A write before it has caught up looks like a stranger's.
        if phase == "waiting" {
            first.order("cutover");
        }
        phase == "done"
    });
    assert_eq!(site.login().run("GET k").text(), "after");
}

#[test]
fn the_source_serves_again_when_the_state_pool_fails_in_the_pause() {
    let (site, wire, [source, _target]) = wired_site(true);
    let paused = wire.arm(r#""step":"still""#);
    site.gateways[0].migrate("target", json!({"max_pause_ms": 3000}));
    let trip = paused();
    let heals = [0, 1].map(|gateway| wire.cut(gateway));
    drop(trip);
    for gateway in &site.gateways {
        let mut client = gateway.connect("t");
        let add = format!("SADD kept {}", gateway.port);
        eventually("it serves", || matches!(client.run(&add), Value::Int(_)));
    }
    assert_eq!(source.client().run("SCARD kept").int(), 2);
    heals.into_iter().for_each(|heal| heal());
    site.gateways[0].wait_for_phase("done");
    assert_eq!(site.login().run("SCARD kept").int(), 2);
}

#[test]
fn a_scripts_cursor_that_is_carried_across_moves_misses_nothing() {
    let (site, _wire, _servers) = wired_site(false);
    let mut client = site.login();
    let names = BTreeSet::from_iter((0..1000).map(|n| format!("m{n}")));
    client.pipeline(names.iter().map(|name| vec!["SADD", "set", name]));
    // A number must survive Lua's fourteen digits.
    let script = "local page = redis.call('SSCAN', KEYS[1], ARGV[1], 'COUNT', 300) \
        return { tostring(tonumber(page[1])), page[2] }";
    for pool in ["target", "source"] {
        let (mut cursor, mut seen) = ("0".to_owned(), BTreeSet::new());
        for step in 0.. {
            let page = client.call(&["EVAL", script, "1", "set", &cursor]);
            seen.extend(page.items()[1].items().iter().map(Value::text));
            cursor = page.items()[0].text();
            if step == 0 {
                site.gateways[0].migrate(pool, json!({}));
                site.gateways[0].wait_for_phase("done");
            } else if cursor == "0" {
                break;
            }
            assert!(step < 20, "the scan does not end");
        }
        assert_eq!(seen.len(), names.len());
    }
}
