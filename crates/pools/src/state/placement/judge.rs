//! From what the state and the owner markers say of a tenant to where it is. It never guesses.

use std::collections::BTreeMap;

use cotenant_tenancy::config;

use super::Place;
use super::markers::Marker;
use crate::state::Versioned;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Located {
    pub epoch: u64,
    pub place: Place,
    /// What the records call its pool, which the file may have renamed.
    pub(super) recorded_pool: String,
}

impl Located {
    pub(super) fn as_recorded(&self) -> Place {
        Place { pool: self.recorded_pool.clone(), ..self.place.clone() }
    }
}

pub struct Evidence<'a> {
    pub record: Option<Versioned<Place>>,
    /// For each shared pool that has been read.
    pub markers: Vec<(&'a str, Option<&'a Marker>)>,
    /// Where it has been found before, under the same file.
    pub confirmed: Option<&'a Located>,
}

/// `None` if nothing is known of it. The error says why it cannot be served.
pub fn judge(
    evidence: &Evidence,
    pools: &BTreeMap<String, config::Pool>,
) -> Result<Option<Located>, String> {
    let markers = || evidence.markers.iter().filter_map(|(pool, marker)| Some((*pool, (*marker)?)));
    let recorded = evidence.record.iter().map(|record| (record.version, &record.value));
    let claims = || recorded.clone().chain(markers().map(|(_, it)| (it.epoch, &it.place)));
    let Some((epoch, place)) = claims().max_by_key(|(epoch, _)| *epoch) else { return Ok(None) };
    if let Some((_, other)) = claims().find(|claim| claim.0 == epoch && claim.1 != place) {
        return Err(format!("it is recorded both on {other} and on {place}"));
    }
    let is_settled =
        |it: &&Located| it.epoch > epoch || (it.epoch, &it.as_recorded()) == (epoch, place);
    if let Some(confirmed) = evidence.confirmed.filter(is_settled) {
        return Ok(Some(confirmed.clone()));
    }

    let holders = markers().filter(|(_, marker)| marker.epoch == epoch && marker.is_here);
    let holders: Vec<&str> = holders.map(|(pool, _)| pool).collect();
    let name = place.pool.as_str();
    let is_read = evidence.markers.iter().any(|(pool, _)| *pool == name);
    let pool = match (pools.contains_key(name), &holders[..]) {
        (true, [holder, ..]) if is_read && !holders.contains(&name) => {
            return Err(format!("it is recorded on {place}, but its data is on pool `{holder}`"));
        }
        (true, _) => name,
        (false, [renamed]) => renamed,
        (false, _) => return Err(format!("its data is on {place}, which is not in the file")),
    };
    if !place.fits(&pools[pool]) {
        return Err(format!("its data is on {place}, which the file has made a cluster"));
    }
    let place = Place { pool: pool.into(), ..place.clone() };
    Ok(Some(Located { epoch, place, recorded_pool: name.into() }))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use cotenant_tenancy::config::Config;
    use cotenant_tenancy::{KeyLayout, Naming};

    use super::*;

    /// Markers are the pool where each is found, its epoch, its pool, and whether it is beside the
    /// data. The file has the pools `a` and `b`, and the cluster `c`.
    fn verdict(record: Option<(u64, &str)>, markers: &[(&str, u64, &str, bool)]) -> String {
        let text = "listen = '127.0.0.1:0'\n[pools]\na.url = 'redis://a'\nb.url = 'redis://b'\nc.cluster = ['c:1']";
        let pools = Config::parse(Path::new("test.toml"), text).unwrap().pools;
        let place = |pool: &str| Place {
            pool: pool.into(),
            layout: KeyLayout::Plain,
            naming: Naming::Transparent,
        };
        let found = ["a", "b"].map(|pool| {
            let marker = markers.iter().find(|marker| marker.0 == pool);
            (
                pool,
                marker.map(|(_, epoch, pool, is_here)| Marker::new(*epoch, place(pool), *is_here)),
            )
        });
        let evidence = Evidence {
            record: record.map(|(version, pool)| Versioned { version, value: place(pool) }),
            markers: found.iter().map(|(pool, marker)| (*pool, marker.as_ref())).collect(),
            confirmed: None,
        };
        match judge(&evidence, &pools) {
            Ok(found) => {
                found.map_or("unknown".into(), |it| format!("{} {}", it.place.pool, it.epoch))
            }
            Err(why) => why,
        }
    }

    #[test]
    fn the_newest_epoch_counts_wherever_it_is_found() {
        assert_eq!(verdict(None, &[]), "unknown");
        assert_eq!(verdict(Some((1, "a")), &[]), "a 1");
        assert_eq!(verdict(None, &[("b", 1, "b", true)]), "b 1");
        assert_eq!(verdict(Some((1, "a")), &[("a", 2, "b", false)]), "b 2");
        assert_eq!(verdict(Some((3, "a")), &[("b", 2, "b", true)]), "a 3");
    }

    #[test]
    fn a_renamed_pool_is_known_by_its_marker() {
        assert_eq!(verdict(Some((1, "old")), &[("b", 1, "old", true)]), "b 1");
        assert!(verdict(Some((2, "old")), &[("b", 2, "old", false)]).contains("not in the file"));
    }

    #[test]
    fn sources_that_disagree_are_not_chosen_between() {
        assert!(verdict(Some((1, "a")), &[("b", 1, "b", true)]).contains("both"));
        assert!(verdict(None, &[("a", 1, "a", true), ("b", 1, "b", true)]).contains("both"));
        assert!(verdict(Some((1, "a")), &[("b", 1, "a", true)]).contains("data is on pool `b`"));
        assert!(verdict(Some((1, "c")), &[]).contains("cluster"));
    }
}
