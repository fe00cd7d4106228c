//! Whether a gateway may end a hold by itself when the state pool has failed.
//!
//! The job switches only when every gateway that has gone quiet has then pledged to wait for the
//! outcome. So one that has not pledged knows that there is no switch, as long as it never does.

/// Each has the version of the record that began the hold.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Pledge {
    #[default]
    None,
    Awaited(u64),
    Given(u64),
    Withheld(u64),
}

impl Pledge {
    pub fn expect(&mut self, version: u64) {
        if ![Self::Given(version), Self::Withheld(version)].contains(self) {
            *self = Self::Awaited(version);
        }
    }

    pub fn give(&mut self, version: u64) -> bool {
        self.change(Self::Awaited(version), Self::Given(version));
        *self == Self::Given(version)
    }

    /// For the job's own gateway, which knows that it will not switch.
    pub fn take_back(&mut self, version: u64) {
        self.change(Self::Given(version), Self::Awaited(version));
    }

    /// Returns whether the hold ends by this.
    pub fn withhold(&mut self, version: u64) -> bool {
        self.change(Self::Awaited(version), Self::Withheld(version))
    }

    fn change(&mut self, from: Self, to: Self) -> bool {
        let is_due = *self == from;
        if is_due {
            *self = to;
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pledge_is_never_both_given_and_withheld() {
        let mut pledge = Pledge::default();
        assert!(!pledge.withhold(1) && !pledge.give(1));
        pledge.expect(1);
        assert!(pledge.give(1));
        pledge.expect(1);
        assert!(!pledge.withhold(1));
        pledge.expect(2);
        assert!(!pledge.withhold(1) && pledge.withhold(2));
        pledge.expect(2);
        assert!(!pledge.give(2));
    }
}
