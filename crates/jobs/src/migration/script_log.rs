//! What scripts write, from MONITOR. It slows a server down, so it is the last resort: for a
//! cutover that big keys would otherwise prevent.

use cotenant_commands::Table;
use cotenant_pools::Connection;
use cotenant_resp::{Commands, Protocol, RequestBuf, split_words};

use crate::{Journal, Keyspace, Result};

pub(super) struct ScriptLog {
    connections: Vec<Connection>,
    table: Table,
    /// Whether it was open at the last reading too, and so has missed nothing since.
    pub is_continuous: bool,
}

impl ScriptLog {
    /// `None` if the pool withholds MONITOR.
    pub async fn open(source: &Keyspace) -> Result<Option<Self>> {
        let mut connections = Vec::new();
        for at in source.primaries().await? {
            let mut connection = source.pool.dialer.open(&at, Protocol::Resp2).await?;
            if connection.call(&Commands::one(&["MONITOR"])).await? != b"+OK\r\n" {
                return Ok(None);
            }
            connections.push(connection);
        }
        Ok(Some(Self { connections, table: Table::known(), is_continuous: false }))
    }

    /// What scripts have written before this call that no earlier call has given.
    pub async fn take(&mut self, source: &Keyspace) -> Result<Journal> {
        let mut stored = Journal::default();
        for connection in &mut self.connections {
            connection.send(&Commands::one(&["PING"])).await?;
            while let line = connection.receive(1).await?
                && line != b"+PONG\r\n"
            {
                if let Some((database, words)) = script_command(&line) {
                    let request = RequestBuf::new(&words);
                    match self.table.resolve(request.request()) {
                        Ok(command) => stored.note_request(database, command, request.request()),
                        Err(_) => stored.has_unseen_scripts = true,
                    }
                }
            }
        }
        let visible = source.namespace.channels().visible();
        for ((found_in, key), change) in stored.take_keys() {
            if let Some((database, name)) = source.locate(found_in, &key) {
                stored.add((database, [visible, name].concat()), change);
            }
        }
        Ok(stored)
    }
}

/// From a line such as `+1700000000.000001 [0 lua] "set" "k" "v"`.
fn script_command(line: &[u8]) -> Option<(u8, Vec<Vec<u8>>)> {
    let mut parts = line.trim_ascii_end().splitn(4, |byte| *byte == b' ');
    let database = parts.nth(1)?.strip_prefix(b"[")?;
    // A client has an address, and a script only its engine's name.
    let words = parts.next().filter(|client| !client.contains(&b':')).and_then(|_| parts.next())?;
    Some((str::from_utf8(database).ok()?.parse().ok()?, split_words(words)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_script_s_commands_are_read() {
        let words = vec![b"set".to_vec(), b"a \"\xff\n".to_vec(), Vec::new()];
        assert_eq!(script_command(br#"+1.2 [3 lua] "set" "a \"\xff\n" """#), Some((3, words)));
        assert_eq!(script_command(br#"+1.2 [0 127.0.0.1:9] "set" " lua] " "v""#), None);
    }
}
