//! One group for all tenants, and one tenant's batch to each call of a handler.

use std::sync::Arc;
use std::time::Duration;

use cotenant_tenancy::TenantId;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::engine::{Limits, Policy};
use crate::pipeline::restore_set_aside;
use crate::record::{RecordJson, Records};
use crate::{Delivery, Error, Failure, Output, Pace, Reader, Result, Sink, TenantSource, Tenants};

/// How much of a handler's error goes into logs and headers.
const REASON_CHARS: usize = 300;

pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

/// Takes one tenant's batches. A batch can come again, after an error, a timeout or a crash.
///
/// A handler must not block its thread: that would hold up other tenants.
pub trait Handler: Send + Sync + 'static {
    /// `Ok` means that every record is dealt with. The future is dropped at the timeout.
    fn handle(&self, call: Call<'_>) -> impl Future<Output = Result<(), HandlerError>> + Send;

    /// Whether the handler keeps to [`Call::timeout`] itself, as one that queues calls should.
    fn keeps_time(&self) -> bool {
        false
    }
}

/// Serializes to the JSON that HTTP and process handlers get.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub tenant: &'a TenantId,
    pub topic: &'a str,
    /// In offset order within each partition.
    pub records: &'a Records,
    /// 1, plus the failed calls with the first of these records.
    pub attempt: u32,
    pub timeout: Duration,
}

impl Call<'_> {
    pub fn to_json(&self) -> Vec<u8> {
        let mut json = Vec::with_capacity(self.records.size() * 2);
        serde_json::to_writer(&mut json, self).expect("a call has only plain fields");
        json
    }

    pub(super) fn timed_out(&self) -> HandlerError {
        format!("no answer within {:?}", self.timeout).into()
    }
}

impl Serialize for Call<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("version", &1)?;
        map.serialize_entry("tenant", self.tenant)?;
        map.serialize_entry("topic", self.topic)?;
        map.serialize_entry("attempt", &self.attempt)?;
        map.serialize_entry("records", &self.records.iter().map(RecordJson).collect::<Vec<_>>())?;
        map.end()
    }
}

trait AnyHandler: Send + Sync {
    fn call<'a>(&'a self, call: Call<'a>) -> BoxFuture<'a, Result<(), HandlerError>>;
}

impl<H: Handler> AnyHandler for H {
    fn call<'a>(&'a self, call: Call<'a>) -> BoxFuture<'a, Result<(), HandlerError>> {
        Box::pin(async move {
            let handled =
                std::panic::AssertUnwindSafe(async { self.handle(call).await }).catch_unwind();
            let handled =
                handled.map(|result| result.unwrap_or_else(|_| Err("the handler panicked".into())));
            if self.keeps_time() {
                return handled.await;
            }
            tokio::time::timeout(call.timeout, handled)
                .await
                .unwrap_or_else(|_| Err(call.timed_out()))
        })
    }
}

/// How one tenant's records are handled. Clones share the handler.
#[derive(Clone)]
pub struct Handling {
    handler: Arc<dyn AnyHandler>,
    pub policy: Policy,
    pub timeout: Duration,
    /// A record that has failed this often goes to the dead-letter topic. With `None` it blocks
    /// its tenant until it is taken.
    pub dead_letter_after: Option<u32>,
}

impl Handling {
    pub fn new(handler: impl Handler) -> Self {
        let timeout = Duration::from_secs(30);
        Self {
            handler: Arc::new(handler),
            policy: Policy::default(),
            timeout,
            dead_letter_after: None,
        }
    }
}

pub struct Dispatch {
    /// See [`Limits::workers`].
    pub workers: usize,
    /// While redriving, the topic that the records first came from.
    origin: Option<String>,
}

impl Default for Dispatch {
    fn default() -> Self {
        Self { workers: Limits::default().workers, origin: None }
    }
}

impl Dispatch {
    /// Turns a dispatcher and its reader into ones that give its dead letters, as they first were,
    /// to the handlers again. A record that fails again blocks its tenant.
    pub fn redrive(self, reader: &Reader) -> (Self, Reader) {
        let source = TenantSource::LastHeader(Output::TENANT_HEADER.into());
        let group = format!("{}.redrive", reader.group);
        let mut again = Reader::new(&reader.side_topics.dead_letter, &group, source);
        again.side_topics.replication = reader.side_topics.replication;
        (again.until_idle, again.buffer_bytes) = (true, reader.buffer_bytes);
        (Self { origin: Some(reader.topic.clone()), ..self }, again)
    }
}

impl Sink for Dispatch {
    type Settings = Handling;
    const PACE: Pace = Pace::Never;

    fn limits(&self) -> Limits {
        Limits { workers: self.workers, ..Limits::default() }
    }

    fn check(&self, reader: &Reader, _: &Tenants<Handling>) -> Result<()> {
        if reader.exactly_once {
            return Err(Error::Settings("a handler's work cannot be part of a transaction".into()));
        }
        Ok(())
    }

    fn policy(&self, handling: &Handling) -> Policy {
        handling.policy.clone()
    }

    async fn deliver(&self, delivery: Delivery<'_, Handling>) -> Result<(), Failure> {
        let Delivery { tenant, settings, records, attempt, output, .. } = delivery;
        let restored = self.origin.as_ref().map(|_| restore_set_aside(records));
        let call = Call {
            tenant,
            topic: self.origin.as_ref().unwrap_or(&output.reader.topic),
            records: restored.as_ref().unwrap_or(records.as_ref()),
            attempt,
            timeout: settings.timeout,
        };
        let Err(error) = settings.handler.call(call).await else { return Ok(()) };
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let reason: String = error.to_string().chars().take(REASON_CHARS).map(printable).collect();

        // A failed batch is tried again from its first record alone, which shows whose fault it is.
        let is_spent = settings.dead_letter_after.is_some_and(|limit| attempt >= limit);
        if !(is_spent && records.len() == 1 && self.origin.is_none()) {
            return Err(Failure::Retry(format!("{reason:?}")));
        }
        let topic = &output.reader.side_topics.dead_letter;
        Box::pin(output.set_aside(topic, Some(tenant), records, |_| reason.clone())).await?;
        tracing::warn!(
            "a record of tenant {tenant} went to {topic} after {attempt} attempts: {reason:?}"
        );
        Ok(())
    }
}
