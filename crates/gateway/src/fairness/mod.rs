//! Keeping one tenant's load from becoming another's outage.
//!
//! ```text
//! request ─> within its rates? ─> its turn at the server? ─> link ─> reply
//!            limiter, throttle    scheduler, lanes, turn              charge, timing ─> estimates
//! ```
//!
//! What must stay true: whatever a lane reserves is released exactly once, by a reply or a failure.

mod charge;
mod estimates;
mod gossip;
mod lanes;
mod limiter;
mod rate;
mod scheduler;
#[cfg(test)]
mod simulation;
mod throttle;
mod timing;
mod turn;

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Weak};
use std::time::Instant;

use cotenant_tenancy::config::{self, WhenOverRate};
use parking_lot::Mutex;

use crate::backend::NodeId;
use crate::client::ClientId;
use crate::slicing::BigKeys;
use crate::stats::Limit;
pub use charge::Charge;
pub use estimates::Classes;
use estimates::Estimates;
pub use gossip::start_gossip;
pub use lanes::Lanes;
use lanes::{LaneId, SharedScheduler};
use limiter::Limiter;
pub use timing::{call_in_turn, measure_round_trip};
pub use turn::Budget;

/// A tenant's part, which all workers share.
pub struct Fairness {
    weight: AtomicU32,
    /// Copies of settings, where the fast path can read them without a lock.
    has_rates: AtomicBool,
    rejects: AtomicBool,
    /// Set while other gateways may need to hear of it.
    is_used: AtomicBool,
    limiter: Mutex<Limiter>,
    pub estimates: Estimates,
    pub big_keys: BigKeys,
}

impl Fairness {
    pub fn new(settings: &config::Tenant) -> Self {
        let fairness = Self {
            weight: 1.into(),
            has_rates: false.into(),
            rejects: false.into(),
            is_used: false.into(),
            limiter: Mutex::new(Limiter::new(&settings.rates, Instant::now())),
            estimates: Estimates::default(),
            big_keys: BigKeys::default(),
        };
        fairness.configure(settings);
        fairness
    }

    pub fn configure(&self, settings: &config::Tenant) {
        let rates = &settings.rates;
        self.limiter.lock().configure(rates, Instant::now());
        self.weight.store(settings.weight, Relaxed);
        self.has_rates.store(rates.max_ops.is_some() || rates.max_bandwidth.is_some(), Relaxed);
        self.rejects.store(rates.when_over == WhenOverRate::Reject, Relaxed);
        if rates.max_clients.is_some() {
            self.note_use();
        }
    }

    #[inline]
    fn note_use(&self) {
        if !self.is_used.load(Relaxed) {
            self.is_used.store(true, Relaxed);
        }
    }

    /// Counts against its rates. Negative bytes correct an earlier guess.
    #[inline]
    pub fn take(&self, requests: u32, bytes: i64) {
        if self.has_rates.load(Relaxed) {
            self.limiter.lock().take(requests, bytes);
            self.note_use();
        }
    }
}

/// A tenant's part on one worker.
pub struct LocalFairness {
    lanes: RefCell<Vec<(NodeId, LaneId)>>,
    /// What its next reply is expected to take: an average of the latest.
    reply_bytes: Cell<u32>,
    /// Estimated server time to go until a run is timed as a sample.
    until_sample: Cell<i64>,
    /// After a reply was late, every run that could have been the cause is timed until then.
    doubted_until: Cell<Option<Instant>>,
    /// Its clients that wait for a rate, and since when. A timer serves them.
    over_rate: RefCell<VecDeque<(ClientId, Limit, Instant)>>,
    has_timer: Cell<bool>,
}

impl Default for LocalFairness {
    fn default() -> Self {
        Self {
            lanes: RefCell::default(),
            reply_bytes: Cell::new(256),
            until_sample: Cell::new(timing::SAMPLE_EVERY),
            doubted_until: Cell::new(None),
            over_rate: RefCell::default(),
            has_timer: Cell::new(false),
        }
    }
}

type WeakScheduler = Weak<Mutex<scheduler::Scheduler<(usize, LaneId)>>>;

/// One for each server in use, by its address. Pools on the same server share it.
#[derive(Default)]
pub struct Schedulers(Mutex<HashMap<String, WeakScheduler>>);

impl Schedulers {
    fn of(&self, server: String) -> SharedScheduler {
        let all = &mut *self.0.lock();
        all.get(&server).and_then(Weak::upgrade).unwrap_or_else(|| {
            let scheduler = SharedScheduler::default();
            all.retain(|_, scheduler| scheduler.strong_count() > 0);
            all.insert(server, Arc::downgrade(&scheduler));
            scheduler
        })
    }

    fn all(&self) -> Vec<(String, SharedScheduler)> {
        let all = self.0.lock();
        all.iter().filter_map(|(server, weak)| Some((server.clone(), weak.upgrade()?))).collect()
    }
}
