//! Repeating a sample of a moving tenant's reads on both places, and comparing the replies.

use std::sync::Arc;
use std::time::Duration;

use cotenant_commands::{Command, rewrite};
use cotenant_pools::Client;
use cotenant_pools::state::Place;
use cotenant_resp::{Commands, Frame, Frames, Request, RequestBuf};
use cotenant_tenancy::slots::slot_of;
use cotenant_tenancy::{DATABASES, Namespace};
use tokio::sync::mpsc;

use crate::shared::Shared;
use crate::state::Gate;
use crate::tenant::Tenant;

/// Reads of one key whose reply depends on its content alone, and each one's items per element
/// if their order is the server's own. HLEN also counts expired fields that are not yet removed.
const READS: [(&str, usize); 26] = [
    ("bitcount", 0),
    ("get", 0),
    ("getbit", 0),
    ("getrange", 0),
    ("hexists", 0),
    ("hget", 0),
    ("hgetall", 2),
    ("hkeys", 1),
    ("hmget", 0),
    ("hvals", 1),
    ("lindex", 0),
    ("llen", 0),
    ("lrange", 0),
    ("scard", 0),
    ("sismember", 0),
    ("smembers", 1),
    ("strlen", 0),
    ("type", 0),
    ("xlen", 0),
    ("xrange", 0),
    ("xrevrange", 0),
    ("zcard", 0),
    ("zcount", 0),
    ("zrange", 0),
    ("zrank", 0),
    ("zscore", 0),
];
const PAUSE: Duration = Duration::from_millis(2);

pub(super) struct Mirror {
    to: Place,
    reads: mpsc::Sender<Read>,
}

struct Read {
    database: u8,
    command: Command,
    request: RequestBuf,
    group: usize,
}

pub(super) fn follow(shared: &Arc<Shared>, tenant: &Arc<Tenant>, to: Option<&Place>) {
    let mut mirror = tenant.moving.mirror.lock();
    if mirror.as_ref().map(|mirror| &mirror.to) == to {
        return;
    }
    *mirror = to.map(|to| {
        let (reads, queued) = mpsc::channel(16);
        shared.control.spawn(repeat(shared.clone(), Arc::downgrade(tenant), to.clone(), queued));
        Mirror { to: to.clone(), reads }
    });
    tenant.gates.set(Gate::Mirror, to.is_some());
}

impl Tenant {
    /// Reads that come while others are waiting are left out.
    pub fn mirror(&self, database: u8, command: Command, request: Request) {
        if let Some((_, group)) = READS.into_iter().find(|(name, _)| *name == command.name)
            && database < DATABASES
            && request.bytes().len() < 64 << 10
            && let Some(mirror) = &*self.moving.mirror.lock()
            && let Ok(slot) = mirror.reads.try_reserve()
        {
            slot.send(Read { database, command, request: request.to_buf(), group });
        }
    }
}

async fn repeat(
    shared: Arc<Shared>,
    tenant: std::sync::Weak<Tenant>,
    to: Place,
    mut reads: mpsc::Receiver<Read>,
) -> Option<()> {
    let side = |place: &Place| {
        let client = shared.directory().pools.get(&place.pool)?.servers.client();
        Some((
            client,
            Namespace::new(&tenant.upgrade()?.id, tenant.upgrade()?.place().naming, place.layout),
        ))
    };
    let (mut source, mut target) = (side(&tenant.upgrade()?.place())?, side(&to)?);
    while let Some(read) = reads.recv().await {
        let (tenant, began) = (tenant.upgrade()?, std::time::Instant::now());
        let replies = tokio::join!(read.on(&tenant, &mut source), read.on(&tenant, &mut target));
        if let ((Some(expected), Some(found)), Some(ledger)) =
            (replies, &*tenant.moving.ledger.lock())
        {
            let mut journal = ledger.extra.lock();
            journal.mirrored_reads += 1;
            if elements(&expected, read.group) != elements(&found, read.group) {
                journal.note_difference(read.database, read.request.request().arg(1));
            }
        }
        // The source does this work twice, so it is kept to a tenth of its time.
        tokio::time::sleep(PAUSE.max(began.elapsed() * 9)).await;
    }
    None
}

impl Read {
    async fn on(
        &self,
        tenant: &Tenant,
        (client, namespace): &mut (Client, Namespace),
    ) -> Option<Vec<u8>> {
        let stored = if namespace.is_bare() {
            self.database
        } else {
            tenant.databases().physical(self.database)
        };
        client.select(if namespace.is_bare() { self.database } else { 0 });
        let (prefix, request) = (namespace.database(stored), self.request.request());
        let mut command = Commands { bytes: Vec::new(), count: 1 };
        rewrite(request, self.command.keys, prefix, &mut command.bytes).ok()?;
        client.call(slot_of(&prefix.store(request.arg(1))?), &command).await.ok()
    }
}

/// A reply in a form that is the same on any server. Versions print a score's digits differently.
fn elements(reply: &[u8], group: usize) -> Vec<Vec<Vec<u8>>> {
    let canonical = |frame: Frame| match frame
        .text()
        .filter(|it| it.contains(['.', 'e']))
        .map(str::parse::<f64>)
    {
        Some(Ok(number)) => number.to_le_bytes().to_vec(),
        _ => frame.raw().to_vec(),
    };
    let items = Frames::new(reply).flat_map(|frame| match frame.kind() {
        b'*' => Vec::from_iter(frame.items().map(canonical)),
        _ => vec![canonical(frame)],
    });
    let mut elements =
        Vec::from_iter(Vec::from_iter(items).chunks(group.max(1)).map(<[_]>::to_vec));
    if group > 0 {
        elements.sort();
    }
    elements
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_differ_by_content_and_not_by_a_servers_habits() {
        let same = |a: &[&str], b: &[&str], group| {
            elements(&Commands::one(a).bytes, group) == elements(&Commands::one(b).bytes, group)
        };
        assert!(same(&["a", "1", "b", "2"], &["b", "2", "a", "1"], 2));
        assert!(!same(&["a", "1", "b", "2"], &["a", "2", "b", "1"], 2));
        assert!(same(&["m", "0.10000000000000001"], &["m", "0.1"], 0));
        assert!(!same(&["a", "b"], &["b", "a"], 0));
    }
}
