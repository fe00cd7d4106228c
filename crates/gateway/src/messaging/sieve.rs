//! Taking the events of resharding out of those of a cluster's nodes.
//!
//! A key that MIGRATE moves makes `restore` on one node and `del` on another. Both have been sent by
//! the time that either node answers anything else. So these events, and all behind them, wait for a
//! round of answers from every node, and pairs are dropped. An atomic migration makes events on a
//! node that does not have the slot yet, so those wait until the node has said which slots it has.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

use cotenant_pools::{Holdings, SlotSet};
use cotenant_tenancy::slots::slot_of;

pub struct Event<L> {
    pub link: L,
    /// As it is stored.
    pub key: Vec<u8>,
    pub name: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Real,
    Unknown,
    Copy,
}

pub struct Sieve<L> {
    queue: VecDeque<(Event<L>, Verdict)>,
    pub bytes: usize,
    /// How many events had come when the round under way began.
    round: Option<usize>,
    /// Those that each node last said it takes writes for.
    slots: HashMap<L, SlotSet>,
}

impl<L> Default for Sieve<L> {
    fn default() -> Self {
        Self { queue: VecDeque::new(), bytes: 0, round: None, slots: HashMap::new() }
    }
}

impl<L> Event<L> {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.key.len() + self.name.len()
    }

    /// Whether it is one that comes before `restore`.
    fn is_prelude(&self) -> bool {
        self.name == b"new"
    }
}

impl<L: Copy + Eq + Hash> Sieve<L> {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Gives it back if it need not wait.
    pub fn add(&mut self, event: Event<L>) -> Option<Event<L>> {
        let is_known =
            self.slots.get(&event.link).is_some_and(|it| it.contains(slot_of(&event.key)));
        let may_be_a_move = event.is_prelude() || event.name == b"del" || event.name == b"restore";
        if is_known && !may_be_a_move && self.queue.is_empty() {
            return Some(event);
        }
        self.bytes += event.bytes();
        self.queue.push_back((event, if is_known { Verdict::Real } else { Verdict::Unknown }));
        None
    }

    /// If a round is due, begins it, and returns the links that must say what their nodes hold.
    pub fn begin_round(&mut self) -> Option<Vec<L>> {
        if self.round.is_some() || self.queue.is_empty() {
            return None;
        }
        self.round = Some(self.queue.len());
        let mut doubted = Vec::new();
        for (event, _) in self.queue.iter().filter(|(_, verdict)| *verdict == Verdict::Unknown) {
            doubted.extend(Some(event.link).filter(|link| !doubted.contains(link)));
        }
        Some(doubted)
    }

    /// The holdings must have come on that link, so that they are in order with its events.
    pub fn learn(&mut self, link: L, holdings: &Holdings) {
        let doubted = |(event, verdict): &&mut (Event<L>, _)| {
            event.link == link && *verdict == Verdict::Unknown
        };
        let has_just_come = self.slots.contains_key(&link);
        for (event, verdict) in self.queue.iter_mut().filter(doubted) {
            let slot = slot_of(&event.key);
            // In a slot that has only just come, it may be from before or after. A write that is
            // reported twice does less harm than one that is not at all.
            let is_real = holdings.arriving.contains(slot)
                || (holdings.owned.contains(slot) && !(has_just_come && event.name == b"restore"));
            *verdict = if is_real { Verdict::Real } else { Verdict::Copy };
        }
        self.slots.insert(link, holdings.owned.iter().chain(holdings.arriving.iter()).collect());
    }

    pub fn forget(&mut self, link: L) {
        self.slots.remove(&link);
    }

    /// To be called when every node has answered. Returns the events to deliver.
    pub fn end_round(&mut self) -> Vec<Event<L>> {
        let mut unpaired = HashMap::<(&[u8], bool), Vec<usize>>::new();
        let mut copies = Vec::new();
        for (at, (event, verdict)) in self.queue.iter().enumerate() {
            let is_del = event.name == b"del";
            if !(event.name == b"restore" || (is_del && *verdict != Verdict::Copy)) {
                continue;
            }
            let others = unpaired.entry((&event.key, !is_del)).or_default();
            match others.iter().rposition(|other| self.queue[*other].0.link != event.link) {
                Some(partner) => copies.extend([others.remove(partner), at]),
                None => unpaired.entry((&event.key, is_del)).or_default().push(at),
            }
        }
        copies.into_iter().for_each(|at| self.queue[at].1 = Verdict::Copy);

        let mut latest_is_restored_copy = HashMap::new();
        for (event, verdict) in self.queue.iter_mut().rev() {
            let place = (event.link, &event.key[..]);
            if !event.is_prelude() {
                let is_copy = event.name == b"restore" && *verdict == Verdict::Copy;
                latest_is_restored_copy.insert(place, is_copy);
            } else if latest_is_restored_copy.get(&place) == Some(&true) {
                *verdict = Verdict::Copy;
            }
        }

        let judged = self.queue.drain(..self.round.take().unwrap_or(0));
        let judged = judged.inspect(|(event, _)| self.bytes -= event.bytes());
        judged.filter(|(_, verdict)| *verdict != Verdict::Copy).map(|(event, _)| event).collect()
    }

    /// Drops all that waits.
    pub fn clear(&mut self) {
        (self.queue, self.bytes, self.round) = (VecDeque::new(), 0, self.round.map(|_| 0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Node 1 has key `k`, node 2 is importing it, and node 3 is not. A `|` begins a round.
    fn delivered(events: &str) -> String {
        let (mut sieve, mut delivered) = (Sieve::default(), Vec::new());
        let slot = || SlotSet::from_iter([slot_of(b"k")]);
        for word in events.split(' ') {
            match word.split_once(':') {
                Some((link, name)) => {
                    let link = link.parse::<u8>().unwrap();
                    delivered.extend(sieve.add(Event {
                        link,
                        key: b"k".into(),
                        name: name.into(),
                    }));
                }
                None => assert!(sieve.begin_round().is_some()),
            }
        }
        while !sieve.is_empty() {
            sieve.begin_round();
            sieve.learn(1, &Holdings { owned: slot(), ..Holdings::default() });
            sieve.learn(2, &Holdings { arriving: slot(), ..Holdings::default() });
            sieve.learn(3, &Holdings::default());
            delivered.extend(sieve.end_round());
        }
        assert_eq!(sieve.bytes, 0);
        Vec::from_iter(delivered.iter().map(|it| it.name.escape_ascii().to_string())).join(" ")
    }

    #[test]
    fn only_the_events_of_a_move_are_dropped() {
        assert_eq!(delivered("1:set 2:new 2:restore 1:del 2:append"), "set append");
        assert_eq!(delivered("1:del | 2:new 2:restore 2:del"), "del");
        assert_eq!(delivered("2:new | 2:restore 1:del"), "");
        assert_eq!(delivered("1:del 1:new 1:restore"), "del new restore");
        assert_eq!(delivered("3:new 3:set 1:append 3:append"), "append");
    }
}
