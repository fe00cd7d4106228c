//! A reply, keeping every distinction that the wire makes.

use std::fmt;
use std::io::{self, BufRead};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Simple(String),
    Error(String),
    Int(i64),
    Bulk(Vec<u8>),
    NullBulk,
    NullArray,
    Null,
    Bool(bool),
    Double(String),
    BigNumber(String),
    Verbatim(Vec<u8>),
    Array(Vec<Value>),
    Set(Vec<Value>),
    /// Names and values in turn.
    Map(Vec<Value>),
    Push(Vec<Value>),
}

impl Value {
    pub fn ok() -> Self {
        Self::Simple("OK".into())
    }

    pub fn bulk(bytes: impl AsRef<[u8]>) -> Self {
        Self::Bulk(bytes.as_ref().to_vec())
    }

    pub fn bulks<T: AsRef<[u8]>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::Array(items.into_iter().map(Self::bulk).collect())
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null | Self::NullBulk | Self::NullArray)
    }

    #[track_caller]
    pub fn int(&self) -> i64 {
        match self {
            Self::Int(number) => *number,
            other => panic!("expected an integer, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Bulk(bytes) => bytes,
            Self::Verbatim(bytes) => &bytes[4..],
            Self::Simple(text) | Self::Double(text) | Self::BigNumber(text) => text.as_bytes(),
            other => panic!("expected a string, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    #[track_caller]
    pub fn error(&self) -> &str {
        match self {
            Self::Error(text) => text,
            other => panic!("expected an error, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn items(&self) -> &[Value] {
        match self {
            Self::Array(items) | Self::Set(items) | Self::Map(items) | Self::Push(items) => items,
            other => panic!("expected an aggregate, got {other:?}"),
        }
    }

    /// The value after `name` in a map, or in an array of names and values.
    pub fn field(&self, name: &str) -> Option<&Value> {
        let mut pairs = self.items().chunks_exact(2);
        pairs.find(|pair| pair[0].bytes() == name.as_bytes()).map(|pair| &pair[1])
    }

    pub fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let mut line = Vec::new();
        input.read_until(b'\n', &mut line)?;
        let [kind, rest @ .., b'\r', b'\n'] = &line[..] else {
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        let text = String::from_utf8_lossy(rest).into_owned();
        let number = || text.parse::<i64>().map_err(io::Error::other);
        let mut items = |count: i64| (0..count).map(|_| Self::read(input)).collect();
        let items: &mut dyn FnMut(i64) -> io::Result<Vec<Self>> = &mut items;
        Ok(match kind {
            b'+' => Self::Simple(text),
            b'-' => Self::Error(text),
            b':' => Self::Int(number()?),
            b'_' => Self::Null,
            b'#' => Self::Bool(text == "t"),
            b',' => Self::Double(text),
            b'(' => Self::BigNumber(text),
            b'$' if text == "-1" => Self::NullBulk,
            b'*' if text == "-1" => Self::NullArray,
            b'*' => Self::Array(items(number()?)?),
            b'~' => Self::Set(items(number()?)?),
            b'>' => Self::Push(items(number()?)?),
            b'%' => Self::Map(items(number()? * 2)?),
            b'$' | b'=' => {
                let mut body = vec![0; number()? as usize + 2];
                input.read_exact(&mut body)?;
                assert!(body.ends_with(b"\r\n"), "a string's length is wrong");
                body.truncate(body.len() - 2);
                if *kind == b'$' { Self::Bulk(body) } else { Self::Verbatim(body) }
            }
            _ => panic!("not a RESP frame: {}", line.escape_ascii()),
        })
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Simple(text) => write!(f, "+{text}"),
            Self::Error(text) => write!(f, "-{text}"),
            Self::Int(number) => write!(f, ":{number}"),
            Self::Bulk(bytes) => write!(f, "\"{}\"", bytes.escape_ascii()),
            Self::NullBulk => f.write_str("$-1"),
            Self::NullArray => f.write_str("*-1"),
            Self::Null => f.write_str("_"),
            Self::Bool(flag) => write!(f, "#{flag}"),
            Self::Double(text) => write!(f, ",{text}"),
            Self::BigNumber(text) => write!(f, "({text}"),
            Self::Verbatim(bytes) => write!(f, "=\"{}\"", bytes.escape_ascii()),
            Self::Array(items) => write!(f, "{items:?}"),
            Self::Set(items) => write!(f, "~{items:?}"),
            Self::Map(items) => write!(f, "%{items:?}"),
            Self::Push(items) => write!(f, ">{items:?}"),
        }
    }
}
