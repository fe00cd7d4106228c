//! Which slots one node holds, by its own word.
//!
//! A walk over a node's keys has seen all of a slot only if the slot was settled there throughout.

use cotenant_tenancy::slots::SLOTS;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotSet(Box<[u64; SLOTS / 64]>);

impl Default for SlotSet {
    fn default() -> Self {
        Self(Box::new([0; SLOTS / 64]))
    }
}

impl SlotSet {
    pub fn contains(&self, slot: u16) -> bool {
        self.0.get(usize::from(slot / 64)).is_some_and(|word| word >> (slot % 64) & 1 == 1)
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }

    /// In ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u16> {
        let words = (0..).step_by(64).zip(self.0.iter()).filter(|(_, word)| **word != 0);
        words.flat_map(|(first, _)| first..first + 64).filter(|slot| self.contains(*slot))
    }

    pub fn and(&self, other: &Self) -> Self {
        Self(Box::new(std::array::from_fn(|at| self.0[at] & other.0[at])))
    }

    pub fn without(&self, other: &Self) -> Self {
        Self(Box::new(std::array::from_fn(|at| self.0[at] & !other.0[at])))
    }
}

impl FromIterator<u16> for SlotSet {
    /// Numbers that are not slots are left out.
    fn from_iter<T: IntoIterator<Item = u16>>(slots: T) -> Self {
        let mut set = Self::default();
        for slot in slots.into_iter().filter(|slot| usize::from(*slot) < SLOTS) {
            set.0[usize::from(slot / 64)] |= 1 << (slot % 64);
        }
        set
    }
}

#[derive(Debug, Default)]
pub struct Holdings {
    pub owned: SlotSet,
    /// By classic resharding. An atomic migration shows only when it is over.
    pub leaving: SlotSet,
    pub arriving: SlotSet,
}

impl Holdings {
    /// From the text of the node's reply to CLUSTER NODES.
    pub fn read(nodes: &str) -> Self {
        let is_own = |line: &&str| line.split(' ').nth(2).is_some_and(|it| it.contains("myself"));
        let words = nodes.lines().find(is_own).unwrap_or_default().split(' ').skip(8);
        let range = |word: &str| {
            let (first, last) = word.split_once('-').unwrap_or((word, word));
            Some(first.parse::<u16>().ok()?..=last.parse().ok()?)
        };
        let marked = |arrow: &str| {
            let slot = |word: &str| word.strip_prefix('[')?.split_once(arrow)?.0.parse().ok();
            words.clone().filter_map(slot).collect()
        };
        Self {
            owned: words.clone().filter_map(range).flatten().collect(),
            leaving: marked("->-"),
            arriving: marked("-<-"),
        }
    }

    /// Those of which it has every key.
    pub fn settled(&self) -> SlotSet {
        self.owned.without(&self.leaving)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_nodes_own_line_counts() {
        let holdings = Holdings::read(
            "aa 10.0.0.1:1@2,myself master - 0 1 1 connected 10-20\n\
             bb 10.0.0.2:1@2 myself,master - 0 1 2 connected 0-2 64 16383 [1->-aa] [12-<-aa] 99999\n",
        );
        assert_eq!(Vec::from_iter(holdings.settled().iter()), [0, 2, 64, 16383]);
        assert_eq!(Vec::from_iter(holdings.arriving.iter()), [12]);
        assert!(Holdings::read("").settled().is_empty());
    }
}
