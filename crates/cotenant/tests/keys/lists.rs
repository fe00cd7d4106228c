//! Lists that are pushed to faster than a job works.

use std::thread;
use std::time::{Duration, Instant};

use cotenant_testkit::{Client, Cluster, Flavor, Pool, Server, Value, eventually};

use crate::rig::{Gateway, Rig};

fn push(client: &mut Client, verb: &str, numbers: std::ops::Range<usize>) -> i64 {
    let words = [verb.to_owned(), "k".into()].into_iter().chain(numbers.map(|n| n.to_string()));
    client.call(&Vec::from_iter(words)).int()
}

/// Runs a job to its end, with pushes all the while. Returns how many elements they have added.
fn under_pushes(gateway: &Gateway, line: &str, verb: &str, count: usize) -> usize {
    let (mut client, mut job, began) = (gateway.login("a"), gateway.start(line), Instant::now());
    let mut added = 0;
    while !job.has_exited() {
        assert!(began.elapsed() < Duration::from_secs(60), "{line} has been outrun");
        push(&mut client, verb, 0..count);
        added += count;
        thread::sleep(Duration::from_millis(5));
    }
    assert!(job.wait().success(), "{line}");
    added
}

#[test]
fn long_pushes_leave_the_ends_short_and_stray_chunks_can_be_swept() {
    let rig = Rig::on_server(&[("a", "")]);
    let (mut client, mut direct) = (rig.gateways[0].login("a"), rig.pool.client());
    push(&mut client, "RPUSH", 0..3000);
    rig.gateways[0].split("a");
    for from in (3000..53_000).step_by(5000) {
        push(&mut client, "RPUSH", from..from + 5000);
    }
    let back = direct.run("KEYS *@split*:back").items()[0].text();
    let page = direct.call(&["HGET", &back.replace("back", "manifest"), "page"]).text();
    assert_eq!(page, "256");
    assert!(direct.call(&["LLEN", &back]).int() < 3 * 256);

    let parts = rig.parts("a");
    direct.call(&["RPUSH", &back.replace("back", "chunk:2:9999"), "left by a crash"]);
    rig.gateways[0].split("a");
    assert_eq!(rig.parts("a"), parts);
    let all = client.run("LRANGE k 0 -1");
    assert!(all.items().iter().map(Value::text).eq((0..53_000).map(|n| n.to_string())));
}

#[test]
fn pushes_do_not_keep_a_job_from_ending() {
    let rig = Rig::on_server(&[("a", "")]);
    let (gateway, mut client) = (&rig.gateways[0], rig.gateways[0].login("a"));
    let mut length = push(&mut client, "RPUSH", 0..10_000) as usize;
    length += under_pushes(gateway, "key split a k --watch 1ms --pace 1", "LPUSH", 100);
    length += under_pushes(gateway, "key merge a k --pace 10", "RPUSH", 100);
    assert_eq!(client.run("LLEN k").int() as usize, length);
    let purge = "key purge a k --keep 100 --oldest head --step 10000 --pace 1 --yes";
    under_pushes(gateway, purge, "RPUSH", 20);
}

#[test]
fn a_failover_to_a_replica_that_lags_loses_no_element_that_was_moved_between_shards() {
    for is_home in [false, true] {
        let mut cluster = Cluster::start(Flavor::Redis8, 2, &[]);
        let victim = cluster.owner(cluster.slot_of("k")) ^ usize::from(!is_home);
        let heir = cluster.add_replica(victim);
        cluster.load((0..50).map(|n| vec!["SET".into(), n.to_string(), "v".into()]));
        eventually("every node lists the replica", || {
            let lists = |node: &Server| node.client().run("CLUSTER SLOTS").items().to_vec();
            cluster.nodes.iter().all(|node| lists(node).iter().any(|it| it.items().len() > 3))
        });
        let settings = cluster.settings();
        let mut rig = Rig::start(cluster, |_| settings.clone(), &[("a", "placement = 'spread'")]);
        let mut client = rig.gateways[0].login("a");
        push(&mut client, "RPUSH", 0..3000);
        rig.gateways[0].split("a");

        let nodes = &mut rig.pool.nodes;
        nodes[victim].wait_for_replica(&nodes[heir]);
        nodes[victim].client().ok("ACL SETUSER default -psync -sync");
        nodes[victim].client().run("CLIENT KILL TYPE replica");
        // The ends are on the key's own shard. So these pushes must stay, and these pops are undone.
        let length = if is_home { 3000 } else { push(&mut client, "RPUSH", 3000..4000) };
        assert!(!is_home || client.run("LPOP k 1000").items().len() == 1000);
        nodes[victim].process().kill();
        nodes[heir].client().ok("CLUSTER FAILOVER TAKEOVER");
        let mut all = Value::Null;
        eventually("it is served again", || {
            all = client.run("LRANGE k 0 -1");
            !matches!(&all, Value::Error(error) if !error.starts_with("SPLITLOST"))
        });
        assert!(all.items().iter().map(Value::text).eq((0..length).map(|n| n.to_string())));
    }
}
