//! Per-tenant statistics and slow logs.

use std::io::Read;

use cotenant_gateway::TenantStatus;
use cotenant_testkit::{Client, Flavor, Pool, Server, Value, encode};

use crate::requests::tenant;
use crate::rig::{Rig, SPREAD};

fn status_of<P>(rig: &Rig<P>, id: &str) -> TenantStatus {
    rig.gateway.status().tenants.into_iter().find(|tenant| tenant.id.as_str() == id).unwrap()
}

/// Hits, misses and errors among other replies, in runs of every length.
fn workload() -> Vec<Vec<&'static str>> {
    let lines = "SET a 1,GET a,GET none,SET a 2 NX,MGET a none a,LPOP none,INCRBY a x,NOSUCH,\
        GETDEL none,PING,GET a,SET b 1";
    let lines = lines.split(',').map(|line| Vec::from_iter(line.split(' ')));
    let long_run = [vec!["GET", "a"], vec!["SET", "a", "1", "NX"], vec!["GET", "none"]];
    lines.cycle().take(600).chain(long_run.into_iter().cycle().take(600)).collect()
}

fn check_counts<P: Pool>(rig: &Rig<P>, id: &str) {
    let private = Server::start(Flavor::Redis8);
    let oracle = &mut private.client();
    oracle.pipeline(workload());
    let password = format!("secret-{id}");
    let requests = [vec!["AUTH", id, &password]].into_iter().chain(workload());
    let sent = Vec::from_iter(requests.chain([vec!["QUIT"]]).flat_map(|args| encode(&args)));
    let (mut client, mut received) = (rig.stranger(), Vec::new());
    client.write(&sent);
    client.stream().read_to_end(&mut received).unwrap();

    let totals = status_of(rig, id).totals;
    assert_eq!([totals.in_bytes, totals.out_bytes], [sent.len() as u64, received.len() as u64]);
    assert_eq!([totals.connections, totals.commands, totals.latency.iter().sum()], [1, 1202, 1202]);
    let client = &mut rig.login(id);
    for field in ["keyspace_hits", "keyspace_misses", "total_error_replies"] {
        assert_eq!(client.info(field), oracle.info(field), "{field}");
    }
    assert_eq!(status_of(rig, "a1").totals.commands, 0);
}

#[test]
fn a_tenants_counts_are_those_of_a_private_server() {
    check_counts(&Rig::start(), "a");
    let rig = Rig::on_cluster(Flavor::Redis8, "");
    check_counts(&rig, "a");
    check_counts(&rig, SPREAD);
}

#[test]
fn a_block_that_starts_again_is_counted_once_and_is_not_slow() {
    let rig = Rig::with(Flavor::Redis8, &tenant("slowlog_threshold = '0s'"));
    let (blocked, other) = (&mut rig.login("p"), &mut rig.login("p"));
    blocked.send("BLPOP list 0");
    rig.wait_for_blocked(1);
    other.ok("SWAPDB 0 1");
    other.run("RPUSH list x");
    assert_eq!(blocked.read().items().len(), 2);
    assert_eq!(status_of(&rig, "p").totals.commands, 5);
    assert!(logged(other).iter().all(|line| !line.starts_with("BLPOP")));
}

fn logged(client: &mut Client) -> Vec<String> {
    let entries = client.run("SLOWLOG GET -1");
    let line =
        |entry: &Value| Vec::from_iter(entry.items()[3].items().iter().map(Value::text)).join(" ");
    entries.items().iter().map(line).collect()
}

#[test]
fn the_slow_log_names_the_slow_request_as_the_tenant_sent_it() {
    let rig = Rig::with(Flavor::Redis8, &tenant("slowlog_threshold = '1ms'"));
    let (client, neighbour) = (&mut rig.login("p"), &mut rig.login("a"));
    client.ok("CLIENT SETNAME me");
    client.run("SETBIT big 400000000 1");
    // On a busy machine the others can be slow by themselves.
    cotenant_testkit::eventually("only the slow request is logged", || {
        client.ok("SLOWLOG RESET");
        client.pipeline(["GET a", "BITCOUNT big", "SET b 1"].map(|line| line.split(' ').collect()));
        logged(client) == ["BITCOUNT big"]
    });
    assert!(client.run("AUTH p wrong").error().starts_with("WRONGPASS"));
    assert_eq!(logged(client), ["BITCOUNT big"]);
    let entry = client.run("SLOWLOG GET").items()[0].items().to_vec();
    assert!(entry[2].int() >= 1000 && entry[5].text() == "me", "{entry:?}");
    assert_eq!(rig.gateway.slowlog("p").unwrap()[0].arguments(), [&b"BITCOUNT"[..], b"big"]);

    assert_eq!(neighbour.run("SLOWLOG LEN").int(), 0);
    neighbour.ok("SLOWLOG RESET");
    assert_eq!(client.run("SLOWLOG LEN").int(), 1);
    for line in ["SLOWLOG GET -2", "SLOWLOG GET x", "SLOWLOG GET 0", "SLOWLOG LEN 1"] {
        assert_eq!(client.run(line), rig.server.client().run(line), "{line}");
    }

    rig.gateway.reload(&rig.config(&tenant("slowlog_threshold = '0s'"))).unwrap();
    (0..200).for_each(|n| _ = client.run(&format!("GET {n}")));
    assert_eq!(logged(client), Vec::from_iter((72..200).rev().map(|n| format!("GET {n}"))));
}
