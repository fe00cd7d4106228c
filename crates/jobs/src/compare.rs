//! Whether two servers hold the same for a key, however each has encoded it.

use cotenant_snapshot::contents::Contents;

use crate::values::{Item, Value, opened};

/// What expires this soon may be gone from one server and not yet from the other.
const SOON_MS: i64 = 5000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Same,
    Differs,
    /// They do not look the same, but a true copy need not.
    Unclear,
}

/// Expiry times may be `tolerance_ms` apart.
pub(crate) fn compare(source: &Item, target: &Item, now_ms: i64, tolerance_ms: u64) -> Verdict {
    let expire_alike = same_time(source.expires_at_ms, target.expires_at_ms, tolerance_ms);
    if source.value == target.value && (expire_alike || source.value == Value::Absent) {
        return Verdict::Same;
    }
    let is_soon = |at: Option<i64>| at.is_some_and(|at| at < now_ms + SOON_MS);
    match [source, target].map(|item| contents(&item.value)) {
        [Some(ours), Some(theirs)] if expire_alike && ours == theirs => Verdict::Same,
        _ if is_soon(source.expires_at_ms) || is_soon(target.expires_at_ms) => Verdict::Unclear,
        [Some(ours), _] if is_soon(ours.first_field_expiry_ms()) => Verdict::Unclear,
        [Some(_), Some(_)] => Verdict::Differs,
        _ if source.value == Value::Absent || target.value == Value::Absent => Verdict::Differs,
        _ => Verdict::Unclear,
    }
}

pub(crate) fn same_time(a: Option<i64>, b: Option<i64>, tolerance_ms: u64) -> bool {
    a.zip(b).map_or(a == b, |(a, b)| a.abs_diff(b) <= tolerance_ms)
}

fn contents(value: &Value) -> Option<Contents> {
    match value {
        Value::Absent | Value::Unread => None,
        Value::Text(text) => Some(Contents::String(text.clone())),
        Value::Dumped(payload) => opened(payload).ok()?.contents().ok()?,
    }
}

#[cfg(test)]
mod tests {
    use cotenant_snapshot::payload::Payload;

    use super::*;

    #[test]
    fn content_and_expiry_count_and_encoding_does_not() {
        let item = |value, expires_at_ms| Item { name: vec![], bytes: 0, expires_at_ms, value };
        let text = |text: &str| Value::Text(text.into());
        let seven = || Value::Dumped(Payload { body: &[0, 0xc0, 7], rdb_version: 9 }.seal());
        let verdict = |source, target| compare(&source, &target, 0, 10);
        assert_eq!(verdict(item(text("7"), Some(9000)), item(seven(), Some(9010))), Verdict::Same);
        assert_eq!(verdict(item(text("8"), None), item(seven(), None)), Verdict::Differs);
        assert_eq!(verdict(item(text("7"), Some(9000)), item(text("7"), None)), Verdict::Differs);
        assert_eq!(verdict(item(text("7"), None), item(Value::Absent, None)), Verdict::Differs);
        assert_eq!(verdict(item(text("7"), Some(1)), item(Value::Absent, None)), Verdict::Unclear);
    }
}
