//! Identical reads that share a request.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use cotenant_testkit::{Client, Flavor, Pool, Value, encode, eventually};
use rand::prelude::*;

use crate::rig::{Rig, SPREAD, calls, login};

fn number(reply: Value) -> i64 {
    if reply.is_null() { 0 } else { reply.text().parse().unwrap() }
}

/// Runs `check` with the highest value that `counter` is known to have had, while that rises.
fn while_counting(mut writer: Client, check: impl FnOnce(&AtomicI64)) {
    let known = &AtomicI64::new(0);
    thread::scope(|scope| {
        let (_running, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(Duration::from_micros(500)) == Err(RecvTimeoutError::Timeout) {
                known.fetch_max(writer.run("INCR counter").int(), SeqCst);
            }
        });
        check(known);
    });
}

#[test]
fn two_hundred_clients_on_one_key_cost_a_tenth_of_the_reads_and_none_is_stale() {
    const ROUNDS: u64 = 60;
    let rig = Rig::start();
    let mut clients: Vec<_> = (0..200).map(|_| (rig.login("a"), 0)).collect();
    let (_other, port) = rig.second_gateway("");
    let batch = encode(&["GET", "counter"]).repeat(4);
    while_counting(login(port, "a"), |known| {
        for _ in 0..ROUNDS {
            for (client, floor) in &mut clients {
                *floor = known.load(SeqCst);
                client.write(&batch);
            }
            for (client, floor) in &mut clients {
                for value in [(); 4].map(|()| number(client.read())) {
                    assert!(value >= *floor, "read {value} after {floor} was known");
                    *floor = value;
                    known.fetch_max(value, SeqCst);
                }
            }
        }
    });
    let (asked, sent, totals) =
        (ROUNDS * 800, calls(&rig.server, "get"), rig.gateway.status().totals);
    assert!(sent * 10 <= asked, "{sent} of {asked}");
    assert_eq!((totals.hits + totals.misses, totals.coalesced_reads), (asked, asked - sent));
}

/// Each client's pipeline mixes reads of the hot key with its own writes to it, and with others.
pub fn check_order<P: Pool>(rig: &Rig<P>, tenant: &str, mut while_in_flight: impl FnMut(u32)) {
    let login = |n| if n % 3 > 0 { rig.login(tenant) } else { rig.login_resp3(tenant) };
    let (mut clients, rng) = (Vec::from_iter((0..12).map(login)), &mut StdRng::seed_from_u64(7));
    let mut known = number(clients[0].run("GET counter"));
    let requests = [&[["GET", "counter"]; 5][..], &[["INCR", "counter"], ["GET", "cold"]]].concat();
    for round in 0..40 {
        let batches = [(); 12].map(|()| [(); 8].map(|()| *requests.choose(rng).unwrap()));
        for (client, batch) in clients.iter_mut().zip(batches) {
            client.write(&batch.map(|request| encode(&request)).concat());
        }
        while_in_flight(round);
        let before = known;
        for (client, batch) in clients.iter_mut().zip(batches) {
            let mut floor = before;
            for [verb, key] in batch {
                let (reply, is_write) = (client.read(), verb == "INCR");
                if key == "cold" {
                    assert!(reply.is_null(), "{reply:?}");
                    continue;
                }
                let value = if is_write { reply.int() } else { number(reply) };
                assert!(value >= floor + i64::from(is_write), "{verb}: {value} after {floor}");
                (floor, known) = (value, known.max(value));
            }
        }
    }
}

#[test]
fn a_read_keeps_its_place_among_its_clients_requests_even_while_its_slot_moves() {
    let rig = Rig::on_cluster(Flavor::Redis8, "");
    let slot = rig.server.nodes[0].client().run("CLUSTER KEYSLOT counter").int() as u16;
    check_order(&rig, SPREAD, |_| {});
    let shared_before = rig.gateway.status().totals.coalesced_reads;
    let mut moving = Some(rig.server.begin_move(slot, (rig.server.owner(slot) + 1) % 3));
    check_order(&rig, SPREAD, |round| match round {
        10 => while moving.as_ref().unwrap().step(10) {},
        25 => moving.take().unwrap().finish(),
        _ => {}
    });
    assert!(shared_before > 0 && rig.gateway.status().totals.coalesced_reads > shared_before);
}

#[test]
fn only_reads_with_the_same_answer_are_shared() {
    let rig = Rig::with(
        Flavor::Valkey9,
        "[tenants.own]\npassword = 'secret-own'\ncoalesce_reads = false",
    );
    let mut clients = [rig.login("a"), rig.login_resp3("a"), rig.login("a"), rig.login("a1")];
    clients[2].ok("SELECT 1");
    for (client, value) in [(0, "first"), (2, "second"), (3, "third")] {
        clients[client].run(&format!("HSET h f {value}"));
    }
    let expected = clients.each_mut().map(|client| client.run("HGETALL h"));
    eventually("reads are shared", || {
        clients.iter_mut().for_each(|it| it.write(&encode(&["HGETALL", "h"]).repeat(20)));
        for (client, expected) in clients.iter_mut().zip(&expected) {
            (0..20).for_each(|_| assert_eq!(client.read(), *expected));
        }
        rig.gateway.status().totals.coalesced_reads > 1000
    });
    for verb in ["hrandfield", "ttl"] {
        clients[0].pipeline(vec![vec![verb, "h"]; 500]);
        assert_eq!(calls(&rig.server, verb), 500);
    }
    rig.login("own").pipeline(vec![vec!["STRLEN", "k"]; 2000]);
    assert_eq!(calls(&rig.server, "strlen"), 2000);
}

#[test]
fn all_who_share_a_read_hear_that_it_failed() {
    let mut rig = Rig::start();
    let mut clients = [rig.login("a"), rig.login("a"), rig.login("a")];
    clients.iter_mut().for_each(|client| drop(client.pipeline(vec![vec!["GET", "k"]; 500])));
    rig.server.process().freeze();
    clients.iter_mut().for_each(|client| client.write(&encode(&["GET", "k"]).repeat(10)));
    rig.server.process().kill();
    for client in &mut clients {
        (0..10).for_each(|_| assert!(client.read().error().starts_with("ERR backend")));
    }
}
