//! The scripts that each tenant has sent, and what a pool's server has of them.
//!
//! Tenants that send the same text share one `Compiled`, but each finds only what it has sent.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use cotenant_scripts::{Sha, wrap_script};
use parking_lot::Mutex;

use crate::backend::{Commands, Facts, Failure, Handler, LinkId, Node};
use crate::request::Stop;
use crate::tenant::LocalTenant;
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
    /// `None` for a text that went to an exclusive pool as it is, and so has no wrapped form.
    compiler: Option<Arc<Compiler>>,
    /// For such a text: whether every server of the pool has been given it.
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

    fn is_by(&self, compiler: &Arc<Compiler>) -> bool {
        self.compiler.as_ref().is_some_and(|own| Arc::ptr_eq(own, compiler))
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.source.len() + self.wrapped.len()
    }
}

/// A pool's part. It starts afresh when the servers' version or modules change.
#[derive(Default)]
pub struct PoolScripts(Mutex<Option<Arc<Compiler>>>);

pub struct Compiler {
    facts: Arc<Facts>,
    compiled: Mutex<HashMap<Sha, Weak<Compiled>>>,
}

impl Compiler {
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
            compiler: Some(self.clone()),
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

    /// Whether the servers limit the scripts that came by EVAL.
    fn evicts(&self) -> bool {
        let mut version = self.facts.version.split('.').map(|part| part.parse().unwrap_or(0));
        (version.next(), version.next()) >= (Some(7), Some(4))
    }
}

/// What one server's cache holds.
#[derive(Default)]
pub struct ServerScripts(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    /// Rises whenever the cache is found, or made, empty.
    epoch: u64,
    loaded: HashSet<Sha>,
    bytes: usize,
}

impl ServerScripts {
    pub fn has(&self, script: &Compiled) -> bool {
        self.0.lock().loaded.contains(&script.wrapped_sha)
    }

    /// To be called before SCRIPT LOAD is sent. Call the result once that has worked.
    pub fn loading(self: &Arc<Self>, script: &Compiled) -> impl FnOnce() + use<> {
        let (server, epoch) = (self.clone(), self.0.lock().epoch);
        let (sha, bytes) = (script.wrapped_sha, script.wrapped.len());
        move || {
            let mut kept = server.0.lock();
            if kept.epoch == epoch && kept.loaded.insert(sha) {
                kept.bytes += bytes;
            }
        }
    }

    /// Notes that it goes by EVAL, and returns whether that is for the first time.
    pub fn note_eval(&self, script: &Compiled) -> bool {
        let is_first = !script.was_sent.swap(true, Relaxed);
        if is_first && !script.compiler.as_ref().is_some_and(|compiler| compiler.evicts()) {
            self.0.lock().bytes += script.wrapped.len();
        }
        is_first
    }

    pub fn note_flushed(&self) {
        let mut kept = self.0.lock();
        *kept = Kept { epoch: kept.epoch + 1, ..Kept::default() };
    }
}

impl Worker {
    pub(super) fn compiler(&self, tenant: &LocalTenant) -> Result<Arc<Compiler>, Failure> {
        let pool = &self.routes[tenant.routes].pool;
        let facts = pool.facts().ok_or(Failure::NotSent)?;
        let mut current = pool.scripts.0.lock();
        current.take_if(|old| {
            (&old.facts.version, &old.facts.modules) != (&facts.version, &facts.modules)
        });
        Ok(current
            .get_or_insert_with(|| Arc::new(Compiler { facts, compiled: Mutex::default() }))
            .clone())
    }

    /// Applications that write values into their scripts' text send new ones without end.
    pub(super) fn bound_server_cache(&mut self, link: LinkId) {
        let Node { pool, server, .. } = &self.nodes[self.links[link].node];
        if server.scripts.0.lock().bytes > SERVER_BYTES {
            tracing::info!(
                pool = pool.name,
                "flushing a server's script cache, which has grown large"
            );
            server.scripts.note_flushed();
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
        compiler: &Arc<Compiler>,
    ) -> Result<Option<Arc<Compiled>>, Stop> {
        let found = self.0.lock().touch(sha, true);
        match found {
            Some(stale) if !stale.is_by(compiler) => {
                self.by_text(&stale.source, true, compiler).map(Some)
            }
            found => Ok(found),
        }
    }

    pub fn by_text(
        &self,
        source: &[u8],
        is_named: bool,
        compiler: &Arc<Compiler>,
    ) -> Result<Arc<Compiled>, Stop> {
        let sha = Sha::of(source);
        let found = self.0.lock().touch(sha, is_named);
        if let Some(script) = found.filter(|script| script.is_by(compiler)) {
            return Ok(script);
        }
        let script = compiler.compile(sha, source)?;
        self.0.lock().insert(script.clone(), is_named);
        Ok(script)
    }

    /// Keeps a text that goes to an exclusive pool.
    pub fn remember(&self, source: &[u8], is_named: bool, reaches_every_server: bool) {
        let sha = Sha::of(source);
        let mut entries = self.0.lock();
        if let Some(known) = entries.touch(sha, is_named).filter(|known| known.compiler.is_none()) {
            known.was_sent.fetch_or(reaches_every_server, Relaxed);
        } else if source.len() < TENANT_BYTES / 4 {
            let (source, wrapped, was_sent) =
                (source.to_vec(), Vec::new(), reaches_every_server.into());
            let script =
                Compiled { sha, source, wrapped, wrapped_sha: sha, compiler: None, was_sent };
            entries.insert(Arc::new(script), is_named);
        }
    }

    /// The script, if some server of an exclusive pool has never been given it.
    pub fn not_on_every_server(&self, sha: Sha) -> Option<Arc<Compiled>> {
        let script = self.0.lock().touch(sha, true)?;
        (script.compiler.is_some() || !script.was_sent.load(Relaxed)).then_some(script)
    }

    pub fn note_unsent(&self) {
        let entries = self.0.lock();
        let as_is = entries.by_sha.values().filter(|entry| entry.script.compiler.is_none());
        as_is.for_each(|entry| entry.script.was_sent.store(false, Relaxed));
    }

    pub fn remove(&self, sha: Sha) {
        self.0.lock().remove(sha);
    }

    pub fn bytes(&self) -> usize {
        self.0.lock().bytes
    }

    pub fn texts(&self) -> Vec<(Vec<u8>, bool)> {
        self.0.lock().by_sha.values().map(|it| (it.script.source.clone(), it.is_named)).collect()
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
