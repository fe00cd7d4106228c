//! LZF, the compression of strings inside a snapshot.
//!
//! A token is a control byte below 32, followed by that many literal bytes and one more, or a
//! reference of two or three bytes to earlier output.

use crate::error::Checked;

pub const BAD_LENGTH: &str = "a compressed string does not have the length it declares";
const BAD_REFERENCE: &str = "a compressed string refers to data before its start";

/// No token expands by more: three bytes give at most 264.
pub const MAX_RATIO: u64 = 88;

enum Token {
    Literal,
    Reference { distance: usize },
}

/// The first token of `input`, its size and the size of its output. None if it is incomplete.
#[inline(always)]
fn token(input: &[u8]) -> Option<(Token, usize, usize)> {
    let control = usize::from(*input.first()?);
    if control < 32 {
        return (input.len() > control + 1).then_some((Token::Literal, control + 2, control + 1));
    }
    let long = usize::from(control >= 0xe0);
    let distance = ((control & 0x1f) << 8) + usize::from(*input.get(1 + long)?) + 1;
    let length = (control >> 5) + long * usize::from(input[1]) + 2;
    Some((Token::Reference { distance }, 2 + long, length))
}

/// Checks the whole tokens in `input` and adds their output's size to `produced`, without making
/// that output. Returns how much of `input` they take.
pub fn measure(input: &[u8], produced: &mut u64) -> Checked<usize> {
    let (mut rest, mut total) = (input, *produced);
    while let Some((token, size, length)) = token(rest) {
        if matches!(token, Token::Reference { distance } if distance as u64 > total) {
            return Err(BAD_REFERENCE);
        }
        total += length as u64;
        rest = &rest[size..];
    }
    *produced = total;
    Ok(input.len() - rest.len())
}

/// Expands the whole tokens in `input` that fit in `length` bytes into `out`, replacing what it
/// held. Returns how much of `input` they take.
pub fn expand(input: &[u8], length: usize, out: &mut Vec<u8>) -> Checked<usize> {
    // Short copies move a fixed block, which needs no call, and so may overshoot by this much.
    const BLOCK: usize = 32;
    out.resize(length + BLOCK, 0);
    let (mut rest, mut at) = (input, 0);
    while let Some((token, size, count)) = token(rest) {
        if at + count > length {
            break;
        }
        match token {
            Token::Literal if rest.len() > BLOCK => {
                out[at..at + BLOCK].copy_from_slice(&rest[1..=BLOCK]);
            }
            Token::Literal => out[at..at + count].copy_from_slice(&rest[1..size]),
            Token::Reference { distance } => {
                let from = at.checked_sub(distance).ok_or(BAD_REFERENCE)?;
                if count > distance {
                    (0..count).for_each(|i| out[at + i] = out[from + i]);
                } else if count <= 16 {
                    out.copy_within(from..from + 16, at);
                } else {
                    out.copy_within(from..from + count, at);
                }
            }
        }
        at += count;
        rest = &rest[size..];
    }
    out.truncate(at);
    Ok(input.len() - rest.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_reference_may_overlap_its_own_output() {
        let mut out = Vec::new();
        assert_eq!(expand(b"\x01ab\xe0\x01\x01", 12, &mut out), Ok(6));
        assert_eq!(out, b"abababababab");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn measuring_agrees_with_expanding(tail in prop::collection::vec(0..=64u8, 0..200)) {
            let input = [&[31; 33 * 9][..], &tail].concat();
            let (mut produced, mut out) = (0, Vec::new());
            let measured = measure(&input, &mut produced);
            prop_assert_eq!(measured, expand(&input, input.len() * MAX_RATIO as usize, &mut out));
            prop_assert!(measured.is_err() || produced == out.len() as u64);
        }
    }
}
