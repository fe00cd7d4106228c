//! The part of Kafka's protocol that cotenant needs, over the messages of `kafka-protocol`.
//!
//! General clients hand over one allocated record at a time and keep one position per partition.
//! The engine needs whole batches, from any offset: see docs/kafka-benchmarks.md.

mod coalesce;
mod connection;
mod coordinator;
mod fetch;
mod group;
mod metadata;
mod partition_writer;
mod producer;
pub(crate) mod sasl;
mod settings;
mod tls;
mod topics;
mod transaction;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{ApiKey, TopicName};
use kafka_protocol::protocol::{Request, StrBytes};
use parking_lot::Mutex;

pub(crate) use coalesce::Coalescer;
pub use fetch::{Fetched, Position, TopicReader};
pub(crate) use group::Member;
pub use group::{Commit, Group};
pub use producer::{Producer, WriteError, partition_of};
pub use settings::Properties;
pub(crate) use settings::Settings;
pub use topics::NewTopic;

use crate::Result;
use connection::{Connection, broken};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_IDLE_CONNECTIONS: usize = 8;
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(20);

type Address = Arc<str>;

/// Connections to a Kafka cluster. Clones share them.
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    settings: Settings,
    idle: Mutex<HashMap<Address, Vec<Connection>>>,
    metadata: metadata::Cache,
}

impl Cluster {
    /// Returns once a broker has answered, or `default.api.timeout.ms` has passed.
    pub async fn connect(properties: Properties) -> Result<Self> {
        let settings = Settings::try_from(properties)?;
        let metadata = metadata::Cache::new(&settings.bootstrap);
        let cluster = Self(Arc::new(Shared { settings, idle: Mutex::default(), metadata }));
        match cluster.look_up(Some(Vec::new())).await {
            Err(error) if error.is_transient() => {
                tracing::warn!("{error}; trying for {:?}", cluster.settings().patience);
                cluster.persist(|| cluster.look_up(Some(Vec::new()))).await
            }
            first => first,
        }?;
        Ok(cluster)
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// Repeats `attempt` while its errors are transient, for `default.api.timeout.ms` at most.
    pub(crate) async fn persist<T, F>(&self, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut backoff = Backoff::new(self.settings().patience);
        let mut complain_at = Instant::now() + COMPLAINT_INTERVAL;
        loop {
            match attempt().await {
                Err(error) if error.is_transient() && backoff.wait().await => {
                    if complain_at <= Instant::now() {
                        complain_at = Instant::now() + COMPLAINT_INTERVAL;
                        tracing::warn!("{error}; still trying");
                    }
                }
                result => return result,
            }
        }
    }

    async fn call<R: Request>(&self, address: &Address, request: &R) -> Result<R::Response> {
        let settings = self.settings();
        let waits_for_group =
            [ApiKey::JoinGroup as i16, ApiKey::SyncGroup as i16].contains(&R::KEY);
        let extra = if waits_for_group { settings.rebalance_timeout } else { Duration::ZERO };
        let timed_out = |_| broken(address, "it did not answer in time");

        let idle = self.0.idle.lock().get_mut(address).and_then(Vec::pop);
        let mut connection = match idle.filter(Connection::is_fresh) {
            Some(connection) => connection,
            None => {
                let opening = Box::pin(Connection::open(address, settings));
                tokio::time::timeout(CONNECT_TIMEOUT, opening).await.map_err(timed_out)??
            }
        };
        let answer =
            tokio::time::timeout(settings.request_timeout + extra, connection.call(request));
        let response = answer.await.map_err(timed_out).flatten();

        let mut idle = self.0.idle.lock();
        let pool = idle.entry(address.clone()).or_default();
        if response.is_err() {
            pool.clear();
        } else if pool.len() < MAX_IDLE_CONNECTIONS {
            pool.push(connection);
        }
        response
    }

    /// Sends a request that any broker can answer, or forward to the controller.
    pub(crate) async fn call_any<R: Request>(&self, request: &R) -> Result<R::Response> {
        let mut addresses = self.0.metadata.addresses().into_iter().peekable();
        loop {
            let address = addresses.next().expect("there is always a bootstrap address");
            match self.call(&address, request).await {
                Err(error) if error.is_transient() => {
                    self.0.metadata.avoid(&address);
                    if addresses.peek().is_none() {
                        return Err(error);
                    }
                }
                result => return result,
            }
        }
    }

    /// As [`Self::call_any`], for a request that changes the cluster or reads its settings.
    pub(crate) async fn call_admin<R: Request>(&self, request: &R) -> Result<R::Response> {
        self.persist(|| async {
            let controller = self.0.metadata.controller();
            let response = self.call(&controller, request).await;
            if response.is_err() {
                self.look_up(Some(Vec::new())).await?;
            }
            response
        })
        .await
    }
}

/// Growing pauses between attempts, up to a deadline.
pub(crate) struct Backoff {
    pause: Duration,
    deadline: Instant,
}

impl Backoff {
    pub fn new(patience: Duration) -> Self {
        Self { pause: Duration::from_millis(5), deadline: Instant::now() + patience }
    }

    /// False, at once, if it is time to give up.
    pub async fn wait(&mut self) -> bool {
        if Instant::now() >= self.deadline {
            return false;
        }
        tokio::time::sleep(self.pause).await;
        self.pause = (self.pause * 2).min(Duration::from_millis(500));
        true
    }
}

pub(crate) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}

pub(crate) fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}
