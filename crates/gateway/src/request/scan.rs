//! Walking the server's keyspace in slices, so that no one command takes it long.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

use cotenant_pools::{Chase, Redirect};
use cotenant_resp::{Frame, Frames};

use super::Stop;
use crate::backend::{Commands, NodeId};
use crate::fairness::call_in_turn;
use crate::tenant::LocalTenant;

/// Keys that the server looks at in one SCAN: about half a millisecond of its time.
pub const SLICE: u64 = 1000;

pub const NANOS_PER_KEY: u64 = 500;

pub struct Walk {
    tenant: Rc<LocalTenant>,
    node: NodeId,
    pattern: Vec<u8>,
    key_type: Option<Vec<u8>>,
    /// `None` once the walk has come full circle.
    pub cursor: Option<Vec<u8>>,
    recent: Recent,
}

impl Walk {
    pub fn new(tenant: &Rc<LocalTenant>, pattern: Vec<u8>) -> Self {
        let (tenant, node) = (tenant.clone(), tenant.node());
        Self {
            tenant,
            node,
            pattern,
            key_type: None,
            cursor: Some(b"0".into()),
            recent: Recent::default(),
        }
    }

    pub fn resume(self, cursor: Vec<u8>, key_type: Option<Vec<u8>>) -> Self {
        Self { cursor: Some(cursor), key_type, ..self }
    }

    /// The stored keys of the next slice, none twice; `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<Vec<u8>>>, Stop> {
        self.step(SLICE).await
    }

    pub async fn step(&mut self, count: u64) -> Result<Option<Vec<Vec<u8>>>, Stop> {
        let Some(cursor) = self.cursor.take() else { return Ok(None) };
        let command = scan_command(&cursor, &self.pattern, count, self.key_type.as_deref());
        let reply =
            call_in_turn(&self.tenant, self.node, None, command, count * NANOS_PER_KEY).await?;
        let reply = single(&reply)?;
        self.cursor = reply.item(0).and_then(Frame::string).filter(|c| *c != b"0").map(Vec::from);
        let keys = reply.item(1).into_iter().flat_map(Frame::items).filter_map(Frame::string);
        Ok(Some(keys.filter(|key| self.recent.is_new(key)).map(Vec::from).collect()))
    }
}

pub fn scan_command(
    cursor: &[u8],
    pattern: &[u8],
    count: u64,
    key_type: Option<&[u8]>,
) -> Commands {
    let count = count.to_string();
    let mut args = vec![b"SCAN", cursor, b"MATCH", pattern, b"COUNT", count.as_bytes()];
    args.extend(key_type.into_iter().flat_map(|key_type| [b"TYPE", key_type]));
    Commands::one(&args)
}

/// The first reply, with an error as `Err`.
pub fn single(replies: &[u8]) -> Result<Frame<'_>, Stop> {
    let reply = Frames::new(replies).next().ok_or(crate::backend::Failure::MayHaveRun)?;
    match reply.error() {
        Some(_) if Redirect::starts(reply.raw()) => {
            Err(Stop::error(Chase::GIVEN_UP[1..].trim_ascii_end()))
        }
        Some(error) => Err(Stop::error(error)),
        None => Ok(reply),
    }
}

/// SCAN repeats keys only when the table has shrunk, and then only those of the buckets just
/// passed. So remembering the latest few thousand is enough, whatever the size of the keyspace.
#[derive(Default)]
pub struct Recent {
    hasher: RandomState,
    generations: [HashSet<u64>; 2],
}

impl Recent {
    pub fn is_new(&mut self, key: &[u8]) -> bool {
        let [newer, older] = &mut self.generations;
        if newer.len() >= 4096 {
            *older = std::mem::take(newer);
        }
        let hash = self.hasher.hash_one(key);
        !older.contains(&hash) && newer.insert(hash)
    }
}
