//! Which slots to move off a node that carries too much.

use std::ops::RangeInclusive;

/// Bytes, and operations per second.
pub type Weight = [f64; 2];
pub const BYTES: usize = 0;
pub const LOAD: usize = 1;

#[derive(Clone, Copy)]
pub struct Candidate {
    pub slot: u16,
    pub weight: Weight,
    pub is_movable: bool,
}

#[derive(Debug, PartialEq)]
pub struct Move {
    pub to: usize,
    pub slots: Vec<u16>,
    pub weight: Weight,
    /// Whether these are the source's lowest slots when their turn comes.
    pub is_lowest: bool,
}

impl Move {
    pub fn ranges(&self) -> Vec<RangeInclusive<u16>> {
        ranges(&self.slots)
    }
}

/// The runs in ascending `slots`.
pub fn ranges(slots: &[u16]) -> Vec<RangeInclusive<u16>> {
    slots.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..=run[run.len() - 1]).collect()
}

/// Evens out one `measure` without making the other uneven, and updates `nodes` to match.
/// `slots` are the source's, in ascending order.
pub fn plan(nodes: &mut [Weight], source: usize, slots: &[Candidate], measure: usize) -> Vec<Move> {
    let mean =
        |measure: usize| nodes.iter().map(|node| node[measure]).sum::<f64>() / nodes.len() as f64;
    let (other, fair, fair_other) = (1 - measure, mean(measure), mean(1 - measure));
    // A heavy slot needs a place while there is still room. Light ones go in order, as ranges.
    let (mut heavy, mut light): (Vec<&Candidate>, Vec<_>) =
        slots.iter().partition(|slot| slot.weight[measure] > fair / 10.0);
    // Moving an empty slot is of use only to keep a range whole.
    light.truncate(
        light.iter().rposition(|slot| slot.weight[measure] > 0.0).map_or(0, |last| last + 1),
    );
    heavy.sort_by(|a, b| b.weight[measure].total_cmp(&a.weight[measure]));
    let (mut moves, mut left) =
        (Vec::<Move>::new(), Vec::from_iter(slots.iter().map(|slot| slot.slot)));
    for (slot, is_heavy) in heavy
        .into_iter()
        .map(|slot| (slot, true))
        .chain(light.into_iter().map(|slot| (slot, false)))
    {
        let is_full =
            |node: usize| node == source || nodes[node][measure] + slot.weight[measure] > fair;
        if nodes[source][measure] <= fair || !is_heavy && (0..nodes.len()).all(is_full) {
            break;
        }
        let ceiling = if is_heavy {
            (nodes[source][measure] - slot.weight[measure]).max(fair) * 1.1
        } else {
            fair
        };
        let has_room = |node: &usize| {
            let after = |measure: usize| nodes[*node][measure] + slot.weight[measure];
            *node != source
                && after(measure) <= ceiling
                && (slot.weight[other] == 0.0 || after(other) <= 1.5 * fair_other)
        };
        let current = moves.last().map(|last| last.to).filter(|node| !is_heavy && has_room(node));
        let lightest = || {
            (0..nodes.len())
                .filter(has_room)
                .min_by(|a, b| nodes[*a][measure].total_cmp(&nodes[*b][measure]))
        };
        let Some(to) = current.or_else(lightest).filter(|_| slot.is_movable) else { continue };
        let place = left.binary_search(&slot.slot).expect("each slot is moved once");
        let is_lowest = left.remove(place) == slot.slot && place == 0;
        let continues = |last: &Move| {
            (last.to, last.is_lowest) == (to, is_lowest) && last.slots.last() < Some(&slot.slot)
        };
        if !moves.last().is_some_and(continues) {
            moves.push(Move { to, slots: Vec::new(), weight: [0.0; 2], is_lowest });
        }
        let last = moves.last_mut().expect("pushed above");
        last.slots.push(slot.slot);
        for measure in [BYTES, LOAD] {
            last.weight[measure] += slot.weight[measure];
            nodes[to][measure] += slot.weight[measure];
            nodes[source][measure] -= slot.weight[measure];
        }
    }
    moves
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn candidates(weights: impl IntoIterator<Item = (Weight, bool)>) -> Vec<Candidate> {
        (0..)
            .zip(weights)
            .map(|(slot, (weight, is_movable))| Candidate { slot, weight, is_movable })
            .collect()
    }

    #[test]
    fn even_slots_go_in_ranges_until_all_nodes_are_level() {
        let mut nodes = [[90.0, 0.0], [0.0; 2], [0.0; 2]];
        let moves = plan(&mut nodes, 0, &candidates([([1.0, 0.0], true); 90]), BYTES);
        let moves: Vec<_> =
            moves.iter().map(|step| (step.to, step.ranges(), step.is_lowest)).collect();
        assert_eq!(moves, [(1, vec![0..=29], true), (2, vec![30..=59], true)]);
        assert_eq!(nodes, [[30.0, 0.0]; 3]);
    }

    #[test]
    fn empty_slots_do_not_move_for_nothing() {
        let slots =
            candidates([([1.0, 0.0], true); 41].into_iter().chain([([0.0; 2], true); 5000]));
        let moves = plan(&mut [[41.0, 0.0], [0.0; 2], [0.0; 2]], 0, &slots, BYTES);
        assert_eq!(moves.iter().map(|step| step.slots.len()).sum::<usize>(), 26);
    }

    #[test]
    fn bytes_do_not_go_to_a_node_that_the_load_would_swamp() {
        let mut nodes = [[60.0, 60.0], [0.0, 300.0], [0.0; 2]];
        let moves = plan(&mut nodes, 0, &candidates([([1.0, 1.0], true); 60]), BYTES);
        assert!(!moves.is_empty() && moves.iter().all(|step| step.to == 2));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_plan_moves_only_what_it_may_and_makes_no_node_worse_than_the_source_was(
            slots in prop::collection::vec((0..12u32, any::<bool>()), 1..80),
        ) {
            let slots = candidates(slots.into_iter().map(|(power, may)| ([f64::from(1 << power), 0.0], may)));
            let total: f64 = slots.iter().map(|slot| slot.weight[BYTES]).sum();
            let mut nodes = [[total, 0.0], [total / 5.0, 0.0], [0.0; 2]];
            let moves = plan(&mut nodes, 0, &slots, BYTES);
            let mut left: Vec<u16> = slots.iter().map(|slot| slot.slot).collect();
            for step in moves {
                prop_assert!(step.slots.iter().all(|slot| slots[usize::from(*slot)].is_movable && left.contains(slot)));
                prop_assert!(!step.is_lowest || left.starts_with(&step.slots));
                left.retain(|slot| !step.slots.contains(slot));
            }
            prop_assert!(nodes.iter().all(|node| node[BYTES] <= total * 1.1));
        }
    }
}
