//! The first placement of a tenant of which nothing is recorded.

use std::collections::{BTreeMap, HashMap};

use cotenant_tenancy::{KeyLayout, TenantId};

use super::Place;
use super::census::Census;

/// What is known of the pools while tenants are being placed.
#[derive(Default)]
pub struct Survey {
    /// Of the shared pools that have answered.
    pub censuses: BTreeMap<String, Census>,
    /// The number of tenants on each pool.
    pub occupants: HashMap<String, usize>,
    /// Whether the state can be written, so that gateways can agree.
    pub can_agree: bool,
    /// Whether there may be records that cannot be read now.
    pub is_blind: bool,
    /// Whether the state was empty, so that data may be older than it.
    pub is_first_start: bool,
}

impl Survey {
    /// `wishes` are what the file allows. The error says what the tenant must wait for.
    pub fn choose(&mut self, tenant: &TenantId, wishes: &[Place]) -> Result<Place, String> {
        let place = match self.existing(tenant, wishes)? {
            Some(place) => place,
            None => self.fresh(wishes)?,
        };
        *self.occupants.entry(place.pool.clone()).or_default() += 1;
        Ok(place)
    }

    fn existing(&self, tenant: &TenantId, wishes: &[Place]) -> Result<Option<Place>, String> {
        let naming = wishes[0].naming;
        let found = self.censuses.iter().flat_map(|(pool, census)| {
            let layouts = census.layouts.get(tenant).into_iter().flatten();
            layouts.map(move |&layout| Place { pool: pool.clone(), layout, naming })
        });
        let found: Vec<Place> = found.collect();
        match &found[..] {
            // An exclusive pool's keys cannot be told from anyone else's.
            _ if wishes[0].layout == KeyLayout::Bare => Ok(None),
            _ if found.contains(&wishes[0]) => Ok(Some(wishes[0].clone())),
            [] | [_] => Ok(found.first().cloned()),
            [one, other, ..] => Err(format!("it has keys both on {one} and on {other}")),
        }
    }

    pub fn fresh(&self, wishes: &[Place]) -> Result<Place, String> {
        let occupants = |place: &Place| self.occupants.get(&place.pool).copied().unwrap_or(0);
        let census = |place: &Place| self.censuses.get(&place.pool);
        let is_bare = |place: &Place| place.layout == KeyLayout::Bare;
        if self.is_blind || (wishes.len() > 1 && !self.can_agree) {
            return Err("it has no placement, and the shared state is unavailable".into());
        }
        if self.is_first_start {
            if let Some(down) = wishes.iter().find(|it| !is_bare(it) && census(it).is_none()) {
                return Err(format!("its data may be on pool `{}`, which is down", down.pool));
            }
            // Before there were records, a tier's tenants all used its first pool.
            if census(&wishes[0]).is_some_and(|census| !census.is_complete) {
                return Ok(wishes[0].clone());
            }
        }
        let free = wishes.iter().filter(|place| match is_bare(place) {
            true => occupants(place) == 0,
            false => census(place).is_some(),
        });
        let load = |place: &&Place| {
            (census(place).is_some_and(|census| census.is_nearly_full), occupants(place))
        };
        let none = "each of its pools is down, or is exclusive and has another tenant";
        free.min_by_key(load).cloned().ok_or_else(|| none.into())
    }
}

#[cfg(test)]
mod tests {
    use cotenant_tenancy::Naming;

    use super::*;

    fn wishes(layout: KeyLayout) -> [Place; 3] {
        ["a", "b", "c"].map(|pool| Place { pool: pool.into(), layout, naming: Naming::Transparent })
    }

    fn survey() -> Survey {
        let census = || Census { is_complete: true, ..Census::default() };
        let censuses = ["a", "b", "c"].map(|pool| (pool.into(), census())).into();
        Survey { censuses, can_agree: true, ..Survey::default() }
    }

    fn choices(mut survey: Survey, layout: KeyLayout) -> String {
        let tenants = ["t0", "t1", "t2", "t3"].map(|id| id.parse().unwrap());
        let mut choose = |id| survey.choose(id, &wishes(layout)).map_or("-".into(), |it| it.pool);
        tenants.iter().map(&mut choose).collect()
    }

    #[test]
    fn new_tenants_go_where_there_are_fewest_and_there_is_room() {
        assert_eq!(choices(survey(), KeyLayout::Plain), "abca");
        assert_eq!(choices(survey(), KeyLayout::Bare), "abc-");
        let mut strained = survey();
        strained.censuses.get_mut("a").unwrap().is_nearly_full = true;
        strained.censuses.remove("b");
        assert_eq!(choices(strained, KeyLayout::Plain), "cccc");
        assert_eq!(choices(Survey { can_agree: false, ..survey() }, KeyLayout::Plain), "----");
    }

    #[test]
    fn keys_that_are_older_than_the_state_are_not_left_behind() {
        let mut found = survey();
        for (pool, tenant) in [("c", "t0"), ("b", "t1"), ("c", "t1"), ("a", "t2"), ("b", "t2")] {
            let layouts = &mut found.censuses.get_mut(pool).unwrap().layouts;
            layouts.insert(tenant.parse().unwrap(), vec![KeyLayout::Plain]);
        }
        assert_eq!(choices(found, KeyLayout::Plain), "c-ab");
        let mut large = Survey { is_first_start: true, ..survey() };
        large.censuses.get_mut("a").unwrap().is_complete = false;
        assert_eq!(choices(large, KeyLayout::Plain), "aaaa");
        let mut partial = Survey { is_first_start: true, ..survey() };
        partial.censuses.remove("c");
        assert_eq!(choices(partial, KeyLayout::Plain), "----");
    }
}
