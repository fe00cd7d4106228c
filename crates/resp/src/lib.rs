//! RESP2 and RESP3, scanned in place and resumed where the input ran out.
//!
//! Nothing here recurses or copies a value, so neither depth nor size of the input matters.

mod commands;
mod encode;
mod frame;
mod inline;
mod reply;
mod request;

pub use commands::Commands;
pub use encode::{Encode, Protocol, command};
pub use frame::{Frame, Frames};
pub use inline::split as split_words;
pub use reply::{Lookups, MalformedReply, ReplyScanner, Scanned};
pub use request::{ProtocolError, Request, RequestBuf, RequestLimits, RequestParser};

/// An integer as Redis reads one: no plus sign, space or leading zero.
pub fn parse_int(text: &[u8]) -> Option<i64> {
    match text {
        b"0" => Some(0),
        [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => str::from_utf8(text).ok()?.parse().ok(),
        _ => None,
    }
}

/// What `length_line` found.
enum Length {
    /// The number, and the offset just past its line.
    Found(i64, usize),
    Incomplete,
    Invalid,
}

/// Reads the number that follows a type byte, starting at `at`.
#[inline(always)]
fn length_line(input: &[u8], at: usize) -> Length {
    // Nearly all lengths have one or two digits.
    if let Some(&[a, b, c, d]) = input.get(at..at + 4) {
        let (tens, ones) = (a.wrapping_sub(b'0'), b.wrapping_sub(b'0'));
        if [b, c] == *b"\r\n" && tens < 10 {
            return Length::Found(tens.into(), at + 3);
        }
        if [c, d] == *b"\r\n" && (1..10).contains(&tens) && ones < 10 {
            return Length::Found((tens * 10 + ones).into(), at + 4);
        }
    }
    any_length_line(input, at)
}

fn any_length_line(input: &[u8], at: usize) -> Length {
    const LONGEST: usize = "-9223372036854775808\r\n".len();
    let line = &input[at..input.len().min(at + LONGEST)];
    match line.iter().position(|byte| *byte == b'\n') {
        Some(end) => (line[..end].strip_suffix(b"\r").and_then(parse_int))
            .map_or(Length::Invalid, |number| Length::Found(number, at + end + 1)),
        None if line.len() < LONGEST => Length::Incomplete,
        None => Length::Invalid,
    }
}
