//! How far behind each replica is, in time.
//!
//! A primary's offset is noted together with the moment of asking. A replica that has reached that
//! offset has every write that was acknowledged before that moment.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use cotenant_resp::{Commands, Protocol};
use cotenant_tenancy::config::Endpoint;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::PATIENCE;
use crate::{Connection, Dialer, Discovered, Error, Shard};

const PERIOD: Duration = Duration::from_millis(100);
/// A minute's worth.
const MOST_SAMPLES: usize = 600;

pub struct Replica {
    pub endpoint: Endpoint,
    pub primary: Endpoint,
    start: Instant,
    /// After `start`, or 0 while it cannot be vouched for.
    current_micros: AtomicU64,
}

impl Replica {
    /// It has every write that its primary acknowledged before this moment.
    #[inline]
    pub fn current_as_of(&self) -> Option<Instant> {
        let micros = self.current_micros.load(Relaxed);
        (micros > 0).then(|| self.start + Duration::from_micros(micros))
    }
}

struct Replication(String);

impl Replication {
    async fn of(server: &mut Connection) -> Result<Self, Error> {
        server.patience = PATIENCE;
        let reply = server.call(&Commands::one(&["INFO", "replication"])).await?;
        Ok(Self(Error::check_all::<1>(&reply)?[0].text().unwrap_or_default().into()))
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    fn offset(&self, name: &str) -> Option<u64> {
        self.field(name)?.parse().ok()
    }

    fn replicas(&self) -> Vec<Endpoint> {
        let endpoint = |line: &str| {
            let (_, fields) = line.strip_prefix("slave")?.split_once(':')?;
            let field = |name| fields.split(',').find_map(|field| field.strip_prefix(name));
            Some(Endpoint { host: field("ip=")?.into(), port: field("port=")?.parse().ok()? })
        };
        self.0.lines().filter_map(endpoint).collect()
    }
}

async fn measure(dialer: &Dialer, replica: &Replica) -> Result<(), Error> {
    let mut primary = dialer.open(&replica.primary, Protocol::Resp2).await?;
    let mut own = dialer.open(&replica.endpoint, Protocol::Resp2).await?;
    let mut samples = VecDeque::new();
    loop {
        let asked_at = Instant::now();
        let (ahead, behind) =
            (Replication::of(&mut primary).await?, Replication::of(&mut own).await?);
        let is_following = behind.field("master_link_status") == Some("up")
            && ahead.field("role") == Some("master")
            && ahead.field("master_replid") == behind.field("master_replid");
        let offsets = ahead.offset("master_repl_offset").zip(behind.offset("slave_repl_offset"));
        let Some((written, applied)) = offsets.filter(|_| is_following) else { return Ok(()) };
        samples.push_back((asked_at, written));
        samples.drain(..samples.len().saturating_sub(MOST_SAMPLES));
        while let Some((moment, _)) = samples.pop_front_if(|(_, written)| *written <= applied) {
            replica.current_micros.store((moment - replica.start).as_micros() as u64, Relaxed);
        }
        sleep(PERIOD).await;
    }
}

/// Sentinels and clusters say how replicas are reached. Otherwise only the primary knows.
async fn replicas_of(
    dialer: &Dialer,
    shard: &Shard,
    kept: &mut Option<Connection>,
) -> Result<Vec<Endpoint>, Error> {
    let mut primary = match kept.take() {
        Some(connection) => connection,
        None => dialer.open(&shard.primary, Protocol::Resp2).await?,
    };
    let replicas = Replication::of(&mut primary).await?.replicas();
    *kept = Some(primary);
    Ok(replicas)
}

pub async fn follow(
    dialer: Dialer,
    asks_primary: bool,
    mut found: watch::Receiver<Discovered>,
    published: watch::Sender<Vec<Arc<Replica>>>,
) {
    let (mut measured, mut kept) = (HashMap::<_, (Arc<Replica>, JoinSet<()>)>::new(), None);
    loop {
        let mut shards = match &*found.borrow_and_update() {
            Discovered::Layout(layout) => layout.shards.clone(),
            _ => Vec::new(),
        };
        for shard in shards.iter_mut().filter(|_| asks_primary) {
            shard.replicas = replicas_of(&dialer, shard, &mut kept).await.unwrap_or_default();
        }
        let pairs = shards
            .iter()
            .flat_map(|shard| shard.replicas.iter().map(|at| (at.clone(), shard.primary.clone())));
        let pairs: Vec<_> = pairs.collect();
        if pairs.len() != measured.len() || pairs.iter().any(|pair| !measured.contains_key(pair)) {
            measured.retain(|pair, _| pairs.contains(pair));
            for pair in pairs {
                measured.entry(pair).or_insert_with_key(|pair| start(&dialer, pair.clone()));
            }
            published.send_replace(measured.values().map(|(replica, _)| replica.clone()).collect());
        }
        drop(timeout(Duration::from_secs(1), found.changed()).await);
    }
}

fn start(
    dialer: &Dialer,
    (endpoint, primary): (Endpoint, Endpoint),
) -> (Arc<Replica>, JoinSet<()>) {
    let replica =
        Arc::new(Replica { endpoint, primary, start: Instant::now(), current_micros: 0.into() });
    let (mut task, dialer, measured) = (JoinSet::new(), dialer.clone(), replica.clone());
    task.spawn(async move {
        loop {
            drop(measure(&dialer, &measured).await);
            measured.current_micros.store(0, Relaxed);
            sleep(5 * PERIOD).await;
        }
    });
    (replica, task)
}
