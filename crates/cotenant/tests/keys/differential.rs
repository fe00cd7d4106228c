//! Each type against an unsplit key, through two gateways, before, during and after.

use std::thread;
use std::time::Duration;

use cotenant_testkit::collections::Oracle;
use cotenant_testkit::{Client, Flavor, Pool, Server};

use crate::rig::Rig;
use crate::tripwire::Tripwire;

pub const KINDS: [&str; 4] = ["hash", "set", "zset", "list"];

/// The tenant is named after the type.
pub struct Comparison {
    oracle: Oracle,
    /// One gateway is spoken to in RESP2, and the other in RESP3.
    pub clients: [Client; 2],
    _private: Server,
}

impl Comparison {
    pub fn new(rig: &Rig<impl Pool>, kind: &'static str) -> Self {
        let private = Server::start(Flavor::Redis8);
        let (mut oracle, mut clients) = (Oracle::new(&private, kind, 7), connect(rig, kind));
        oracle.fill(1500, |line| clients[0].run(line));
        Self { oracle, clients, _private: private }
    }

    pub fn compare(&mut self, commands: usize) {
        for turn in 0..commands {
            self.oracle.compare(turn % 2 == 1, |line| self.clients[turn % 2].run(line));
        }
    }

    /// For as long as the command runs, which must succeed.
    pub fn compare_during(&mut self, rig: &Rig<impl Pool>, gateway: usize, line: &str) {
        let mut job = rig.gateways[gateway].start(line);
        while !job.has_exited() {
            self.compare(2);
            thread::sleep(Duration::from_millis(10));
        }
        assert!(job.wait().success(), "{line}: {}", rig.gateways[0].api("GET jobs", "").1);
    }

    pub fn compare_whole(&mut self) {
        self.oracle.compare_whole(|line| self.clients[0].run(line));
        assert_eq!(self.clients[1].run("DBSIZE").int(), 1);
    }
}

fn connect(rig: &Rig<impl Pool>, tenant: &str) -> [Client; 2] {
    let mut clients = rig.logins(tenant);
    clients[1].run("HELLO 3");
    clients
}

pub fn for_each_kind(run: impl Fn(&'static str) + Sync) {
    thread::scope(|scope| {
        for kind in KINDS {
            let run = &run;
            thread::Builder::new()
                .name(kind.into())
                .spawn_scoped(scope, move || run(kind))
                .unwrap();
        }
    });
}

#[test]
fn each_type_is_like_an_unsplit_key_throughout() {
    let rig = Rig::on_cluster(&KINDS.map(|kind| (kind, "placement = 'spread'")));
    for_each_kind(|kind| {
        let mut both = Comparison::new(&rig, kind);
        both.compare(50);
        both.compare_during(&rig, 0, &format!("key split {kind} k --watch 1ms --pace 50"));
        assert!(rig.parts(kind).iter().all(|parts| *parts > 2));
        both.compare(200);
        both.compare_whole();
        both.compare_during(&rig, 1, &format!("key merge {kind} k --pace 50"));
        assert_eq!(rig.parts(kind), [0; 3]);
        both.compare(50);
        both.compare_whole();
    });
}

#[test]
fn places_are_like_an_unsplit_keys() {
    let rig = Rig::on_cluster(&[("geo", "placement = 'spread'")]);
    let mut both = Comparison::new(&rig, "geo");
    both.compare_during(&rig, 0, "key split geo k --watch 1ms --pace 50");
    both.compare(200);
    both.compare_whole();
}

/// What the job's gateway sends at each step, to the state or to the key.
const WATCHING: &str = r#""phase":"watching""#;
const ROUTING: &str = r#""stage":"routed""#;
const ADOPTING: &str = "\r\nadopt\r\n";
const COPYING: &str = r#""phase":"copying""#;
const VERIFYING: &str = r#""phase":"verifying""#;
const CATCHING_UP: &str = r#""phase":"switching""#;
const SWITCHING: &str = "\r\nlayout\r\n";
const FREEING: &str = r#""phase":"freeing""#;
const RESTORING: &str = "\r\nrestore\r\n";
const CLEARING_UP: &str = "@split{*}";

#[test]
fn a_client_that_leaves_while_its_pop_waits_for_a_split_takes_nothing() {
    let server = Server::start(Flavor::Redis8);
    let wire = Tripwire::before(server.port());
    let relay = |gateway: usize| format!("url = 'redis://127.0.0.1:{}'", wire.ports[gateway]);
    let rig = Rig::start(server, relay, &[("a", "")]);
    crate::fill(&mut rig.gateways[0].login("a"), "RPUSH k #", 400);
    let wait_for_trip = wire.arm_next(ROUTING);
    let _command = rig.gateways[0].start("key split a k --watch 1ms --detach");
    let trip = wait_for_trip();
    let [mut leaver, mut other] = [(); 2].map(|()| rig.gateways[1 - trip.gateway].login("a"));
    // No word of the held write is sent, but an order makes a gateway read the state.
    assert_eq!(rig.gateways[1 - trip.gateway].api("POST jobs/none/pause", "").0, 404);
    other.run("LTRIM k 1 0");
    leaver.send("BLPOP k 0");
    thread::sleep(Duration::from_millis(100));
    drop(leaver);
    cotenant_testkit::eventually("it is closed", || {
        other.info("connected_clients").unwrap() == "1"
    });
    drop(trip);
    other.run("RPUSH k kept");
    assert_eq!(other.run("LPOP k").text(), "kept");
}

/// A list is moved in place, so it has fewer steps.
#[test]
fn the_gateway_that_does_the_work_can_be_killed_at_each_step() {
    for_each_kind(|kind| {
        let steps: [&[&str]; 2] = match kind {
            "list" => [
                &[WATCHING, ROUTING, ADOPTING, COPYING, FREEING],
                &[COPYING, RESTORING, CLEARING_UP],
            ],
            _ => [
                &[WATCHING, ROUTING, ADOPTING, COPYING, VERIFYING, CATCHING_UP, SWITCHING, FREEING],
                &[COPYING, VERIFYING, CATCHING_UP, RESTORING, CLEARING_UP],
            ],
        };
        let server = Server::start(Flavor::Redis8);
        let wire = Tripwire::before(server.port());
        let relay = |gateway: usize| format!("url = 'redis://127.0.0.1:{}'", wire.ports[gateway]);
        let mut rig = Rig::start(server, relay, &[(kind, "")]);
        let mut both = Comparison::new(&rig, kind);
        for (order, steps) in ["split --watch 1ms", "merge"].into_iter().zip(steps) {
            let trips = Vec::from_iter(steps.iter().map(|step| wire.arm_next(step)));
            let mut command =
                rig.gateways[0].start(&format!("key {order} {kind} k --pace 100 --detach"));
            for wait_for_trip in trips {
                let trip = wait_for_trip();
                let gateway = &mut rig.gateways[trip.gateway];
                gateway.process.kill();
                drop(trip);
                gateway.restart();
                both.clients = connect(&rig, kind);
                both.compare(20);
            }
            command.wait();
            while rig.gateways[1].job(kind)["ended"].is_null() {
                both.compare(2);
                thread::sleep(Duration::from_millis(50));
            }
            assert_eq!(rig.gateways[1].job(kind)["state"], "done");
            both.compare_whole();
        }
        rig.wait_until_no_parts(kind);
    });
}
