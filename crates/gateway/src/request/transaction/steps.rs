//! What each queued command becomes on the wire, and how EXEC's reply is put together.

use std::time::Duration;

use cotenant_commands::{Action, Command, Keys, Local};
use cotenant_compression::LONGEST_REPLY;
use cotenant_resp::{Encode, Frame, Frames, RequestBuf};

use super::is_local;
use crate::backend::{Commands, Shaper};
use crate::client::ClientId;
use crate::policy::WithTtls;
use crate::request::{Scope, Stop, Translation, keep_going};
use crate::scripts::Pass;
use crate::worker::Worker;
use crate::worker::task::{sleep, with};

const SERVER_BYTES_PER_COMMAND: usize = 64;

/// Where one element of EXEC's reply comes from.
pub(super) enum Step {
    Server(Option<Shaper>),
    Ready(Vec<u8>),
    /// The server's reply is not for the client.
    Guard,
    /// Runs in the gateway, in its turn, once the server has committed.
    Local(Command, RequestBuf),
}

impl Worker {
    /// The commands to send after MULTI, EXEC included, and a step for each queued request.
    pub(super) fn plan(
        &mut self,
        id: ClientId,
        mut scope: Scope,
        queued: &[(Command, RequestBuf)],
        pass: Option<&Pass>,
        slot: Option<u16>,
    ) -> Result<(Commands, Vec<Step>), Stop> {
        let (mut wire, mut steps) = (Commands::default(), Vec::with_capacity(queued.len()));
        if let Some(slot) = slot {
            wire.add(&[&b"EXISTS"[..], &scope.tenant.namespace.ghost(slot)]);
            steps.push(Step::Guard);
        }
        let limit = self.request_limits(Some(&scope.tenant)).bytes;
        let first_database = scope.database;
        for (command, buffer) in queued {
            let (command, request) = (*command, buffer.request());
            self.observe(id, command, request);
            if command.action == Action::Local(Local::Select) {
                let database = scope.database_number(request.arg(1)).unwrap_or(scope.database);
                change_database(&mut scope, database, &mut wire, &mut steps);
            }
            let passes = scope.passes(command);
            if matches!(command.action, Action::FlushDb | Action::FlushAll) && !passes {
                let tenant = scope.tenant.shared.clone();
                self.shared.tell_workers(move |worker| worker.flush_trackers(&tenant));
            }
            let mut with_ttls = WithTtls::default();
            let translation = match command.action {
                action if is_local(action) && !passes => {
                    steps.push(Step::Local(command, request.to_buf()));
                    continue;
                }
                Action::Script(_) => {
                    self.translate_script(&scope, pass, command, request, &mut wire.bytes)
                }
                _ if let (Keys::Sort, Some(pass)) = (command.keys, pass) => {
                    self.queue_sort(&scope, pass, request, &mut wire.bytes)
                }
                _ => {
                    with_ttls = self.with_ttls(&scope, command, request);
                    scope.translate(command, with_ttls.request(request), &mut wire.bytes)
                }
            };
            wire = wire.then(&with_ttls.follow_ups);
            wire.count += u32::from(translation.is_ok());
            // The server holds it all, and would close the shared link at its own limit.
            if wire.bytes.len() + wire.count as usize * SERVER_BYTES_PER_COMMAND > limit {
                return Err(Stop::error(format!(
                    "EXECABORT Transaction discarded because of: it is larger than {limit} bytes (max_request)"
                )));
            }
            steps.push(match translation {
                Ok(Translation::Plain) => Step::Server(None),
                Ok(Translation::Shaped(shape)) => Step::Server(Some(shape)),
                Err(stop) => Step::Ready(stop.into_reply()),
            });
            steps.extend((0..with_ttls.follow_ups.count).map(|_| Step::Guard));
        }
        change_database(&mut scope, first_database, &mut wire, &mut steps);
        Ok((wire.and(&["EXEC"]), steps))
    }
}

/// On an exclusive pool the server has to follow.
fn change_database(scope: &mut Scope, to: u8, wire: &mut Commands, steps: &mut Vec<Step>) {
    let from = std::mem::replace(&mut scope.database, to);
    if scope.tenant.server_database(from) != scope.tenant.server_database(to) {
        wire.add(&["SELECT", &to.to_string()]);
        steps.push(Step::Guard);
    }
}

pub(super) async fn run_local_steps(id: ClientId, steps: Vec<Step>) -> Vec<Step> {
    let (mut done, mut bytes) = (Vec::with_capacity(steps.len()), 0);
    for step in steps {
        if let Some(Step::Ready(reply)) = done.last() {
            bytes += reply.len();
            // The sleep gives other clients a turn, since local steps need not wait for anything.
            if done.len() % 1024 == 0 {
                sleep(Duration::ZERO).await;
            }
            if keep_going(id, 2 * bytes).await.is_err() {
                break;
            }
        }
        done.push(match step {
            Step::Local(command, buffer) => {
                let answer =
                    with(move |worker| worker.answer_locally(id, command, buffer.request())).await;
                Step::Ready(match answer {
                    Ok(answer) => answer.reply().await,
                    Err(stop) => stop.into_reply(),
                })
            }
            other => other,
        });
    }
    done
}

/// EXEC's array, if the transaction ran.
pub(super) fn committed(replies: &[u8]) -> Option<Frame<'_>> {
    Frames::new(replies).last().filter(|exec| exec.kind() == b'*' && !exec.is_null())
}

/// The client's reply to EXEC, from the server's replies to the queued commands and to EXEC.
pub(super) fn assemble(replies: &[u8], steps: Vec<Step>, out: &mut Vec<u8>) {
    let Some(results) = committed(replies) else {
        // The client was told QUEUED, so this is its only chance to learn of an OOM or the like.
        return match Frames::new(replies).find_map(Frame::error) {
            Some(cause) if !cause.starts_with(b"EXECABORT") => {
                out.error([b"EXECABORT Transaction discarded because of: ", cause].concat());
            }
            _ => out.raw(Frames::new(replies).last().map_or(b"", Frame::raw)),
        };
    };
    if steps.iter().all(|step| matches!(step, Step::Server(None))) {
        return out.raw(results.raw());
    }
    out.array(steps.iter().filter(|step| !matches!(step, Step::Guard)).count());
    let mut results = results.items();
    let mut next =
        || results.next().map_or(&b"-ERR the server left out a reply\r\n"[..], Frame::raw);
    let longest = out.len() + replies.len() + LONGEST_REPLY;
    for step in steps {
        match step {
            Step::Server(Some(_)) if out.len() > longest => {
                next();
                out.error(
                    "ERR the command ran, but the replies take over 128 MiB once decompressed",
                );
            }
            Step::Server(None) => out.raw(next()),
            Step::Server(Some(shape)) => shape(next(), out),
            Step::Ready(reply) => out.raw(&reply),
            Step::Guard => _ = next(),
            Step::Local(..) => out.error("ERR the command did not run"),
        }
    }
}
