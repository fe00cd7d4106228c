//! Which pool is the state pool. Every shared pool records it, so that editing the file cannot
//! leave two gateways with a state each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cotenant_resp::{Commands, Frames};
use cotenant_tenancy::config::Config;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::table::{PATIENCE, json, parse};
use super::{Store, key, slot};
use crate::{Client, Error, Pool};

const PERIOD: Duration = Duration::from_secs(2);

/// The greatest one counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Home {
    pub epoch: u64,
    pub pool: String,
}

/// What the file says.
#[derive(Clone, Default)]
pub struct Candidates {
    /// The shared pools, in the file's order.
    pub pools: Vec<Arc<Pool>>,
    pub named: Option<String>,
    /// Whether the state follows the file. Otherwise the file counts only if nothing is recorded.
    pub may_move: bool,
}

impl Candidates {
    pub fn of(file: &Config, pools: &BTreeMap<String, Arc<Pool>>, may_move: bool) -> Self {
        let in_order = file.state.pool_order.iter().map(|name| pools[name].clone());
        let pools = in_order.filter(|pool| !pool.settings.exclusive).collect();
        Self { pools, named: file.state.pool.clone(), may_move }
    }
    pub(super) fn find(&self, name: &str) -> Option<Arc<Pool>> {
        self.pools.iter().find(|pool| pool.name == name).cloned()
    }

    /// Where the state should be, if that is not where it is.
    pub(super) fn instead_of(&self, recorded: Option<&Home>) -> Option<Home> {
        let named = self.named.as_ref().and_then(|name| self.find(name));
        let kept = recorded.and_then(|home| self.find(&home.pool));
        let pool = named.or(kept).or(self.pools.first().cloned())?.name.clone();
        match recorded {
            None => Some(Home { epoch: 0, pool }),
            Some(home) if home.pool == pool || !self.may_move => None,
            Some(home) => Some(Home { epoch: home.epoch + 1, pool }),
        }
    }
}

/// Reads one pool's record of the home, and brings it up to date, for as long as it is polled.
pub(super) async fn tend(store: &Store, pool: Arc<Pool>) {
    let mut client = pool.client();
    loop {
        let found = timeout(PATIENCE, read(&mut client)).await.ok().and_then(Result::ok);
        let confirmed = store.hear_of_home(&pool.name, found.clone().flatten());
        if let (Some(found), Some(home)) = (found, confirmed)
            && found.is_none_or(|found| found < home)
        {
            let record = Commands::one(&["HSET", &key("records"), "home", &json(&home)]);
            let _ = timeout(PATIENCE, client.call(slot(), &record)).await;
        }
        tokio::select! {
            () = sleep(PERIOD) => {}
            () = store.has_new_home.notified() => {}
        }
    }
}

async fn read(client: &mut Client) -> Result<Option<Home>, Error> {
    let reply = client.call(slot(), &Commands::one(&["HGET", &key("records"), "home"])).await?;
    parse(Frames::new(&reply).next())
}
