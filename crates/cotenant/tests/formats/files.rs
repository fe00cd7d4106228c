//! Saved reports, and what is stored in Kafka.

use std::fs;

use crate::fixture;
use crate::site::{cotenant, printed};

#[test]
fn a_saved_report_serves_as_a_baseline_and_a_later_one_is_refused() {
    let (dir, saved) =
        (tempfile::TempDir::new().unwrap(), fs::read_to_string(fixture("report.json")).unwrap());
    let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
    let report = cotenant_insight::report::Report::from_json(saved.as_bytes()).unwrap();
    let (old, new) = (json(&saved), serde_json::to_value(&report).unwrap());
    assert!(old["keys"].as_u64() > Some(200));
    for field in ["keys", "bytes", "tenants"] {
        assert_eq!(old[field], new[field], "{field}");
    }

    let diff = |report: &serde_json::Value| {
        fs::write(dir.path().join("old.json"), report.to_string()).unwrap();
        cotenant("diff old.json").arg(fixture("pool.rdb")).current_dir(dir.path()).output().unwrap()
    };
    assert!(printed(diff(&old)).contains("all keys"));
    let mut later = old;
    later["format_version"] = 2.into();
    assert!(String::from_utf8_lossy(&diff(&later).stderr).contains("format version 2"));
}

#[cfg(not(feature = "kafka"))]
pub fn write_kafka(folder: &std::path::Path) {
    for name in ["checkpoints.txt", "envelope.bin"] {
        fs::copy(fixture(name), folder.join(name)).unwrap();
    }
}

#[cfg(feature = "kafka")]
pub use kafka::write as write_kafka;

#[cfg(feature = "kafka")]
mod kafka {
    use std::path::Path;

    use cotenant_kafka::checkpoint::{BadNote, Checkpoint, Cursor, Hold, Note, Spilled};
    use cotenant_kafka::record::{Content, Envelope, Header, Records};

    use super::*;

    /// Between them they have every field.
    fn notes() -> [Note; 2] {
        let tenant = "acme".parse().ok();
        let spilled = Cursor {
            tenant: tenant.clone(),
            from: 120,
            to: 8990,
            count: 310,
            oldest_ms: 1_798_858_800_000,
            hold: Some(Hold::CatchingUp),
            spill: Some(Spilled { through: 500, resume: 600, at: 3..9 }),
            lost: Some(100..120),
        };
        let cursors = vec![spilled, Cursor { from: 1, to: 2, ..Cursor::default() }];
        let whole = Checkpoint { by: "header:tenant".into(), only: tenant, head: 9000, cursors };
        [Note::Whole(whole), Note::Stored { topic: "state".into(), offset: 7 }]
    }

    fn envelope() -> Envelope {
        let (mut records, headers) = (Records::default(), &[Header::new("tenant", "acme")]);
        records
            .push_new(1_798_858_800_000, Content { key: Some(b"k"), value: Some(b"v"), headers });
        records.push_new(1_798_858_800_001, Content::default());
        Envelope { tenant: "acme".parse().ok(), records }
    }

    pub fn write(folder: &Path) {
        fs::write(
            folder.join("checkpoints.txt"),
            notes().map(|note| note.encode() + "\n").concat(),
        )
        .unwrap();
        fs::write(folder.join("envelope.bin"), envelope().encode()).unwrap();
    }

    #[test]
    fn checkpoints_and_spilled_records_open_and_later_ones_are_refused() {
        let text = fs::read_to_string(fixture("checkpoints.txt")).unwrap();
        assert!(text.lines().map(Note::decode).eq(notes().map(|note| Ok(Some(note)))));
        assert_eq!(Note::decode(&text.replace("cotenant/1", "cotenant/2")), Err(BadNote::Newer));

        let mut bytes = fs::read(fixture("envelope.bin")).unwrap();
        assert_eq!(Envelope::decode(&bytes), Ok(envelope()));
        bytes[3] = 2;
        assert!(Envelope::decode(&bytes).unwrap_err().to_string().contains("format version"));
    }
}
