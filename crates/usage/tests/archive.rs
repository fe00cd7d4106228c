//! Sheets kept in a folder and on a real server.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use cotenant_pools::Pool;
use cotenant_tenancy::config::Config;
use cotenant_testkit::{Flavor, Server};
use cotenant_usage::{
    Archive, Bill, Grain, Hour, Period, Query, Reading, Recorder, Traffic, unix_seconds,
};
use tempfile::TempDir;

const DAY: u64 = 86_400;

struct Fixture {
    server: Server,
    config: Config,
    pool: Arc<Pool>,
    dir: TempDir,
}

impl Fixture {
    fn start() -> Self {
        let server = Server::start(Flavor::Redis70);
        let text = format!("listen = '127.0.0.1:0'\n[pools.main]\nurl = '{}'", server.url());
        let config = Config::parse(Path::new("c.toml"), &text).unwrap();
        let pool = Pool::start("main", &config.pools["main"], "test");
        Self { server, config, pool, dir: TempDir::new().unwrap() }
    }

    fn archive(&self, name: &str) -> Archive {
        Archive::open(Some(self.dir.path().join(name)))
    }

    /// All requests on record, and how many gaps are reported.
    async fn billed(&self, archive: &Archive) -> (u64, usize) {
        let period = Period { from: Hour(0), to: Hour(u32::MAX) };
        let query = Query { period, grain: Grain::Total, tenants: BTreeSet::new() };
        let bill = Bill::new(query, self.config.billing.clone());
        let report = archive.report(bill, Some(self.pool.clone()), unix_seconds()).await.unwrap();
        (report.usage.iter().map(|line| line.requests).sum(), report.gaps.len())
    }
}

fn record(archive: &Archive, seconds_ago: u64, requests: u64) -> std::io::Result<()> {
    let (at, traffic) = (unix_seconds() - seconds_ago, Traffic { requests, ..Traffic::default() });
    let reading = Reading { tenant: "a".parse().unwrap(), tier: None, traffic, memory_bytes: 0 };
    archive.keep(&Recorder::new(at).record(at, &[reading])[0])
}

#[tokio::test]
async fn a_flushed_pool_gets_every_hour_back_from_the_folder() {
    let fixture = Fixture::start();
    let (first_run, other) = (fixture.archive("one"), fixture.archive("other"));
    (0..300).for_each(|hours| record(&first_run, hours * 3600, 1).unwrap());
    let client = &mut fixture.pool.client();
    first_run.share(client).await.unwrap();
    assert_eq!(fixture.billed(&other).await, (300, 0));

    fixture.server.client().ok("FLUSHALL");
    let second_run = fixture.archive("one");
    assert_eq!(fixture.billed(&second_run).await, (300, 0));
    for _ in 0..2 {
        second_run.share(client).await.unwrap();
    }
    assert_eq!(fixture.billed(&other).await, (300, 0));
    assert_eq!(fixture.billed(&second_run).await, (300, 0));
}

#[tokio::test]
async fn usage_waits_in_memory_while_neither_the_folder_nor_the_pool_takes_it() {
    let fixture = Fixture::start();
    fs::write(fixture.dir.path().join("file"), "").unwrap();
    let (archive, client) = (fixture.archive("file/usage"), &mut fixture.pool.client());
    fixture.server.client().ok("CONFIG SET maxmemory 1");
    assert!(record(&archive, 7200, 3).is_err() && record(&archive, 0, 4).is_err());
    assert!(archive.share(client).await.is_err());
    assert_eq!((archive.unshared(), fixture.billed(&archive).await), (2, (7, 0)));

    fixture.server.client().ok("CONFIG SET maxmemory 0");
    archive.share(client).await.unwrap();
    assert_eq!((archive.unshared(), fixture.billed(&fixture.archive("other")).await), (0, (7, 0)));
}

#[tokio::test]
async fn what_cannot_be_read_is_reported_as_a_gap() {
    let mut fixture = Fixture::start();
    let archive = fixture.archive("one");
    record(&archive, 0, 5).unwrap();
    let key = format!("cotenant:{{state}}:usage:{}", Hour::at(unix_seconds()).0);
    fixture.server.client().call(&["HSET", &key, "ab", "cotenant-usage 2 1 ab 1\n{}"]);
    assert_eq!(fixture.billed(&archive).await, (5, 1));
    fixture.server.process().kill();
    assert_eq!(fixture.billed(&archive).await, (5, 1));
}

#[tokio::test]
async fn old_hours_are_deleted_but_not_on_the_word_of_one_clock() {
    let fixture = Fixture::start();
    let (archive, client) = (fixture.archive("one"), &mut fixture.pool.client());
    [0, 99 * DAY, 101 * DAY].into_iter().for_each(|ago| record(&archive, ago, 1).unwrap());
    archive.share(client).await.unwrap();
    let (far_ahead, retention) = (unix_seconds() + 1000 * DAY, fixture.config.billing.retention);
    archive.expire(Some(client), far_ahead, retention).await.unwrap();
    archive.share(client).await.unwrap();
    assert_eq!(fs::read_dir(fixture.dir.path().join("one")).unwrap().count(), 2);
    assert_eq!(fixture.server.client().run("KEYS *usage:[0-9]*").items().len(), 2);
}
