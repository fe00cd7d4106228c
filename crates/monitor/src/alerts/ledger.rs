//! Which alerts are firing, and what the webhook has yet to be told.
//!
//! This is a stored format, kept as the state record `alerts` (see `kept`).

use std::collections::{BTreeMap, HashMap, VecDeque};

use cotenant_tenancy::TenantId;
use cotenant_tenancy::config::AlertKind;
use serde::{Deserialize, Serialize};

/// For how long a failover counts as firing.
pub const FAILOVER_MS: u64 = 5 * 60_000;
/// Of each kind. More wait for a place.
const MAX_FIRING: usize = 50;
const MAX_RESOLVED: usize = 50;
/// The oldest make room, and are counted.
const MAX_UNSENT: usize = 500;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    /// The same for as long as it is about the same thing.
    pub id: String,
    pub kind: AlertKind,
    pub pool: Option<String>,
    pub tenant: Option<TenantId>,
    pub key: Option<String>,
    /// As of when it fired.
    pub summary: String,
    pub since_ms: u64,
    pub resolved_ms: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    pub firing: BTreeMap<String, Alert>,
    /// Newest first.
    pub resolved: VecDeque<Alert>,
    /// Oldest first.
    pub unsent: VecDeque<Alert>,
    pub dropped: u64,
    /// Why the webhook took nothing at the last attempt.
    pub webhook_problem: Option<String>,
}

/// What holds now.
#[derive(Default)]
pub struct Conditions {
    pub holding: Vec<Alert>,
    /// Kinds of which too little is known to call one resolved.
    pub unknown: Vec<AlertKind>,
}

/// Since when each condition has differed from the ledger.
#[derive(Default)]
pub struct Doubts(HashMap<String, u64>);

impl Ledger {
    /// Returns the alerts that have fired or resolved. A change counts once it has lasted `after_ms`.
    pub fn judge(
        &mut self,
        now: Conditions,
        doubts: &mut Doubts,
        now_ms: u64,
        after_ms: u64,
    ) -> Vec<Alert> {
        let holding: BTreeMap<_, _> =
            now.holding.into_iter().map(|it| (it.id.clone(), it)).collect();
        // A new leader may not have seen the failover that the last one reported.
        let is_recent_failover =
            |it: &Alert| it.kind == AlertKind::Failover && now_ms < it.since_ms + FAILOVER_MS;
        let ended = (self.firing.values())
            .filter(|it| !holding.contains_key(&it.id) && !now.unknown.contains(&it.kind))
            .filter(|it| !is_recent_failover(it));
        let ended = ended.map(|it| Alert { resolved_ms: Some(now_ms), ..it.clone() });
        let begun = holding.values().filter(|it| !self.firing.contains_key(&it.id)).cloned();

        let (earlier, mut news) = (std::mem::take(&mut doubts.0), Vec::new());
        for mut alert in Vec::from_iter(ended.chain(begun)) {
            let since_ms = earlier.get(&alert.id).copied().unwrap_or(now_ms);
            // A failover and the result of a scan are facts, which cannot flap.
            let is_fact = matches!(
                alert.kind,
                AlertKind::Failover | AlertKind::BigKeyGrowth | AlertKind::TenantGrowth
            );
            let is_due = is_fact || now_ms >= since_ms.saturating_add(after_ms);
            let peers = self.firing.values().filter(|it| it.kind == alert.kind);
            if is_due && alert.resolved_ms.is_some() {
                self.firing.remove(&alert.id);
                self.resolved.push_front(alert.clone());
                self.resolved.truncate(MAX_RESOLVED);
            } else if is_due && peers.count() < MAX_FIRING {
                alert.since_ms = since_ms;
                self.firing.insert(alert.id.clone(), alert.clone());
            } else {
                doubts.0.insert(alert.id, since_ms);
                continue;
            }
            news.push(alert);
        }
        news
    }

    pub fn enqueue(&mut self, news: Vec<Alert>) {
        self.unsent.extend(news);
        let excess = self.unsent.len().saturating_sub(MAX_UNSENT);
        self.dropped += self.unsent.drain(..excess).count() as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(kind: AlertKind, count: usize) -> Conditions {
        let alert = |n| Alert::new(kind, &format!("{n}"), String::new());
        Conditions { holding: (0..count).map(alert).collect(), unknown: Vec::new() }
    }

    #[test]
    fn a_flapping_condition_fires_once_and_resolves_once() {
        let (mut ledger, mut doubts) = (Ledger::default(), Doubts::default());
        let news = "##.###.#..#....".bytes().enumerate().flat_map(|(second, state)| {
            let now = holding(AlertKind::HotKey, usize::from(state == b'#'));
            let news = ledger.judge(now, &mut doubts, second as u64, 2);
            news.into_iter().map(move |alert| (second, alert.since_ms, alert.resolved_ms))
        });
        assert_eq!(Vec::from_iter(news), [(5, 3, None), (13, 3, Some(13))]);
    }

    #[test]
    fn what_is_unknown_stays_as_it_is() {
        let (mut ledger, doubts) = (Ledger::default(), &mut Doubts::default());
        assert_eq!(ledger.judge(holding(AlertKind::KafkaParked, 1), doubts, 0, 0).len(), 1);
        let blind = Conditions { holding: Vec::new(), unknown: vec![AlertKind::KafkaParked] };
        assert_eq!(ledger.judge(blind, doubts, 1, 0), []);
        assert_eq!(ledger.judge(Conditions::default(), doubts, 2, 0).len(), 1);
    }

    #[test]
    fn a_leader_that_missed_a_failover_does_not_resolve_it_early() {
        let (mut ledger, doubts) = (Ledger::default(), &mut Doubts::default());
        assert_eq!(ledger.judge(holding(AlertKind::Failover, 1), doubts, 0, 0).len(), 1);
        assert_eq!(ledger.judge(Conditions::default(), doubts, FAILOVER_MS - 1, 0), []);
        assert_eq!(ledger.judge(Conditions::default(), doubts, FAILOVER_MS, 0).len(), 1);
    }

    #[test]
    fn a_storm_is_bounded() {
        let (mut ledger, doubts) = (Ledger::default(), &mut Doubts::default());
        for round in 0..20 {
            let now = holding(AlertKind::QuotaNear, if round % 2 == 0 { 1000 } else { 0 });
            let news = ledger.judge(now, doubts, round, 0);
            assert_eq!(news.len(), MAX_FIRING);
            ledger.enqueue(news);
        }
        assert_eq!((ledger.unsent.len(), ledger.dropped), (MAX_UNSENT, 500));
        assert_eq!(ledger.resolved.len(), MAX_RESOLVED);
    }
}
