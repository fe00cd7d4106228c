//! Ending a held tenant's blocks, so that they start again wherever it is afterwards.

use std::sync::Arc;

use cotenant_resp::{Commands, Frames, Request, RequestBuf, RequestLimits, RequestParser};
use cotenant_tenancy::slots::slot_of;

use crate::client::ClientId;
use crate::tenant::Tenant;
use crate::worker::task::with;

/// False if that would lose a message. Nobody may write meanwhile.
pub(super) async fn restart_blocks(tenant: &Arc<Tenant>) -> bool {
    let held = tenant.clone();
    let readers = with(move |worker| {
        let mut readers = Vec::new();
        for id in worker.clients_of(&held) {
            let client = &worker.clients[id];
            let blocked = client.blocked.as_ref().filter(|it| it.command.name == "xread");
            match blocked.filter(|it| !open_ends(it.request.request()).is_empty()) {
                Some(it) => {
                    readers.push((id, client.session.database, it.request.request().to_buf()))
                }
                None => worker.restart_block(id),
            }
        }
        readers
    });
    let readers = readers.await;
    if readers.is_empty() {
        return true;
    }
    let (shared, tenant) = (with(|worker| worker.shared.clone()).await, tenant.clone());
    let Some(pool) = shared.directory().pools.get(&tenant.pool).cloned() else { return false };
    let pinning =
        shared.control.spawn(async move { pin(pool.servers.client(), &tenant, readers).await });
    let Ok(Some(pinned)) = pinning.await else { return false };
    with(|worker| {
        for (id, request) in pinned {
            if let Some(blocked) = worker.clients.get_mut(id).and_then(|it| it.blocked.as_mut()) {
                blocked.request = request;
                worker.restart_block(id);
            }
        }
    })
    .await;
    true
}

/// The positions of each stream that an XREAD reads from `$`, and of that `$`.
fn open_ends(request: Request) -> Vec<(usize, usize)> {
    let first = (1..request.len()).find(|at| request.is(*at, "streams")).map_or(0, |at| at + 1);
    let count = (request.len() - first) / 2;
    let pairs = (first..first + count).map(|key| (key, key + count));
    pairs.filter(|(_, id)| request.arg(*id) == b"$").collect()
}

/// A `$` that is asked for again would skip what is added before it is. So it becomes an id.
async fn pin(
    mut client: cotenant_pools::Client,
    tenant: &Tenant,
    readers: Vec<(ClientId, u8, RequestBuf)>,
) -> Option<Vec<(ClientId, RequestBuf)>> {
    let (mut pinned, mut last_ids) = (Vec::new(), std::collections::HashMap::new());
    for (id, database, request) in readers {
        let request = request.request();
        let mut args = Vec::from_iter(request.args_from(0).map(Vec::from));
        for (key, end) in open_ends(request) {
            let stream = (database, tenant.prefix(database).store(request.arg(key))?);
            if !last_ids.contains_key(&stream) {
                client.select(tenant.server_database(database));
                let last =
                    Commands::one(&[&b"XREVRANGE"[..], &stream.1, b"+", b"-", b"COUNT", b"1"]);
                let reply = client.call(slot_of(&stream.1), &last).await.ok()?;
                let entries = Frames::new(&reply).next().filter(|it| it.error().is_none())?;
                let last = entries.item(0).and_then(|entry| entry.item(0)?.string());
                last_ids.insert(stream.clone(), last.unwrap_or(b"0-0").to_vec());
            }
            args[end] = last_ids[&stream].clone();
        }
        let (bytes, mut parser) = (Commands::one(&args).bytes, RequestParser::default());
        let limits = RequestLimits { bytes: bytes.len(), arguments: args.len() };
        pinned.push((id, parser.parse(&bytes, limits).ok()??.0.to_buf()));
    }
    Some(pinned)
}
