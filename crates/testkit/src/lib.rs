//! Real servers and a plain client, for tests and benchmarks.
//!
//! Everything here panics on failure: a fixture that cannot start is a failed test, never a
//! skipped one. The client shares no code with the gateway, so it can serve as an oracle.

mod broker;
mod certificates;
mod client;
pub mod collections;
mod deployments;
mod golden;
mod pool;
mod process;
mod resharding;
pub mod sample_data;
mod server;
mod value;

pub use broker::Broker;
pub use certificates::{Authority, Issued};
pub use client::{Client, encode};
pub use deployments::{Cluster, Sentinels};
pub use golden::assert_generated;
pub use pool::{Pool, Replicated};
pub use process::{Process, eventually, free_port, tools_dir};
pub use resharding::SlotMove;
pub use server::{Flavor, Server};
pub use value::Value;
