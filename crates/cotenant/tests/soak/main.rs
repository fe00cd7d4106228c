//! Two gateways, a Sentinel pool and a cluster under load, while one thing after another happens
//! to them. See docs/soak.md.

mod faults;
mod footprint;
mod frameworks;
mod ledger;
mod load;
mod report;
#[path = "../clients/runtimes.rs"]
mod runtimes;
mod scene;
mod servers;
#[allow(dead_code)]
#[path = "../moving/site.rs"]
mod site;
mod strays;

use std::env;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use crate::faults::Fault;
use crate::footprint::Footprint;
use crate::scene::Scene;

const REST: Duration = Duration::from_secs(4);
const AUDIT_PERIOD: Duration = Duration::from_secs(240);

fn dice(default: u32) -> StdRng {
    let given = env::var("SOAK_SEED").map(|text| text.parse().expect("the seed is a number"));
    let seed = given.unwrap_or(default.into());
    println!("seed {seed}");
    StdRng::seed_from_u64(seed)
}

#[test]
fn nothing_is_lost_or_left_behind_by_each_fault_once() {
    let mut dice = dice(1);
    let mut scene = Scene::start(100, 1);
    let mut faults = Fault::SHORT;
    faults.shuffle(&mut dice);
    for fault in faults {
        scene.undergo(fault, None, dice.random());
    }
    scene.finish();
}

#[test]
#[ignore = "takes an hour: scripts/soak runs it"]
fn long() {
    let duration = env::var("SOAK_DURATION").unwrap_or("1h".into());
    let duration = humantime::parse_duration(&duration).expect("a duration, such as 10m");
    let mut dice = dice(rand::random());
    let mut scene = Scene::start(1000, 3);
    scene.fill_slow_logs();
    let (start, mut audited, mut footprint) =
        (Instant::now(), Instant::now(), Footprint::default());
    let mut round = Vec::new();
    while start.elapsed() < duration && !scene.is_broken() {
        if round.is_empty() {
            round = [&Fault::SHORT[..], &Fault::LONG].concat();
            round.shuffle(&mut dice);
        }
        let fault = round.pop().unwrap();
        scene.undergo(fault, fault.companions().choose(&mut dice).copied(), dice.random());
        std::thread::sleep(REST);
        footprint.sample(&scene.site.gateways[0].process, &scene.report);
        if audited.elapsed() > AUDIT_PERIOD {
            scene.attempt("the audit", |scene| scene.audit());
            audited = Instant::now();
        }
    }
    footprint.judge(&scene.report);
    scene.finish();
}
