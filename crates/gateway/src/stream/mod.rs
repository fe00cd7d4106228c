//! A socket, with or without TLS, as an edge-triggered loop needs it.
//!
//! What must stay true, with TLS too:
//! - A read says whether more may be there, since no event will.
//! - Bytes count as written only once they are in the kernel, and a short write means that the
//!   socket is full. So the caller's buffer is empty exactly when nothing is left to send.

mod handshakes;
mod session;

use std::io::{self, ErrorKind, Read, Write};

use mio::net::TcpStream;

pub use handshakes::Handshakes;
use session::Session;

pub struct Stream {
    pub socket: TcpStream,
    tls: Option<Box<Session>>,
}

pub struct Received {
    /// Zero if only part of a TLS record has arrived.
    pub bytes: usize,
    pub has_more: bool,
}

impl Stream {
    pub fn new(socket: TcpStream, tls: Option<rustls::Connection>) -> Self {
        Self { socket, tls: tls.map(|connection| Box::new(Session::new(connection))) }
    }

    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.connection.is_handshaking())
    }

    /// Reads the socket at most once. The end of the input is an `UnexpectedEof`.
    #[inline]
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<Received> {
        match &mut self.tls {
            None => match self.socket.read(buffer)? {
                0 => Err(ErrorKind::UnexpectedEof.into()),
                bytes => Ok(Received { bytes, has_more: bytes == buffer.len() }),
            },
            Some(tls) => tls.read(&mut self.socket, buffer),
        }
    }

    /// Whether the input has ended, with nothing left to read. With TLS, finding out can take
    /// input off the socket: if it has not ended, read without waiting for an event.
    pub fn has_ended(&mut self) -> bool {
        match &mut self.tls {
            None => (self.socket.peek(&mut [0]))
                .map_or_else(|error| error.kind() != ErrorKind::WouldBlock, |bytes| bytes == 0),
            Some(tls) => tls.has_ended(&mut self.socket),
        }
    }

    pub fn shut_down_writes(&mut self) {
        self.say_goodbye();
        let _ = self.socket.shutdown(std::net::Shutdown::Write);
    }

    fn say_goodbye(&mut self) {
        if let Some(tls) = self.tls.as_mut().filter(|tls| !tls.connection.is_handshaking()) {
            tls.connection.send_close_notify();
            let _ = tls.flush(&mut self.socket);
        }
    }
}

/// What a write has not taken must be offered again, unchanged, at the start of the next.
impl Write for Stream {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tls {
            None => self.socket.write(bytes),
            Some(tls) => tls.write(&mut self.socket, bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.say_goodbye();
    }
}
