//! A look through a shared pool for the keys of tenants that have neither a record nor a marker.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cotenant_resp::{Commands, Frame};
use cotenant_tenancy::{KeyLayout, Namespace, Naming, TenantId};
use tokio::time::timeout;

use crate::{Error, Pool};

/// It stops after this many pages of 1,000 keys, since new tenants are waiting.
const PAGES: usize = 250;
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Census {
    pub layouts: HashMap<TenantId, Vec<KeyLayout>>,
    /// Whether it has seen every key.
    pub is_complete: bool,
    /// Whether some server has used nine tenths of its `maxmemory`.
    pub is_nearly_full: bool,
}

impl Census {
    pub async fn take(pool: Arc<Pool>, tenants: Arc<[TenantId]>) -> Self {
        let mut census = Self::default();
        let walked = timeout(PATIENCE, census.walk(&pool, &tenants)).await;
        Self { is_complete: walked == Ok(Ok(true)), ..census }
    }

    /// `tenants` are sorted.
    async fn walk(&mut self, pool: &Arc<Pool>, tenants: &[TenantId]) -> Result<bool, Error> {
        let (layout, mut client) = (pool.layout().await?, pool.client());
        let mut is_complete = true;
        for server in layout.primaries() {
            let info = client.call_on(server, &Commands::one(&["INFO", "memory"])).await?;
            self.is_nearly_full |= is_nearly_full(&String::from_utf8_lossy(&info));
            let mut cursor = b"0".to_vec();
            let pages = if tenants.is_empty() { 0 } else { PAGES.div_ceil(layout.shards.len()) };
            for _ in 0..pages {
                let scan = [b"SCAN", &cursor[..], b"MATCH", b"tenant:*", b"COUNT", b"1000"];
                let reply = client.call_on(server, &Commands::one(&scan)).await?;
                let [page] = Error::check_all(&reply)?;
                let keys = page.item(1).into_iter().flat_map(Frame::items);
                for key in keys.filter_map(Frame::string) {
                    self.count(key, tenants, layout.is_cluster());
                }
                cursor = page.item(0).and_then(Frame::string).unwrap_or(b"0").into();
                if cursor == b"0" {
                    break;
                }
            }
            is_complete &= cursor == b"0";
        }
        Ok(is_complete)
    }

    fn count(&mut self, key: &[u8], tenants: &[TenantId], is_cluster: bool) -> Option<()> {
        let stem = key.strip_prefix(b"tenant:")?.split(|byte| b":@".contains(byte)).next()?;
        let (id, layout) = match stem {
            [b'{', id @ .., b'}'] if is_cluster => (id, KeyLayout::Pinned),
            id => (id, if is_cluster { KeyLayout::Spread } else { KeyLayout::Plain }),
        };
        let id = &tenants[tenants.binary_search_by_key(&id, |it| it.as_str().as_bytes()).ok()?];
        if !self.layouts.get(id).is_some_and(|found| found.contains(&layout)) {
            Namespace::new(id, Naming::Transparent, layout).locate(key)?;
            self.layouts.entry(id.clone()).or_default().push(layout);
        }
        Some(())
    }
}

fn is_nearly_full(info: &str) -> bool {
    let number = |name| info.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok());
    let sizes = number("used_memory:").zip(number("maxmemory:"));
    sizes.is_some_and(|(used, most)| most > 0 && used >= most / 10 * 9)
}
