//! What a gateway leaves to the process that replaces it.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;

use cotenant_tenancy::TenantId;

use crate::Gateway;
pub use crate::client::Passport;

pub enum Bequest {
    /// A text that the tenant's clients may call by its SHA.
    Script {
        tenant: TenantId,
        source: Vec<u8>,
        is_named: bool,
    },
    Client {
        socket: OwnedFd,
        passport: Passport,
        unread: Vec<u8>,
    },
}

impl Gateway {
    /// Copies of its listening sockets.
    pub fn listeners(&self) -> io::Result<Vec<OwnedFd>> {
        self.acceptor.lock().as_ref().map_or(Ok(Vec::new()), |acceptor| acceptor.listeners())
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
        self.drain();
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
                worker.post(move |worker| worker.take_over(socket, passport, &unread));
            }
        }
    }
}
