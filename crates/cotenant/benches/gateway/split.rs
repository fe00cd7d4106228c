//! The model case: a cart hash that fills one of three shards is split while it is written.
//!
//! `FIELDS` is its size. The model has 23,000,000; the default is a tenth of that. `PACE` is the
//! split's, by default 100. `COSTS` (0 or 1) says whether point operations are timed too: by default
//! they are unless the key is larger than the ordinary one that they are compared with.

use std::fs;
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use cotenant_resp::command;
use cotenant_testkit::{Client, Cluster, Flavor, Pool, Process, Value, free_port};

use crate::{at_most, split_costs};

/// With these, 23 million fields take 4.2 GB.
pub const VALUE_BYTES: usize = 130;
/// A prime, by which writes are spread over the fields.
const STRIDE: usize = 7919;
const REPORT_EVERY: Duration = Duration::from_secs(15);

pub struct Shop {
    pub cluster: Cluster,
    pub gateway: Process,
    port: u16,
}

pub fn field(number: usize) -> String {
    format!("user:{number:012}")
}

impl Shop {
    fn start() -> Self {
        let (cluster, port) = (Cluster::start(Flavor::Redis8, 3, &[]), free_port());
        let tenant = |id| format!("[tenants.{id}]\npassword = 'secret'\nplacement = 'spread'\n");
        let text = format!(
            "listen = '127.0.0.1:{port}'\nworkers = 1\n[admin]\nlisten = '127.0.0.1:{}'\n\
             token = 'secret-token'\n[pools.main]\n{}\n{}",
            free_port(),
            cluster.settings(),
            ["shop", "twin"].map(tenant).concat(),
        );
        fs::write(cluster.nodes[0].dir().join("cotenant.toml"), text).unwrap();
        let mut gateway = Process::spawn(&mut cotenant(&cluster, "serve"));
        assert!(gateway.wait_for_port(port));
        Self { cluster, gateway, port }
    }

    pub fn login(&self, tenant: &str) -> Client {
        let mut client = Client::connect(self.port);
        client.ok(&format!("AUTH {tenant} secret"));
        client
    }

    pub fn fill(&self, tenant: &str, key: &str, numbers: impl Iterator<Item = usize>) {
        self.for_fields(tenant, ["HSET", key], numbers, &[&"v".repeat(VALUE_BYTES)]);
    }

    /// Sends a command for each thousand fields, with `behind` after every field.
    fn for_fields(
        &self,
        tenant: &str,
        start: [&str; 2],
        numbers: impl Iterator<Item = usize>,
        behind: &[&str],
    ) {
        let (mut client, mut numbers, mut owed) = (self.login(tenant), numbers.peekable(), 0);
        while numbers.peek().is_some() || owed > 0 {
            let fields = Vec::from_iter(numbers.by_ref().take(1000).map(field));
            if !fields.is_empty() {
                let rest = fields
                    .iter()
                    .flat_map(|it| [&it[..]].into_iter().chain(behind.iter().copied()));
                client.write(&command(&Vec::from_iter(
                    start.into_iter().chain(rest).map(str::as_bytes),
                )));
                owed += 1;
            }
            if owed > 2 || fields.is_empty() {
                assert!(!matches!(client.read(), Value::Error(_)));
                owed -= 1;
            }
        }
    }

    /// Prints the servers' memory now and then, for as long as the work takes.
    fn watching<T: Send>(&self, what: &str, work: impl FnOnce() -> T + Send) -> T {
        let ((done, ended), began) = (mpsc::channel(), Instant::now());
        thread::scope(|scope| {
            scope.spawn(move || done.send(work()));
            loop {
                match ended.recv_timeout(REPORT_EVERY) {
                    Err(mpsc::RecvTimeoutError::Timeout) => {
                        println!("  {what}, {:.0?}: {:.0?} MB", began.elapsed(), self.megabytes());
                    }
                    outcome => return outcome.expect(what),
                }
            }
        })
    }

    pub fn numbers(&self, name: &str) -> Vec<f64> {
        let nodes = self.cluster.nodes.iter();
        nodes.map(|node| node.client().info(name).unwrap().parse().unwrap()).collect()
    }

    fn megabytes(&self) -> Vec<f64> {
        self.numbers("used_memory").iter().map(|bytes| bytes / 1e6).collect()
    }

    /// By the servers' slow logs, which also count time for which a server had no core.
    fn report_slowest(&self, during: &str) {
        let (mut entries, mut commands) = (Vec::new(), 0);
        for mut node in self.cluster.nodes.iter().map(|node| node.client()) {
            let log = node.run("SLOWLOG GET -1");
            let entry = |it: &Value| (it.items()[2].int(), it.items()[3].items()[0].text());
            entries.extend(log.items().iter().map(entry));
            commands += node.info("total_commands_processed").unwrap().parse::<u64>().unwrap();
        }
        entries.sort();
        let over = entries.iter().filter(|(micros, _)| *micros > 10_000).count();
        println!("Of {commands} commands, {} took over 2 ms and {over} over 10 ms", entries.len());
        println!("The slowest, in microseconds: {:?}", &entries[entries.len().saturating_sub(5)..]);
        let (micros, name) = entries.pop().unwrap_or_default();
        at_most(
            &format!("ms of the slowest command {during} ({name})"),
            micros as f64 / 1000.0,
            10.0,
        );
    }

    fn reset_slow_logs(&self) {
        for mut node in self.cluster.nodes.iter().map(|node| node.client()) {
            node.ok("CONFIG SET slowlog-log-slower-than 2000 slowlog-max-len 100000");
            // Emptying a long log is slow, and is logged.
            (0..2).for_each(|_| node.ok("SLOWLOG RESET"));
            node.ok("CONFIG RESETSTAT");
        }
    }
}

fn cotenant(cluster: &Cluster, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cotenant"));
    command.args(line.split(' ')).arg("--config").arg(cluster.nodes[0].dir().join("cotenant.toml"));
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}

pub fn model_case() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |it| it.parse().expect(name));
    let (fields, pace, shop) = (setting("FIELDS", 2_300_000), setting("PACE", 100), Shop::start());
    println!("\nA cart of {fields} fields");
    let began = Instant::now();
    shop.watching("filling", || {
        shop.fill("shop", "cart", 0..fields);
        // As in a key that has been in use, lookups end the rehashing that its growth has begun.
        shop.for_fields("shop", ["HMGET", "cart"], fields..fields + fields / 2, &[]);
    });
    println!(
        "Filled in {:.1?}. MB on each shard before: {:.0?}",
        began.elapsed(),
        shop.megabytes()
    );

    shop.reset_slow_logs();
    let (is_done, began) = (AtomicBool::new(false), Instant::now());
    let (writes, longest_wait) = thread::scope(|scope| {
        let writer = scope.spawn(|| write_until(&is_done, shop.login("shop"), fields));
        let line = format!("key split shop cart --watch 1ms --pace {pace}");
        let split = shop.watching("splitting", || cotenant(&shop.cluster, &line).status());
        is_done.store(true, Relaxed);
        assert!(split.unwrap().success());
        writer.join().unwrap()
    });
    let took = began.elapsed();
    println!("Split in {took:.1?} under {writes} writes; the longest waited {longest_wait:.0?}");
    let sizes = shop.megabytes();
    println!("MB on each shard after: {sizes:.0?}");
    let extreme = |pick: fn(f64, f64) -> f64| sizes.iter().copied().reduce(pick).unwrap();
    at_most("fullest shard / emptiest", extreme(f64::max) / extreme(f64::min), 1.1);
    shop.report_slowest("of the split");

    let mut client = shop.login("shop");
    let reads = (0..writes).map(|n| vec!["HGET".into(), "cart".into(), field(n * STRIDE % fields)]);
    let found = client.pipeline(reads).into_iter().enumerate();
    let lost = found.filter(|(n, value)| *value != Value::bulk(n.to_string())).count();
    at_most("writes lost", lost as f64, 0.0);
    assert_eq!(client.run("HLEN cart").int(), fields as i64);

    if setting("COSTS", usize::from(fields <= split_costs::MOST_FIELDS)) > 0 {
        split_costs::compare(&shop, fields);
    }

    shop.reset_slow_logs();
    let began = Instant::now();
    assert_eq!(client.run("DEL cart").int(), 1);
    println!("\nDEL answered in {:.0?}", began.elapsed());
    let has_parts =
        |node: &cotenant_testkit::Server| !node.client().run("KEYS *@split*").items().is_empty();
    while shop.cluster.nodes.iter().any(has_parts)
        || shop.numbers("lazyfree_pending_objects") != [0.0; 3]
    {
        thread::sleep(Duration::from_millis(100));
    }
    println!("Its memory was free after {:.1?}", began.elapsed());
    shop.report_slowest("of the deletion");
}

/// Each field once at most. Returns the count, and the longest wait for a reply.
fn write_until(is_done: &AtomicBool, mut client: Client, fields: usize) -> (usize, Duration) {
    let (mut count, mut longest) = (0, Duration::ZERO);
    while !is_done.load(Relaxed) && count < fields {
        let (began, name) = (Instant::now(), field(count * STRIDE % fields));
        assert_eq!(client.call(&["HSET", "cart", &name, &count.to_string()]).int(), 0);
        (count, longest) = (count + 1, longest.max(began.elapsed()));
        thread::sleep(Duration::from_micros(500));
    }
    (count, longest)
}
