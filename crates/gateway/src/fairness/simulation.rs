//! The scheduler before a simulated server, with tenants whose requests and lanes a seed chooses.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rand::prelude::*;

use super::scheduler::{AccountId, Scheduler, Settlement, room_for};

const MS: u64 = 1_000_000;

#[derive(Clone, Copy)]
struct Load {
    weight: u32,
    /// Workers on which it has a backlog.
    lanes: usize,
    cost: u64,
    estimate: u64,
    /// Instead of a backlog: one request at a time, with this pause after each reply.
    pause: Option<u64>,
    starts_at: u64,
}

impl Load {
    fn flood(weight: u32, cost: u64) -> Self {
        Self { weight, lanes: 1, cost, estimate: cost, pause: None, starts_at: 0 }
    }

    fn quiet() -> Self {
        Self { pause: Some(MS), ..Self::flood(1, 1000) }
    }
}

#[derive(Clone, Default)]
struct Outcome {
    served: u64,
    longest_wait: u64,
}

struct Batch {
    tenant: usize,
    granted: u64,
    cost: u64,
    answered_at: u64,
}

/// Runs for two seconds, and reports on the second.
fn simulate(loads: &[Load], round_trip: u64) -> Vec<Outcome> {
    let (start, mut scheduler) = (Instant::now(), Scheduler::<(usize, usize)>::default());
    scheduler.note_round_trip(round_trip);
    let open = |n| scheduler.open(&format!("t{n}").parse().unwrap());
    let accounts: Vec<AccountId> = (0..loads.len()).map(open).collect();
    let mut due: Vec<_> = loads.iter().enumerate().map(|(n, load)| (load.starts_at, n)).collect();
    let (mut outcomes, mut asked_at) =
        (vec![Outcome::default(); loads.len()], vec![0; loads.len()]);
    let (mut in_flight, mut server_free_at, mut time) = (VecDeque::<Batch>::new(), 0, 0);
    while time < 2000 * MS {
        let now = start + Duration::from_nanos(time);
        while let Some(done) = in_flight.pop_front_if(|batch| batch.answered_at <= time) {
            let (granted, outcome) = (done.granted as i64, &mut outcomes[done.tenant]);
            let settlement =
                Settlement { released: granted, surcharge: done.cost as i64 - granted };
            scheduler.settle(accounts[done.tenant], settlement);
            due.extend(loads[done.tenant].pause.map(|pause| (time + pause, done.tenant)));
            if time >= 1000 * MS {
                outcome.served += done.cost;
                outcome.longest_wait = outcome.longest_wait.max(time - asked_at[done.tenant]);
            }
        }
        loop {
            let (tenant, granted) = match due.iter().position(|(at, _)| *at <= time) {
                Some(index) => {
                    let (_, tenant) = due.remove(index);
                    let (load, account) = (loads[tenant], accounts[tenant]);
                    let need = room_for(load.estimate);
                    asked_at[tenant] = time;
                    let is_granted = scheduler.ask(account, load.weight, need, now);
                    for lane in 0..load.lanes {
                        scheduler.set_waiting(account, (tenant, lane), Some(need));
                    }
                    if !is_granted {
                        continue;
                    }
                    (tenant, need)
                }
                None if let Some(((tenant, _), granted)) = scheduler.next(now) => (tenant, granted),
                None => break,
            };
            let load = loads[tenant];
            let requests = if load.pause.is_some() { 1 } else { granted.div_ceil(load.estimate) };
            let cost = requests * load.cost;
            server_free_at = server_free_at.max(time + round_trip / 2) + cost;
            let answered_at = server_free_at + round_trip / 2;
            in_flight.push_back(Batch { tenant, granted, cost, answered_at });
            if load.pause.is_some() {
                scheduler.set_waiting(accounts[tenant], (tenant, 0), None);
            }
        }
        let next_reply = in_flight.front().map(|batch| batch.answered_at);
        time = due.iter().map(|(at, _)| *at).chain(next_reply).min().expect("nothing is stuck");
    }
    outcomes
}

#[test]
fn saturating_tenants_share_by_weight_whatever_they_send_and_however_wrong_the_estimates() {
    for seed in 0..40 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let random_load = |rng: &mut StdRng| {
            let cost = *[500, 20_000, 400_000, 3 * MS].choose(rng).unwrap();
            let estimate = (cost as f64 * rng.random_range(0.5..2.0)) as u64;
            let (lanes, weight) = (rng.random_range(1..5), rng.random_range(1..5));
            Load { lanes, estimate, ..Load::flood(weight, cost) }
        };
        let loads: Vec<Load> = (0..rng.random_range(2..5)).map(|_| random_load(rng)).collect();
        let outcomes = simulate(&loads, 50_000);
        let total: u64 = outcomes.iter().map(|outcome| outcome.served).sum();
        let weights: u32 = loads.iter().map(|load| load.weight).sum();
        assert!(total > 900 * MS, "seed {seed}: the server was busy for {total} ns");
        for (load, outcome) in loads.iter().zip(&outcomes) {
            let due = total * u64::from(load.weight) / u64::from(weights);
            assert!(outcome.served.abs_diff(due) < 10 * MS, "seed {seed}: {}", outcome.served);
        }
    }
}

#[test]
fn a_quiet_tenant_waits_for_one_window_and_leaves_the_rest_to_the_floods() {
    let floods = [Load { lanes: 8, ..Load::flood(10, 500) }; 20];
    let outcomes = simulate(&[&[Load::quiet()][..], &floods].concat(), 50_000);
    assert!(outcomes[0].longest_wait < MS, "{}", outcomes[0].longest_wait);
    assert!(outcomes.iter().map(|outcome| outcome.served).sum::<u64>() > 990 * MS);
}

#[test]
fn a_distant_server_is_kept_busy() {
    for neighbours in [0, 1] {
        let loads = [Load::flood(1, 500), Load::quiet()];
        assert!(simulate(&loads[..=neighbours], 15 * MS)[0].served > 980 * MS);
    }
}

#[test]
fn idle_time_is_not_saved_up() {
    let late = Load { starts_at: 1000 * MS, ..Load::flood(1, 500) };
    let outcomes = simulate(&[Load::flood(1, 500), late], 50_000);
    assert!(outcomes[0].served.abs_diff(outcomes[1].served) < 20 * MS);
}

#[test]
fn neighbours_are_forgotten_and_a_tenant_is_not_its_own() {
    let (start, second) = (Instant::now(), Duration::from_secs(1));
    let mut scheduler = Scheduler::<()>::default();
    let [a, b] = ["a", "b"].map(|tenant| scheduler.open(&tenant.parse().unwrap()));
    scheduler.note_tenant(a, start);
    scheduler.note_remote("a", start);
    assert!(!scheduler.is_shared(second, start));
    scheduler.note_tenant(b, start);
    assert!(scheduler.is_shared(second, start));
    assert_eq!(scheduler.recent_users(second, start), Some("*"));

    let later = start + second;
    scheduler.note_tenant(b, later);
    assert!(!scheduler.is_shared(second, later));
    scheduler.note_remote("*", later);
    assert!(scheduler.is_shared(second, later));
    assert_eq!(scheduler.recent_users(second, later), Some("b"), "hearsay is not passed on");
}
