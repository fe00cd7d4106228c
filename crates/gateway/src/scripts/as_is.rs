//! Scripts and functions on an exclusive pool, where they are the server's own.
//!
//! Texts that pass through are remembered. So the tenant's SHAs still work when it moves to another
//! pool, and on a shard that has not seen the script.

use cotenant_commands::{Action, Command, Script, rewrite};
use cotenant_resp::{Encode, Frame, Frames, Request, RequestBuf};
use cotenant_scripts::Sha;

use super::manage::is_plain_flush;
use crate::backend::{Commands, NodeId, call, call_node, on_errand};
use crate::client::ClientId;
use crate::request::{Answer, Scope, Stop, Translation, encoded};
use crate::worker::Worker;

impl Scope {
    /// Appends the command, for one server.
    pub fn script_as_is(
        &self,
        command: Command,
        request: Request,
        out: &mut Vec<u8>,
    ) -> Result<Translation, Stop> {
        self.note_script(command, request, !self.tenant.is_on_cluster);
        let cache = &self.tenant.scripts.cache;
        let sha = command.name.starts_with("evalsha").then(|| Sha::parse(request.arg(1))).flatten();
        let with_text = sha.and_then(|sha| cache.not_on_every_server(sha)).map(|script| {
            cache.remember(&script.source, true, !self.tenant.is_on_cluster);
            let verb: &[u8] = if command.name.ends_with("_ro") { b"EVAL_RO" } else { b"EVAL" };
            let start = [verb, &script.source].into_iter();
            RequestBuf::new(&Vec::from_iter(start.chain(request.args_from(2))))
        });
        let request = with_text.as_ref().map_or(request, RequestBuf::request);
        rewrite(request, command.keys, self.prefix(), out)?;
        Ok(Translation::Plain)
    }

    fn note_script(&self, command: Command, request: Request, reaches_every_server: bool) {
        let cache = &self.tenant.scripts.cache;
        match command.name {
            "eval" | "eval_ro" => cache.remember(request.arg(1), false, reaches_every_server),
            "script|load" => cache.remember(request.arg(2), true, reaches_every_server),
            "script|flush" if is_plain_flush(request) => cache.clear(),
            _ => {}
        }
    }
}

impl Worker {
    pub(super) fn run_as_is(
        &mut self,
        id: ClientId,
        scope: Scope,
        command: Command,
        request: Request,
    ) -> Result<(), Stop> {
        if command.action == Action::Script(Script::Run) {
            return self.forward_one(id, command, request);
        }
        self.require_idle(id)?;
        let nodes = match command.name {
            "function|list" | "function|dump" | "function|stats" => vec![scope.tenant.node()],
            _ => self.nodes_of(&scope.tenant),
        };
        let request = request.to_buf();
        let answer = Answer::later(async move {
            let (request, mut replies) = (request.request(), Vec::new());
            for node in nodes {
                replies.extend(ask(node, &scope, command, request).await?);
            }
            let replies: Vec<_> = Frames::new(&replies).collect();
            if replies.iter().all(|reply| reply.error().is_none()) {
                scope.note_script(command, request, true);
            }
            encoded(|out| merge(&scope, command, request, &replies, out))
        })?;
        self.give(id, answer);
        Ok(())
    }
}

/// A KILL cannot queue behind its script, and a library that loads can put extra frames on the wire.
async fn ask(
    node: NodeId,
    scope: &Scope,
    command: Command,
    request: Request<'_>,
) -> Result<Vec<u8>, Stop> {
    let wire = Commands { bytes: request.bytes().to_vec(), count: 1 };
    match command.name.starts_with("function|") || command.name == "script|kill" {
        true => on_errand(node, scope.protocol, async |link| Ok(call(link, wire).await?)).await,
        false => Ok(call_node(node, wire).await?),
    }
}

/// One reply from those of the shards.
fn merge(scope: &Scope, command: Command, request: Request, replies: &[Frame], out: &mut Vec<u8>) {
    let is_telling = |reply: &&Frame| match command.name {
        "script|kill" | "function|kill" => !reply.raw().starts_with(b"-NOTBUSY"),
        "script|show" => reply.error().is_none(),
        _ => reply.error().is_some(),
    };
    match replies.iter().find(is_telling) {
        None if command.name == "script|exists" => {
            let mut shards: Vec<_> = replies.iter().map(|reply| reply.items()).collect();
            out.array(request.len() - 2);
            for digits in request.args_from(2) {
                let have = shards.iter_mut().filter_map(|shard| shard.next()?.int()).sum::<i64>();
                let cache = &scope.tenant.scripts.cache;
                let can_be_sent = Sha::parse(digits).and_then(|sha| cache.not_on_every_server(sha));
                out.int((have == replies.len() as i64 || can_be_sent.is_some()).into());
            }
        }
        telling => telling.or(replies.first()).into_iter().for_each(|reply| out.raw(reply.raw())),
    }
}
