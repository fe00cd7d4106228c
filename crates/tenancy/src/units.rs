//! Sizes and durations as people write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{self, Deserialize, Deserializer, Visitor};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnitError {
    #[error("not a size: write bytes, or a number and a unit such as \"512mb\" or \"1.5gb\"")]
    Size,
    #[error("a comma could be a decimal or a thousands mark: write \"1.5gb\" or \"1500mb\"")]
    Comma,
    #[error("not a duration: write a number and a unit, such as \"500ms\", \"30s\" or \"2h\"")]
    Duration,
}

/// A size in Redis's units, in any letter case: `mb` and `mib` are 2^20, `m` is 10^6.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

impl ByteSize {
    pub const fn mb(count: u64) -> Self {
        Self(count << 20)
    }

    pub fn as_usize(self) -> usize {
        usize::try_from(self.0).unwrap_or(usize::MAX)
    }
}

impl FromStr for ByteSize {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        if text.contains(',') {
            return Err(UnitError::Comma);
        }
        let text = text.trim().to_ascii_lowercase().replace('_', "");
        let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, unit) = text.split_at(digits);
        let unit: u64 = match unit.trim_start().as_bytes() {
            b"" | b"b" | b"bytes" => 1,
            [scale, base @ ..] => {
                let power = b"kmgt".iter().position(|s| s == scale).ok_or(UnitError::Size)?;
                let base: u64 = match base {
                    b"" => 1000,
                    b"b" | b"i" | b"ib" => 1024,
                    _ => return Err(UnitError::Size),
                };
                base.pow(power as u32 + 1)
            }
        };
        let bytes = match number.parse::<u64>() {
            Ok(whole) => whole.checked_mul(unit),
            Err(_) if unit == 1 => None,
            Err(_) => (number.parse::<f64>().ok())
                .map(|fraction| fraction * unit as f64)
                .filter(|bytes| *bytes < u64::MAX as f64)
                .map(|bytes| bytes as u64),
        };
        bytes.map(Self).ok_or(UnitError::Size)
    }
}

/// Exact, in the largest unit that divides the size.
impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(40, "tb"), (30, "gb"), (20, "mb"), (10, "kb")];
        match units.iter().find(|(shift, _)| self.0 != 0 && self.0.trailing_zeros() >= *shift) {
            Some((shift, unit)) => write!(f, "{}{unit}", self.0 >> shift),
            None => write!(f, "{}b", self.0),
        }
    }
}

impl<'de> Deserialize<'de> for ByteSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Parsed(std::marker::PhantomData, "a size such as \"512mb\""))
    }
}

/// A duration with its unit, in any letter case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeSpan(pub Duration);

impl FromStr for TimeSpan {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        // Lower case also keeps "5M" from meaning five months.
        let span = humantime::parse_duration(&text.trim().to_ascii_lowercase());
        // A century is far above real use, and can still be added to an `Instant`.
        let sane = |span: &Duration| span.as_secs() < 100 * 366 * 86_400;
        span.ok().filter(sane).map(Self).ok_or(UnitError::Duration)
    }
}

impl fmt::Display for TimeSpan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl<'de> Deserialize<'de> for TimeSpan {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Parsed(std::marker::PhantomData, "a duration such as \"30s\""))
    }
}

/// Reads a string or a bare number through `FromStr`.
struct Parsed<T>(std::marker::PhantomData<T>, &'static str);

impl<T: FromStr<Err = UnitError>> Visitor<'_> for Parsed<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.1)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_use_the_units_of_redis() {
        let cases = [
            ("1024", 1024),
            ("1k", 1000),
            ("1kb", 1024),
            ("512 MB", 512 << 20),
            ("512MiB", 512 << 20),
            ("512Mi", 512 << 20),
            ("2m", 2_000_000),
            ("1.5Gb", 3 << 29),
            ("1_000 b", 1000),
        ];
        for (text, bytes) in cases {
            assert_eq!(text.parse(), Ok(ByteSize(bytes)), "{text}");
            assert_eq!(ByteSize(bytes).to_string().parse(), Ok(ByteSize(bytes)));
        }
    }

    #[test]
    fn unclear_sizes_are_refused() {
        for text in ["", "mb", "-1", "1.5", "1e3", "5 megs", "1.2.3gb", "99999999999tb"] {
            assert_eq!(text.parse::<ByteSize>(), Err(UnitError::Size), "{text}");
        }
        assert_eq!("1,024mb".parse::<ByteSize>(), Err(UnitError::Comma));
    }

    #[test]
    fn durations_need_a_unit() {
        assert_eq!("5M".parse(), Ok(TimeSpan(Duration::from_secs(300))));
        assert_eq!("1s 500MS".parse(), Ok(TimeSpan(Duration::from_millis(1500))));
        assert_eq!("30".parse::<TimeSpan>(), Err(UnitError::Duration));
    }
}
