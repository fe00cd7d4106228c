//! One tenant's records, and nobody else's.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use cotenant_tenancy::TenantId;
use parking_lot::Mutex;

use crate::engine::{Limits, Policy};
use crate::record::Records;
use crate::{Delivery, Error, Failure, Pace, Reader, Result, Sink, Tenants};

type Write = dyn FnMut(&Records) -> io::Result<()> + Send;

pub struct Tail {
    only: TenantId,
    write: Arc<Mutex<Write>>,
}

impl Tail {
    /// `write` may block. Its records are committed once it returns, and its error ends the tail.
    pub fn new(
        only: TenantId,
        write: impl FnMut(&Records) -> io::Result<()> + Send + 'static,
    ) -> Self {
        Self { only, write: Arc::new(Mutex::new(write)) }
    }
}

impl Sink for Tail {
    type Settings = ();
    const PACE: Pace = Pace::Always;

    fn limits(&self) -> Limits {
        Limits { workers: 1, stall_after: Duration::from_secs(86_400), ..Limits::default() }
    }

    fn only(&self) -> Option<TenantId> {
        Some(self.only.clone())
    }

    fn check(&self, reader: &Reader, tenants: &Tenants<()>) -> Result<()> {
        if reader.exactly_once || tenants.get(&self.only).is_none() {
            return Err(Error::Settings(
                "a tail needs a valid tenant, and has no transactions".into(),
            ));
        }
        Ok(())
    }

    fn policy(&self, (): &()) -> Policy {
        Policy { max_records: usize::MAX, ..Policy::default() }
    }

    async fn deliver(&self, delivery: Delivery<'_, ()>) -> Result<(), Failure> {
        let (write, records) = (self.write.clone(), delivery.records.clone());
        let written = tokio::task::spawn_blocking(move || write.lock()(&records)).await;
        let written = written.unwrap_or_else(|_| Err(io::ErrorKind::Other.into()));
        written.map_err(|error| Failure::Fatal(Error::Output(error.kind())))
    }
}
