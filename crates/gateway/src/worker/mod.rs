//! One thread's event loop. It reads everything that is ready, then writes each socket once.

mod batching;
mod lifecycle;
#[cfg(test)]
mod simulation;
pub mod task;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use cotenant_tenancy::TenantId;
use mio::event::Event;
use mio::{Events, Poll, Token};
use slotmap::{Key, KeyData, SlotMap};

use crate::backend::{Link, LinkId, Node, NodeId, Routes, RoutesId};
use crate::buffer::Spares;
use crate::client::{Client, ClientId};
use crate::directory::Directory;
use crate::fairness::Lanes;
use crate::messaging::Messaging;
use crate::shared::{Inbox, Job, Shared};
use crate::tenant::LocalTenant;
use batching::Batching;
use task::{Task, TaskId};

pub const MAILBOX: Token = Token(usize::MAX);
/// Set in the tokens of links. A slot map's index never reaches it.
const LINK_BIT: usize = 1 << 31;
const READ_BYTES: usize = 256 << 10;

type Timer = Box<dyn FnOnce(&mut Worker)>;

pub struct Worker {
    pub shared: Arc<Shared>,
    pub index: usize,
    pub directory: Arc<Directory>,
    pub poll: Poll,
    jobs: mpsc::Receiver<Job>,
    /// Read once per turn of the loop.
    pub now: Instant,

    pub clients: SlotMap<ClientId, Client>,
    pub links: SlotMap<LinkId, Link>,
    pub nodes: SlotMap<NodeId, Node>,
    pub routes: SlotMap<RoutesId, Routes>,
    /// Rises whenever a slot's requests may have begun to take another link.
    pub routing_changes: u32,
    pub tenants: HashMap<TenantId, Rc<LocalTenant>>,
    tasks: SlotMap<TaskId, Option<Task>>,
    timers: BTreeMap<(Instant, u64), Timer>,
    timers_started: u64,

    pub runnable: Vec<ClientId>,
    /// Clients that wait for something outside themselves, such as a pool or a hold.
    pub parked: Vec<ClientId>,
    /// Clients that have not logged in, oldest first; some may have since.
    pub strangers: VecDeque<ClientId>,
    pub readable_links: Vec<LinkId>,
    pub unflushed_links: Vec<LinkId>,
    pub unflushed_clients: Vec<ClientId>,
    pub finished_clients: Vec<ClientId>,
    woken_tasks: Vec<TaskId>,

    pub fair: Lanes,
    pub hot: crate::hot::Hot,
    pub messaging: Messaging,
    pub journals: crate::moving::Journals,
    pub policies: crate::policy::Policies,
    pub recent_uses: crate::split::RecentUses,
    pub volleys: crate::split::Volleys,
    pub read_buffer: Vec<u8>,
    pub spares: Spares,
    pub batching: Batching,
    pub drain_deadline: Option<Instant>,
}

impl Worker {
    pub fn new(shared: Arc<Shared>, inbox: Inbox) -> Self {
        Self {
            directory: shared.directory(),
            shared,
            index: inbox.index,
            poll: inbox.poll,
            jobs: inbox.jobs,
            now: Instant::now(),
            clients: SlotMap::default(),
            links: SlotMap::default(),
            nodes: SlotMap::default(),
            routes: SlotMap::default(),
            routing_changes: 0,
            tenants: HashMap::new(),
            tasks: SlotMap::default(),
            timers: BTreeMap::new(),
            timers_started: 0,
            runnable: Vec::new(),
            parked: Vec::new(),
            strangers: VecDeque::new(),
            readable_links: Vec::new(),
            unflushed_links: Vec::new(),
            unflushed_clients: Vec::new(),
            finished_clients: Vec::new(),
            woken_tasks: Vec::new(),
            fair: Lanes::default(),
            hot: Default::default(),
            messaging: Messaging::default(),
            journals: Default::default(),
            policies: Default::default(),
            recent_uses: Default::default(),
            volleys: Default::default(),
            read_buffer: vec![0; READ_BYTES],
            spares: Spares::default(),
            batching: Batching::new(Instant::now()),
            drain_deadline: None,
        }
    }

    fn begin(&mut self) {
        self.apply_directory();
        self.every(Duration::from_millis(100), Self::watch_backends);
        self.every(crate::hot::TICK, Self::sum_up_samples);
        self.every(Duration::from_secs(1), Self::sweep_clients);
        self.every(Duration::from_secs(1), Self::check_nodes);
        self.every(Duration::from_secs(1), Self::keep_records);
        self.every(Duration::from_secs(10), Self::close_empty_hubs);
        self.every(Duration::from_secs(10), Self::sweep_lanes);
    }

    pub fn run(mut self) {
        let mut events = Events::with_capacity(1024);
        self.begin();
        while !self.has_drained() {
            let timeout = self.idle_time();
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
                result => result.expect("polling our own sockets works"),
            }
            self.now = Instant::now();
            self.turn(&events);
            let nap = self.batching.nap(self.now, events.iter().count());
            let may_nap = || self.batching.is_holding() || self.idle_time() != Some(Duration::ZERO);
            if let Some(nap) = nap.filter(|_| may_nap()) {
                std::thread::sleep(nap);
            }
        }
    }

    fn note(&mut self, event: &Event) {
        match event.token() {
            MAILBOX => {
                while let Ok(job) = self.jobs.try_recv() {
                    job(self);
                }
            }
            Token(token) if token & LINK_BIT != 0 => {
                self.note_link(KeyData::from_ffi((token ^ LINK_BIT) as u64).into(), event);
            }
            Token(token) => self.note_client(KeyData::from_ffi(token as u64).into(), event),
        }
    }

    fn turn(&mut self, events: &Events) {
        events.iter().for_each(|event| self.note(event));
        self.for_each(|worker| &mut worker.readable_links, Self::read_link);
        while let Some(due) = self.timers.first_entry().filter(|timer| timer.key().0 <= self.now) {
            due.remove()(self);
        }
        self.for_each(|worker| &mut worker.runnable, Self::advance);
        self.for_each(|worker| &mut worker.woken_tasks, Self::resume);
        self.settle_lanes();
        if self.finish_volleys() {
            self.for_each(|worker| &mut worker.unflushed_links, Self::flush_link);
        }
        self.for_each(|worker| &mut worker.unflushed_clients, Self::flush_client);
        self.for_each(|worker| &mut worker.finished_clients, Self::remove_client);
    }

    /// Empties a queue. What `visit` adds to it waits for the next turn.
    #[inline(always)]
    fn for_each<T>(&mut self, queue: fn(&mut Self) -> &mut Vec<T>, visit: fn(&mut Self, T)) {
        if queue(self).is_empty() {
            return;
        }
        let mut items = mem::take(queue(self));
        items.drain(..).for_each(|item| visit(self, item));
        items.append(queue(self));
        *queue(self) = items;
    }

    fn idle_time(&self) -> Option<Duration> {
        let idle = self.runnable.is_empty()
            && self.readable_links.is_empty()
            && self.woken_tasks.is_empty()
            && self.fair.is_settled()
            && self.unflushed_links.is_empty()
            && self.unflushed_clients.is_empty()
            && self.finished_clients.is_empty();
        let next_timer = self.timers.keys().next().map(|(due, _)| *due - self.now);
        if idle { next_timer } else { Some(Duration::ZERO) }
    }

    pub fn after(&mut self, delay: Duration, action: impl FnOnce(&mut Self) + 'static) {
        self.timers_started += 1;
        self.timers.insert((self.now + delay, self.timers_started), Box::new(action));
    }

    fn every(&mut self, period: Duration, action: fn(&mut Self)) {
        self.after(period, move |worker| {
            action(worker);
            worker.every(period, action);
        });
    }
}

pub fn client_token(id: ClientId) -> Token {
    Token(id.data().as_ffi() as usize)
}

pub fn link_token(id: LinkId) -> Token {
    Token(id.data().as_ffi() as usize | LINK_BIT)
}
