//! What has changed on the source, from the gateways' journals and, behind them, from the feed.
//!
//! The feed is read first. So a gateway's write that it reports is in the journal read next, or
//! in the one before. Any other is a *stray*: an expiry, or a writer that bypasses the gateways.
//! For the parts of split keys, journals have only the members of buckets, and the feed has the rest.

use std::collections::{BTreeSet, HashSet};

use super::feed::Reported;
use crate::journal::{Key, PENDING};
use crate::keyspace::PARTS;
use crate::{Change, Error, Journal, Result};

/// Big hashes with expiring fields. Any beyond these are walked whenever a field expires.
const MOST_EXPIRING: usize = 100_000;

#[derive(Default)]
pub(super) struct Watch {
    /// What has yet to be copied, by names without the tenant's visible prefix.
    pub backlog: Journal,
    /// The keys of the last journal.
    recent: HashSet<Key>,
    /// Whether the next reports may be of scripts that the last journal had.
    pub had_unseen_scripts: bool,
    /// Whether the next reports may be of writes that the last journal lost.
    was_incomplete: bool,
    /// Keys whose mirrored reads differed in the last journal, for no reason known so far.
    differing: HashSet<Key>,
    expiring_fields: HashSet<Key>,
    streams: Journal,
}

/// What one reading has shown, besides the backlog.
#[derive(Default)]
pub(super) struct Observed {
    pub strays: Vec<Key>,
    /// Keys for which a mirrored read differed, although no write to them came near it.
    pub differences: Vec<Key>,
    pub mirrored_reads: u64,
}

/// The keys that the feed has reported, each with the databases that it could be in.
pub(super) type Located = Vec<(BTreeSet<u8>, Vec<u8>)>;

impl Watch {
    pub fn observe(
        &mut self,
        reported: &Reported,
        located: Located,
        mut journal: Journal,
        visible: &[u8],
    ) -> Observed {
        let unprefixed = |(database, name): Key| match database {
            PARTS => Some((database, name)),
            _ => Some((database, name.strip_prefix(visible)?.into())),
        };
        let mut noted = HashSet::new();
        for (key, change) in journal.take_keys() {
            if let Some(key) = unprefixed(key) {
                noted.insert(Key::clone(&key));
                self.backlog.add(key, change);
            }
        }
        let is_noted = |key: &Key| noted.contains(key) || self.recent.contains(key);
        let could_be_scripts = journal.has_unseen_scripts || self.had_unseen_scripts;
        let has_gap = std::mem::replace(&mut self.was_incomplete, journal.is_incomplete)
            || journal.is_incomplete;
        let mut observed =
            Observed { mirrored_reads: journal.mirrored_reads, ..Observed::default() };
        for (databases, name) in located {
            let keys: Vec<_> = databases.iter().map(|it| (*it, name.clone())).collect();
            // A tenant's scripts cannot reach a part.
            let is_part = databases.contains(&PARTS);
            if could_be_scripts && !is_part {
                keys.into_iter().for_each(|key| self.backlog.add(key, Change::Whole));
            } else if !keys.iter().any(is_noted) {
                for key in &keys {
                    let is_expiry = self.expiring_fields.contains(key);
                    let change = if is_expiry { Change::members([]) } else { Change::Whole };
                    self.backlog.add(key.clone(), change);
                }
                observed.strays.extend(keys.into_iter().filter(|_| !has_gap && !is_part));
            }
        }

        let is_quiet = |key: &Key| !is_noted(key) && !self.backlog.keys.contains_key(key);
        observed.differences = self.differing.drain().filter(is_quiet).collect();
        let differing = journal.take_differences().into_iter().filter_map(unprefixed);
        self.differing = differing.filter(is_quiet).collect();

        (self.recent, self.had_unseen_scripts) = (noted, journal.has_unseen_scripts);
        self.backlog.is_incomplete |= reported.has_flushed;
        self.backlog.merge(journal);
        observed
    }

    /// Whether the last journal had this key.
    pub fn was_just_noted(&self, key: &Key) -> bool {
        self.recent.contains(key) || self.had_unseen_scripts
    }

    pub fn note_expiring_fields(&mut self, key: &Key) {
        if self.expiring_fields.len() < MOST_EXPIRING && !self.expiring_fields.contains(key) {
            self.expiring_fields.insert(key.clone());
        }
    }

    pub fn has_expiring_fields(&self, key: &Key) -> bool {
        self.expiring_fields.contains(key)
    }

    pub fn note_stream(&mut self, key: Key) {
        self.streams.add(key, Change::members([PENDING]));
    }

    /// Nothing reports what an unseen script does to a stream's groups, so all count as changed.
    pub fn doubt_streams(&mut self) -> Result<()> {
        if std::mem::take(&mut self.backlog.has_unseen_scripts) {
            if self.streams.is_incomplete {
                let why = "the tenant runs scripts, and has too many streams to check in one pause";
                return Err(Error::Failed(why.into()));
            }
            self.backlog.merge(self.streams.clone());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn observe(watch: &mut Watch, reported: &[&str], noted: &[&str]) -> Vec<Key> {
        let mut journal = Journal::default();
        noted
            .iter()
            .for_each(|name| journal.note(0, name.as_bytes(), Change::members([&b"m"[..]])));
        let located = reported.iter().map(|name| ([0, 1].into(), name.as_bytes().into())).collect();
        watch.observe(&Reported::default(), located, journal, b"t:").strays
    }

    #[test]
    fn a_write_that_the_last_journal_may_have_lost_is_no_stray() {
        let mut watch = Watch::default();
        watch.observe(&Reported::default(), Vec::new(), Journal::decode(b""), b"t:");
        assert_eq!(observe(&mut watch, &["a"], &[]), []);
        assert_eq!(observe(&mut watch, &["a"], &[]).len(), 2);
    }

    #[test]
    fn a_report_is_a_stray_unless_this_journal_or_the_last_has_its_key() {
        let mut watch = Watch::default();
        assert_eq!(observe(&mut watch, &["a"], &["t:a", "t:b"]), []);
        assert_eq!(observe(&mut watch, &["b"], &[]), []);
        assert!(watch.backlog.keys.values().all(|change| *change != Change::Whole));
        assert_eq!(observe(&mut watch, &["b"], &[]), [(0, b"b".into()), (1, b"b".into())]);
        assert_eq!(watch.backlog.keys[&(0, b"b".into())], Change::Whole);
    }
}
