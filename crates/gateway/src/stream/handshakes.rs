//! Clients' TLS handshakes. They have threads of their own, so that no worker waits for them.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, TryRecvError};
use std::sync::{Arc, atomic::AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use cotenant_tenancy::TenantId;
use cotenant_tls::{HANDSHAKE_RECORD, HANDSHAKE_TIMEOUT, Server};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token, Waker};
use rustls::ServerConnection;

use super::{Session, Stream};
use crate::client::Reason;
use crate::shared::Shared;

/// Under way at once, on all threads. A flood pushes out the oldest.
const MAX_HANDSHAKES: usize = 4096;
/// All that a client may send in one, with its certificates.
const MAX_BYTES: usize = 16 << 10;
/// Few, so that in a storm handshakes finish as fast as they start. The rest wait as bare sockets.
const STARTED_PER_TURN: usize = 32;
const INBOX: Token = Token(0);

/// Dropping it ends the handshakes under way.
pub struct Handshakes {
    pub server: Arc<Server>,
    shared: Arc<Shared>,
    inboxes: Vec<(mpsc::Sender<Handshake>, Arc<Waker>)>,
}

struct Handshake {
    stream: Stream,
    peer: SocketAddr,
    port_tenant: Option<TenantId>,
    seat: Seat,
    deadline: Instant,
    received_bytes: usize,
}

/// A place among a worker's clients, given back unless the worker gets the connection.
struct Seat(Arc<Shared>, Option<usize>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.1.inspect(|worker| _ = self.0.workers[*worker].clients.fetch_sub(1, Relaxed));
    }
}

impl Handshakes {
    pub fn start(shared: &Arc<Shared>, server: Arc<Server>) -> io::Result<Self> {
        let (threads, failures) = (shared.workers.len().div_ceil(2).min(8), Arc::default());
        let start = |_| {
            let (poll, (sender, inbox)) = (Poll::new()?, mpsc::channel());
            let waker = Arc::new(Waker::new(poll.registry(), INBOX)?);
            let shaker = Shaker {
                poll,
                inbox,
                _waker: waker.clone(),
                server: server.clone(),
                under_way: BTreeMap::new(),
                most: MAX_HANDSHAKES / threads,
                started: INBOX.0,
                failures: Arc::clone(&failures),
            };
            thread::Builder::new().name("handshakes".into()).spawn(|| shaker.run())?;
            Ok((sender, waker))
        };
        let inboxes = (0..threads).map(start).collect::<io::Result<_>>()?;
        Ok(Self { server, shared: shared.clone(), inboxes })
    }

    /// For a connection that already counts among the clients of that worker.
    pub fn begin(
        &self,
        socket: TcpStream,
        peer: SocketAddr,
        port: Option<TenantId>,
        worker: usize,
    ) {
        let timeout = HANDSHAKE_TIMEOUT.min(self.shared.directory().limits.login_timeout);
        let handshake = Handshake {
            stream: Stream::new(socket, None),
            peer,
            port_tenant: port,
            seat: Seat(self.shared.clone(), Some(worker)),
            deadline: Instant::now() + timeout,
            received_bytes: 0,
        };
        let (inbox, waker) = &self.inboxes[worker % self.inboxes.len()];
        if inbox.send(handshake).is_ok() {
            let _ = waker.wake();
        }
    }
}

impl Drop for Handshakes {
    fn drop(&mut self) {
        for (inbox, waker) in self.inboxes.drain(..) {
            drop(inbox);
            let _ = waker.wake();
        }
    }
}

struct Shaker {
    poll: Poll,
    inbox: mpsc::Receiver<Handshake>,
    /// Closing it would take back its last wake-up.
    _waker: Arc<Waker>,
    server: Arc<Server>,
    /// By token, which is by age.
    under_way: BTreeMap<usize, Handshake>,
    most: usize,
    started: usize,
    failures: Arc<AtomicU64>,
}

impl Shaker {
    fn run(mut self) {
        let (mut events, mut timeout) = (Events::with_capacity(1024), None);
        loop {
            let _ = self.poll.poll(&mut events, timeout);
            events.iter().for_each(|event| self.advance(event.token().0));
            let now = Instant::now();
            while let Some(late) = self.under_way.first_entry().filter(|h| h.get().deadline <= now)
            {
                let late = late.remove();
                self.fail(late, "it took too long");
            }
            let mut has_more = true;
            for _ in 0..STARTED_PER_TURN {
                match self.inbox.try_recv() {
                    Ok(handshake) => self.admit(handshake),
                    Err(TryRecvError::Empty) => has_more = false,
                    Err(TryRecvError::Disconnected) => return,
                }
            }
            let next = self.under_way.values().next().map(|oldest| oldest.deadline - now);
            timeout = if has_more { Some(Duration::ZERO) } else { next };
        }
    }

    fn admit(&mut self, mut handshake: Handshake) {
        self.started += 1;
        let (socket, interest) = (&mut handshake.stream.socket, Interest::READABLE);
        let _ = socket.set_nodelay(true);
        match self.poll.registry().register(
            socket,
            Token(self.started),
            interest | Interest::WRITABLE,
        ) {
            Ok(()) => _ = self.under_way.insert(self.started, handshake),
            Err(error) => self.fail(handshake, error),
        }
        if self.under_way.len() > self.most
            && let Some((_, oldest)) = self.under_way.pop_first()
        {
            self.fail(oldest, "too many handshakes are under way");
        }
    }

    fn advance(&mut self, token: usize) {
        let Some(handshake) = self.under_way.get_mut(&token) else { return };
        let result = handshake.advance(&self.server);
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            return;
        }
        let Some(mut handshake) = self.under_way.remove(&token) else { return };
        match result.and_then(|()| self.poll.registry().deregister(&mut handshake.stream.socket)) {
            Ok(()) => self.hand_over(handshake),
            // A health check does no more than connect.
            Err(_) if handshake.received_bytes == 0 => {
                handshake.seat.0.count_disconnect(Reason::HungUp);
            }
            Err(error) => self.fail(handshake, error),
        }
    }

    fn hand_over(&self, Handshake { stream, peer, port_tenant, mut seat, .. }: Handshake) {
        let certificate = stream.tls.as_ref().and_then(|tls| self.server.peer(&tls.connection));
        if let Some(worker) = seat.1.take() {
            seat.0.workers[worker]
                .post(move |worker| worker.adopt(stream, peer, port_tenant, certificate));
        }
    }

    fn fail(&self, handshake: Handshake, why: impl std::fmt::Display) {
        handshake.seat.0.count_disconnect(Reason::TlsHandshake);
        let (failures, peer) = (self.failures.fetch_add(1, Relaxed) + 1, handshake.peer);
        // Anyone who can reach the port could flood the log with these.
        match failures.is_power_of_two() {
            true => tracing::warn!(%peer, %why, failures, "a TLS handshake failed"),
            false => tracing::debug!(%peer, %why, failures, "a TLS handshake failed"),
        }
    }
}

impl Handshake {
    /// Goes on until it is done, fails, or would block.
    fn advance(&mut self, server: &Server) -> io::Result<()> {
        let Stream { socket, tls } = &mut self.stream;
        let tls = match tls {
            Some(tls) => tls,
            None => {
                let mut first = [0];
                self.received_bytes = socket.peek(&mut first)?;
                if self.received_bytes == 1 && first != [HANDSHAKE_RECORD] {
                    // Closing with unread input would reset the connection.
                    let _ = socket.read(&mut [0; 4096]);
                    let _ =
                        socket.write(b"-ERR this port takes only TLS: connect with rediss://\r\n");
                    return Err(io::Error::other("the client does not speak TLS"));
                }
                let connection =
                    ServerConnection::new(server.config()).map_err(io::Error::other)?;
                tls.insert(Box::new(Session::new(connection.into())))
            }
        };
        while tls.connection.is_handshaking() {
            if self.received_bytes >= MAX_BYTES {
                return Err(io::Error::other("it is longer than 16 KiB"));
            }
            tls.flush(socket)?;
            self.received_bytes += tls.pull(socket, 4096, &mut [])?.0;
        }
        tls.flush(socket)?.then_some(()).ok_or(ErrorKind::WouldBlock.into())
    }
}
