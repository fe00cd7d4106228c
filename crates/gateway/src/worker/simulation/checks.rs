//! What must hold between the replies that clients got and what the servers ended up with.

use std::collections::BTreeMap;

use cotenant_testkit::Value;

use super::Faults;
use super::users::{Asked, Exchange, Key};
use crate::backend::Failure;

/// Counted over all runs, to show that the faults bite.
#[derive(Debug, Default)]
pub struct Outcomes {
    served: usize,
    not_run: usize,
    in_doubt_and_run: usize,
    in_doubt_and_not_run: usize,
}

impl Outcomes {
    pub fn has_each_kind(&self) -> bool {
        ![self.served, self.not_run, self.in_doubt_and_run, self.in_doubt_and_not_run].contains(&0)
    }
}

/// Each key's final value, by its label.
struct Logs<'a>(BTreeMap<&'a str, &'a str>);

/// Where in its key's log a request ran. A read comes after the write whose length it saw.
type Position = (usize, bool);

impl<'a> Logs<'a> {
    /// Checks that each write ran at most once, and on the key that it was for.
    fn of(data: &'a BTreeMap<String, String>) -> Self {
        let mut logs = BTreeMap::new();
        for (stored, value) in data {
            let label = &value[..=value.find('#').unwrap()];
            let mut tokens: Vec<_> = value.split_terminator(';').collect();
            assert!(tokens.iter().all(|it| it.starts_with(label)), "{stored} mixes keys: {value}");
            tokens.sort_unstable();
            let repeated = tokens.windows(2).find(|pair| pair[0] == pair[1]);
            assert_eq!(repeated, None, "a write ran twice");
            assert_eq!(logs.insert(label, &value[..]), None, "{label} is stored twice");
        }
        Self(logs)
    }

    fn value(&self, key: &Key) -> &str {
        self.0.get(key.label().as_str()).unwrap_or(&"")
    }

    /// Its key's length once the write had run.
    fn end_of(&self, key: &Key, token: &str) -> Option<usize> {
        self.value(key).find(token).map(|start| start + token.len())
    }
}

fn writes(asked: &Asked) -> Vec<(&Key, &String)> {
    match asked {
        Asked::Append(key, token) => vec![(key, token)],
        Asked::Transaction(appends, _) => appends.iter().map(|(key, token)| (key, token)).collect(),
        _ => Vec::new(),
    }
}

/// Checks that a successful reply is this request's own.
fn positions<'a>(exchange: &'a Exchange, reply: &Value, logs: &Logs) -> Vec<(&'a Key, Position)> {
    let read = |(key, reply): (&'a Key, &Value)| {
        let seen = if reply.is_null() { &[] } else { reply.bytes() };
        let is_whole = reply.is_null() || seen.ends_with(b";");
        assert!(is_whole && logs.value(key).as_bytes().starts_with(seen), "misread: {exchange:?}");
        (key, (seen.len(), true))
    };
    let write = |((key, token), reply): ((&'a Key, &String), &Value)| {
        let length = reply.int() as usize;
        assert_eq!(logs.end_of(key, token), Some(length), "lost or mistaken: {exchange:?}");
        (key, (length, false))
    };
    let each = |count: usize| {
        assert_eq!(reply.items().len(), count, "{exchange:?}");
        reply.items()
    };
    match &exchange.asked {
        Asked::Echo(text) => {
            assert_eq!(*reply, Value::bulk(text), "{exchange:?}");
            Vec::new()
        }
        Asked::Get(key) => vec![read((key, reply))],
        Asked::GetMany(keys) => keys.iter().zip(each(keys.len())).map(read).collect(),
        Asked::Append(key, token) => vec![write(((key, token), reply))],
        Asked::Transaction(appends, _) => {
            writes(&exchange.asked).into_iter().zip(each(appends.len())).map(write).collect()
        }
    }
}

enum Outcome<'a> {
    Served(&'a Value),
    NotRun,
    InDoubt,
}

/// Checks that a failure has a cause, and is told in words that name no server.
fn outcome(exchange: &Exchange, faults: Faults) -> Outcome<'_> {
    let loses_links = faults.cuts || faults.freezes;
    let watches = matches!(exchange.asked, Asked::Transaction(_, true));
    let is_single = matches!(exchange.asked, Asked::Get(_) | Asked::Append(..));
    let may_be_refused = faults.slot_moves && (!is_single || faults.slots_return || loses_links);
    let (outcome, has_cause) = match exchange.answered_at.and(exchange.replies.last()) {
        None => (Outcome::InDoubt, exchange.is_abandoned || loses_links),
        Some(Value::Error(error)) => match error {
            _ if *error == Failure::MayHaveRun.to_string() => (Outcome::InDoubt, loses_links),
            _ if *error == Failure::NotSent.to_string() => (Outcome::NotRun, loses_links),
            _ => (Outcome::NotRun, error.starts_with("TRYAGAIN The keys") && may_be_refused),
        },
        Some(reply) if watches && reply.is_null() => {
            (Outcome::NotRun, loses_links || faults.slot_moves)
        }
        Some(reply) => (Outcome::Served(reply), true),
    };
    assert!(has_cause, "nothing accounts for this: {exchange:?}");
    outcome
}

pub fn check(
    history: &[Exchange],
    data: &BTreeMap<String, String>,
    faults: Faults,
    outcomes: &mut Outcomes,
) {
    let logs = Logs::of(data);
    let mut by_key = BTreeMap::<&Key, Vec<(Position, &Exchange)>>::new();
    for exchange in history {
        let have_run = writes(&exchange.asked)
            .into_iter()
            .map(|(key, token)| logs.end_of(key, token).is_some());
        let have_run: Vec<_> = have_run.collect();
        let has_run = have_run.contains(&true);
        assert!(!has_run || !have_run.contains(&false), "it ran in part: {exchange:?}");
        match outcome(exchange, faults) {
            Outcome::Served(reply) => {
                outcomes.served += 1;
                for (key, position) in positions(exchange, reply, &logs) {
                    by_key.entry(key).or_default().push((position, exchange));
                }
            }
            Outcome::NotRun => {
                assert!(!has_run, "it ran, though its reply says not: {exchange:?}");
                outcomes.not_run += 1;
            }
            Outcome::InDoubt if has_run => outcomes.in_doubt_and_run += 1,
            Outcome::InDoubt => outcomes.in_doubt_and_not_run += 1,
        }
    }
    by_key.values().for_each(|served| check_order(served));
}

/// On one key, nothing runs ahead of its client's earlier requests, or of anyone's answered ones.
fn check_order(served: &[(Position, &Exchange)]) {
    for (at, (position, later)) in served.iter().enumerate() {
        let overtaken = served[..at].iter().find(|(its, earlier)| {
            its > position
                && !std::ptr::eq(*earlier, *later)
                && (earlier.connection == later.connection
                    || earlier.answered_at <= Some(later.sent_at))
        });
        assert!(overtaken.is_none(), "{later:?} at {position:?} ran before {overtaken:?}");
    }
}
