//! Turns a stream of keys into a report, in memory that does not grow with their number.

mod bounded;
mod compression;
mod expiry;
mod families;
mod findings;
mod finish;
mod parallel;
mod patterns;
mod shape;
mod slots;
mod tenant_rule;

use std::collections::BTreeMap;
use std::time::Duration;

use cotenant_snapshot::{Key, Kind, Model, ServerVersion, TableCost};
pub use tenant_rule::{Owner, TenantRule};

use self::bounded::{Ledger, Top};
use self::compression::Compression;
use self::expiry::Expiries;
use self::families::Families;
use self::patterns::Patterns;
use self::slots::Slots;
use crate::report::{BigKey, HotKey, Node, Tally};
use crate::text;

const LISTED_BIG_KEYS: usize = 1000;
const LISTED_HOT_KEYS: usize = 100;
/// Members are uneven when no more than this share of them holds half of the bytes.
const UNEVEN_SHARE: f32 = 0.02;
const UNEVEN_MIN_BYTES: u64 = 64 << 10;
const MAX_DATABASES: usize = 4096;
const NO_TENANT: u32 = u32::MAX;

const IDLE_CLASSES: [(u64, &str); 5] = [
    (3600, "under an hour"),
    (86_400, "under a day"),
    (7 * 86_400, "under a week"),
    (30 * 86_400, "under 30 days"),
    (u64::MAX, "30 days or more"),
];

#[derive(Clone, Debug)]
pub struct Options {
    /// The first that matches names the tenant.
    pub tenant_rules: Vec<TenantRule>,
    pub big_string_bytes: u64,
    pub big_collection_elements: u64,
    pub big_collection_bytes: u64,
    pub cold_after: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            tenant_rules: vec![TenantRule::default()],
            big_string_bytes: 10 << 10,
            big_collection_elements: 5000,
            big_collection_bytes: 1 << 20,
            cold_after: Duration::from_secs(7 * 86_400),
        }
    }
}

impl Options {
    #[inline]
    pub fn owner<'a>(&self, key: &'a [u8]) -> Option<Owner<'a>> {
        self.tenant_rules.iter().find_map(|rule| rule.owner(key))
    }

    #[inline]
    pub fn is_big(&self, key: &Key) -> bool {
        match key.kind {
            Kind::String => key.elements > self.big_string_bytes,
            Kind::Module(_) => key.cost.reported > self.big_collection_bytes,
            _ => {
                key.elements > self.big_collection_elements
                    || key.cost.reported > self.big_collection_bytes
            }
        }
    }
}

struct UnevenKey {
    name: String,
    elements: u64,
    bytes: u64,
    heavy_share: f32,
}

/// For each node in turn, call `begin_node`, `add` for each key, and `end_node`.
pub struct Scanner {
    options: Options,
    taken_at_ms: i64,
    notes: Vec<String>,
    nodes: Vec<Node>,
    is_cluster: bool,
    node_databases: BTreeMap<u32, Tally>,
    tables: TableCost,
    reported_bytes: u64,
    tenants: Ledger,
    without_tenant: Tally,
    types: Ledger,
    databases: Ledger,
    idle: [Tally; IDLE_CLASSES.len()],
    shape: Vec<u8>,
    patterns: Patterns,
    families: Families,
    expiries: Expiries,
    slots: Slots,
    compression: Compression,
    big: Top<BigKey>,
    hot: Top<HotKey>,
    uneven: Top<UnevenKey>,
    uneven_keys: u64,
}

impl Scanner {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            taken_at_ms: 0,
            notes: Vec::new(),
            nodes: Vec::new(),
            is_cluster: false,
            node_databases: BTreeMap::new(),
            tables: TableCost::default(),
            reported_bytes: 0,
            tenants: Ledger::new(),
            without_tenant: Tally::default(),
            types: Ledger::new(),
            databases: Ledger::new(),
            idle: Default::default(),
            shape: Vec::new(),
            patterns: Patterns::default(),
            families: Families::new(),
            expiries: Expiries::new(0),
            slots: Slots::new(),
            compression: Compression::new(),
            big: Top::new(LISTED_BIG_KEYS),
            hot: Top::new(LISTED_HOT_KEYS),
            uneven: Top::new(5),
            uneven_keys: 0,
        }
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    pub fn begin_node(&mut self, name: &str, taken_at_ms: i64) {
        if self.nodes.is_empty() {
            (self.taken_at_ms, self.expiries) = (taken_at_ms, Expiries::new(taken_at_ms));
        }
        self.nodes.push(Node { name: name.into(), ..Node::default() });
    }

    /// Returns the key's tenant.
    pub fn add<'a>(&mut self, key: &'a Key) -> Option<&'a [u8]> {
        let owner = self.options.owner(&key.name);
        let tenant = owner.as_ref().map(|owner| owner.id);
        let mut tally = self.tally(key);
        shape::write(&key.name, owner.as_ref().map(|owner| owner.span.clone()), &mut self.shape);
        let compression = &mut self.compression;
        let pattern = self.patterns.add(&self.shape, &mut tally, |pattern| {
            if key.head.is_empty() { 0 } else { compression.saving(key, pattern) }
        });

        let tenant_id = match tenant {
            Some(tenant) => self.tenants.add(tenant, &tally),
            None => {
                self.without_tenant.add(&tally);
                NO_TENANT
            }
        };
        let family = (pattern, tenant_id);
        let named = owner.filter(|_| tenant_id != Ledger::OTHERS).map(|owner| {
            let is_first_id = self.shape.starts_with(&key.name[..owner.span.start]);
            (owner.id, is_first_id.then(|| &key.name[owner.span]))
        });
        self.families.add(family, &tally, named, || self.patterns.resolve(&self.shape));
        self.types.add(key.kind.name().as_bytes(), &tally);
        let has_room = self.node_databases.len() < MAX_DATABASES;
        let db =
            if has_room || self.node_databases.contains_key(&key.db) { key.db } else { u32::MAX };
        self.node_databases.entry(db).or_default().add(&tally);
        self.reported_bytes += key.cost.reported;
        if let Some(at_ms) = key.expires_at_ms {
            self.expiries.add(at_ms, tally.bytes, family);
        }
        if let Some(idle) = key.idle_secs {
            self.idle[IDLE_CLASSES[..4].partition_point(|(limit, _)| *limit <= idle)].add(&tally);
        }
        let slot = self.slots.add(key, tenant);
        self.remember_if_notable(key, tally.big_keys > 0, tenant, slot);
        tenant
    }

    #[inline]
    fn tally(&self, key: &Key) -> Tally {
        let bytes = key.cost.allocated;
        let is_permanent = u64::from(key.expires_at_ms.is_none());
        let is_cold = key.idle_secs.is_some_and(|idle| idle >= self.options.cold_after.as_secs());
        Tally {
            keys: 1,
            bytes,
            keys_without_ttl: is_permanent,
            without_ttl_bytes: is_permanent * bytes,
            big_keys: self.options.is_big(key).into(),
            largest_key_bytes: key.cost.reported,
            cold_bytes: u64::from(is_cold) * bytes,
            compressible_bytes: 0,
        }
    }

    #[inline]
    fn remember_if_notable(&mut self, key: &Key, is_big: bool, tenant: Option<&[u8]>, slot: u16) {
        let (db, elements, bytes) = (key.db, key.elements, key.cost.reported);
        let node = || self.nodes.last().expect("a node has begun").name.clone();
        if is_big {
            self.big.offer(bytes, || BigKey {
                key: text::name(&key.name),
                db,
                kind: key.kind.name().into(),
                elements,
                bytes,
                tenant: tenant.map(text::name),
                expires_at_ms: key.expires_at_ms,
                node: node(),
                slot,
                remedy: findings::remedy(key),
            });
        }
        if let Some(frequency) = key.frequency {
            self.hot.offer(frequency.into(), || {
                let (key, tenant) = (text::name(&key.name), tenant.map(text::name));
                HotKey { key, db, frequency, tenant, node: node(), slot }
            });
        }
        if let Some(heavy_share @ ..=UNEVEN_SHARE) = key.heavy_share
            && bytes >= UNEVEN_MIN_BYTES
        {
            self.uneven_keys += 1;
            let item = || UnevenKey { name: text::name(&key.name), elements, bytes, heavy_share };
            self.uneven.offer(bytes, item);
        }
    }

    /// Returns the node, for the caller to add what it knows.
    pub fn end_node(&mut self, server: ServerVersion, is_cluster: bool) -> &mut Node {
        let node = self.nodes.last_mut().expect("a node has begun");
        let slots = self.slots.end_node(is_cluster);
        for (db, tally) in std::mem::take(&mut self.node_databases) {
            let tables = Model::new(server).tables(tally.keys, tally.keys_with_ttl(), slots);
            self.tables.keys += tables.keys;
            self.tables.expiries += tables.expiries;
            node.keys += tally.keys;
            node.bytes += tally.bytes + tables.keys + tables.expiries;
            let name = if db == u32::MAX { crate::report::OTHERS.into() } else { db.to_string() };
            self.databases.add(name.as_bytes(), &tally);
        }
        self.is_cluster |= slots.is_some();
        node.server = server.to_string();
        node
    }
}
