//! Who may send to one server next. It has no clock and no sockets.
//!
//! A server runs one command at a time and cannot be interrupted, so its queue is kept short: the
//! estimated time in flight stays within a window, and the rest waits here. Each tenant has a
//! virtual time, which is the server time it was given divided by its weight. The waiting tenant
//! with the earliest goes next. Times are in nanoseconds.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use cotenant_tenancy::TenantId;
use slotmap::SlotMap;

slotmap::new_key_type! { pub struct AccountId; }

/// What a tenant is given at a time while others wait.
pub const QUANTUM: u64 = 100_000;
/// The most room that one request takes in the window, however long it runs.
const MOST_RESERVED: u64 = 2_000_000;
const SHARED_WINDOW: u64 = 7 * QUANTUM / 2;
/// For a tenant that has the server to itself. It bounds the wait of the first neighbour to come.
const LONE_WINDOW: u64 = 10_000_000;
/// A busy tenant that fell behind, because its client or its worker stalled, may catch up this much.
const BUSY_CREDIT: u64 = 100_000_000;
const IDLE_CREDIT: u64 = 2_000_000;
const IDLE_AFTER: Duration = Duration::from_millis(200);
/// How long a server counts as shared after a second tenant has used it.
pub const NEIGHBOURS_STAY: Duration = Duration::from_secs(60);

/// The room that work of this cost takes. Under a millisecond it leaves room for more, or the
/// server would idle for a round trip after each such request.
#[inline]
pub fn room_for(cost: u64) -> u64 {
    cost.min(if cost < 1_000_000 { SHARED_WINDOW - QUANTUM / 2 } else { MOST_RESERVED })
}

/// `L` says where a grant is to be delivered.
pub struct Scheduler<L> {
    accounts: SlotMap<AccountId, Account<L>>,
    by_tenant: HashMap<TenantId, AccountId>,
    /// The accounts that have requests waiting, by virtual time.
    queue: BTreeSet<(u128, AccountId)>,
    /// The latest virtual time at which a tenant has had its turn.
    clock: u128,
    in_flight: u64,
    /// Keeping a distant server busy takes this much more in flight.
    round_trip: Option<u64>,
    latest: Option<(AccountId, Instant)>,
    /// When a tenant other than the latest was last seen: here, and by another gateway.
    neighbour_at: Option<Instant>,
    remote_at: Option<Instant>,
}

struct Account<L> {
    tenant: TenantId,
    holders: usize,
    virtual_time: u128,
    /// Virtual time per nanosecond.
    stride: u128,
    in_flight: u64,
    asked_at: Option<Instant>,
    waiting: VecDeque<(L, u64)>,
}

/// What has changed since a holder last settled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settlement {
    /// Granted time that is no longer in flight: answered, or never used.
    pub released: i64,
    /// How much more the work cost than was granted for it.
    pub surcharge: i64,
}

impl<L> Default for Scheduler<L> {
    fn default() -> Self {
        Self {
            accounts: SlotMap::default(),
            by_tenant: HashMap::new(),
            queue: BTreeSet::new(),
            clock: 0,
            in_flight: 0,
            round_trip: None,
            latest: None,
            neighbour_at: None,
            remote_at: None,
        }
    }
}

impl<L: Copy + PartialEq> Scheduler<L> {
    /// All holders of a tenant's account share it.
    pub fn open(&mut self, tenant: &TenantId) -> AccountId {
        let id = *self.by_tenant.entry(tenant.clone()).or_insert_with(|| {
            self.accounts.insert(Account {
                tenant: tenant.clone(),
                holders: 0,
                virtual_time: 0,
                stride: 1,
                in_flight: 0,
                asked_at: None,
                waiting: VecDeque::new(),
            })
        });
        self.accounts[id].holders += 1;
        id
    }

    /// For a holder that has settled everything and is not waiting.
    pub fn close(&mut self, id: AccountId) {
        self.accounts[id].holders -= 1;
        if self.accounts[id].holders == 0
            && let Some(account) = self.accounts.remove(id)
        {
            self.by_tenant.remove(&account.tenant);
            self.in_flight = self.in_flight.saturating_sub(account.in_flight);
        }
    }

    /// Grants `wanted`, if the tenant need not wait for it.
    pub fn ask(&mut self, id: AccountId, weight: u32, wanted: u64, now: Instant) -> bool {
        self.note_tenant(id, now);
        let (window, account) = (self.window(now), &mut self.accounts[id]);
        account.stride = u128::from(u32::MAX / weight.max(1));
        if !account.waiting.is_empty() {
            return false;
        }
        let is_busy = account.asked_at.replace(now).is_some_and(|at| now - at < IDLE_AFTER);
        let credit = if is_busy || account.in_flight > 0 { BUSY_CREDIT } else { IDLE_CREDIT };
        let earliest = self.clock.saturating_sub(u128::from(credit) * account.stride);
        let time = account.virtual_time.max(earliest);
        account.virtual_time = time;

        let is_next = self.queue.first().is_none_or(|(first, _)| time < *first);
        // A little from a tenant that is behind delays nobody, and need not wait for room.
        let is_slight = time < self.clock
            && account.in_flight + wanted <= QUANTUM
            && self.in_flight < 2 * window + MOST_RESERVED;
        let is_granted = is_slight || (is_next && self.in_flight < window);
        if is_granted {
            self.grant(id, wanted);
        }
        is_granted
    }

    /// Says what the lane's first waiting request needs, or that none waits. The lane is granted
    /// one turn after another until then, so that it loses none while its worker wakes up.
    pub fn set_waiting(&mut self, id: AccountId, lane: L, need: Option<u64>) {
        let account = &mut self.accounts[id];
        match (account.waiting.iter().position(|(waiting, _)| *waiting == lane), need) {
            (Some(at), Some(need)) => account.waiting[at].1 = need,
            (Some(at), None) => drop(account.waiting.remove(at)),
            (None, need) => account.waiting.extend(need.map(|need| (lane, need))),
        }
        match account.waiting.is_empty() {
            true => self.queue.remove(&(account.virtual_time, id)),
            false => self.queue.insert((account.virtual_time, id)),
        };
    }

    /// The lane whose turn has come, if there is room, and what it is granted.
    pub fn next(&mut self, now: Instant) -> Option<(L, u64)> {
        if self.queue.is_empty() || self.in_flight >= self.window(now) {
            return None;
        }
        let (_, id) = self.queue.pop_first()?;
        let account = &mut self.accounts[id];
        let (lane, need) = *account.waiting.front()?;
        account.waiting.rotate_left(1);
        account.asked_at = Some(now);
        self.note_tenant(id, now);
        self.grant(id, need.max(QUANTUM));
        self.queue.insert((self.accounts[id].virtual_time, id));
        Some((lane, need.max(QUANTUM)))
    }

    fn grant(&mut self, id: AccountId, time: u64) {
        let account = &mut self.accounts[id];
        self.clock = self.clock.max(account.virtual_time);
        account.virtual_time += u128::from(time) * account.stride;
        account.in_flight += time;
        self.in_flight += time;
    }

    pub fn settle(&mut self, id: AccountId, Settlement { released, surcharge }: Settlement) {
        let account = &mut self.accounts[id];
        account.in_flight = account.in_flight.saturating_add_signed(-released);
        self.in_flight = self.in_flight.saturating_add_signed(-released);
        let before = account.virtual_time;
        account.virtual_time =
            before.saturating_add_signed(i128::from(surcharge) * account.stride as i128);
        if surcharge != 0 && !account.waiting.is_empty() {
            self.queue.remove(&(before, id));
            self.queue.insert((account.virtual_time, id));
        }
    }

    /// Only the shortest counts: the others include queueing, and would widen the window for ever.
    pub fn note_round_trip(&mut self, time: u64) {
        self.round_trip = Some(self.round_trip.map_or(time, |shortest| shortest.min(time)));
    }

    pub fn forget_round_trip(&mut self) {
        self.round_trip = None;
    }

    fn window(&self, now: Instant) -> u64 {
        2 * self.round_trip.unwrap_or(0).min(LONE_WINDOW * 5)
            + if self.is_shared(NEIGHBOURS_STAY, now) { SHARED_WINDOW } else { LONE_WINDOW }
    }

    pub fn note_tenant(&mut self, id: AccountId, now: Instant) {
        if let Some((_, at)) = self.latest.replace((id, now)).filter(|(other, _)| *other != id) {
            self.neighbour_at = self.neighbour_at.max(Some(at));
        }
    }

    /// Takes another gateway's `recent_users`.
    pub fn note_remote(&mut self, users: &str, now: Instant) {
        let own = self.latest.and_then(|(id, _)| self.accounts.get(id));
        if own.is_none_or(|own| own.tenant.as_str() != users) {
            self.remote_at = Some(now);
        }
    }

    /// Who has used the server lately through this gateway: one tenant, or `*` for several.
    pub fn recent_users(&self, within: Duration, now: Instant) -> Option<&str> {
        let (id, _) = self.latest.filter(|(_, at)| now - *at < within)?;
        let is_shared = self.neighbour_at.is_some_and(|at| now - at < within);
        Some(if is_shared { "*" } else { self.accounts.get(id)?.tenant.as_str() })
    }

    /// Whether the latest tenant is not the only one that has used the server lately.
    pub fn is_shared(&self, within: Duration, now: Instant) -> bool {
        self.neighbour_at.max(self.remote_at).is_some_and(|at| now - at < within)
    }
}
