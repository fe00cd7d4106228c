//! Totals by key pattern, in a tree of the words of key shapes.
//!
//! Where one place takes very many different words, they are ids, and fold into `*`. Folding moves
//! totals and never drops them, so the patterns always add up to all keys.

use foldhash::HashMap;

use super::shape::is_separator;
use crate::report::Tally;

const MAX_CHILDREN: usize = 512;
const MAX_NODES: usize = 50_000;
/// When the tree is full, branches with less than this part of the keys and bytes are cut.
const SMALLEST_BRANCH: u64 = 500;
/// After a fold, one unknown word in this many still gets a node, in case it turns out common.
const ADMIT_ONE_IN: u64 = 64;
/// Nodes are slow to make and to fold. Beyond the first ones, each has to be earned by some keys.
const FREE_NODES: u64 = 60_000;
const KEYS_PER_NODE: u64 = 32;
const COMMON_KEYS: u64 = 16;
const MAX_COMMON: usize = 1024;

#[derive(Default)]
struct Node {
    id: u64,
    /// The keys that end here.
    own: Tally,
    /// These two include all below.
    keys: u64,
    bytes: u64,
    /// By a word and the separator after it.
    children: HashMap<Box<[u8]>, Box<Node>>,
    is_folded: bool,
    unknown_words: u64,
}

struct Path {
    /// No word of the shape was taken for an id.
    is_literal: bool,
    is_crowded: bool,
}

#[derive(Default)]
pub struct Patterns {
    root: Node,
    /// Shapes seen often, which skip the tree: their pattern's number, and what it has yet to count.
    common: HashMap<Box<[u8]>, (u64, Tally)>,
    last_id: u64,
    /// An upper bound, corrected when it reaches the limit.
    nodes: usize,
}

fn labels(shape: &[u8]) -> impl Iterator<Item = &[u8]> {
    shape.split_inclusive(is_separator)
}

/// `*` and the label's separator, if it has one.
fn wildcard<'a>(label: &[u8], buffer: &'a mut [u8; 2]) -> &'a [u8] {
    let separator = label.last().copied().filter(is_separator);
    *buffer = [b'*', separator.unwrap_or_default()];
    &buffer[..1 + usize::from(separator.is_some())]
}

impl Patterns {
    /// Counts a key, and returns a number that keys of the same pattern share until it folds.
    /// `compressible` is given that number, to complete the tally.
    #[inline]
    pub fn add(
        &mut self,
        shape: &[u8],
        tally: &mut Tally,
        compressible: impl FnOnce(u64) -> u64,
    ) -> u64 {
        if let Some((id, pending)) = self.common.get_mut(shape) {
            tally.compressible_bytes = compressible(*id);
            pending.add(tally);
            return *id;
        }
        let has_room = self.common.len() < MAX_COMMON;
        let (node, path) = self.descend(shape, tally);
        tally.compressible_bytes = compressible(node.id);
        node.own.add(tally);
        let id = node.id;
        if has_room && path.is_literal && node.own.keys >= COMMON_KEYS {
            self.common.insert(shape.into(), (id, Tally::default()));
        }
        if path.is_crowded || self.nodes > MAX_NODES {
            self.make_room(shape);
        }
        id
    }

    /// Counts `tally` in each node on the way to the shape's own, which it makes if need be.
    fn descend(&mut self, shape: &[u8], tally: &Tally) -> (&mut Node, Path) {
        let (mut node, mut buffer) = (&mut self.root, [0; 2]);
        let mut path = Path { is_literal: true, is_crowded: false };
        node.count(tally);
        let may_grow = tally.big_keys > 0 || self.last_id < FREE_NODES + node.keys / KEYS_PER_NODE;
        for mut label in labels(shape) {
            let mut is_last = false;
            if !node.children.contains_key(label) {
                if !may_grow || node.is_folded && tally.big_keys == 0 && !node.admits() {
                    (label, path.is_literal) = (wildcard(label, &mut buffer), false);
                }
                if !may_grow && !node.children.contains_key(label) {
                    (label, is_last) = (b"*", true);
                }
                if !node.children.contains_key(label) {
                    (self.last_id, self.nodes) = (self.last_id + 1, self.nodes + 1);
                    let child = Node { id: self.last_id, ..Node::default() };
                    node.children.insert(label.into(), Box::new(child));
                    path.is_crowded |= node.children.len() >= MAX_CHILDREN;
                }
            }
            node = node.children.get_mut(label).expect("found or made above");
            node.count(tally);
            if is_last {
                break;
            }
        }
        (node, path)
    }

    /// Brings the tree up to date. Every fold needs that first.
    fn settle(&mut self) {
        for (shape, (_, pending)) in std::mem::take(&mut self.common) {
            self.descend(&shape, &pending).0.own.add(&pending);
        }
    }

    /// The pattern that holds keys of this shape, or of this earlier pattern, now.
    pub fn resolve(&self, shape: &[u8]) -> Vec<u8> {
        let (mut node, mut pattern, mut buffer) = (&self.root, Vec::new(), [0; 2]);
        for label in labels(shape) {
            let mut choices = [label, wildcard(label, &mut buffer)].into_iter();
            let Some((label, child)) = choices.find_map(|label| node.children.get_key_value(label))
            else {
                return [&pattern[..], b"*"].concat();
            };
            pattern.extend(label);
            node = child;
        }
        pattern
    }

    /// Folds for the last time, and lists the patterns.
    pub fn finish(&mut self) -> Vec<(Vec<u8>, Tally)> {
        self.settle();
        let mut rows = Vec::new();
        self.root.finish(&mut Vec::new(), &mut rows);
        rows
    }

    /// Folds the crowded nodes on the way to `shape`, and cuts the tree if it is full.
    #[cold]
    fn make_room(&mut self, shape: &[u8]) {
        self.settle();
        self.root.fold_along(shape);
        if self.nodes > MAX_NODES {
            if self.root.size() > MAX_NODES / 2 {
                self.root.cut(self.root.keys / SMALLEST_BRANCH, self.root.bytes / SMALLEST_BRANCH);
            }
            self.nodes = self.root.size();
        }
    }
}

impl Node {
    #[inline]
    fn count(&mut self, tally: &Tally) {
        self.keys += tally.keys;
        self.bytes += tally.bytes;
    }

    fn admits(&mut self) -> bool {
        self.unknown_words += 1;
        self.unknown_words.is_multiple_of(ADMIT_ONE_IN)
    }

    fn fold_along(&mut self, shape: &[u8]) {
        if self.children.len() >= MAX_CHILDREN {
            self.fold_ids();
        }
        let (Some(label), mut buffer) = (labels(shape).next(), [0; 2]) else { return };
        let taken =
            if self.children.contains_key(label) { label } else { wildcard(label, &mut buffer) };
        if let Some(child) = self.children.get_mut(taken) {
            child.fold_along(&shape[label.len()..]);
        }
    }

    fn size(&self) -> usize {
        1 + self.children.values().map(|child| child.size()).sum::<usize>()
    }

    /// Ids have about as many keys as each other. A name has many more, or much of the memory.
    fn fold_ids(&mut self) {
        let mut keys: Vec<u64> = self.children.values().map(|child| child.keys).collect();
        keys.sort_unstable_by(|a, b| b.cmp(a));
        let typical = keys.get(keys.len() / 2).filter(|_| keys.len() > 8).unwrap_or(&1);
        self.fold_up_to((4 * typical).max(keys.get(MAX_CHILDREN / 4).copied().unwrap_or(0)));
    }

    fn fold_up_to(&mut self, keys: u64) {
        let heavy = (self.bytes / 32).max(10 << 10);
        let is_id = |label: &[u8], child: &Node| {
            child.keys <= keys
                && child.bytes <= heavy
                && label.len() > usize::from(label.last().is_some_and(is_separator))
        };
        for (label, child) in std::mem::take(&mut self.children) {
            let mut buffer = [0; 2];
            let label = if is_id(&label, &child) { wildcard(&label, &mut buffer) } else { &label };
            self.adopt(label, child);
        }
        self.is_folded = true;
    }

    fn adopt(&mut self, label: &[u8], child: Box<Node>) {
        let Some(twin) = self.children.get_mut(label) else {
            self.children.insert(label.into(), child);
            return;
        };
        twin.own.add(&child.own);
        twin.keys += child.keys;
        twin.bytes += child.bytes;
        twin.is_folded |= child.is_folded;
        for (label, grandchild) in child.children {
            twin.adopt(&label, grandchild);
        }
    }

    /// Replaces each branch with no more than these keys and bytes by a final `*`.
    fn cut(&mut self, keys: u64, bytes: u64) {
        for (label, mut child) in std::mem::take(&mut self.children) {
            if child.keys > keys || child.bytes > bytes {
                child.cut(keys, bytes);
                self.adopt(&label, child);
            } else {
                child.own = child.total();
                child.children = HashMap::default();
                self.adopt(b"*", child);
            }
        }
    }

    fn total(&self) -> Tally {
        let mut total = self.own;
        self.children.values().for_each(|child| total.add(&child.total()));
        total
    }

    fn finish(&mut self, path: &mut Vec<u8>, rows: &mut Vec<(Vec<u8>, Tally)>) {
        const FEW_KEYS: u64 = 4;
        if self.is_folded || self.children.len() >= MAX_CHILDREN {
            self.fold_ids();
        } else if self.children.values().filter(|child| child.keys <= FEW_KEYS).count() > 32 {
            self.fold_up_to(FEW_KEYS);
        }
        if self.own.keys > 0 {
            rows.push((path.clone(), self.own));
        }
        for (label, child) in &mut self.children {
            path.extend(label);
            child.finish(path, rows);
            path.truncate(path.len() - label.len());
        }
    }
}

#[cfg(test)]
mod tests {
    use cotenant_testkit::sample_data::Seeded;

    use super::*;

    fn patterns(shapes: impl Iterator<Item = String>) -> Vec<(String, u64)> {
        let (mut patterns, mut added) = (Patterns::default(), 0);
        for shape in shapes {
            patterns.add(
                shape.as_bytes(),
                &mut Tally { keys: 1, bytes: 50, ..Tally::default() },
                |_| 0,
            );
            added += 1;
            assert!(added % 5000 != 0 || patterns.root.size() <= MAX_NODES + 20);
        }
        let rows = patterns.finish().into_iter();
        let mut rows: Vec<_> =
            rows.map(|(name, t)| (String::from_utf8(name).unwrap(), t.keys)).collect();
        assert_eq!(rows.iter().map(|row| row.1).sum::<u64>(), added);
        rows.sort();
        rows
    }

    #[test]
    fn words_that_are_ids_fold_by_their_number() {
        for users in [40, 600, 50_000] {
            let mut random = Seeded(1);
            let shapes = (0..users).flat_map(|_| {
                let name = random.token(9);
                [format!("user:{name}:cart"), format!("user:{name}:prefs"), "user:admins:*".into()]
            });
            let expected = ["user:*:cart", "user:*:prefs", "user:admins:*"];
            assert_eq!(patterns(shapes), expected.map(|name| (name.to_string(), users)));
        }
    }

    #[test]
    fn a_name_that_comes_after_a_fold_is_still_found() {
        let mut random = Seeded(1);
        let shapes = (0..5000).map(|_| random.token(9)).chain((0..5000).map(|_| "late:*".into()));
        assert!(patterns(shapes).iter().any(|(name, keys)| name == "late:*" && *keys > 4900));
    }

    #[test]
    fn names_without_any_order_take_bounded_room() {
        let mut random = Seeded(1);
        let noise = (0..100_000).map(|_| [(); 8].map(|()| random.token(1)).join(":"));
        let rows = patterns(noise.chain((0..5000).map(|_| "late:name:*".into())));
        assert!(rows.len() < MAX_NODES);
        assert!(rows.iter().any(|(name, keys)| name == "late:name:*" && *keys > 3000));
    }
}
