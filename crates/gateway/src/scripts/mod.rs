//! Scripts and functions.

use cotenant_commands::{Command, Refusal, Script};
use cotenant_resp::Request;

use crate::client::ClientId;
use crate::request::{Scope, Stop, Translation, refuse};
use crate::worker::Worker;

impl Worker {
    pub fn run_script(
        &mut self,
        id: ClientId,
        _: Script,
        command: Command,
        _: Request,
    ) -> Result<(), Stop> {
        Err(refuse(&*self.tenant(id)?, command, Refusal::Unreviewed))
    }

    /// Inside a transaction.
    pub fn translate_script(
        &mut self,
        scope: &Scope,
        _: Script,
        command: Command,
        _: Request,
        _: &mut Vec<u8>,
    ) -> Result<Translation, Stop> {
        Err(refuse(&scope.tenant, command, Refusal::Unreviewed))
    }
}
