use cotenant_insight::Check::*;
use cotenant_insight::Severity::*;
use cotenant_insight::forecast::DAY_MS;
use cotenant_insight::text::date;

use crate::clinic::{repeat, start};

#[test]
fn a_full_instance_and_a_large_tenant_go_when_given_room() {
    let (server, mut patient) = start(&["--maxmemory", "16mb"]);
    patient.options.max_instance_bytes = 8 << 20;
    repeat(&server, 100, |i| format!("SET tenant:t{i}:k v"));
    repeat(&server, 1200, |i| format!("SETRANGE tenant:whale:{i} 8000 x"));
    patient.is_cured_of(Headroom, Warning, "of the memory is free");
    patient.shows(InstanceSize, Warning, "over 8.0 MiB");
    patient.shows(LargeTenant, Warning, "belongs to tenant whale");
    repeat(&server, 1200, |i| format!("UNLINK tenant:whale:{i}"));
    patient.is_rid_of(LargeTenant);
    patient.is_rid_of(InstanceSize);
}

#[test]
fn an_instance_is_too_large_above_8_gib() {
    let (_server, patient) = start(&[]);
    let holding = |bytes: u64| {
        patient.supposing(InstanceSize, |node| {
            drop(node.info.0.insert("used_memory".into(), bytes.to_string()))
        })
    };
    assert_eq!((holding(8 << 30), holding((8 << 30) + 1).is_some()), (None, true));
}

#[test]
fn the_limit_is_not_raised_beyond_the_machine() {
    let (_server, patient) = start(&[]);
    for (check, machine_gib) in [(Headroom, 8), (Evictions, 8), (Headroom, 64), (Evictions, 64)] {
        let full = [
            ("used_memory", 6u64 << 30),
            ("maxmemory", 6 << 30),
            ("evicted_keys", 1),
            ("total_system_memory", machine_gib << 30),
        ];
        let finding = patient.supposing(check, |node| {
            node.info.0.extend(full.map(|(name, value)| (name.into(), value.to_string())))
        });
        assert_eq!(finding.unwrap().commands.is_empty(), machine_gib == 8, "{check}");
    }
}

#[test]
fn saved_reports_give_the_day_it_fills_and_the_fix_moves_that_past_six_months() {
    let (server, mut patient) = start(&["--maxmemory", "100mb"]);
    repeat(&server, 1280, |i| format!("SETRANGE k{i} 8000 x"));
    let mut earlier = patient.facts().report.unwrap();
    let now_ms = earlier.taken_at_ms;
    (earlier.taken_at_ms, earlier.total.bytes) = (now_ms - 10 * DAY_MS, 0);
    patient.options.history = vec![earlier];
    // 10 MiB in ten days, with a little under 90 MiB left.
    let finding = patient.shows(Forecast, Warning, "1.0 MiB a day");
    assert!(
        (85..=90).any(|days| finding.summary.contains(&date(now_ms + days * DAY_MS))),
        "{finding:?}"
    );
    patient.apply(&finding);
    patient.shows(Forecast, Notice, "the pool needs 32");
}

#[test]
fn faults_in_the_data_go_when_the_advice_is_followed() {
    let (server, patient) = start(&[]);
    repeat(&server, 6000, |i| format!("HSET cart f{i} v"));
    patient.shows(BigKeys, Warning, "Split it into 2 hashes");
    repeat(&server, 6000, |i| format!("HSET cart:{} f{i} v", i % 2));
    server.client().run("UNLINK cart");
    patient.is_rid_of(BigKeys);

    repeat(&server, 10_000, |i| format!("SET page:{i} v EXAT 4000000000"));
    repeat(&server, 500, |i| format!("SET page:1000{i} v"));
    patient.shows(ExpiryStorm, Warning, "mostly page:*");
    patient.shows(MissingTtl, Warning, "500 keys in page:*");
    repeat(&server, 10_000, |i| format!("EXPIRE page:{i} {}", 90_000 + i * 7 % 9000));
    repeat(&server, 500, |i| format!("EXPIRE page:1000{i} {}", 90_000 + i));
    patient.is_rid_of(ExpiryStorm);
    patient.is_rid_of(MissingTtl);
    server.client().ok("FLUSHALL");

    repeat(&server, 1000, |i| {
        format!("HSET doc f{i} {}", "x".repeat(if i % 100 == 0 { 9000 } else { 9 }))
    });
    patient.shows(UnevenMembers, Notice, "doc");
    repeat(&server, 10, |i| format!("HDEL doc f{}", 100 * i));
    patient.is_rid_of(UnevenMembers);

    repeat(&server, 200, |i| format!("SET {{all}}:{i} v"));
    patient.shows(HashTag, Notice, "{all}");
    repeat(&server, 200, |i| format!("RENAME {{all}}:{i} {{{i}}}:k"));
    patient.is_rid_of(HashTag);

    repeat(&server, 200, |i| format!("SETRANGE text:{i} 8000 x"));
    patient.shows(Compression, Notice, "text:*");
    repeat(&server, 200, |i| format!("SET text:{i} compressed"));
    patient.is_rid_of(Compression);
}

#[test]
fn cold_data_goes_when_it_is_moved_away() {
    let (server, patient) = start(&[]);
    let mut client = server.client();
    client.run("SETRANGE k 2000000 x");
    let dump = client.run("DUMP k");
    client.call(&[&b"RESTORE"[..], b"archive:1", b"0", dump.bytes(), b"IDLETIME", b"900000"]);
    patient.shows(ColdData, Notice, "archive:*");
    // Looking at it did not count as using it.
    patient.shows(ColdData, Notice, "archive:*");
    client.run("UNLINK archive:1");
    patient.is_rid_of(ColdData);
}
