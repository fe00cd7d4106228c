//! Where the workers and a pool's accountant meet.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::Account;
use crate::large::LargeKeys;
use crate::outage::Outage;

/// What a tenant may write before the pool's servers have been heard from.
const FIRST_SHARE: u64 = 256 << 10;

pub(crate) struct Desk {
    /// The pool's accounts, when they or their limits have changed.
    pub roster: Mutex<Option<Vec<Arc<Account>>>>,
    /// Those that have been added since.
    pub newcomers: Mutex<Vec<Arc<Account>>>,
    /// Those that have been charged or refused since the last round. Idle ones cost nothing.
    pub active: Mutex<Vec<Arc<Account>>>,
    pub large_keys: Mutex<LargeKeys>,
    pub is_urged: AtomicBool,
    pub bell: Notify,
    /// The most credit in bytes that any one tenant has, to keep servers below `maxmemory`.
    pub share: AtomicU64,
    /// The servers cannot be measured.
    pub is_blind: AtomicBool,
    /// While some shard is silent. The flag spares writes the lock at other times.
    outage: RwLock<Option<Outage>>,
    has_outage: AtomicBool,
}

impl Desk {
    pub fn new() -> Self {
        Self {
            roster: Mutex::default(),
            newcomers: Mutex::default(),
            active: Mutex::default(),
            large_keys: Mutex::default(),
            is_urged: false.into(),
            bell: Notify::new(),
            share: FIRST_SHARE.into(),
            is_blind: false.into(),
            outage: RwLock::default(),
            has_outage: false.into(),
        }
    }

    pub fn set_outage(&self, outage: &Outage) {
        *self.outage.write() = outage.is_any().then(|| outage.clone());
        self.has_outage.store(outage.is_any(), SeqCst);
    }

    /// `None` while all shards answer.
    #[inline]
    pub fn with_outage<T>(&self, read: impl FnOnce(&Outage) -> T) -> Option<T> {
        self.has_outage.load(Relaxed).then(|| self.outage.read().as_ref().map(read))?
    }

    /// Asks for a round now.
    pub fn urge(&self) {
        if !self.is_urged.swap(true, SeqCst) {
            self.bell.notify_one();
        }
    }
}
