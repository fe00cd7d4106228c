//! Reading values out of payloads and files, and writing them back.

use cotenant_snapshot::contents::Contents;
use cotenant_snapshot::payload::Payload;
use cotenant_snapshot::{Key, Kind, Reader};
use cotenant_testkit::{Client, Flavor, Server, Value};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::{save, server_with_every_type};

/// A key as commands show it.
fn shown(client: &mut Client, key: &[u8], contents: &Contents) -> Vec<Value> {
    let mut ask =
        |command: &str, rest: &[&[u8]]| client.call(&[&[command.as_bytes(), key], rest].concat());
    let mut items = match contents {
        Contents::String(_) => return vec![ask("GET", &[])],
        Contents::List(_) => return vec![ask("LRANGE", &[b"0", b"-1"])],
        Contents::Stream(_) => {
            return vec![ask("XRANGE", &[b"-", b"+"]), ask("XREVRANGE", &[b"+", b"-"])];
        }
        Contents::Members(Kind::SortedSet, _) => {
            return vec![ask("ZRANGE", &[b"0", b"-1", b"WITHSCORES"])];
        }
        Contents::Members(Kind::Set, _) => ask("SMEMBERS", &[]).items().to_vec(),
        Contents::Members(..) => {
            ask("HGETALL", &[]).items().chunks(2).map(|pair| Value::Array(pair.to_vec())).collect()
        }
    };
    items.sort();
    items
}

#[test]
fn every_value_in_a_file_can_be_written_back_for_the_oldest_server() {
    let oldest = Server::start_with(Flavor::Redis62, &["--sanitize-dump-payload", "yes"]);
    for flavor in Flavor::ALL {
        let server = server_with_every_type(flavor, &[]);
        let (file, mut source, mut target) = (save(&server), server.client(), oldest.client());
        let (mut reader, mut key, mut count) = (Reader::new(&file[..]).unwrap(), Key::default(), 0);
        reader.keep_values();
        while reader.read_key(&mut key).unwrap() {
            let Some(contents) = reader.value().unwrap().contents().unwrap() else {
                assert!(matches!(key.kind, Kind::Array | Kind::Module(_)));
                continue;
            };
            assert_eq!(contents.first_field_expiry_ms().is_some(), key.has_field_ttls);
            let newest = contents.encode(12);
            let again = Payload { body: &newest, rdb_version: 12 }.contents().unwrap();
            assert!(again.as_ref() == Some(&contents));
            if key.db != 0 || key.kind == Kind::Stream && contents.packs_differently() {
                continue;
            }
            let payload = Payload { body: &contents.encode(9), rdb_version: 9 }.seal();
            let restored = target.call(&[b"RESTORE", &key.name[..], b"0", &payload, b"REPLACE"]);
            let name = key.name.escape_ascii();
            assert_eq!(restored, Value::ok(), "{flavor:?} {name}");
            let [ours, theirs] =
                [&mut target, &mut source].map(|it| shown(it, &key.name, &contents));
            assert!(ours == theirs, "{flavor:?} {name}");
            count += 1;
        }
        assert!(count > 80);
        assert_eq!(reader.libraries().len(), usize::from(flavor != Flavor::Redis62));
    }
}

#[test]
fn a_changed_payload_never_panics() {
    for flavor in Flavor::ALL {
        let server = server_with_every_type(flavor, &["--rdbcompression", "no"]);
        let (mut client, mut random) = (server.client(), StdRng::seed_from_u64(1));
        client.run("XTRIM stream:700x8 MAXLEN 2");
        for key in client.run("KEYS *").items() {
            let dumped = client.call(&[b"DUMP", key.bytes()]);
            let whole = Payload::open(dumped.bytes()).unwrap();
            for _ in 0..if whole.body.len() < 1500 { 100 } else { 0 } {
                let mut body = whole.body.to_vec();
                body[random.random_range(0..whole.body.len())] = random.random();
                if let Ok(Some(contents)) = (Payload { body: &body, ..whole }).contents() {
                    assert!(!contents.encode(12).is_empty());
                }
            }
        }
    }
}
