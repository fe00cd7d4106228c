//! The glob patterns of KEYS and PSUBSCRIBE, with the quirks of Redis.

use cotenant_tenancy::Prefix;

/// A pattern that needs far more backtracking than any real one does not match, so that the time
/// taken stays in proportion to the input.
pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    if text.is_empty() {
        return pattern.is_empty();
    }
    let (mut pattern, mut text) = (pattern, text);
    // Only the latest star ever needs to take more of the text.
    let mut after_star: Option<(&[u8], &[u8])> = None;
    let mut steps_left = 65_536 + 16 * (pattern.len() + text.len());
    while let [byte, rest @ ..] = text {
        // A class is searched from its start each time.
        let cost = if pattern.starts_with(b"[") { 1 + class_length(pattern) / 16 } else { 1 };
        let Some(left) = steps_left.checked_sub(cost) else { return false };
        steps_left = left;
        if let [b'*', tail @ ..] = pattern {
            pattern = tail;
            after_star = Some((tail, text));
        } else if let Some(tail) = match_byte(pattern, *byte) {
            (pattern, text) = (tail, rest);
        } else if let Some((tail, [_, shorter @ ..])) = after_star {
            (pattern, text) = (tail, shorter);
            after_star = Some((tail, shorter));
        } else {
            return false;
        }
    }
    pattern.iter().all(|byte| *byte == b'*')
}

pub fn matches_any(patterns: &[String], text: &[u8]) -> bool {
    patterns.iter().any(|pattern| pattern == "*" || matches(pattern.as_bytes(), text))
}

fn class_length(pattern: &[u8]) -> usize {
    pattern.len() - search_class(&pattern[1..], 0).1.len()
}

/// The rest of the pattern, if its first element matches the byte.
fn match_byte(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (matched, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (found, rest) = search_class(class, byte);
            (!found, rest)
        }
        [b'[', class @ ..] => search_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    matched.then_some(rest)
}

fn search_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut found = false;
    loop {
        let (low, high, rest) = match class {
            [] => return (found, class),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [b']', rest @ ..] => return (found, rest),
            [low, b'-', high, rest @ ..] => (low, high, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        // Redis compares C chars, which are signed on x86.
        let (low, high) = (*low as i8, *high as i8);
        found |= (low.min(high)..=low.max(high)).contains(&(byte as i8));
        class = rest;
    }
}

/// A tenant's pattern, split into what the server can match and what is left to check here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scoped {
    /// Matches nothing outside the tenant's prefix.
    pub stored: Vec<u8>,
    /// To check against the tenant's form of each name that the server matched.
    pub residual: Option<Vec<u8>>,
}

impl Scoped {
    pub fn new(pattern: &[u8], prefix: &Prefix) -> Self {
        let under = |rest: &[u8]| [prefix.stored(), rest].concat();
        // Stars alone match the empty key only as the single star that Redis treats specially.
        let only_stars = pattern.len() > 1 && pattern.iter().all(|byte| *byte == b'*');
        match pattern.strip_prefix(prefix.visible()) {
            Some(rest) if !only_stars => Self { stored: under(rest), residual: None },
            _ => Self { stored: under(b"*"), residual: Some(pattern.to_vec()) },
        }
    }

    /// The tenant's form of a name that the server matched, if the pattern really matches it.
    pub fn show(&self, prefix: &Prefix, stored: &[u8]) -> Option<Vec<u8>> {
        let name = prefix.show(stored)?;
        self.residual.as_ref().is_none_or(|pattern| matches(pattern, &name)).then_some(name)
    }
}
