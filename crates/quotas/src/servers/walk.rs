//! SCAN over some shards, one after the other.

use std::collections::BTreeSet;

use cotenant_pools::Error;
use cotenant_resp::{Commands, Frame, Frames};

use super::{Name, SCANNED_KEY, Servers};

/// The keys that one step looks at: fewer where most match, since those are measured next.
const DENSE_STEP: u32 = 200;
const SPARSE_STEP: u32 = 1000;

#[derive(Clone)]
pub(crate) struct Walk {
    pattern: Vec<u8>,
    /// Those still to do, with their cursors. The last that answers is next.
    shards: Vec<(usize, Vec<u8>)>,
    step: u32,
    /// About how many keys, of any tenant, the servers have looked at.
    pub visited: u64,
}

impl Walk {
    pub fn new(pattern: &[u8], shards: Vec<usize>) -> Self {
        let shards = shards.into_iter().map(|shard| (shard, b"0".into())).collect();
        Self { pattern: pattern.into(), shards, step: DENSE_STEP, visited: 0 }
    }

    /// Whether it has been over all shards that answer.
    pub fn is_over(&self, servers: &Servers) -> bool {
        self.next(servers).is_none()
    }

    /// Those of these shards that it has not finished.
    pub fn missed_of(&self, shards: &[usize]) -> BTreeSet<usize> {
        self.shards.iter().map(|(shard, _)| *shard).filter(|it| shards.contains(it)).collect()
    }

    fn next(&self, servers: &Servers) -> Option<usize> {
        self.shards.iter().rposition(|(shard, _)| servers.outage.of_shard(*shard).is_none())
    }

    /// Makes the next step a long one, for when round trips keep a tenant waiting.
    pub fn hurry(&mut self) {
        self.step = SPARSE_STEP;
    }

    /// The next few keys, which may be none.
    pub async fn step(&mut self, servers: &mut Servers) -> Result<Vec<Name>, Error> {
        let Some(next) = self.next(servers) else { return Ok(Vec::new()) };
        let ((shard, place), count) = (&mut self.shards[next], self.step.to_string());
        let scan = [b"SCAN", &place[..], b"MATCH", &self.pattern, b"COUNT", count.as_bytes()];
        let reply = servers.ask_shard(*shard, &Commands::one(&scan)).await?;
        let page = Frames::new(&reply).flat_map(Frame::pairs).next();
        let (cursor, keys) = page.ok_or_else(|| Error::Lost("SCAN gave no cursor".into()))?;
        let keys: Vec<Name> = keys.items().filter_map(Frame::string).map(Name::from).collect();
        *place = cursor.string().unwrap_or(b"0").into();
        let mut visited = self.step;
        if place == b"0" {
            self.shards.remove(next);
            visited = keys.len() as u32;
        }
        servers.cost += SCANNED_KEY * visited;
        self.visited += u64::from(visited);
        let is_sparse = (keys.len() as u32) < self.step * DENSE_STEP / SPARSE_STEP;
        self.step = if is_sparse { SPARSE_STEP } else { DENSE_STEP };
        Ok(keys)
    }
}
