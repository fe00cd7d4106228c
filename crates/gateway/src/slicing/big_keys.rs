//! What a gateway knows of a tenant's big collections, and whose writers it holds.
//!
//! The fast path does not look at keys. So a large reply only raises an alert. While that lasts,
//! the tenant's whole reads go one by one and are timed, which shows the key.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use cotenant_commands::{CostClass, Flags};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::fairness::Classes;
use crate::shared::Shared;
use crate::tenant::Tenant;
use crate::worker::Worker;

const ALERT: Duration = Duration::from_secs(60);
/// Within this time, an HKEYS and an HVALS count as a pair.
const PAIRING: Duration = Duration::from_secs(10);
/// Beyond this, all are forgotten and found again.
const MOST_KEYS: usize = 4096;
/// Each takes a connection to the server, and holds its reply in memory.
const MOST_READS_AT_ONCE: usize = 2;

pub struct BigKeys {
    is_alert: AtomicBool,
    holds: AtomicUsize,
    pub(super) reads: Semaphore,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    alert_until: Option<Instant>,
    hasher: RandomState,
    hashes: HashSet<u64>,
    /// A large HKEYS or HVALS that was not sliced. A scan's order differs, so its partner is not.
    unpaired: Option<(CostClass, Instant)>,
    held: Vec<Vec<u8>>,
}

impl Default for BigKeys {
    fn default() -> Self {
        let reads = Semaphore::new(MOST_READS_AT_ONCE);
        Self { is_alert: false.into(), holds: 0.into(), reads, state: Mutex::default() }
    }
}

impl BigKeys {
    /// The commands that must leave the fast path for now.
    #[inline]
    pub fn diverted(&self) -> Flags {
        let when = |condition: bool, flags| if condition { flags } else { Flags::default() };
        when(self.is_alert(), Flags::WHOLE_READ) | when(self.has_holds(), Flags::WRITE)
    }

    #[inline]
    pub fn is_alert(&self) -> bool {
        self.is_alert.load(Acquire)
    }

    #[inline]
    pub(super) fn has_holds(&self) -> bool {
        self.holds.load(Acquire) > 0
    }

    pub(super) fn alert(&self, now: Instant) {
        let mut state = self.state.lock();
        state.alert_until = Some(now + ALERT);
        self.is_alert.store(true, Release);
    }

    /// Ends an alert whose time is up.
    pub(super) fn is_still_alert(&self, now: Instant) -> bool {
        if !self.is_alert() {
            return false;
        }
        let mut state = self.state.lock();
        if state.alert_until.take_if(|until| *until <= now).is_some() {
            state.hashes = HashSet::new();
            self.is_alert.store(false, Release);
        }
        state.alert_until.is_some()
    }

    pub(super) fn contains(&self, key: &[u8]) -> bool {
        let state = self.state.lock();
        state.hashes.contains(&state.hasher.hash_one(key))
    }

    pub fn set(&self, key: &[u8], is_big: bool) {
        let state = &mut *self.state.lock();
        if state.hashes.len() >= MOST_KEYS {
            state.hashes.clear();
        }
        let hash = state.hasher.hash_one(key);
        _ = if is_big { state.hashes.insert(hash) } else { state.hashes.remove(&hash) };
    }

    /// For a run with whole reads that were not sliced.
    pub fn note_large_reply(&self, classes: Classes, has_neighbours: bool, now: Instant) {
        if !self.is_alert() {
            let half = match [CostClass::HKEYS, CostClass::HVALS].map(|half| classes.has(half)) {
                [true, false] => Some(CostClass::HKEYS),
                [false, true] => Some(CostClass::HVALS),
                _ => None,
            };
            let unpaired = half.filter(|half| !self.completes_pair(*half, now));
            self.state.lock().unpaired = unpaired.map(|half| (half, now));
        }
        if has_neighbours {
            self.alert(now);
        }
    }

    /// Whether this HKEYS or HVALS is the partner of one that was not sliced. There is only one.
    pub(super) fn completes_pair(&self, class: CostClass, now: Instant) -> bool {
        let unpaired = self.state.lock().unpaired.take();
        unpaired.is_some_and(|(first, at)| first != class && now - at < PAIRING)
    }

    pub(super) fn is_held(&self, keys: &[Vec<u8>]) -> bool {
        self.state.lock().held.iter().any(|held| keys.contains(held))
    }
}

/// While it lives, no worker starts a write that names the key.
pub struct KeyHold {
    key: Vec<u8>,
    tenant: Arc<Tenant>,
    shared: Arc<Shared>,
}

impl KeyHold {
    pub fn new(key: &[u8], tenant: Arc<Tenant>, shared: Arc<Shared>) -> Self {
        tenant.fair.big_keys.state.lock().held.push(key.into());
        tenant.fair.big_keys.holds.fetch_add(1, Release);
        Self { key: key.into(), tenant, shared }
    }
}

impl Drop for KeyHold {
    fn drop(&mut self) {
        let big_keys = &self.tenant.fair.big_keys;
        let held = &mut big_keys.state.lock().held;
        held.iter().position(|key| *key == self.key).map(|at| held.swap_remove(at));
        big_keys.holds.fetch_sub(1, Release);
        self.shared.tell_workers(Worker::unpark);
    }
}
