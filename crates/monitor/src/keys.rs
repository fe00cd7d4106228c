//! Tenants' keys, as text that is safe to show and as bytes that a job can be given.

use std::fmt::Write;

use cotenant_tenancy::TenantId;
use serde::{Deserialize, Serialize};

/// A longer name is cut.
const NAME_BYTES: usize = 512;

/// One line that reads as it is stored. Bytes that are not UTF-8, and those of characters that are
/// invisible or reorder text, are written as `\xNN`, and a backslash is doubled.
pub fn shown(bytes: &[u8]) -> String {
    let is_hidden = |c: char| {
        c.is_control()
            || matches!(c, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{feff}')
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
    };
    let escape = |text: &mut String, bytes: &[u8]| {
        bytes.iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
    };
    let mut text = String::new();
    for chunk in bytes[..bytes.len().min(NAME_BYTES)].utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '\\' => text.push_str("\\\\"),
                _ if is_hidden(c) => escape(&mut text, c.encode_utf8(&mut [0; 4]).as_bytes()),
                _ => text.push(c),
            }
        }
        escape(&mut text, chunk.invalid());
    }
    if bytes.len() > NAME_BYTES { text + "…" } else { text }
}

/// A key as its tenant names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub tenant: TenantId,
    pub db: u8,
    pub key: String,
    /// The exact name. `None` if `key` is cut.
    pub key_hex: Option<String>,
}

impl Key {
    pub fn new(tenant: &TenantId, db: u8, name: &[u8]) -> Self {
        let key_hex = (name.len() <= NAME_BYTES).then(|| hex::encode(name));
        Self { tenant: tenant.clone(), db, key: shown(name), key_hex }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HotKey {
    #[serde(flatten)]
    pub name: Key,
    pub requests_per_second: f64,
    pub bytes_per_second: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BigKey {
    #[serde(flatten)]
    pub name: Key,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub elements: Option<u64>,
    pub bytes: u64,
    pub seen_ms: u64,
}

impl HotKey {
    /// A thousand bytes count as one more request.
    fn weight(&self) -> f64 {
        self.requests_per_second + self.bytes_per_second / 1000.0
    }
}

impl From<cotenant_gateway::HotKey> for HotKey {
    fn from(key: cotenant_gateway::HotKey) -> Self {
        Self {
            name: Key::new(&key.tenant, key.db, &key.key),
            requests_per_second: key.requests_per_second,
            bytes_per_second: key.bytes_per_second,
        }
    }
}

impl From<cotenant_gateway::BigKey> for BigKey {
    fn from(key: cotenant_gateway::BigKey) -> Self {
        Self {
            name: Key::new(&key.tenant, key.db, &key.key),
            kind: Some(key.kind),
            elements: key.elements,
            bytes: key.bytes,
            seen_ms: crate::unix_ms(key.measured_at),
        }
    }
}

/// The sum over gateways, the hottest by requests and bytes first.
pub fn merge_hot(all: impl IntoIterator<Item = HotKey>, most: usize) -> Vec<HotKey> {
    let mut keys = Vec::from_iter(all);
    keys.sort_by(|a, b| a.name.cmp(&b.name));
    keys.dedup_by(|more, kept| {
        let is_same = more.name == kept.name;
        if is_same {
            kept.requests_per_second += more.requests_per_second;
            kept.bytes_per_second += more.bytes_per_second;
        }
        is_same
    });
    keys.sort_by(|a, b| b.weight().total_cmp(&a.weight()));
    keys.truncate(most);
    keys
}

/// The latest that is known of each, the largest first.
pub fn merge_big(all: impl IntoIterator<Item = BigKey>, most: usize) -> Vec<BigKey> {
    let mut all = Vec::from_iter(all);
    all.sort_by(|a, b| (&a.name, b.seen_ms).cmp(&(&b.name, a.seen_ms)));
    all.dedup_by(|older, kept| {
        let is_same = older.name == kept.name;
        if is_same {
            kept.kind = kept.kind.take().or(older.kind.take());
            kept.elements = kept.elements.or(older.elements);
        }
        is_same
    });
    all.sort_by_key(|key| std::cmp::Reverse(key.bytes));
    all.truncate(most);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn different_names_read_differently_and_hide_nothing() {
        assert_eq!(shown("café <b>".as_bytes()), "café <b>");
        assert_eq!([shown(b"\xff"), shown(br"\xff")], [r"\xff", r"\\xff"]);
        assert_eq!(shown("\x1b[2J\n\u{202e}".as_bytes()), r"\x1b[2J\x0a\xe2\x80\xae");
        let long = Key::new(&"acme".parse().unwrap(), 0, &[b'k'; 600]);
        assert!(long.key.ends_with("k…") && long.key_hex.is_none());
    }

    #[test]
    fn rates_add_up_and_the_latest_size_stands() {
        let name = |name: &str| Key::new(&"acme".parse().unwrap(), 0, name.as_bytes());
        let hot = |key, requests_per_second| HotKey {
            name: name(key),
            requests_per_second,
            bytes_per_second: 0.0,
        };
        assert_eq!(merge_hot([hot("a", 3.0), hot("b", 4.0), hot("a", 2.0)], 1), [hot("a", 5.0)]);
        let big = |bytes, seen_ms, elements| BigKey {
            name: name("a"),
            kind: None,
            elements,
            bytes,
            seen_ms,
        };
        assert_eq!(merge_big([big(9, 1, Some(3)), big(5, 2, None)], 9), [big(5, 2, Some(3))]);
    }
}
