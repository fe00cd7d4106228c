//! The TLS of one connection, over any non-blocking socket.

use std::cell::RefCell;
use std::io::{self, BufRead, ErrorKind, Read, Write};

use rustls::Connection;

use super::Received;
use crate::buffer::Buffer;

/// The most that one read takes from a socket, and that is held encrypted for a full one.
const BATCH_BYTES: usize = 64 << 10;

thread_local! {
    /// Left to itself, rustls would make a system call for every 4 KiB.
    static CIPHERTEXT: RefCell<Vec<u8>> = RefCell::new(vec![0; BATCH_BYTES]);
}

pub struct Session {
    pub connection: Connection,
    /// Decrypted, but more than the reader had room for.
    surplus: Buffer,
    /// Whether the last read of the socket may have left something in it.
    is_socket_readable: bool,
    /// Set once nothing follows `surplus`.
    is_input_over: bool,
    /// Bytes that have been encrypted but not reported as written.
    in_transit: usize,
}

impl Session {
    pub fn new(mut connection: Connection) -> Self {
        connection.set_buffer_limit(Some(BATCH_BYTES));
        let surplus = Buffer::default();
        Self { connection, surplus, is_socket_readable: true, is_input_over: false, in_transit: 0 }
    }

    pub fn read(
        &mut self,
        socket: &mut (impl Read + Write),
        buffer: &mut [u8],
    ) -> io::Result<Received> {
        if self.surplus.is_empty() {
            if self.is_input_over {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            let (_, bytes) = self.pull(socket, BATCH_BYTES.min(buffer.len().max(4096)), buffer)?;
            let has_more =
                self.is_socket_readable || self.is_input_over || !self.surplus.is_empty();
            return Ok(Received { bytes, has_more });
        }
        let bytes = self.surplus.unread().read(buffer)?;
        self.surplus.consume(bytes);
        if self.surplus.is_empty() {
            self.surplus = Buffer::default();
        }
        // The socket has not been looked at, and its event may have come meanwhile.
        Ok(Received { bytes, has_more: true })
    }

    pub fn has_ended(&mut self, socket: &mut (impl Read + Write)) -> bool {
        if self.surplus.is_empty() && !self.is_input_over {
            let _ = self.pull(socket, 4096, &mut []);
        }
        self.is_input_over && self.surplus.is_empty()
    }

    /// Reads up to `most` bytes from the socket, and decrypts into `buffer`, then into the
    /// surplus. Returns how many bytes were read, and how many are in `buffer`.
    pub fn pull(
        &mut self,
        socket: &mut (impl Read + Write),
        most: usize,
        buffer: &mut [u8],
    ) -> io::Result<(usize, usize)> {
        let pulled = CIPHERTEXT.with_borrow_mut(|ciphertext| {
            let count = match socket.read(&mut ciphertext[..most])? {
                0 => return Err(io::Error::from(ErrorKind::UnexpectedEof)),
                count => count,
            };
            self.is_socket_readable = count == most;
            let decrypted = self.decrypt(&ciphertext[..count], buffer);
            // The next step of a handshake, or an alert. A broken socket shows in the next read.
            let _ = self.flush(socket);
            Ok((count, decrypted?))
        });
        self.is_input_over |= pulled.as_ref().is_err_and(|e| e.kind() != ErrorKind::WouldBlock);
        pulled
    }

    fn decrypt(&mut self, mut ciphertext: &[u8], mut room: &mut [u8]) -> io::Result<usize> {
        let capacity = room.len();
        while !ciphertext.is_empty() && !self.is_input_over {
            self.connection.read_tls(&mut ciphertext)?;
            let state = self.connection.process_new_packets().map_err(io::Error::other)?;
            // Each key update that a peer asks for queues an answer, which it need not read.
            if state.tls_bytes_to_write() > 2 * BATCH_BYTES {
                return Err(io::Error::other("the peer does not read its TLS messages"));
            }
            self.is_input_over = state.peer_has_closed();
            let mut reader = self.connection.reader();
            while let Ok(plaintext @ [_, ..]) = reader.fill_buf() {
                let (taken, length) = (room.write(plaintext)?, plaintext.len());
                self.surplus.bytes.extend_from_slice(&plaintext[taken..]);
                reader.consume(length);
            }
        }
        Ok(capacity - room.len())
    }

    pub fn write(&mut self, socket: &mut impl Write, bytes: &[u8]) -> io::Result<usize> {
        let mut written = 0;
        while self.flush(socket)? {
            written = bytes.len().min(written + std::mem::take(&mut self.in_transit));
            if written < bytes.len() {
                self.in_transit = self.connection.writer().write(&bytes[written..])?;
            }
            if self.in_transit == 0 {
                break;
            }
        }
        Ok(written)
    }

    /// Whether all that is encrypted has left.
    pub fn flush(&mut self, socket: &mut impl Write) -> io::Result<bool> {
        while self.connection.wants_write() {
            match self.connection.write_tls(socket) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                result => _ = result?,
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use cotenant_tenancy::config::{ClientTls, KeyPair, PemFile, ServerTls};
    use cotenant_testkit::Authority;
    use cotenant_tls::{Connector, Server};
    use rand::prelude::*;

    use super::*;

    /// One end of a connection whose buffers hold `capacity` bytes.
    struct End<'a> {
        incoming: &'a mut VecDeque<u8>,
        outgoing: &'a mut VecDeque<u8>,
        capacity: usize,
    }

    impl Read for End<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.incoming.make_contiguous();
            match self.incoming.read(buffer)? {
                0 => Err(ErrorKind::WouldBlock.into()),
                count => Ok(count),
            }
        }
    }

    impl Write for End<'_> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            match bytes.len().min(self.capacity - self.outgoing.len()) {
                0 => Err(ErrorKind::WouldBlock.into()),
                count => self.outgoing.write(&bytes[..count]),
            }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn all_bytes_arrive_though_each_side_acts_only_on_edges() {
        let authority = Authority::new();
        let issued = authority.issue("DNS:localhost");
        let file = |path| PemFile::of_flag("file", path);
        let server = Server::start(&ServerTls {
            listen: None,
            own: KeyPair { cert: file(&issued.cert), key: file(&issued.key) },
            client_ca: None,
            client_crl: None,
            require_client_cert: false,
        });
        let connector =
            Connector::start(&ClientTls { ca: Some(file(&authority.cert)), ..Default::default() });
        let config = server.unwrap().config();
        for seed in 0..40 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let mut writer = Session::new(connector.session("localhost").unwrap().into());
            let mut reader =
                Session::new(rustls::ServerConnection::new(config.clone()).unwrap().into());
            let (there, back) = (&mut VecDeque::new(), &mut VecDeque::new());
            let capacity = rng.random_range(2000..100_000);
            while writer.connection.is_handshaking() || reader.connection.is_handshaking() {
                let near = &mut End { incoming: back, outgoing: there, capacity };
                let _ = (writer.flush(near), writer.pull(near, 4096, &mut []));
                let _ = reader.pull(
                    &mut End { incoming: there, outgoing: back, capacity },
                    4096,
                    &mut [],
                );
            }

            let mut sent = vec![0; rng.random_range(1..300_000)];
            rng.fill(&mut sent[..]);
            let (mut offered, mut written, mut received) = (0, 0, Vec::<u8>::new());
            let (mut is_readable, mut is_writable) = (false, true);
            while is_readable || (is_writable && written < sent.len()) {
                if is_writable && rng.random_bool(0.5) {
                    offered = sent.len().min(offered + rng.random_range(1..90_000));
                    let (before, near) =
                        (there.len(), &mut End { incoming: back, outgoing: there, capacity });
                    written += writer.write(near, &sent[written..offered]).unwrap();
                    is_writable = written == offered;
                    is_readable |= there.len() > before;
                } else if is_readable {
                    let mut buffer = vec![0; 1 << rng.random_range(6..18)];
                    let (before, far) =
                        (there.len(), &mut End { incoming: there, outgoing: back, capacity });
                    assert!(!(rng.random_bool(0.2) && reader.has_ended(far)), "seed {seed}");
                    is_readable = reader.read(far, &mut buffer).is_ok_and(|got| {
                        received.extend(&buffer[..got.bytes]);
                        got.has_more
                    });
                    is_writable |= before == capacity && there.len() < capacity;
                }
            }
            assert!(received == sent, "seed {seed}: {} of {} bytes", received.len(), sent.len());
        }
    }
}
