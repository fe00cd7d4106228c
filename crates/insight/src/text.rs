//! Sizes, times and other people's names, as text for reports.

use std::fmt::Write;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A size such as `512 B` or `1.5 MiB`.
pub fn human_bytes(bytes: f64) -> String {
    let mut size = bytes;
    for unit in ["B", "KiB", "MiB", "GiB", "TiB"] {
        if size.abs() < 1024.0 {
            return format!("{size:.*} {unit}", usize::from(unit != "B"));
        }
        size /= 1024.0;
    }
    format!("{size:.1} PiB")
}

pub fn size(bytes: u64) -> String {
    human_bytes(bytes as f64)
}

/// A number such as `1,234,567`.
pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// Such as `1 key` or `2,000 keys`.
pub fn plural(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Zero when there is no whole.
pub fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

pub fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share < 0.1), 100.0 * share)
}

/// In UTC, to the second.
pub fn time(unix_ms: i64) -> String {
    const END_OF_9999_MS: i64 = 253_402_300_799_000;
    let since_epoch = Duration::from_millis(unix_ms.clamp(0, END_OF_9999_MS) as u64);
    humantime::format_rfc3339_seconds(UNIX_EPOCH + since_epoch).to_string()
}

pub fn date(unix_ms: i64) -> String {
    time(unix_ms)[..10].into()
}

pub(crate) fn unix_ms(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

/// Longer names are cut in reports.
pub(crate) const MAX_NAME_BYTES: usize = 512;

/// A key's name with `\xNN` for bytes that are not UTF-8. It may still hold control characters.
pub fn name(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes[..bytes.len().min(MAX_NAME_BYTES)].utf8_chunks() {
        let _ = write!(text, "{}{}", chunk.valid(), chunk.invalid().escape_ascii());
    }
    if bytes.len() > MAX_NAME_BYTES { text + "…" } else { text }
}

/// `word` as one argument of a POSIX shell command.
pub(crate) fn shell_word(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:/@+=,%".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}
