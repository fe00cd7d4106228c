//! Prometheus's text format, version 0.0.4, which every scraper and `promtool` read.

use std::fmt::{self, Write};

use cotenant_gateway::{LATENCY_BOUNDS, Totals};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub enum Number {
    Whole(u64),
    Real(f64),
}

impl Number {
    pub fn micros(count: u64) -> Self {
        Self::Real(count as f64 / 1e6)
    }
}

impl From<u64> for Number {
    fn from(count: u64) -> Self {
        Self::Whole(count)
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole(count) => count.fmt(f),
            Self::Real(number) => number.fmt(f),
        }
    }
}

/// Values are not escaped, so they must be ids or fixed words.
type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Default)]
pub struct Text {
    out: String,
    family: String,
}

impl Text {
    /// Starts the family that the next samples belong to. The end of its name gives its type.
    pub fn family(&mut self, name: &str, help: &str) -> &mut Self {
        let kind = match name {
            _ if name.ends_with("_total") => "counter",
            _ if name.ends_with("_duration_seconds") => "histogram",
            _ => "gauge",
        };
        self.family = format!("cotenant_{name}");
        let _ = writeln!(self.out, "# HELP {0} {help}.\n# TYPE {0} {kind}", self.family);
        self
    }

    pub fn sample(&mut self, labels: Labels, value: impl Into<Number>) {
        self.line("", labels, value.into());
    }

    pub fn latency(&mut self, labels: Labels, totals: &Totals) {
        let bounds = LATENCY_BOUNDS.iter().map(|bound| Number::micros(*bound).to_string());
        let mut count = 0;
        for (bound, more) in bounds.chain(["+Inf".into()]).zip(totals.latency) {
            count += more;
            self.line("_bucket", &[labels, &[("le", &bound)]].concat(), count.into());
        }
        self.line("_sum", labels, Number::micros(totals.latency_us));
        self.line("_count", labels, count.into());
    }

    fn line(&mut self, suffix: &str, labels: Labels, value: Number) {
        self.out.extend([&self.family, suffix]);
        for (index, (name, value)) in labels.iter().enumerate() {
            self.out.extend([if index == 0 { "{" } else { "," }, name, "=\"", value, "\""]);
        }
        let _ = writeln!(self.out, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }

    pub fn finish(self) -> String {
        self.out
    }
}
