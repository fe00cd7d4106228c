//! Trying a blocking pop on a shared link, inside a transaction, where it cannot block.
//!
//! A busy queue's consumers then cost what other clients do. Nothing needs putting back: a server
//! also gives an element that is already there to a client that has just left.

use cotenant_commands::{Action, Command, Flags};
use cotenant_resp::{Encode, Frames, Request};

use super::{Aim, Stop};
use crate::backend::{Commands, Failure, Handler, Shaper};
use crate::client::{Client, ClientId, Reason};
use crate::worker::Worker;

/// After a try that finds nothing, this many of the client's pops block without one.
const UNTRIED_POPS: u8 = 8;

impl Client {
    /// One that has closed its side gets what is there now, of any command but WAIT.
    pub(super) fn tries_first(&self, command: Command) -> bool {
        // An exclusive pool's user may have no right to MULTI.
        let is_likely = command.flags.has(Flags::WRITE)
            && self.session.tenant.as_ref().is_some_and(|it| !it.namespace.is_bare())
            && self.untried_pops == 0
            && self.redirected.is_none()
            && !self.outbox.muted;
        // EXEC would end the watch on a link of its own.
        command.action != Action::Wait && (self.hung_up || is_likely && self.own_link.is_none())
    }
}

impl Worker {
    /// `commands` begin with the request's stored form. If that finds nothing, the request starts
    /// again; or the client's input ends here, as on a server, if it has closed its side.
    pub(super) fn try_without_blocking(
        &mut self,
        id: ClientId,
        (request, aim): (Request, Aim),
        commands: Commands,
        strip: Shaper,
    ) -> Result<(), Stop> {
        let link = self.link_for(id, aim)?;
        let client = &mut self.clients[id];
        let (ticket, is_last_try) = (client.outbox.reserve(), client.hung_up);
        client.in_task = true;
        let request = request.to_buf();
        let finish = move |worker: &mut Worker, replies: Result<&[u8], Failure>| {
            worker.clients[id].in_task = false;
            let replies = match replies {
                Ok(replies) => replies,
                Err(failure) => {
                    return worker
                        .finish_reply(id, ticket, 0, |out| out.error(failure.to_string()));
                }
            };
            let popped = Frames::new(replies).last().and_then(|exec| exec.item(0));
            let refusal = || Frames::new(replies).find(|it| is_last_try && it.error().is_some());
            if let Some(reply) = popped.filter(|it| !it.is_null()).or_else(refusal) {
                return worker
                    .finish_reply(id, ticket, replies.len(), |out| strip(reply.raw(), out));
            }
            worker.finish_reply(id, ticket, 0, |_| {});
            if popped.is_some() && worker.has_hung_up(id) {
                worker.end_after_replies(id, Reason::HungUp);
            } else if let Some(client) = worker.clients.get_mut(id)
                && !client.is_closed()
            {
                client.untried_pops = UNTRIED_POPS;
                client.rewind(request.request());
            }
        };
        let wire = commands.and(&["EXEC"]);
        self.send_multi(link);
        self.submit(id, (link, aim), &wire.bytes, wire.count, Handler::Then(Box::new(finish)));
        Ok(())
    }
}
