//! A client's listening, carried from a tenant's old place to its new one.

use std::collections::BTreeSet;

use cotenant_commands::Subscription;
use cotenant_resp::{Commands, RequestLimits, RequestParser};
use serde::{Deserialize, Serialize};

use crate::client::{ClientId, Reason, Session};
use crate::request::Answer;
use crate::worker::Worker;
use crate::worker::task::with;

const KINDS: [Subscription; 3] =
    [Subscription::Channel, Subscription::Pattern, Subscription::Shard];

#[derive(Serialize, Deserialize)]
pub struct Listening {
    names: [BTreeSet<Vec<u8>>; 3],
    is_monitor: bool,
}

impl Listening {
    pub(super) fn of(session: &Session) -> Self {
        let names = session.subscriptions.as_ref().map(|own| own.names.clone()).unwrap_or_default();
        Self { names, is_monitor: session.is_monitor }
    }

    pub(super) fn is_subscriber(&self) -> bool {
        !self.names.iter().all(BTreeSet::is_empty)
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.is_monitor && !self.is_subscriber()
    }
}

impl Worker {
    /// A tracking client is told to drop its cache, and finds a new feed by itself.
    pub fn pause_listening(&mut self, id: ClientId) -> Listening {
        let session = &self.clients[id].session;
        let listening = Listening::of(session);
        if let Some(feed) = session.tracking.as_ref().and_then(|tracking| tracking.feed) {
            self.fail_link(feed, "the tenant has moved");
        }
        self.unsubscribe_all(id);
        self.stop_monitoring(id);
        listening
    }

    /// The client is busy until its subscriptions are in force, and gets no confirmations.
    pub fn resume_listening(&mut self, id: ClientId, listening: Listening) {
        let is_subscriber = listening.is_subscriber();
        let subscribing = self.listen_again(id, listening);
        if is_subscriber {
            self.work_or_close(id, subscribing);
        }
    }

    /// The result says whether the subscriptions have come into force.
    pub(super) fn listen_again(
        &mut self,
        id: ClientId,
        listening: Listening,
    ) -> impl Future<Output = bool> + use<> {
        if listening.is_monitor {
            let _ = self.monitor(id);
        }
        let mut answers = Vec::new();
        for kind in KINDS.into_iter().filter(|kind| !listening.names[*kind as usize].is_empty()) {
            let names = listening.names[kind as usize].iter().map(Vec::as_slice);
            let command =
                Commands::one(&Vec::from_iter([&b"SUBSCRIBE"[..]].into_iter().chain(names)));
            let limits =
                RequestLimits { bytes: command.bytes.len(), arguments: command.bytes.len() };
            let mut parser = RequestParser::default();
            let (request, _) =
                parser.parse(&command.bytes, limits).ok().flatten().expect("it is whole");
            answers.push(self.subscribe(id, kind, true, request));
        }
        async move {
            let mut is_in_force = true;
            for answer in answers {
                is_in_force &= match answer {
                    Ok(Answer::Later(task)) => task.await.is_ok(),
                    answer => answer.is_ok(),
                };
            }
            is_in_force
        }
    }

    /// The client is busy until the work ends, and is closed if that fails.
    pub(super) fn work_or_close(
        &mut self,
        id: ClientId,
        work: impl Future<Output = bool> + 'static,
    ) {
        let ticket = self.clients[id].outbox.reserve();
        self.answer_in_task(id, ticket, async move {
            if !work.await {
                with(move |worker| worker.close(id, Reason::BackendLost)).await;
            }
            Vec::new()
        });
    }
}
