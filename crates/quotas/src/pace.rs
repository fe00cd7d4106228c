//! A budget of server time for background work.

use std::time::Duration;

pub(crate) struct Pace {
    /// In seconds. Work is paid for afterwards, so it can be negative.
    balance: f64,
    most: f64,
}

impl Pace {
    /// It starts with the most that it can save up.
    pub fn new(most: Duration) -> Self {
        Self { balance: most.as_secs_f64(), most: most.as_secs_f64() }
    }

    pub fn earn(&mut self, time: Duration, share: f64) {
        self.balance = self.most.min(self.balance + time.as_secs_f64() * share);
    }

    pub fn spend(&mut self, time: Duration) {
        self.balance -= time.as_secs_f64();
    }

    pub fn allows(&self) -> bool {
        self.balance > 0.0
    }
}
