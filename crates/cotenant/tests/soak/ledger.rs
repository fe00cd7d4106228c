//! What each writer was told, and the check of that against what is stored.

use std::collections::{BTreeSet, HashMap};
use std::time::Instant;

/// The ways in which each value is written, to a key each.
pub const WAYS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Acknowledged,
    /// The error said that it had not run.
    Refused,
    Unknown,
}

/// The writes of one value, whose number is its index.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub sent: Instant,
    pub answered: Instant,
    pub outcomes: [Outcome; WAYS],
}

/// What a killed primary may not have replicated.
pub struct Gap {
    /// The replica had all that was acknowledged before this.
    pub from: Instant,
    pub killed: Instant,
    pub tenants: BTreeSet<String>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    pub kept: usize,
    pub lost_in_gaps: usize,
    /// Each kind of fault, with the first number that has it and how many do.
    pub faults: Vec<(&'static str, usize, usize)>,
}

/// `stored` may have later numbers than `attempts`, since the writer goes on.
pub fn judge(attempts: &[Attempt], way: usize, stored: &[usize], gaps: &[&Gap]) -> Verdict {
    let mut verdict = Verdict::default();
    let mut fault = |what, number| match verdict.faults.iter_mut().find(|it| it.0 == what) {
        Some(known) => known.2 += 1,
        None => verdict.faults.push((what, number, 1)),
    };
    let (mut copies, mut latest) = (HashMap::<usize, usize>::new(), None);
    for &number in stored {
        *copies.entry(number).or_default() += 1;
        // A write that was given up on may still run after the next.
        if attempts.get(number).is_some_and(|it| it.outcomes[way] == Outcome::Acknowledged) {
            if latest > Some(number) {
                fault("out of order", number);
            }
            latest = Some(number);
        }
    }
    for (number, attempt) in attempts.iter().enumerate() {
        let is_in = |gap: &&Gap| attempt.answered >= gap.from && attempt.sent <= gap.killed;
        match (attempt.outcomes[way], copies.get(&number)) {
            (_, Some(2..)) => fault("repeated", number),
            (Outcome::Refused, Some(_)) => fault("refused but stored", number),
            (Outcome::Acknowledged, Some(_)) => verdict.kept += 1,
            (Outcome::Acknowledged, None) if gaps.iter().any(is_in) => verdict.lost_in_gaps += 1,
            (Outcome::Acknowledged, None) => fault("lost", number),
            _ => {}
        }
    }
    verdict
}

#[test]
fn each_kind_of_fault_is_found_and_only_a_gap_excuses_a_loss() {
    use Outcome::{Acknowledged as Yes, Refused, Unknown};
    let start = Instant::now();
    let at = |second: usize| start + std::time::Duration::from_secs(second as u64);
    let outcomes = [Yes, Yes, Yes, Yes, Yes, Refused, Unknown, Yes].into_iter().enumerate();
    let attempts = Vec::from_iter(outcomes.map(|(n, it)| Attempt {
        sent: at(n),
        answered: at(n),
        outcomes: [it; WAYS],
    }));
    let gap = Gap { from: at(3), killed: at(3), tenants: BTreeSet::new() };
    let verdict = judge(&attempts, 0, &[1, 0, 2, 2, 5, 7, 6, 8], &[&gap]);
    let faults = vec![
        ("out of order", 0, 1),
        ("repeated", 2, 1),
        ("lost", 4, 1),
        ("refused but stored", 5, 1),
    ];
    assert_eq!(verdict, Verdict { kept: 3, lost_in_gaps: 1, faults });
}
