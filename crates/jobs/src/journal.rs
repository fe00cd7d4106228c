//! What a tenant's writes have touched: the keys, and for a big key's sake the parts of them.
//!
//! Gateways send each other journals, as a RESP array that starts with the format's version, 1.

use std::collections::{BTreeSet, HashMap, HashSet};

use cotenant_commands::{Command, Flags};
use cotenant_resp::{Encode, Frame, Frames, Request, parse_int};
use cotenant_tenancy::DATABASES;

use crate::keyspace::PARTS;

/// The bytes in one of the pages by which a string's changes are noted.
pub(crate) const PAGE_BYTES: u64 = 4096;
pub(crate) const PENDING: &[u8] = b"pending:";
/// What an entry takes besides its name.
const ENTRY_BYTES: usize = 64;

/// A database as the tenant numbers it, and a key's name.
pub type Key = (u8, Vec<u8>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Whole,
    Part(Box<Part>),
}

/// Any key's expiry time may have changed too. So may what can be found without help: a string's
/// length, the members gone from a sorted set's ends, a stream's new, trimmed and newly delivered
/// entries.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Part {
    /// Fields, members, or the ids of deleted stream entries. For a stream, also `PENDING` and then
    /// the id of an entry that has been acknowledged or claimed, or `PENDING` alone for any.
    pub members: HashSet<Vec<u8>>,
    /// At most how many elements have been pushed onto a list's ends, or popped off a list's or a
    /// sorted set's.
    pub at_ends: u64,
    pub pages: BTreeSet<u64>,
    /// The earliest expiry time that it has been given. From then on it may be another key.
    pub expires_at_ms: Option<i64>,
}

impl Change {
    pub fn part(fill: impl FnOnce(&mut Part)) -> Self {
        let mut part = Box::<Part>::default();
        fill(&mut part);
        Self::Part(part)
    }

    pub fn members<'a>(members: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self::part(|part| part.members.extend(members.into_iter().map(<[u8]>::to_vec)))
    }

    fn bytes(&self) -> usize {
        let Self::Part(part) = self else { return 0 };
        let members = part.members.iter().map(|member| member.len() + ENTRY_BYTES);
        members.sum::<usize>() + 16 * part.pages.len()
    }

    /// Returns how many bytes it has grown by.
    fn merge(&mut self, other: Self) -> usize {
        let (Self::Part(part), Self::Part(other)) = (&mut *self, other) else {
            *self = Self::Whole;
            return 0;
        };
        let pages = part.pages.len();
        part.at_ends = part.at_ends.saturating_add(other.at_ends);
        part.pages.extend(other.pages);
        part.expires_at_ms = part.expires_at_ms.into_iter().chain(other.expires_at_ms).min();
        let added = other.members.into_iter().map(|member| {
            let bytes = member.len() + ENTRY_BYTES;
            if part.members.insert(member) { bytes } else { 0 }
        });
        added.sum::<usize>() + 16 * (part.pages.len() - pages)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Journal {
    /// By the names that the tenant uses.
    pub(crate) keys: HashMap<Key, Change>,
    bytes: usize,
    /// Any key may have changed: by FLUSHDB or SWAPDB, or because notes are missing.
    pub is_incomplete: bool,
    /// Scripts have run that may have written what is not noted here.
    pub has_unseen_scripts: bool,
    pub has_changed_libraries: bool,
    /// How many reads were repeated on the target.
    pub mirrored_reads: u64,
    /// The keys of those that the target answered differently.
    differing: HashSet<Key>,
}

impl Journal {
    /// Past this it forgets its keys, and is incomplete.
    pub const MAX_BYTES: usize = 64 << 20;

    /// Notes any of the tenant's requests, with its own names and its database. One that a script
    /// has made is noted like any other; the script's own call is not a write.
    pub fn note_request(&mut self, database: u8, command: &Command, request: Request) {
        let other_database = |at| u8::try_from(parse_int(request.get(at)?)?).ok();
        match command.name {
            "flushdb" | "flushall" | "swapdb" => self.is_incomplete = true,
            "function|load" | "function|delete" | "function|flush" | "function|restore" => {
                self.has_changed_libraries = true;
            }
            "move" if request.len() == 3 => {
                for database in other_database(2).into_iter().chain([database]) {
                    self.note(database, request.arg(1), Change::Whole);
                }
            }
            "copy" if request.len() >= 3 => {
                let option = (3..request.len()).rfind(|at| request.is(*at, "db"));
                let database = option.and_then(|at| other_database(at + 1)).unwrap_or(database);
                self.note(database, request.arg(2), Change::Whole);
            }
            // PFCOUNT caches its result in the value.
            name if command.flags.has(Flags::WRITE) || name == "pfcount" => {
                command.keys.for_each(request, |at| {
                    if let Some(change) = crate::effects::change(name, request, at) {
                        self.note(database, request.arg(at), change);
                    }
                });
            }
            _ => {}
        }
    }

    /// An exclusive pool can have more databases than can be moved. The job looks for keys there.
    pub fn note(&mut self, database: u8, name: &[u8], change: Change) {
        if database < DATABASES {
            self.add((database, name.to_vec()), change);
        }
    }

    /// Notes a write to a member of a split key's bucket, which is named without the tenant's prefix.
    pub fn note_part(&mut self, bucket: &[u8], member: &[u8]) {
        self.add((PARTS, bucket.to_vec()), Change::members([member]));
    }

    /// Notes a mirrored read of this key that the target answered differently.
    pub fn note_difference(&mut self, database: u8, name: &[u8]) {
        if database < DATABASES && self.differing.len() < 10_000 {
            self.differing.insert((database, name.to_vec()));
        }
    }

    pub(crate) fn take_differences(&mut self) -> HashSet<Key> {
        std::mem::take(&mut self.differing)
    }

    pub fn merge(&mut self, other: Self) {
        other.keys.into_iter().for_each(|(key, change)| self.add(key, change));
        other.differing.iter().for_each(|(database, name)| self.note_difference(*database, name));
        self.is_incomplete |= other.is_incomplete;
        self.has_unseen_scripts |= other.has_unseen_scripts;
        self.has_changed_libraries |= other.has_changed_libraries;
        self.mirrored_reads = self.mirrored_reads.saturating_add(other.mirrored_reads);
    }

    /// About what it takes in memory, and more than it takes encoded unless `note_difference`
    /// has been called.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn add(&mut self, key: Key, change: Change) {
        self.bytes += match self.keys.get_mut(&key) {
            Some(known) => known.merge(change),
            None => {
                let bytes = key.1.len() + 2 * ENTRY_BYTES + change.bytes();
                self.keys.insert(key, change);
                bytes
            }
        };
        if self.bytes > Self::MAX_BYTES {
            self.take_keys();
            self.is_incomplete = true;
        }
    }

    pub(crate) fn take_keys(&mut self) -> HashMap<Key, Change> {
        self.bytes = 0;
        std::mem::take(&mut self.keys)
    }

    pub fn encode(&self) -> Vec<u8> {
        let flags = [self.is_incomplete, self.has_unseen_scripts, self.has_changed_libraries];
        let mut out = Vec::new();
        out.array(7);
        [1].into_iter().chain(flags.map(i64::from)).for_each(|number| out.int(number));
        out.int(self.mirrored_reads as i64);
        out.array(self.differing.len());
        self.differing.iter().for_each(|key| encode_key(key, 0, &mut out));
        out.array(self.keys.len());
        for (key, change) in &self.keys {
            let Change::Part(part) = change else {
                encode_key(key, 0, &mut out);
                continue;
            };
            encode_key(key, 3 + usize::from(part.expires_at_ms.is_some()), &mut out);
            out.int(part.at_ends.try_into().unwrap_or(i64::MAX));
            out.bulks(&part.members.iter().collect::<Vec<_>>());
            out.array(part.pages.len());
            part.pages.iter().for_each(|page| out.int(*page as i64));
            part.expires_at_ms.into_iter().for_each(|at| out.int(at));
        }
        out
    }

    /// What cannot be read gives an incomplete journal.
    pub fn decode(bytes: &[u8]) -> Self {
        Self::read(bytes).unwrap_or(Self { is_incomplete: true, ..Self::default() })
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        let count = |frame: Frame| u64::try_from(frame.int()?).ok();
        let mut items = Frames::new(bytes).next()?.items();
        let mut number = || count(items.next()?);
        number().filter(|version| *version == 1)?;
        let mut journal = Self {
            is_incomplete: number()? != 0,
            has_unseen_scripts: number()? != 0,
            has_changed_libraries: number()? != 0,
            mirrored_reads: number()?,
            ..Self::default()
        };
        let keys = items.next()?.items().map(|entry| decode_key(&mut entry.items()));
        journal.differing = keys.collect::<Option<_>>()?;
        for entry in items.next()?.items() {
            let mut fields = entry.items();
            let key = decode_key(&mut fields)?;
            let change = match fields.next() {
                None => Change::Whole,
                Some(at_ends) => Change::Part(Box::new(Part {
                    at_ends: count(at_ends)?,
                    members: (fields.next()?.items().map(|it| Some(it.string()?.to_vec())))
                        .collect::<Option<_>>()?,
                    pages: fields.next()?.items().map(count).collect::<Option<_>>()?,
                    expires_at_ms: fields.next().and_then(|at| at.int()),
                })),
            };
            journal.add(key, change);
        }
        Some(journal)
    }
}

fn encode_key((database, name): &Key, more_fields: usize, out: &mut Vec<u8>) {
    out.array(2 + more_fields);
    out.int((*database).into());
    out.bulk(name);
}

fn decode_key(fields: &mut Frames) -> Option<Key> {
    let database = u8::try_from(fields.next()?.int()?).ok().filter(|it| *it <= PARTS)?;
    Some((database, fields.next()?.string()?.to_vec()))
}

#[cfg(test)]
mod tests {
    use cotenant_commands::Table;
    use cotenant_resp::RequestBuf;

    use super::*;

    fn journal_of(lines: &[&str]) -> Journal {
        let (table, mut journal) = (Table::known(), Journal::default());
        for line in lines {
            let request = RequestBuf::new(&line.split(' ').collect::<Vec<_>>());
            let Ok(command) = table.resolve(request.request()) else { panic!("{line}") };
            journal.note_request(2, command, request.request());
        }
        journal
    }

    #[test]
    fn requests_are_noted_by_what_they_write() {
        let journal = journal_of(&[
            "GET read",
            "SUNIONSTORE union read",
            "MOVE moved 3",
            "COPY read copied DB 4",
            "HSET hash a 1 b 2",
            "HDEL hash c",
            "ZADD replaced NX 1 m",
            "DEL replaced",
        ]);
        let whole = [(2, "union"), (2, "moved"), (3, "moved"), (4, "copied"), (2, "replaced")];
        let mut expected: HashMap<_, _> =
            whole.map(|(database, name)| ((database, name.into()), Change::Whole)).into();
        expected.insert((2, "hash".into()), Change::members([&b"a"[..], b"b", b"c"]));
        assert_eq!(journal.keys, expected);
        assert!(!journal.is_incomplete && journal_of(&["FLUSHDB"]).is_incomplete);
    }

    #[test]
    fn a_journal_survives_encoding_and_a_damaged_one_is_incomplete() {
        let mut journal = journal_of(&[
            "SET a 1",
            "SADD s x",
            "LPOP l 7",
            "SETBIT b 99999 1",
            "EXPIRE b 9",
            "FUNCTION FLUSH",
        ]);
        journal.note_difference(1, b"k");
        let encoded = journal.encode();
        assert_eq!(Journal::decode(&encoded), journal);
        assert!((0..encoded.len()).all(|cut| Journal::decode(&encoded[..cut]).is_incomplete));
    }

    #[test]
    fn the_earliest_expiry_time_is_noted_in_any_unit() {
        let noted = |lines: &[&str]| match &journal_of(lines).keys[&(2, "k".into())] {
            Change::Part(part) => part.expires_at_ms,
            Change::Whole => panic!("{lines:?}"),
        };
        assert_eq!(noted(&["EXPIREAT k 7", "PEXPIREAT k 8000", "PERSIST k"]), Some(7000));
        assert_eq!(noted(&["GETEX k PXAT 5", "GETEX k exat 1"]), Some(5));
        assert_eq!(noted(&["GETEX k", "GETEX k PERSIST"]), None);
        for line in ["EXPIRE k 900", "PEXPIRE k 900000 NX", "GETEX k EX 900"] {
            let left = noted(&[line]).unwrap() - crate::now_ms();
            assert!((800_000..=900_000).contains(&left), "{line}");
        }
    }

    #[test]
    fn a_journal_is_bounded() {
        let mut journal = Journal::default();
        (0..70).for_each(|byte| journal.note(0, &vec![byte; 1 << 20], Change::Whole));
        assert!(journal.is_incomplete && journal.bytes() < Journal::MAX_BYTES);
    }
}
