//! Tenants that come and go at run time, each at a cost that does not depend on the others.

use std::collections::HashMap;
use std::sync::Arc;

use cotenant_tenancy::{KeyLayout, TenantId, config};
use tokio::task::JoinSet;

use super::census::Census;
use super::choice::Survey;
use super::markers::Marker;
use super::upkeep::TURN;
use super::{Findings, PLACEMENT, Place, Placer, Verdict, wishes_of};
use crate::Error;
use crate::state::Change;

impl Placer {
    /// Where a tenant without data goes, and the changes that record it. `occupants` counts those
    /// on each pool.
    pub async fn choose(
        &self,
        id: &TenantId,
        settings: &config::Tenant,
        occupants: HashMap<String, usize>,
    ) -> Result<Vec<Change>, String> {
        let (wishes, shared) = {
            let plan = self.findings.lock().plan.clone().ok_or("the gateway is starting")?;
            let shared = settings.pools.iter().filter_map(|name| plan.markers.get(name));
            (wishes_of(settings, &plan.pools), Vec::from_iter(shared.map(|it| it.pool.clone())))
        };
        let turn = self.store.get::<bool>(TURN, "").map_or(0, |turn| turn.version);
        let has_choice = wishes.len() > 1;
        let censuses = shared.into_iter().filter(|pool| self.has_read(&pool.name));
        let censuses = censuses.map(|pool| async move {
            match has_choice {
                true => (pool.name.clone(), Census::take(pool, [].into()).await),
                false => (pool.name.clone(), Census::default()),
            }
        });
        let censuses = JoinSet::from_iter(censuses).join_all().await.into_iter().collect();
        let survey = Survey { censuses, occupants, can_agree: true, ..Survey::default() };
        let place = survey.fresh(&wishes)?;
        let mut changes = vec![Change::put(PLACEMENT, id.as_str(), 0, &place)];
        // Two gateways must not give away the same exclusive pool.
        changes
            .extend((place.layout == KeyLayout::Bare).then(|| Change::put(TURN, "", turn, &true)));
        Ok(changes)
    }

    /// Takes up a tenant's settings, or its end. The revision stays as it is if nothing follows
    /// for any other tenant, and this one's verdict can be given at once.
    pub fn enrol(&self, id: &TenantId, settings: Option<&config::Tenant>) {
        let findings = &mut *self.findings.lock();
        let Some(plan) = findings.plan.as_mut().map(Arc::make_mut) else { return };
        let is_plain = match settings {
            Some(settings) => {
                let was_known = plan.wishes.insert(id.clone(), wishes_of(settings, &plan.pools));
                let is_placed = matches!(findings.verdicts.get(id), Some(Verdict::Placed(_)));
                is_placed || (was_known.is_none() && self.find_newcomer(findings, id))
            }
            None => {
                plan.wishes.remove(id);
                findings.unknown.remove(id);
                findings.verdicts.remove(id).is_some_and(|verdict| is_shared(&verdict))
            }
        };
        if !is_plain {
            self.judge_afresh(findings);
        }
    }

    fn find_newcomer(&self, findings: &mut Findings, id: &TenantId) -> bool {
        let Some(plan) = findings.plan.as_ref().filter(|_| findings.basis.0 == findings.plans)
        else {
            return false;
        };
        let verdict = self.weigh(id, plan, &findings.basis.1, None).filter(|verdict| {
            matches!(verdict, Verdict::Placed(it)
                if it.epoch == 1 && is_shared(verdict) && plan.markers.contains_key(&it.place.pool))
        });
        verdict.map(|verdict| findings.verdicts.insert(id.clone(), verdict)).is_some()
    }

    fn judge_afresh(&self, findings: &mut Findings) {
        findings.plans += 1;
        findings.revision += 1;
        self.news.send_replace(());
    }

    /// Writes a new tenant's first marker. Other gateways need not read it: they have the record.
    pub async fn mark(&self, id: &TenantId, place: &Place) {
        if let Some(markers) = self.markers_of(&place.pool)
            && markers.add(id, &Marker::new(1, place.clone(), true)).await.is_err()
        {
            self.judge_afresh(&mut self.findings.lock());
        }
    }

    /// The place that the record or the newest marker gives for an id that may not be served.
    pub fn trace_of(&self, id: &TenantId) -> Option<Place> {
        let markers = self.all_markers_of(id).into_iter().map(|it| (it.epoch, it.place));
        let record = self.store.get(PLACEMENT, id.as_str()).map(|it| (it.version, it.value));
        // A marker that is older than the record's removal is from a pool that was down then.
        let version = self.store.last_version(PLACEMENT, id.as_str());
        let claims = markers.filter(|(epoch, _)| *epoch > version).chain(record);
        let (_, recorded) = claims.max_by_key(|(epoch, _)| *epoch)?;
        // Its pool may have been renamed since.
        let plan = self.findings.lock().plan.clone()?;
        let seen = Vec::from_iter(plan.markers.values().map(|markers| markers.seen()));
        match self.weigh(id, &plan, &seen, None) {
            Some(Verdict::Placed(located)) => Some(located.place),
            _ => Some(recorded),
        }
    }

    /// Where a marker of any age says that the id has data, by the pool's present name.
    pub fn marked_place(&self, id: &TenantId) -> Option<Place> {
        let plan = self.findings.lock().plan.clone()?;
        plan.markers.iter().find_map(|(name, markers)| {
            let marker = markers.seen().by_tenant.get(id.as_str())?.clone()?;
            marker.is_here.then(|| Place { pool: name.clone(), ..marker.place })
        })
    }

    /// Of any marker of the tenant.
    pub fn newest_epoch(&self, id: &TenantId) -> u64 {
        self.all_markers_of(id).iter().map(|marker| marker.epoch).max().unwrap_or(0)
    }

    fn all_markers_of(&self, id: &TenantId) -> Vec<Marker> {
        let plan = self.findings.lock().plan.clone();
        let pools = plan.iter().flat_map(|plan| plan.markers.values());
        pools.filter_map(|markers| markers.seen().by_tenant.get(id.as_str())?.clone()).collect()
    }

    /// Removes the tenant's markers from the pools that answer.
    pub async fn unmark(&self, id: &TenantId) -> Result<(), Error> {
        let plan = self.findings.lock().plan.clone();
        for (name, markers) in plan.iter().flat_map(|plan| &plan.markers) {
            if self.has_read(name) {
                markers.remove(id).await?;
                self.read_markers(name).await;
            }
        }
        Ok(())
    }
}

fn is_shared(verdict: &Verdict) -> bool {
    matches!(verdict, Verdict::Placed(it) if it.place.layout != KeyLayout::Bare)
}
