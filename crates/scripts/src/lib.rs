//! Wraps a tenant's Lua so that it stays in its namespace and within its budget.
//!
//! ```text
//! tenant's text ─> lua (outline) ─> instrument ─┐
//!                                               ├─> wrapped text, the same for every tenant
//! command table ─> specs ─> runtime (lua/*.lua) ┘
//!
//! EVALSHA <wrapped> n <stored keys> <args> <Context> ─> server ─> restore_reply
//! ```
//!
//! The wrapper is the first wall. The second is a backend user with `acl_rules`.

mod acl;
mod context;
mod guard;
mod instrument;
mod library;
mod lua;
mod policy;
mod reply;
mod runtime;
mod script;
mod specs;

pub use acl::acl_rules;
pub use context::{Context, Room};
pub use guard::Guard;
pub use library::{FunctionNames, Library, passed_trial, source_of_library};
pub use policy::ScriptPolicy;
pub use reply::{Called, SLOW_SCRIPT, restore_reply};
pub use script::{Sha, wrap_script};

/// The longest script or library, in bytes.
pub const LONGEST_SOURCE: usize = 1 << 20;

/// The body of a Lua function that keeps a command with `Flags::FLAWED` clear of its flaw.
pub const MEND: &str = include_str!("../lua/mend.lua");

/// An error for the client, starting with its code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejected(pub Vec<u8>);

impl Rejected {
    fn new(parts: &[&[u8]]) -> Self {
        Self([b"ERR ", &parts.concat()[..]].concat())
    }

    fn if_too_long(source: &[u8]) -> Result<(), Self> {
        match source.len() > LONGEST_SOURCE {
            true => Err(Self::new(&[b"a script or library may be at most 1 MiB long"])),
            false => Ok(()),
        }
    }
}
