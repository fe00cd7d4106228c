//! Counting requests as they start, and timing them until their replies are ready to send.
//!
//! A run of the fast path is timed as one. Nothing here reads the clock: a worker does, once a turn.

use std::collections::VecDeque;
use std::time::Instant;

use super::slowlog::Excerpt;
use crate::client::{ClientId, Ticket};
use crate::worker::Worker;

/// A client's unanswered runs, oldest first.
#[derive(Default)]
pub struct Timings(VecDeque<Timing>);

struct Timing {
    /// The last that the run took.
    ticket: Ticket,
    requests: u32,
    arrived_at: Instant,
    started_at: Instant,
    suspect: Excerpt,
    /// One that started with it has already been found slow.
    is_held_up: bool,
}

impl Worker {
    /// For requests that have just started. `suspect` begins with the likeliest to be slow.
    #[inline]
    pub fn meter_requests(&mut self, id: ClientId, requests: u32, bytes: usize, suspect: &[u8]) {
        let (may_block, client) = (self.is_starting_a_block(), &mut self.clients[id]);
        let Some(tenant) = &client.session.tenant else { return };
        if std::mem::take(&mut client.is_repeating) && requests == 1 {
            return;
        }
        tenant.counts.commands.add(requests.into());
        tenant.counts.in_bytes.add(bytes as u64);
        let timings = &mut client.timings.0;
        match client.outbox.last_unfinished() {
            // How long it blocks is the client's choice.
            _ if may_block => {}
            None => {
                tenant.counts.observe_latency(micros(client.read_at, self.now), requests.into())
            }
            Some(ticket) => match timings.back_mut().filter(|last| !ticket.is_after(last.ticket)) {
                // Answered already, but behind that run.
                Some(last) => last.requests += requests,
                None => timings.push_back(Timing {
                    ticket,
                    requests,
                    arrived_at: client.read_at,
                    started_at: self.now,
                    suspect: Excerpt::of(suspect),
                    is_held_up: false,
                }),
            },
        }
    }

    /// To be called whenever the client has been written to, even if with nothing.
    #[inline]
    pub fn meter_replies(&mut self, id: ClientId, sent_bytes: usize) {
        let client = &mut self.clients[id];
        let errors = std::mem::take(&mut client.outbox.errors);
        let timings = &mut client.timings.0;
        let Some(tenant) = &client.session.tenant else { return timings.clear() };
        tenant.counts.out_bytes.add(sent_bytes as u64);
        tenant.counts.errors.add(errors.into());

        let (mut slow, mut slow_start) = (Vec::new(), None);
        while let Some(done) = timings.front().filter(|run| client.outbox.is_past(run.ticket)) {
            tenant.counts.observe_latency(micros(done.arrived_at, self.now), done.requests.into());
            let taken_us = micros(done.started_at, self.now);
            if taken_us >= tenant.stats.slowlog.threshold_us() {
                slow.push((done.suspect, taken_us, done.is_held_up));
                slow_start = Some(done.started_at);
            }
            timings.pop_front();
        }
        if timings.is_empty() && timings.capacity() > 4 && client.input.is_empty() {
            timings.shrink_to(4);
        }
        if !slow.is_empty() {
            let behind = timings.iter_mut().take_while(|run| Some(run.started_at) == slow_start);
            behind.for_each(|run| run.is_held_up = true);
            self.log_slow(id, slow);
        }
    }
}

#[inline(always)]
fn micros(from: Instant, to: Instant) -> u64 {
    let span = to.saturating_duration_since(from);
    span.as_secs() * 1_000_000 + u64::from(span.subsec_micros())
}
