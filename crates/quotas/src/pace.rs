//! A budget of server time for background work.

use std::time::Duration;

/// The sweeps' server time, for all gateways together: a part of what the servers work for others,
/// and of all time.
const OF_LOAD: f64 = 0.03;
const OF_TIME: f64 = 0.002;
/// The same while the servers are idle and the counts are known to be wrong.
const OF_IDLE_TIME: f64 = 0.3;
const IDLE_COMMANDS_PER_SECOND: f64 = 2000.0;
/// A shorter lull is part of the load, which would pay for what was begun in it.
const LEAST_IDLE_TIME: Duration = Duration::from_secs(1);
const BURST: Duration = Duration::from_millis(30);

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

/// Running totals of what the servers have done for other clients.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    /// Of CPU time.
    pub seconds: f64,
    pub commands: f64,
}

/// The pace of sweeps, which follows the servers' load.
pub(crate) struct Budget {
    pub pace: Pace,
    load: Option<Load>,
    idle_for: Duration,
}

impl Default for Budget {
    fn default() -> Self {
        Self { pace: Pace::new(BURST), load: None, idle_for: Duration::ZERO }
    }
}

impl Budget {
    /// For when the totals are no longer of the same servers.
    pub fn forget_load(&mut self) {
        self.load = None;
    }

    /// For the `time` since the last call, in which the totals have come to `load`.
    pub fn earn(&mut self, time: Duration, load: Load, is_count_wrong: bool, gateways: u64) {
        let Some(before) = self.load.replace(load) else { return };
        let is_idle =
            load.commands - before.commands < IDLE_COMMANDS_PER_SECOND * time.as_secs_f64();
        self.idle_for = if is_idle { self.idle_for + time } else { Duration::ZERO };
        let may_hurry = is_count_wrong && self.idle_for >= LEAST_IDLE_TIME;
        self.pace.earn(time, if may_hurry { OF_IDLE_TIME } else { OF_TIME } / gateways as f64);
        let worked = Duration::try_from_secs_f64(load.seconds - before.seconds);
        self.pace.earn(worked.unwrap_or_default(), OF_LOAD / gateways as f64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The part of the time that a sweep gets over a minute, if the server is a quarter busy in
    /// the first `busy` of every five ticks.
    fn swept(busy: usize) -> f64 {
        let (mut budget, mut load, mut steps) = (Budget::default(), Load::default(), 0);
        for tick in 0..600 {
            if tick % 5 < busy {
                load = Load { seconds: load.seconds + 0.025, commands: load.commands + 5000.0 };
            }
            budget.earn(Duration::from_millis(100), load, true, 1);
            while budget.pace.allows() {
                budget.pace.spend(Duration::from_millis(1));
                steps += 1;
            }
        }
        f64::from(steps) / 60_000.0
    }

    #[test]
    fn a_sweep_hurries_on_an_idle_server_but_not_between_bursts() {
        assert!(swept(0) > 0.25);
        assert!((0.03..0.05).contains(&(swept(5) / 0.25)));
        assert!((0.03..0.06).contains(&(swept(3) / 0.15)));
    }
}
