//! A key's name with the parts that look like ids replaced by `*`.
//!
//! Ids that look like words, such as user names, are found later, by their number.

use std::ops::Range;

const MAX_WORDS: usize = 12;
const MAX_WORD_BYTES: usize = 40;

const DIGIT: u8 = 1;
const HEX_LETTER: u8 = 2;
const OTHER_LETTER: u8 = 4;
const NOT_ASCII: u8 = 8;
const CONTROL: u8 = 16;

/// Zero for a separator.
static CLASSES: [u8; 256] = {
    let (mut classes, mut byte) = ([0; 256], 0);
    while byte < 256 {
        classes[byte] = match byte as u8 {
            b'0'..=b'9' => DIGIT,
            b'a'..=b'f' | b'A'..=b'F' => HEX_LETTER,
            b'g'..=b'z' | b'G'..=b'Z' | b'*' => OTHER_LETTER,
            ..b' ' | 0x7f => CONTROL,
            0x80.. => NOT_ASCII,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

#[inline]
pub fn is_separator(byte: &u8) -> bool {
    CLASSES[usize::from(*byte)] == 0
}

/// Writes the shape of `key` to `out`. The bytes at `tenant` are an id, whatever they look like.
#[inline]
pub fn write(key: &[u8], tenant: Option<Range<usize>>, out: &mut Vec<u8>) {
    out.clear();
    let tenant = tenant.unwrap_or(usize::MAX..usize::MAX);
    let (mut at, mut words) = (0, 0);
    // Whether the last word was an id that this one may continue, as in a UUID or a date.
    let mut in_id = false;
    while at < key.len() {
        words += 1;
        if words > MAX_WORDS {
            return out.push(b'*');
        }
        let (start, mut classes) = (at, 0);
        while at < key.len().min(if start <= tenant.start { tenant.start } else { usize::MAX })
            && !is_separator(&key[at])
        {
            classes |= CLASSES[usize::from(key[at])];
            at += 1;
        }
        let word = &key[start..at];
        let literal = literal_length(word, classes, in_id);
        if at == tenant.start {
            out.extend(&word[..literal]);
            out.push(b'*');
            (at, in_id) = (tenant.end, false);
        } else if in_id && literal == 0 && !word.is_empty() {
            out.pop();
        } else {
            out.extend(&word[..literal]);
            in_id = literal < word.len();
            out.extend(in_id.then_some(b'*'));
        }
        if let Some(separator) = key.get(at).filter(|byte| is_separator(byte)) {
            out.push(*separator);
            in_id &= matches!(separator, b'-' | b'.' | b'_' | b'+');
            at += 1;
        }
    }
}

/// How much of the start of `word` is not an id.
#[inline]
fn literal_length(word: &[u8], classes: u8, continues_id: bool) -> usize {
    let is_hex = classes & !(DIGIT | HEX_LETTER) == 0;
    if classes == DIGIT
        || is_hex && (word.len() >= 8 || continues_id && word.len() == 4)
        || word.len() > MAX_WORD_BYTES
        || classes & CONTROL != 0
        || classes & NOT_ASCII != 0 && str::from_utf8(word).is_err()
    {
        return 0;
    }
    if classes & DIGIT == 0 {
        return word.len();
    }
    let letters = word.iter().take_while(|byte| !byte.is_ascii_digit()).count();
    match word[letters..].iter().all(u8::is_ascii_digit) {
        // `user123` is numbered; `v2` and `oauth2` are names.
        true if word.len() - letters >= 3 => letters,
        false if word.len() >= 7 => 0,
        _ => word.len(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_fold_and_names_stay() {
        let cases: [(&[u8], &str); 10] = [
            (b"user:42:profile", "user:*:profile"),
            (b"job:0b9e4c1a-abcd-4f6e-8a7b-0123456789ab:log", "job:*:log"),
            (b"views/2026-01-31/10.0.0.1", "views/*/*"),
            (b"api:v2:oauth2:user1234", "api:v2:oauth2:user*"),
            (b"rate_limit:{77}:x7Kq9PzL", "rate_limit:{*}:*"),
            (b"raw:\xff\xfe:\x01", "raw:*:*"),
            ("größe:1".as_bytes(), "größe:*"),
            (b"order_17_items", "order_*_items"),
            (b"a:b:c:d:e:f:g:h:i:j:k:l:m:n", "a:b:c:d:e:f:g:h:i:j:k:l:*"),
            (b"", ""),
        ];
        let mut shape = Vec::new();
        for (key, expected) in cases {
            write(key, None, &mut shape);
            assert_eq!(String::from_utf8_lossy(&shape), expected);
        }
        write(b"org{acme}@3:cart", Some(3..11), &mut shape);
        assert_eq!(shape, b"org*:cart");
    }
}
