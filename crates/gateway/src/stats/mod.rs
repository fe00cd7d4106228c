//! What each tenant has done on this gateway since it started.

mod counts;
mod incidents;
mod roster;
mod slowlog;
mod timing;

use std::sync::Arc;
use std::time::Duration;

use cotenant_tenancy::{TenantId, config};
use parking_lot::Mutex;

pub use counts::{Counts, LATENCY_BOUNDS, Totals};
pub use incidents::{Incidents, Limit};
pub use roster::Roster;
pub use slowlog::{SlowEntry, SlowLog, without_values};
pub use timing::Timings;

pub struct TenantStats {
    tenant: TenantId,
    /// One for each worker that has served it.
    counts: Mutex<Vec<Arc<Counts>>>,
    incidents: Mutex<incidents::Log>,
    pub slowlog: SlowLog,
}

impl TenantStats {
    pub fn new(tenant: &TenantId, settings: &config::Tenant) -> Arc<Self> {
        let slowlog = SlowLog::default();
        slowlog.set_threshold(settings.slowlog_threshold);
        Arc::new(Self {
            tenant: tenant.clone(),
            counts: Mutex::default(),
            incidents: Mutex::default(),
            slowlog,
        })
    }

    /// Counters for one thread to write.
    pub fn counts_for_worker(&self) -> Arc<Counts> {
        let all = &mut *self.counts.lock();
        let unused = all.iter_mut().position(|counts| Arc::get_mut(counts).is_some());
        let index = unused.unwrap_or_else(|| {
            all.push(Arc::default());
            all.len() - 1
        });
        all[index].clone()
    }

    pub fn totals(&self) -> Totals {
        self.counts.lock().iter().fold(Totals::default(), |totals, counts| counts.add_to(totals))
    }

    pub fn incidents(&self) -> Incidents {
        self.incidents.lock().totals()
    }

    /// The lines of INFO's section `Stats`.
    pub fn info(&self) -> String {
        let (totals, incidents) = (self.totals(), self.incidents());
        let refused = |limit: Limit| incidents.refusals.get(limit.as_str()).copied().unwrap_or(0);
        let fields = [
            ("total_connections_received", totals.connections),
            ("total_commands_processed", totals.commands),
            ("total_net_input_bytes", totals.in_bytes),
            ("total_net_output_bytes", totals.out_bytes),
            ("rejected_connections", refused(Limit::Connections)),
            ("keyspace_hits", totals.hits),
            ("keyspace_misses", totals.misses),
            ("total_error_replies", totals.errors),
            ("acl_access_denied_auth", refused(Limit::Login)),
            ("acl_access_denied_cmd", refused(Limit::Command)),
        ];
        fields.map(|(name, value)| format!("{name}:{value}")).join("\n")
    }

    /// Counts and logs a refusal. `subject` is such as a command's name, never a key or a value.
    pub fn refused(&self, limit: Limit, subject: &str) {
        let Some(count) = self.incidents.lock().refuse(limit) else { return };
        let tenant = self.tenant.as_str();
        match limit {
            Limit::Login => tracing::warn!(tenant, peer = subject, count, "failed login"),
            _ => tracing::warn!(tenant, limit = limit.as_str(), subject, count, "refused"),
        }
    }

    /// Counts and logs one wait.
    pub fn throttled(&self, limit: Limit, waited: Duration) {
        let Some(count) = self.incidents.lock().throttle(limit, waited) else { return };
        tracing::info!(tenant = self.tenant.as_str(), limit = limit.as_str(), count, "throttled");
    }
}
