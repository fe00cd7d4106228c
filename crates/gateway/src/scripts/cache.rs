//! The scripts that each tenant has sent, and what a pool's server has of them.
//!
//! Tenants that send the same text share one `Compiled`, but each finds only what it has sent.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Weak};

use cotenant_scripts::{Sha, wrap_script};
use parking_lot::Mutex;

use crate::backend::{Commands, Facts, Failure, Handler, LinkId, NodeId};
use crate::request::Stop;
use crate::worker::Worker;

/// Of one tenant's scripts, as sent and as wrapped.
const TENANT_BYTES: usize = 16 << 20;
/// Of wrapped scripts that a server would keep for ever. Past it, its cache is flushed.
const SERVER_BYTES: usize = 64 << 20;

pub struct Compiled {
    /// The client's name for it.
    pub sha: Sha,
    pub source: Vec<u8>,
    /// Ends in a line feed, which `for_eval` leaves off.
    wrapped: Vec<u8>,
    pub wrapped_sha: Sha,
    pub server: Arc<ServerScripts>,
    loaded_in_epoch: AtomicU64,
    was_sent: AtomicBool,
}

impl Compiled {
    pub fn for_load(&self) -> &[u8] {
        &self.wrapped
    }

    /// Servers evict what came by EVAL even if it is loaded later, so this is another text.
    pub fn for_eval(&self) -> &[u8] {
        &self.wrapped[..self.wrapped.len() - 1]
    }

    pub fn is_loaded(&self) -> bool {
        self.loaded_in_epoch.load(Relaxed) == self.server.epoch.load(Relaxed)
    }

    /// To be called before SCRIPT LOAD is sent. Call the result once that has worked.
    pub fn loading(self: &Arc<Self>) -> impl FnOnce() + use<> {
        let (script, epoch) = (self.clone(), self.server.epoch.load(Relaxed));
        move || {
            if script.loaded_in_epoch.swap(epoch, Relaxed) != epoch {
                script.server.kept_bytes.fetch_add(script.wrapped.len(), Relaxed);
            }
        }
    }

    /// Notes that it goes by EVAL, and returns whether that is for the first time.
    pub fn note_eval(&self) -> bool {
        let is_first = !self.was_sent.swap(true, Relaxed);
        if is_first && !self.server.evicts {
            self.server.kept_bytes.fetch_add(self.wrapped.len(), Relaxed);
        }
        is_first
    }

    fn bytes(&self) -> usize {
        self.source.len() + self.wrapped.len()
    }
}

/// A pool's part. It starts afresh when the server restarts.
#[derive(Default)]
pub struct PoolScripts(Mutex<Option<Arc<ServerScripts>>>);

pub struct ServerScripts {
    facts: Arc<Facts>,
    /// Whether it limits the scripts that came by EVAL.
    evicts: bool,
    /// Rises whenever its cache is found, or made, empty.
    epoch: AtomicU64,
    kept_bytes: AtomicUsize,
    compiled: Mutex<HashMap<Sha, Weak<Compiled>>>,
}

impl ServerScripts {
    pub fn note_flushed(&self) {
        self.epoch.fetch_add(1, Relaxed);
        self.kept_bytes.store(0, Relaxed);
    }

    fn compile(self: &Arc<Self>, sha: Sha, source: &[u8]) -> Result<Arc<Compiled>, Stop> {
        let known = self.compiled.lock().get(&sha).and_then(Weak::upgrade);
        if let Some(script) = known.filter(|script| script.source == source) {
            return Ok(script);
        }
        let mut wrapped = wrap_script(source, &self.facts.table)?;
        wrapped.push(b'\n');
        if wrapped.len() > self.facts.max_request / 8 {
            return Err(Stop::error("ERR the script is too large for the pool's server"));
        }
        let script = Arc::new(Compiled {
            sha,
            source: source.to_vec(),
            wrapped_sha: Sha::of(&wrapped),
            wrapped,
            server: self.clone(),
            loaded_in_epoch: 0.into(),
            was_sent: false.into(),
        });
        let mut compiled = self.compiled.lock();
        if compiled.len() == compiled.capacity() {
            compiled.retain(|_, script| script.strong_count() > 0);
            let alive = compiled.len();
            compiled.reserve(alive);
        }
        compiled.insert(sha, Arc::downgrade(&script));
        Ok(script)
    }
}

impl Worker {
    pub(super) fn server_scripts(&self, node: NodeId) -> Result<Arc<ServerScripts>, Failure> {
        let node = &self.nodes[node];
        let facts = node.facts.as_ref().ok_or(Failure::NotSent)?;
        let mut current = node.pool.scripts.0.lock();
        current.take_if(|server| server.facts.run_id != facts.run_id);
        let fresh = || {
            let mut version = facts.version.split('.').map(|part| part.parse().unwrap_or(0));
            Arc::new(ServerScripts {
                facts: facts.clone(),
                evicts: (version.next(), version.next()) >= (Some(7), Some(4)),
                epoch: 1.into(),
                kept_bytes: 0.into(),
                compiled: Mutex::default(),
            })
        };
        Ok(current.get_or_insert_with(fresh).clone())
    }

    /// Applications that write values into their scripts' text send new ones without end.
    pub(super) fn bound_server_cache(&mut self, link: LinkId, server: &ServerScripts) {
        if server.kept_bytes.load(Relaxed) > SERVER_BYTES {
            let pool = &self.nodes[self.links[link].node].pool.name;
            tracing::info!(pool, "flushing the server's script cache, which has grown large");
            server.note_flushed();
            self.send(link, Commands::one(&["SCRIPT", "FLUSH", "ASYNC"]), Handler::Discard);
        }
    }
}

#[derive(Default)]
pub struct TenantCache(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    by_sha: HashMap<Sha, Entry>,
    bytes: usize,
    uses: u64,
}

struct Entry {
    script: Arc<Compiled>,
    /// The tenant has loaded it or called it by its SHA, so it is the last to be evicted.
    is_named: bool,
    last_use: u64,
}

impl TenantCache {
    /// The script as the tenant sent it, whichever server it was wrapped for.
    pub fn peek(&self, sha: Sha) -> Option<Arc<Compiled>> {
        self.0.lock().by_sha.get(&sha).map(|entry| entry.script.clone())
    }

    pub fn by_sha(
        &self,
        sha: Sha,
        server: &Arc<ServerScripts>,
    ) -> Result<Option<Arc<Compiled>>, Stop> {
        let found = self.0.lock().touch(sha, true);
        match found {
            Some(stale) if !Arc::ptr_eq(&stale.server, server) => {
                self.by_text(&stale.source, true, server).map(Some)
            }
            found => Ok(found),
        }
    }

    pub fn by_text(
        &self,
        source: &[u8],
        is_named: bool,
        server: &Arc<ServerScripts>,
    ) -> Result<Arc<Compiled>, Stop> {
        let sha = Sha::of(source);
        let found = self.0.lock().touch(sha, is_named);
        if let Some(script) = found.filter(|script| Arc::ptr_eq(&script.server, server)) {
            return Ok(script);
        }
        let script = server.compile(sha, source)?;
        self.0.lock().insert(script.clone(), is_named);
        Ok(script)
    }

    pub fn remove(&self, sha: Sha) {
        self.0.lock().remove(sha);
    }

    pub fn bytes(&self) -> usize {
        self.0.lock().bytes
    }

    pub fn clear(&self) {
        *self.0.lock() = Entries::default();
    }
}

impl Entries {
    fn touch(&mut self, sha: Sha, is_named: bool) -> Option<Arc<Compiled>> {
        let entry = self.by_sha.get_mut(&sha)?;
        self.uses += 1;
        entry.last_use = self.uses;
        entry.is_named |= is_named;
        Some(entry.script.clone())
    }

    fn remove(&mut self, sha: Sha) -> Option<Entry> {
        self.by_sha.remove(&sha).inspect(|entry| self.bytes -= entry.script.bytes())
    }

    fn insert(&mut self, script: Arc<Compiled>, is_named: bool) {
        let is_named = self.remove(script.sha).is_some_and(|old| old.is_named) || is_named;
        self.bytes += script.bytes();
        if self.bytes > TENANT_BYTES {
            // A quarter at a time, so that sorting is rare.
            let ranks = self.by_sha.iter().map(|(sha, old)| ((old.is_named, old.last_use), *sha));
            let mut ranks: Vec<_> = ranks.collect();
            ranks.sort_unstable_by_key(|(rank, _)| *rank);
            for (_, sha) in ranks {
                if self.bytes > TENANT_BYTES / 4 * 3 {
                    self.remove(sha);
                }
            }
        }
        self.uses += 1;
        self.by_sha.insert(script.sha, Entry { script, is_named, last_use: self.uses });
    }
}
