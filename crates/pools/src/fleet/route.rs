//! One pool as a way to other gateways: a connection that both subscribes and publishes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use cotenant_resp::{Commands, Frame, Frames, Protocol};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::Fleet;
use super::roster::HEARTBEAT;
use super::wire::{CHANNEL, Envelope, Kind, channel_of};
use crate::{Error, Pool};

/// Messages that wait for a slow pool. Later ones are dropped.
const BACKLOG: usize = 256;
/// Heartbeats in a row after which a server that has sent nothing is given up.
const UNANSWERED: u32 = 6;
const RETRY: Duration = Duration::from_millis(200);

pub struct Route {
    pub pool: Arc<Pool>,
    outbox: mpsc::Sender<Arc<Commands>>,
    is_up: Arc<AtomicBool>,
    _task: JoinSet<()>,
}

struct Carrier {
    fleet: Weak<Fleet>,
    name: String,
    pool: Arc<Pool>,
    outbox: mpsc::Receiver<Arc<Commands>>,
    is_up: Arc<AtomicBool>,
}

impl Route {
    pub fn open(fleet: &Arc<Fleet>, pool: Arc<Pool>, runtime: &Handle) -> Self {
        let ((outbox, queued), is_up) = (mpsc::channel(BACKLOG), Arc::<AtomicBool>::default());
        let carrier = Carrier {
            fleet: Arc::downgrade(fleet),
            name: fleet.name.clone(),
            pool: pool.clone(),
            outbox: queued,
            is_up: is_up.clone(),
        };
        let mut task = JoinSet::new();
        task.spawn_on(carrier.run(), runtime);
        Self { pool, outbox, is_up, _task: task }
    }

    pub fn is_up(&self) -> bool {
        self.is_up.load(Relaxed)
    }

    pub fn send(&self, message: Arc<Commands>) -> bool {
        self.outbox.try_send(message).is_ok()
    }

    pub fn has_sent_all(&self) -> bool {
        self.outbox.capacity() == BACKLOG
    }
}

impl Carrier {
    async fn run(mut self) {
        let (mut failures, mut has_warned) = (0, false);
        loop {
            let Err(error) = self.carry(failures).await;
            failures = if self.is_up.swap(false, Relaxed) { 0 } else { failures + 1 };
            // An outage is reported by those who use the pool for data.
            if matches!(error, Error::Refused(_)) && !std::mem::replace(&mut has_warned, true) {
                let pool = &self.pool.name;
                tracing::warn!(pool, %error, "other gateways cannot be reached through this pool");
            }
            while self.outbox.try_recv().is_ok() {}
            sleep(RETRY * failures.min(5) as u32).await;
        }
    }

    async fn carry(&mut self, failures: usize) -> Result<std::convert::Infallible, Error> {
        // Gateways meet on a cluster's first shard, where each can list the others at once.
        let layout = self.pool.layout().await?;
        let at = &layout.shards[failures % layout.shards.len()].primary;
        let mut connection = self.pool.dialer.open(at, Protocol::Resp3).await?;
        let heartbeat = Envelope::bare(Kind::Heartbeat, &self.name).publish(CHANNEL);
        let joining = Commands::one(&["SUBSCRIBE", CHANNEL])
            .and(&["SUBSCRIBE", &channel_of(&self.name)])
            .and(&["PUBSUB", "CHANNELS", &channel_of("*")]);
        connection.send(&joining).await?;
        let (mut beat, mut unanswered) = (interval(HEARTBEAT), 0);
        beat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                frame = connection.listen() => {
                    unanswered = 0;
                    Frames::new(&frame?).try_for_each(|frame| self.take(frame))?;
                }
                Some(message) = self.outbox.recv() => connection.send(&message).await?,
                _ = beat.tick() => {
                    unanswered += 1;
                    let is_primary = self.pool.layout().await?.primaries().any(|now| now == at);
                    if unanswered > UNANSWERED || !is_primary {
                        return Err(Error::Lost(format!("{at}: it is silent, or has been replaced")));
                    }
                    connection.send(&heartbeat).await?;
                }
            }
        }
    }

    fn take(&self, frame: Frame) -> Result<(), Error> {
        let Some(fleet) = self.fleet.upgrade() else { return Ok(()) };
        match Error::check(frame)?.kind() {
            b'>' => {
                let payload = frame.item(2).and_then(Frame::string);
                if let Some(envelope) = payload.and_then(Envelope::decode) {
                    fleet.receive(&self.pool.name, envelope);
                }
            }
            b'*' => {
                let prefix = channel_of("");
                for name in frame.items().filter_map(|name| name.text()?.strip_prefix(&prefix)) {
                    fleet.receive(&self.pool.name, Envelope::bare(Kind::Heartbeat, name));
                }
                self.is_up.store(true, Relaxed);
            }
            _ => {}
        }
        Ok(())
    }
}
