//! Which arguments of a request name keys.
//!
//! Isolation rests on these agreeing with the server's own parsing, also for odd input such as a
//! consumer called `STREAMS` or a repeated `STORE`. So the movable forms walk their options as the
//! server does, where the reported key specifications only search for a keyword.

use std::fmt;

use cotenant_resp::{Request, parse_int};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    None,
    /// A negative `last` counts from the end.
    Range {
        first: u8,
        last: i8,
        step: u8,
    },
    /// As many as argument `count_at` says, right after it. A `destination` is argument 1.
    Counted {
        destination: bool,
        count_at: u8,
        step: u8,
    },
    /// The first half of what follows STREAMS.
    Streams,
    /// Argument 1, STORE, and the patterns of BY and GET.
    Sort,
    /// Argument 1, and STORE or STOREDIST among the options from `options_at`.
    GeoRadius {
        options_at: u8,
    },
}

impl Keys {
    pub const FIRST: Self = Self::Range { first: 1, last: 1, step: 1 };

    /// Calls `visit` with the index of each argument that takes the prefix, in rising order.
    pub fn for_each(self, request: Request, mut visit: impl FnMut(usize)) {
        let count = request.len();
        let mut range = |first: usize, end: usize, step: u8| {
            (first..end.min(count)).step_by(step.into()).for_each(&mut visit);
        };
        match self {
            Self::None => {}
            Self::Range { first, last: last @ 0.., step } => {
                range(first.into(), last as usize + 1, step);
            }
            Self::Range { first, last, step } => {
                range(first.into(), (count + 1).saturating_add_signed(last.into()), step);
            }
            Self::Counted { destination, count_at, step } => {
                range(1, 1 + usize::from(destination), 1);
                // A count that is not a number makes the server refuse the whole command.
                let keys = request.get(count_at.into()).and_then(parse_int).unwrap_or(0);
                let (first, keys) = (usize::from(count_at) + 1, keys.clamp(0, count as i64));
                range(first, first + keys as usize * usize::from(step), step);
            }
            Self::Streams => {
                let first = StreamOptions::of(request).first_key;
                range(first, first + (count - first) / 2, 1);
            }
            Self::Sort => sort(request, visit),
            Self::GeoRadius { options_at } => geo_radius(request, options_at.into(), visit),
        }
    }

    /// Whether a blocking command may really block with these arguments.
    pub fn may_block(self, request: Request) -> bool {
        self != Self::Streams || StreamOptions::of(request).blocks
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let words: Vec<&str> = text.split(' ').collect();
        match words[..] {
            ["none"] => Some(Self::None),
            ["range", first, last, step] => Some(Self::Range {
                first: first.parse().ok()?,
                last: last.parse().ok()?,
                step: step.parse().ok()?,
            }),
            [kind @ ("counted" | "stored"), count_at, step] => Some(Self::Counted {
                destination: kind == "stored",
                count_at: count_at.parse().ok()?,
                step: step.parse().ok()?,
            }),
            _ => None,
        }
    }
}

impl fmt::Display for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::Range { first, last, step } => write!(f, "range {first} {last} {step}"),
            Self::Counted { destination, count_at, step } => {
                write!(f, "{} {count_at} {step}", if *destination { "stored" } else { "counted" })
            }
            Self::Streams => f.write_str("streams"),
            Self::Sort => f.write_str("sort"),
            Self::GeoRadius { options_at } => write!(f, "georadius {options_at}"),
        }
    }
}

/// Whether an argument is this keyword to the server, which compares only up to a NUL byte.
pub(crate) fn is_keyword(request: Request, index: usize, keyword: &str) -> bool {
    let text = request.get(index).and_then(|arg| arg.split(|byte| *byte == 0).next());
    text.is_some_and(|text| text.eq_ignore_ascii_case(keyword.as_bytes()))
}

struct StreamOptions {
    first_key: usize,
    blocks: bool,
}

impl StreamOptions {
    fn of(request: Request) -> Self {
        let (mut at, mut blocks) = (1, false);
        while at < request.len() {
            let is = |keyword| is_keyword(request, at, keyword);
            if is("streams") {
                return Self { first_key: at + 1, blocks };
            }
            blocks |= is("block");
            // The other options take at most a number, which cannot be mistaken for a keyword.
            at += if is("group") { 3 } else { 1 };
        }
        Self { first_key: request.len(), blocks }
    }
}

fn sort(request: Request, mut visit: impl FnMut(usize)) {
    visit(1);
    let mut at = 2;
    while at + 1 < request.len() {
        let is = |keyword| is_keyword(request, at, keyword);
        if is("store") {
            visit(at + 1);
        } else if is("by") || is("get") {
            // Without a star before any NUL, such as `#` or `nosort`, a pattern reads no key.
            if request.arg(at + 1).iter().find(|byte| matches!(byte, b'*' | 0)) == Some(&b'*') {
                visit(at + 1);
            }
        } else {
            at += 1;
            continue;
        }
        at += 2;
    }
}

fn geo_radius(request: Request, mut at: usize, mut visit: impl FnMut(usize)) {
    visit(1);
    while at + 1 < request.len() {
        if is_keyword(request, at, "store") || is_keyword(request, at, "storedist") {
            at += 1;
            visit(at);
        }
        at += 1;
    }
}
