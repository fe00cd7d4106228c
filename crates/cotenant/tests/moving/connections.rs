//! What a connection has set up outlives a move.

use std::collections::BTreeSet;

use cotenant_testkit::sample_data::{collection, load, words};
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

/// A scan of which each page comes through a new connection, alone or in a transaction.
struct Scan {
    command: &'static str,
    is_queued: bool,
    cursor: String,
    seen: BTreeSet<String>,
}

impl Scan {
    fn go_on(&mut self, site: &Site, until_seen: usize) {
        let mut client = site.gateways[self.seen.len() % 2].connect("t");
        loop {
            let line = format!("{} {} MATCH m* COUNT 50", self.command, self.cursor);
            let page = match self.is_queued {
                true => ["MULTI", &line, "EXEC"].map(|line| client.run(line))[2].items()[0].clone(),
                false => client.run(&line),
            };
            self.cursor = page.items()[0].text();
            let found = page.items()[1].items().iter().map(Value::text);
            self.seen.extend(found.filter(|name| name.starts_with('m')));
            if self.cursor == "0" || self.seen.len() >= until_seen {
                return;
            }
        }
    }
}

#[test]
fn scans_scripts_events_and_timeouts_carry_on_between_exclusive_and_shared_pools() {
    const SIZE: u64 = 3000;
    let servers = [Flavor::Redis8; 3].map(Server::start);
    let site = Site::start("first", |_| {
        let [first, second, shared] = servers.each_ref().map(Pool::settings);
        format!(
            "[pools.first]\n{first}\nexclusive = true\n\
             [pools.second]\n{second}\nexclusive = true\n[pools.shared]\n{shared}"
        )
    });
    let (mut writer, [mut other, mut listener, mut waiter]) =
        (site.login(), [(); 3].map(|()| site.gateways[1].connect("t")));
    load(&mut writer, (0..SIZE).map(|i| words(&format!("SET m{i} v"))));
    load(&mut writer, collection("HSET h".into(), SIZE, |i| vec![format!("m{i}"), "v".into()]));
    load(&mut writer, collection("SADD s".into(), SIZE, |i| vec![format!("m{i}")]));
    writer.ok("CONFIG SET notify-keyspace-events E$");
    listener.run("SUBSCRIBE __keyevent@0__:set");
    let evalsha = format!("EVALSHA {} 0", writer.call(&["SCRIPT", "LOAD", "return 7"]).text());

    for (from, to) in [(0, "second"), (1, "shared"), (2, "first")] {
        let kinds = [("SCAN", false), ("SCAN", true), ("HSCAN h", false), ("SSCAN s", true)];
        let mut scans = kinds.map(|(command, is_queued)| Scan {
            command,
            is_queued,
            cursor: "0".into(),
            seen: BTreeSet::new(),
        });
        scans.iter_mut().for_each(|scan| scan.go_on(&site, SIZE as usize / 3));
        waiter.send("BLPOP jobs 1000");
        let is_blocked = |server: &Server| server.client().info("blocked_clients").unwrap() == "1";
        eventually("it is blocked", || is_blocked(&servers[from]));
        let (mut monitor, target) = (servers[(from + 1) % 3].client(), &servers[(from + 1) % 3]);

        site.gateways[0].migrate(to, json!({"stop_before_cutover": true}));
        site.gateways[0].wait_for_phase("waiting");
        assert!(site.gateways[0].metrics().contains("cotenant_moves{phase=\"waiting\"} 1\n"));
        monitor.ok("MONITOR");
        site.gateways[0].order("cutover");
        site.gateways[0].wait_for_phase("done");
        eventually("it is blocked again", || is_blocked(target));
        let again =
            std::iter::repeat_with(|| monitor.read().text()).find(|it| it.contains("BLPOP"));
        let left: f64 = again.unwrap().rsplit('"').nth(1).unwrap().parse().unwrap();
        assert!((700.0..1000.0).contains(&left), "{left}");
        drop(monitor);

        writer.run("RPUSH jobs job");
        assert_eq!(waiter.read(), Value::bulks(["jobs", "job"]));
        for mut scan in scans {
            scan.go_on(&site, usize::MAX);
            assert_eq!(scan.seen.len() as u64, SIZE, "{} to {to}", scan.command);
        }
        writer.ok(&format!("SET {to} v"));
        assert_eq!(listener.read().items()[2].text(), to);
        assert_eq!([writer.run(&evalsha).int(), other.run(&evalsha).int()], [7, 7]);
    }
    let metrics = site.gateways[0].metrics();
    assert!(metrics.contains("cotenant_old_copies 2\n"), "{metrics}");
    assert!(metrics.contains("cotenant_tenant_move_verified_keys{tenant=\"t\"} 3"));
}
