//! The servers' ends of the gateway's connections, and what goes wrong on them.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use cotenant_testkit::Value;
use rand::prelude::*;

use super::servers::{Servers, Session};
use super::{BACKEND_TIMEOUT, Faults};

/// A connection that never waits.
pub struct End {
    socket: Option<TcpStream>,
    received: Vec<u8>,
    pub unsent: Vec<u8>,
}

impl End {
    pub fn new(socket: TcpStream) -> Self {
        socket.set_nonblocking(true).unwrap();
        socket.set_nodelay(true).unwrap();
        Self { socket: Some(socket), received: Vec::new(), unsent: Vec::new() }
    }

    pub fn is_open(&self) -> bool {
        self.socket.is_some()
    }

    pub fn close(&mut self) {
        self.socket = None;
    }

    pub fn receive(&mut self) {
        let Some(socket) = &mut self.socket else { return };
        let result = socket.read_to_end(&mut self.received);
        if !result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            self.close();
        }
    }

    /// The next frame, if all of it has been received.
    pub fn take(&mut self) -> Option<Value> {
        let mut rest = &self.received[..];
        let value = Value::read(&mut rest).ok()?;
        self.received.drain(..self.received.len() - rest.len());
        Some(value)
    }

    /// If it is slow, it may stop at any byte.
    pub fn send(&mut self, rng: &mut StdRng, is_slow: bool) {
        let Some(socket) = self.socket.as_mut().filter(|_| !self.unsent.is_empty()) else { return };
        let is_cut_short = is_slow && rng.random();
        let count =
            if is_cut_short { rng.random_range(0..self.unsent.len()) } else { self.unsent.len() };
        self.unsent.drain(..socket.write(&self.unsent[..count]).unwrap_or(0));
    }
}

pub fn listen() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

struct Wire {
    end: End,
    session: Session,
    stalled_until: Option<Instant>,
}

pub struct Wires {
    /// For each server, with the time until which it is frozen.
    ports: Vec<(TcpListener, Option<Instant>)>,
    wires: Vec<Wire>,
}

impl Wires {
    pub fn listen(servers: usize) -> Self {
        let ports: Vec<_> = (0..servers).map(|_| (listen(), None)).collect();
        ports.iter().for_each(|(port, _)| port.set_nonblocking(true).unwrap());
        Self { ports, wires: Vec::new() }
    }

    pub fn ports(&self) -> Vec<u16> {
        self.ports.iter().map(|(port, _)| port.local_addr().unwrap().port()).collect()
    }

    /// Whether no server is frozen, and none has commands of a lost link still to run.
    pub fn is_calm(&self) -> bool {
        self.ports.iter().all(|(_, frozen_until)| frozen_until.is_none())
            && self.wires.iter().all(|wire| wire.end.is_open())
    }

    pub fn step(&mut self, rng: &mut StdRng, faults: Faults, now: Instant, servers: &mut Servers) {
        for (node, (port, frozen_until)) in self.ports.iter_mut().enumerate() {
            frozen_until.take_if(|until| *until <= now);
            if faults.freezes && rng.random_ratio(1, 900) {
                *frozen_until = Some(now + BACKEND_TIMEOUT.mul_f64(rng.random_range(0.5..1.6)));
            }
            while let Ok((socket, _)) = port.accept() {
                let (end, session) = (End::new(socket), Session::on(node));
                self.wires.push(Wire { end, session, stalled_until: None });
            }
        }
        self.wires.retain_mut(|wire| {
            wire.end.receive();
            if wire.end.received.ends_with(b"-control\r\n") {
                wire.session.is_control = true;
            }
            wire.stalled_until.take_if(|until| *until <= now);
            let is_frozen = self.ports[wire.session.node].1.or(wire.stalled_until).is_some();
            match wire.session.is_control {
                true => wire.serve(rng, Faults::default(), now, servers),
                // What has not named itself yet may be a connection for background work.
                false if wire.end.received.is_empty() && wire.end.unsent.is_empty() => {
                    wire.end.is_open()
                }
                false => is_frozen || wire.serve(rng, faults, now, servers),
            }
        });
    }
}

impl Wire {
    /// Returns whether anything may still come of it.
    fn serve(
        &mut self,
        rng: &mut StdRng,
        faults: Faults,
        now: Instant,
        servers: &mut Servers,
    ) -> bool {
        let most = if faults.delays && rng.random() { rng.random_range(0..6) } else { usize::MAX };
        let mut is_exhausted = false;
        for _ in 0..most {
            let Some(command) = self.end.take() else {
                is_exhausted = true;
                break;
            };
            let words = command.items().iter().map(Value::text).collect();
            servers.run(&mut self.session, words, &mut self.end.unsent);
        }
        self.end.send(rng, faults.delays);
        if faults.delays && rng.random_ratio(1, 60) {
            self.stalled_until = Some(now + Duration::from_millis(rng.random_range(1..40)));
        }
        // A server runs what it had received before the cut, unless that is lost too.
        if faults.cuts && rng.random_ratio(1, 100) {
            self.end.close();
            return rng.random();
        }
        self.end.is_open() || !is_exhausted
    }
}
