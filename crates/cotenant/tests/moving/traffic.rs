//! What a tenant's applications do meanwhile, and the check of what they were told against what is
//! stored: writers of unique values, a blocked consumer, a subscriber and a BullMQ queue.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cotenant_testkit::{Client, Process, Value, encode, eventually};

use crate::runtimes::{node, source};

const SEEDS: usize = 1500;
/// It writes a key that it does not declare.
const SCRIPT: &str = "return redis.call('RPUSH', KEYS[1] .. ':script', ARGV[1])";

#[derive(Default)]
struct Log {
    /// For each writer, the numbers whose requests were all answered.
    acknowledged: [Vec<u64>; 2],
    consumed: Vec<String>,
    /// For each of the subscriber's connections.
    heard: Vec<Vec<u64>>,
    /// Error replies and lost connections, by gateway.
    mishaps: [Vec<String>; 2],
}

#[derive(Default)]
struct Shared {
    log: Mutex<Log>,
    is_over: AtomicBool,
}

pub struct Traffic {
    ports: [u16; 2],
    shared: Arc<Shared>,
    writers: Vec<JoinHandle<()>>,
    queue: Process,
}

/// One connection, whose requests give `None` once it is of no more use.
struct Connection(BufReader<TcpStream>, usize, Arc<Shared>);

impl Connection {
    fn exchange(&mut self, commands: &[&[&str]]) -> Option<Vec<Value>> {
        let _ =
            self.0.get_mut().write_all(&Vec::from_iter(commands.iter().flat_map(|it| encode(it))));
        commands.iter().map(|_| self.read()).collect()
    }

    fn read(&mut self) -> Option<Value> {
        let mishap = match Value::read(&mut self.0) {
            Ok(Value::Error(error)) => error,
            Ok(reply) => return Some(reply),
            Err(_) => "connection lost".into(),
        };
        self.2.log.lock().unwrap().mishaps[self.1].push(mishap);
        None
    }
}

impl Traffic {
    pub fn start(ports: [u16; 2], expects_faults: bool) -> Self {
        let seeds = (0..SEEDS).map(|n| vec!["SET".into(), format!("seed:{n}:"), n.to_string()]);
        login(ports[0]).pipeline(seeds);
        let mut queue = node(&source("tests/clients/node/bullmq_moving.js"));
        queue.args(ports.map(|port| format!("redis://t:secret@127.0.0.1:{port}")));
        queue.args(expects_faults.then_some("faults")).stdin(Stdio::piped()).stdout(Stdio::piped());
        let queue = Process::spawn(&mut queue);
        let mut traffic = Self { ports, shared: Arc::default(), writers: Vec::new(), queue };
        traffic.keep_up(1, subscribe);
        traffic.keep_up(1, consume);
        eventually("there is a subscriber", || {
            !traffic.shared.log.lock().unwrap().heard.is_empty()
        });
        for writer in 0..2 {
            let mut numbers = 0..;
            let thread = traffic.keep_up(writer, move |connection| write(connection, &mut numbers));
            traffic.writers.push(thread);
        }
        assert_eq!(traffic.queue_says(), "running");
        traffic.wait_for_more();
        traffic
    }

    /// Runs `work` on a connection, and again on a new one whenever that is lost.
    fn keep_up(
        &self,
        gateway: usize,
        mut work: impl FnMut(&mut Connection) -> Option<()> + Send + 'static,
    ) -> JoinHandle<()> {
        let (port, shared) = (self.ports[gateway], self.shared.clone());
        thread::spawn(move || {
            while !shared.is_over.load(Relaxed) {
                if let Ok(stream) = TcpStream::connect(("127.0.0.1", port)) {
                    let mut connection =
                        Connection(BufReader::new(stream), gateway, shared.clone());
                    connection
                        .exchange(&[&["AUTH", "t", "secret"]])
                        .and_then(|_| work(&mut connection));
                }
                thread::sleep(Duration::from_millis(20));
            }
        })
    }

    fn queue_says(&mut self) -> String {
        let output = BufReader::new(self.queue.child().stdout.as_mut().unwrap());
        output.lines().next().expect("BullMQ has failed").unwrap()
    }

    /// Until every party has got further.
    pub fn wait_for_more(&self) {
        let progress = || {
            let log = self.shared.log.lock().unwrap();
            let heard = log.heard.iter().map(Vec::len).sum();
            [log.acknowledged[0].len(), log.acknowledged[1].len(), log.consumed.len(), heard]
        };
        let before = progress();
        eventually("the traffic goes on", || {
            progress().iter().zip(before).all(|(now, then)| *now > then + 3)
        });
    }

    /// Checks that nothing is lost, repeated or reordered. Returns each gateway's mishaps.
    pub fn finish(mut self) -> [Vec<String>; 2] {
        self.wait_for_more();
        drop(self.queue.child().stdin.take());
        assert_eq!(self.queue_says(), "passed");
        self.shared.is_over.store(true, Relaxed);
        self.writers.drain(..).for_each(|writer| writer.join().unwrap());
        let mut client = login(self.ports[0]);
        eventually("the consumer has caught up", || client.run("LLEN {q}").int() == 0);

        let log = self.shared.log.lock().unwrap();
        let mut list = |key: &str| -> Vec<u64> {
            let stored = client.run(&format!("LRANGE {key} 0 -1"));
            let numbers =
                Vec::from_iter(stored.items().iter().map(|it| it.text().parse().unwrap()));
            assert!(numbers.is_sorted_by(|a, b| a < b), "{key} is repeated or reordered");
            numbers
        };
        for (writer, acknowledged) in log.acknowledged.iter().enumerate() {
            let keys = ["", ":script", ":multi"].map(|suffix| format!("{{w{writer}}}{suffix}"));
            for key in keys.iter().map(String::as_str).chain((writer == 0).then_some("{q}:done")) {
                let stored = BTreeSet::from_iter(list(key));
                assert_eq!(
                    acknowledged.iter().find(|it| !stored.contains(it)),
                    None,
                    "{key} has lost it"
                );
            }
        }
        let (done, consumed) = (
            list("{q}:done"),
            Vec::from_iter(log.consumed.iter().map(|it| it.parse::<u64>().unwrap())),
        );
        assert!(consumed.is_sorted_by(|a, b| a < b), "the consumer got an element twice");
        let missed = done
            .iter()
            .filter(|it| Some(*it) < consumed.last() && consumed.binary_search(it).is_err());
        assert!(missed.count() <= log.mishaps[1].len(), "the consumer has missed an element");
        for heard in &log.heard {
            assert!(heard.is_sorted_by(|a, b| a < b), "a message came twice");
            let is_due = |it: &&u64| Some(*it) > heard.first() && Some(*it) < heard.last();
            let missed = log.acknowledged[0]
                .iter()
                .filter(is_due)
                .find(|it| heard.binary_search(it).is_err());
            assert_eq!(missed, None, "the subscriber has missed a message");
        }
        for (writer, acknowledged) in log.acknowledged.iter().enumerate() {
            let fields = acknowledged
                .iter()
                .map(|n| vec!["HEXISTS".into(), format!("{{w{writer}}}:hash"), n.to_string()]);
            assert!(
                client.pipeline(fields).iter().all(|found| found.int() == 1),
                "a field is lost"
            );
        }
        let seeds = client.pipeline((0..SEEDS).map(|n| vec!["GET".into(), format!("seed:{n}:")]));
        assert!(seeds.iter().enumerate().all(|(n, value)| *value == Value::bulk(n.to_string())));
        log.mishaps.clone()
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Relaxed);
    }
}

fn login(port: u16) -> Client {
    let mut client = Client::connect(port);
    client.ok("AUTH t secret");
    client
}

fn write(connection: &mut Connection, numbers: &mut std::ops::RangeFrom<u64>) -> Option<()> {
    let (writer, shared) = (connection.1, connection.2.clone());
    let [list, multi, hash] =
        ["", ":multi", ":hash"].map(|suffix| format!("{{w{writer}}}{suffix}"));
    for number in numbers.take_while(|_| !shared.is_over.load(Relaxed)) {
        let value = &number.to_string()[..];
        let all: [&[&str]; 9] = [
            &["RPUSH", &list, value],
            &["EVAL", SCRIPT, "1", &list, value],
            &["MULTI"],
            &["RPUSH", &multi, value],
            &["HSET", &hash, value, ""],
            &["EXEC"],
            &["GET", "seed:1:"],
            &["RPUSH", "{q}", value],
            &["PUBLISH", "news", value],
        ];
        let replies = connection.exchange(&all[..if writer == 0 { 9 } else { 7 }])?;
        assert_eq!(replies[6].text(), "1");
        shared.log.lock().unwrap().acknowledged[writer].push(number);
        thread::sleep(Duration::from_millis(25));
    }
    None
}

fn consume(connection: &mut Connection) -> Option<()> {
    loop {
        let moved = connection.exchange(&[&["BLMOVE", "{q}", "{q}:done", "LEFT", "RIGHT", "0"]])?;
        connection.2.log.lock().unwrap().consumed.push(moved[0].text());
    }
}

fn subscribe(connection: &mut Connection) -> Option<()> {
    connection.exchange(&[&["SUBSCRIBE", "news"]])?;
    connection.2.log.lock().unwrap().heard.push(Vec::new());
    loop {
        let number = connection.read()?.items()[2].text().parse().unwrap();
        connection.2.log.lock().unwrap().heard.last_mut().unwrap().push(number);
    }
}
