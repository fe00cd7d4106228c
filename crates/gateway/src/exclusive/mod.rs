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
use cotenant_resp::{Commands, Request, parse_int};
use cotenant_snapshot::payload::{FUNCTIONS_RDB_VERSION, seal_libraries};

use crate::request::{Scope, Stop};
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

    /// The server may have databases that the tenant cannot select, as a cluster of Valkey 9 does.
    pub fn check_reachable(&self, command: Command, request: Request) -> Result<(), Stop> {
        let is_target = |at: &usize| match command.action {
            Action::Move => *at == 2,
            Action::Copy => *at > 3,
            Action::Local(Local::SwapDb) => true,
            _ => false,
        };
        let targets = (1..request.len()).filter(is_target).map(|at| request.arg(at));
        // The server words the refusal of anything else.
        let is_beyond = |text: &&[u8]| {
            parse_int(text).is_some_and(|it| it >= self.databases.into() && it <= i32::MAX.into())
        };
        targets.filter(is_beyond).try_for_each(|text| self.database_number(text).map(drop))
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
