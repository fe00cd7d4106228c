//! Each tenant's hottest keys on this gateway, as averages that fade.
//!
//! Only samples come here, and their rate is bounded. So is the board, however many tenants there
//! are: a key that is not sampled again is gone within seconds.

use std::collections::HashMap;

use cotenant_tenancy::TenantId;

use super::window::Window;
use super::{Name, TICK};

/// What is left of a figure after a tick.
const FADE: f64 = 0.7;
/// By requests, and as many by bytes.
const KEPT: usize = 16;
/// Any key can be sampled once or twice by chance.
const TELLING_SAMPLES: f64 = 3.5;
const FORGOTTEN_SAMPLES: f64 = 0.4;

/// For each second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rates {
    pub requests: f64,
    pub writes: f64,
    pub bytes: f64,
    /// Of its tenant's requests.
    pub share: f64,
}

#[derive(Clone, Copy, Default)]
struct Sums {
    samples: f64,
    requests: f64,
    writes: f64,
    bytes: f64,
    is_announced: bool,
}

#[derive(Default)]
struct Standing {
    seconds: f64,
    requests: f64,
    keys: HashMap<Name, Sums>,
}

#[derive(Default)]
pub struct Board {
    tenants: HashMap<TenantId, Standing>,
    arrived: Vec<(TenantId, Window)>,
}

impl Board {
    pub fn add(&mut self, tenant: &TenantId, window: Window) {
        if !window.keys.is_empty() {
            self.arrived.push((tenant.clone(), window));
        }
    }

    /// Takes in what has been added. Returns the keys that are notable for the first time.
    pub fn close_tick(&mut self, is_notable: fn(&Rates) -> bool) -> Vec<(TenantId, Name, Rates)> {
        self.tenants.values_mut().for_each(Standing::fade);
        for (tenant, window) in self.arrived.drain(..) {
            self.tenants.entry(tenant).or_default().add(window);
        }
        let mut news = Vec::new();
        self.tenants.retain(|tenant, standing| {
            standing.seconds += TICK.as_secs_f64();
            standing.trim();
            let notable: Vec<_> = standing.hot().filter(|(_, rates)| is_notable(rates)).collect();
            for (name, rates) in notable {
                let sums = standing.keys.get_mut(&name).expect("it was just listed");
                if !std::mem::replace(&mut sums.is_announced, true) {
                    news.push((tenant.clone(), name, rates));
                }
            }
            !standing.keys.is_empty()
        });
        news
    }

    pub fn forget(&mut self, tenant: &TenantId) {
        self.tenants.remove(tenant);
        self.arrived.retain(|(its, _)| its != tenant);
    }

    pub fn hot_of(&self, tenant: &TenantId) -> impl Iterator<Item = (Name, Rates)> {
        self.tenants.get(tenant).into_iter().flat_map(Standing::hot)
    }

    pub fn hot(&self) -> impl Iterator<Item = (&TenantId, Name, Rates)> {
        let tenants = self.tenants.iter();
        tenants.flat_map(|(id, its)| its.hot().map(move |(name, rates)| (id, name, rates)))
    }
}

impl Standing {
    fn fade(&mut self) {
        let of_keys = self.keys.values_mut().flat_map(|sums| {
            [&mut sums.samples, &mut sums.requests, &mut sums.writes, &mut sums.bytes]
        });
        of_keys.chain([&mut self.seconds, &mut self.requests]).for_each(|sum| *sum *= FADE);
    }

    fn add(&mut self, window: Window) {
        self.requests += window.requests as f64;
        for (name, load) in window.keys {
            let sums = self.keys.entry(name).or_default();
            sums.samples += f64::from(load.samples);
            sums.requests += load.requests as f64;
            sums.writes += load.writes as f64;
            sums.bytes += load.bytes as f64;
        }
    }

    fn trim(&mut self) {
        self.keys.retain(|_, sums| sums.samples >= FORGOTTEN_SAMPLES);
        if self.keys.len() <= 2 * KEPT {
            return;
        }
        let mut rest: Vec<_> = std::mem::take(&mut self.keys).into_iter().collect();
        for figure in [|sums: &Sums| sums.samples, |sums: &Sums| sums.bytes] {
            rest.select_nth_unstable_by(KEPT, |a, b| figure(&b.1).total_cmp(&figure(&a.1)));
            self.keys.extend(rest.drain(..KEPT));
        }
    }

    fn hot(&self) -> impl Iterator<Item = (Name, Rates)> {
        let bytes: f64 = self.keys.values().map(|sums| sums.bytes).sum();
        // A rare request for a large value is telling too.
        let is_telling = move |sums: &Sums| {
            sums.samples >= TELLING_SAMPLES || (sums.bytes > bytes / 2.0 && sums.bytes > 1e6)
        };
        self.keys.iter().filter(move |(_, sums)| is_telling(sums)).map(|(name, sums)| {
            let [requests, writes, bytes] =
                [sums.requests, sums.writes, sums.bytes].map(|sum| sum / self.seconds);
            let share = (sums.requests / self.requests).min(1.0);
            (name.clone(), Rates { requests, writes, bytes, share })
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    /// 500 samples that stand for 100 requests each, among a million keys.
    fn window(rng: &mut StdRng, hot_share: f64) -> Window {
        let mut window = Window { samples: 500, requests: 50_000, ..Window::default() };
        for _ in 0..500 {
            let key = if rng.random_bool(hot_share) { 0 } else { rng.random_range(1..1_000_000) };
            let name = Name { database: 0, key: key.to_string().into_bytes().into() };
            let load = window.keys.entry(name).or_default();
            (load.samples, load.requests, load.bytes) =
                (load.samples + 1, load.requests + 100, load.bytes + 6400);
        }
        window
    }

    #[test]
    fn a_key_with_a_twentieth_of_the_requests_is_named_once_and_then_forgotten() {
        let tenant: TenantId = "a".parse().unwrap();
        for seed in 0..100 {
            let (rng, mut board) = (&mut StdRng::seed_from_u64(seed), Board::default());
            let mut tick = |board: &mut Board, share| {
                board.add(&tenant, window(rng, share));
                board.close_tick(|_| true).len()
            };
            assert_eq!((0..4).map(|_| tick(&mut board, 0.0)).sum::<usize>(), 0, "seed {seed}");
            assert_eq!(tick(&mut board, 0.05), 1, "seed {seed}");
            assert_eq!((0..10).map(|_| tick(&mut board, 0.05)).sum::<usize>(), 0, "seed {seed}");
            let [(_, name, rates)] = &Vec::from_iter(board.hot())[..] else { panic!("{seed}") };
            assert_eq!(&*name.key, b"0");
            assert!((3300.0..6700.0).contains(&rates.requests), "seed {seed}: {rates:?}");
            assert!(board.tenants[&tenant].keys.len() <= 2 * KEPT);
            (0..20).for_each(|_| drop(board.close_tick(|_| true)));
            assert!(board.tenants.is_empty(), "seed {seed}");
        }
    }
}
