//! What is stored on the servers, and in a gateway's `state_dir`.

use std::fs;

use cotenant_testkit::{Client, Flavor, Value, eventually};

use crate::site::{Site, copy_folder, printed};
use crate::{fixture, long_text};

/// In which the fixtures were written.
const MONTH: &str = "2027-01";

fn restored() -> Site {
    let mut site = Site::new(Flavor::Redis8);
    fs::copy(fixture("pool.rdb"), site.path("dump.rdb")).unwrap();
    site.main.restart();
    site
}

fn has_the_state(site: &Site) {
    let has = |line: &str, parts: &[&str]| {
        eventually(line, || {
            let mut rows = site.rows(line).into_iter().map(|row| row.to_string());
            rows.any(|row| parts.iter().all(|part| row.contains(part)))
        });
    };
    has("tenant list", &["\"mover\"", "\"main\""]);
    has("tenant show added", &["777"]);
    has("token list", &["reader"]);
    has("job list acme", &["waiting", "paused"]);
    has("job list mover", &["migration"]);
    has("key list acme", &["zset", "64"]);
    site.login("added").ok("SET k v");
}

fn has_the_usage(site: &Site) {
    let usage = || site.rows(&format!("usage acme --month {MONTH}"));
    eventually("the usage is there", || {
        usage().iter().any(|row| row["requests"].as_u64() > Some(1200))
    });
}

#[test]
fn a_pool_opens_with_its_state_split_keys_and_compressed_strings() {
    let mut site = restored();
    site.serve();
    has_the_state(&site);
    has_the_usage(&site);
    assert!(site.rows("audit").iter().any(|entry| entry.to_string().contains("reader")));

    let (mut client, mut zip) = (site.login("acme"), site.login("zip"));
    zip.ok("SELECT 3");
    assert_eq!(
        [client.run("GET text").text(), zip.run("GET text").text()],
        [long_text(), long_text()]
    );
    assert_eq!(client.run("FCALL answer 0").int(), 42);
    assert_eq!(site.login("mover").run("GET k").text(), "moved");
    for (read, length) in [
        ("HGET hash m#", "HLEN hash"),
        ("ZSCORE zset m#", "ZCARD zset"),
        ("LINDEX list #", "LLEN list"),
    ] {
        let found = (0..300).map(|n| client.run(&read.replace('#', &n.to_string())).text());
        assert!(found.eq((0..300).map(|n| n.to_string())), "{read}");
        assert_eq!(client.run(length).int(), 300);
    }
    assert!((0..300).all(|n| client.run(&format!("SISMEMBER set m{n}")).int() == 1));
    site.rows("key merge acme set --pace 100");
    assert_eq!(site.main.client().run("SCARD tenant:acme:set").int(), 300);
}

#[test]
fn a_local_copy_alone_brings_back_the_state_and_the_usage() {
    let mut site = Site::new(Flavor::Redis8);
    copy_folder(&fixture("state"), &site.path("state"));
    site.serve();
    // The split keys end, since their pool is empty.
    site.login("added").ok("SET k v");
    assert!(site.rows("token list").iter().any(|row| row.to_string().contains("reader")));
    has_the_usage(&site);
}

#[test]
fn an_export_is_imported_whole() {
    let site = Site::new(Flavor::Redis8);
    fs::copy(fixture("export.json"), site.path("export.json")).unwrap();
    printed(site.output("state import export.json"));
    let records =
        |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap()["records"].take();
    let (old, new) =
        (fs::read_to_string(fixture("export.json")).unwrap(), printed(site.output("state export")));
    assert!(old.contains("split/acme") && records(&old) == records(&new));
}

#[test]
fn later_versions_of_the_state_are_refused() {
    let site = restored();
    let is_refused = |line: &str| {
        let output = site.output(line);
        let text = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && text.contains("later"), "{line}: {text}");
    };
    let mut later: serde_json::Value =
        serde_json::from_slice(&fs::read(fixture("export.json")).unwrap()).unwrap();
    later["format"] = 2.into();
    fs::write(site.path("later.json"), later.to_string()).unwrap();
    is_refused("state import later.json");
    site.main.client().run("HSET cotenant:{state}:records format 2");
    is_refused("state export");
    fs::create_dir_all(site.path("state")).unwrap();
    fs::write(site.path("state/state.json"), later.to_string()).unwrap();
    is_refused("serve");
}

fn is_later(client: &mut Client, line: &str) {
    let reply = client.run(line);
    assert!(reply.error().contains("later version"), "{line}: {reply:?}");
}

#[test]
fn later_versions_of_markers_split_keys_and_compressed_strings_are_refused() {
    let mut site = restored();
    let mut direct = site.main.client();
    let marker =
        direct.run("HGET cotenant:owners mover").text().replace("\"format\":1", "\"format\":2");
    direct.call(&["HSET", "cotenant:owners", "mover", &marker]);
    for manifest in direct.run("KEYS *:manifest").items() {
        direct.call(&[b"HSET", manifest.bytes(), b"format", b"2"]);
    }
    for tenant in ["acme", "zip"] {
        direct.run(&format!("SETRANGE tenant:{tenant}:text 7 \x02"));
    }
    site.serve();

    let mut client = site.login("acme");
    let lines = "HGET hash m1|SADD set m|ZCARD zset|LPOP list|GET text|MGET text|STRLEN text";
    lines.split('|').for_each(|line| is_later(&mut client, line));
    for tenant in ["acme", "zip"] {
        let text =
            String::from_utf8(site.output(&format!("tenant export {tenant} {tenant}.rdb")).stderr)
                .unwrap();
        assert!(text.contains("later version"), "{text}");
    }
    eventually("the tenant is refused", || {
        site.rows("tenant show mover").iter().any(|row| row.to_string().contains("later format"))
    });
    let mut mover = site.stranger();
    mover.run("AUTH mover the-same-password");
    assert!(matches!(mover.run("GET k"), Value::Error(_)));
}
