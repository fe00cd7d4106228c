//! Commands whose keys are in several slots, sent as one command for each key.

use std::cell::RefCell;
use std::rc::Rc;

use cotenant_commands::{Command, Flags, ForeignName};
use cotenant_compression::Shown;
use cotenant_resp::{Encode, Frame, Frames, Protocol, Request};

use super::{Aim, Reach, Run, Stop};
use crate::backend::{Failure, Handler, LinkId};
use crate::client::{ClientId, Ticket};
use crate::worker::Worker;

#[derive(Clone, Copy, PartialEq)]
enum Merge {
    Values,
    Sum,
    Ok,
}

/// The replies of the shards, as they come in.
struct Gather {
    merge: Merge,
    protocol: Protocol,
    /// Set if some of the values may be compressed.
    shown: Option<Shown>,
    ticket: Ticket,
    /// The part that has each key's reply.
    order: Vec<u16>,
    parts: Vec<Result<Vec<u8>, Failure>>,
    missing: usize,
}

impl Worker {
    /// `None` for a command that would mean something else in parts.
    pub(super) fn fan_out_keys(
        &mut self,
        id: ClientId,
        command: Command,
        request: Request,
    ) -> Option<Result<(), Stop>> {
        let (verb, merge) = match command.name {
            "mget" => ("GET", Merge::Values),
            "mset" if request.len().is_multiple_of(2) => {
                return Some(Err(Stop::error("ERR wrong number of arguments for 'mset' command")));
            }
            "mset" => ("SET", Merge::Ok),
            "del" | "unlink" => ("UNLINK", Merge::Sum),
            "exists" | "touch" => (command.name, Merge::Sum),
            _ => return None,
        };
        Some(self.scatter(id, verb, merge, command.flags.has(Flags::WRITE), request))
    }

    fn scatter(
        &mut self,
        id: ClientId,
        verb: &str,
        merge: Merge,
        is_write: bool,
        request: Request,
    ) -> Result<(), Stop> {
        let scope = self.scope(id)?;
        let (prefix, step) = (scope.prefix(), if merge == Merge::Ok { 2 } else { 1 });
        let reach = if is_write { Reach::Write } else { Reach::Read };
        let keys = request.args_from(1).step_by(step);

        // Nothing is sent unless all of it can be.
        let layout = self.routes[scope.tenant.routes].layout.clone().ok_or(Failure::NotSent)?;
        let (mut part_of_shard, mut runs) = (vec![None; layout.shards.len()], Vec::new());
        let mut order = Vec::with_capacity(keys.len());
        for key in keys.clone() {
            key.strip_prefix(prefix.visible()).ok_or(ForeignName)?;
            let slot = scope.tenant.slot_of(key);
            let part = &mut part_of_shard[layout.owner(slot)];
            if part.is_none() {
                let aim = Aim { slot: Some(slot), reach };
                let link: LinkId = self.link_for(id, aim)?;
                *part = Some(runs.len() as u16);
                runs.push(Run { link, aim, start: 0, replies: 0, reply_weight: 0 });
            }
            order.extend(*part);
        }

        let policy = scope.tenant.policy.borrow().clone();
        runs.iter_mut().for_each(|run| run.start = self.links[run.link].out.bytes.len());
        for (index, (key, part)) in keys.zip(&order).enumerate() {
            let run = &mut runs[usize::from(*part)];
            let out = &mut self.links[run.link].out.bytes;
            let ttl = (merge == Merge::Ok)
                .then(|| policy.rules.default_ttl_ms(key, rand::random))
                .flatten();
            out.array(1 + step + 2 * usize::from(ttl.is_some()));
            out.bulk(verb);
            out.joined(prefix.stored(), &key[prefix.visible().len()..]);
            if merge == Merge::Ok {
                out.bulk(scope.tenant.packed(key, request.arg(2 + 2 * index)));
            }
            if let Some(ttl) = ttl {
                out.bulk("PX");
                out.bulk(ttl.to_string());
            }
            run.replies += 1;
        }

        let client = &mut self.clients[id];
        let reply_weight = client.flight.expected_reply(is_write) / runs.len();
        let gather = Rc::new(RefCell::new(Gather {
            merge,
            protocol: scope.protocol,
            shown: (merge == Merge::Values).then(|| scope.tenant.shown_of_many(request)).flatten(),
            ticket: client.outbox.reserve(),
            order,
            parts: vec![Err(Failure::NotSent); runs.len()],
            missing: runs.len(),
        }));
        for (part, run) in runs.into_iter().enumerate() {
            let gather = gather.clone();
            let arrive = move |worker: &mut Worker, replies: Result<&[u8], Failure>| {
                let gather = &mut *gather.borrow_mut();
                gather.parts[part] = replies.map(<[u8]>::to_vec);
                gather.missing -= 1;
                if gather.missing == 0 {
                    let bytes = gather.parts.iter().flatten().map(Vec::len).sum();
                    worker.finish_reply(id, gather.ticket, bytes, |out| gather.write(out));
                }
            };
            self.launch(id, Run { reply_weight, ..run }, Handler::Then(Box::new(arrive)), true);
            if merge == Merge::Values {
                self.expect_lookups(run.link, cotenant_resp::Lookups::ALL);
            }
        }
        Ok(())
    }
}

impl Gather {
    fn write(&self, out: &mut Vec<u8>) {
        if let Some(Err(failure)) = self.parts.iter().find(|part| part.is_err()) {
            // Other parts of a write may have run.
            let failure = if self.merge == Merge::Values { *failure } else { Failure::MayHaveRun };
            return out.error(failure.to_string());
        }
        let mut parts: Vec<_> = self.parts.iter().flatten().map(|part| Frames::new(part)).collect();
        let replies = self.order.iter().filter_map(|part| parts[usize::from(*part)].next());
        let (start, mut sum) = (out.len(), 0);
        if self.merge == Merge::Values {
            out.array(self.order.len());
        }
        for reply in replies {
            match (self.merge, Frame::error(reply)) {
                // MGET, unlike GET, takes a key of another type for a missing one.
                (Merge::Values, Some(error)) if error.starts_with(b"WRONGTYPE") => {
                    out.null(self.protocol)
                }
                (_, Some(_)) => {
                    out.truncate(start);
                    return out.raw(reply.raw());
                }
                (Merge::Values, None) => out.raw(reply.raw()),
                _ => sum += reply.int().unwrap_or(0),
            }
        }
        match self.merge {
            Merge::Values => self.shown.iter().for_each(|it| it.write(&out.split_off(start), out)),
            Merge::Sum => out.int(sum),
            Merge::Ok => out.ok(),
        }
    }
}
