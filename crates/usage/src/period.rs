//! Hours and periods, in UTC.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};
use serde::Deserialize;

pub(crate) const HOUR_SECONDS: u64 = 3600;

pub fn unix_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// Counted from 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hour(pub u32);

impl Hour {
    pub fn at(unix_seconds: u64) -> Self {
        Self((unix_seconds / HOUR_SECONDS).try_into().unwrap_or(u32::MAX))
    }

    pub fn start(self) -> u64 {
        u64::from(self.0) * HOUR_SECONDS
    }

    fn timestamp(self) -> Timestamp {
        Timestamp::from_second(self.start() as i64).unwrap_or(Timestamp::MAX)
    }

    /// The first hour of the day or month that it is in.
    pub(crate) fn first_of(self, grain: Grain) -> Self {
        let day = self.0 - self.0 % 24;
        match grain {
            Grain::Total => Self(0),
            Grain::Hour => self,
            Grain::Day => Self(day),
            Grain::Month => {
                Self(day - 24 * (Offset::UTC.to_datetime(self.timestamp()).day() as u32 - 1))
            }
        }
    }
}

impl fmt::Display for Hour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timestamp().fmt(f)
    }
}

/// The stretch of time that one line of a bill covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grain {
    #[default]
    Total,
    Month,
    Day,
    Hour,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidTime {
    #[error(
        "`{0}` is not a time: write 2027-01, 2027-01-31, 2027-01-31T09:00 (all UTC), \
         2027-01-31T09:00+01:00, or how long ago, such as 24h or 7d"
    )]
    Form(&'static str),
    #[error("`month` takes a year and a month such as 2027-01, and neither `from` nor `to`")]
    Month,
    #[error("the period ends before it starts; without `from` it starts with the current month")]
    Backwards,
}

/// Whole hours. `to` is the first that is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub from: Hour,
    pub to: Hour,
}

impl Period {
    /// Widened to whole hours. By default it is the current month up to now.
    pub fn parse(
        [month, from, to]: [Option<&str>; 3],
        now_seconds: u64,
    ) -> Result<Self, InvalidTime> {
        let (start, end) = match (month, from, to) {
            (Some(month), None, None) => {
                let first = first_day(month).ok_or(InvalidTime::Month)?;
                let next = first.checked_add(1.month()).map_err(|_| InvalidTime::Month)?;
                (in_utc(first.into()).zip(in_utc(next.into()))).ok_or(InvalidTime::Month)?
            }
            (Some(_), ..) => return Err(InvalidTime::Month),
            (None, from, to) => {
                let read = |text: Option<&str>, name, default| match text {
                    Some(text) => moment(text, now_seconds).ok_or(InvalidTime::Form(name)),
                    None => Ok(default),
                };
                let this_month = Hour::at(now_seconds).first_of(Grain::Month).start();
                (read(from, "from", this_month)?, read(to, "to", now_seconds + 1)?)
            }
        };
        if end <= start {
            return Err(InvalidTime::Backwards);
        }
        Ok(Self { from: Hour::at(start), to: Hour::at(end + HOUR_SECONDS - 1) })
    }

    /// The part of it that is in the same day, month or hour as `first`, which starts one.
    pub(crate) fn part(self, first: Hour, grain: Grain) -> Self {
        let end = match grain {
            Grain::Total => self.to,
            Grain::Hour => Hour(first.0 + 1),
            Grain::Day => Hour(first.0 + 24),
            Grain::Month => Hour(first.0 + 31 * 24).first_of(grain),
        };
        Self { from: first.max(self.from), to: end.min(self.to) }
    }
}

fn first_day(month: &str) -> Option<Date> {
    format!("{}-01", month.trim()).parse().ok().filter(|_| month.trim().len() == "2027-01".len())
}

fn in_utc(time: DateTime) -> Option<u64> {
    Some(Offset::UTC.to_timestamp(time).ok()?.as_second().max(0) as u64)
}

fn moment(text: &str, now_seconds: u64) -> Option<u64> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("now") {
        Some(now_seconds + 1)
    } else if let Some(first) = first_day(text) {
        in_utc(first.into())
    } else if let Ok(exact) = text.parse::<Timestamp>() {
        Some(exact.as_second().max(0) as u64)
    } else if let Ok(time) = text.parse::<DateTime>() {
        // A zone's name would be ignored.
        in_utc(time).filter(|_| !text.contains('['))
    } else {
        let ago = text.parse::<cotenant_tenancy::TimeSpan>().ok()?;
        Some(now_seconds.saturating_sub(ago.0.as_secs()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2027-01-15T08:30:00Z.
    const NOW: u64 = 1_800_001_800;

    fn shown(month: &str, from: &str, to: &str) -> Result<String, InvalidTime> {
        let given = [month, from, to].map(|text| Some(text).filter(|text| !text.is_empty()));
        let period = Period::parse(given, NOW)?;
        Ok(format!("{} {}", period.from, period.to).replace(":00:00Z", ""))
    }

    #[test]
    fn periods_are_whole_hours_in_utc() {
        for (month, from, to, expected) in [
            ("", "", "", "2027-01-01T00 2027-01-15T09"),
            ("2024-02", "", "", "2024-02-01T00 2024-03-01T00"),
            ("", "2026-12", "2027-01-02", "2026-12-01T00 2027-01-02T00"),
            ("", "2H", "now", "2027-01-15T06 2027-01-15T09"),
            ("", "2027-01-03 09:00", "2027-01-04T00:00+05:30", "2027-01-03T09 2027-01-03T19"),
            ("", "1900-01-01", "9999-01-01", "1970-01-01T00 9999-01-01T00"),
        ] {
            assert_eq!(shown(month, from, to).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn unclear_periods_are_refused() {
        for from in ["01/02/2027", "2027-02-30", "7", "2027-01-01T00:00[Asia/Tokyo]"] {
            assert_eq!(shown("", from, ""), Err(InvalidTime::Form("from")), "{from}");
        }
        assert_eq!(shown("", "", "2026-01"), Err(InvalidTime::Backwards));
        assert_eq!(shown("2027-13", "", ""), Err(InvalidTime::Month));
        assert_eq!(shown("2027-01", "1h", ""), Err(InvalidTime::Month));
    }

    #[test]
    fn months_of_every_length_end_where_the_next_begins() {
        let year = Period::parse([None, Some("2024-01"), Some("2025-01")], NOW).unwrap();
        let (mut first, mut days) = (year.from, Vec::new());
        while first < year.to {
            let month = year.part(first, Grain::Month);
            days.push((month.to.0 - month.from.0) / 24);
            first = month.to;
        }
        assert_eq!(days, [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]);
    }
}
