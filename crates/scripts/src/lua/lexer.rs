//! Lua 5.1's tokens, over bytes.
//!
//! Text that is accepted here must split into the same tokens in the server. Where the server's
//! lexer has quirks, such as a NUL byte that continues a number, the text is refused.

use std::ops::Range;

use super::NotLua;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Name,
    Number,
    String,
    /// A keyword or an operator.
    Symbol,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a [u8],
    pub start: usize,
}

impl<'a> Token<'a> {
    pub fn is(&self, symbol: &str) -> bool {
        self.kind == Kind::Symbol && self.text == symbol.as_bytes()
    }

    pub fn span(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }

    /// The value of a quoted string that has no escapes.
    pub fn plain_string(&self) -> Option<&'a [u8]> {
        match self.text {
            [b'"' | b'\'', inside @ .., _] if !inside.contains(&b'\\') => Some(inside),
            _ => None,
        }
    }
}

const KEYWORDS: [&str; 21] = [
    "and", "break", "do", "else", "elseif", "end", "false", "for", "function", "if", "in", "local",
    "nil", "not", "or", "repeat", "return", "then", "true", "until", "while",
];

#[derive(Clone)]
pub(crate) struct Lexer<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0 }
    }

    pub fn token(&mut self) -> Result<Token<'a>, NotLua> {
        self.skip_blanks()?;
        let (start, rest) = (self.at, &self.text[self.at..]);
        let (kind, length) = match rest {
            [] => (Kind::End, 0),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => (Kind::Number, number(rest)),
            [b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => {
                let name = &rest[..word(rest)];
                let is_keyword = KEYWORDS.iter().any(|keyword| keyword.as_bytes() == name);
                (if is_keyword { Kind::Symbol } else { Kind::Name }, name.len())
            }
            [b'"' | b'\'', ..] => (Kind::String, quoted(rest)?),
            [b'[', b'[' | b'=', ..] => (Kind::String, bracketed(rest)?.ok_or(NotLua)?),
            [b'.', b'.', b'.', ..] => (Kind::Symbol, 3),
            [b'.', b'.', ..] | [b'=' | b'~' | b'<' | b'>', b'=', ..] => (Kind::Symbol, 2),
            [byte, ..] if b"+-*/%^#<>=(){}[];:,.".contains(byte) => (Kind::Symbol, 1),
            _ => return Err(NotLua),
        };
        self.at += length;
        Ok(Token { kind, text: &rest[..length], start })
    }

    fn skip_blanks(&mut self) -> Result<(), NotLua> {
        loop {
            self.at += match &self.text[self.at..] {
                [b' ' | b'\t'..=b'\r', ..] => 1,
                [b'-', b'-', comment @ ..] => {
                    let line = || run(comment, |byte| !matches!(byte, b'\n' | b'\r'));
                    2 + bracketed(comment)?.unwrap_or_else(line)
                }
                _ => return Ok(()),
            };
        }
    }
}

fn run(text: &[u8], belongs: impl Fn(u8) -> bool) -> usize {
    text.iter().take_while(|byte| belongs(**byte)).count()
}

fn word(text: &[u8]) -> usize {
    run(text, |byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Whether it is a well-formed number is the server's to check.
fn number(text: &[u8]) -> usize {
    let mut length = run(text, |byte| byte.is_ascii_digit() || byte == b'.');
    if let [b'e' | b'E', b'+' | b'-', ..] = text[length..] {
        length += 2;
    }
    length + word(&text[length..])
}

fn quoted(text: &[u8]) -> Result<usize, NotLua> {
    let mut at = 1;
    loop {
        at += match text[at..] {
            [b'\\', b'\r', b'\n', ..] | [b'\\', b'\n', b'\r', ..] => 3,
            [b'\\', _, ..] => 2,
            [] | [b'\n' | b'\r', ..] => return Err(NotLua),
            [byte, ..] if byte == text[0] => return Ok(at + 1),
            _ => 1,
        };
    }
}

/// The length of the long string that starts here, if one does.
fn bracketed(text: &[u8]) -> Result<Option<usize>, NotLua> {
    // The number of equals signs between two of these brackets.
    let level = |text: &[u8], bracket: u8| {
        let signs = run(text.strip_prefix(&[bracket])?, |byte| byte == b'=');
        (text.get(signs + 1) == Some(&bracket)).then_some(signs)
    };
    let Some(opened) = level(text, b'[') else { return Ok(None) };
    let close = (opened + 2..text.len()).find(|at| level(&text[*at..], b']') == Some(opened));
    Ok(Some(close.ok_or(NotLua)? + opened + 2))
}
