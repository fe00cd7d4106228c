//! What keys take in a server's memory. Nothing here makes a key count as used.

use std::time::Duration;

use cotenant_pools::Error;
use cotenant_resp::{Frame, Frames};
use cotenant_snapshot::Kind;

use super::{Name, Questions, SAMPLED_MEMBER, Servers};

/// A key that is reported as smaller has too few members for the first samples to miss any, and
/// is no stream, which can take ten times what is reported.
const SMALL_BYTES: u64 = 256;
const FIRST_SAMPLES: &[u8] = b"32";
/// The most members that one call looks at, which takes a server a millisecond or two.
const SAMPLES: u64 = 32_768;
const LEAST_MEMBER_BYTES: u64 = 32;
/// From this reported size of a member on, its rounding is too small a part to ask about.
const LONG_MEMBER_BYTES: u64 = 128;
const LENGTH_SAMPLES: &[u8] = b"16";

#[derive(Clone, Debug)]
pub(crate) struct Measured {
    /// Without its part of the database's tables.
    pub bytes: u64,
    pub ttl: Option<Duration>,
}

/// A key whose members are in allocations of their own.
struct Collection {
    index: usize,
    reported: u64,
}

impl Servers {
    /// `None` for a key that does not exist. Without `with_ttl`, none is taken to have one.
    pub async fn measure(
        &mut self,
        keys: &[Name],
        with_ttl: bool,
    ) -> Result<Vec<Option<Measured>>, Error> {
        let mut sizes = Questions::default();
        for key in keys {
            sizes.add(key, &[b"MEMORY", b"USAGE", key, b"SAMPLES", FIRST_SAMPLES]);
        }
        let sizes: Vec<_> = Frames::new(&self.ask(&sizes).await?).map(count).collect();

        let mut details = Questions::default();
        for (key, size) in keys.iter().zip(&sizes) {
            if with_ttl && size.is_some() {
                details.add(key, &[b"PTTL", key]);
            }
            if *size >= Some(SMALL_BYTES) {
                details.add(key, &[b"OBJECT", b"ENCODING", key]);
            }
        }
        let details = self.ask(&details).await?;
        let (mut details, mut collections) = (Frames::new(&details), Vec::new());
        let mut measured = vec![None; keys.len()];
        for (index, (key, size)) in keys.iter().zip(sizes).enumerate() {
            let Some(reported) = size else { continue };
            let ttl_ms = if with_ttl { details.next().and_then(Frame::int) } else { None };
            let encoding = (reported >= SMALL_BYTES).then(|| details.next()?.text());
            if ttl_ms == Some(-2) {
                continue;
            }
            let ttl = ttl_ms.and_then(|ms| ms.try_into().ok()).map(Duration::from_millis);
            let model = self.readings[self.shard_of(key)].model();
            let bytes = match encoding.flatten() {
                None
                | Some(
                    "raw" | "embstr" | "int" | "ziplist" | "listpack" | "listpackex" | "intset",
                ) => model.allocated_in_one_piece(key.len() as u64, ttl.is_some(), reported),
                Some(_) => {
                    collections.push(Collection { index, reported });
                    reported
                }
            };
            measured[index] = Some(Measured { bytes, ttl });
        }

        let mut rest = &collections[..];
        while !rest.is_empty() {
            let mut members = 0;
            let fits = |next: &&Collection| {
                members += next.reported / LEAST_MEMBER_BYTES;
                members <= SAMPLES
            };
            let some;
            (some, rest) = rest.split_at(rest.iter().take_while(fits).count().max(1));
            self.measure_closely(keys, some, &mut measured).await?;
        }
        Ok(measured)
    }

    /// A few samples miss large members among small ones, and newer servers overstate tables.
    async fn measure_closely(
        &mut self,
        keys: &[Name],
        collections: &[Collection],
        measured: &mut [Option<Measured>],
    ) -> Result<(), Error> {
        let key_of = |collection: &Collection| &keys[collection.index];
        let mut types = Questions::default();
        collections.iter().map(key_of).for_each(|key| types.add(key, &[b"TYPE", key]));
        let types = self.ask(&types).await?;
        let kinds =
            Frames::new(&types).map(|name| Kind::from_name(name.text().unwrap_or_default()));

        let (mut questions, mut asked) = (Questions::default(), Vec::new());
        let samples = SAMPLES.to_string();
        for (collection, kind) in collections.iter().zip(kinds) {
            let key = key_of(collection);
            let reading = &self.readings[self.shard_of(key)];
            let can_leave_untouched = reading.version.is_some_and(|it| it.is_from(7, 2));
            let length = kind.length_command().filter(|_| can_leave_untouched);
            questions.add(key, &[b"MEMORY", b"USAGE", key, b"SAMPLES", samples.as_bytes()]);
            if let Some(length) = length {
                questions.add(key, &[b"CLIENT", b"NO-TOUCH", b"ON"]);
                questions.add(key, &[length.as_bytes(), key]);
            }
            asked.push((collection.index, kind, reading.model(), length.is_some()));
        }
        // A key may have changed its type meanwhile, in which case it is measured again.
        let replies = self.try_ask(&questions).await?;
        let (mut replies, mut understated) = (Frames::new(&replies).map(count), Vec::new());
        for (index, kind, model, has_length) in asked {
            let reported = replies.next().flatten();
            let elements = if has_length { replies.nth(1).flatten() } else { None };
            if let (Some(reported), Some(measured)) = (reported, &mut measured[index]) {
                let members = elements.unwrap_or(reported / LEAST_MEMBER_BYTES);
                self.cost += SAMPLED_MEMBER * members.min(SAMPLES) as u32;
                measured.bytes = model.allocated_in_parts(&kind, elements.unwrap_or(0), reported);
                let are_short = |members: &u64| reported / LONG_MEMBER_BYTES < *members;
                if model.understates_members(&kind) {
                    understated.extend(elements.filter(are_short).map(|members| (index, members)));
                }
            }
        }
        self.add_rounding(keys, &understated, measured).await
    }

    /// Rounding can add a quarter to a set of short members, or nothing: only their lengths tell.
    /// `sets` has the index of each, and how many members it has.
    async fn add_rounding(
        &mut self,
        keys: &[Name],
        sets: &[(usize, u64)],
        measured: &mut [Option<Measured>],
    ) -> Result<(), Error> {
        let mut questions = Questions::default();
        for key in sets.iter().map(|(index, _)| &keys[*index]) {
            questions.add(key, &[b"CLIENT", b"NO-TOUCH", b"ON"]);
            // SRANDMEMBER would go on with a rehash, and so change what was just measured.
            questions.add(key, &[b"SSCAN", key, b"0", b"COUNT", LENGTH_SAMPLES]);
        }
        let replies = self.try_ask(&questions).await?;
        for (&(index, members), sample) in sets.iter().zip(Frames::new(&replies).skip(1).step_by(2))
        {
            let model = self.readings[self.shard_of(&keys[index])].model();
            let sample = sample.item(1).into_iter().flat_map(Frame::items);
            let lengths = sample.filter_map(Frame::string).map(|it| it.len() as u64);
            let (sampled, unreported) = lengths.fold((0, 0), |(sampled, bytes), length| {
                (sampled + 1, bytes + model.unreported_of_member(length))
            });
            if let Some(measured) = &mut measured[index] {
                measured.bytes += members * unreported / u64::max(sampled, 1);
            }
        }
        Ok(())
    }
}

fn count(reply: Frame) -> Option<u64> {
    reply.int()?.try_into().ok()
}
