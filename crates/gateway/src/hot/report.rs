//! Hot and big keys as operators see them: lists, peaks for metrics, and events.

use std::collections::VecDeque;
use std::time::{Instant, SystemTime};

use cotenant_tenancy::TenantId;

use super::board::Rates;
use super::sizes::Tracked;
use super::{Findings, Name};
use crate::Gateway;
use crate::directory::Directory;

const MOST_EVENTS: usize = 1000;
/// In one tick. The others are only in the API.
const MOST_LOGGED: usize = 4;

/// As this gateway has seen it in the last few seconds. Figures are estimates from samples.
#[derive(Clone, Debug)]
pub struct HotKey {
    pub tenant: TenantId,
    pub db: u8,
    /// As the tenant names it.
    pub key: Vec<u8>,
    pub pool: String,
    /// The address of the primary that has it.
    pub node: Option<String>,
    pub requests_per_second: f64,
    pub writes_per_second: f64,
    /// Of requests and replies.
    pub bytes_per_second: f64,
    /// Of its tenant's requests, from 0 to 1.
    pub share: f64,
    /// Whether it is hot enough for an event.
    pub is_notable: bool,
}

#[derive(Clone, Debug)]
pub struct BigKey {
    pub tenant: TenantId,
    pub db: u8,
    pub key: Vec<u8>,
    pub pool: String,
    pub node: Option<String>,
    /// As TYPE names it.
    pub kind: String,
    pub bytes: u64,
    pub elements: Option<u64>,
    /// Over the last half minute to a minute.
    pub growth_bytes_per_second: f64,
    pub measured_at: SystemTime,
    /// Whether it is big enough, or grows fast enough, for an event.
    pub is_notable: bool,
}

/// The highest figures among one tenant's keys, which need not be those of one key.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct KeyPeaks {
    pub hottest_key_requests_per_second: u64,
    pub hottest_key_bytes_per_second: u64,
    pub biggest_key_bytes: u64,
    pub fastest_key_growth_bytes_per_second: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyEventKind {
    Hot,
    Big,
    Growing,
}

impl KeyEventKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Hot => "hot_key",
            Self::Big => "big_key",
            Self::Growing => "growing_key",
        }
    }
}

/// A key has become notable.
#[derive(Clone, Debug)]
pub struct KeyEvent {
    /// Rises by one with each event of this gateway.
    pub number: u64,
    pub at: SystemTime,
    pub kind: KeyEventKind,
    pub tenant: TenantId,
    pub db: u8,
    pub key: Vec<u8>,
    /// Requests a second, bytes, or bytes a second.
    pub figure: u64,
}

#[derive(Default)]
pub(super) struct Events {
    latest: VecDeque<KeyEvent>,
    count: u64,
}

fn is_hot(rates: &Rates) -> bool {
    (rates.requests >= 1000.0 && rates.share >= 0.02) || rates.bytes >= 10e6
}

/// What is notable about a key's size, each with its figure.
fn notable(key: &Tracked) -> impl Iterator<Item = (KeyEventKind, u64)> + use<> {
    let bytes = key.size.bytes;
    let is_growing = bytes >= 1 << 20 && key.growth * 60.0 >= (bytes / 10).min(10 << 20) as f64;
    let big = (bytes >= 10 << 20).then_some((KeyEventKind::Big, bytes));
    big.into_iter().chain(is_growing.then_some((KeyEventKind::Growing, key.growth as u64)))
}

impl Findings {
    pub(super) fn close_tick(&self) {
        let hot = self.board.lock().close_tick(is_hot).into_iter();
        let as_news =
            |(id, name, rates): (_, _, Rates)| (id, name, KeyEventKind::Hot, rates.requests as u64);
        let mut news: Vec<_> = hot.map(as_news).collect();
        for (id, name, key) in self.sizes.lock().iter() {
            for (kind, figure) in notable(key) {
                if key.announced & 1 << kind as u8 == 0 {
                    key.announced |= 1 << kind as u8;
                    news.push((id.clone(), name.clone(), kind, figure));
                }
            }
        }
        let Events { latest: events, count } = &mut *self.events.lock();
        for (index, (tenant, name, kind, figure)) in news.into_iter().enumerate() {
            let (db, key) = (name.database, name.key.into_vec());
            if index < MOST_LOGGED {
                let (event, key) = (kind.as_str(), key.escape_ascii().to_string());
                tracing::info!(tenant = tenant.as_str(), db, key, event, figure, "a notable key");
            }
            *count += 1;
            let (number, at) = (*count, SystemTime::now());
            events.push_back(KeyEvent { number, at, kind, tenant, db, key, figure });
            events.drain(..events.len().saturating_sub(MOST_EVENTS));
        }
    }

    /// Another tenant may get its id.
    pub fn forget(&self, id: &TenantId) {
        self.board.lock().forget(id);
        self.sizes.lock().forget(id);
        self.events.lock().latest.retain(|event| event.tenant != *id);
    }

    pub fn peaks(&self, id: &TenantId) -> KeyPeaks {
        let mut peaks = KeyPeaks::default();
        let raise = |peak: &mut u64, figure: f64| *peak = (*peak).max(figure as u64);
        for (_, rates) in self.board.lock().hot_of(id) {
            raise(&mut peaks.hottest_key_requests_per_second, rates.requests);
            raise(&mut peaks.hottest_key_bytes_per_second, rates.bytes);
        }
        for key in self.sizes.lock().of(id) {
            raise(&mut peaks.biggest_key_bytes, key.size.bytes as f64);
            raise(&mut peaks.fastest_key_growth_bytes_per_second, key.growth);
        }
        peaks
    }
}

/// The pool and the node of a key. `None` if its tenant is gone.
fn place(directory: &Directory, id: &TenantId, name: &Name) -> Option<(String, Option<String>)> {
    let tenant = directory.tenants.get(id)?;
    let node = match directory.pools.get(&tenant.pool)?.servers.discovered() {
        cotenant_pools::Discovered::Layout(layout) => {
            Some(layout.primary(tenant.slot_of(&name.key)).to_string())
        }
        _ => None,
    };
    Some((tenant.pool.clone(), node))
}

impl Gateway {
    /// Up to 32 keys of each tenant, the most requested first.
    pub fn hot_keys(&self) -> Vec<HotKey> {
        let (directory, board) = (self.shared.directory(), self.shared.findings.board.lock());
        let keys = board.hot().filter_map(|(id, name, rates)| {
            let (pool, node) = place(&directory, id, &name)?;
            Some(HotKey {
                tenant: id.clone(),
                db: name.database,
                key: name.key.into(),
                pool,
                node,
                requests_per_second: rates.requests,
                writes_per_second: rates.writes,
                bytes_per_second: rates.bytes,
                share: rates.share,
                is_notable: is_hot(&rates),
            })
        });
        let mut keys: Vec<_> = keys.collect();
        keys.sort_by(|a, b| b.requests_per_second.total_cmp(&a.requests_per_second));
        keys
    }

    /// Up to 48 keys of each tenant, the biggest first.
    pub fn big_keys(&self) -> Vec<BigKey> {
        let (directory, mut sizes) = (self.shared.directory(), self.shared.findings.sizes.lock());
        let now = (Instant::now(), SystemTime::now());
        let keys = sizes.iter().filter_map(|(id, name, key)| {
            let (pool, node) = place(&directory, id, name)?;
            Some(BigKey {
                tenant: id.clone(),
                db: name.database,
                key: name.key.to_vec(),
                pool,
                node,
                kind: key.size.kind.clone(),
                bytes: key.size.bytes,
                elements: key.size.elements,
                growth_bytes_per_second: key.growth,
                measured_at: now.1 - (now.0 - key.measured_at),
                is_notable: notable(key).next().is_some(),
            })
        });
        let mut keys: Vec<_> = keys.collect();
        keys.sort_by_key(|key| std::cmp::Reverse(key.bytes));
        keys
    }

    /// The latest thousand, oldest first.
    pub fn key_events(&self) -> Vec<KeyEvent> {
        self.shared.findings.events.lock().latest.iter().cloned().collect()
    }
}
