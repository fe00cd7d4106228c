use cotenant_testkit::{Flavor, Server, Value, eventually};

use crate::rig::Rig;

#[test]
fn a_blocked_client_delays_nobody_and_is_woken_by_its_own_tenant() {
    let rig = Rig::start();
    let mut waiter = rig.login("a");
    waiter.write(b"SET k v\r\nBLPOP list 0\r\nGET k\r\n");
    rig.wait_for_blocked(1);
    assert_eq!(rig.login("a1").run("RPUSH list theirs").int(), 1);
    assert_eq!(rig.login("a1").info("blocked_clients").unwrap(), "0");
    assert_eq!(rig.login("a").info("blocked_clients").unwrap(), "1");
    rig.login("a").run("RPUSH list mine");
    let replies = [waiter.read(), waiter.read(), waiter.read()];
    assert_eq!(replies, [Value::ok(), Value::bulks(["list", "mine"]), Value::bulk("v")]);
}

/// The server is frozen while the push and the hang-up happen, so it always pops first.
#[test]
fn what_is_popped_for_a_client_that_hung_up_is_put_back() {
    let lists = [
        "BLPOP k 0",
        "BRPOP other k 0",
        "BLMPOP 0 2 other k RIGHT COUNT 2",
        "BLMPOP 0 1 k LEFT COUNT 5",
        "BLMOVE k to LEFT RIGHT 0",
        "BRPOPLPUSH k to 0",
    ];
    let sets = ["BZPOPMIN k 0", "BZPOPMAX k 0", "BZMPOP 0 1 k MAX COUNT 2"];
    let cases = (lists
        .map(|block| (block, "RPUSH tenant:a:k x y z", "LRANGE tenant:a:k 0 -1", "x y z"))
        .into_iter())
    .chain(sets.map(|block| {
        (
            block,
            "ZADD tenant:a:k 1 x 2.5 y inf z",
            "ZRANGE tenant:a:k 0 -1 WITHSCORES",
            "x 1 y 2.5 z inf",
        )
    }));
    let mut rig = Rig::start();
    let mut direct = rig.server.client();
    for (index, (block, push, read, expected)) in cases.enumerate() {
        let mut waiter = if index % 2 == 0 { rig.login("a") } else { rig.login_resp3("a") };
        waiter.send(block);
        rig.wait_for_blocked(1);
        direct.ok("CONFIG RESETSTAT");
        rig.server.process().freeze();
        direct.send(push);
        drop(waiter);
        eventually("the hang-up is seen", || rig.disconnects("hung_up") == index as u64 + 1);
        rig.server.process().thaw();
        direct.read();
        eventually("the client is gone", || rig.gateway.status().clients == 0);
        assert_eq!(direct.run(read), Value::bulks(expected.split(' ')), "{block}");
        assert_eq!(direct.run("DEL tenant:a:k tenant:a:to").int(), 1, "{block}");
    }
}

#[test]
fn no_element_is_lost_when_hang_ups_race_with_pushes() {
    let rig = Rig::start();
    let mut pusher = rig.login("a");
    for n in 0..300 {
        let mut waiter = rig.login("a");
        waiter.send("BLPOP list 0");
        if n % 2 == 0 {
            pusher.run("PING");
        }
        waiter.stream().shutdown(std::net::Shutdown::Write).unwrap();
        pusher.run(&format!("RPUSH list {n}"));
        let received = waiter.try_read().is_ok();
        eventually("the client is gone", || rig.gateway.status().clients == 1);
        assert_eq!(pusher.run("DEL list").int(), i64::from(!received), "round {n}");
    }
}

#[test]
fn a_tenant_can_unblock_its_own_clients_only() {
    let rig = Rig::start();
    let mut waiter = rig.login("a");
    let id = waiter.run("CLIENT ID").int();
    for (how, expected) in [("TIMEOUT", "*-1"), ("ERROR", "-UNBLOCKED")] {
        waiter.send("XREAD BLOCK 0 STREAMS s $");
        rig.wait_for_blocked(1);
        assert_eq!(rig.login("a1").run(&format!("CLIENT UNBLOCK {id}")).int(), 0);
        assert_eq!(rig.login("a").run(&format!("CLIENT UNBLOCK {id} {how}")).int(), 1);
        assert!(format!("{:?}", waiter.read()).starts_with(expected));
    }
    assert_eq!(rig.login("a").run(&format!("CLIENT UNBLOCK {id}")).int(), 0);
}

#[test]
fn one_tenant_cannot_take_all_of_the_servers_connections() {
    let rig = Rig::with(Flavor::Redis8, "[limits]\ntenant_links = 3");
    let mut waiters: Vec<_> = (0..3).map(|_| rig.login("a")).collect();
    waiters.iter_mut().for_each(|waiter| waiter.send("BLPOP list 0"));
    rig.wait_for_blocked(3);
    assert!(rig.login("a").run("BLPOP list 0").error().contains("tenant_links"));
    assert_eq!(rig.login("a1").run("BLPOP list 0.01"), Value::NullArray);
}

#[test]
fn wait_counts_a_replica_only_once_it_has_the_clients_write() {
    let server = Server::start_with(Flavor::Redis8, &["--repl-diskless-sync-delay", "0"]);
    let url = server.url();
    let rig = Rig::on(server, &url, "");
    let mut replica = Server::start_with(
        Flavor::Redis8,
        &["--replicaof", "127.0.0.1", &rig.server.port().to_string()],
    );
    let mut client = rig.login("a");
    assert_eq!(client.run("WAIT 1 0").int(), 1);
    replica.process().freeze();
    client.ok("SET k v");
    assert_eq!(client.run("WAIT 1 200").int(), 0);
    replica.process().thaw();
    assert_eq!(client.run("WAIT 1 0").int(), 1);
    assert_eq!(replica.client().run("GET tenant:a:k").text(), "v");
}

#[test]
fn what_follows_a_command_that_need_not_block_runs_although_the_client_has_left() {
    let mut rig = Rig::start();
    // A login on each worker: one that is still connecting to a frozen server answers nobody.
    let (mut client, _other) = (rig.login("a"), rig.login("a"));
    rig.server.process().freeze();
    client.write(b"RPUSH l x\r\nBLPOP l 0\r\nWAIT 0 0\r\nINCR n\r\nBLPOP l 0\r\nINCR n\r\n");
    client.stream().shutdown(std::net::Shutdown::Write).unwrap();
    // Its worker has seen the hang-up once it has answered two later connections.
    drop([rig.login("a"), rig.login("a")]);
    rig.server.process().thaw();
    let replies: Vec<_> = std::iter::from_fn(|| client.try_read().ok()).collect();
    assert_eq!(replies, [Value::Int(1), Value::bulks(["l", "x"]), Value::Int(0), Value::Int(1)]);
    assert_eq!(rig.login("a").run("GET n").text(), "1");
}

#[test]
fn blocked_clients_leave_some_of_the_servers_maxclients_to_the_neighbours() {
    let server = Server::start_with(Flavor::Redis8, &["--maxclients", "40"]);
    let url = server.url();
    let rig = Rig::on(server, &url, "");
    let mut watchers: Vec<_> = (0..45).map(|_| rig.login("a")).collect();
    let replies: Vec<_> = watchers.iter_mut().map(|client| client.run("WATCH k")).collect();
    assert!(replies[10] == Value::ok() && replies[44].error().contains("maxclients"));
    let mut neighbour = rig.login_resp3("a1");
    assert_eq!([neighbour.run("GET k"), neighbour.run("BLPOP l 0.01")], [Value::Null, Value::Null]);
}

#[test]
fn pops_that_find_an_element_take_no_link_and_one_that_does_not_is_counted_once() {
    let rig = Rig::start();
    let (mut client, mut monitor) = (rig.login("a"), rig.login("a"));
    let round = |n: usize| [format!("RPUSH l {n}"), "BLPOP l 0".into()];
    let lines = Vec::from_iter((0..50).flat_map(round));
    let replies = client.pipeline(lines.iter().map(|line| Vec::from_iter(line.split(' '))));
    assert_eq!(replies[98..], [Value::Int(1), Value::bulks(["l", "49"])]);
    assert!(rig.server.statistic("exec", "calls") >= 50);

    monitor.ok("MONITOR");
    client.send("BLPOP l 0");
    rig.wait_for_blocked(1);
    rig.login("a").run("RPUSH l last");
    assert_eq!(client.read(), Value::bulks(["l", "last"]));
    let seen = std::iter::repeat_with(|| monitor.read().text());
    assert_eq!(
        seen.take_while(|it| !it.contains("last")).filter(|it| it.contains("BLPOP")).count(),
        1
    );
}
