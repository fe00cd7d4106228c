//! Where batches go.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cotenant_tenancy::TenantId;

use super::{Output, Reader};
use crate::client::WriteError;
use crate::engine::{Limits, Policy};
use crate::record::Records;
use crate::{Error, Result};

pub trait Sink: Send + Sync + 'static {
    /// What can differ from tenant to tenant.
    type Settings: Send + Sync + 'static;

    const PACE: Pace;

    /// The default suits a sink whose tenants all share one producer.
    fn limits(&self) -> Limits {
        Limits { workers: 4096, stall_after: Duration::from_secs(5), ..Limits::default() }
    }

    /// The one tenant that this sink reads. Such a sink writes no topics, so it has no spill.
    fn only(&self) -> Option<TenantId> {
        None
    }

    /// Refuses settings that cannot work, at the start and at each reload.
    fn check(&self, reader: &Reader, tenants: &Tenants<Self::Settings>) -> Result<()>;

    fn policy(&self, settings: &Self::Settings) -> Policy;

    fn deliver(
        &self,
        delivery: Delivery<'_, Self::Settings>,
    ) -> impl Future<Output = Result<(), Failure>> + Send;
}

/// Whether the shared reader waits for a sink that has plenty to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// Tenants have sinks of their own, so waiting for one would delay the others.
    Never,
    /// Tenants share the sink, so running ahead would only mean reading twice.
    Briefly,
    /// There is one tenant.
    Always,
}

pub struct Delivery<'a, T> {
    pub tenant: &'a TenantId,
    pub settings: &'a T,
    /// Whether the tenant is known by name, and not only let in as one of the others.
    pub declared: bool,
    pub records: &'a Arc<Records>,
    /// 1, plus the failed deliveries of the first record.
    pub attempt: u32,
    pub output: &'a Output,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The tenant backs off, and its first record is tried again.
    #[error("{0}")]
    Retry(String),
    /// As `Retry`, for a write to Kafka.
    #[error(transparent)]
    Write(#[from] WriteError),
    /// The records go to the quarantine topic with this reason.
    #[error("{0}")]
    Quarantine(&'static str),
    /// The pipeline ends.
    #[error(transparent)]
    Fatal(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Write(error.into())
    }
}

/// The valid tenants, each with its settings. Records of any other go to quarantine.
#[derive(Clone, Debug)]
pub struct Tenants<T> {
    pub declared: HashMap<TenantId, T>,
    /// For every other well-formed id.
    pub others: Option<T>,
}

impl<T> Tenants<T> {
    /// Every well-formed id is a tenant, with these settings.
    pub fn any(settings: T) -> Self {
        Self { declared: HashMap::new(), others: Some(settings) }
    }

    pub fn get(&self, id: &TenantId) -> Option<&T> {
        self.declared.get(id).or(self.others.as_ref())
    }
}
