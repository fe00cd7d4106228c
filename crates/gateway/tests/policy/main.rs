//! Policies, TTL rules and statistics, through a gateway in this process.

mod coalescing;
mod collections;
mod compression;
mod detection;
mod failover;
mod near_cache;
mod requests;
#[allow(dead_code)]
#[path = "../gateway/rig.rs"]
mod rig;
mod stats;
mod ttl_rules;
