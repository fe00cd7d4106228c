//! Asking the servers for the sizes of sampled keys, and of those known to be big.

use std::collections::HashMap;
use std::rc::Rc;

use cotenant_resp::{Commands, Frames};
use cotenant_snapshot::Kind;
use rand::seq::IteratorRandom;

use super::Name;
use super::sizes::{LEAST_BYTES, Size};
use super::window::Window;
use crate::backend::{Failure, NodeId, NodeState, call_database};
use crate::tenant::LocalTenant;
use crate::worker::Worker;
use crate::worker::task::with;

/// In a tick: so many of the keys written most, as many at random, and as many again that are due.
const KEYS: usize = 24;

struct Key {
    tenant: Rc<LocalTenant>,
    name: Name,
    stored: Vec<u8>,
}

impl Worker {
    pub(super) fn measure_keys(&mut self, windows: &[(Rc<LocalTenant>, Window)]) {
        let sampled = windows.iter().flat_map(|(tenant, window)| {
            window.keys.iter().map(move |(name, load)| (tenant, name, load.writes))
        });
        let mut sampled: Vec<_> = sampled.collect();
        sampled.sort_unstable_by_key(|(_, _, writes)| std::cmp::Reverse(*writes));
        let (most_written, others) = sampled.split_at(KEYS.min(sampled.len()));
        let chosen = most_written.iter().chain(others.iter().sample(&mut rand::rng(), KEYS));
        let mut keys: Vec<_> =
            chosen.map(|(it, name, _)| ((*it).clone(), (*name).clone())).collect();
        if self.index == 0 {
            keys.extend(self.known_big_keys());
        }

        let mut by_place = HashMap::<_, Vec<_>>::new();
        for (tenant, name) in keys.into_iter().filter(|(tenant, _)| !tenant.is_held()) {
            let Some(stored) = tenant.prefix(name.database).store(&name.key) else { continue };
            let node = self.routes[tenant.routes].node_of(tenant.slot_of(&name.key));
            let place = (node, tenant.server_database(name.database));
            by_place.entry(place).or_default().push(Key { tenant, name, stored });
        }
        for ((node, database), keys) in by_place {
            if self.nodes[node].state == NodeState::Up {
                let has_no_touch = self.nodes[node].table.get("client|no-touch").is_some();
                self.spawn(async move { _ = measure(node, database, keys, has_no_touch).await });
            }
        }
    }

    fn known_big_keys(&mut self) -> Vec<(Rc<LocalTenant>, Name)> {
        let directory = self.directory.clone();
        let exists = |id: &_| directory.tenants.contains_key(id);
        let mut due = self.shared.findings.sizes.lock().take_due(self.now, KEYS, exists);
        for (id, stored) in self.shared.quotas.take_large_keys() {
            let Some(tenant) = directory.tenants.get(&id) else { continue };
            let located = stored.iter().filter_map(|key| tenant.namespace.locate(key));
            due.extend(located.filter_map(|(physical, key)| {
                let database = tenant.databases().logical(physical)?;
                Some((id.clone(), Name { database, key: key.into() }))
            }));
        }
        let local = |(id, name)| Some((self.local_tenant(&directory.tenants[&id])?, name));
        due.into_iter().filter_map(local).collect()
    }
}

/// Without `has_no_touch`, asking for its length would make a key count as used. So it is not asked.
async fn measure(
    node: NodeId,
    database: u8,
    keys: Vec<Key>,
    has_no_touch: bool,
) -> Result<(), Failure> {
    let ask = async |questions: Commands| match questions.count {
        0 => Ok(Vec::new()),
        _ => call_database(node, database, questions).await,
    };
    let mut questions = Commands::default();
    keys.iter().for_each(|key| questions.add(&[b"MEMORY", &b"USAGE"[..], &key.stored]));
    let replies = ask(questions).await?;
    let (mut found, mut big) = (Vec::new(), Vec::new());
    for (key, reply) in keys.into_iter().zip(Frames::new(&replies)) {
        match reply.int().map(i64::unsigned_abs).filter(|bytes| *bytes >= LEAST_BYTES) {
            Some(bytes) => big.push((key, bytes)),
            None if reply.error().is_none() => found.push((key, None)),
            None => {}
        }
    }

    let mut questions = Commands::default();
    big.iter().for_each(|(key, _)| questions.add(&[b"TYPE", &key.stored[..]]));
    let kinds = ask(questions).await?;
    let kinds: Vec<_> = Frames::new(&kinds).map(|kind| kind.text().unwrap_or("none")).collect();
    let length_of = |kind| Kind::from_name(kind).length_command().filter(|_| has_no_touch);
    let mut questions = Commands::default();
    for ((key, _), length) in big.iter().zip(kinds.iter().map(|kind| length_of(kind))) {
        length.inspect(|length| questions.add(&[length.as_bytes(), &key.stored]));
    }
    if questions.count > 0 {
        let no_touch = |word| Commands::one(&["CLIENT", "NO-TOUCH", word]);
        questions = no_touch("ON").then(&questions).then(&no_touch("OFF"));
    }
    let lengths = ask(questions).await?;
    let mut lengths = Frames::new(&lengths).skip(1);
    for ((key, bytes), kind) in big.into_iter().zip(kinds) {
        let elements = length_of(kind).and_then(|_| lengths.next()?.int()).map(i64::unsigned_abs);
        found.push((key, (kind != "none").then(|| Size { kind: kind.into(), bytes, elements })));
    }
    with(move |worker| {
        let sizes = &mut *worker.shared.findings.sizes.lock();
        for (key, size) in found.into_iter().filter(|(key, _)| worker.is_current(&key.tenant)) {
            sizes.note(&key.tenant.id, key.name, size, worker.now);
        }
    })
    .await;
    Ok(())
}
