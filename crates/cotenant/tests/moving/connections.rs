//! What a connection has set up outlives a move.

use cotenant_testkit::{Client, Flavor, Pool, Server, Value, eventually};
use serde_json::json;

use crate::site::Site;

#[test]
fn connections_keep_what_they_had_set_up() {
    let servers = [Flavor::Redis8; 2].map(Server::start);
    let site = Site::start("old", |_| {
        format!("[pools.old]\n{}\n[pools.new]\n{}", servers[0].settings(), servers[1].settings())
    });
    let [mut watcher, mut cache, mut reader, mut listener, mut queuer] = [(); 5].map(|()| {
        let mut client = Client::connect(site.ports()[1]);
        client.ok("AUTH t secret");
        client
    });
    let mut writer = site.login();
    for line in [
        "SELECT 1",
        "SET k swapped",
        "SWAPDB 0 1",
        "SELECT 0",
        "CONFIG SET notify-keyspace-events E$",
    ] {
        writer.ok(line);
    }
    writer.run("XADD stream 1-1 f old");
    writer.call(&[
        "FUNCTION",
        "LOAD",
        "#!lua name=lib\nredis.register_function('f', function() return 7 end)",
    ]);
    let sha = writer.call(&["SCRIPT", "LOAD", "return redis.call('GET', 'k')"]).text();
    watcher.ok("WATCH k");
    cache.run("HELLO 3");
    cache.ok("CLIENT TRACKING on");
    cache.run("GET k");
    reader.send("XREAD BLOCK 0 STREAMS stream $");
    listener.run("PSUBSCRIBE __keyevent@0__:*");
    queuer.ok("MULTI");
    queuer.run("GET k");
    eventually("the reader is blocked", || {
        servers[0].client().info("blocked_clients").unwrap() == "1"
    });

    site.gateways[0].migrate("new", json!({"mirror_ms": 2000}));
    eventually("the move is done", || {
        assert_eq!(writer.run("GET k").text(), "swapped");
        site.gateways[0].latest_move()["phase"] == "done"
    });
    let progress = &site.gateways[0].latest_move()["progress"];
    assert!(progress["mirrored_reads"] != 0 && progress["mirror_differences"] == 0, "{progress}");
    servers[0].client().ok("FLUSHALL");
    writer.run("XADD stream 2-1 f new");
    writer.ok("SET other v");

    assert!(format!("{:?}", reader.read()).contains("new"));
    assert_eq!(listener.read().items()[3].text(), "other");
    assert!(cache.read().items()[1].is_null());
    assert_eq!(queuer.run("EXEC"), Value::bulks(["swapped"]));
    watcher.ok("MULTI");
    assert_eq!(watcher.run("EXEC"), Value::NullArray);
    assert_eq!(writer.run(&format!("EVALSHA {sha} 0")).text(), "swapped");
    assert_eq!(watcher.run("FCALL f 0").int(), 7);
    assert_eq!(site.gateways[1].tenant()["clients"], 5);
}
