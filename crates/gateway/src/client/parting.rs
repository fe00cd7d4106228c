//! When a drain lets go of a connection.
//!
//! A request that meets a close on its way is lost, and no server can rule that out. So a
//! connection that cannot be passed on is served until it pauses, and only the last call closes one
//! that has not. A request that has been read is answered either way.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Client, ClientId, Reason, Wait};
use crate::stream::Stream;
use crate::worker::Worker;

/// A stop is in a hurry: its ports are closed, and nobody else may be serving them.
const PAUSE_IN_A_STOP: Duration = Duration::from_millis(100);
const PAUSE_IN_AN_UPGRADE: Duration = Duration::from_secs(1);
/// For a client to read its last replies, which closing a socket with unread input would discard.
const LINGER: Duration = Duration::from_secs(1);

impl Worker {
    #[inline]
    pub(super) fn is_draining(&self) -> bool {
        self.shared.draining.load(Relaxed)
    }

    /// Whether the last call has no more to read from the client.
    #[inline]
    pub(super) fn is_drained(&self, client: &Client) -> bool {
        self.drain_deadline.is_some() && client.is_at_rest()
    }

    /// To be called over and over, from the start of a drain until its last call.
    pub fn wind_down(&mut self) {
        for id in Vec::from_iter(self.clients.keys()) {
            self.end_block_to_pass_on(id);
            self.wake(id);
        }
    }

    /// For a client in a drain whose replies have all been sent.
    pub(super) fn part_if_due(&mut self, id: ClientId) {
        let client = &self.clients[id];
        if self.is_to_be_passed(client) {
            self.pass_on(id);
        } else if client.wait != Wait::Input || !client.is_at_rest() {
        } else if self.drain_deadline.is_some() {
            self.close_behind_replies(id);
        } else if self.has_paused(client) {
            self.close(id, Reason::Drained);
        }
    }

    fn has_paused(&self, client: &Client) -> bool {
        let is_upgrade = self.shared.heir.lock().is_some();
        let pause = if is_upgrade { PAUSE_IN_AN_UPGRADE } else { PAUSE_IN_A_STOP };
        self.now - client.active_at >= pause && !client.readable && !has_input(client)
    }

    fn close_behind_replies(&mut self, id: ClientId) {
        let client = &mut self.clients[id];
        if client.hung_up || !has_input(client) {
            return self.close(id, Reason::Drained);
        }
        if !std::mem::replace(&mut client.is_lingering, true) {
            client.stream.iter_mut().for_each(Stream::shut_down_writes);
            self.stop_listening(id);
            self.after(LINGER, move |worker| {
                if worker.clients.contains_key(id) {
                    worker.close(id, Reason::Drained);
                }
            });
        }
    }
}

fn has_input(client: &Client) -> bool {
    client.stream.as_ref().is_some_and(|it| it.socket.peek(&mut [0]).is_ok_and(|bytes| bytes > 0))
}
