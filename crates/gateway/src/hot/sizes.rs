//! Each tenant's biggest and fastest-growing keys, among those that have been measured.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use cotenant_tenancy::TenantId;

use super::Name;

/// Smaller keys are not kept.
pub const LEAST_BYTES: u64 = 64 << 10;
/// For each tenant: so many by size, and as many by growth.
const KEPT: usize = 16;
/// For all tenants. Past it, the smaller half goes.
const MOST: usize = 16_384;
/// Growth is taken over one to two of these.
const SPAN: Duration = Duration::from_secs(30);
const SHORTEST_SPAN: Duration = Duration::from_secs(1);
/// How soon a key is measured again if it has changed within a span, and if not.
const CHANGING: Duration = Duration::from_secs(2);
const AT_REST: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq)]
pub struct Size {
    pub kind: String,
    pub bytes: u64,
    /// A string's are its bytes.
    pub elements: Option<u64>,
}

pub struct Tracked {
    pub size: Size,
    /// In bytes for each second.
    pub growth: f64,
    pub measured_at: Instant,
    asked_at: Instant,
    changed_at: Instant,
    /// Two earlier measurements, the older first.
    marks: [(Instant, Size); 2],
    /// What has been announced of it, a bit for each kind of event.
    pub announced: u8,
}

#[derive(Default)]
pub struct Sizes {
    tenants: HashMap<TenantId, HashMap<Name, Tracked>>,
}

impl Tracked {
    fn new(size: Size, now: Instant) -> Self {
        let marks = [(now, size.clone()), (now, size.clone())];
        let (measured_at, asked_at, changed_at) = (now, now, now);
        Self { size, growth: 0.0, measured_at, asked_at, changed_at, marks, announced: 0 }
    }

    fn update(&mut self, size: Size, now: Instant) {
        if now - self.marks[1].0 >= SPAN {
            self.marks.swap(0, 1);
            self.marks[1] = (now, size.clone());
        }
        let (since, before) = &self.marks[0];
        // The server's figure for bytes rests on a few samples, and jumps when a table doubles.
        let grown = match size.elements.zip(before.elements).filter(|(now, _)| *now > 0) {
            Some((now, then)) => (1.0 - then as f64 / now as f64) * size.bytes as f64,
            None => size.bytes as f64 - before.bytes as f64,
        };
        if now - *since >= SHORTEST_SPAN {
            self.growth = grown / (now - *since).as_secs_f64();
        }
        self.changed_at = if size == self.size { self.changed_at } else { now };
        (self.size, self.measured_at, self.asked_at) = (size, now, now);
    }

    fn due_at(&self) -> Instant {
        let is_changing = self.asked_at - self.changed_at < SPAN;
        self.asked_at + if is_changing { CHANGING } else { AT_REST }
    }
}

impl Sizes {
    /// `None` for a key that is gone, or small.
    pub fn note(&mut self, tenant: &TenantId, name: Name, size: Option<Size>, now: Instant) {
        let Some(size) = size else {
            return drop(self.tenants.get_mut(tenant).and_then(|keys| keys.remove(&name)));
        };
        let keys = self.tenants.entry(tenant.clone()).or_default();
        match keys.get_mut(&name).filter(|known| known.size.kind == size.kind) {
            Some(known) => known.update(size, now),
            None => drop(keys.insert(name, Tracked::new(size, now))),
        }
        // Newcomers get room to show their growth.
        if keys.len() > 3 * KEPT {
            let mut rest: Vec<_> = keys.drain().collect();
            for figure in [|it: &Tracked| it.size.bytes as f64, |it: &Tracked| it.growth] {
                rest.select_nth_unstable_by(KEPT, |a, b| figure(&b.1).total_cmp(&figure(&a.1)));
                keys.extend(rest.drain(..KEPT));
            }
        }
    }

    /// Up to `most` keys to measure again, the longest overdue first. Tenants for which `exists`
    /// is false are forgotten.
    pub fn take_due(
        &mut self,
        now: Instant,
        most: usize,
        exists: impl Fn(&TenantId) -> bool,
    ) -> Vec<(TenantId, Name)> {
        self.tenants.retain(|id, keys| !keys.is_empty() && exists(id));
        let mut sizes: Vec<_> = self.iter().map(|(_, _, it)| it.size.bytes).collect();
        if sizes.len() > MOST {
            let median = *sizes.select_nth_unstable(MOST / 2).1;
            let all = self.tenants.values_mut();
            all.for_each(|keys| keys.retain(|_, it| it.size.bytes > median));
        }
        let mut due: Vec<_> = self.iter().filter(|(_, _, it)| it.due_at() <= now).collect();
        due.sort_by_key(|(_, _, it)| it.due_at());
        let ask = |(id, name, it): (&TenantId, &Name, &mut Tracked)| {
            it.asked_at = now;
            (id.clone(), name.clone())
        };
        due.into_iter().take(most).map(ask).collect()
    }

    pub fn forget(&mut self, tenant: &TenantId) {
        self.tenants.remove(tenant);
    }

    pub fn of(&self, tenant: &TenantId) -> impl Iterator<Item = &Tracked> {
        self.tenants.get(tenant).into_iter().flat_map(HashMap::values)
    }

    pub fn iter(&mut self) -> impl Iterator<Item = (&TenantId, &Name, &mut Tracked)> {
        let tenants = self.tenants.iter_mut();
        tenants.flat_map(|(id, keys)| keys.iter_mut().map(move |(name, it)| (id, name, it)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(key: u64) -> Name {
        Name { database: 0, key: key.to_string().into_bytes().into() }
    }

    fn hash(elements: u64) -> Option<Size> {
        Some(Size { kind: "hash".into(), bytes: 100 * elements, elements: Some(elements) })
    }

    #[test]
    fn a_small_key_that_grows_is_kept_beside_bigger_ones_and_its_growth_fades() {
        let (tenant, start): (TenantId, _) = ("a".parse().unwrap(), Instant::now());
        let (mut sizes, at) = (Sizes::default(), |second| start + Duration::from_secs(second));
        sizes.note(&tenant, name(0), hash(1000), at(0));
        sizes.note(&tenant, name(0), hash(1020), at(2));
        (1..500).for_each(|key| sizes.note(&tenant, name(key), hash(10_000 + key), at(2)));
        let kept = &sizes.tenants[&tenant];
        assert!(kept.len() <= 3 * KEPT && kept.contains_key(&name(499)));
        assert_eq!(kept[&name(0)].growth.round(), 1000.0);

        (3..70).for_each(|second| sizes.note(&tenant, name(0), hash(1020), at(second)));
        assert_eq!(sizes.tenants[&tenant][&name(0)].growth, 0.0);
        assert!(!sizes.take_due(at(100), 100, |_| true).contains(&(tenant.clone(), name(0))));
        assert!(sizes.take_due(at(130), 100, |_| true).contains(&(tenant.clone(), name(0))));
        assert!(sizes.take_due(at(999), 100, |_| false).is_empty());
    }
}
