//! What keys take in a server's memory. Nothing here makes a key count as used.

use std::time::Duration;

use cotenant_pools::Error;
use cotenant_resp::{Frame, Frames};
use cotenant_snapshot::{Cost, Key, Kind};

use super::{Name, Questions, SAMPLED_MEMBER, Servers};

/// A key that is smaller than this has too few members for the first samples to miss any.
const SMALL_BYTES: u64 = 1024;
const FIRST_SAMPLES: &[u8] = b"32";
/// The most members that one call looks at, which takes a server a millisecond or two.
const SAMPLES: u64 = 32_768;
const LEAST_MEMBER_BYTES: u64 = 32;

#[derive(Clone, Debug)]
pub(crate) struct Measured {
    /// Without its part of the database's tables.
    pub bytes: u64,
    pub ttl: Option<Duration>,
}

/// A key whose members are in allocations of their own.
struct Collection {
    index: usize,
    kind: Kind,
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
                details.add(key, &[b"TYPE", key]);
                details.add(key, &[b"OBJECT", b"ENCODING", key]);
            }
        }
        let details = self.ask(&details).await?;
        let (mut details, mut collections) = (Frames::new(&details), Vec::new());
        let mut measured = vec![None; keys.len()];
        for (index, (key, size)) in keys.iter().zip(sizes).enumerate() {
            let Some(reported) = size else { continue };
            let ttl_ms = if with_ttl { details.next().and_then(Frame::int) } else { None };
            let mut word = || details.next().and_then(Frame::text).unwrap_or_default();
            let form = (reported >= SMALL_BYTES).then(|| (Kind::from_name(word()), word()));
            if ttl_ms == Some(-2) {
                continue;
            }
            let ttl = ttl_ms.and_then(|ms| ms.try_into().ok()).map(Duration::from_millis);
            let model = self.readings[self.shard_of(key)].model();
            let bytes = match form {
                None | Some((Kind::String, _) | (_, "listpack" | "listpackex" | "intset")) => {
                    model.allocated_in_one_piece(key.len() as u64, ttl.is_some(), reported)
                }
                Some((kind, _)) => {
                    collections.push(Collection { index, kind, reported });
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
        let (mut questions, samples) = (Questions::default(), SAMPLES.to_string());
        let length_command = |servers: &Self, collection: &Collection| {
            let version = servers.readings[servers.shard_of(&keys[collection.index])].version;
            let can_leave_untouched = version.is_some_and(|version| version.is_from(7, 2));
            collection.kind.length_command().filter(|_| can_leave_untouched)
        };
        for collection in collections {
            let key = &keys[collection.index];
            questions.add(key, &[b"MEMORY", b"USAGE", key, b"SAMPLES", samples.as_bytes()]);
            if let Some(length) = length_command(self, collection) {
                questions.add(key, &[b"CLIENT", b"NO-TOUCH", b"ON"]);
                questions.add(key, &[length.as_bytes(), key]);
            }
        }
        // A key may have changed its type meanwhile, in which case it is measured again.
        let replies = self.try_ask(&questions).await?;
        let mut replies = Frames::new(&replies).map(count);
        for collection in collections {
            let (key, reported) = (&keys[collection.index], replies.next().flatten());
            let elements = length_command(self, collection).and_then(|_| replies.nth(1).flatten());
            let (Some(reported), Some(measured)) = (reported, &mut measured[collection.index])
            else {
                continue;
            };
            let members = elements.unwrap_or(reported / LEAST_MEMBER_BYTES);
            self.cost += SAMPLED_MEMBER * members.min(SAMPLES) as u32;
            let described = Key {
                name: key.to_vec(),
                kind: collection.kind.clone(),
                elements: elements.unwrap_or(0),
                cost: Cost::exact(reported),
                ..Key::default()
            };
            let model = self.readings[self.shard_of(key)].model();
            measured.bytes = model.cost_from_usage(&described).allocated;
        }
        Ok(())
    }
}

fn count(reply: Frame) -> Option<u64> {
    reply.int()?.try_into().ok()
}
