//! Commands with which one tenant of Valkey 9 could harm the others.

use std::collections::BTreeSet;

use cotenant_testkit::{Client, Flavor, Server, Value, eventually};

use crate::exclusive::exclusive;
use crate::rig::{Rig, calls};

/// The replies to a command by itself, in a transaction, and in two kinds of script.
fn in_every_way(client: &mut Client, line: &str) -> Vec<Value> {
    let (name, arguments) = line.split_once(' ').unwrap();
    let lines = [
        line.into(),
        format!("EVAL return(redis.pcall(unpack(ARGV))) 0 {line}"),
        format!("EVAL return(redis.pcall('{name}',unpack(ARGV))) 0 {arguments}"),
    ];
    let mut replies = Vec::from_iter(lines.iter().map(|line| client.run(line)));
    let transaction = client.pipeline(["MULTI", line, "EXEC"].map(|it| it.split(' ').collect()));
    replies.push(transaction[2].items()[0].clone());
    replies
}

#[test]
fn hpersist_on_a_string_takes_no_other_reply() {
    let line = "HPERSIST s FIELDS 2 f g";
    let rig = Rig::with(Flavor::Valkey90, "");
    let mut client = rig.login("a");
    client.ok("SET s 1");
    for reply in in_every_way(&mut client, line) {
        assert!(reply.error().starts_with("WRONGTYPE"), "{reply:?}");
    }
    client.run("DEL s");
    client.run("HSETEX s EX 1000 FIELDS 1 f 1");
    let firsts = in_every_way(&mut client, line).into_iter().map(|it| it.items()[0].int());
    assert_eq!(Vec::from_iter(firsts), [1, -1, -1, -1]);

    let rig = exclusive(Server::start(Flavor::Valkey90), "");
    let replies =
        rig.login("a").pipeline(["SET s 1", line, "GET s"].map(|it| it.split(' ').collect()));
    assert!(replies[1].error().starts_with("WRONGTYPE") && replies[2] == Value::bulk("1"));
}

#[test]
fn drawing_more_fields_than_are_alive_does_not_hang_the_server() {
    for flavor in [Flavor::Valkey90, Flavor::Valkey9] {
        let server = Server::start_with(flavor, &["--enable-debug-command", "yes"]);
        server.client().ok("DEBUG SET-ACTIVE-EXPIRE 0");
        let rig = Rig::in_front_of(server, "");
        let mut client = rig.login_resp3("a");
        (0..5).for_each(|n| drop(client.run(&format!("HSET h live{n} 1"))));
        (0..20).for_each(|n| drop(client.run(&format!("HSETEX h PX 20 FIELDS 1 dead{n} 1"))));
        eventually("they have expired", || client.run("HKEYS h").items().len() == 5);
        assert_eq!(client.run("HLEN h").int(), 25);
        for count in [1, 2, 5, 6, 8, 9, 25] {
            for reply in in_every_way(&mut client, &format!("HRANDFIELD h {count}")) {
                let fields = BTreeSet::from_iter(reply.items().iter().map(Value::text));
                assert_eq!([fields.len(), reply.items().len()], [count.min(5); 2]);
                assert!(fields.iter().all(|field| field.starts_with("live")));
            }
        }
        let pairs = client.run("HRANDFIELD h 6 WITHVALUES");
        assert_eq!(Vec::from_iter(pairs.items().iter().map(|it| it.items().len())), [2; 5]);
        assert_eq!(client.run("HRANDFIELD absent 3").items(), []);
    }
}

#[test]
fn a_draw_that_could_hang_a_replica_is_not_sent_there_and_needs_no_writes() {
    let reader = "[tenants.r]\npassword = 'secret-r'\nreplica_reads = true";
    let rig = Rig::with(Flavor::Valkey9, reader);
    let (replica, mut client) = (rig.server.start_replica(&[]), rig.login("r"));
    client.run("HSET h a 1 b 2 c 3");
    eventually("the replica answers", || {
        client.run("HGET h a") == Value::bulk("1") && calls(&replica, "hget") > 0
    });
    rig.server.client().ok("CLIENT PAUSE 60000 WRITE");
    assert_eq!(client.run("HRANDFIELD h 2").items().len(), 2);
    rig.server.client().ok("CLIENT UNPAUSE");
    assert_eq!(calls(&replica, "hrandfield"), 0);
}
