//! Where the workers and a pool's accountant meet.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Account;

/// What a tenant may write before the pool's servers have been heard from.
const FIRST_SHARE: u64 = 256 << 10;

pub(crate) struct Desk {
    /// The pool's accounts, when they or their limits have changed.
    pub roster: Mutex<Option<Vec<Arc<Account>>>>,
    /// Those that have been charged or refused since the last round. Idle ones cost nothing.
    pub active: Mutex<Vec<Arc<Account>>>,
    pub is_urged: AtomicBool,
    pub bell: Notify,
    /// The most credit in bytes that any one tenant has, to keep servers below `maxmemory`.
    pub share: AtomicU64,
    /// The servers cannot be measured.
    pub is_blind: AtomicBool,
}

impl Desk {
    pub fn new() -> Self {
        Self {
            roster: Mutex::default(),
            active: Mutex::default(),
            is_urged: false.into(),
            bell: Notify::new(),
            share: FIRST_SHARE.into(),
            is_blind: false.into(),
        }
    }

    /// Asks for a round now.
    pub fn urge(&self) {
        if !self.is_urged.swap(true, SeqCst) {
            self.bell.notify_one();
        }
    }
}
