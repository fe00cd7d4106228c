//! A tenant that has a pool to itself, and shares it only with clients that connect directly.
//!
//! Its prefix is empty, so most of the request path needs no special case. What differs:
//!
//! | What | How | Where |
//! |---|---|---|
//! | Databases | They are the server's, and a link stays in one | `databases` |
//! | Commands about whole databases | The server answers them | `Scope::passes` |
//! | Scripts and functions | They run unwrapped, as the pool's user | `scripts::as_is` |
//! | Keyspace events, and their setting | They are the server's | `messaging`, `local::config` |
//!
//! What must stay true: nothing of ours is stored, published or subscribed to there, and no user or
//! setting is changed unless the tenant asks.
//!
//! All of it is decided when a request is sent, never when it is looked up or queued: by then the
//! tenant may have moved to a shared pool, where a real FLUSHALL would take everyone's keys.

mod databases;

use cotenant_commands::{Action, Command, Local, Table};
use cotenant_resp::Commands;
use cotenant_snapshot::payload::{FUNCTIONS_RDB_VERSION, seal_libraries};

use crate::request::Scope;
pub use databases::{count_databases, keyspace_section};

impl Scope {
    /// Whether a command that a shared pool has to imitate goes to the server as it is.
    pub fn passes(&self, command: Command) -> bool {
        use Action::{DbSize, FlushAll, FlushDb, KeysMatching, RandomKey, Scan};
        self.tenant.namespace.is_bare()
            && match command.action {
                Action::Restore | Action::Move | Action::Copy | Action::Local(Local::SwapDb) => {
                    true
                }
                Scan | KeysMatching | RandomKey | DbSize | FlushDb | FlushAll => {
                    !self.tenant.is_on_cluster
                }
                _ => false,
            }
    }
}

/// A command after which WAIT counts all earlier writes, and which nobody can notice.
pub fn traceless_write(table: &Table) -> Commands {
    match table.get("function|restore") {
        // It reaches replicas and the append-only file although it restores no library.
        Some(_) => {
            let nothing = seal_libraries([""; 0], FUNCTIONS_RDB_VERSION);
            Commands::one(&[&b"FUNCTION"[..], b"RESTORE", &nothing])
        }
        // In Redis 6.2, any command will do.
        None => Commands::one(&["PING"]),
    }
}
