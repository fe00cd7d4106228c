//! Noting what a moving tenant's requests write, and handing that to the job.
//!
//! Workers note a request before they send it. What they hand over while it may still be in flight,
//! they also keep, so that the job hears of it again after it has run.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cotenant_commands::{Action, Command, Flags, Script};
use cotenant_jobs::{Change, Journal};
use cotenant_resp::{Encode, Request, parse_int};
use cotenant_tenancy::TenantId;
use parking_lot::Mutex;

use super::collection::Page;
use crate::client::{ClientId, Ticket};
use crate::shared::Shared;
use crate::state::Gate;
use crate::tenant::Tenant;
use crate::worker::Worker;
use crate::worker::task::{sleep, with};

/// How long a drain waits for requests in flight, to save giving them twice.
const BRIEFLY: Duration = Duration::from_millis(20);
const POLL: Duration = Duration::from_micros(200);
const PAGE_BYTES: usize = 2 << 20;

/// One worker's.
#[derive(Default)]
pub struct Journals(HashMap<TenantId, Journal>);

/// One gateway's part in one run of the journals.
pub struct Ledger {
    pub session: u32,
    /// Whether the tenant was in use here before, so that there are writes which it lacks.
    pub was_in_use: bool,
    /// Whether those have all run.
    has_started: AtomicBool,
    /// For what is not noted by workers.
    pub extra: Mutex<Journal>,
    /// Encoded journals that the job has not confirmed, and how many bytes came before them.
    unconfirmed: tokio::sync::Mutex<(Vec<u8>, usize)>,
}

pub(super) fn follow(shared: &Shared, tenant: &Arc<Tenant>, session: Option<u32>) {
    let mut ledger = tenant.moving.ledger.lock();
    if ledger.as_ref().map(|ledger| ledger.session) == session {
        return;
    }
    *ledger = session.map(|session| {
        Arc::new(Ledger {
            session,
            was_in_use: !tenant.gates.has(Gate::Unplaced),
            has_started: false.into(),
            extra: Mutex::default(),
            unconfirmed: Default::default(),
        })
    });
    tenant.gates.set(Gate::Journal, session.is_some());
    if session.is_none() {
        let id = tenant.id.clone();
        shared.tell_workers(move |worker| drop(worker.journals.0.remove(&id)));
    }
}

impl Ledger {
    /// Waits until the requests that started before the journal have run. False if it cannot.
    pub async fn start(&self, shared: &Shared, tenant: &Arc<Tenant>, patience: Duration) -> bool {
        if !self.has_started.load(Relaxed) {
            let tenant = tenant.clone();
            let passed = shared.on_workers(move || async move {
                let marks = with(move |worker| worker.mark_flights(&tenant)).await;
                have_landed(marks, patience).await
            });
            self.has_started.fetch_or(passed.await.into_iter().all(|passed| passed), Relaxed);
        }
        self.has_started.load(Relaxed)
    }

    /// The bytes from `offset` on, as many as one message takes.
    pub async fn page(
        &self,
        shared: &Shared,
        tenant: &Arc<Tenant>,
        offset: usize,
        drains: bool,
    ) -> Option<Vec<u8>> {
        let (bytes, start) = &mut *self.unconfirmed.lock().await;
        // A lower offset is that of a question which has been answered since.
        let confirmed = offset.checked_sub(*start)?;
        let is_fresh_start = confirmed > bytes.len();
        bytes.drain(..confirmed.min(bytes.len()));
        *start = offset;
        if drains {
            let mut journal = self.drain(shared, tenant).await;
            if bytes.len() > Journal::MAX_BYTES {
                journal = Journal::default();
                journal.is_incomplete = true;
            }
            bytes.bulk(journal.encode());
        }
        let (is_last, bytes) = (bytes.len() <= PAGE_BYTES, &bytes[..bytes.len().min(PAGE_BYTES)]);
        Some(Page { was_in_use: self.was_in_use, is_last, is_fresh_start, bytes }.encode())
    }

    async fn drain(&self, shared: &Shared, tenant: &Arc<Tenant>) -> Journal {
        let has_started = self.start(shared, tenant, BRIEFLY).await;
        let tenant = tenant.clone();
        let parts = shared.on_workers(move || drain_worker(tenant)).await;
        let mut journal = std::mem::take(&mut *self.extra.lock());
        journal.is_incomplete |=
            parts.len() < shared.workers.len() || (self.was_in_use && !has_started);
        parts.into_iter().for_each(|part| journal.merge(part));
        journal
    }
}

async fn drain_worker(tenant: Arc<Tenant>) -> Journal {
    let id = tenant.id.clone();
    let (journal, marks) = with(move |worker| {
        let journal = worker.journals.0.remove(&tenant.id).unwrap_or_default();
        (journal, worker.mark_flights(&tenant))
    })
    .await;
    if !have_landed(marks, BRIEFLY).await {
        let again = journal.clone();
        with(move |worker| worker.journals.0.entry(id).or_default().merge(again)).await;
    }
    journal
}

async fn have_landed(mut marks: Vec<(ClientId, Ticket)>, patience: Duration) -> bool {
    let deadline = std::time::Instant::now() + patience;
    while !marks.is_empty() && std::time::Instant::now() < deadline {
        sleep(POLL).await;
        marks = with(move |worker| {
            let is_flying = |(id, mark): &(ClientId, Ticket)| {
                worker.clients.get(*id).is_some_and(|client| !client.outbox.has_passed(*mark))
            };
            marks.retain(is_flying);
            marks
        })
        .await;
    }
    marks.is_empty()
}

impl Worker {
    /// Marks how far each busy client has got. A block may take for ever, so it is noted anew.
    fn mark_flights(&mut self, tenant: &Tenant) -> Vec<(ClientId, Ticket)> {
        let mut marks = Vec::new();
        for (id, client) in &self.clients {
            if client.is_idle()
                || client.session.tenant.as_ref().is_none_or(|it| it.id != tenant.id)
            {
                continue;
            }
            match &client.blocked {
                Some(blocked) => {
                    let journal = self.journals.0.entry(tenant.id.clone()).or_default();
                    note(
                        journal,
                        client.session.database,
                        &blocked.command,
                        blocked.request.request(),
                    );
                }
                None => marks.push((id, client.outbox.mark())),
            }
        }
        marks
    }

    /// For each request off the fast path of a tenant whose `Gate::Journal` is closed.
    pub fn note_request(
        &mut self,
        id: ClientId,
        tenant: &Tenant,
        command: Command,
        request: Request,
    ) {
        let session = &self.clients[id].session;
        let journal = self.journals.0.entry(tenant.id.clone()).or_default();
        let mut database = session.database;
        match &session.transaction {
            None => note(journal, database, &command, request),
            Some(transaction) if command.action == Action::Exec => {
                for (command, request) in transaction.queued() {
                    let request = request.request();
                    if command.name == "select" {
                        let number = parse_int(request.arg(1)).and_then(|it| it.try_into().ok());
                        database = number
                            .filter(|it| *it < cotenant_tenancy::DATABASES)
                            .unwrap_or(database);
                    }
                    note(journal, database, command, request);
                }
            }
            Some(_) => {}
        }
    }

    /// For members that are about to be written, each with the stored name of its bucket.
    pub fn note_buckets(&mut self, tenant: &Tenant, written: &[[Vec<u8>; 2]]) {
        if !written.is_empty() && tenant.gates.has(Gate::Journal) {
            let journal = self.journals.0.entry(tenant.id.clone()).or_default();
            let start = cotenant_split::parts_prefix(&tenant.namespace).len();
            written.iter().for_each(|[bucket, member]| journal.note_part(&bucket[start..], member));
        }
    }

    /// What a blocked client has popped and never received goes back to where it was.
    pub fn note_put_back(
        &mut self,
        id: ClientId,
        tenant: &Tenant,
        command: Command,
        request: Request,
    ) {
        if tenant.gates.has(Gate::Journal) {
            let journal = self.journals.0.entry(tenant.id.clone()).or_default();
            let database = self.clients[id].session.database;
            command
                .keys
                .for_each(request, |at| journal.note(database, request.arg(at), Change::Whole));
        }
    }
}

fn note(journal: &mut Journal, database: u8, command: &Command, request: Request) {
    if database >= cotenant_tenancy::DATABASES {
        journal.is_incomplete |= !command.flags.has(Flags::READONLY);
    } else if command.action == Action::Script(Script::Run) && !command.flags.has(Flags::READONLY) {
        // The job learns from the server what it has written.
        journal.has_unseen_scripts = true;
    } else {
        journal.note_request(database, command, request);
    }
}
