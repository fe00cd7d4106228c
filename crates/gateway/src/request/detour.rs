//! Requests that a cluster has redirected, repeated in the order in which their client sent them.
//!
//! From the first redirect on, the client starts nothing new, and its replies are held back. When
//! all are in, a task takes the redirected requests one at a time. One that a later request has
//! overtaken on the same key, as when a move is called off, gets TRYAGAIN and is not repeated.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use cotenant_commands::{Action, Flags, Table};
use cotenant_pools::{Chase, Redirect};
use cotenant_resp::{Encode, Frames, Protocol, RequestLimits, RequestParser};
use cotenant_tenancy::slots::slot_of;

use super::Stop;
use crate::backend::{NodeId, Pending, chase};
use crate::client::{ClientId, Ticket};
use crate::tenant::LocalTenant;
use crate::worker::Worker;
use crate::worker::task::{sleep, with};

/// Starts a script or a transaction afresh. Its reply is to have the ticket.
pub type Again = Rc<dyn Fn(&mut Worker, Ticket) -> Result<(), Stop>>;

#[derive(Default)]
pub struct Detours {
    queue: Vec<Detour>,
    pub bytes: usize,
}

pub enum Detour {
    Plain(Held),
    /// A guarded request that was refused.
    Refused {
        slot: Option<u16>,
        ticket: Ticket,
        again: Again,
    },
    /// A guarded request that has run, and been answered.
    Ran {
        slot: Option<u16>,
    },
}

/// An entry of a link's queue whose replies, redirects or not, have not been handed over.
pub struct Held {
    pub pending: Pending,
    pub node: NodeId,
    pub protocol: Protocol,
    /// In their stored form. The replies are those of the last of them.
    pub requests: Vec<u8>,
    pub replies: Vec<u8>,
}

impl Held {
    fn exchanges(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let answered = Frames::new(&self.requests).count() - Frames::new(&self.replies).count();
        let pairs = Frames::new(&self.requests).skip(answered).zip(Frames::new(&self.replies));
        pairs.map(|(request, reply)| (request.raw(), reply.raw()))
    }
}

impl Worker {
    pub fn detour(&mut self, id: ClientId, detour: Detour) {
        if self.clients[id].detours.is_none() {
            let Ok(tenant) = self.tenant(id) else { return };
            self.spawn(repair(id, tenant, self.now + self.directory.limits.backend_timeout));
        }
        let detours = self.clients[id].detours.get_or_insert_default();
        if let Detour::Plain(held) = &detour {
            detours.bytes += held.requests.len() + held.replies.len();
        }
        detours.queue.push(detour);
    }

    /// To be called with the replies to a guarded request. Unless it returns true, they are final.
    pub fn repeat_if_refused(
        &mut self,
        id: ClientId,
        (slot, ticket): (Option<u16>, Ticket),
        replies: &[u8],
        again: Option<Again>,
    ) -> bool {
        let Some(again) = again else { return false };
        let is_refused = Frames::new(replies).any(|reply| Redirect::starts(reply.raw()));
        if is_refused {
            self.detour(id, Detour::Refused { slot, ticket, again });
        } else if self.clients[id].detours.is_some() {
            self.detour(id, Detour::Ran { slot });
        }
        is_refused
    }
}

/// Waits until the client has nothing in flight.
async fn take_queue(id: ClientId) -> Vec<Detour> {
    loop {
        let taken = with(move |worker| {
            let client = &mut worker.clients[id];
            let detours = client.detours.as_mut().filter(|_| client.flight.runs == 0)?;
            Some(std::mem::take(&mut detours.queue))
        });
        match taken.await {
            Some(queue) => return queue,
            None => sleep(Duration::from_micros(200)).await,
        }
    }
}

async fn repair(id: ClientId, tenant: Rc<LocalTenant>, deadline: Instant) {
    let (queue, home) = (take_queue(id).await, tenant.node());
    let table = with(move |worker| worker.nodes[home].table.clone()).await;
    let mut verdicts = judge(&steps(&queue, &table)).into_iter();
    for detour in queue {
        match detour {
            Detour::Plain(held) => {
                let mut replies = Vec::new();
                for ((request, reply), verdict) in held.exchanges().zip(&mut verdicts) {
                    let reply = match verdict {
                        Verdict::Stands => Ok(reply.to_vec()),
                        Verdict::Overtaken => Ok(Chase::GIVEN_UP.to_vec()),
                        Verdict::Repeat => {
                            let first = if Redirect::refuses(request, reply) {
                                reply
                            } else {
                                Chase::GIVEN_UP
                            };
                            chase(
                                Some((&tenant, deadline)),
                                held.node,
                                held.protocol,
                                request,
                                first.into(),
                            )
                            .await
                        }
                    };
                    replies
                        .extend(reply.unwrap_or_else(|failure| Stop::from(failure).into_reply()));
                }
                with(move |worker| worker.complete_held(held.pending, &replies)).await;
            }
            Detour::Refused { ticket, again, .. } => {
                let reply = match verdicts.next() {
                    Some(Verdict::Repeat) => repeat(id, &tenant, ticket, again, deadline).await,
                    _ => Some(Chase::GIVEN_UP.to_vec()),
                };
                if let Some(reply) = reply {
                    with(move |worker| worker.finish_reply(id, ticket, 0, |out| out.raw(&reply)))
                        .await;
                }
            }
            Detour::Ran { .. } => drop(verdicts.next()),
        }
    }
    with(move |worker| {
        worker.clients[id].detours = None;
        worker.wake(id);
        worker.flush_later(id);
    })
    .await;
}

/// Returns the reply, unless the request has run and written its own.
async fn repeat(
    id: ClientId,
    tenant: &Rc<LocalTenant>,
    ticket: Ticket,
    again: Again,
    deadline: Instant,
) -> Option<Vec<u8>> {
    let mut pause = Duration::from_millis(1);
    loop {
        let (again, tenant) = (again.clone(), tenant.clone());
        let (started, now) = with(move |worker| {
            let started = match () {
                () if !worker.is_current(&tenant) => Err(crate::backend::Failure::NotSent.into()),
                () if tenant.is_held() => Err(Stop::Wait(crate::client::Wait::Parked)),
                () => again(worker, ticket),
            };
            worker.routes[tenant.routes].pool.servers.doubt_layout();
            (started, worker.now)
        })
        .await;
        match started {
            Ok(()) if !matches!(take_queue(id).await[..], [Detour::Refused { .. }]) => return None,
            Err(error @ Stop::Error(_)) => return Some(error.into_reply()),
            _ if now >= deadline => return Some(Chase::GIVEN_UP.to_vec()),
            _ => sleep(pause).await,
        }
        pause = (pause * 2).min(Chase::LONGEST_PAUSE);
    }
}

/// One request, for judging.
#[derive(Default)]
struct Step {
    keys: Vec<Vec<u8>>,
    slot: Option<u16>,
    is_guarded: bool,
    is_write: bool,
    has_run: bool,
    /// It got an error, and changed nothing. A node gives some errors before it would redirect.
    has_failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Stands,
    Repeat,
    Overtaken,
}

fn steps(queue: &[Detour], table: &Table) -> Vec<Step> {
    let (mut steps, mut parser) = (Vec::new(), RequestParser::default());
    let guarded =
        |slot, has_run| Step { slot, has_run, is_guarded: true, is_write: true, ..Step::default() };
    for detour in queue {
        match detour {
            Detour::Refused { slot, .. } => steps.push(guarded(*slot, false)),
            Detour::Ran { slot } => steps.push(guarded(*slot, true)),
            Detour::Plain(held) => steps.extend(held.exchanges().map(|(request, reply)| {
                let mut step =
                    Step { has_run: !Redirect::refuses(request, reply), ..Step::default() };
                let limits = RequestLimits { bytes: request.len(), arguments: request.len() };
                if let Ok(Some((request, _))) = parser.parse(request, limits)
                    && let Ok(command) = table.resolve(request)
                {
                    command.keys.for_each(request, |at| step.keys.push(request.arg(at).to_vec()));
                    step.is_write = !command.flags.has(Flags::READONLY);
                    let can_fail_midway = matches!(command.action, Action::Script(_));
                    step.has_failed = step.has_run && reply.starts_with(b"-") && !can_fail_midway;
                }
                Step { slot: step.keys.first().map(|key| slot_of(key)), ..step }
            })),
        }
    }
    steps
}

fn judge(steps: &[Step]) -> Vec<Verdict> {
    // Backwards, so that these hold what has run later: each key with whether it was written.
    let (mut keys, mut slots) =
        (HashMap::<&[u8], bool>::new(), HashMap::<Option<u16>, bool>::new());
    let mut verdicts = vec![Verdict::Stands; steps.len()];
    for (step, verdict) in steps.iter().zip(&mut verdicts).rev() {
        if step.has_failed {
            continue;
        }
        if step.has_run {
            step.keys.iter().for_each(|key| *keys.entry(key).or_default() |= step.is_write);
            *slots.entry(step.slot).or_default() |= step.is_guarded;
            continue;
        }
        let by_guarded = slots.get(&step.slot).is_some_and(|guarded| *guarded || step.is_guarded);
        let mut later = step.keys.iter().filter_map(|key| keys.get(&key[..]));
        let is_overtaken = by_guarded || later.any(|written| *written || step.is_write);
        *verdict = if is_overtaken { Verdict::Overtaken } else { Verdict::Repeat };
    }
    // What has overtaken a request and changed nothing must still see what comes after that one.
    let mut repeated = HashSet::new();
    for (step, verdict) in steps.iter().zip(&mut verdicts) {
        if *verdict == Verdict::Stands && step.keys.iter().any(|key| repeated.contains(key)) {
            *verdict = Verdict::Repeat;
        }
        repeated.extend(step.keys.iter().filter(|_| *verdict == Verdict::Repeat && !step.has_run));
    }
    verdicts
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Overtaken, Repeat, Stands};
    use super::*;

    /// A request is its keys, in capitals for a write, and then `?` if redirected or `!` if failed.
    fn verdicts(requests: &str) -> Vec<Verdict> {
        let step = |text: &str| Step {
            keys: text.bytes().filter(u8::is_ascii_alphabetic).map(|key| vec![key | 32]).collect(),
            slot: Some(0),
            is_guarded: text.starts_with('*'),
            is_write: !text.starts_with(char::is_lowercase),
            has_run: !text.ends_with('?'),
            has_failed: text.ends_with('!'),
        };
        judge(&requests.split(' ').map(step).collect::<Vec<_>>())
    }

    #[test]
    fn nothing_is_repeated_behind_a_later_request_on_its_key() {
        assert_eq!(verdicts("A? B a?"), [Repeat, Stands, Repeat]);
        assert_eq!(verdicts("A? a"), [Overtaken, Stands]);
        assert_eq!(verdicts("ab? B"), [Overtaken, Stands]);
        assert_eq!(verdicts("ab? b c"), [Repeat, Repeat, Stands]);
        assert_eq!(verdicts("A? A! B!"), [Repeat, Repeat, Stands]);
        assert_eq!(verdicts("A? *? *?"), [Repeat, Repeat, Repeat]);
        assert_eq!(verdicts("A? *? *"), [Overtaken, Overtaken, Stands]);
    }
}
