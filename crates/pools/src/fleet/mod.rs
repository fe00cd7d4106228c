//! The gateways that serve the same tenants, and messages between them.
//!
//! Each gateway listens and sends heartbeats on every shared pool, so they stay in touch while any
//! one is up. Nothing is stored. A message arrives at most once, and never at its sender.

mod roster;
mod route;
mod wire;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::Pool;
use roster::Roster;
use route::Route;
use wire::{CHANNEL, Envelope, Kind, channel_of};

/// Messages that wait for one subscriber. Later ones are dropped.
const BACKLOG: usize = 1024;

/// Any thread may use it, but the `async` methods need a tokio runtime.
pub struct Fleet {
    /// This gateway's.
    pub name: String,
    runtime: Handle,
    routes: Mutex<Vec<Route>>,
    roster: Mutex<Roster>,
    subscribers: Mutex<HashMap<String, mpsc::Sender<Message>>>,
    questions: Mutex<HashMap<u64, mpsc::Sender<Answer>>>,
    sent: AtomicU64,
    dropped: AtomicU64,
}

/// A gateway, and what it said unless it has left.
type Answer = (String, Option<Vec<u8>>);

pub struct Message {
    pub from: String,
    pub body: Vec<u8>,
    question: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Answers {
    /// By the name of the gateway.
    pub bodies: BTreeMap<String, Vec<u8>>,
    /// Gateways that were live, have not said goodbye, and did not answer in time.
    pub silent: Vec<String>,
}

impl Fleet {
    /// Servers close a subscriber that is sent much more than this at once. A larger body is dropped.
    pub const MAX_BODY: usize = 4 << 20;

    /// It is alone until it is told where to meet.
    pub fn new(name: &str, runtime: Handle) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            runtime,
            routes: Mutex::default(),
            roster: Mutex::default(),
            subscribers: Mutex::default(),
            questions: Mutex::default(),
            sent: 0.into(),
            dropped: 0.into(),
        })
    }

    /// Uses these pools from now on, the earlier ones by preference.
    pub fn meet_on(self: &Arc<Self>, pools: impl IntoIterator<Item = Arc<Pool>>) {
        let mut routes = self.routes.lock();
        let mut before = std::mem::take(&mut *routes);
        for pool in pools {
            let kept = before.iter().position(|route| Arc::ptr_eq(&route.pool, &pool));
            let kept = kept.map(|at| before.swap_remove(at));
            routes.push(kept.unwrap_or_else(|| Route::open(self, pool, &self.runtime)));
        }
    }

    /// The other live gateways, in the order of their names.
    pub fn peers(&self) -> Vec<String> {
        self.roster.lock().live(Instant::now()).cloned().collect()
    }

    /// The gateways that have a connection for messages, which a frozen one keeps.
    pub async fn listeners(&self) -> Result<Vec<String>, crate::Error> {
        let pools = Vec::from_iter(
            self.routes.lock().iter().filter(|it| it.is_up()).map(|it| it.pool.clone()),
        );
        let listing = cotenant_resp::Commands::one(&["PUBSUB", "CHANNELS", &channel_of("*")]);
        let (prefix, mut names) = (channel_of(""), Vec::new());
        for pool in pools {
            let (layout, mut client) = (pool.layout().await?, pool.client());
            for primary in layout.primaries() {
                let reply = client.call_on(primary, &listing).await?;
                let [channels] = crate::Error::check_all(&reply)?;
                let found = channels.items().filter_map(|it| it.text()?.strip_prefix(&prefix));
                names.extend(found.map(String::from));
            }
        }
        Ok(names)
    }

    /// Whether some pool carries messages, so that `peers` is complete.
    pub fn is_connected(&self) -> bool {
        self.routes.lock().iter().any(Route::is_up)
    }

    /// Messages that were too large, or found a queue full.
    pub fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    /// The broadcasts and questions on a topic. It has one subscriber: the latest.
    pub fn subscribe(&self, topic: &str) -> mpsc::Receiver<Message> {
        let (sender, messages) = mpsc::channel(BACKLOG);
        self.subscribers.lock().insert(topic.into(), sender);
        messages
    }

    /// Costs nothing while the gateway is alone.
    pub fn broadcast(&self, topic: &str, body: &[u8]) {
        let (from, number) = (&self.name, self.sent.fetch_add(1, Relaxed));
        self.send(CHANNEL, Envelope { kind: Kind::Broadcast, from, number, topic, body });
    }

    /// Returns once every other live gateway has answered or left, or `patience` is over.
    pub async fn ask(&self, topic: &str, body: &[u8], patience: Duration) -> Answers {
        let mut answers = Answers { silent: self.peers(), ..Answers::default() };
        let (from, number) = (&self.name, self.sent.fetch_add(1, Relaxed));
        let (sender, mut arriving) = mpsc::channel(BACKLOG);
        {
            let mut questions = self.questions.lock();
            questions.retain(|_, asker| !asker.is_closed());
            questions.insert(number, sender);
        }
        self.send(CHANNEL, Envelope { kind: Kind::Question, from, number, topic, body });
        let collecting = async {
            while !answers.silent.is_empty() {
                let Some((from, body)) = arriving.recv().await else { break };
                answers.silent.retain(|name| *name != from);
                if let Some(body) = body {
                    answers.bodies.insert(from, body);
                }
            }
        };
        let _ = timeout(patience, collecting).await;
        answers
    }

    /// Does nothing for a message that is no question.
    pub fn answer(&self, to: &Message, body: &[u8]) {
        let Some(number) = to.question else { return };
        let answer = Envelope { kind: Kind::Answer, from: &self.name, number, topic: "", body };
        self.send(&channel_of(&to.from), answer);
    }

    /// Tells the others not to wait for this gateway any more.
    pub async fn leave(&self) {
        self.send(CHANNEL, Envelope::bare(Kind::Goodbye, &self.name));
        for _ in 0..100 {
            if self.routes.lock().iter().all(|route| !route.is_up() || route.has_sent_all()) {
                break;
            }
            sleep(Duration::from_millis(2)).await;
        }
        self.routes.lock().clear();
    }

    /// Uses one pool that everybody listens on, or two for what is waited for, or else all.
    fn send(&self, channel: &str, envelope: Envelope) {
        let (routes, roster, now) = (self.routes.lock(), self.roster.lock(), Instant::now());
        if envelope.kind != Kind::Goodbye && roster.live(now).next().is_none() {
            return;
        }
        if envelope.body.len() > Self::MAX_BODY {
            return self.count_drop();
        }
        let message = Arc::new(envelope.publish(channel));
        let mut copies = if envelope.kind == Kind::Broadcast { 1 } else { 2 };
        for route in routes.iter().filter(|route| route.is_up()) {
            if !route.send(message.clone()) {
                self.count_drop();
            } else if roster.all_listen_on(&route.pool.name, now) {
                copies -= 1;
            }
            if copies == 0 {
                break;
            }
        }
    }

    fn receive(&self, pool: &str, Envelope { kind, from, number, topic, body }: Envelope) {
        if from == self.name {
            return;
        }
        let mut roster = self.roster.lock();
        roster.hear(from, pool, Instant::now());
        match kind {
            Kind::Heartbeat => {}
            Kind::Goodbye => {
                roster.take_leave(from);
                for asker in self.questions.lock().values() {
                    let _ = asker.try_send((from.into(), None));
                }
            }
            Kind::Answer => {
                if let Some(asker) = self.questions.lock().get(&number) {
                    let _ = asker.try_send((from.into(), Some(body.into())));
                }
            }
            Kind::Broadcast | Kind::Question => {
                let question = (kind == Kind::Question).then_some(number);
                let message = || Message { from: from.into(), body: body.into(), question };
                if roster.is_news(from, number)
                    && let Some(subscriber) = self.subscribers.lock().get(topic)
                    && subscriber.try_send(message()).is_err()
                {
                    self.count_drop();
                }
            }
        }
    }

    fn count_drop(&self) {
        self.dropped.fetch_add(1, Relaxed);
    }
}
