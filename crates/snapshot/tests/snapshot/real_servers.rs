use cotenant_snapshot::{Family, Head, Kind};
use cotenant_testkit::{Cluster, Flavor, Server};

use crate::{read_all, save, server_with_every_type};

#[test]
fn every_type_reads_as_its_server_describes_it() {
    for flavor in Flavor::ALL {
        for compression in ["yes", "no"] {
            let server = server_with_every_type(flavor, &["--rdbcompression", compression]);
            let (keys, metadata) = read_all(&save(&server)[..]).unwrap();
            let mut client = server.client();
            for db in [3, 0] {
                client.ok(&format!("SELECT {db}"));
                let keys: Vec<_> = keys.iter().filter(|key| key.db == db).collect();
                assert_eq!(keys.len() as i64, client.run("DBSIZE").int());
                for key in keys {
                    let about = format!("{flavor:?} {}", key.name.escape_ascii());
                    let mut ask = |command: &str| client.call(&[command.as_bytes(), &key.name]);
                    assert_eq!(ask("TYPE").text(), key.kind.name(), "{about}");
                    assert_eq!(ask("PTTL").int() > 0, key.expires_at_ms.is_some(), "{about}");
                    if flavor != Flavor::Redis62 {
                        assert_eq!(ask("PEXPIRETIME").int(), key.expires_at_ms.unwrap_or(-1));
                    }
                    if let Some(command) = key.kind.length_command() {
                        assert_eq!(ask(command).int() as u64, key.elements, "{about}");
                    }
                    assert_eq!(key.has_field_ttls, key.name.starts_with(b"field-ttl"), "{about}");
                    if key.kind == Kind::String && key.elements >= Head::MIN_STRING_BYTES {
                        assert!(key.head.bytes().len() >= 1024, "{about}");
                        assert!(ask("GET").bytes().starts_with(&key.head.bytes()), "{about}");
                    }
                }
            }
            assert!(metadata.has_checksum);
            assert_eq!(metadata.function_libraries, u64::from(flavor != Flavor::Redis62));
            assert_eq!(metadata.server.family == Family::Valkey, flavor == Flavor::Valkey9);
        }
    }
}

#[test]
fn the_eviction_policy_decides_what_is_known_of_use() {
    for (policy, known) in [("allkeys-lru", (true, false)), ("allkeys-lfu", (false, true))] {
        let server = Server::start_with(Flavor::Redis8, &["--maxmemory-policy", policy]);
        server.client().ok("SET k v");
        let (keys, _) = read_all(&save(&server)[..]).unwrap();
        assert_eq!((keys[0].idle_secs.is_some(), keys[0].frequency.is_some()), known);
    }
}

#[test]
fn a_cluster_node_is_recognised_by_its_slot_records() {
    for flavor in [Flavor::Redis8, Flavor::Valkey9] {
        let cluster = Cluster::start(flavor, 1, &[]);
        cluster.load((0..100).map(|i| vec!["SET".into(), format!("k{i}"), "v".into()]));
        let (keys, metadata) = read_all(&save(&cluster.nodes[0])[..]).unwrap();
        assert_eq!((keys.len(), metadata.is_cluster_node), (100, true));
    }
}

#[test]
fn a_list_item_in_a_node_of_its_own_counts_once() {
    let server = Server::start_with(Flavor::Redis8, &["--enable-debug-command", "yes"]);
    let mut client = server.client();
    client.ok("DEBUG QUICKLIST-PACKED-THRESHOLD 100");
    client.run(&format!("RPUSH list small {} small", "x".repeat(9000)));
    assert_eq!(read_all(&save(&server)[..]).unwrap().0[0].elements, 3);
}
