//! The gateway against real servers, as its clients and its operator see it.

mod blocking;
mod bounds;
mod differential;
mod keyspace;
mod lifecycle;
mod login;
mod outages;
mod rig;
mod server_commands;
mod transactions;
mod workload;
