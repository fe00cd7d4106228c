//! `key purge` on servers that have no gateway.

use cotenant_testkit::{Cluster, Flavor, Server};

use crate::{fill, key};

#[test]
fn keys_go_only_when_that_is_confirmed() {
    let server = Server::start(Flavor::Redis62);
    let (mut client, url) = (server.client(), server.url());
    client.ok("SET cart:1 other-database");
    client.ok("SELECT 2");
    fill(&mut client, "SET cart:# v", 1200);
    client.ok("SET other v");

    let dry = key(&format!("purge {url} cart:* --pattern -n 2 --dry-run"));
    assert_eq!(dry.stderr.matches("matches: cart:").count(), 10);
    assert_eq!(dry.ok()["keys"], 1200);
    key(&format!("purge {url} cart:* --pattern -n 2")).fails_with("would erase 1200 keys");
    key(&format!("purge {url}/2 cart:* --pattern --yes")).fails_with("--db");
    assert!(key(&format!("purge {url} cart:* -n 2 --yes")).stderr.contains("--pattern"));
    assert_eq!(client.run("DBSIZE").int(), 1201);

    assert_eq!(key(&format!("purge {url} cart:7 -n 2 --yes")).ok()["keys"], 1);
    assert_eq!(key(&format!("purge {url} cart:* --pattern -n 2 --yes")).ok()["keys"], 1199);
    assert_eq!(client.run("DBSIZE").int(), 1);
    assert_eq!(server.client().run("DBSIZE").int(), 1);
}

#[test]
fn a_pattern_is_purged_from_every_shard() {
    let cluster = Cluster::start(Flavor::Redis70, 3, &[]);
    cluster.load((0..300).map(|n| vec!["SET".into(), format!("{}:{n}", n % 2), "v".into()]));
    let purged = key(&format!("purge {} 0:* --pattern --yes", cluster.nodes[1].url())).ok();
    assert_eq!(purged["keys"], 150);
    assert_eq!(cluster.nodes.iter().map(|it| it.client().run("DBSIZE").int()).sum::<i64>(), 150);
}

#[test]
fn members_are_trimmed_in_steps() {
    let server = Server::start(Flavor::Valkey9);
    let (mut client, url) = (server.client(), server.url());
    // How it is filled, the flags, how many go, the command that removes them, and what is left.
    let cases = [
        ("RPUSH k #", "--keep 100 --oldest head", 1100, "ltrim", "LINDEX k 0", "1101"),
        ("LPUSH k #", "--keep 100 --oldest tail", 1100, "ltrim", "LINDEX k -1", "1101"),
        ("ZADD k # m#", "--keep 100", 1100, "zremrangebyrank", "ZRANGE k 0 0", "m1101"),
        ("ZADD k # m#", "--before 1101", 1100, "zremrangebyrank", "ZRANGE k 0 0", "m1101"),
        ("XADD k #-0 f v", "--keep 100", 1100, "xtrim", "XRANGE k - + COUNT 1", "1101-0"),
        ("XADD k #-0 f v", "--before 1101", 1100, "xtrim", "XRANGE k - + COUNT 1", "1101-0"),
        ("HSET k m# v", "--members m*[^7]", 1080, "hdel", "HGET k m17", "v"),
        ("SADD k m#", "--members m*[^7]", 1080, "srem", "SRANDMEMBER k", "7"),
    ];
    for (template, flags, count, verb, read, left) in cases {
        client.ok("FLUSHALL");
        client.ok("CONFIG RESETSTAT");
        fill(&mut client, template, 1200);
        assert_eq!(
            key(&format!("purge {url} k {flags} --dry-run")).ok()["members"],
            count,
            "{flags}"
        );
        assert_eq!(key(&format!("purge {url} k {flags} --yes")).ok()["members"], count, "{flags}");
        assert!(format!("{:?}", client.run(read)).contains(left), "{flags}");
        let calls = client.run("INFO commandstats").text();
        assert!(calls.contains(&format!("cmdstat_{verb}:calls=3,")), "{flags}: {calls}");
    }
    key(&format!("purge {url} k --keep 5 --yes")).fails_with("the key is a set");
    key(&format!("purge {url} absent --keep 5 --yes")).fails_with("no such key");
    client.run("RPUSH list a b");
    key(&format!("purge {url} list --keep 1 --yes")).fails_with("oldest");
    client.run("ZADD scores 1 a");
    key(&format!("purge {url} scores --before soon --yes")).fails_with("not a float");
}
