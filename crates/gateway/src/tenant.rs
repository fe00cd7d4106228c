//! A tenant's live state: the part that all workers share, and each worker's own.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use cotenant_pools::state::Place;
use cotenant_quotas::{Account, Teller};
use cotenant_tenancy::{DATABASES, KeyLayout, Namespace, Naming, Prefix, TenantId, config};
use parking_lot::{Mutex, RwLock};

use crate::backend::{LinkId, NodeId, Pool, Routes, RoutesId, Stored};
use crate::fairness::{Fairness, LocalFairness};
use crate::hot::{Heat, LocalHeat};
use crate::local::LoginThrottle;
use crate::messaging::ExtraListeners;
use crate::moving::Moving;
use crate::policy::Prepared;
use crate::scripts::{LocalScripts, TenantScripts};
use crate::split::Splits;
use crate::state::{Gates, Standing};
use crate::stats::{Counts, TenantStats};

pub struct Tenant {
    pub id: TenantId,
    pub pool: String,
    pub namespace: Namespace,
    pub naming: Naming,
    pub standing: Mutex<Standing>,
    pub is_on_cluster: bool,
    pub home_slot: u16,
    /// Of its data in this pool and namespace.
    pub memory: Arc<Account>,
    settings: RwLock<Arc<config::Tenant>>,
    /// The map in `stored`, where the fast path can read it without a lock.
    databases: AtomicU64,
    stored: RwLock<Stored>,
    pub monitors: AtomicUsize,
    pub extra_listeners: ExtraListeners,
    pub gates: Gates,
    pub moving: Moving,
    pub splits: Splits,
    pub heat: Heat,
    /// Set while one client may go on sending a large request although memory is short.
    pub uploading: AtomicBool,
    pub clients: AtomicUsize,
    /// Each link that serves it alone holds a clone.
    pub links: Arc<()>,
    pub buffered_bytes: AtomicUsize,
    pub logins: Arc<LoginThrottle>,
    pub scripts: Arc<TenantScripts>,
    pub fair: Fairness,

    pub stats: Arc<TenantStats>,
}

impl Tenant {
    /// It takes over what has nothing to do with a place from the object `before` it.
    pub fn new(
        id: &TenantId,
        settings: &config::Tenant,
        pool: &Pool,
        place: &Place,
        before: Option<&Self>,
    ) -> Self {
        let namespace = Namespace::new(id, place.naming, place.layout);
        Self {
            id: id.clone(),
            pool: pool.name.clone(),
            is_on_cluster: pool.is_cluster(),
            home_slot: namespace.home_slot(),
            memory: Account::new(id, &namespace, settings),
            namespace,
            settings: RwLock::new(Arc::new(settings.clone())),
            databases: DatabaseMap::IDENTITY.0.into(),
            stored: RwLock::default(),
            monitors: 0.into(),
            extra_listeners: ExtraListeners::default(),
            naming: place.naming,
            standing: Mutex::default(),
            gates: Gates::unplaced(),
            moving: Moving::default(),
            splits: Splits::default(),
            heat: Heat::default(),
            uploading: false.into(),
            clients: 0.into(),
            links: Arc::default(),
            buffered_bytes: 0.into(),
            logins: before.map(|it| it.logins.clone()).unwrap_or_default(),
            scripts: before.map_or_else(|| TenantScripts::new(id).into(), |it| it.scripts.clone()),
            fair: Fairness::new(settings),
            stats: before.map_or_else(|| TenantStats::new(id, settings), |it| it.stats.clone()),
        }
    }

    pub fn place(&self) -> Place {
        Place { pool: self.pool.clone(), layout: self.namespace.layout, naming: self.naming }
    }

    /// Whether its keys may be on several servers.
    pub fn is_spread(&self) -> bool {
        self.is_on_cluster && self.namespace.layout != KeyLayout::Pinned
    }

    #[inline]
    pub fn is_held(&self) -> bool {
        self.gates.is_held()
    }

    pub fn standing(&self) -> Standing {
        self.standing.lock().clone()
    }

    pub fn own_links(&self) -> usize {
        Arc::strong_count(&self.links) - 1
    }

    pub fn settings(&self) -> Arc<config::Tenant> {
        self.settings.read().clone()
    }

    pub fn configure(&self, settings: &config::Tenant) {
        self.stats.slowlog.set_threshold(settings.slowlog_threshold);
        self.fair.configure(settings);
        self.memory.configure(settings);
        *self.settings.write() = Arc::new(settings.clone());
    }

    #[inline]
    pub fn databases(&self) -> DatabaseMap {
        DatabaseMap(self.databases.load(Acquire))
    }

    pub fn stored(&self) -> Stored {
        *self.stored.read()
    }

    pub fn set_stored(&self, stored: Stored) {
        *self.stored.write() = stored;
        self.databases.store(stored.databases.0, Release);
    }

    /// The prefix of the database that the tenant knows by this number.
    #[inline]
    pub fn prefix(&self, database: u8) -> &Prefix {
        self.namespace.database(self.databases().physical(database))
    }
}

/// The stored number of each of a tenant's databases, which SWAPDB permutes: a hex digit each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DatabaseMap(u64);

impl DatabaseMap {
    pub const IDENTITY: Self = Self(0x0123_4567_89ab_cdef);

    #[inline]
    pub fn physical(self, logical: u8) -> u8 {
        // An exclusive pool can have more databases than the map.
        if logical < DATABASES { (self.0 >> (60 - 4 * logical) & 15) as u8 } else { logical }
    }

    pub fn logical(self, physical: u8) -> Option<u8> {
        (0..DATABASES).find(|logical| self.physical(*logical) == physical)
    }

    pub fn swapped(self, a: u8, b: u8) -> Self {
        let difference = u64::from(self.physical(a) ^ self.physical(b));
        Self(self.0 ^ difference << (60 - 4 * a) ^ difference << (60 - 4 * b))
    }

    pub fn to_hex(self) -> String {
        format!("{:016x}", self.0)
    }

    pub fn from_hex(text: &str) -> Option<Self> {
        let map = Self(u64::from_str_radix(text, 16).ok()?);
        (0..DATABASES).all(|physical| map.logical(physical).is_some()).then_some(map)
    }
}

/// A tenant as one worker sees it. Counting here costs no atomic operation.
pub struct LocalTenant {
    pub shared: Arc<Tenant>,
    pub routes: RoutesId,
    node: Cell<NodeId>,
    pub counts: Arc<Counts>,
    pub policy: RefCell<Rc<Prepared>>,
    /// The link that carries its clients' subscriptions.
    pub hub: Cell<Option<LinkId>>,
    /// The feed that its tracking clients share.
    pub feed: Cell<Option<LinkId>>,
    pub local_scripts: LocalScripts,
    pub teller: Teller,
    pub local_fair: LocalFairness,
    pub hot: LocalHeat,
}

impl LocalTenant {
    /// The primary of its home slot: the one that has all its keys, unless it is spread.
    #[inline]
    pub fn node(&self) -> NodeId {
        self.node.get()
    }

    pub fn follow(&self, routes: &Routes) {
        self.node.set(routes.node_of(self.home_slot));
    }

    pub fn new(shared: Arc<Tenant>, id: RoutesId, routes: &Routes, policy: Rc<Prepared>) -> Self {
        Self {
            policy: policy.into(),
            node: routes.node_of(shared.home_slot).into(),
            counts: shared.stats.counts_for_worker(),
            shared,
            routes: id,
            local_scripts: LocalScripts::default(),
            teller: Teller::default(),
            local_fair: LocalFairness::default(),
            hot: LocalHeat::default(),
            hub: Cell::new(None),
            feed: Cell::new(None),
        }
    }
}

impl Deref for LocalTenant {
    type Target = Tenant;

    #[inline]
    fn deref(&self) -> &Tenant {
        &self.shared
    }
}
