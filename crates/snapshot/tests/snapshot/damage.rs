//! Bad files. Set FUZZ_ROUNDS for a longer search.

use std::io::{self, Read};

use cotenant_snapshot::{Cause, payload};
use cotenant_testkit::Flavor;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::{read_all, save, server_with_every_type};

/// One small key of every encoding.
fn small_snapshot(flavor: Flavor) -> Vec<u8> {
    let server = server_with_every_type(flavor, &[]);
    let mut client = server.client();
    client.run("XTRIM stream:700x8 MAXLEN 2");
    for key in client.run("KEYS *").items() {
        if client.call(&[b"DUMP", key.bytes()]).bytes().len() > 2500 {
            client.call(&[b"DEL", key.bytes()]);
        }
    }
    save(&server)
}

#[test]
fn a_cut_file_is_reported_at_the_cut() {
    for flavor in Flavor::ALL {
        let whole = small_snapshot(flavor);
        for length in (1..whole.len()).filter(|at| at % 17 == 1 || whole.len() - at < 20) {
            let error = read_all(&whole[..length]).unwrap_err();
            assert!(matches!(error.cause(), Cause::Truncated), "{flavor:?} {length}: {error}");
            assert_eq!(error.offset(), length as u64);
        }
    }
}

#[test]
fn a_changed_file_never_panics_and_never_passes_its_checksum() {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(2000, |rounds| rounds.parse().unwrap());
    for flavor in Flavor::ALL {
        let whole = small_snapshot(flavor);
        for seed in 0..rounds {
            let (mut random, mut bytes) = (StdRng::seed_from_u64(seed), whole.clone());
            for _ in 0..random.random_range(1..4) {
                let at = random.random_range(0..bytes.len() - 20);
                match random.random_range(0..5) {
                    0 => bytes[at] ^= 1 << random.random_range(0..8),
                    1 => bytes[at] = random.random_range(0..30),
                    2 => drop(bytes.splice(at..at, [0x81].into_iter().chain([0xff; 8]))),
                    3 => bytes.insert(at, [0xc3, 0x80, 0xfe, 0xff][random.random_range(0..4)]),
                    _ => drop(bytes.drain(at..at + random.random_range(1..9))),
                }
            }
            if let Ok((keys, metadata)) = read_all(&bytes[..]) {
                assert!(bytes == whole || !metadata.has_checksum, "{flavor:?}, seed {seed}");
                assert!(keys.iter().all(|key| key.head.bytes().len() as u64 <= key.elements));
            }
            let body = &[&[245], &bytes[random.random_range(0..100)..200]].concat();
            let _ = payload::Payload { body, rdb_version: 10 }.libraries(1 << 20);
        }
    }
}

#[test]
fn any_split_of_the_input_reads_the_same() {
    struct Trickle<'a>(&'a [u8], StdRng);
    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let count = self.1.random_range(1..50).min(buffer.len());
            self.0.read(&mut buffer[..count])
        }
    }
    let whole = save(&server_with_every_type(Flavor::Redis8, &[]));
    let trickled = read_all(Trickle(&whole, StdRng::seed_from_u64(1))).unwrap();
    assert_eq!(format!("{trickled:?}"), format!("{:?}", read_all(&whole[..]).unwrap()));
}

#[test]
fn errors_name_the_offset_and_the_cause() {
    let cases: [(&[u8], &str); 11] = [
        (b"", "at byte 0: not an RDB snapshot: it is empty"),
        (b"PK\x03\x04", "at byte 0: not an RDB snapshot: it does not start"),
        (b"*2\r\n$6\r\nSELECT", "at byte 0: not an RDB snapshot: it is an AOF"),
        (b"REDIS0015\xff", "at byte 0: the format REDIS0015 is newer"),
        (b"VALKEY081\xff", "at byte 0: the format VALKEY081 is newer"),
        (b"VALKEY080\x19\x01k", "at byte 9: record type 25 is unknown"),
        (b"REDIS0009\xff12345678", "at byte 10: the file is damaged: its checksum is"),
        (b"REDIS0003\xff\x00\x01k\x01v\xff", "at byte 10: the file is damaged: data follows"),
        (b"REDIS0003\xffREDIS0003\xff", "at byte 10: a second snapshot follows"),
        (b"REDIS0009\x00\x81\x7f\0\0\0\0\0\0\0", "at byte 19: the file is damaged: a name"),
        (
            b"REDIS0009\x0b\x01k\x08\x02\0\0\0\x01\0\0\0",
            "at byte 21: the file is damaged: an integer",
        ),
    ];
    for (bytes, start) in cases {
        let error = read_all(bytes).unwrap_err().to_string();
        assert!(error.starts_with(start), "{error}");
    }
}
