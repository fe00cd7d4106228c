//! `cotenant migrate`, `tenant export` and `tenant import`, with two gateways running.

mod commands;
mod directions;
mod rig;
#[allow(dead_code)]
#[path = "../clients/runtimes.rs"]
mod runtimes;
mod workload;
