//! How a gateway ends, and what it leaves to the process that replaces it.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use cotenant_tenancy::TenantId;

use crate::Gateway;
pub use crate::client::Passport;
use crate::shared::Shared;
use crate::worker::Worker;

/// How long a stop waits for connections to pause, and what an upgrade leaves for its last call.
const SHORT_PHASE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_millis(25);

pub enum Bequest {
    /// A text that the tenant's clients may call by its SHA.
    Script {
        tenant: TenantId,
        source: Vec<u8>,
        is_named: bool,
    },
    Client {
        socket: OwnedFd,
        passport: Box<Passport>,
        unread: Vec<u8>,
    },
    /// The old process has written its last byte to a subscriber that it has passed.
    Release {
        client: u64,
    },
}

impl Shared {
    pub fn is_deserted(&self) -> bool {
        self.workers.iter().all(|worker| worker.clients.load(Relaxed) == 0)
    }
}

impl Gateway {
    /// Copies of its listening sockets.
    pub fn listeners(&self) -> io::Result<Vec<OwnedFd>> {
        self.acceptor.lock().as_ref().map_or(Ok(Vec::new()), |acceptor| acceptor.listeners())
    }

    /// Stops accepting, answers the requests that have arrived, and closes every connection.
    pub fn close(&self) {
        self.end(|_| Duration::ZERO);
    }

    /// Like `close`, but it first gives busy connections a moment to pause.
    pub fn drain(&self) {
        self.end(|timeout| SHORT_PHASE.min(timeout / 2));
    }

    /// `patience` gives the part of `drain_timeout` that comes before the last call.
    fn end(&self, patience: fn(Duration) -> Duration) {
        let (began, timeout) = (Instant::now(), self.shared.directory().limits.drain_timeout);
        self.shared.draining.store(true, Relaxed);
        drop(self.acceptor.lock().take());
        let workers = &mut *self.workers.lock();
        if workers.is_empty() {
            return;
        }
        while began.elapsed() < patience(timeout) && !self.shared.is_deserted() {
            self.shared.tell_workers(Worker::wind_down);
            std::thread::sleep(TICK);
        }
        self.shared.tell_workers(move |worker| worker.make_last_call(began + timeout));
        for worker in workers.drain(..) {
            // A worker that panicked has reported it.
            let _ = worker.join();
        }
        crate::billing::save_for_the_last_time(&self.shared);
        self.shared.leave_fleet();
    }

    /// Like `drain`, but connections go to `heir` instead of being closed, where they can.
    pub fn drain_into(&self, heir: mpsc::Sender<Bequest>) {
        drop(self.acceptor.lock().take());
        for (id, tenant) in self.shared.directory().tenants.iter() {
            for (source, is_named) in tenant.scripts.texts() {
                let _ = heir.send(Bequest::Script { tenant: id.clone(), source, is_named });
            }
        }
        *self.shared.heir.lock() = Some(heir);
        self.end(|timeout| timeout - SHORT_PHASE.min(timeout / 2));
        *self.shared.heir.lock() = None;
    }

    pub fn inherit(&self, bequest: Bequest) {
        match bequest {
            Bequest::Script { tenant, source, is_named } => {
                let directory = self.shared.directory();
                directory.tenants.get(&tenant).inspect(|it| it.scripts.remember(&source, is_named));
            }
            Bequest::Client { socket, passport, unread } => {
                let workers = self.shared.workers.iter();
                let Some(worker) = workers.min_by_key(|it| it.clients.load(Relaxed)) else {
                    return;
                };
                worker.clients.fetch_add(1, Relaxed);
                worker.post(move |worker| worker.take_over(socket, *passport, &unread));
            }
            Bequest::Release { client } => {
                self.shared.tell_workers(move |worker| worker.release_subscriber(client))
            }
        }
    }
}
