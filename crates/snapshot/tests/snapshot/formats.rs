//! Records that the installed servers do not write. Where one still reads them, it is the judge.

use std::fs;

use cotenant_testkit::{Flavor, Server};

use crate::read_all;

fn file(header: &str, records: &[u8]) -> Vec<u8> {
    let checksum: &[u8] = if header < "REDIS0005" { &[] } else { &[0; 8] };
    [header.as_bytes(), records, b"\xff", checksum].concat()
}

const ZIPLIST: &[u8] = b"\x10\x10\0\0\0\x0d\0\0\0\x02\0\0\x01a\x03\xf2\xff";

#[test]
fn old_encodings_read_as_a_server_loads_them() {
    let records = [
        &b"\xfe\x00\xfd\xff\xff\xff\x7f\x01\x06linked\x02\x01a\xc0\x07"[..],
        b"\x03\x06scores\x03\x01a\x031.5\x01b\xfe\x01c\xff",
        b"\x09\x06zipmap\x0a\x01\x01f\x02\x02vv..\xff",
        b"\x0a\x04list",
        ZIPLIST,
        b"\x0c\x04zset",
        ZIPLIST,
        b"\x0d\x04hash",
        ZIPLIST,
    ];
    for version in 1..=8 {
        let bytes = file(&format!("REDIS{version:04}"), &records.concat());
        let mut server = Server::start(Flavor::Redis70);
        fs::write(server.dir().join("dump.rdb"), &bytes).unwrap();
        server.restart();
        let (keys, _) = read_all(&bytes[..]).unwrap();
        assert_eq!(keys.len() as i64, server.client().run("DBSIZE").int());
        for key in keys {
            let ask = |command: &str| server.client().call(&[command.as_bytes(), &key.name]);
            assert_eq!(ask("TYPE").text(), key.kind.name());
            assert_eq!(ask(key.kind.length_command().unwrap()).int() as u64, key.elements);
            assert_eq!(ask("PEXPIRETIME").int(), key.expires_at_ms.unwrap_or(-1));
        }
    }
}

#[test]
fn the_magic_decides_what_a_shared_number_means() {
    let redis = b"\xf3\x01meta\x02\x05\x00\x16\x01h\x01\x09\x01f\x01v";
    let valkey = b"\xf3\x03job\x01\x00\x09\x16\x01h\x01\x01f\x01v\x09\0\0\0\0\0\0\0";
    for (header, own, other) in
        [("REDIS0013", &redis[..], &valkey[..]), ("VALKEY080", valkey, redis)]
    {
        let (keys, metadata) = read_all(&file(header, own)[..]).unwrap();
        assert_eq!(
            (keys[0].kind.name(), keys[0].elements, keys[0].has_field_ttls),
            ("hash", 1, true)
        );
        assert_eq!(metadata.is_importing_slots, header == "VALKEY080");
        assert!(read_all(&file(header, other)[..]).is_err());
    }
}

#[test]
fn records_without_keys_are_passed() {
    let records = [
        &b"\xf7\x81\x04\x20\xc4\x14\x61\xc8\x24\x01\x02\x02\x05\x01x\x03four\x04eight...\x00"[..],
        b"\xf6\x01f\x03LUA\x01\x04text\x04code",
        b"\x6b\x05\x00\x01k\x01v",
    ];
    let (keys, metadata) = read_all(&file("REDIS0012", &records.concat())[..]).unwrap();
    assert_eq!((keys.len(), metadata.function_libraries), (1, 1));
    assert_eq!(Vec::from_iter(metadata.modules), ["BCDEFGHIJ"]);
}
