//! An exclusive pool's tenant sees every key, so no other pool may have its server. The file is
//! checked for equal addresses; only a server's run id gives away that it has two.

use std::sync::Arc;
use std::time::Duration;

use super::{Facts, Pool};
use crate::directory::Directory;
use crate::worker::task::{sleep, with};

/// How often, and how many times, a probe looks whether the other pools have been reached.
const PAUSE: Duration = Duration::from_millis(10);
const PAUSES: usize = 200;

/// The pools that it must give way to. Of two exclusive ones, that is the first by name.
fn rivals<'a>(directory: &'a Directory, pool: &'a Pool) -> impl Iterator<Item = &'a Arc<Pool>> {
    let comes_first = |other: &Pool| !other.settings.exclusive || other.name < pool.name;
    let all = directory.pools.values();
    all.filter(move |other| {
        pool.settings.exclusive && other.name != pool.name && comes_first(other)
    })
}

/// Why the pool cannot use the server that has these facts.
pub(super) fn alias_problem(directory: &Directory, pool: &Pool, facts: &Facts) -> Option<String> {
    let is_same = |other: Arc<Facts>| !facts.run_id.is_empty() && other.run_id == facts.run_id;
    let rival = rivals(directory, pool).find(|other| {
        other.primaries().iter().flatten().any(|server| server.facts().is_some_and(is_same))
    })?;
    Some(format!(
        "pool `{}` has the same server under another address, and an exclusive pool's tenant sees \
         every key: give this pool a server of its own",
        rival.name
    ))
}

/// Before a node takes requests.
pub(super) async fn refuse_alias(pool: &Arc<Pool>, facts: &Facts) -> Result<(), String> {
    let directory = with(|worker| worker.directory.clone()).await;
    for _ in 0..PAUSES {
        if !rivals(&directory, pool).any(|other| other.is_being_reached()) {
            break;
        }
        sleep(PAUSE).await;
    }
    alias_problem(&directory, pool, facts).map_or(Ok(()), Err)
}
