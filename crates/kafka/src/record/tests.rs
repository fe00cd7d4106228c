//! Round trips, and parsers fed with damaged input.

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::wire::{Slices, Stamp, encode, seal};
use super::*;
use crate::checkpoint::{Checkpoint, Cursor, Note};
use crate::engine::{Chunk, Engine, Limits, Policy};
use crate::{Lag, NoTenant, TenantSource};

fn records() -> impl Strategy<Value = Records> {
    let field = || option::of(vec(any::<u8>(), 0..150));
    let headers = vec((vec(any::<u8>(), 0..2), field()), 0..4);
    vec((any::<i64>(), field(), field(), headers), 1..12).prop_map(|parts| {
        let mut records = Records::default();
        for ((timestamp_ms, key, value, headers), offset) in parts.iter().zip(0..) {
            let headers: Vec<_> = headers
                .iter()
                .map(|(name, value)| Header { name, value: value.as_deref() })
                .collect();
            let like = Record { partition: 3, offset, timestamp_ms: *timestamp_ms, body: &[] };
            records.push_like(
                like,
                Content { key: key.as_deref(), value: value.as_deref(), headers: &headers },
            );
            let pushed = records.iter().last().unwrap();
            assert_eq!((pushed.key(), pushed.value()), (key.as_deref(), value.as_deref()));
            assert_eq!(pushed.headers().collect::<Vec<_>>(), headers);
        }
        records
    })
}

type Edits = Vec<(usize, u8)>;

fn edits() -> impl Strategy<Value = Edits> {
    vec((0..100_000usize, any::<u8>()), 1..5)
}

fn damaged(bytes: &[u8], edits: &Edits) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for &(at, byte) in edits {
        let length = bytes.len();
        match byte {
            0 => bytes.truncate(1 + at % length),
            _ => bytes[at % length] = byte,
        }
    }
    bytes
}

fn batch(records: &Records, codec: usize) -> Vec<u8> {
    encode(records.iter(), records.size(), Stamp::default(), Compression::BY_NAME[codec].1).into()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(600) })]

    #[test]
    fn a_batch_reads_back_from_any_offset(records in records(), codec in 0..5usize, from in 0..12i64) {
        let whole = batch(&records, codec);
        let with_part_of_the_next = [&whole[..], &whole[..whole.len() / 2]].concat();
        let read = Slices::new(3, from, with_part_of_the_next.into(), vec![]).next();
        let expected: Records = records.iter().skip(from as usize).collect();
        prop_assert_eq!(read.map(|slice| slice.unwrap().records).unwrap_or_default(), expected);
    }

    #[test]
    fn a_damaged_batch_gives_sound_records_or_an_error(records in records(), codec in 0..5usize, edits in edits()) {
        let mut bytes = damaged(&batch(&records, codec), &edits);
        if bytes.len() > 21 {
            seal(&mut bytes);
        }
        for slice in Slices::new(3, 0, bytes.into(), vec![(0, 0)]).flatten() {
            prop_assert!(slice.records.iter().all(|r| r.is_well_formed() && r.offset >= slice.offsets.start));
        }
    }

    #[test]
    fn envelopes_and_chunks_read_back_or_are_refused(records in records(), edits in edits()) {
        let chunk = Chunk { tenant: "acme".parse().ok(), offsets: 0..20, records };
        let mut stored = Records::default();
        chunk.encode(&mut stored);
        let stored = stored.first().unwrap();
        prop_assert_eq!(Chunk::decode(stored), Ok(chunk));

        let bytes = damaged(stored.value().unwrap(), &edits);
        if let Ok(envelope) = Envelope::decode(&bytes) {
            prop_assert_eq!(envelope.encode(), bytes);
        }
    }

    #[test]
    fn a_damaged_checkpoint_is_refused_or_can_be_worked_from(numbers in any::<[i64; 7]>(), edits in edits()) {
        let [from, to, oldest_ms, through, resume, at, lost] = numbers;
        let spill = Some(crate::checkpoint::Spilled { through, resume, at: at..to });
        let (tenant, lost) = ("acme".parse().ok(), (lost % 2 == 0).then_some(lost..from));
        let cursor = Cursor { tenant, from, to, count: at as u64, oldest_ms, hold: None, spill, lost };
        let text = Note::Whole(Checkpoint { cursors: vec![cursor], ..Checkpoint::default() }).encode();
        for text in [damaged(text.as_bytes(), &edits), text.into_bytes()] {
            let Ok(Some(Note::Whole(checkpoint))) = Note::decode(&String::from_utf8_lossy(&text)) else { continue };
            let backlog = Lag::of(None, &checkpoint.cursors, None).backlog;
            let mut engine = Engine::new(TenantSource::Key, None, Limits::default(), Box::new(|_| Policy::default()));
            engine.assign([(0, checkpoint)].into(), std::time::Instant::now());
            engine.next_scan();
            engine.expire(0);
            prop_assert!(Lag::of(None, &engine.checkpoints()[&0].cursors, None).backlog <= backlog);
        }
    }

    #[test]
    fn a_json_pointer_finds_what_a_whole_parse_would(edits in edits()) {
        let value = damaged(br#"{"a":[1,{"b/c":"acme","d":-1.5e3}],"e":{"b/c":null},"f":"\n"}"#, &edits);
        let parsed = serde_json::from_slice::<serde_json::Value>(&value).ok();
        let expected = parsed.as_ref().and_then(|json| json.pointer("/a/1/b~1c")?.as_str());
        let found = tenant("json:/a/1/b~1c", Content { value: Some(&value), ..Content::default() });
        if parsed.is_some() {
            prop_assert_eq!(found.as_deref().ok(), expected.filter(|id| id.parse::<crate::TenantId>().is_ok()));
        }
    }
}

fn tenant(source: &str, content: Content<'_>) -> Result<String, NoTenant> {
    let (parsed, mut records) = (source.parse::<TenantSource>().unwrap(), Records::default());
    assert_eq!(parsed.to_string(), source);
    records.push_new(0, content);
    parsed.tenant_of(records.first().unwrap()).map(|id| String::from_utf8(id.into()).unwrap())
}

#[test]
fn a_record_that_names_two_tenants_or_none_belongs_to_nobody() {
    let headers =
        |headers: &[Header<'_>]| tenant("header:t", Content { headers, ..Content::default() });
    let (acme, other) = (Header::new("t", "acme"), Header::new("t", "other"));
    assert_eq!(headers(&[acme, acme]), Ok("acme".into()));
    assert_eq!(headers(&[acme, other]), Err(NoTenant::Ambiguous));
    assert_eq!(headers(&[Header::new("T", "acme")]), Err(NoTenant::Missing));
    assert_eq!(headers(&[Header::new("t", "../x")]), Err(NoTenant::Invalid));

    let key = |key: &str| {
        tenant("key-prefix:::", Content { key: Some(key.as_bytes()), ..Content::default() })
    };
    assert_eq!((key("acme::1::2"), key("acme")), (Ok("acme".into()), Err(NoTenant::Missing)));

    let deep = format!(r#"{{"x":{}{},"t":"a"}}"#, "[".repeat(100_000), "]".repeat(100_000));
    for (value, expected) in [
        (r#"{"t":"\u0061cme"}"#, Ok("acme")),
        (r#"{"\u0074": 42 }"#, Ok("42")),
        (&deep, Ok("a")),
        (r#"{"t":"acme","t":"other"}"#, Err(NoTenant::Ambiguous)),
        (r#"{"t":4.2}"#, Err(NoTenant::Invalid)),
        (r#"{"t":true}"#, Err(NoTenant::Invalid)),
        (r#"{"t":null}"#, Err(NoTenant::Missing)),
        (r#""t""#, Err(NoTenant::Missing)),
        (r#"{"t":"acme"} x"#, Err(NoTenant::NotJson)),
    ] {
        let content = Content { value: Some(value.as_bytes()), ..Content::default() };
        assert_eq!(tenant("json:/t", content), expected.map(String::from));
    }
}

#[test]
fn a_batch_that_inflates_without_bound_is_refused() {
    let mut records = Records::default();
    records.push_new(0, Content { value: Some(&vec![0; 65 << 20]), ..Content::default() });
    let zstd = batch(&records, Compression::Zstd as usize);
    let error = Slices::new(0, 0, zstd.into(), vec![]).next().unwrap().unwrap_err();
    assert!(error.0.contains("64 MiB"));
}
