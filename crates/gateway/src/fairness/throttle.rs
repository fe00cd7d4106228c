//! Holding a tenant to its rates and its number of connections.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cotenant_commands::{Action, Command, Flags};

use crate::client::{ClientId, Wait};
use crate::request::{Answer, Stop};
use crate::stats::Limit;
use crate::tenant::LocalTenant;
use crate::worker::Worker;
use crate::worker::task::sleep;

/// So that a reload, or a larger share of the rate, is noticed soon.
const LONGEST_NAP: Duration = Duration::from_millis(20);
/// Logins are paced only while another tenant has been at work this lately.
const NEIGHBOURS_AT_WORK: Duration = Duration::from_secs(2);

impl Worker {
    /// How many requests and bytes the tenant's rates let this client send now.
    #[inline]
    pub fn rate_allowance(&self, id: ClientId, tenant: &LocalTenant) -> [u64; 2] {
        if !tenant.fair.has_rates.load(Relaxed) {
            return [u64::MAX; 2];
        }
        let available = tenant.fair.limiter.lock().available(self.now);
        let has_turn = self.fair.served == Some(id) || !tenant.local_fair.has_timer.get();
        available.map(|amount| if has_turn || amount == u64::MAX { amount } else { 0 })
    }

    /// Makes a request that is over a rate wait, or refuses it.
    pub fn check_rates(
        &mut self,
        id: ClientId,
        tenant: &Rc<LocalTenant>,
        command: &Command,
    ) -> Result<(), Stop> {
        let counts = !command.flags.has(Flags::NO_AUTH) && !self.clients[id].is_repeating;
        self.fair.starting.counts_for_rates = counts;
        let limit = match self.rate_allowance(id, tenant) {
            _ if !counts || self.clients[id].verdict.is_some() => return Ok(()),
            [0, _] => Limit::Ops,
            [_, 0] => Limit::Bytes,
            _ => return Ok(()),
        };
        if !tenant.fair.rejects.load(Relaxed) {
            self.clients[id].is_queued = true;
            tenant.local_fair.over_rate.borrow_mut().push_back((id, limit, self.now));
            if !tenant.local_fair.has_timer.get() {
                self.nap_for_rate(tenant.clone());
            }
            return Err(Stop::Wait(Wait::Replies));
        }
        // A transaction is judged by its first command: a long one would otherwise never pass.
        let transaction = self.clients[id].session.transaction.as_ref();
        let is_admitted = transaction.is_some_and(|queued| queued.len() > 0);
        self.fair.starting.counts_for_rates = is_admitted;
        if is_admitted || !may_be_refused(command) {
            return Ok(());
        }
        tenant.stats.refused(limit, command.name);
        let rates = tenant.settings().rates;
        Err(Stop::error(match (limit, rates.max_ops, rates.max_bandwidth) {
            (Limit::Ops, Some(most), _) => {
                format!("ERR tenant quota exceeded: {most} requests per second (max_ops)")
            }
            (_, _, most) => format!(
                "ERR tenant quota exceeded: {} bytes per second (max_bandwidth)",
                most.unwrap_or_default().0
            ),
        }))
    }

    fn nap_for_rate(&mut self, tenant: Rc<LocalTenant>) {
        // The jitter keeps one worker from always waking first.
        let jitter = Duration::from_micros(rand::random_range(0..2000));
        let nap = tenant.fair.limiter.lock().wait().min(LONGEST_NAP) + jitter;
        tenant.local_fair.has_timer.set(true);
        self.after(nap, move |worker| worker.serve_within_rate(tenant));
    }

    fn serve_within_rate(&mut self, tenant: Rc<LocalTenant>) {
        let (fair, queue) = (&tenant.fair, &tenant.local_fair.over_rate);
        let waiting = queue.borrow().len();
        for _ in 0..waiting {
            if fair.limiter.lock().available(self.now).contains(&0) && !fair.rejects.load(Relaxed) {
                break;
            }
            let Some((client, limit, since)) = queue.borrow_mut().pop_front() else { break };
            tenant.stats.throttled(limit, self.now - since);
            self.end_wait(client);
        }
        let is_empty = queue.borrow().is_empty();
        if is_empty { tenant.local_fair.has_timer.set(false) } else { self.nap_for_rate(tenant) }
    }

    /// Makes the client one of the tenant's, unless that is one too many.
    pub fn join_tenant(&mut self, id: ClientId, tenant: Rc<LocalTenant>) -> Result<(), Stop> {
        let is_own =
            self.clients[id].session.tenant.as_ref().is_some_and(|t| Rc::ptr_eq(t, &tenant));
        // Held until the client is counted, so that two workers cannot take the last place.
        let limiter = tenant.fair.limiter.lock();
        let room = limiter.room_for_clients(self.now);
        if is_own || tenant.clients.load(Relaxed) < room {
            self.set_tenant(id, Some(tenant.clone()));
            if room < usize::MAX {
                tenant.fair.note_use();
            }
            return Ok(());
        }
        drop(limiter);
        tenant.stats.refused(Limit::Connections, "auth");
        Err(Stop::error("ERR max number of clients reached: tenant quota exceeded (max_clients)"))
    }

    /// The answer to a login that has succeeded. In a storm of them, it comes late.
    pub fn pace_login(&mut self, id: ClientId, reply: Vec<u8>) -> Result<Answer, Stop> {
        let tenant = self.tenant(id)?;
        let lane = self.lane(&tenant, tenant.node());
        let delay = match self.fair.lanes[lane].has_neighbours(NEIGHBOURS_AT_WORK, self.now) {
            true => tenant.fair.limiter.lock().book_login(self.now),
            false => Duration::ZERO,
        };
        if delay.is_zero() {
            return Ok(Answer::Now(reply));
        }
        tenant.stats.throttled(Limit::Login, delay);
        Answer::later(async move {
            sleep(delay).await;
            Ok(reply)
        })
    }
}

/// Refusing SELECT, MULTI or WATCH would change what the requests pipelined behind it do.
fn may_be_refused(command: &Command) -> bool {
    use Action::{Discard, Exec, Local, Multi, Unsubscribe, Unwatch, Watch};
    use cotenant_commands::Local::{Info, OtherClients, PubSub};
    match command.action {
        Local(local) => matches!(local, Info | OtherClients | PubSub),
        action => !matches!(action, Multi | Exec | Discard | Watch | Unwatch | Unsubscribe(_)),
    }
}
