//! Finding hot and big keys.

use std::time::{Duration, Instant};

use cotenant_gateway::KeyEventKind;
use cotenant_testkit::{Flavor, eventually};
use rand::prelude::*;

use crate::rig::{Rig, SPREAD};

#[test]
fn a_key_with_a_twentieth_of_the_traffic_among_a_million_is_named_within_two_seconds() {
    let rig = Rig::on_cluster(Flavor::Redis8, "");
    let (mut client, rng) = (rig.login(SPREAD), &mut StdRng::seed_from_u64(1));
    client.ok("SELECT 3");
    let mut send = |hot_share| {
        let reads = (0..500).map(|_| match rng.random_bool(hot_share) {
            true => vec![b"GET".to_vec(), b"hot\xff".into()],
            false => vec![b"GET".into(), format!("key:{}", rng.random_range(0..1_000_000)).into()],
        });
        client.pipeline(reads);
    };
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(1200) {
        send(0.0);
    }
    assert!(rig.gateway.hot_keys().is_empty());
    // Sampling takes requests, so the time in which a starved test sends none does not count.
    let mut taken = Duration::ZERO;
    while rig.gateway.hot_keys().is_empty() {
        assert!(taken < Duration::from_secs(2));
        let start = Instant::now();
        send(0.05);
        taken += start.elapsed().min(Duration::from_millis(100));
    }
    let [hot] = &rig.gateway.hot_keys()[..] else { panic!("{:?}", rig.gateway.hot_keys()) };
    assert_eq!((hot.tenant.as_str(), hot.db, &hot.key[..]), (SPREAD, 3, &b"hot\xff"[..]));
    let slot = rig.server.nodes[0].client().call(&[&b"CLUSTER"[..], b"KEYSLOT", b"hot\xff"]).int();
    let owner = &rig.server.nodes[rig.server.owner(slot as u16)];
    assert_eq!(hot.node, Some(format!("127.0.0.1:{}", owner.port())));
    eventually("its share has been estimated", || {
        send(0.05);
        rig.gateway.hot_keys().first().is_some_and(|hot| (0.03..0.07).contains(&hot.share))
    });
}

#[test]
fn keys_are_ranked_by_bytes_and_by_size_and_growth() {
    let rig = Rig::start();
    let (mut client, mut added) = (rig.login("a"), 0);
    client.call(&["SET", "wide", &"x".repeat(100_000)]);
    eventually("the key with the most traffic is not the most requested", || {
        client.pipeline((0..100).map(|n| vec!["GET", if n % 10 == 0 { "wide" } else { "small" }]));
        let [small, wide] = &rig.gateway.hot_keys()[..] else { return false };
        let bytes_each = wide.bytes_per_second / wide.requests_per_second;
        small.key == b"small" && wide.key == b"wide" && (bytes_each - 1e5).abs() < 2e4
    });

    rig.server.client().run("SETRANGE tenant:a-b@2:untouched 11000000 x");
    eventually("a key that nobody uses is announced", || {
        rig.gateway.key_events().iter().any(|event| {
            (event.kind, event.tenant.as_str(), event.db, &event.key[..])
                == (KeyEventKind::Big, "a-b", 2, b"untouched")
        })
    });

    let value = "v".repeat(200);
    eventually("a growing hash is announced", || {
        let write = |n: u64| ["HSET", "cart", &n.to_string(), &value].map(String::from).into();
        client.pipeline((added..added + 200).map(write));
        added += 200;
        let events = rig.gateway.key_events();
        events.iter().any(|event| event.kind == KeyEventKind::Growing && event.key == b"cart")
    });
    let cart = || rig.gateway.big_keys().into_iter().find(|key| key.key == b"cart");
    eventually("it is measured at rest", || cart().unwrap().elements == Some(added));
    assert!(cart().unwrap().kind == "hash" && cart().unwrap().bytes > 200 * added);
    let status = rig.gateway.status();
    assert!(status.tenants[0].peaks.biggest_key_bytes > 200 * added);
    assert_eq!(status.tenants[2].peaks.biggest_key_bytes, 0);
    client.run("DEL cart");
    eventually("it is forgotten", || cart().is_none());
}
