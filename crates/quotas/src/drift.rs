//! How much a tenant can have grown since it was counted, without looking at its keys.
//!
//! It has grown by no more than its writes were charged, and by no more than the pool has. The
//! second bound is what makes overwriting, deleting and expiring free.

use crate::Amount;

/// The swing of a server's buffers and short-lived keys. Growth within it goes unseen.
const SWING: Amount = Amount { bytes: 2 << 20, keys: 256 };

/// Adds up a pool's rises and ignores its falls, so that what one tenant deletes does not hide
/// what another writes afterwards.
#[derive(Default)]
pub(crate) struct Odometer {
    level: Option<Amount>,
    pub risen: Amount,
    /// The growth that falls may have covered: the writes beside each, and the swing after it.
    pub masked: Amount,
    charged: Amount,
}

impl Odometer {
    /// `charged` is the running total for all of the pool's tenants.
    pub fn observe(&mut self, held: Amount, charged: Amount) {
        let level = self.level.unwrap_or(held);
        let written = charged - std::mem::replace(&mut self.charged, charged);
        self.risen += held - level;
        self.masked += (level - (held + SWING)).zip(written + SWING, u64::min);
        self.level = Some(level.zip(held, u64::max).zip(held + SWING, u64::min));
    }
}

/// Running totals at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Marks {
    /// To the tenant, by all gateways.
    pub charged: Amount,
    /// Its commands whose charge was a guess.
    pub guesses: u64,
    /// To all of the pool's tenants.
    pub all_charged: Amount,
    pub risen: Amount,
    pub masked: Amount,
}

impl Marks {
    pub fn growth_since(self, then: Self) -> Amount {
        let risen = self.risen - then.risen;
        let most = risen + (self.masked - then.masked) + SWING;
        if self.guesses != then.guesses {
            return most;
        }
        // What no gateway explains was written straight to a server, and may be anyone's.
        let unexplained = risen - (self.all_charged - then.all_charged);
        (self.charged - then.charged + unexplained).zip(most, u64::min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mb(count: u64) -> Amount {
        Amount { bytes: count << 20, keys: 0 }
    }

    fn risen(levels: &[u64]) -> Amount {
        let mut odometer = Odometer::default();
        levels.iter().for_each(|level| odometer.observe(mb(*level), Amount::NONE));
        odometer.risen
    }

    #[test]
    fn swings_add_nothing_and_a_fall_hides_little() {
        assert_eq!(risen(&[100, 99, 100, 98, 100, 99, 100]), mb(0));
        assert_eq!(risen(&[100, 110, 40, 70]), mb(40) - SWING);
    }

    #[test]
    fn repeated_deletes_do_not_hide_a_neighbours_growth() {
        let (mut odometer, mut others) = (Odometer::default(), 100);
        for written in 0..20 {
            others -= if written % 4 == 3 { 20 } else { 0 };
            odometer.observe(mb(others + written), mb(written));
            let (charged, Odometer { risen, masked, .. }) = (mb(written), &odometer);
            let now =
                Marks { charged, guesses: 0, all_charged: charged, risen: *risen, masked: *masked };
            assert_eq!(now.growth_since(Marks::default()), charged);
        }
    }

    #[test]
    fn growth_is_bounded_by_the_charges_and_by_the_pool() {
        let growth = |charged, guesses, all, risen| {
            let (charged, all_charged, risen) = (mb(charged), mb(all), mb(risen));
            let now = Marks { charged, guesses, all_charged, risen, ..Marks::default() };
            now.growth_since(Marks::default()).bytes >> 20
        };
        assert_eq!(growth(900, 0, 900, 0), 2, "it overwrites");
        assert_eq!(growth(5, 0, 900, 500), 5, "a neighbour grows");
        assert_eq!(growth(5, 1, 900, 500), 502, "its script may have written that");
        assert_eq!(growth(5, 0, 5, 50), 50, "something bypasses the gateways");
    }
}
