//! Writing frames.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

impl Protocol {
    pub fn version(self) -> i64 {
        self.pick(2, 3)
    }

    fn pick<T>(self, resp2: T, resp3: T) -> T {
        if self == Self::Resp2 { resp2 } else { resp3 }
    }
}

/// One command, encoded.
pub fn command(args: &[&[u8]]) -> Vec<u8> {
    let mut out = Vec::new();
    out.bulks(args);
    out
}

/// Appends frames to a buffer. Aggregates write their header only.
pub trait Encode {
    fn raw(&mut self, bytes: &[u8]);
    fn header(&mut self, kind: u8, length: usize);

    /// A status or error line. Line breaks in the text become spaces, as in Redis.
    fn line(&mut self, kind: u8, text: &[u8]) {
        self.raw(&[kind]);
        for (index, part) in text.split(|byte| matches!(byte, b'\r' | b'\n')).enumerate() {
            self.raw(&b" "[..index.min(1)]);
            self.raw(part);
        }
        self.raw(b"\r\n");
    }

    fn ok(&mut self) {
        self.raw(b"+OK\r\n");
    }

    /// The text starts with the error's code, such as `ERR`.
    fn error(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'-', text.as_ref());
    }

    fn int(&mut self, number: i64) {
        self.line(b':', itoa::Buffer::new().format(number).as_bytes());
    }

    fn bulk(&mut self, bytes: impl AsRef<[u8]>) {
        self.joined(b"", bytes.as_ref());
    }

    /// One bulk string made of two parts.
    fn joined(&mut self, head: &[u8], tail: &[u8]) {
        self.header(b'$', head.len() + tail.len());
        self.raw(head);
        self.raw(tail);
        self.raw(b"\r\n");
    }

    /// A whole array of bulk strings, which is also the form of a command.
    fn bulks<T: AsRef<[u8]>>(&mut self, items: &[T]) {
        self.array(items.len());
        items.iter().for_each(|item| self.bulk(item));
    }

    fn array(&mut self, length: usize) {
        self.header(b'*', length);
    }

    fn map(&mut self, protocol: Protocol, pairs: usize) {
        self.header(protocol.pick(b'*', b'%'), protocol.pick(pairs * 2, pairs));
    }

    fn set(&mut self, protocol: Protocol, length: usize) {
        self.header(protocol.pick(b'*', b'~'), length);
    }

    fn push_header(&mut self, protocol: Protocol, length: usize) {
        self.header(protocol.pick(b'*', b'>'), length);
    }

    fn null(&mut self, protocol: Protocol) {
        self.raw(protocol.pick(b"$-1\r\n", b"_\r\n"));
    }

    fn null_array(&mut self, protocol: Protocol) {
        self.raw(protocol.pick(b"*-1\r\n", b"_\r\n"));
    }

    fn bulk_or_null(&mut self, protocol: Protocol, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) => self.bulk(bytes),
            None => self.null(protocol),
        }
    }

    /// Text meant for people, such as INFO's.
    fn verbatim(&mut self, protocol: Protocol, text: &[u8]) {
        let format: &[u8] = protocol.pick(b"", b"txt:");
        self.header(protocol.pick(b'$', b'='), format.len() + text.len());
        self.raw(format);
        self.raw(text);
        self.raw(b"\r\n");
    }
}

impl Encode for Vec<u8> {
    #[inline(always)]
    fn raw(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    #[inline(always)]
    fn header(&mut self, kind: u8, length: usize) {
        let digit = |n: usize| b'0' + n as u8;
        match length {
            0..10 => self.raw(&[kind, digit(length), b'\r', b'\n']),
            10..100 => self.raw(&[kind, digit(length / 10), digit(length % 10), b'\r', b'\n']),
            _ => {
                self.push(kind);
                self.raw(itoa::Buffer::new().format(length).as_bytes());
                self.raw(b"\r\n");
            }
        }
    }
}
