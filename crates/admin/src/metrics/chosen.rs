//! Which tenants get series of their own, when there are too many for all to.
//!
//! A tenant's counters are its true totals whenever they are shown, so a gap in them is harmless.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use cotenant_gateway::TenantStatus;
use cotenant_tenancy::TenantId;

/// How long a choice stands, so that `rate()` has samples to work with.
const TERM: Duration = Duration::from_secs(60);
/// A tenant keeps its place unless another matters this many times as much.
const LOYALTY: f64 = 2.0;

/// Requests, bytes, server time and limits met, all so far.
type Activity = [u64; 4];

#[derive(Default)]
pub struct Chosen {
    made: Option<(Instant, usize)>,
    /// Each tenant's activity at that time, and whether it was chosen.
    tenants: HashMap<TenantId, (Activity, bool)>,
}

impl Chosen {
    pub fn among<'a>(
        &mut self,
        tenants: &'a [TenantStatus],
        most: usize,
        now: Instant,
    ) -> Vec<&'a TenantStatus> {
        if tenants.len() <= most {
            return tenants.iter().collect();
        }
        if self.made.is_none_or(|(at, size)| size != most || now >= at + TERM) {
            self.made = Some((now, most));
            let all = tenants.iter().map(|t| (&t.id, activity(t), t.used_memory.unwrap_or(0)));
            self.choose(all, most);
        }
        let is_chosen = |tenant: &&TenantStatus| self.tenants.get(&tenant.id).is_some_and(|t| t.1);
        tenants.iter().filter(is_chosen).collect()
    }

    /// A tenant matters by its largest share: of any activity since the last choice, or of memory.
    fn choose<'a>(
        &mut self,
        all: impl Iterator<Item = (&'a TenantId, Activity, u64)>,
        most: usize,
    ) {
        let mut candidates = Vec::new();
        let mut sums = [1.0; 5];
        for (id, activity, memory) in all {
            let (before, was_chosen) = self.tenants.get(id).copied().unwrap_or_default();
            let recent =
                |at| activity.get(at).map_or(memory, |n: &u64| n.saturating_sub(before[at]));
            let amounts: [f64; 5] = std::array::from_fn(|at| recent(at) as f64);
            sums.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum += amount);
            candidates.push((id, activity, amounts, was_chosen));
        }
        candidates.sort_by_cached_key(|(_, _, amounts, was_chosen)| {
            let share = amounts.iter().zip(sums).map(|(part, sum)| part / sum).fold(0.0, f64::max);
            // The bits of floats that are not negative are in the order of their values.
            std::cmp::Reverse((
                (share * if *was_chosen { LOYALTY } else { 1.0 }).to_bits(),
                *was_chosen,
            ))
        });
        let ranked = candidates.into_iter().enumerate();
        self.tenants =
            ranked.map(|(rank, (id, seen, ..))| (id.clone(), (seen, rank < most))).collect();
    }
}

fn activity(tenant: &TenantStatus) -> Activity {
    let (totals, incidents) = (&tenant.totals, &tenant.incidents);
    let limits_met = incidents.refusals.values().chain(incidents.throttles.values()).sum();
    [totals.commands, totals.in_bytes + totals.out_bytes, totals.server_time_ns, limits_met]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_goes_to_a_tenant_that_matters_clearly_more_of_late() {
        let ids: [TenantId; 3] = ["a", "b", "c"].map(|id| id.parse().unwrap());
        let mut chosen = Chosen::default();
        let mut choose = |requests: [u64; 3], memory: [u64; 3]| {
            chosen.choose((0..3).map(|at| (&ids[at], [requests[at], 0, 0, 0], memory[at])), 1);
            ids.iter().filter(|id| chosen.tenants[*id].1).map(TenantId::as_str).collect::<String>()
        };
        assert_eq!(choose([0, 1000, 0], [0; 3]), "b");
        assert_eq!(choose([15, 1010, 0], [0; 3]), "b");
        assert_eq!(choose([15, 1010, 0], [0; 3]), "b");
        assert_eq!(choose([45, 1020, 0], [0; 3]), "a");
        assert_eq!(choose([46, 1023, 0], [0, 0, 500]), "c");
    }
}
