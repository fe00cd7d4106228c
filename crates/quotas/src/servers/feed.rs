//! The names of the keys that change under some prefixes, whatever changes them.

use cotenant_pools::{Connection, Error};
use cotenant_resp::{Commands, Frame, Frames, Protocol};

use super::Servers;
use crate::outage::Silence;

pub(crate) enum Change<'a> {
    Key(&'a [u8]),
    /// This shard has been flushed, or its changes have been missed.
    Everything(usize),
}

/// Its calls can be repeated after an error.
pub(crate) struct Feed {
    pub prefixes: Vec<Vec<u8>>,
    /// By shard. A late one keeps its line, and so is caught up with when it answers again.
    lines: Vec<Option<Line>>,
}

struct Line {
    connection: Connection,
    pongs_due: u32,
}

impl Feed {
    pub fn new(prefixes: Vec<Vec<u8>>) -> Self {
        Self { prefixes, lines: Vec::new() }
    }

    pub fn covers(&self, shard: usize) -> bool {
        self.lines.get(shard).is_some_and(Option::is_some)
    }

    pub fn hang_up(&mut self, shard: usize) {
        self.lines.get_mut(shard).map(Option::take);
    }

    /// Has it cover every shard that answers.
    pub async fn connect(&mut self, servers: &Servers) -> Result<(), Error> {
        let mut tracking = vec![&b"CLIENT"[..], b"TRACKING", b"ON", b"BCAST"];
        tracking.extend(self.prefixes.iter().flat_map(|prefix| [b"PREFIX", &prefix[..]]));
        let tracking = Commands::one(&tracking);
        self.lines.resize_with(servers.layout.shards.len(), || None);
        for (shard, primary) in servers.layout.primaries().enumerate() {
            let opening = async {
                let mut connection = servers.pool().dialer.open(primary, Protocol::Resp3).await?;
                Error::check_all::<1>(&connection.call(&tracking).await?)?;
                Ok(Line { connection, pongs_due: 0 })
            };
            match (servers.outage.of_shard(shard), &mut self.lines[shard]) {
                (None, line @ None) => *line = Some(servers.heeding_silence(opening).await??),
                // If it is only slow, its reports would pile up on it unread.
                (Some(Silence::Lost), line) => *line = None,
                _ => {}
            }
        }
        Ok(())
    }

    /// Reports every change by a command that had been answered before this call. A server sends
    /// these out ahead of that answer, and so ahead of the reply to a later PING.
    pub async fn catch_up(
        &mut self,
        servers: &Servers,
        mut report: impl FnMut(Change),
    ) -> Result<(), Error> {
        let answers = |(shard, _): &(usize, _)| servers.outage.of_shard(*shard).is_none();
        let mut lines = Vec::from_iter(self.lines.iter_mut().enumerate().filter(answers));
        for (shard, place) in &mut lines {
            let Some(line) = place else { continue };
            line.pongs_due += 1;
            if line.connection.send(&Commands::one(&["PING"])).await.is_err() {
                **place = None;
                report(Change::Everything(*shard));
            }
        }
        for (shard, place) in lines {
            let Some(line) = place else { continue };
            if servers.heeding_silence(line.read(shard, &mut report)).await?.is_err() {
                *place = None;
                report(Change::Everything(shard));
            }
        }
        Ok(())
    }
}

impl Line {
    /// It can be dropped and repeated.
    async fn read(&mut self, shard: usize, mut report: impl FnMut(Change)) -> Result<(), Error> {
        while self.pongs_due > 0 {
            let frame = self.connection.receive(1).await?;
            let push = Frames::new(&frame).next().filter(|frame| frame.kind() == b'>');
            match push.map(|push| push.item(1)) {
                None => self.pongs_due -= 1,
                Some(Some(keys)) if !keys.is_null() => {
                    keys.items().filter_map(Frame::string).map(Change::Key).for_each(&mut report);
                }
                Some(_) => report(Change::Everything(shard)),
            }
        }
        Ok(())
    }
}
