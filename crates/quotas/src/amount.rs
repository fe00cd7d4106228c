//! The two things that a tenant's data is limited in.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

/// Arithmetic on it saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub bytes: u64,
    pub keys: u64,
}

impl Amount {
    pub const NONE: Self = Self { bytes: 0, keys: 0 };
    pub const UNLIMITED: Self = Self { bytes: u64::MAX, keys: u64::MAX };

    #[inline(always)]
    pub fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self { bytes: combine(self.bytes, other.bytes), keys: combine(self.keys, other.keys) }
    }

    #[inline(always)]
    pub fn map(self, change: impl Fn(u64) -> u64) -> Self {
        Self { bytes: change(self.bytes), keys: change(self.keys) }
    }

    #[inline(always)]
    pub fn fits(self, room: Self) -> bool {
        self.bytes <= room.bytes && self.keys <= room.keys
    }
}

impl Add for Amount {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl Sub for Amount {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Amount {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::NONE, Add::add)
    }
}

/// Its two halves change one after the other.
#[derive(Default)]
pub(crate) struct SharedAmount {
    bytes: AtomicU64,
    keys: AtomicU64,
}

impl SharedAmount {
    #[inline]
    pub fn get(&self) -> Amount {
        Amount { bytes: self.bytes.load(SeqCst), keys: self.keys.load(SeqCst) }
    }

    pub fn set(&self, amount: Amount) {
        self.bytes.store(amount.bytes, SeqCst);
        self.keys.store(amount.keys, SeqCst);
    }

    /// Returns what it was before.
    #[inline]
    pub fn add(&self, more: Amount) -> Amount {
        let bytes = self.bytes.fetch_add(more.bytes, SeqCst);
        Amount { bytes, keys: self.keys.fetch_add(more.keys, SeqCst) }
    }

    /// Undoes an `add`.
    pub fn take_back(&self, added: Amount) {
        self.add(added.map(u64::wrapping_neg));
    }
}

/// How a stored key counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Nature {
    Lasting,
    Expiring,
    /// Of a split key. It takes memory, but is none of the tenant's keys.
    Part,
}

impl Nature {
    pub fn of(key: &[u8], expires: bool) -> Self {
        // A tenant's id has neither mark.
        let mut marked = key.iter().skip("tenant:".len()).skip_while(|it| !b":@".contains(it));
        match (marked.next(), marked.next()) {
            _ if expires => Self::Expiring,
            (Some(b'@'), Some(next)) if !next.is_ascii_digit() => Self::Part,
            _ => Self::Lasting,
        }
    }
}

/// Some keys as they were measured, without their part of the servers' tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Holding {
    pub amount: Amount,
    /// How many of them have a TTL.
    pub expiring: u64,
    /// How many of them are parts of split keys.
    pub parts: u64,
}

impl Holding {
    pub fn add(&mut self, bytes: u64, nature: Nature) {
        self.amount += Amount { bytes, keys: 1 };
        self.expiring += u64::from(nature == Nature::Expiring);
        self.parts += u64::from(nature == Nature::Part);
    }

    pub fn remove(&mut self, bytes: u64, nature: Nature) {
        self.amount -= Amount { bytes, keys: 1 };
        self.expiring = self.expiring.saturating_sub((nature == Nature::Expiring).into());
        self.parts = self.parts.saturating_sub((nature == Nature::Part).into());
    }
}

/// All of a tenant's keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Count {
    /// By shard. Those past the end hold nothing.
    pub shards: Vec<Holding>,
    /// No key has more bytes.
    pub largest: u64,
}

impl Count {
    pub fn total(&self) -> Amount {
        self.shards.iter().map(|shard| shard.amount).sum()
    }
    pub fn add(&mut self, shard: usize, bytes: u64, nature: Nature) {
        self.on(shard).add(bytes, nature);
        self.largest = self.largest.max(bytes);
    }

    /// Takes an earlier count's word for a shard, unless this one has found more there.
    pub fn carry_over(&mut self, earlier: &Self, shard: usize) {
        let (own, then) = (self.on(shard), earlier.shards.get(shard).copied().unwrap_or_default());
        own.amount = own.amount.zip(then.amount, u64::max);
        own.expiring = own.expiring.max(then.expiring);
        own.parts = own.parts.max(then.parts);
        self.largest = self.largest.max(earlier.largest);
    }

    fn on(&mut self, shard: usize) -> &mut Holding {
        if self.shards.len() <= shard {
            self.shards.resize(shard + 1, Holding::default());
        }
        &mut self.shards[shard]
    }

    pub fn remove(&mut self, shard: usize, bytes: u64, nature: Nature) {
        if let Some(holding) = self.shards.get_mut(shard) {
            holding.remove(bytes, nature);
        }
    }
}
