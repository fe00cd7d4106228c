//! Which gateways have been heard, on which pools, and when.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

pub const HEARTBEAT: Duration = Duration::from_millis(500);
/// A gateway that has not been heard on a pool for this long may not be listening there.
const RECENT: Duration = Duration::from_millis(1200);
/// One that has not been heard anywhere for this long is gone.
pub const LIFETIME: Duration = Duration::from_secs(5);
const MAX_GATEWAYS: usize = 1024;
/// How many of each gateway's messages are remembered, to drop the copies from other pools.
const REMEMBERED: usize = 1024;

#[derive(Default)]
pub struct Roster {
    gateways: BTreeMap<String, Gateway>,
}

#[derive(Default)]
struct Gateway {
    heard: BTreeMap<String, Instant>,
    numbers: BTreeSet<u64>,
    /// Its last heartbeat on a slower pool must not bring it back.
    has_left: bool,
}

impl Gateway {
    fn is_remembered(&self, now: Instant) -> bool {
        self.heard.values().any(|heard| now < *heard + LIFETIME)
    }
}

impl Roster {
    pub fn hear(&mut self, name: &str, pool: &str, now: Instant) {
        if !self.gateways.contains_key(name) {
            self.gateways.retain(|_, gateway| gateway.is_remembered(now));
            if self.gateways.len() >= MAX_GATEWAYS {
                return;
            }
        }
        self.gateways.entry(name.into()).or_default().heard.insert(pool.into(), now);
    }

    pub fn take_leave(&mut self, name: &str) {
        self.gateways.entry(name.into()).and_modify(|gateway| gateway.has_left = true);
    }

    /// Whether this is the first copy of a message.
    pub fn is_news(&mut self, name: &str, number: u64) -> bool {
        let Some(Gateway { numbers, .. }) = self.gateways.get_mut(name) else { return false };
        numbers.insert(number)
            && (numbers.len() <= REMEMBERED || numbers.pop_first() != Some(number))
    }

    pub fn live(&self, now: Instant) -> impl Iterator<Item = &String> {
        let is_live = move |gateway: &Gateway| !gateway.has_left && gateway.is_remembered(now);
        self.gateways.iter().filter(move |(_, gateway)| is_live(gateway)).map(|(name, _)| name)
    }

    /// Whether every live gateway has been heard on this pool lately.
    pub fn all_listen_on(&self, pool: &str, now: Instant) -> bool {
        let heard = |name| self.gateways[name].heard.get(pool);
        self.live(now).all(|name| heard(name).is_some_and(|heard| now < *heard + RECENT))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateway_lives_while_any_pool_carries_its_heartbeat() {
        let (mut roster, start) = (Roster::default(), Instant::now());
        roster.hear("a", "first", start);
        roster.hear("a", "second", start + LIFETIME);
        let now = start + LIFETIME + HEARTBEAT;
        assert_eq!(roster.live(now).count(), 1);
        assert!(roster.all_listen_on("second", now) && !roster.all_listen_on("first", now));
        assert_eq!(roster.live(now + LIFETIME).count(), 0);
        roster.take_leave("a");
        roster.hear("a", "first", now);
        assert_eq!(roster.live(now).count(), 0);
    }

    #[test]
    fn each_message_is_news_once() {
        let mut roster = Roster::default();
        roster.hear("a", "first", Instant::now());
        assert!((1..3000).all(|number| roster.is_news("a", number)));
        assert!((1..3000).all(|number| !roster.is_news("a", number)));
    }
}
