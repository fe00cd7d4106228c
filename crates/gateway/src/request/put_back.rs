//! Undoing a blocking pop whose client hung up before it got the reply.

use std::rc::Rc;

use cotenant_commands::Command;
use cotenant_resp::{Frame, Frames, Protocol, Request, RequestBuf};
use cotenant_tenancy::Prefix;
use cotenant_tenancy::slots::slot_of;

use super::Stop;
use crate::backend::{Commands, LinkId, call, call_database, call_slot, on_errand_in};
use crate::tenant::LocalTenant;
use crate::worker::task::with;

pub async fn put_back(
    tenant: Rc<LocalTenant>,
    physical_database: u8,
    command: Command,
    request: RequestBuf,
    reply: Vec<u8>,
) -> Result<Vec<u8>, Stop> {
    let (request, prefix) = (request.request(), tenant.namespace.database(physical_database));
    let Some(reply) = Frames::new(&reply).next().filter(|reply| reply.error().is_none()) else {
        return Ok(Vec::new());
    };
    let database = tenant.server_database(physical_database);
    let result =
        match (Move::of(command, request, prefix, reply), undo_pop(command, request, reply)) {
            (Some(moved), _) => {
                let (routes, slot) = (tenant.routes, slot_of(&moved.source));
                let node = with(move |worker| worker.routes[routes].node_of(slot)).await;
                on_errand_in(node, Protocol::Resp2, database, async |link| moved.undo(link).await)
                    .await
            }
            (_, Some(undo)) if database != 0 => {
                call_database(tenant.node(), database, Commands::one(&undo))
                    .await
                    .map_err(Stop::from)
            }
            (_, Some(undo)) => call_slot(tenant.routes, slot_of(undo[1]), Commands::one(&undo))
                .await
                .map_err(Stop::from),
            _ => return Ok(Vec::new()),
        };
    if !result.is_ok_and(|replies| Frames::new(&replies).all(|reply| reply.error().is_none())) {
        let (tenant, command) = (tenant.id.as_str(), command.name);
        tracing::error!(
            tenant,
            command,
            "could not put back what was popped for a client that hung up"
        );
    }
    Ok(Vec::new())
}

/// The command that restores what a pop took. The reply names the stored key.
fn undo_pop<'a>(command: Command, request: Request, reply: Frame<'a>) -> Option<Vec<&'a [u8]>> {
    let strings = |frame: Frame<'a>| frame.items().filter_map(Frame::string).collect::<Vec<_>>();
    let (key, popped) = (reply.item(0)?.string()?, reply.item(1)?);
    let (verb, mut rest): (&[u8], _) = match command.name {
        "blpop" => (b"LPUSH", vec![popped.string()?]),
        "brpop" => (b"RPUSH", vec![popped.string()?]),
        "blmpop" => {
            let keys = usize::try_from(cotenant_resp::parse_int(request.arg(2))?).ok()?;
            (push_at(request.is(3 + keys, "left")), strings(popped))
        }
        "bzpopmin" | "bzpopmax" => (b"ZADD", vec![popped.string()?, reply.item(2)?.string()?]),
        "bzmpop" => (b"ZADD", popped.items().flat_map(strings).collect()),
        _ => return None,
    };
    // A member that has been added again keeps its new score.
    rest.extend((verb == b"ZADD").then_some(&b"NX"[..]));
    // Reversed, elements regain their order and each score comes before its member.
    Some([verb, key].into_iter().chain(rest.into_iter().rev()).collect())
}

fn push_at(left: bool) -> &'static [u8] {
    if left { b"LPUSH" } else { b"RPUSH" }
}

/// An element that BLMOVE has left in the destination list of a client that is gone.
struct Move<'a> {
    source: Vec<u8>,
    destination: Vec<u8>,
    from_left: bool,
    to_left: bool,
    element: &'a [u8],
}

impl<'a> Move<'a> {
    fn of(command: Command, request: Request, prefix: &Prefix, reply: Frame<'a>) -> Option<Self> {
        let (from_left, to_left) = match command.name {
            "blmove" => (request.is(3, "left"), request.is(4, "left")),
            "brpoplpush" => (false, true),
            _ => return None,
        };
        let (source, destination) = (prefix.store(request.arg(1))?, prefix.store(request.arg(2))?);
        Some(Self { source, destination, from_left, to_left, element: reply.string()? })
    }

    async fn undo(&self, link: LinkId) -> Result<Vec<u8>, Stop> {
        let (destination, direction): (&[u8], &[u8]) =
            (&self.destination, if self.to_left { b"1" } else { b"-1" });
        for _ in 0..16 {
            let find =
                Commands::one(&[b"WATCH", destination]).and(&[b"LPOS", destination, self.element]);
            let found = call(link, find).await?;
            if Frames::new(&found).last().and_then(Frame::int).is_none() {
                // Someone else has taken it from there, so it is not lost.
                return Ok(found);
            }
            let move_back = Commands::one(&["MULTI"])
                .and(&[b"LREM", destination, direction, self.element])
                .and(&[push_at(self.from_left), &self.source, self.element])
                .and(&["EXEC"]);
            let replies = call(link, move_back).await?;
            if !replies.ends_with(b"*-1\r\n") {
                return Ok(replies);
            }
        }
        Err(Stop::error("ERR the destination keeps changing"))
    }
}
