//! Commands that concern a whole tenant, given to one of two gateways.

use std::thread;

use cotenant_gateway::Gateway;
use cotenant_testkit::{Client, Value};

use crate::rig::{Rig, fill, login};

struct Pair {
    _second: Gateway,
    port: u16,
    rig: Rig,
}

impl Pair {
    fn start() -> Self {
        let rig = Rig::start();
        let (second, port) = rig.second_gateway("");
        rig.wait_for_peers(&second);
        Self { _second: second, port, rig }
    }

    fn clients(&self) -> [Client; 2] {
        [self.rig.login("a"), login(self.port, "a")]
    }
}

#[test]
fn a_flush_is_one_step_for_a_writer_on_another_gateway() {
    let pair = Pair::start();
    let [mut flusher, mut writer] = pair.clients();
    fill(&mut flusher, "old", 50_000);
    let written = thread::scope(|scope| {
        let flush = scope.spawn(|| flusher.ok("FLUSHDB"));
        let numbers = (0..).take_while(|_| !flush.is_finished());
        numbers.inspect(|n| writer.ok(&format!("SET {n} v"))).count() as u64
    });
    let keys = writer.run("KEYS *");
    let mut left =
        Vec::from_iter(keys.items().iter().map(|key| key.text().parse::<u64>().unwrap()));
    left.sort_unstable();
    assert_eq!(left, Vec::from_iter(written - left.len() as u64..written));
}

#[test]
fn swaps_and_settings_are_in_force_everywhere_when_they_are_answered() {
    let pair = Pair::start();
    let [mut here, mut there] = pair.clients();
    for round in 0..20 {
        here.ok(&format!("SET k {round}"));
        here.ok("SWAPDB 0 1");
        assert_ne!(there.run("GET k"), Value::bulk(round.to_string()));
        there.ok("SWAPDB 0 1");
        assert_eq!(here.run("GET k").text(), round.to_string());
    }
    here.ok("CONFIG SET notify-keyspace-events KEA");
    assert_eq!(there.run("CONFIG GET notify-keyspace-events").items()[1].text(), "AKE");

    there.send("BLPOP list 0");
    pair.rig.wait_for_blocked(1);
    here.ok("SWAPDB 0 1");
    here.run("RPUSH list x");
    assert_eq!(there.read(), Value::bulks(["list", "x"]));
}

#[test]
fn swaps_that_race_are_all_made() {
    let pair = Pair::start();
    let mut clients = pair.clients();
    clients[0].pipeline(["SET k 0", "SELECT 2", "SET k 2"].map(|line| line.split(' ').collect()));
    thread::scope(|scope| {
        for (client, swap) in clients.iter_mut().zip(["SWAPDB 0 1", "SWAPDB 2 3"]) {
            scope.spawn(move || (0..21).for_each(|_| client.ok(swap)));
        }
    });
    for (database, expected) in [(1, "0"), (3, "2")] {
        clients[1].ok(&format!("SELECT {database}"));
        assert_eq!(clients[1].run("GET k").text(), expected);
    }
}

#[test]
fn clients_are_listed_unblocked_and_killed_across_gateways() {
    let pair = Pair::start();
    let [mut here, mut there] = pair.clients();
    let mut neighbour = login(pair.port, "a1");
    let [own, other, foreign] =
        [&mut here, &mut there, &mut neighbour].map(|it| it.run("CLIENT ID").int());
    assert!(own != other && own.max(other) < 1 << 53);
    let list = here.run("CLIENT LIST").text();
    assert!(list.lines().count() == 2 && list.contains(&format!("id={other} ")), "{list}");

    there.send("BLPOP list 0");
    pair.rig.wait_for_blocked(1);
    assert_eq!(here.run(&format!("CLIENT UNBLOCK {other}")).int(), 1);
    assert_eq!(there.read(), Value::NullArray);
    assert_eq!(here.run(&format!("CLIENT KILL ID {foreign}")).int(), 0);
    assert_eq!(here.run("CLIENT KILL TYPE normal").int(), 1);
    assert!(there.is_closed());
    assert_eq!(neighbour.run("PING").text(), "PONG");
}
