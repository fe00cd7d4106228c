//! Commands that cannot go to Valkey 9 as they are. See `Flags::FLAWED`.

use std::sync::LazyLock;

use cotenant_commands::{Command, Flags, Table};
use cotenant_resp::RequestBuf;
use cotenant_scripts::{Guard, MEND};
use cotenant_tenancy::slots::slot_of;

use crate::{Batch, Error, Result};

/// For a bucket, in place of command.lua.
pub(crate) static MENDED_COMMAND: LazyLock<String> = LazyLock::new(|| {
    let (door, command) = (include_str!("../lua/door.lua"), include_str!("../lua/command.lua"));
    ["local function mend(...)\n", MEND, "end\n", door, include_str!("../lua/mend.lua"), command]
        .concat()
});

pub(crate) fn flawed(name: &str) -> Option<&'static Command> {
    static KNOWN: LazyLock<Table> = LazyLock::new(Table::known);
    KNOWN.get(name).filter(|command| command.flags.has(Flags::FLAWED))
}

impl Batch {
    /// For an ordinary key, which is the second of the words.
    pub(crate) fn add_mended(&mut self, command: &Command, words: &[&[u8]]) -> Result<()> {
        let (stored, out) = (RequestBuf::new(words), &mut self.commands.bytes);
        (Guard::Flaws.wrap(command, stored.request(), self.protocol, out))
            .map_err(|refusal| Error::Reply(String::from_utf8_lossy(&refusal.0).into()))?;
        self.slots.push(slot_of(words[1]));
        (self.commands.count, self.scripts) = (self.commands.count + 1, self.scripts + 1);
        Ok(())
    }
}
