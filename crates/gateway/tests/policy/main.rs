//! Policies, TTL rules and statistics, through a gateway in this process.

mod requests;
#[allow(dead_code)]
#[path = "../gateway/rig.rs"]
mod rig;
mod stats;
mod ttl_rules;
