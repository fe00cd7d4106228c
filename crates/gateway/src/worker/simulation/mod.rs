//! One real worker between simulated clients and servers, on a clock that the test moves.
//!
//! ```text
//! users ──> worker ──> wires (delay, split, cut, freeze) ──> servers (slots that move)
//!   └──────────────> checks <────────────────────────────────────┘
//! ```
//!
//! All of it runs on one thread, and a seed makes every choice. `SEEDS=7` repeats one run, and
//! `SEEDS=0..5000` tries more.

mod checks;
mod servers;
mod users;
mod wires;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_tenancy::config::Config;
use mio::Events;
use rand::prelude::*;
use tokio::runtime::{Builder, Runtime};

use super::Worker;
use crate::backend::NodeState;
use crate::directory::Directory;
use crate::shared::Shared;
use crate::state::{Gate, State};
use checks::Outcomes;
use servers::Servers;
use users::Users;
use wires::Wires;

const BACKEND_TIMEOUT: Duration = Duration::from_millis(400);
const STEPS: usize = 900;

/// What a run may suffer. Each is left out of some runs, so that it cannot hide another's effects.
#[derive(Clone, Copy, Debug, Default)]
struct Faults {
    /// Links are slow, and deliver a few bytes at a time.
    delays: bool,
    cuts: bool,
    /// Servers stop for longer than the timeout, and then run what they had been sent.
    freezes: bool,
    slot_moves: bool,
    /// Moves are called off, and slots go back to nodes that have had them.
    slots_return: bool,
    hang_ups: bool,
}

struct World {
    rng: StdRng,
    faults: Faults,
    worker: Worker,
    events: Events,
    control: Runtime,
    servers: Servers,
    wires: Wires,
    users: Users,
}

impl World {
    fn new(rng: StdRng, is_cluster: bool) -> Self {
        let wires = Wires::listen(if is_cluster { 3 } else { 1 });
        let servers = Servers::new(wires.ports());
        let control = Builder::new_current_thread().enable_all().build().unwrap();
        let mut worker = worker_for(&config(&servers), &control);
        worker.hot.rng = SmallRng::seed_from_u64(0);
        worker.begin();
        let (events, users) = (Events::with_capacity(1024), Users::listen());
        let mut world =
            Self { rng, faults: Faults::default(), worker, events, control, servers, wires, users };
        world.until("the servers are up", Duration::from_millis(1), Self::has_all_servers);
        world
    }

    fn has_all_servers(&self) -> bool {
        let is_up = |node: &_| self.worker.nodes[*node].state == NodeState::Up;
        self.worker.routes.values().all(|routes| routes.nodes.iter().all(is_up))
    }

    fn step(&mut self, time: Duration) {
        self.worker.now += time;
        self.worker.poll.poll(&mut self.events, Some(Duration::ZERO)).unwrap();
        self.worker.turn(&self.events);
        self.control.block_on(tokio::task::yield_now());
        self.wires.step(&mut self.rng, self.faults, self.worker.now, &mut self.servers);
        self.users.step(&mut self.rng, self.faults, &mut self.worker);
    }

    /// Gives up only when both clocks have run on, since loopback can lag on a starved machine.
    fn until(&mut self, what: &str, pace: Duration, is_done: impl Fn(&Self) -> bool) {
        let (real, simulated) = (Instant::now(), self.worker.now);
        while !is_done(self) {
            let is_late = self.worker.now - simulated > 50 * BACKEND_TIMEOUT;
            assert!(!is_late || real.elapsed().as_secs() < 5, "it never happens that {what}");
            self.step(pace);
        }
    }

    /// The worker hears of a slot's new owner late, as it does from a real cluster.
    fn reshard(&mut self) {
        self.servers.reshard(&mut self.rng, self.faults.slots_return);
        if self.rng.random_ratio(1, 60) {
            let routes = self.worker.routes.keys().next().unwrap();
            self.worker.set_layout(routes, Some(Arc::new(self.servers.layout())));
        }
    }
}

fn config(servers: &Servers) -> Config {
    let tenant = |id: &str| {
        let is_spread = servers.is_cluster() && id.ends_with('1');
        let placement = if is_spread { "placement = 'spread'" } else { "" };
        format!("[tenants.{id}]\npassword = 'secret'\n{placement}\n")
    };
    let text = format!(
        "listen = '127.0.0.1:1'\n[limits]\nbackend_timeout = '{}ms'\n[pools.main]\n{}\n{}",
        BACKEND_TIMEOUT.as_millis(),
        servers.setting(),
        users::TENANTS.map(tenant).concat(),
    );
    let mut config = Config::parse(Path::new("simulation.toml"), &text).unwrap();
    config.state.dir = None;
    config
}

/// It follows no state: its tenants are where the file says.
fn worker_for(config: &Config, control: &Runtime) -> Worker {
    let (control, file) = (control.handle(), Arc::new(config.clone()));
    let state = State::open("simulated", control, config).unwrap();
    let directory = Directory::new(file, config, None, &state, control).unwrap();
    directory.tenants.values().for_each(|tenant| _ = tenant.gates.set(Gate::Unplaced, false));
    let (shared, mut inboxes) = Shared::new(state, control.clone(), directory, 1).unwrap();
    Worker::new(shared, inboxes.remove(0))
}

/// Names the run if it fails.
struct Run(u64, Faults);

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("repeat this with SEEDS={}; it has {:?}", self.0, self.1);
        }
    }
}

fn simulate(seed: u64, outcomes: &mut Outcomes) {
    let (mut rng, is_cluster) = (StdRng::seed_from_u64(seed), !seed.is_multiple_of(3));
    let faults = Faults {
        delays: rng.random_bool(0.8),
        cuts: rng.random(),
        freezes: rng.random_bool(0.3),
        slot_moves: is_cluster && rng.random_bool(0.9),
        slots_return: rng.random(),
        hang_ups: rng.random(),
    };
    let _run = Run(seed, faults);
    let mut world = World::new(rng, is_cluster);

    (world.faults, world.users.are_busy) = (faults, true);
    for _ in 0..STEPS {
        if faults.slot_moves {
            world.reshard();
        }
        let time = Duration::from_micros(world.rng.random_range(20..3000));
        world.step(time);
    }

    let pace = Duration::from_millis(2);
    (world.faults, world.users.are_busy) = (Faults::default(), false);
    world.servers.finish_moves();
    world.until("every request is answered", pace, |world| world.users.are_answered());
    world.until("the servers are back", pace, |it| it.wires.is_calm() && it.has_all_servers());
    world.users.leave();
    world.until("the worker forgets its clients", pace, |world| world.worker.clients.is_empty());
    checks::check(world.users.history(), world.servers.data(), faults, outcomes);
}

fn seeds() -> Option<Range<u64>> {
    let text = std::env::var("SEEDS").ok()?;
    let number = |text: &str| text.parse().expect("SEEDS is a number, or FROM..TO");
    Some(match text.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(&text)..number(&text) + 1,
    })
}

#[test]
fn no_fault_breaks_isolation_or_order_or_repeats_a_write() {
    let mut outcomes = Outcomes::default();
    seeds().unwrap_or(0..24).for_each(|seed| simulate(seed, &mut outcomes));
    eprintln!("{outcomes:?}");
    assert!(seeds().is_some() || outcomes.has_each_kind(), "the faults have had no effect");
}
