//! One tenant's keys on one pool, whatever their layout, reached at a pace.

use std::collections::BTreeMap;
use std::sync::Arc;

use cotenant_pools::{Client, Pool};
use cotenant_resp::{Commands, Encode, Frame, Frames};
use cotenant_snapshot::ServerVersion;
use cotenant_split::parts_prefix;
use cotenant_tenancy::config::{Endpoint, Topology};
use cotenant_tenancy::slots::slot_of;
use cotenant_tenancy::{DATABASES, KeyLayout, Namespace, Naming, TenantId};

use tokio::time::Instant;

use crate::pace::Pacer;
use crate::{Error, Pace, Result};

/// The stored number of each database that the tenant sees.
pub type Databases = [u8; DATABASES as usize];
pub const UNSWAPPED: Databases = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

/// In place of a database, for the parts of split keys. A move copies them as it does other keys.
pub(crate) const PARTS: u8 = DATABASES;

/// Says whether this process may still do a job. Another may have taken over from one that froze.
pub type Lease = Arc<dyn Fn() -> bool + Send + Sync>;

/// Keys go by the database that the tenant sees, and by what follows the prefix in their names.
pub struct Keyspace {
    pub(crate) pool: Arc<Pool>,
    pub(crate) tenant: TenantId,
    pub(crate) namespace: Arc<Namespace>,
    pub(crate) databases: Databases,
    /// Globs of the keys whose values may be stored compressed.
    pub(crate) compressed: Vec<String>,
    pub(crate) pacer: Pacer,
    /// Of its primaries, without repeats, once `learn_versions` has run.
    pub(crate) versions: Vec<ServerVersion>,
    lease: Option<Lease>,
    /// By the server's own database.
    clients: BTreeMap<u8, Client>,
}

impl Keyspace {
    pub fn new(pool: Arc<Pool>, tenant: &TenantId, layout: KeyLayout, naming: Naming) -> Self {
        Self {
            pool,
            tenant: tenant.clone(),
            namespace: Namespace::new(tenant, naming, layout).into(),
            databases: UNSWAPPED,
            compressed: Vec::new(),
            pacer: Pacer::new(Pace::default()),
            versions: Vec::new(),
            lease: None,
            clients: BTreeMap::new(),
        }
    }

    pub fn at_pace(mut self, pace: Pace) -> Self {
        self.pacer.pace = pace;
        self
    }

    /// It then rests longer while a server is slow to answer.
    pub fn minding_latency(mut self) -> Self {
        self.pacer.mind_latency();
        self
    }

    /// An exclusive pool's server swaps its databases itself.
    pub fn with_databases(self, databases: Databases) -> Self {
        Self { databases: if self.is_exclusive() { UNSWAPPED } else { databases }, ..self }
    }

    /// Nothing is sent once the lease has ended.
    pub fn under(self, lease: Lease) -> Self {
        Self { lease: Some(lease), ..self }
    }

    pub(crate) fn pace(&self) -> Pace {
        self.pacer.pace
    }

    pub(crate) fn is_exclusive(&self) -> bool {
        self.namespace.layout == KeyLayout::Bare
    }

    pub(crate) fn is_cluster(&self) -> bool {
        matches!(self.pool.settings.topology, Topology::Cluster(_))
    }

    /// Whether one command can name any of a database's keys.
    pub(crate) fn is_in_one_slot(&self) -> bool {
        !self.is_cluster() || self.namespace.layout == KeyLayout::Pinned
    }

    pub(crate) fn stored(&self, database: u8, name: &[u8]) -> Vec<u8> {
        if database == PARTS {
            return [&parts_prefix(&self.namespace), name].concat();
        }
        [self.namespace.database(self.databases[usize::from(database)]).stored(), name].concat()
    }

    /// The inverse of `stored`, for a key in one of the server's own databases.
    pub(crate) fn locate<'a>(&self, found_in: u8, stored: &'a [u8]) -> Option<(u8, &'a [u8])> {
        let candidates = if self.is_exclusive() { found_in..found_in + 1 } else { 0..DATABASES };
        let own = candidates.into_iter().find_map(|database| {
            let prefix = self.namespace.database(*self.databases.get(usize::from(database))?);
            Some((database, stored.strip_prefix(prefix.stored())?))
        });
        let part = || stored.strip_prefix(&parts_prefix(&self.namespace)[..]);
        own.or_else(|| Some((PARTS, part().filter(|_| !self.is_exclusive())?)))
    }

    /// For a key that `locate` does not find. Leaving it behind would lose data.
    pub(crate) fn outside(&self, stored: &[u8]) -> Error {
        let (pool, name) = (&self.pool.name, String::from_utf8_lossy(stored));
        Error::Failed(format!(
            "the key {name:?} on pool {pool} is in none of the tenant's databases, and cannot be \
             copied"
        ))
    }

    /// A key as the tenant names it, for a message.
    pub(crate) fn show(&self, name: &[u8]) -> String {
        let whole = [self.namespace.channels().visible(), name].concat();
        let start: String = String::from_utf8_lossy(&whole).chars().take(100).collect();
        format!("{start:?}")
    }

    /// The primaries that hold the tenant's keys.
    pub(crate) async fn primaries(&self) -> Result<Vec<Endpoint>> {
        let layout = self.pool.layout().await?;
        Ok(match self.namespace.layout {
            KeyLayout::Pinned => vec![layout.primary(self.namespace.home_slot()).clone()],
            _ => layout.primaries().cloned().collect(),
        })
    }

    /// Those that its keys can be in.
    pub(crate) fn slots(&self) -> cotenant_pools::SlotSet {
        match self.namespace.layout {
            KeyLayout::Pinned => [self.namespace.home_slot()].into_iter().collect(),
            _ => (0..cotenant_tenancy::slots::SLOTS as u16).collect(),
        }
    }

    /// Sends each command to the server that has its key, and fails if any is refused.
    pub(crate) async fn call(&mut self, database: u8, batch: &Batch) -> Result<Replies> {
        if batch.is_empty() {
            return Ok(Replies::default());
        } else if database == PARTS && self.is_exclusive() {
            let why = "an exclusive pool cannot hold the parts of a split key that has no record: \
                       run `key split` on that key, and move the tenant again";
            return Err(Error::Failed(why.into()));
        }
        self.pacer.wait().await;
        let sent_at = Instant::now();
        let replies = self.client(database).scatter(&batch.slots, &batch.commands).await?;
        self.checked(&batch.commands, sent_at, replies)
    }

    /// Sends commands to one server, and fails if any is refused.
    pub(crate) async fn call_on(
        &mut self,
        at: &Endpoint,
        database: u8,
        commands: &Commands,
    ) -> Result<Replies> {
        self.pacer.wait().await;
        let sent_at = Instant::now();
        let replies = self.client(database).call_on(at, commands).await?;
        self.checked(commands, sent_at, replies)
    }

    /// For a question that a managed service may withhold. A refusal is among the replies.
    pub(crate) async fn ask(&mut self, at: &Endpoint, commands: &Commands) -> Result<Replies> {
        Ok(Replies(self.client(0).call_on(at, commands).await?))
    }

    fn checked(
        &mut self,
        commands: &Commands,
        sent_at: Instant,
        replies: Vec<u8>,
    ) -> Result<Replies> {
        self.pacer.charge(commands.count, commands.bytes.len() + replies.len(), 0);
        self.pacer.note_latency(sent_at);
        Frames::new(&replies)
            .try_for_each(|reply| Error::check(reply, &self.pool.name).map(drop))?;
        Ok(Replies(replies))
    }

    pub(crate) fn client(&mut self, database: u8) -> &mut Client {
        let own = if self.is_exclusive() { database } else { 0 };
        self.clients.entry(own).or_insert_with(|| {
            let mut client = self.pool.client();
            client.select(own);
            client.lease = self.lease.clone();
            client
        })
    }
}

/// Commands, each on keys of one slot.
#[derive(Default)]
pub(crate) struct Batch {
    commands: Commands,
    slots: Vec<u16>,
}

impl Batch {
    pub fn one(command: &str, key: &[u8], rest: &[&[u8]]) -> Self {
        Self::default().and(command, key, rest)
    }

    pub fn and(mut self, command: &str, key: &[u8], rest: &[&[u8]]) -> Self {
        self.add(command, key, rest);
        self
    }

    /// `command` is the words before the key.
    pub fn add<T: AsRef<[u8]>>(&mut self, command: &str, key: &[u8], rest: &[T]) {
        let out = &mut self.commands.bytes;
        out.array(command.split(' ').count() + 1 + rest.len());
        command.split(' ').for_each(|word| out.bulk(word));
        out.bulk(key);
        rest.iter().for_each(|argument| out.bulk(argument));
        self.commands.count += 1;
        self.slots.push(slot_of(key));
    }

    /// For a command whose arguments begin with a key. It is left out if there are none.
    pub fn add_all<T: AsRef<[u8]>>(&mut self, command: &str, arguments: &[T]) {
        if let Some((key, rest)) = arguments.split_first() {
            self.add(command, key.as_ref(), rest);
        }
    }

    pub fn add_bare(&mut self, command: &str, key: &[u8]) {
        self.add::<&[u8]>(command, key, &[]);
    }

    /// Adds a command without arguments, for the server of the command before it.
    pub fn add_keyless(&mut self, command: &str) {
        self.commands.add(&[command]);
        self.slots.push(self.slots.last().copied().unwrap_or(0));
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }
}

#[derive(Default)]
pub(crate) struct Replies(Vec<u8>);

impl Replies {
    pub fn iter(&self) -> Frames<'_> {
        Frames::new(&self.0)
    }

    pub fn all<const N: usize>(&self) -> Result<[Frame<'_>; N]> {
        self.iter().collect::<Vec<_>>().try_into().map_err(|_| Error::malformed())
    }

    pub fn first(&self) -> Result<Frame<'_>> {
        self.iter().next().ok_or_else(Error::malformed)
    }
}

pub(crate) fn bytes_of(frame: Frame) -> Result<Vec<u8>> {
    frame.string().map(<[u8]>::to_vec).ok_or_else(Error::malformed)
}

pub(crate) fn int_of(frame: Frame) -> Result<i64> {
    frame.int().or_else(|| frame.text()?.parse().ok()).ok_or_else(Error::malformed)
}

pub(crate) fn digits(number: impl ToString) -> Vec<u8> {
    number.to_string().into_bytes()
}
