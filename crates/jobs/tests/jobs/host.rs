//! A stand-in for the gateways, with one client whose writes it journals.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use cotenant_jobs::migration::{
    self, Gateways, Move, Options, Order, Phase, Place, Record, Registry,
};
use cotenant_jobs::{Change, Databases, Journal, Keyspace, Lease, Pace, Result, UNSWAPPED};
use cotenant_resp::RequestBuf;
use cotenant_tenancy::config::{self, Config, Placement};
use cotenant_tenancy::{ByteSize, KeyLayout, Naming, TenantId};
use cotenant_testkit::sample_data::words;
use cotenant_testkit::{Pool, Value, eventually};
use tokio::runtime::{Builder, Runtime};

use crate::direct::{Direct, TENANT};

pub struct State {
    tenant: TenantId,
    /// With the ports of their primaries.
    pools: Mutex<BTreeMap<String, (config::Pool, Vec<u16>)>>,
    place: Mutex<Option<Place>>,
    record: Mutex<String>,
    /// Locked for the length of a write.
    client: Mutex<Option<(Direct, Journal)>>,
    is_held: AtomicBool,
    /// Rises with each run of the job.
    run: AtomicU64,
    pub databases: Mutex<Databases>,
    pub max_memory: Mutex<Option<ByteSize>>,
    pub hold_takes: Mutex<Duration>,
    /// The key whose mirrored reads differ.
    pub differing: Mutex<Option<&'static str>>,
    is_mirroring: AtomicBool,
    /// Whether another tenant has this pool.
    pub is_given_away: Mutex<PoolTest>,
    pub event_classes: Mutex<String>,
    /// The tenant's last request before each hold.
    pub before_hold: Mutex<Option<&'static str>>,
    /// A request of the tenant's that each journal has, until the hold.
    pub in_each_journal: Mutex<Option<&'static str>>,
    /// Whether every journal is incomplete.
    pub keeps_flushing: AtomicBool,
    pub is_slow_to_pledge: AtomicBool,
}

type PoolTest = Box<dyn FnMut(&str) -> bool + Send>;

pub const GO: Order = Order::CutOver { max_pause_ms: None, ignore_clients: false };

/// The number is that of the run of the job that has it.
#[derive(Clone)]
pub struct Host(pub Arc<State>, Option<u64>);

pub fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// The machine may be busy, so the pause may be long.
pub fn options() -> Options {
    Options { pace: Pace::UNPACED, max_pause_ms: 20_000, ..Options::default() }
}

pub fn stopping() -> Options {
    Options { stop_before_cutover: true, ..options() }
}

impl Host {
    pub fn new() -> Self {
        Self(
            Arc::new(State {
                tenant: TENANT.parse().unwrap(),
                pools: Mutex::default(),
                place: Mutex::default(),
                record: serde_json::to_string(&Record::default()).unwrap().into(),
                client: Mutex::default(),
                is_held: false.into(),
                run: 0.into(),
                databases: UNSWAPPED.into(),
                max_memory: Mutex::default(),
                hold_takes: Mutex::default(),
                differing: Mutex::default(),
                is_mirroring: false.into(),
                is_given_away: Mutex::new(Box::new(|pool| pool == "taken")),
                event_classes: Mutex::default(),
                before_hold: Mutex::default(),
                in_each_journal: Mutex::default(),
                keeps_flushing: false.into(),
                is_slow_to_pledge: false.into(),
            }),
            None,
        )
    }

    /// `how` is `exclusive`, `shared` or `spread`. The tenant starts in the first place.
    pub fn add(&self, name: &str, servers: &dyn Pool, how: &str) -> Place {
        let (settings, is_exclusive) = (servers.settings(), how == "exclusive");
        let text = format!(
            "listen = '127.0.0.1:0'\n[pools.{name}]\n{settings}\nexclusive = {is_exclusive}"
        );
        let pool = Config::parse(Path::new("test.toml"), &text).unwrap().pools[name].clone();
        let placement = if how == "spread" { Placement::Spread } else { Placement::Pinned };
        let place = Place {
            pool: name.into(),
            layout: KeyLayout::on(&pool, placement),
            naming: Naming::Transparent,
        };
        let primaries =
            servers.servers().iter().filter(|it| it.client().info("role").unwrap() == "master");
        self.0
            .pools
            .lock()
            .unwrap()
            .insert(name.into(), (pool, primaries.map(|it| it.port()).collect()));
        if self.0.place.lock().unwrap().is_none() {
            self.go_to(&place);
        }
        place
    }

    fn go_to(&self, place: &Place) {
        *self.0.client.lock().unwrap() = Some((self.direct(place), Journal::default()));
        *self.0.place.lock().unwrap() = Some(place.clone());
    }

    pub fn direct(&self, place: &Place) -> Direct {
        Direct::new(self.0.pools.lock().unwrap()[&place.pool].1.clone(), place.layout)
    }

    /// To be called on a runtime.
    pub fn keyspace(&self, place: &Place) -> Keyspace {
        let pool = cotenant_pools::Pool::start(
            &place.pool,
            &self.pool(&place.pool).unwrap(),
            "cotenant-test",
        );
        Keyspace::new(pool, &self.0.tenant, place.layout, place.naming).at_pace(Pace::UNPACED)
    }

    /// A request of the tenant's.
    pub fn request(&self, database: u8, words: &[String]) -> Value {
        loop {
            let mut client = self.0.client.lock().unwrap();
            if self.0.is_held.load(SeqCst) {
                drop(client);
                thread::sleep(Duration::from_millis(1));
                continue;
            }
            return send(client.as_mut().unwrap(), database, words);
        }
    }

    /// Requests of the tenant's that no round comes between.
    pub fn pipeline(&self, lines: &[&str]) {
        let mut client = self.0.client.lock().unwrap();
        lines.iter().for_each(|line| drop(send(client.as_mut().unwrap(), 0, &words(line))));
    }

    pub fn lose_journal(&self) {
        self.0.client.lock().unwrap().as_mut().unwrap().1 = Journal::decode(b"");
    }

    pub fn start(&self, to: &Place, options: &Options) {
        runtime().block_on(migration::start(self, to, options)).unwrap();
        self.resume();
    }

    /// Ends the lease of the run before, if there is one.
    pub fn resume(&self) {
        let job = Self(self.0.clone(), Some(self.0.run.fetch_add(1, SeqCst) + 1));
        thread::spawn(move || {
            runtime()
                .block_on(async { tokio::spawn(async move { migration::run(&job).await }).await })
        });
    }

    pub fn order(&self, order: Order) {
        runtime().block_on(migration::order(self, order)).unwrap();
    }

    pub fn latest(&self) -> Move {
        self.record().latest.unwrap()
    }

    #[track_caller]
    pub fn comes_to(&self, phase: Phase) -> Move {
        eventually("the move is at rest", || self.latest().is_at_rest());
        let latest = self.latest();
        assert_eq!(latest.phase, phase, "{latest:#?}");
        latest
    }

    pub fn wait_for_purge(&self) {
        eventually("no old copy is left", || self.record().old_copies.is_empty());
    }
}

fn send((direct, journal): &mut (Direct, Journal), database: u8, words: &[String]) -> Value {
    let (reply, request) = (direct.call(database, words), RequestBuf::new(words));
    let Ok(command) = direct.table.resolve(request.request()) else { unreachable!() };
    journal.note_request(database, command, request.request());
    journal.has_unseen_scripts |= command.name == "eval";
    reply
}

impl Drop for Host {
    fn drop(&mut self) {
        // A failed test must not leave a job that goes on trying, or a writer that waits.
        if thread::panicking() {
            self.0.run.fetch_add(1, SeqCst);
            self.0.is_held.store(false, SeqCst);
        }
    }
}

impl Registry for Host {
    fn tenant(&self) -> &TenantId {
        &self.0.tenant
    }

    async fn place(&self) -> Result<Place> {
        Ok(self.0.place.lock().unwrap().clone().unwrap())
    }

    async fn databases(&self) -> Result<Databases> {
        Ok(*self.0.databases.lock().unwrap())
    }

    fn max_memory(&self) -> Option<ByteSize> {
        *self.0.max_memory.lock().unwrap()
    }

    fn pool(&self, name: &str) -> Option<config::Pool> {
        Some(self.0.pools.lock().unwrap().get(name)?.0.clone())
    }

    fn other_tenant_on(&self, pool: &str) -> Option<TenantId> {
        self.0.is_given_away.lock().unwrap()(pool).then(|| "other".parse().unwrap())
    }

    fn pool_names(&self) -> Vec<String> {
        self.0.pools.lock().unwrap().keys().cloned().collect()
    }

    async fn event_classes(&self) -> Result<String> {
        Ok(self.0.event_classes.lock().unwrap().clone())
    }

    fn record(&self) -> Record {
        serde_json::from_str(&self.0.record.lock().unwrap()).unwrap()
    }

    async fn update(&self, change: impl Fn(&mut Record) -> Result<()>) -> Result<Record> {
        let mut stored = self.0.record.lock().unwrap();
        if !self.has_lease() {
            return Err(cotenant_jobs::Error::Unavailable("the lease has ended".into()));
        }
        let mut record = serde_json::from_str(&stored).unwrap();
        change(&mut record)?;
        *stored = serde_json::to_string(&record).unwrap();
        Ok(record)
    }
}

impl Host {
    fn has_lease(&self) -> bool {
        self.1.is_none_or(|run| self.0.run.load(SeqCst) == run)
    }

    /// A run that has been taken over reaches no gateway.
    fn with_journal<T>(&self, act: impl FnOnce(&mut Journal) -> T) -> Result<T> {
        let mut client = self.0.client.lock().unwrap();
        let ended = || cotenant_jobs::Error::Unavailable("the lease has ended".into());
        self.has_lease().then(|| act(&mut client.as_mut().unwrap().1)).ok_or_else(ended)
    }
}

impl Gateways for Host {
    fn lease(&self) -> Lease {
        let (state, run) = (self.0.clone(), self.1.unwrap());
        Arc::new(move || state.run.load(SeqCst) == run)
    }

    async fn start_journals(&self) -> Result<()> {
        self.with_journal(|journal| *journal = Journal::default())
    }

    async fn drain_journals(&self) -> Result<Journal> {
        if !self.0.is_held.load(SeqCst) {
            self.pipeline(self.0.in_each_journal.lock().unwrap().as_slice());
        }
        let mut journal = self.with_journal(std::mem::take)?;
        journal.is_incomplete |= self.0.keeps_flushing.load(SeqCst);
        if self.0.is_mirroring.load(SeqCst) {
            journal.mirrored_reads += 1;
            journal.note_difference(0, b"just written");
            journal.note(0, b"just written", Change::Whole);
            self.0
                .differing
                .lock()
                .unwrap()
                .inspect(|key| journal.note_difference(0, key.as_bytes()));
        }
        Ok(Journal::decode(&journal.encode()))
    }

    async fn mirror_reads(&self, to: Option<&Place>) -> Result<()> {
        self.with_journal(|_| self.0.is_mirroring.store(to.is_some(), SeqCst))
    }

    async fn prepare_cutover(&self) -> Result<()> {
        Ok(())
    }

    async fn hold(&self, _: Duration) -> Result<()> {
        self.pipeline(self.0.before_hold.lock().unwrap().as_slice());
        self.with_journal(|_| self.0.is_held.store(true, SeqCst))?;
        let takes = *self.0.hold_takes.lock().unwrap();
        tokio::time::sleep(takes).await;
        Ok(())
    }

    async fn release(&self) {
        _ = self.with_journal(|_| self.0.is_held.store(false, SeqCst));
    }

    async fn pledge(&self, _: &Place) -> Result<()> {
        let late = || cotenant_jobs::Error::Unavailable("a pledge is late".into());
        (!self.0.is_slow_to_pledge.load(SeqCst)).then_some(()).ok_or_else(late)
    }

    async fn switch(&self, to: &Place) -> Result<()> {
        self.with_journal(|_| assert!(self.0.is_held.load(SeqCst)))?;
        self.go_to(to);
        self.0.is_held.store(false, SeqCst);
        Ok(())
    }

    async fn stop_journals(&self) {}
}
