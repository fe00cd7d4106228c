//! The slow part of placement: placing new tenants, and restoring lost records and markers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_tenancy::{KeyLayout, TenantId};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::census::Census;
use super::choice::Survey;
use super::markers::{Marker, own_marker};
use super::{Located, PLACEMENT, Place, Placer, Plan, Verdict};
use crate::state::{Change, Error};

const RETRY: Duration = Duration::from_secs(1);
/// For tenants that could not be placed, if nothing seems to have changed.
const PLACE_AGAIN: Duration = Duration::from_secs(10);
/// The one record of this kind is written with every choice, so that each knows all earlier ones.
pub(super) const TURN: &str = "placing";

impl Placer {
    /// For as long as it is polled.
    pub async fn run(&self) {
        let (mut news, mut changes) = (self.news(), self.store.changes());
        let (mut is_first_start, mut tried, mut restored) = (None, None, None);
        let mut next_try = Instant::now();
        loop {
            news.mark_unchanged();
            changes.mark_unchanged();
            let revision = self.review();
            let (plan, basis, unknown) = {
                let findings = self.findings.lock();
                let plan = findings.plan.clone().filter(|_| findings.basis.0 == findings.plans);
                (plan, findings.basis.clone(), Vec::from_iter(findings.unknown.iter().cloned()))
            };
            if let Some(plan) = plan {
                if self.store.has_history() {
                    let is_empty = || self.store.changed_since(PLACEMENT, 0).is_empty();
                    is_first_start =
                        Some(!unknown.is_empty() && is_first_start.unwrap_or_else(is_empty));
                }
                let is_up = self.store.problem().is_none();
                let reserved = (!unknown.is_empty()).then(|| self.reserved_pools());
                let circumstances = Some((basis.clone(), is_up, unknown.clone(), reserved));
                if !unknown.is_empty() && (tried != circumstances || Instant::now() >= next_try) {
                    let place = |can_agree| {
                        self.place(&plan, unknown.clone(), is_first_start != Some(false), can_agree)
                    };
                    let placed = match place(is_up).await {
                        Err(Error::Unavailable(_)) => place(false).await,
                        placed => placed,
                    };
                    tried = circumstances.filter(|_| placed.is_ok());
                    next_try = Instant::now() + PLACE_AGAIN;
                    self.news.send_replace(());
                    continue;
                }
                let now = Some((revision, basis.clone()));
                if restored != now && self.restore(&plan).await {
                    restored = now;
                }
                self.settled.send_replace(basis.0);
            }
            let waiting = async {
                tokio::select! { _ = news.changed() => {}, _ = changes.changed() => {} }
            };
            let _ = timeout(RETRY, waiting).await;
        }
    }

    async fn place(
        &self,
        plan: &Arc<Plan>,
        unknown: Vec<TenantId>,
        is_first_start: bool,
        can_agree: bool,
    ) -> Result<(), Error> {
        let (mut changes, mut verdicts, mut new) = (Vec::new(), Vec::new(), Vec::new());
        let record = |id: &TenantId, place: &Place| Change::put(PLACEMENT, id.as_str(), 0, place);
        for id in unknown {
            let marker = match &plan.wishes[&id][..] {
                [only] if only.layout == KeyLayout::Bare => {
                    own_marker(&plan.pools[&only.pool], &id).await.ok()
                }
                [only] => self.has_read(&only.pool).then_some(None),
                _ => Some(None),
            };
            match marker.map(|marker| marker.filter(|marker| marker.is_here)) {
                None => verdicts.push((id, Verdict::Unreached)),
                Some(None) => new.push(id),
                Some(Some(marker)) => {
                    let place = Place { pool: plan.wishes[&id][0].pool.clone(), ..marker.place };
                    changes.push(record(&id, &place).at_least(marker.epoch));
                }
            }
        }
        let turn = self.store.get::<bool>(TURN, "").map_or(0, |turn| turn.version);
        let mut survey = Survey { is_first_start, can_agree, ..self.survey(plan, &new).await };
        let mut is_choice = false;
        for id in new {
            match survey.choose(&id, &plan.wishes[&id]) {
                Ok(place) => {
                    is_choice |= plan.wishes[&id].len() > 1;
                    changes.push(record(&id, &place));
                }
                Err(why) => verdicts.push((id, Verdict::Refused(why))),
            }
        }
        {
            let mut findings = self.findings.lock();
            if !findings.plan.as_ref().is_some_and(|now| Arc::ptr_eq(now, plan)) {
                return Err(Error::Conflict);
            }
            for (id, verdict) in verdicts {
                if findings.unknown.contains(&id) {
                    findings.decide(&id, verdict);
                }
            }
        }
        if changes.is_empty() {
            return Ok(());
        }
        if !survey.can_agree {
            self.store.assume(&changes);
            return Ok(());
        }
        changes.extend(is_choice.then(|| Change::put(TURN, "", turn, &true)));
        self.store.write(&changes).await.map(drop)
    }

    async fn survey(&self, plan: &Plan, new: &[TenantId]) -> Survey {
        let mut survey = Survey::default();
        let mut walks = JoinSet::new();
        let is_plain = |id| plan.wishes[id][0].layout == KeyLayout::Plain;
        let can_be_elsewhere = plan.pools.len() > 1 || !new.iter().all(is_plain);
        let tenants: Arc<[TenantId]> = new.into();
        for name in plan.markers.keys().filter(|name| self.has_read(name)) {
            survey.censuses.insert(name.clone(), Census::default());
            if can_be_elsewhere && !new.is_empty() {
                let (name, walk) =
                    (name.clone(), Census::take(plan.pools[name].clone(), tenants.clone()));
                walks.spawn(async { (name, walk.await) });
            }
        }
        survey.censuses.extend(walks.join_all().await);
        self.review();
        for (_, located) in self.findings.lock().placed() {
            *survey.occupants.entry(located.place.pool.clone()).or_default() += 1;
        }

        for pool in self.reserved_pools() {
            *survey.occupants.entry(pool).or_default() += 1;
        }
        survey.is_blind = can_be_elsewhere && self.store.is_blind();
        survey
    }

    fn reserved_pools(&self) -> Vec<String> {
        self.reserved.get().map(|reserved| reserved(&self.store)).unwrap_or_default()
    }

    /// Writes the records and markers that are missing or old. False if any marker was.
    async fn restore(&self, plan: &Plan) -> bool {
        let placed: Vec<(TenantId, Located)> =
            self.findings.lock().placed().map(|(id, it)| (id.clone(), it.clone())).collect();
        let lost = placed.iter().filter_map(|(id, located)| {
            let version =
                self.store.get::<Place>(PLACEMENT, id.as_str()).map_or(0, |it| it.version);
            let record = || Change::put(PLACEMENT, id.as_str(), version, &located.as_recorded());
            (version < located.epoch).then(|| record().at_least(located.epoch))
        });
        self.store.assume(&Vec::from_iter(lost));

        let mut is_complete = true;
        for (name, markers) in plan.markers.iter().filter(|(name, _)| self.has_read(name)) {
            let seen = markers.seen();
            let due = placed.iter().filter_map(|(id, located)| {
                let found = seen.by_tenant.get(id.as_str()).and_then(Option::as_ref);
                let is_here = located.place.pool == *name;
                let is_due = (is_here || located.epoch > 1)
                    && found.is_none_or(|found| found.epoch < located.epoch);
                is_due.then(|| {
                    (id.clone(), Marker::new(located.epoch, located.as_recorded(), is_here))
                })
            });
            let due = Vec::from_iter(due);
            // They count once they have been read back: they may be evicted at once.
            if !due.is_empty() {
                is_complete = false;
                let _ = markers.write(&due).await;
                self.read_markers(name).await;
            }
        }
        is_complete
    }

    /// Records a placement above all that are known, whatever they say. No data moves.
    pub async fn overrule(&self, tenant: &TenantId, place: &Place) -> Result<u64, Error> {
        self.store.refresh().await?;
        let plan = self.findings.lock().plan.clone();
        let mut newest = 0;
        for markers in plan.iter().flat_map(|plan| plan.markers.values()) {
            markers.refresh().await;
            let found = markers.seen().by_tenant.get(tenant.as_str()).cloned().flatten();
            newest = newest.max(found.map_or(0, |marker| marker.epoch));
        }
        let version =
            self.store.get::<Place>(PLACEMENT, tenant.as_str()).map_or(0, |it| it.version);
        let record = Change::put(PLACEMENT, tenant.as_str(), version, place).at_least(newest + 1);
        Ok(self.store.write(&[record]).await?[0])
    }
}
