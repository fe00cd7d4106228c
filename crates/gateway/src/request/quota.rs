//! Holding requests to their tenant's memory and keys. `cotenant_quotas` has the logic.

use std::pin::Pin;
use std::sync::{Arc, Weak};

use cotenant_commands::{Action, Command, Growth};
use cotenant_quotas::{Cause, Charge, Denial, Workers};
use cotenant_resp::Request;
use cotenant_scripts::Room;
use cotenant_tenancy::config::{Endpoint, WhenFull};
use futures_channel::oneshot;

use super::Stop;
use crate::backend::Commands;
use crate::client::{ClientId, Wait};
use crate::directory::Directory;
use crate::shared::Shared;
use crate::stats::Limit;
use crate::tenant::{LocalTenant, Tenant};
use crate::worker::Worker;

impl Worker {
    /// Charges a request that is off the fast path, and starts it if there is room.
    pub(super) fn within_quota(
        &mut self,
        id: ClientId,
        command: Command,
        request: Request,
        start: impl FnOnce(&mut Self) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let is_exec = command.action == Action::Exec;
        let tenant = self.clients[id].session.tenant.as_ref();
        let Some(tenant) = tenant.filter(|_| is_exec || command.growth != Growth::None).cloned()
        else {
            return start(self);
        };
        let charge = self.charge_for(id, command, request);
        let keys = || self.stored_keys(id, &tenant, command, request);
        match tenant.teller.admit(&tenant.memory, &charge, keys, self.now) {
            Ok(()) => {}
            Err(Denial::Full(cause)) if is_exec => {
                self.discard(id)?;
                let cause = tenant.refuse_growth(cause, command);
                return Err(Stop::error(format!(
                    "EXECABORT Transaction discarded because of: {cause}"
                )));
            }
            Err(denial) => return Err(tenant.stop_for(denial, command)),
        }
        let result = start(self);
        tenant.teller.conclude(&tenant.memory, &charge, result.is_ok());
        result
    }

    /// As on a full server, a command is refused when it is queued, and again at EXEC.
    pub(super) fn check_quota(
        &self,
        id: ClientId,
        command: Command,
        request: Request,
    ) -> Result<(), Stop> {
        if !command.growth.is_refused_when_full() {
            return Ok(());
        }
        let (tenant, charge) = (self.tenant(id)?, self.charge_for(id, command, request));
        let keys = || self.stored_keys(id, &tenant, command, request);
        let checked = tenant.teller.check(&tenant.memory, &charge, keys, self.now);
        checked.map(drop).map_err(|denial| tenant.stop_for(denial, command))
    }

    fn charge_for(&self, id: ClientId, command: Command, request: Request) -> Charge {
        let mut charge = Charge::default();
        self.for_each_part(id, command, request, |command, request| charge.add(command, request));
        charge
    }

    /// Those that the commands which can grow name.
    fn stored_keys(
        &self,
        id: ClientId,
        tenant: &Tenant,
        command: Command,
        request: Request,
    ) -> Vec<Vec<u8>> {
        let (prefix, mut keys) = (tenant.prefix(self.clients[id].session.database), Vec::new());
        self.for_each_part(id, command, request, |command, request| {
            if !matches!(command.growth, Growth::None | Growth::Frees) {
                command.keys.for_each(request, |at| keys.extend(prefix.store(request.arg(at))));
            }
        });
        keys
    }

    /// The request, or for EXEC those that are queued.
    fn for_each_part(
        &self,
        id: ClientId,
        command: Command,
        request: Request,
        mut visit: impl FnMut(&Command, Request),
    ) {
        match self.clients[id]
            .session
            .transaction
            .as_ref()
            .filter(|_| command.action == Action::Exec)
        {
            Some(its) => {
                its.queued().iter().for_each(|(part, buffer)| visit(part, buffer.request()))
            }
            None => visit(&command, request),
        }
    }
}

impl LocalTenant {
    fn stop_for(&self, denial: Denial, command: Command) -> Stop {
        match denial {
            Denial::Wait => Stop::Wait(Wait::Parked),
            Denial::Full(cause) => Stop::error(self.refuse_growth(cause, command)),
        }
    }

    fn refuse_growth(&self, cause: Cause, command: Command) -> String {
        let limit = match cause {
            Cause::Memory => Limit::Memory,
            Cause::Keys => Limit::Keys,
            Cause::Pool => Limit::PoolMemory,
        };
        self.stats.refused(limit, command.name);
        self.memory.refusal(cause)
    }

    /// For the scripts in the request that is being started.
    pub fn room(&self) -> Room {
        match self.teller.fullness() {
            None => Room::Enough,
            Some(_) if self.memory.is_swamped() => Room::Swamped,
            Some(fullness) if fullness.is_overdrawn => Room::Overdrawn,
            Some(_) => Room::Full,
        }
    }
}

impl Tenant {
    /// Its own `maxmemory` and `maxmemory-policy`, each unless the server's holds for it.
    pub fn memory_settings(&self) -> (Option<u64>, Option<&'static str>) {
        let settings = self.settings();
        let has_quota = settings.max_memory.is_some() || settings.max_keys.is_some();
        let policy = match settings.when_full {
            WhenFull::Evict => Some("allkeys-lru"),
            WhenFull::EvictVolatile => Some("volatile-lru"),
            WhenFull::Reject => has_quota.then_some("noeviction"),
        };
        (settings.max_memory.map(|size| size.0), policy)
    }

    /// Its own lines of INFO's memory section.
    pub fn memory_info(&self) -> String {
        let size = |name, bytes| format!("{name}:{bytes}\n{name}_human:{}\n", human(bytes));
        let (maxmemory, policy) = self.memory_settings();
        let mut lines = size("used_memory", self.memory.used().unwrap_or_default().bytes);
        lines.extend(maxmemory.map(|bytes| size("maxmemory", bytes)));
        lines.extend(policy.map(|policy| format!("maxmemory_policy:{policy}\n")));
        lines
    }
}

/// As INFO writes sizes.
fn human(bytes: u64) -> String {
    let units = [(50, 'P'), (40, 'T'), (30, 'G'), (20, 'M'), (10, 'K')];
    match units.into_iter().find(|(shift, _)| bytes >> shift > 0) {
        Some((shift, unit)) => format!("{:.2}{unit}", bytes as f64 / (1_u64 << shift) as f64),
        None => format!("{bytes}B"),
    }
}

/// The workers, as the accountants see them.
pub struct QuotaWorkers(pub Weak<Shared>);

impl Workers for QuotaWorkers {
    fn drain(&self, pool: &str, silent: Vec<Endpoint>) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        // Nothing is sent on it. It closes when the last link has answered.
        let (pending, drained) = oneshot::channel::<()>();
        let (pending, pool) = (Arc::new(pending), Arc::<str>::from(pool));
        self.tell(move |worker| {
            for link in worker.busy_links(&pool, |_| true) {
                let node = &worker.nodes[worker.links[link].node];
                if node.is_replica || silent.contains(&node.server.endpoint) {
                    continue;
                }
                let pending = pending.clone();
                worker.send_then(link, Commands::one(&["PING"]), move |_, _| drop(pending));
            }
        });
        Box::pin(async { _ = drained.await })
    }

    fn wake(&self) {
        self.tell(Worker::unpark);
    }
}

impl QuotaWorkers {
    fn tell(&self, job: impl FnOnce(&mut Worker) + Clone + Send + 'static) {
        if let Some(shared) = self.0.upgrade() {
            shared.tell_workers(job);
        }
    }
}

impl Shared {
    /// Has these tenants accounted for, by their present settings.
    pub fn keep_accounts(&self, directory: &Directory) {
        self.quotas.serve(directory.pools.values().map(|pool| {
            let tenants = directory.tenants.values().filter(|tenant| tenant.pool == pool.name);
            (pool.servers.clone(), tenants.map(|tenant| tenant.memory.clone()).collect())
        }));
    }
}
