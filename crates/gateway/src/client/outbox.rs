//! A client's replies, kept in the order of its requests whatever order they are made in.

use std::collections::VecDeque;

use crate::buffer::Buffer;

/// A place in the order, for a reply that is not there yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ticket(u32);

impl Ticket {
    #[inline]
    pub fn is_after(self, other: Self) -> bool {
        self.0.wrapping_sub(other.0).cast_signed() > 0
    }
}

#[derive(Default)]
pub struct Outbox {
    /// Bytes that can be sent now.
    pub ready: Buffer,
    /// The first slot is never finished, and writes straight to `ready`.
    slots: VecDeque<Slot>,
    first_ticket: u32,
    bytes_in_slots: usize,
    /// While set, replies and new tickets are dropped, as CLIENT REPLY asks.
    pub muted: bool,
    abandoned: bool,
    /// Error replies that have not been counted for the tenant yet.
    pub errors: u32,
}

#[derive(Default)]
struct Slot {
    bytes: Vec<u8>,
    finished: bool,
    muted: bool,
}

impl Outbox {
    #[inline]
    pub fn len(&self) -> usize {
        self.ready.len() + self.bytes_in_slots + self.slots.len() * size_of::<Slot>()
    }

    #[inline]
    pub fn reserve(&mut self) -> Ticket {
        self.slots.push_back(Slot { muted: self.muted, ..Slot::default() });
        Ticket(self.first_ticket.wrapping_add(self.slots.len() as u32 - 1))
    }

    /// The newest ticket, unless everything is finished.
    #[inline]
    pub fn last_unfinished(&self) -> Option<Ticket> {
        let index = self.slots.iter().rposition(|slot| !slot.finished)?;
        Some(Ticket(self.first_ticket.wrapping_add(index as u32)))
    }

    /// Whether this ticket and all before it are finished.
    #[inline]
    pub fn is_past(&self, ticket: Ticket) -> bool {
        ticket.0.wrapping_sub(self.first_ticket) as usize >= self.slots.len()
    }

    /// Writes the one reply that has this ticket.
    #[inline]
    pub fn write(&mut self, ticket: Ticket, write: impl FnOnce(&mut Vec<u8>)) {
        let mut errors = 0;
        self.append(ticket, |out| errors = errors_in(out, write));
        self.errors += errors;
    }

    /// Adds any part of the replies that have this ticket.
    #[inline]
    pub fn relay(&mut self, ticket: Ticket, bytes: &[u8], errors: u32) {
        self.append(ticket, |out| out.extend_from_slice(bytes));
        self.errors += errors;
    }

    #[inline]
    fn append(&mut self, ticket: Ticket, write: impl FnOnce(&mut Vec<u8>)) {
        let index = ticket.0.wrapping_sub(self.first_ticket) as usize;
        let slot = &mut self.slots[index];
        if slot.muted || self.abandoned {
            write(&mut Vec::new());
        } else if index == 0 {
            write(&mut self.ready.bytes);
        } else {
            let before = slot.bytes.len();
            write(&mut slot.bytes);
            self.bytes_in_slots += slot.bytes.len() - before;
        }
    }

    /// Stands behind every request that has started.
    pub fn mark(&self) -> Ticket {
        Ticket(self.first_ticket.wrapping_add(self.slots.len() as u32))
    }

    /// Whether every request before the mark has been answered.
    pub fn has_passed(&self, mark: Ticket) -> bool {
        self.first_ticket.wrapping_sub(mark.0) as i32 >= 0
    }

    #[inline]
    pub fn finish(&mut self, ticket: Ticket) {
        self.slots[ticket.0.wrapping_sub(self.first_ticket) as usize].finished = true;
        while self.slots.pop_front_if(|slot| slot.finished).is_some() {
            self.first_ticket = self.first_ticket.wrapping_add(1);
            if let Some(next) = self.slots.front_mut().filter(|next| !next.bytes.is_empty()) {
                self.bytes_in_slots -= next.bytes.len();
                self.ready.bytes.extend(std::mem::take(&mut next.bytes));
            }
        }
    }

    /// Adds a whole reply, after those of all earlier requests.
    pub fn reply(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        if self.muted { write(&mut Vec::new()) } else { self.push(write) }
    }

    /// Like `reply`, for what the client gets without asking: it is never muted.
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        match self.slots.back() {
            _ if self.abandoned => return,
            None => return self.errors += errors_in(&mut self.ready.bytes, write),
            Some(last) if last.finished && !last.muted => {}
            Some(_) => self.slots.push_back(Slot { finished: true, ..Slot::default() }),
        }
        self.write(Ticket(self.first_ticket.wrapping_add(self.slots.len() as u32 - 1)), write);
    }

    /// Drops everything, now and from now on. Tickets stay valid.
    pub fn abandon(&mut self) {
        self.abandoned = true;
        self.ready = Buffer::default();
        self.slots.iter_mut().for_each(|slot| slot.bytes = Vec::new());
        self.bytes_in_slots = 0;
    }
}

/// Writes a reply, and returns 1 if it is an error.
#[inline(always)]
fn errors_in(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> u32 {
    let start = out.len();
    write(out);
    u32::from(out.get(start) == Some(&b'-'))
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn replies_leave_in_request_order_however_they_arrive() {
        for seed in 0..500 {
            let rng = &mut StdRng::seed_from_u64(seed);
            let mut outbox = Outbox { first_ticket: u32::MAX - 3, ..Outbox::default() };
            let (mut open, mut expected) = (Vec::new(), Vec::new());
            for reply in 0..30u8 {
                outbox.muted = rng.random_bool(0.2);
                expected.extend((!outbox.muted).then_some(reply));
                match rng.random_bool(0.5) {
                    true => open.push((outbox.reserve(), reply)),
                    false => outbox.reply(|out| out.push(reply)),
                }
                open.shuffle(rng);
                while let Some((ticket, reply)) =
                    open.pop_if(|_| reply == 29 || rng.random_bool(0.3))
                {
                    outbox.write(ticket, |out| out.push(reply));
                    outbox.finish(ticket);
                }
            }
            assert_eq!(outbox.ready.unread(), expected, "seed {seed}");
            assert_eq!(outbox.len(), expected.len(), "seed {seed}");
        }
    }
}
