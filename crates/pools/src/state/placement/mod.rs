//! Where each tenant's data is. The file only says where a new tenant may go.
//!
//! A placement is recorded twice, with an epoch: in the state, and in an owner marker beside the
//! data. Either restores the other. The newest epoch counts, and equal ones must agree.

mod census;
mod choice;
mod enrolment;
mod judge;
mod markers;
mod place;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cotenant_tenancy::config::{self, Config};
use cotenant_tenancy::{KeyLayout, TenantId};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::Pool;
use crate::state::Store;
pub use judge::Located;
use judge::{Evidence, judge};
pub use markers::OWNERS_KEY;
use markers::{Markers, Seen};
pub use place::Place;

/// The kind of the records.
pub const PLACEMENT: &str = "placement";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    /// It is being looked for, or placed.
    #[default]
    Pending,
    /// Nothing is recorded, and the only pool that the file allows is down.
    Unreached,
    Placed(Located),
    /// Why it cannot be served.
    Refused(String),
}

/// One version of the file, with its pools.
#[derive(Clone)]
struct Plan {
    settings: BTreeMap<String, config::Pool>,
    pools: BTreeMap<String, Arc<Pool>>,
    /// Of the shared pools.
    markers: BTreeMap<String, Arc<Markers>>,
    /// The places that the file allows each tenant. None is empty.
    wishes: BTreeMap<TenantId, Vec<Place>>,
}

pub struct Placer {
    store: Arc<Store>,
    findings: Mutex<Findings>,
    /// Signals that a verdict may have changed, other than by a change in the store.
    news: watch::Sender<()>,
    /// How many plans there have been, up to the last for which all is done that can be.
    settled: watch::Sender<u64>,
    readers: Mutex<JoinSet<()>>,
    /// Gives the exclusive pools that hold no tenant, and yet have some tenant's data.
    pub reserved: OnceLock<fn(&Store) -> Vec<String>>,
}

#[derive(Default)]
struct Findings {
    plan: Option<Arc<Plan>>,
    plans: u64,
    verdicts: HashMap<TenantId, Verdict>,
    /// Those of which nothing is recorded.
    unknown: BTreeSet<TenantId>,
    /// What they were last judged by.
    basis: Basis,
    /// The store's generation when they were.
    generation: u64,
    /// Counts changes to the verdicts.
    revision: u64,
}

/// The number of a plan, and its pools' markers at one moment.
#[derive(Clone, Default)]
struct Basis(u64, Vec<Arc<Seen>>);

impl PartialEq for Basis {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 && self.1.iter().zip(&other.1).all(|(a, b)| Arc::ptr_eq(a, b))
    }
}

impl Placer {
    pub fn new(store: Arc<Store>) -> Arc<Self> {
        Arc::new(Self {
            store,
            findings: Mutex::default(),
            news: watch::Sender::default(),
            settled: watch::Sender::default(),
            readers: Mutex::default(),
            reserved: OnceLock::new(),
        })
    }

    /// To be called on a tokio runtime. Whether a pool is exclusive is taken from `pools`.
    pub fn configure(&self, file: &Config, pools: BTreeMap<String, Arc<Pool>>) {
        let mut findings = self.findings.lock();
        let shared = pools.iter().filter(|(_, pool)| !pool.settings.exclusive);
        let markers = shared.map(|(name, pool)| {
            let known = findings.plan.as_ref().and_then(|plan| plan.markers.get(name));
            let kept = known.filter(|known| Arc::ptr_eq(&known.pool, pool)).cloned();
            (name.clone(), kept.unwrap_or_else(|| Markers::new(pool.clone()).into()))
        });
        let markers: BTreeMap<_, _> = markers.collect();
        let wishes =
            file.tenants.iter().map(|(id, tenant)| (id.clone(), wishes_of(tenant, &pools)));
        let wishes: BTreeMap<_, _> = wishes.filter(|(_, places)| !places.is_empty()).collect();

        let mut readers = JoinSet::new();
        for markers in markers.values() {
            readers.spawn(keep_reading(markers.clone(), self.news.clone()));
        }
        *self.readers.lock() = readers;
        findings.verdicts.retain(|id, verdict| {
            let is_kept = |it: &Located| pools.contains_key(&it.place.pool);
            wishes.contains_key(id) && matches!(verdict, Verdict::Placed(it) if is_kept(it))
        });
        let settings = pools.iter().map(|(name, it)| (name.clone(), it.settings.clone())).collect();
        findings.plan = Some(Plan { settings, pools, markers, wishes }.into());
        findings.unknown.clear();
        findings.plans += 1;
        findings.revision += 1;
        self.news.send_replace(());
    }

    pub fn news(&self) -> watch::Receiver<()> {
        self.news.subscribe()
    }

    /// As of the last `review`.
    pub fn verdict(&self, tenant: &str) -> Verdict {
        self.findings.lock().verdicts.get(tenant).cloned().unwrap_or_default()
    }

    /// Where the tenant is, or most likely is.
    pub fn place_of(&self, tenant: &str) -> Option<Place> {
        match self.verdict(tenant) {
            Verdict::Placed(located) => Some(located.place),
            _ => Some(self.store.get(PLACEMENT, tenant)?.value),
        }
    }

    /// The file's pools. One that holds tenants is exclusive if their keys are, whatever it says.
    pub fn pools_of(&self, file: &Config) -> BTreeMap<String, config::Pool> {
        let mut exclusive = HashMap::new();
        for place in file.tenants.keys().filter_map(|id| self.place_of(id.as_str())) {
            *exclusive.entry(place.pool).or_insert(true) &= place.layout == KeyLayout::Bare;
        }
        let mut pools = file.pools.clone();
        for (name, pool) in &mut pools {
            pool.exclusive = exclusive.get(name).copied().unwrap_or(pool.exclusive);
        }
        pools
    }

    /// Returns once every tenant of the latest file has a verdict, and that is recorded.
    pub async fn settled(&self) {
        let plans = self.findings.lock().plans;
        let _ = self.settled.subscribe().wait_for(|settled| *settled >= plans).await;
    }

    /// Whether the pool answered when its markers were last asked for, if it has any.
    pub fn has_read(&self, pool: &str) -> bool {
        self.markers_of(pool).is_none_or(|markers| markers.seen().has_answered == Some(true))
    }

    pub fn has_ever_read(&self, pool: &str) -> bool {
        self.markers_of(pool).is_none_or(|markers| !markers.seen().stamp.is_empty())
    }

    pub async fn read_markers(&self, pool: &str) {
        if let Some(markers) = self.markers_of(pool)
            && markers.refresh().await
        {
            self.news.send_replace(());
        }
    }

    /// False if there are shared pools and none answers. Each knows of every move.
    pub async fn read_any_markers(&self) -> bool {
        let plan = self.findings.lock().plan.clone();
        let Some(plan) = plan.filter(|plan| !plan.markers.is_empty()) else { return true };
        for (pool, markers) in plan.markers.iter() {
            self.read_markers(pool).await;
            if markers.seen().has_answered == Some(true) {
                return true;
            }
        }
        false
    }

    fn markers_of(&self, pool: &str) -> Option<Arc<Markers>> {
        self.findings.lock().plan.as_ref()?.markers.get(pool).cloned()
    }

    /// Judges the tenants of which there is news, and returns a number that changes when any
    /// verdict does.
    pub fn review(&self) -> u64 {
        let findings = &mut *self.findings.lock();
        let Some(plan) = findings.plan.clone() else { return findings.revision };
        let seen: Vec<_> = plan.markers.values().map(|markers| markers.seen()).collect();
        let is_new_plan = findings.basis.0 != findings.plans;
        let is_ready = self.store.has_tried() && seen.iter().all(|it| it.has_answered.is_some());
        let basis = Basis(findings.plans, seen.clone());
        let judged = std::mem::replace(&mut findings.generation, self.store.generation());
        let tenants: Vec<&TenantId> = if is_ready && basis != findings.basis {
            findings.basis = basis;
            plan.wishes.keys().collect()
        } else {
            // While a new pool is being read, those that are placed already can still move.
            let changed = self.store.changed_since(PLACEMENT, judged);
            let known = changed.iter().filter_map(|id| plan.wishes.get_key_value(id.as_str()));
            let known = known.map(|(id, _)| id);
            known.filter(|id| is_ready || findings.verdicts.contains_key(*id)).collect()
        };

        if tenants.is_empty() {
            return findings.revision;
        }

        for id in tenants {
            let confirmed = match findings.verdicts.get(id) {
                Some(Verdict::Placed(located)) if !(is_new_plan && is_ready) => Some(located),
                _ => None,
            };
            let Some(verdict) = self.weigh(id, &plan, &seen, confirmed) else {
                // Only its removal takes a record away, and that is about to be taken up.
                findings.unknown.extend(confirmed.is_none().then(|| id.clone()));
                continue;
            };
            findings.unknown.remove(id);
            findings.decide(id, verdict);
        }

        findings.refuse_intruders();
        findings.revision
    }

    fn weigh(
        &self,
        id: &TenantId,
        plan: &Plan,
        seen: &[Arc<Seen>],
        confirmed: Option<&Located>,
    ) -> Option<Verdict> {
        let mut markers = Vec::new();
        for (pool, seen) in plan.markers.keys().zip(seen) {
            match seen.by_tenant.get(id.as_str()) {
                Some(None) => {
                    let why =
                        format!("its marker on pool `{pool}` is damaged or in a later format");
                    return Some(Verdict::Refused(why));
                }
                None if seen.has_answered != Some(true) => {}
                marker => markers.push((pool.as_str(), marker.and_then(Option::as_ref))),
            }
        }
        let record = self.store.get(PLACEMENT, id.as_str());
        match judge(&Evidence { record, markers, confirmed }, &plan.settings) {
            Ok(located) => located.map(Verdict::Placed),
            Err(why) => Some(Verdict::Refused(why)),
        }
    }
}

impl Findings {
    fn decide(&mut self, id: &TenantId, verdict: Verdict) {
        if self.verdicts.get(id) != Some(&verdict) {
            self.verdicts.insert(id.clone(), verdict);
            self.revision += 1;
        }
    }

    fn placed(&self) -> impl Iterator<Item = (&TenantId, &Located)> {
        self.verdicts.iter().filter_map(|(id, verdict)| match verdict {
            Verdict::Placed(located) => Some((id, located)),
            _ => None,
        })
    }

    /// A tenant whose keys have no prefix would see those of any other on its pool.
    fn refuse_intruders(&mut self) {
        let bare = self.placed().filter(|(_, it)| it.place.layout == KeyLayout::Bare);
        let intruders = bare.filter_map(|(id, own)| {
            let pool = &own.place.pool;
            let (other, _) = self.placed().find(|it| it.0 != id && it.1.place.pool == *pool)?;
            Some((id.clone(), format!("its exclusive pool `{pool}` also holds `{other}`")))
        });
        for (id, why) in Vec::from_iter(intruders) {
            self.decide(&id, Verdict::Refused(why));
        }
    }
}

fn wishes_of(tenant: &config::Tenant, pools: &BTreeMap<String, Arc<Pool>>) -> Vec<Place> {
    tenant
        .pools
        .iter()
        .filter_map(|it| Some(Place::on(it, &pools.get(it)?.settings, tenant)))
        .collect()
}

async fn keep_reading(markers: Arc<Markers>, news: watch::Sender<()>) {
    loop {
        if markers.refresh().await {
            news.send_replace(());
        }
        let is_up = markers.seen().has_answered == Some(true);
        sleep(Duration::from_millis(if is_up { 1000 } else { 250 })).await;
    }
}
