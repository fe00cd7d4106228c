//! Function libraries.

use cotenant_testkit::{Client, Cluster, Flavor, Server, Value, eventually};

use super::{KEYS, TENANTS, on_each_flavor};
use crate::rig::{Rig, SPREAD};

fn load(client: &mut Client, name: &str, result: u32) -> Value {
    let code = format!(
        "#!lua name={name}\nredis.register_function('{name}', function() return {result} end)"
    );
    client.call(&["FUNCTION", "LOAD", "REPLACE", &code])
}

fn calls(client: &mut Client) -> Vec<Value> {
    let lines = KEYS.iter().flat_map(|key| ["f", "g"].map(|name| format!("FCALL {name} 1 {key}")));
    lines.map(|line| client.run(&line)).collect()
}

fn transcript(mut client: Client) -> Vec<Value> {
    let mut seen =
        vec![load(&mut client, "f", 1), load(&mut client, "g", 2), load(&mut client, "f", 3)];
    seen.extend(calls(&mut client));
    let payload = client.run("FUNCTION DUMP");
    for line in
        ["FUNCTION DELETE g", "FUNCTION DELETE g", "FUNCTION LIST WITHCODE", "FUNCTION FLUSH"]
    {
        seen.push(client.run(line));
        seen.extend(calls(&mut client));
    }
    seen.push(client.call(&[b"FUNCTION", &b"RESTORE"[..], payload.bytes()]));
    seen.extend(calls(&mut client));
    seen
}

#[test]
fn libraries_reach_every_primary_and_one_that_joins() {
    on_each_flavor(|flavor| {
        let (mut rig, private) = (Rig::on_cluster(flavor, ""), Server::start(flavor));
        let expected = transcript(private.client());
        for tenant in TENANTS {
            assert_eq!(transcript(rig.login(tenant)), expected, "{tenant}");
        }
        for node in &rig.server.nodes {
            assert_eq!(node.client().run("FUNCTION LIST LIBRARYNAME t*").items().len(), 4);
        }

        let added = rig.server.add_node();
        rig.move_home(added);
        let [mut pinned, mut spread] = TENANTS.map(|tenant| rig.login(tenant));
        let replies = pinned.pipeline([vec!["MULTI"], vec!["FCALL", "f", "0"], vec!["EXEC"]]);
        assert_eq!(replies[2], Value::Array(vec![Value::Int(3)]));
        assert_eq!(calls(&mut spread), calls(&mut private.client()));

        rig.server.nodes[added].client().ok("FUNCTION FLUSH");
        assert_eq!(pinned.run("FCALL g 0"), Value::Int(2));
    });
}

#[test]
fn a_dead_shard_stops_changes_and_an_outdated_one_catches_up() {
    let cluster = Cluster::start(Flavor::Redis8, 3, &["--cluster-node-timeout", "120000"]);
    let mut rig = Rig::in_front_of(cluster, "");
    let mut client = rig.login(SPREAD);
    load(&mut client, "f", 1);
    load(&mut client, "g", 1);
    rig.server.nodes[0].client().ok("SAVE");
    load(&mut client, "f", 2);
    client.ok("FUNCTION DELETE g");

    rig.server.nodes[0].process().kill();
    assert!(load(&mut client, "f", 3).error().contains("one is down. Nothing has changed"));
    assert_eq!(client.run("FUNCTION LIST").items().len(), 1);

    rig.server.nodes[0].restart();
    eventually("the shard is back", || client.run("GET {b}k").is_null());
    assert_eq!(client.run("FCALL f 1 {b}k"), Value::Int(2));
    assert_eq!(client.run("FCALL g 1 {b}k").error(), "ERR Function not found");
}

#[test]
fn changes_through_two_gateways_at_once_all_last() {
    let rig = Rig::on_cluster(Flavor::Redis8, "");
    let (_gateway, port) = rig.second_gateway("");
    std::thread::scope(|scope| {
        for (name, mut client) in [("f", rig.login(SPREAD)), ("g", crate::rig::login(port, SPREAD))]
        {
            scope.spawn(move || {
                (0..10).for_each(|n| drop(load(&mut client, &format!("{name}{n}"), n).text()))
            });
        }
    });
    for node in &rig.server.nodes {
        assert_eq!(node.client().run("FUNCTION LIST LIBRARYNAME t*").items().len(), 20);
    }
}
