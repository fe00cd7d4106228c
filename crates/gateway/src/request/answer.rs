//! How a request ends when it is not simply sent on: with an error, a wait or a reply of ours.

use cotenant_commands::{Command, Refusal};
use cotenant_pools::{Chase, Redirect};
use cotenant_resp::{Encode, Frame, Frames};

use crate::backend::Failure;
use crate::client::{ClientId, Ticket, Wait};
use crate::tenant::LocalTenant;
use crate::worker::Worker;
use crate::worker::task::{Boxed, with};

pub const SYNTAX_ERROR: &str = "ERR syntax error";
pub const NOT_AN_INTEGER: &str = "ERR value is not an integer or out of range";

/// Why a request did not start.
pub enum Stop {
    /// It stays in the input, and is tried again.
    Wait(Wait),
    /// This error is its reply.
    Error(Vec<u8>),
}

impl Stop {
    pub fn error(text: impl Into<Vec<u8>>) -> Self {
        Self::Error(text.into())
    }

    /// For a request that is past waiting, in a task or a transaction.
    pub fn into_reply(self) -> Vec<u8> {
        let mut reply = Vec::new();
        match self {
            Self::Error(text) => reply.error(text),
            Self::Wait(_) => reply.error(Failure::NotSent.to_string()),
        }
        reply
    }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::error(failure.to_string())
    }
}

/// The reply to a request that is not simply sent on.
pub enum Answer {
    Now(Vec<u8>),
    /// The client's later requests wait for it.
    Later(Boxed<Result<Vec<u8>, Stop>>),
}

impl Answer {
    pub fn now(write: impl FnOnce(&mut Vec<u8>)) -> Result<Self, Stop> {
        encoded(write).map(Self::Now)
    }

    pub fn ok() -> Result<Self, Stop> {
        Self::now(Encode::ok)
    }

    pub fn later(
        task: impl Future<Output = Result<Vec<u8>, Stop>> + 'static,
    ) -> Result<Self, Stop> {
        Ok(Self::Later(Box::pin(task)))
    }

    pub async fn reply(self) -> Vec<u8> {
        match self {
            Self::Now(reply) => reply,
            Self::Later(task) => task.await.unwrap_or_else(Stop::into_reply),
        }
    }
}

/// The first reply, with an error as `Err`.
pub fn single(replies: &[u8]) -> Result<Frame<'_>, Stop> {
    let reply = Frames::new(replies).next().ok_or(Failure::MayHaveRun)?;
    match reply.error() {
        Some(_) if Redirect::starts(reply.raw()) => {
            Err(Stop::error(Chase::GIVEN_UP[1..].trim_ascii_end()))
        }
        Some(error) => Err(Stop::error(error)),
        None => Ok(reply),
    }
}

/// A task's successful reply.
pub fn encoded(write: impl FnOnce(&mut Vec<u8>)) -> Result<Vec<u8>, Stop> {
    let mut reply = Vec::new();
    write(&mut reply);
    Ok(reply)
}

impl Worker {
    pub fn give(&mut self, id: ClientId, answer: Answer) {
        let client = &mut self.clients[id];
        if let Answer::Now(reply) = answer {
            client.session.tenant.iter().for_each(|its| its.fair.take(0, reply.len() as i64));
            return client.outbox.reply(|out| append(reply, out));
        }
        let ticket = client.outbox.reserve();
        self.answer_in_task(id, ticket, answer.reply());
    }

    /// The client's later requests wait for the reply.
    pub fn answer_in_task(
        &mut self,
        id: ClientId,
        ticket: Ticket,
        reply: impl Future<Output = Vec<u8>> + 'static,
    ) {
        self.clients[id].in_task = true;
        self.spawn(async move {
            let reply = reply.await;
            with(move |worker| {
                let client = &mut worker.clients[id];
                client.session.tenant.iter().for_each(|its| its.fair.take(0, reply.len() as i64));
                client.outbox.write(ticket, |out| append(reply, out));
                client.outbox.finish(ticket);
                (client.in_task, client.held_elsewhere) = (false, 0);
                worker.wake(id);
                worker.flush_later(id);
            })
            .await;
        });
    }
}

/// Copying a large reply would keep the worker from its other clients.
fn append(reply: Vec<u8>, out: &mut Vec<u8>) {
    if out.is_empty() && reply.len() > out.capacity() { *out = reply } else { out.raw(&reply) }
}

pub fn refuse(tenant: &LocalTenant, command: Command, refusal: Refusal) -> Stop {
    let (user, name) = (&tenant.id, command.name);
    Stop::error(match refusal {
        Refusal::Administration => {
            format!("NOPERM User {user} has no permissions to run the '{name}' command")
        }
        Refusal::Cluster => "ERR This instance has cluster support disabled".into(),
        Refusal::Unreviewed => format!(
            "NOPERM User {user} has no permissions to run the '{name}' command: \
             the gateway cannot confine it to one tenant"
        ),
    })
}
