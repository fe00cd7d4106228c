//! Live servers: finding the nodes, and walking their keys without harm.

mod connection;
mod deployment;
mod info;
mod measure;
mod pacer;
mod target;
mod walk;

pub(crate) use connection::{Connection, Reply};
pub use deployment::{ClusterNode, Deployment, Shard, Watch};
pub use info::Fields;
pub use target::Target;
pub(crate) use target::split_address;
pub use walk::{SCAN_CLIENT_NAME, WalkOptions, walk};
