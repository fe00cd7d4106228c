//! The scanner on names and files that follow no plan.

use cotenant_insight::Report;
use cotenant_insight::scan::{Options, Scanner};
use cotenant_snapshot::{Cost, Family, Key, Reader, ServerVersion};
use cotenant_tenancy::slots::slot_of;
use cotenant_testkit::sample_data::{Seeded, every_type, load};
use cotenant_testkit::{Cluster, Flavor, Server};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const SERVER: ServerVersion = ServerVersion { family: Family::Redis, number: [8, 8, 0] };

fn random_name(random: &mut Seeded) -> Vec<u8> {
    let parts: [&[u8]; 12] =
        [b"tenant:", b":", b"{", b"}", b"@", b"7", b"a", b"-", b"*", b"\xff", b"\0", b"beef"];
    (0..random.below(14)).flat_map(|_| parts[random.below(12) as usize]).copied().collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, ..Default::default() })]

    #[test]
    fn every_key_is_counted_once_and_the_report_survives_saving(
        seed: u64,
        rule in prop::sample::select(&["tenant:<id>", "<id>", "*-<id>}", "a<id>7"][..]),
    ) {
        let options = Options { tenant_rules: vec![rule.parse().unwrap()], ..Options::default() };
        let (mut scanner, mut random) = (Scanner::new(options), Seeded(seed));
        scanner.begin_node("node", 0);
        for _ in 0..8000 {
            let expires_at_ms = (random.below(2) == 0).then(|| random.below(u64::MAX) as i64 >> random.below(64));
            scanner.add(&Key { name: random_name(&mut random), cost: Cost::exact(64), expires_at_ms, ..Key::default() });
        }
        scanner.end_node(SERVER, false);
        let saved = serde_json::to_string(&scanner.finish()).unwrap();
        let report = Report::from_json(saved.as_bytes()).unwrap();
        prop_assert_eq!(&serde_json::to_string(&report).unwrap(), &saved);
        prop_assert_eq!(report.patterns.iter().map(|group| group.tally.keys).sum::<u64>(), 8000);
        let of_tenants: u64 = report.tenants.iter().map(|group| group.tally.keys).sum();
        prop_assert_eq!(of_tenants + report.without_tenant.keys, 8000);
    }
}

#[test]
fn slots_are_those_of_a_cluster() {
    let (cluster, mut random) = (Cluster::start(Flavor::Redis8, 1, &[]), Seeded(1));
    let names: Vec<_> = (0..2000).map(|_| random_name(&mut random)).collect();
    let slots = cluster.nodes[0]
        .client()
        .pipeline(names.iter().map(|name| vec![&b"CLUSTER"[..], b"KEYSLOT", name]));
    assert!(names.iter().zip(slots).all(|(name, slot)| i64::from(slot_of(name)) == slot.int()));
}

#[test]
fn whatever_a_changed_file_yields_can_be_reported() {
    let server = Server::start_with(
        Flavor::Redis8,
        &["--rdbchecksum", "no", "--maxmemory-policy", "allkeys-lru"],
    );
    load(
        &mut server.client(),
        every_type(Flavor::Redis8)
            .into_iter()
            .filter(|words| words.concat().len() < 2500 && !words[1].contains("3000x")),
    );
    server.client().ok("SAVE");
    let (whole, mut random) = (std::fs::read(server.dir().join("dump.rdb")).unwrap(), Seeded(1));
    let (mut scanner, mut key, mut keys) = (Scanner::new(Options::default()), Key::default(), 0);
    scanner.begin_node("node", 0);
    for _ in 0..400 {
        let mut bytes = whole.clone();
        bytes[9 + random.below(whole.len() as u64 - 9) as usize] = random.below(256) as u8;
        let Ok(mut reader) = Reader::new(&bytes[..]) else { continue };
        while reader.read_key(&mut key).unwrap_or(false) {
            scanner.add(&key);
            keys += 1;
        }
    }
    scanner.end_node(SERVER, false);
    assert!(keys > 10_000 && scanner.finish().total.keys == keys);
}
