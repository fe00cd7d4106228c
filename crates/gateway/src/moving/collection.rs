//! Putting the gateways' journals together from pages, and knowing when notes may be missing.

use std::collections::BTreeMap;

use cotenant_jobs::Journal;
use cotenant_resp::Frames;

/// Some of a gateway's stream of journals, each a RESP string.
pub(super) struct Page<'a> {
    /// Whether the gateway served the tenant before it kept a journal.
    pub was_in_use: bool,
    pub is_last: bool,
    /// Set if the gateway does not have what was asked for, and has begun its stream again.
    pub is_fresh_start: bool,
    pub bytes: &'a [u8],
}

impl<'a> Page<'a> {
    pub fn encode(&self) -> Vec<u8> {
        [&[self.was_in_use, self.is_last, self.is_fresh_start].map(u8::from), self.bytes].concat()
    }

    fn decode(answer: &'a [u8]) -> Option<Self> {
        let (flags, bytes) = answer.split_first_chunk()?;
        let [was_in_use, is_last, is_fresh_start] = flags.map(|flag| flag != 0);
        Some(Self { was_in_use, is_last, is_fresh_start, bytes })
    }
}

#[derive(Default)]
pub(super) struct Collection {
    streams: BTreeMap<String, Stream>,
    journal: Journal,
}

#[derive(Default)]
struct Stream {
    offset: usize,
    unfinished: Vec<u8>,
    is_gone: bool,
}

pub(super) struct Progress {
    pub is_whole: bool,
    pub has_lost_a_gateway: bool,
}

impl Collection {
    /// These gateways note every write from now on.
    pub fn restart(&mut self, gateways: impl IntoIterator<Item = String>) {
        let streams = gateways.into_iter().map(|name| (name, Stream::default())).collect();
        *self = Self { streams, journal: Journal::default() };
    }

    pub fn offsets(&self) -> BTreeMap<String, usize> {
        self.streams.iter().map(|(name, stream)| (name.clone(), stream.offset)).collect()
    }

    /// A gateway that does not serve the tenant gives no page.
    pub fn add(&mut self, answers: &BTreeMap<String, Vec<u8>>) -> Progress {
        let mut progress = Progress { is_whole: true, has_lost_a_gateway: false };
        for (name, stream) in &mut self.streams {
            let was_gone = std::mem::replace(&mut stream.is_gone, !answers.contains_key(name));
            self.journal.is_incomplete |= was_gone != stream.is_gone;
            progress.has_lost_a_gateway |= stream.is_gone && !was_gone;
        }
        for (name, answer) in answers {
            let Some(page) = Page::decode(answer) else {
                let had_notes = self.streams.remove(name).is_some_and(|stream| stream.offset > 0);
                self.journal.is_incomplete |= had_notes;
                continue;
            };
            let is_late = page.was_in_use && !self.streams.contains_key(name);
            self.journal.is_incomplete |= is_late || page.is_fresh_start;
            let stream = self.streams.entry(name.clone()).or_default();
            if page.is_fresh_start {
                stream.unfinished.clear();
            }
            stream.offset += page.bytes.len();
            stream.unfinished.extend(page.bytes);
            let mut frames = Frames::new(&stream.unfinished);
            for frame in &mut frames {
                self.journal.merge(Journal::decode(frame.string().unwrap_or_default()));
            }
            stream.unfinished = frames.rest().to_vec();
            progress.is_whole &= page.is_last;
        }
        progress
    }

    pub fn give_up_completeness(&mut self) {
        self.journal.is_incomplete = true;
    }

    pub fn has_lost_a_gateway(&self) -> bool {
        self.streams.values().any(|stream| stream.is_gone)
    }

    pub fn take(&mut self) -> Journal {
        std::mem::take(&mut self.journal)
    }
}

#[cfg(test)]
mod tests {
    use cotenant_jobs::Change;
    use cotenant_resp::Encode;

    use super::*;

    fn answers(pages: &[(&str, bool, &[u8])]) -> BTreeMap<String, Vec<u8>> {
        let answer = |&(name, was_in_use, bytes): &(&str, bool, &[u8])| {
            (name.into(), Page { was_in_use, is_last: true, is_fresh_start: false, bytes }.encode())
        };
        pages.iter().map(answer).collect()
    }

    #[test]
    fn a_journal_arrives_whole_wherever_its_pages_end() {
        let (mut journal, mut stream) = (Journal::default(), Vec::new());
        journal.note(3, b"key", Change::Whole);
        stream.bulk(journal.encode());
        for cut in 0..stream.len() {
            let mut collection = Collection::default();
            collection.restart(["a".into()]);
            collection.add(&answers(&[("a", true, &stream[..cut])]));
            assert_eq!(collection.offsets()["a"], cut);
            collection.add(&answers(&[("a", true, &stream[cut..])]));
            assert_eq!(collection.take(), journal);
        }
    }

    #[test]
    fn it_is_incomplete_once_for_each_gateway_that_may_have_taken_writes_unheard() {
        let mut collection = Collection::default();
        collection.restart(["a".into(), "dies".into()]);
        let mut is_incomplete = |pages| {
            collection.add(&answers(pages));
            collection.take().is_incomplete
        };
        assert!(!is_incomplete(&[("a", true, b""), ("dies", true, b""), ("new", false, b"")]));
        assert!(is_incomplete(&[("a", true, b""), ("new", false, b"")]));
        assert!(!is_incomplete(&[("a", true, b""), ("new", false, b"")]));
        assert!(is_incomplete(&[("a", true, b""), ("new", false, b""), ("late", true, b"")]));
    }
}
