//! The listening ports. One thread accepts, and gives each connection to the least busy worker.

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use cotenant_tenancy::TenantId;
use cotenant_tenancy::config::Config;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Registry, Token, Waker};
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};

use crate::Error;
use crate::client::Reason;
use crate::shared::Shared;
use crate::stream::{Handshakes, Stream};

const STOP: Token = Token(0);

struct Port {
    listener: TcpListener,
    /// As configured, which may be with port 0.
    address: SocketAddr,
    /// The tenant whose own port this is.
    tenant: Option<TenantId>,
    tls: Option<Arc<Handshakes>>,
}

type Ports = Arc<Mutex<HashMap<Token, Port>>>;

pub struct Acceptor {
    shared: Arc<Shared>,
    ports: Ports,
    registry: Registry,
    stop: Waker,
    /// Until it opens.
    poll: Option<Poll>,
    thread: Option<JoinHandle<()>>,
    /// Sockets that were listening before this process started.
    inherited: Mutex<Vec<std::net::TcpListener>>,
}

impl Acceptor {
    /// Connections wait in the kernel until `open`.
    pub fn bind(
        shared: Arc<Shared>,
        config: &Config,
        inherited: Vec<std::net::TcpListener>,
    ) -> Result<Self, Error> {
        room_for_clients(&shared);
        let poll = Poll::new()?;
        let (registry, stop) = (poll.registry().try_clone()?, Waker::new(poll.registry(), STOP)?);
        let (ports, poll, inherited) = (Ports::default(), Some(poll), inherited.into());
        let acceptor = Self { shared, ports, registry, stop, poll, thread: None, inherited };
        acceptor.listen(config, || {})?;
        for address in acceptor.inherited.lock().drain(..).flat_map(|it| it.local_addr()) {
            tracing::warn!(%address, "the file has no `listen` for an inherited socket");
        }
        Ok(acceptor)
    }

    pub fn open(&mut self) -> io::Result<()> {
        let Some(poll) = self.poll.take() else { return Ok(()) };
        let (ports, shared, room) =
            (self.ports.clone(), self.shared.clone(), room_for_clients(&self.shared));
        let thread = thread::Builder::new().name("acceptor".into());
        self.thread = Some(thread.spawn(move || run(poll, &ports, &shared, room))?);
        Ok(())
    }

    pub fn listeners(&self) -> io::Result<Vec<OwnedFd>> {
        self.ports.lock().values().map(|port| port.listener.as_fd().try_clone_to_owned()).collect()
    }

    pub fn main_address(&self) -> Option<SocketAddr> {
        let ports = self.ports.lock();
        let for_all = ports.values().filter(|port| port.tenant.is_none());
        for_all.min_by_key(|port| port.tls.is_some())?.listener.local_addr().ok()
    }

    /// Opens and closes ports to match the configuration. If all can be opened, `commit` is
    /// called before any is used; if not, nothing changes.
    pub fn listen(&self, config: &Config, commit: impl FnOnce()) -> Result<(), Error> {
        let mut ports = self.ports.lock();
        let tls = match (&config.tls, ports.values().find_map(|port| port.tls.clone())) {
            (None, _) => None,
            (Some(_), Some(running)) => Some(running),
            (Some(settings), None) => {
                let server = cotenant_tls::Server::start(settings)?;
                Some(Arc::new(Handshakes::start(&self.shared, server)?))
            }
        };
        let second = config.tls.as_ref().and_then(|settings| settings.listen);
        let own = config.tenants.iter().map(|(id, own)| (own.listen, Some(id.clone()), own.tls));
        let all = own.chain([(config.listen, None, second.is_none()), (second, None, true)]);
        let mut wanted: HashMap<_, _> = all
            .filter_map(|(at, tenant, is_tls)| {
                Some((at?, (tenant, tls.clone().filter(|_| is_tls))))
            })
            .collect();
        let mut unopened = wanted.clone();
        ports.values().for_each(|port| drop(unopened.remove(&port.address)));

        let first_token = ports.keys().map(|token| token.0).max().unwrap_or(STOP.0) + 1;
        let mut opened = Vec::new();
        for ((address, (tenant, tls)), token) in
            unopened.into_iter().zip((first_token..).map(Token))
        {
            let listener = listen_on(address, &mut self.inherited.lock());
            let mut listener =
                TcpListener::from_std(listener.map_err(|error| Error::Listen(address, error))?);
            self.registry.register(&mut listener, token, Interest::READABLE)?;
            opened.push((token, Port { listener, address, tenant, tls }));
        }
        if let Some((tls, settings)) = tls.zip(config.tls.as_ref()) {
            tls.server.configure(settings);
        }
        commit();
        ports.retain(|_, port| {
            wanted.remove(&port.address).map(|now| (port.tenant, port.tls) = now).is_some()
        });
        ports.extend(opened);
        Ok(())
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        if let (Ok(()), Some(thread)) = (self.stop.wake(), self.thread.take()) {
            let _ = thread.join();
        }
    }
}

/// Takes an inherited socket if one has the address. It does not block.
pub fn listen_on(
    address: SocketAddr,
    inherited: &mut Vec<std::net::TcpListener>,
) -> io::Result<std::net::TcpListener> {
    // For a bare port, systemd listens on all addresses of both families.
    let is_same = |own: SocketAddr| {
        let are_both_all = own.ip().is_unspecified() && address.ip().is_unspecified();
        own.port() == address.port() && (own.ip() == address.ip() || are_both_all)
    };
    if let Some(at) = inherited.iter().position(|it| it.local_addr().is_ok_and(is_same)) {
        let listener = inherited.swap_remove(at);
        return listener.set_nonblocking(true).map(|()| listener);
    }
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    // The kernel lowers this to net.core.somaxconn.
    socket.listen(65_535)?;
    Ok(socket.into())
}

/// Raises the limit on open files. It keeps some for the gateway's own work, and a fifth of the
/// rest for backend links.
fn room_for_clients(shared: &Shared) -> usize {
    let own = 48 + 8 * shared.workers.len();
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |files| ((files as usize).saturating_sub(own) / 5 * 4).max(1))
}

fn run(mut poll: Poll, ports: &Ports, shared: &Shared, room: usize) {
    let mut events = Events::with_capacity(256);
    // Ports with connections left waiting, for which no further event will come.
    let (mut ready, mut timeout) = (Vec::new(), None);
    let [mut failures, mut refusals] = [Complaints(None), Complaints(None)];
    loop {
        if poll.poll(&mut events, timeout).is_err() {
            continue;
        }
        ready.extend(events.iter().map(|event| event.token()));
        ready.sort();
        ready.dedup();
        let stopping = ready.contains(&STOP);
        let most = room.min(shared.directory().limits.max_clients);
        let (ports, mut pause) = (ports.lock(), Duration::ZERO);
        ready.retain(|token| {
            let Some(port) = ports.get(token) else { return false };
            accept_some(port, shared, most, &mut refusals).unwrap_or_else(|error| {
                if failures.is_due() {
                    tracing::warn!(%error, address = %port.address, "cannot accept a connection");
                }
                pause = Duration::from_millis(250);
                true
            })
        });
        if stopping {
            return;
        }
        timeout = (!ready.is_empty()).then_some(pause);
    }
}

/// Keeps a flood of connections from flooding the log.
struct Complaints(Option<Instant>);

impl Complaints {
    fn is_due(&mut self) -> bool {
        self.0.take_if(|last| last.elapsed() > Duration::from_secs(10));
        self.0.is_none() && self.0.replace(Instant::now()).is_none()
    }
}

/// Whether more may be waiting.
fn accept_some(
    port: &Port,
    shared: &Shared,
    most: usize,
    refusals: &mut Complaints,
) -> io::Result<bool> {
    for _ in 0..128 {
        match port.listener.accept() {
            Ok((stream, peer)) => {
                if !hand_over(stream, peer, port, shared, most) && refusals.is_due() {
                    tracing::warn!(
                        most,
                        "refusing connections: raise `max_clients` or the open-file limit"
                    );
                }
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(true)
}

/// False if there is no room for it.
fn hand_over(
    mut stream: TcpStream,
    peer: SocketAddr,
    port: &Port,
    shared: &Shared,
    most: usize,
) -> bool {
    let loads = shared.workers.iter().map(|worker| worker.clients.load(Relaxed)).zip(0..);
    let total: usize = loads.clone().map(|(clients, _)| clients).sum();
    match loads.min_by_key(|(clients, _)| *clients) {
        Some((_, index)) if total < most => {
            let (worker, tenant) = (&shared.workers[index], port.tenant.clone());
            worker.clients.fetch_add(1, Relaxed);
            match &port.tls {
                Some(tls) => tls.begin(stream, peer, tenant, index),
                None => worker.post(move |worker| {
                    worker.adopt(Stream::new(stream, None), peer, tenant, None)
                }),
            }
            true
        }
        _ => {
            shared.count_disconnect(Reason::TooManyClients);
            if port.tls.is_none() {
                let _ = stream.write(b"-ERR max number of clients reached\r\n");
            }
            false
        }
    }
}
