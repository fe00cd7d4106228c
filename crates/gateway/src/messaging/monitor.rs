//! MONITOR: the commands that a tenant's clients send to this gateway.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{SystemTime, UNIX_EPOCH};

use cotenant_commands::{Action, Command, Flags, Local};
use cotenant_resp::Request;

use crate::client::ClientId;
use crate::request::{Answer, Stop};
use crate::worker::Worker;

/// Of a command's arguments; the rest of a line is cut.
const MAX_SHOWN_BYTES: usize = 64 << 10;

impl Worker {
    pub fn monitor(&mut self, id: ClientId) -> Result<Answer, Stop> {
        let tenant = self.tenant(id)?;
        if !std::mem::replace(&mut self.clients[id].session.is_monitor, true) {
            tenant.monitors.fetch_add(1, Relaxed);
            self.messaging.monitors.push(id);
        }
        Answer::ok()
    }

    pub(super) fn stop_monitoring(&mut self, id: ClientId) {
        let session = &mut self.clients[id].session;
        if let (true, Some(tenant)) = (std::mem::take(&mut session.is_monitor), &session.tenant) {
            tenant.monitors.fetch_sub(1, Relaxed);
            self.messaging.monitors.retain(|monitor| *monitor != id);
        }
    }

    pub(super) fn show_to_monitors(&mut self, id: ClientId, command: Command, request: Request) {
        let client = &self.clients[id];
        let Some(tenant) = client.session.tenant.as_ref().filter(|t| t.monitors.load(Relaxed) > 0)
        else {
            return;
        };
        if command.flags.has(Flags::ADMIN) {
            return;
        }
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let mut line = format!(
            "+{}.{:06} [{} {}]",
            now.as_secs(),
            now.subsec_micros(),
            client.session.database,
            client.peer
        );
        let first_secret = match command.action {
            Action::Local(Local::Auth) => 1,
            Action::Local(Local::Hello) => 2,
            _ => usize::MAX,
        };
        for (index, arg) in request.args_from(0).enumerate() {
            let Some(room) = MAX_SHOWN_BYTES.checked_sub(line.len()) else { break };
            quote(
                if index < first_secret { &arg[..arg.len().min(room)] } else { b"(redacted)" },
                &mut line,
            );
        }
        let (tenant, line) = (tenant.id.clone(), Arc::<str>::from(line + "\r\n"));
        self.shared.tell_workers(move |worker| {
            for monitor in worker.messaging.monitors.clone() {
                if worker.tenant(monitor).is_ok_and(|its| its.id == tenant) {
                    worker.push_to(monitor, line.as_bytes());
                }
            }
        });
    }
}

fn quote(arg: &[u8], line: &mut String) {
    line.push_str(" \"");
    for byte in arg {
        _ = match byte {
            b'\'' => line.write_char('\''),
            7 => line.write_str("\\a"),
            8 => line.write_str("\\b"),
            _ => write!(line, "{}", byte.escape_ascii()),
        };
    }
    line.push('"');
}
