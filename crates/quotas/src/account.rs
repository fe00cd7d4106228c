//! One tenant's standing, which workers charge and the accountant settles.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Arc, OnceLock};

use cotenant_tenancy::config::{self, WhenFull};
use cotenant_tenancy::{KeyLayout, Namespace, TenantId};
use parking_lot::{Mutex, MutexGuard};

use crate::amount::SharedAmount;
use crate::desk::Desk;
use crate::ledger::Ledger;
use crate::{Amount, Cause};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Limits {
    pub bytes: Option<u64>,
    pub keys: Option<u64>,
    pub when_full: WhenFull,
    pub weight: u32,
}

impl Limits {
    fn of(settings: &config::Tenant) -> Self {
        let (bytes, keys) = (settings.max_memory.map(|size| size.0), settings.max_keys);
        Self { bytes, keys, when_full: settings.when_full, weight: settings.weight }
    }

    fn has_quota(self) -> bool {
        self.bytes.is_some() || self.keys.is_some()
    }
}

/// A limit that has been reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fullness {
    pub cause: Cause,
    /// It has been passed by more than a little.
    pub is_overdrawn: bool,
}

#[derive(Default)]
pub(crate) struct SharedFullness(AtomicU8);

impl SharedFullness {
    pub fn get(&self) -> Option<Fullness> {
        let bits = self.0.load(SeqCst).checked_sub(1)?;
        let cause = [Cause::Memory, Cause::Keys, Cause::Pool][usize::from(bits / 2)];
        Some(Fullness { cause, is_overdrawn: bits % 2 == 1 })
    }

    pub fn set(&self, fullness: Option<Fullness>) {
        let bits = fullness.map_or(0, |it| 1 + 2 * it.cause as u8 + u8::from(it.is_overdrawn));
        self.0.store(bits, SeqCst);
    }
}

/// Totals only ever run up. What lies between `spent` and `settled` has not been measured yet.
pub struct Account {
    pub(crate) id: TenantId,
    pub(crate) layout: KeyLayout,
    pub(crate) home_slot: u16,
    pub(crate) roots: [Vec<u8>; 2],
    pub(crate) pattern: Vec<u8>,
    pub(crate) desk: OnceLock<Arc<Desk>>,
    limits: Mutex<Limits>,
    has_quota: AtomicBool,

    pub(crate) spent: SharedAmount,
    /// Commands whose charge was a guess.
    pub(crate) guesses: AtomicU64,
    /// How often the accountant has noted the totals. Held to charge a request off the fast path.
    pub(crate) snapshots: Mutex<u64>,
    pub(crate) spent_elsewhere: SharedAmount,
    pub(crate) guesses_elsewhere: AtomicU64,
    /// It is on its desk's list.
    pub(crate) is_active: AtomicBool,
    pub(crate) is_urgent: AtomicBool,
    /// A request is waiting for credit or a verdict.
    pub(crate) is_awaited: AtomicBool,
    /// Its first count is not to wait for a sweep.
    pub(crate) is_count_wanted: AtomicBool,
    /// A flush has begun, whose deletes can come after its charge has been settled.
    pub(crate) has_flushed: AtomicBool,

    pub(crate) settled: SharedAmount,
    pub(crate) credit: SharedAmount,
    pub(crate) bytes_full: SharedFullness,
    pub(crate) keys_full: SharedFullness,
    /// No key had more bytes, when the charges were settled.
    pub(crate) largest_key: AtomicU64,
    /// The most that one command can add without filling a shared server.
    pub(crate) spare: AtomicU64,
    /// What its scripts have lately added with each call.
    pub(crate) guess: SharedAmount,
    /// Only near a limit.
    pub(crate) ledger: Mutex<Option<Ledger>>,
    pub(crate) used: Mutex<Option<Amount>>,
    pub(crate) evicted_keys: AtomicU64,
    pub(crate) leeway: AtomicU64,
    pub(crate) split_keys: Mutex<Vec<Box<[u8]>>>,
}

impl Account {
    pub fn new(id: &TenantId, namespace: &Namespace, settings: &config::Tenant) -> Arc<Self> {
        let limits = Limits::of(settings);
        let account = Self {
            id: id.clone(),
            layout: namespace.layout,
            home_slot: namespace.home_slot(),
            roots: namespace.roots(),
            pattern: namespace.all_keys_pattern(),
            desk: OnceLock::new(),
            limits: Mutex::new(limits),
            has_quota: limits.has_quota().into(),
            spent: SharedAmount::default(),
            guesses: 0.into(),
            snapshots: Mutex::default(),
            spent_elsewhere: SharedAmount::default(),
            guesses_elsewhere: 0.into(),
            is_active: false.into(),
            is_urgent: false.into(),
            is_awaited: false.into(),
            is_count_wanted: false.into(),
            has_flushed: false.into(),
            settled: SharedAmount::default(),
            credit: SharedAmount::default(),
            bytes_full: SharedFullness::default(),
            keys_full: SharedFullness::default(),
            largest_key: 0.into(),
            spare: u64::MAX.into(),
            guess: SharedAmount::default(),
            ledger: Mutex::default(),
            used: Mutex::default(),
            evicted_keys: 0.into(),
            leeway: 0.into(),
            split_keys: Mutex::default(),
        };
        account.credit.set(if limits.has_quota() { Amount::NONE } else { Amount::UNLIMITED });
        Arc::new(account)
    }

    /// Writes wait until they have been judged by new limits, which `Quotas::serve` brings about.
    pub fn configure(&self, settings: &config::Tenant) {
        let (limits, mut current) = (Limits::of(settings), self.limits.lock());
        if std::mem::replace(&mut *current, limits) != limits {
            self.has_quota.store(limits.has_quota(), SeqCst);
            self.credit.set(Amount::NONE);
            self.bytes_full.set(None);
            self.keys_full.set(None);
            // Without a limit, its charges were not upper bounds.
            self.guesses.fetch_add(1, SeqCst);
        }
    }

    /// Keeps its limits from changing, unless they differ from these already.
    pub(crate) fn hold_limits(&self, limits: Limits) -> Option<MutexGuard<'_, Limits>> {
        Some(self.limits.lock()).filter(|current| **current == limits)
    }

    /// Lets it hold so many bytes beyond `max_memory`, for copies that jobs make of its keys.
    pub fn set_leeway(self: &Arc<Self>, bytes: u64) {
        if self.leeway.swap(bytes, SeqCst) != bytes {
            self.urge();
        }
    }

    /// The stored names of the keys whose parts are erased a moment after they have gone.
    pub fn set_split_keys<'a>(&self, names: impl Iterator<Item = &'a [u8]>) {
        *self.split_keys.lock() = names.map(Box::from).collect();
    }

    /// What the tenant holds, through whichever gateway. `None` until it has been counted.
    pub fn used(&self) -> Option<Amount> {
        *self.used.lock()
    }

    /// Has it counted now if it has never been. On a busy pool the first sweep takes minutes.
    pub fn ask_for_count(self: &Arc<Self>) {
        self.is_count_wanted.store(true, SeqCst);
        self.urge();
    }

    /// By this gateway.
    pub fn evicted_keys(&self) -> u64 {
        self.evicted_keys.load(Relaxed)
    }

    pub fn fullness(&self) -> Option<Fullness> {
        self.bytes_full.get().or(self.keys_full.get())
    }

    /// Whether it is so far past its memory that even what a full server allows must not add more.
    /// Until then it can drain its queues.
    pub fn is_swamped(&self) -> bool {
        let (used, limit) = (self.used().unwrap_or_default().bytes, self.limits().bytes);
        limit.is_some_and(|limit| used > limit.saturating_add(limit / 4))
            || self.bytes_full.get().is_some() && self.spare.load(Relaxed) == 0
    }

    /// Whether each of its keys is being kept track of, as it is near a limit.
    pub fn is_watched(&self) -> bool {
        self.ledger.lock().is_some()
    }

    /// The error for a command that would grow its data.
    pub fn refusal(&self, cause: Cause) -> String {
        let Limits { bytes, keys, .. } = self.limits();
        let why = match cause {
            Cause::Memory => format!("used memory > 'max_memory' ({} bytes)", bytes.unwrap_or(0)),
            Cause::Keys => format!("it would add to 'max_keys' ({} keys)", keys.unwrap_or(0)),
            Cause::Pool => "the shared server is nearly full and this tenant over its share".into(),
        };
        format!("OOM tenant quota exceeded: command not allowed when {why}.")
    }

    pub(crate) fn limits(&self) -> Limits {
        *self.limits.lock()
    }

    /// Whether its writes need credit.
    #[inline]
    pub(crate) fn is_limited(&self) -> bool {
        self.has_quota.load(Relaxed) || self.pool_share() != u64::MAX
    }

    /// How far `spent` may be ahead of `settled`.
    #[inline]
    pub(crate) fn credit(&self) -> Amount {
        let credit = self.credit.get();
        Amount { bytes: credit.bytes.min(self.pool_share()), ..credit }
    }

    #[inline]
    fn pool_share(&self) -> u64 {
        self.desk.get().map_or(u64::MAX, |desk| desk.share.load(Relaxed))
    }

    /// Has it looked at in the next round.
    #[inline]
    pub(crate) fn activate(self: &Arc<Self>) {
        if !self.is_active.load(SeqCst)
            && let Some(desk) = self.desk.get()
            && !self.is_active.swap(true, SeqCst)
        {
            desk.active.lock().push(self.clone());
        }
    }

    /// Has it measured now.
    pub(crate) fn urge(self: &Arc<Self>) {
        let was_urgent = self.is_urgent.swap(true, SeqCst);
        self.activate();
        if let (false, Some(desk)) = (was_urgent, self.desk.get()) {
            desk.urge();
        }
    }

    /// Whether it is kept for the tenant outside its databases, as the parts of a split key are.
    pub(crate) fn is_internal(&self, key: &[u8]) -> bool {
        let rest = key.strip_prefix(&self.roots[1][..]).filter(|_| self.layout != KeyLayout::Bare);
        rest.is_some_and(|rest| !rest.first().is_some_and(u8::is_ascii_digit))
    }

    pub(crate) fn owns(&self, key: &[u8]) -> bool {
        self.roots.iter().any(|root| key.starts_with(root))
    }
}
