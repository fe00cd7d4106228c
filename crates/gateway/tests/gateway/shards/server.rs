//! WAIT, and what a tenant is told of its server.

use cotenant_testkit::{Cluster, Flavor, Value, eventually};

use super::{KEYS, PINNED, TENANTS, on_each_flavor};
use crate::rig::{Rig, SPREAD};

#[test]
fn wait_gives_the_least_count_of_any_shard() {
    on_each_flavor(|flavor| {
        let mut cluster = Cluster::start(flavor, 2, &["--appendonly", "yes"]);
        cluster.add_replica(1);
        let mut rig = Rig::in_front_of(cluster, "");
        let [mut pinned, mut spread] = TENANTS.map(|tenant| rig.login(tenant));
        pinned.ok("SET k v");
        assert_eq!(pinned.run("WAIT 1 0"), Value::Int(1));
        assert_eq!(spread.run("WAIT 1 150"), Value::Int(0));
        for line in ["WAIT x 1", "WAIT 1 -1", "WAIT 1 x"] {
            assert_eq!(spread.run(line).error(), pinned.run(line).error());
        }

        spread.send("WAIT 1 0");
        let replica = rig.server.add_replica(0);
        assert_eq!(spread.read(), Value::Int(1));
        if flavor != Flavor::Redis70 {
            assert_eq!(spread.run("WAITAOF 1 1 0"), Value::Array(vec![Value::Int(1); 2]));
        }

        rig.server.nodes[replica].process().freeze();
        KEYS.iter().for_each(|key| spread.ok(&format!("SET {key} v")));
        assert_eq!(spread.run("WAIT 1 150"), Value::Int(0));
    });
}

#[test]
fn the_server_looks_standalone_even_while_the_home_node_is_dead() {
    on_each_flavor(|flavor| {
        for tenant in TENANTS {
            let mut rig = Rig::on_cluster(flavor, "");
            rig.wait_for_every_shard();
            let mut client = rig.login(tenant);
            client.run("PING");
            let home = rig.server.slot_of(if tenant == PINNED { PINNED } else { "tenant:wide" });
            let home = rig.server.owner(home);
            for is_dead in [false, true] {
                if is_dead {
                    rig.server.nodes[home].process().kill();
                    let is_noticed =
                        |reply: Value| matches!(reply, Value::Error(it) if it.contains("not sent"));
                    eventually("it is noticed", || is_noticed(client.run("DBSIZE")));
                }
                let info = client.run("INFO").text();
                for line in ["cluster_enabled:0", "redis_mode:standalone", "role:master"] {
                    assert!(info.contains(line), "{info}");
                }
                assert!(!info.contains("127.0.0.1"), "{info}");
                assert_eq!(client.run("HELLO").field("mode").unwrap().text(), "standalone");
                assert_eq!(client.run("ROLE").items()[0].text(), "master");
                let settings = client.run("CONFIG GET cluster-enabled appendonly");
                assert_eq!(settings, Value::bulks(["cluster-enabled", "no", "appendonly", "no"]));
            }
            if tenant == SPREAD {
                assert_eq!(client.run("SUBSCRIBE news").items()[2], Value::Int(1));
            }
        }
    });
}
