//! A map by tenant that is cheap to copy and change: copies share all but the parts that differ.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Index;
use std::sync::Arc;

use crate::TenantId;

const PARTS: usize = 128;

#[derive(Clone)]
pub struct TenantMap<V> {
    parts: Vec<Arc<HashMap<TenantId, V>>>,
    hasher: RandomState,
    len: usize,
}

impl<V> TenantMap<V> {
    fn part_of(&self, id: &str) -> usize {
        self.hasher.hash_one(id) as usize % PARTS
    }

    pub fn get_key_value(&self, id: &(impl AsRef<str> + ?Sized)) -> Option<(&TenantId, &V)> {
        self.parts[self.part_of(id.as_ref())].get_key_value(id.as_ref())
    }

    pub fn get(&self, id: &(impl AsRef<str> + ?Sized)) -> Option<&V> {
        self.get_key_value(id).map(|(_, value)| value)
    }

    pub fn contains_key(&self, id: &(impl AsRef<str> + ?Sized)) -> bool {
        self.get(id).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&TenantId, &V)> + Clone {
        self.parts.iter().flat_map(|part| part.iter())
    }

    pub fn keys(&self) -> impl Iterator<Item = &TenantId> + Clone {
        self.iter().map(|(id, _)| id)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> + Clone {
        self.iter().map(|(_, value)| value)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl<V: Clone> TenantMap<V> {
    pub fn insert(&mut self, id: TenantId, value: V) {
        let part = self.part_of(id.as_str());
        self.len += usize::from(Arc::make_mut(&mut self.parts[part]).insert(id, value).is_none());
    }

    pub fn remove(&mut self, id: &TenantId) -> Option<V> {
        let part = self.part_of(id.as_str());
        Arc::make_mut(&mut self.parts[part]).remove(id).inspect(|_| self.len -= 1)
    }
}

impl<V: Clone> FromIterator<(TenantId, V)> for TenantMap<V> {
    fn from_iter<I: IntoIterator<Item = (TenantId, V)>>(entries: I) -> Self {
        let parts = (0..PARTS).map(|_| Arc::default()).collect();
        let mut map = Self { parts, hasher: RandomState::new(), len: 0 };
        entries.into_iter().for_each(|(id, value)| map.insert(id, value));
        map
    }
}

impl<V, K: AsRef<str> + ?Sized> Index<&K> for TenantMap<V> {
    type Output = V;

    fn index(&self, id: &K) -> &V {
        self.get(id).expect("the tenant is in the map")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_changes_alone_and_shares_the_rest() {
        let id = |number: u32| format!("t{number}").parse::<TenantId>().unwrap();
        let first: TenantMap<u32> = (0..1000).map(|number| (id(number), number)).collect();
        let mut second = first.clone();
        second.insert(id(1000), 1000);
        assert_eq!(second.remove(&id(7)), Some(7));
        assert_eq!((first.get("t1000"), first["t7"], first.len()), (None, 7, 1000));
        assert_eq!((second["t1000"], second.get("t7"), second.iter().count()), (1000, None, 1000));
        let shared = first.parts.iter().zip(&second.parts).filter(|(a, b)| Arc::ptr_eq(a, b));
        assert!(shared.count() >= PARTS - 2);
    }
}
