//! Requests from clients.
//!
//! A request's bytes are later copied to a connection that other tenants share, so this parser
//! accepts only what Redis reads in exactly the same way: canonical lengths, and a CRLF after
//! every string.

use std::ops::Range;

use crate::{Encode, Length, inline, length_line};

const MAX_INLINE_BYTES: usize = 64 * 1024;

/// The messages are those of Redis, where it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("invalid multibulk length")]
    ArrayLength,
    #[error("invalid bulk length")]
    BulkLength,
    #[error("expected '$', got '{}'", .0.escape_ascii())]
    NotBulk(u8),
    #[error("invalid CRLF in request")]
    MissingCrlf,
    #[error("too big inline request")]
    InlineTooLong,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
    #[error("invalid multibulk length: the limit is {0} arguments")]
    TooManyArguments(usize),
    #[error("invalid bulk length: the limit for a request is {0} bytes")]
    TooLarge(usize),
    #[error("this port does not take TLS")]
    Tls,
}

#[derive(Clone, Copy, Debug)]
pub struct RequestLimits {
    /// Of the whole request; below 4 GiB.
    pub bytes: usize,
    pub arguments: usize,
}

#[derive(Clone, Copy, Debug)]
struct Span {
    start: u32,
    end: u32,
}

/// Call `parse` with the input from the first byte of a request, as often as more arrives.
#[derive(Default)]
pub struct RequestParser {
    args: Vec<Span>,
    /// How far the unfinished request has been read; 0 between requests.
    position: usize,
    expected_args: usize,
    /// The last inline request, as an array.
    inline: Vec<u8>,
}

impl RequestParser {
    /// The first request and its length in `input`, once all of it is there. Blank lines and
    /// empty arrays, which Redis ignores, give a request without arguments.
    #[inline(always)]
    pub fn parse<'a>(
        &'a mut self,
        input: &'a [u8],
        limits: RequestLimits,
    ) -> Result<Option<(Request<'a>, usize)>, ProtocolError> {
        match input.first() {
            Some(b'*') => Ok(self
                .array(input, limits)?
                .map(|length| (Request { bytes: &input[..length], args: &self.args }, length))),
            Some(_) => self.inline(input, limits),
            None => Ok(None),
        }
    }

    pub fn allocated_bytes(&self) -> usize {
        self.args.capacity() * size_of::<Span>() + self.inline.capacity()
    }

    #[inline(always)]
    fn array(
        &mut self,
        input: &[u8],
        limits: RequestLimits,
    ) -> Result<Option<usize>, ProtocolError> {
        let mut at = self.position;
        if at == 0 {
            let count;
            (count, at) = match length_line(input, 1) {
                Length::Found(count, next) if count <= i32::MAX.into() => (count.max(0), next),
                Length::Incomplete => return Ok(None),
                _ => return Err(ProtocolError::ArrayLength),
            };
            if count as usize > limits.arguments {
                return Err(ProtocolError::TooManyArguments(limits.arguments));
            }
            self.expected_args = count as usize;
            self.args.clear();
        }
        while self.args.len() < self.expected_args {
            let span = match bulk(input, at, limits) {
                Ok(Some(span)) => span,
                // After an error too, so that parsing again gives the same error.
                unfinished => {
                    self.position = at;
                    return unfinished.map(|_| None);
                }
            };
            self.args.push(span);
            at = span.end as usize + 2;
        }
        self.position = 0;
        Ok(Some(at))
    }

    #[inline(never)]
    fn inline<'a>(
        &'a mut self,
        input: &[u8],
        limits: RequestLimits,
    ) -> Result<Option<(Request<'a>, usize)>, ProtocolError> {
        // The start of a handshake. Its client would wait for us while we waited for a line's end.
        if input.starts_with(&[0x16, 0x03]) {
            return Err(ProtocolError::Tls);
        }
        let longest = limits.bytes.min(MAX_INLINE_BYTES);
        let window = &input[..input.len().min(longest)];
        let Some(offset) = memchr::memchr(b'\n', &window[self.position..]) else {
            self.position = window.len();
            return if window.len() < longest {
                Ok(None)
            } else {
                Err(ProtocolError::InlineTooLong)
            };
        };
        let end = std::mem::take(&mut self.position) + offset;
        let args = inline::split(&input[..end]).ok_or(ProtocolError::UnbalancedQuotes)?;
        if args.len() > limits.arguments {
            return Err(ProtocolError::TooManyArguments(limits.arguments));
        }
        encode(&args, &mut self.inline, &mut self.args);
        Ok(Some((Request { bytes: &self.inline, args: &self.args }, end + 1)))
    }
}

#[inline(always)]
fn bulk(input: &[u8], at: usize, limits: RequestLimits) -> Result<Option<Span>, ProtocolError> {
    match input.get(at) {
        Some(b'$') => {}
        Some(other) => return Err(ProtocolError::NotBulk(*other)),
        None => return Ok(None),
    }
    let (length, start) = match length_line(input, at + 1) {
        Length::Found(length @ 0.., start) => (length as u64, start),
        Length::Incomplete => return Ok(None),
        _ => return Err(ProtocolError::BulkLength),
    };
    if length + start as u64 + 2 > limits.bytes as u64 {
        return Err(ProtocolError::TooLarge(limits.bytes));
    }
    let end = start + length as usize;
    match input.get(end..end + 2) {
        Some(b"\r\n") => Ok(Some(Span { start: start as u32, end: end as u32 })),
        Some(_) => Err(ProtocolError::MissingCrlf),
        None => Ok(None),
    }
}

fn encode<T: AsRef<[u8]>>(args: &[T], bytes: &mut Vec<u8>, spans: &mut Vec<Span>) {
    bytes.clear();
    spans.clear();
    bytes.array(args.len());
    for arg in args {
        bytes.bulk(arg);
        let end = bytes.len() - 2;
        spans.push(Span { start: (end - arg.as_ref().len()) as u32, end: end as u32 });
    }
}

/// A complete request, always in array form. Argument 0 is the command's name.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    bytes: &'a [u8],
    args: &'a [Span],
}

impl<'a> Request<'a> {
    #[inline(always)]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.args.len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.args.is_empty()
    }

    #[inline(always)]
    pub fn arg(&self, index: usize) -> &'a [u8] {
        &self.bytes[self.range(index)]
    }

    pub fn get(&self, index: usize) -> Option<&'a [u8]> {
        (index < self.len()).then(|| self.arg(index))
    }

    /// Where an argument's text lies in `bytes`.
    #[inline(always)]
    pub fn range(&self, index: usize) -> Range<usize> {
        self.args[index].start as usize..self.args[index].end as usize
    }

    /// The arguments from `first` on.
    pub fn args_from(self, first: usize) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
        (first..self.len()).map(move |index| self.arg(index))
    }

    /// Whether the argument exists and is this keyword, in any letter case.
    pub fn is(&self, index: usize, keyword: &str) -> bool {
        self.get(index).is_some_and(|arg| arg.eq_ignore_ascii_case(keyword.as_bytes()))
    }

    pub fn to_buf(self) -> RequestBuf {
        RequestBuf { bytes: self.bytes.to_vec(), args: self.args.to_vec() }
    }
}

/// A request that outlives the input buffer.
#[derive(Clone, Default)]
pub struct RequestBuf {
    bytes: Vec<u8>,
    args: Vec<Span>,
}

impl RequestBuf {
    pub fn new<T: AsRef<[u8]>>(args: &[T]) -> Self {
        let mut request = Self::default();
        encode(args, &mut request.bytes, &mut request.args);
        request
    }

    pub fn request(&self) -> Request<'_> {
        Request { bytes: &self.bytes, args: &self.args }
    }

    pub fn allocated_bytes(&self) -> usize {
        self.bytes.capacity() + self.args.capacity() * size_of::<Span>()
    }
}
