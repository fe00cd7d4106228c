//! What a read-only credential may do. Whatever is not listed, it may not.

use crate::{Action, Command, Flags, Keys, Local, Script};

impl Command {
    /// Whether it changes no data, sends no message, and leaves other clients alone.
    pub fn only_reads(&self) -> bool {
        match self.action {
            _ if self.flags.has(Flags::WRITE) => false,
            Action::Forward(_) | Action::Block(_) => {
                self.flags.has(Flags::READONLY) || self.keys == Keys::None
            }
            // The server keeps these forms from writing and from publishing.
            Action::Script(Script::Run) => self.name.ends_with("_ro"),
            Action::Script(Script::Manage) => matches!(
                self.name.split_once('|'),
                Some(
                    ("script", "load" | "exists" | "show")
                        | ("function", "list" | "dump" | "stats")
                )
            ),
            Action::Local(Local::SlowLog) => self.name != "slowlog|reset",
            Action::Local(Local::OtherClients) => self.name == "client|list",
            Action::Local(
                Local::Auth
                | Local::Hello
                | Local::Reset
                | Local::Quit
                | Local::Select
                | Local::Info
                | Local::Role
                | Local::ConfigGet
                | Local::WhoAmI
                | Local::PubSub
                | Local::OwnClient
                | Local::Tracking,
            )
            | Action::Scan
            | Action::KeysMatching
            | Action::RandomKey
            | Action::DbSize
            | Action::Multi
            | Action::Exec
            | Action::Discard
            | Action::Watch
            | Action::Unwatch
            | Action::Wait
            | Action::Subscribe(_)
            | Action::Unsubscribe(_) => true,
            _ => false,
        }
    }
}
