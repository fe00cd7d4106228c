//! The subcommands of SCRIPT, on the tenant's own cache.

use cotenant_commands::Command;
use cotenant_resp::{Encode, Request};
use cotenant_scripts::Sha;

use crate::backend::{Handler, LinkId, Shaper};
use crate::client::ClientId;
use crate::request::{Aim, Answer, Scope, Stop, Translation, encoded};
use crate::worker::Worker;

pub const NOT_BUSY: &str = "NOTBUSY No scripts in execution right now.";

/// Whether a FLUSH subcommand has at most one of its two options.
pub fn is_plain_flush(request: Request) -> bool {
    request.len() == 2 + usize::from(request.is(2, "sync") || request.is(2, "async"))
}

impl Worker {
    pub(super) fn manage_scripts(
        &mut self,
        id: ClientId,
        scope: &Scope,
        command: Command,
        request: Request,
    ) -> Result<(), Stop> {
        if command.name != "script|load" {
            // A script that the server fails to compile leaves the cache when its reply comes.
            self.require_idle(id)?;
            let reply = self.answer_from_cache(scope, command, request)?;
            self.give(id, Answer::Now(reply));
            return Ok(());
        }
        let (link, mut wire) = (self.link_for(id, Aim::default())?, Vec::new());
        self.bound_server_cache(link);
        let shape = self.load_script(scope, Some(link), request.arg(2), &mut wire)?;
        self.submit(id, (link, Aim::default()), &wire, 1, Handler::Shape(shape));
        Ok(())
    }

    pub(super) fn queue_management(
        &mut self,
        scope: &Scope,
        command: Command,
        request: Request,
        out: &mut Vec<u8>,
    ) -> Result<Translation, Stop> {
        if command.name == "script|load" {
            return self.load_script(scope, None, request.arg(2), out).map(Translation::Shaped);
        }
        let reply = self.answer_from_cache(scope, command, request)?;
        out.bulks(&["PING"]);
        Ok(Translation::shaped(move |_, out| out.extend(reply)))
    }

    /// The server compiles the script, so that a syntax error is in its own words. Any other gets
    /// it when it is first called there.
    fn load_script(
        &self,
        scope: &Scope,
        link: Option<LinkId>,
        source: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Shaper, Stop> {
        let tenant = scope.tenant.clone();
        let script = tenant.scripts.cache.by_text(source, true, &self.compiler(&tenant)?)?;
        out.bulks(&[b"SCRIPT", &b"LOAD"[..], script.for_load()]);
        let loaded =
            link.map(|link| self.nodes[self.links[link].node].server.scripts.loading(&script));
        Ok(Box::new(move |reply, out| {
            if reply.starts_with(b"$") {
                loaded.into_iter().for_each(|loaded| loaded());
                out.bulk(script.sha.as_bytes());
            } else {
                tenant.scripts.cache.remove(script.sha);
                out.raw(reply);
            }
        }))
    }

    fn answer_from_cache(
        &self,
        scope: &Scope,
        command: Command,
        request: Request,
    ) -> Result<Vec<u8>, Stop> {
        let cache = &scope.tenant.scripts.cache;
        let find = |digits| cache.peek(Sha::parse(digits)?);
        match command.name {
            "script|exists" => encoded(|out| {
                out.array(request.len() - 2);
                request.args_from(2).for_each(|sha| out.int(find(sha).is_some().into()));
            }),
            "script|show" => {
                let script = find(request.arg(2)).ok_or_else(|| self.no_script(scope))?;
                encoded(|out| out.bulk(&script.source))
            }
            "script|flush" if is_plain_flush(request) => {
                cache.clear();
                encoded(Encode::ok)
            }
            "script|flush" => Err(Stop::error("ERR SCRIPT FLUSH only support SYNC|ASYNC option")),
            // The budget ends a script before a server would take SCRIPT KILL for it.
            _ => Err(Stop::error(NOT_BUSY)),
        }
    }
}
