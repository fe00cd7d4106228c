//! The names of the keys that change under some prefixes, whatever changes them.

use cotenant_pools::{Connection, Error, Layout, Pool};
use cotenant_resp::{Commands, Frame, Frames, Protocol};

pub(crate) enum Change<'a> {
    Key(&'a [u8]),
    /// A server has been flushed.
    Everything,
}

/// After an error it has missed changes, and must be dropped.
pub(crate) struct Feed {
    pub prefixes: Vec<Vec<u8>>,
    /// One to each primary.
    connections: Vec<Connection>,
}

impl Feed {
    pub async fn open(pool: &Pool, layout: &Layout, prefixes: Vec<Vec<u8>>) -> Result<Self, Error> {
        let mut tracking = vec![&b"CLIENT"[..], b"TRACKING", b"ON", b"BCAST"];
        tracking.extend(prefixes.iter().flat_map(|prefix| [b"PREFIX", &prefix[..]]));
        let (tracking, mut connections) = (Commands::one(&tracking), Vec::new());
        for primary in layout.primaries() {
            let mut connection = pool.dialer.open(primary, Protocol::Resp3).await?;
            Error::check_all::<1>(&connection.call(&tracking).await?)?;
            connections.push(connection);
        }
        Ok(Self { prefixes, connections })
    }

    /// Reports every change by a command that had been answered before this call. A server sends
    /// these out ahead of that answer, and so ahead of the reply to a later PING.
    pub async fn catch_up(&mut self, mut report: impl FnMut(Change)) -> Result<(), Error> {
        for connection in &mut self.connections {
            connection.send(&Commands::one(&["PING"])).await?;
        }
        for connection in &mut self.connections {
            loop {
                let frame = connection.receive(1).await?;
                let push = Frames::new(&frame).next().filter(|frame| frame.kind() == b'>');
                match push.map(|push| push.item(1)) {
                    None => break,
                    Some(Some(keys)) if !keys.is_null() => {
                        keys.items()
                            .filter_map(Frame::string)
                            .map(Change::Key)
                            .for_each(&mut report);
                    }
                    Some(_) => report(Change::Everything),
                }
            }
        }
        Ok(())
    }
}
