//! Commands for a pool, each sent to the server that has its slot.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cotenant_resp::{Commands, Frame, Frames, Protocol};
use cotenant_tenancy::config::{Endpoint, Topology};
use tokio::time::{Instant, sleep};

use crate::{Chase, Connection, Error, Pool, Redirect};

/// How long a command waits for its slot to stop moving.
const PATIENCE: Duration = Duration::from_secs(10);
const NULL: &[u8] = b"$-1\r\n";

/// One task's connections, in RESP2, opened as they are needed. Outside a cluster slots are ignored.
///
/// Replies come back one after the other, errors among them. Nothing that may have run is sent
/// again. A call can be dropped at any point.
pub struct Client {
    pub pool: Arc<Pool>,
    /// Nothing is sent once this says no. It is asked after connecting, so whoever ends the lease
    /// and then kills the connections has stopped this client.
    pub lease: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    /// Nodes of a cluster that `scatter` and redirects do not go to. The reply is null instead.
    pub shunned: Vec<Endpoint>,
    /// Without those that owe replies.
    idle: HashMap<Endpoint, Connection>,
    database: u8,
}

impl Client {
    pub(crate) fn new(pool: Arc<Pool>) -> Self {
        Self { pool, lease: None, shunned: Vec::new(), idle: HashMap::new(), database: 0 }
    }

    /// Makes later commands go to this database.
    pub fn select(&mut self, database: u8) {
        if std::mem::replace(&mut self.database, database) != database {
            self.idle.clear();
        }
    }

    /// For commands about one server, such as SCAN. Redirects are not followed.
    pub async fn call_on(&mut self, at: &Endpoint, commands: &Commands) -> Result<Vec<u8>, Error> {
        let connection = self.send(at, commands).await?;
        self.receive(at, connection, commands.count).await
    }

    /// For independent commands in one slot. While that moves, they may run out of order.
    pub async fn call(&mut self, slot: u16, commands: &Commands) -> Result<Vec<u8>, Error> {
        let at = self.pool.layout().await?.primary(slot).clone();
        let replies = self.call_on(&at, commands).await?;
        if !self.is_cluster() || !Frames::new(&replies).any(|reply| Redirect::starts(reply.raw())) {
            return Ok(replies);
        }
        let mut followed = Vec::new();
        for (command, reply) in commands.iter().zip(Frames::new(&replies)) {
            self.follow(command, reply, &at, &mut followed).await?;
        }
        Ok(followed)
    }

    /// Like `call`, with a slot for each command. The shards work at the same time.
    pub async fn scatter(&mut self, slots: &[u16], commands: &Commands) -> Result<Vec<u8>, Error> {
        let layout = self.pool.layout().await?;
        if !layout.is_cluster() {
            return self.call(0, commands).await;
        }
        let mut parts = vec![Commands::default(); layout.shards.len()];
        for (slot, command) in slots.iter().zip(commands.iter()) {
            parts[layout.owner(*slot)].add_encoded(command.raw());
        }
        let (mut sent, mut received) = (Vec::new(), vec![Vec::new(); parts.len()]);
        for (shard, part) in parts.iter().enumerate().filter(|(_, part)| part.count > 0) {
            match &layout.shards[shard].primary {
                at if self.shunned.contains(at) => {
                    received[shard] = NULL.repeat(part.count as usize)
                }
                at => sent.push((shard, self.send(at, part).await?)),
            }
        }
        for (shard, connection) in sent {
            let at = &layout.shards[shard].primary;
            received[shard] = self.receive(at, connection, parts[shard].count).await?;
        }
        let mut unread: Vec<_> = received.iter().map(|replies| Frames::new(replies)).collect();
        let mut replies = Vec::new();
        for (slot, command) in slots.iter().zip(commands.iter()) {
            let reply = unread[layout.owner(*slot)].next().expect("each command has its reply");
            self.follow(command, reply, layout.primary(*slot), &mut replies).await?;
        }
        Ok(replies)
    }

    /// Runs the commands between MULTI and EXEC, once all their keys are in one place, and returns
    /// their replies.
    pub async fn transaction(&mut self, slot: u16, commands: &Commands) -> Result<Vec<u8>, Error> {
        let whole = Commands::one(&["MULTI"]).then(commands).and(&["EXEC"]);
        let deadline = Instant::now() + PATIENCE;
        loop {
            let at = self.pool.layout().await?.primary(slot).clone();
            let replies = self.call_on(&at, &whole).await?;
            match Frames::new(&replies).find(|reply| reply.error().is_some()) {
                Some(error) if Redirect::starts(error.raw()) && Instant::now() < deadline => {}
                Some(error) => return Error::check(error).map(|_| Vec::new()),
                None => {
                    let results = Frames::new(&replies).last().map(|exec| exec.items().rest());
                    return Ok(results.unwrap_or_default().to_vec());
                }
            }
            self.pool.doubt_layout();
            sleep(Chase::LONGEST_PAUSE).await;
        }
    }

    fn is_cluster(&self) -> bool {
        matches!(self.pool.settings.topology, Topology::Cluster(_))
    }

    /// Appends the command's final reply.
    async fn follow(
        &mut self,
        command: Frame<'_>,
        first: Frame<'_>,
        from: &Endpoint,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let (mut reply, mut from) = (first.raw().to_vec(), from.clone());
        let mut chase = Chase::new(from.clone(), PATIENCE);
        while let Some(hop) = chase.next(&self.pool, &mut reply, &from) {
            if self.shunned.contains(&hop.at) {
                reply = NULL.into();
                break;
            }
            sleep(hop.pause).await;
            let replies = self.call_on(&hop.at, &hop.commands(command.raw())).await?;
            reply = Frames::new(&replies).last().map_or(Vec::new(), |last| last.raw().to_vec());
            from = hop.at;
        }
        out.extend(reply);
        Ok(())
    }

    async fn send(&mut self, at: &Endpoint, commands: &Commands) -> Result<Connection, Error> {
        let mut connection = match self.idle.remove(at).filter(Connection::is_quiet) {
            Some(connection) => connection,
            None => tokio::select! {
                biased;
                opened = self.open(at) => opened.inspect_err(|_| self.pool.doubt_layout())?,
                () = self.pool.deposed(at) => return Err(Error::Unreachable(replaced(at))),
            },
        };
        if self.lease.as_ref().is_some_and(|holds| !holds()) {
            return Err(Error::Unreachable("another gateway has taken over".into()));
        }
        connection.send(commands).await?;
        Ok(connection)
    }

    async fn open(&self, at: &Endpoint) -> Result<Connection, Error> {
        let mut connection = self.pool.dialer.open(at, Protocol::Resp2).await?;
        if self.database != 0 {
            let select = Commands::one(&["SELECT", &self.database.to_string()]);
            Error::check_all::<1>(&connection.call(&select).await?)?;
        }
        Ok(connection)
    }

    /// A server that has stopped being the primary that it was is not waited for.
    async fn receive(
        &mut self,
        at: &Endpoint,
        mut connection: Connection,
        count: u32,
    ) -> Result<Vec<u8>, Error> {
        let replies = tokio::select! {
            biased;
            replies = connection.receive(count) => replies?,
            () = self.pool.deposed(at) => return Err(Error::Lost(replaced(at))),
        };
        self.idle.insert(at.clone(), connection);
        Ok(replies)
    }
}

fn replaced(at: &Endpoint) -> String {
    format!("{at}: it has been replaced")
}
