//! Where the audit log is kept.
//!
//! Stored format 1: the sorted set `cotenant:{state}:audit:1` has the entries in JSON. All scores
//! are 0, and an entry begins with its time, so they are in order. Adding one twice changes nothing,
//! so each gateway keeps its latest and writes them again if the pool loses them.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use cotenant_gateway::Gateway;
use cotenant_pools::state::{key, slot};
use cotenant_pools::{Client, Error};
use cotenant_resp::{Commands, Frame, Frames};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::Entry;

const KEY: &str = "audit:1";
const MAX_SHARED: usize = 20_000;
const MAX_OWN: usize = 1000;
/// Entries read at a time.
const PAGE: usize = 500;
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Log {
    /// Oldest first.
    own: Mutex<VecDeque<String>>,
    /// The last that the pool is known to have taken.
    shared: tokio::sync::Mutex<Option<String>>,
    client: tokio::sync::Mutex<Option<Client>>,
}

impl Log {
    pub async fn add(&self, gateway: &Gateway, mut entry: Entry) {
        gateway.name().clone_into(&mut entry.gateway);
        let Entry { who, action, tenant, details, status, error, .. } = &entry;
        tracing::info!(who, action, tenant, %details, status, error, "audit");
        {
            let mut own = self.own.lock();
            let excess = (own.len() + 1).saturating_sub(MAX_OWN);
            own.drain(..excess);
            own.push_back(serde_json::to_string(&entry).expect("an entry has text for keys"));
        }
        // `keep_sharing` tries again.
        let _ = timeout(PATIENCE, self.share(gateway)).await;
    }

    pub async fn keep_sharing(self: Arc<Self>, gateway: Weak<Gateway>) {
        while let Some(gateway) = gateway.upgrade() {
            let _ = self.share(&gateway).await;
            drop(gateway);
            sleep(PATIENCE).await;
        }
    }

    async fn share(&self, gateway: &Gateway) -> Result<(), String> {
        let (key, shared) = (key(KEY), &mut *self.shared.lock().await);
        if let Some(last) = shared.as_deref() {
            let replies = self
                .call(gateway, Commands::one(&["ZSCORE", &key, last]).and(&["ZCARD", &key]))
                .await?;
            let [score, count] = Error::check_all(&replies).map_err(|error| error.to_string())?;
            if score.is_null() && count.int() < Some(MAX_SHARED as i64) {
                *shared = None;
            }
        }
        let mut command = vec!["ZADD".to_owned(), key.clone()];
        let newest = {
            let own = self.own.lock();
            let due = own.iter().rev().take_while(|entry| Some(*entry) != shared.as_ref());
            command.extend(due.flat_map(|entry| ["0".into(), entry.clone()]));
            own.back().cloned()
        };
        if newest != *shared {
            let trim = ["ZREMRANGEBYRANK", &key, "0", &format!("-{}", MAX_SHARED + 1)];
            self.call(gateway, Commands::one(&command).and(&trim)).await?;
            *shared = newest;
        }
        Ok(())
    }

    /// Newest first, and why they are only this gateway's, if they are.
    pub async fn latest(
        &self,
        gateway: &Gateway,
        tenant: Option<&str>,
        limit: usize,
    ) -> (Vec<Entry>, Option<String>) {
        let wanted = |text: &str| {
            let entry: Entry = serde_json::from_str(text).ok()?;
            tenant.is_none_or(|id| entry.tenant.as_deref() == Some(id)).then_some(entry)
        };
        let reading = async {
            self.share(gateway).await?;
            let (mut entries, mut before) = (Vec::new(), "+".to_owned());
            while entries.len() < limit {
                let page =
                    ["ZREVRANGEBYLEX", &key(KEY), &before, "-", "LIMIT", "0", &PAGE.to_string()];
                let reply = self.call(gateway, Commands::one(&page)).await?;
                let texts = Vec::from_iter(
                    Frames::new(&reply).flat_map(Frame::items).filter_map(Frame::text),
                );
                let Some(last) = texts.last() else { break };
                before = format!("({last}");
                entries.extend(texts.into_iter().filter_map(wanted).take(limit - entries.len()));
            }
            Ok(entries)
        };
        match reading.await {
            Ok(entries) => (entries, None),
            Err(why) => {
                let own = self.own.lock();
                (own.iter().rev().filter_map(|text| wanted(text)).take(limit).collect(), Some(why))
            }
        }
    }

    async fn call(&self, gateway: &Gateway, commands: Commands) -> Result<Vec<u8>, String> {
        let pool = gateway.store().pool().ok_or("there is no state pool")?;
        let mut kept = self.client.lock().await;
        // One that is given up on is not put back.
        let client = kept.take().filter(|client| Arc::ptr_eq(&client.pool, &pool));
        let mut client = client.unwrap_or_else(|| pool.client());
        let replies = timeout(PATIENCE, client.call(slot(), &commands)).await;
        let replies = replies.map_err(|_| "the state pool is silent")?;
        *kept = Some(client);
        let checked = replies.and_then(|replies| {
            Frames::new(&replies).try_for_each(|reply| Error::check(reply).map(drop))?;
            Ok(replies)
        });
        checked.map_err(|error| error.to_string())
    }
}
