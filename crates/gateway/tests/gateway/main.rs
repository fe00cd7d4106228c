//! The gateway against real servers, as its clients and its operator see it.

mod blocking;
mod bounds;
mod cluster;
mod differential;
mod failover;
mod functions;
mod keyspace;
mod lifecycle;
mod login;
mod outages;
mod pubsub;
mod resharding;
mod rig;
mod scripts;
mod scripts_walls;
mod server_commands;
mod tls_clients;
mod tls_identity;
mod tls_pools;
mod tracking;
mod transactions;
mod workload;
mod writers;
