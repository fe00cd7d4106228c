//! Tenants moved between pools while two gateway processes serve them.

mod connections;
mod faults;
mod files;
mod hazards;
mod mirror;
#[allow(dead_code)]
#[path = "../clients/runtimes.rs"]
mod runtimes;
mod site;
mod traffic;
mod tripwire;
