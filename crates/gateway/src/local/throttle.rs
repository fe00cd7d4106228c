//! Slowing down password guessing.
//!
//! Each failure from an address delays the verdict on its next attempts under that name, right or
//! wrong, so that not waiting for the error gains a guesser nothing. Under sustained guessing, a
//! connection gets one verdict in two seconds. Nobody is locked out: a neighbour on the same host
//! could otherwise keep a tenant from logging in.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const PENALTY: Duration = Duration::from_millis(100);
/// Below the connect timeouts of common clients, so that a right password still gets in.
const LONGEST_DELAY: Duration = Duration::from_secs(2);
const MAX_ADDRESSES: usize = 256;

#[derive(Default)]
pub struct LoginThrottle(Mutex<State>);

#[derive(Default)]
struct State {
    /// When each address may next be answered. `None` stands for all that did not fit.
    free_at: HashMap<Option<IpAddr>, Instant>,
    failures: u64,
}

impl LoginThrottle {
    /// How long to keep the verdict back.
    pub fn delay(&self, address: IpAddr, succeeded: bool, now: Instant) -> Duration {
        let state = &mut *self.0.lock();
        if state.free_at.len() >= MAX_ADDRESSES {
            state.free_at.retain(|_, free_at| *free_at > now);
        }
        let fits =
            state.free_at.len() < MAX_ADDRESSES || state.free_at.contains_key(&Some(address));
        let key = Some(address).filter(|_| fits);
        let waiting = state.free_at.get(&key).map_or(Duration::ZERO, |free_at| *free_at - now);
        if succeeded {
            return waiting;
        }
        let delay = LONGEST_DELAY.min(waiting + PENALTY);
        state.free_at.insert(key, now + delay);
        state.failures += 1;
        delay
    }

    pub fn failures(&self) -> u64 {
        self.0.lock().failures
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_delay_later_verdicts_for_that_address_only() {
        let (throttle, now) = (LoginThrottle::default(), Instant::now());
        let (guesser, other) = (IpAddr::from([127, 0, 0, 1]), IpAddr::from([127, 0, 0, 2]));
        assert_eq!(throttle.delay(guesser, true, now), Duration::ZERO);
        assert_eq!(throttle.delay(guesser, false, now), PENALTY);
        assert_eq!(throttle.delay(guesser, false, now), PENALTY * 2);
        assert_eq!(throttle.delay(guesser, true, now), PENALTY * 2);
        assert_eq!(throttle.delay(other, true, now), Duration::ZERO);
        (0..100).for_each(|_| assert!(throttle.delay(guesser, false, now) <= LONGEST_DELAY));
        assert_eq!(throttle.delay(guesser, true, now + LONGEST_DELAY), Duration::ZERO);
    }

    #[test]
    fn many_addresses_take_bounded_memory() {
        let (throttle, now) = (LoginThrottle::default(), Instant::now());
        (0..10_000u32).for_each(|n| _ = throttle.delay(IpAddr::from(n.to_be_bytes()), false, now));
        assert_eq!(throttle.0.lock().free_at.len(), MAX_ADDRESSES + 1);
    }
}
