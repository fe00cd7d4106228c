//! Servers, and the links to them.

mod alias;
mod facts;
mod health;
mod link;
mod node;
mod own_link;
mod pool;
mod replicas;
mod replies;
mod routes;
mod stored;

pub use cotenant_resp::Commands;
pub use facts::Facts;
pub use link::{Failure, Handler, Link, LinkId, Pending, Role, Shaper, call};
pub use node::{Node, NodeId, NodeState, call_database, call_node, until_probed};
pub use own_link::{on_errand, on_errand_in};
pub use pool::{Pool, Server};
pub use routes::{Routes, RoutesId, call_slot, chase};
pub use stored::{
    Stored, is_keeper_away, keeper_run_id, note_flush, read_records, store, write_record,
};
