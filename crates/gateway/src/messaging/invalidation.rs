//! Noting what a tracking client reads, and telling it what has changed.

use std::time::Duration;

use cotenant_commands::{Action, Command, Flags, Script};
use cotenant_resp::{Encode, Protocol, Request};

use crate::client::{Client, ClientId, Wait};
use crate::request::Stop;
use crate::worker::Worker;

#[derive(Clone, Copy, Default)]
pub(super) enum CatchUp {
    #[default]
    NotAsked,
    Asked,
    Done,
}

#[derive(Clone, Copy)]
pub(super) struct Redirect {
    pub number: u64,
    pub worker: usize,
    pub client: ClientId,
    pub is_broken: bool,
}

impl Worker {
    pub(super) fn track_reads(&mut self, id: ClientId, command: Command, request: Request) {
        let Some(tracking) = self.clients[id].session.tracking.as_deref() else { return };
        // A script is taken to read the keys that it declares, as in Redis 7.0.
        let reads =
            command.flags.has(Flags::READONLY) || command.action == Action::Script(Script::Run);
        let is_wanted =
            if tracking.optin { tracking.caching } else { !tracking.bcast && !tracking.caching };
        if let Some(feed) = tracking.feed.filter(|_| reads && is_wanted) {
            command
                .keys
                .for_each(request, |index| self.remember_read(feed, id, request.arg(index)));
        }
    }

    /// Clients use PING to be sure that they have every invalidation so far, so it waits for the feed.
    pub fn catch_up_with_feed(&mut self, id: ClientId) -> Result<(), Stop> {
        if self.clients[id].session.tracking.is_some() {
            self.require_idle(id)?;
        }
        let Some(tracking) = self.clients[id].session.tracking.as_mut() else { return Ok(()) };
        match (std::mem::take(&mut tracking.catch_up), tracking.feed) {
            (CatchUp::Done, _) | (_, None) => return Ok(()),
            (CatchUp::Asked, _) => tracking.catch_up = CatchUp::Asked,
            (CatchUp::NotAsked, Some(feed)) => {
                tracking.catch_up = CatchUp::Asked;
                self.ping_listeners(
                    feed,
                    |outpost| outpost.is_needed,
                    move |worker| {
                        let Some(client) = worker.clients.get_mut(id) else { return };
                        client
                            .session
                            .tracking
                            .iter_mut()
                            .for_each(|its| its.catch_up = CatchUp::Done);
                        worker.wake(id);
                    },
                );
            }
        }
        Err(Stop::Wait(Wait::Replies))
    }

    /// `keys` is an encoded array, or `None` to say that everything may have changed.
    pub(super) fn invalidate(&mut self, id: ClientId, keys: Option<&[u8]>) {
        let Some(session) = self.clients.get(id).map(|client| &client.session) else { return };
        let (Some(tracking), Some(tenant)) = (&session.tracking, &session.tenant) else { return };
        let Some(redirect) = tracking.redirect else {
            return self.push_invalidation(id, keys, false);
        };
        let (tenant, keys, home) = (tenant.id.clone(), keys.map(Vec::from), self.index);
        self.shared.workers[redirect.worker].post(move |worker| {
            let target = worker.clients.get(redirect.client).filter(|target| !target.is_closed());
            // The target may since have logged in as another tenant.
            match target
                .and_then(|target| target.session.tenant.as_ref())
                .is_some_and(|its| its.id == tenant)
            {
                true => worker.push_invalidation(redirect.client, keys.as_deref(), true),
                false => worker.shared.workers[home]
                    .post(move |worker| worker.break_redirect(id, redirect.number)),
            }
        });
    }

    fn push_invalidation(&mut self, id: ClientId, keys: Option<&[u8]>, is_redirected: bool) {
        let session = &self.clients[id].session;
        let mut frame = match session.protocol {
            Protocol::Resp3 => b">2\r\n$10\r\ninvalidate\r\n".to_vec(),
            Protocol::Resp2 if is_redirected && session.subscriptions.is_some() => {
                b"*3\r\n$7\r\nmessage\r\n$20\r\n__redis__:invalidate\r\n".to_vec()
            }
            Protocol::Resp2 => return,
        };
        match keys {
            Some(keys) => frame.raw(keys),
            None => frame.null(session.protocol),
        }
        // If the change came from its own blocked command, that reply is about to arrive.
        let client = &self.clients[id];
        let login = move |client: &Client| {
            (
                client.session.tenant.as_ref().map(|tenant| tenant.id.clone()),
                client.session.protocol,
            )
        };
        let Some(before) = client.blocked.as_ref().map(|_| login(client)) else {
            return self.push_to(id, &frame);
        };
        self.after(Duration::from_millis(2), move |worker| {
            if worker.clients.get(id).is_some_and(|client| login(client) == before) {
                worker.push_to(id, &frame);
            }
        });
    }

    fn break_redirect(&mut self, id: ClientId, number: u64) {
        let Some(session) = self.clients.get_mut(id).map(|client| &mut client.session) else {
            return;
        };
        let redirect = session.tracking.as_mut().and_then(|tracking| tracking.redirect.as_mut());
        let Some(redirect) = redirect.filter(|redirect| redirect.number == number) else { return };
        redirect.is_broken = true;
        if session.protocol == Protocol::Resp3 {
            self.push_to(
                id,
                format!(">2\r\n$21\r\ntracking-redir-broken\r\n:{number}\r\n").as_bytes(),
            );
        }
    }
}
