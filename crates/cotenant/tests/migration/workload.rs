//! An application that uses both gateways, and notices any error, loss or repetition.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cotenant_testkit::{Client, Process, Value, eventually};

use crate::rig::Rig;
use crate::runtimes::{node, source};

const TENANT: &str = "acme";
const LIBRARY: &str = "#!lua name=counting\n\
    redis.register_function('count', function(keys) return redis.call('INCR', keys[1]) end)";
const SCRIPT: &str = "return redis.call('INCR', KEYS[1])";

pub struct Workload {
    stop: Arc<AtomicBool>,
    counts: Arc<[AtomicI64; 2]>,
    writers: Vec<JoinHandle<()>>,
    /// A blocked consumer and a subscriber, with what they have received.
    readers: [JoinHandle<Vec<String>>; 2],
    queue: Option<Process>,
}

/// Every reply says how many writes came before it, so each write is checked at once.
fn write(
    mut client: Client,
    writer: usize,
    has_functions: bool,
    count: &AtomicI64,
    stop: &AtomicBool,
) {
    let sha = client.call(&["SCRIPT", "LOAD", SCRIPT]).text();
    while !stop.load(SeqCst) {
        let n = count.load(SeqCst) + 1;
        let counted = [
            format!("INCR plain{writer}"),
            format!("RPUSH list{writer} {n}"),
            format!("HINCRBY hash by{writer} 1"),
            format!("EVALSHA {sha} 1 scripted{writer}"),
            format!("FCALL count 1 called{writer}"),
        ];
        for line in &counted[..4 + usize::from(has_functions)] {
            assert_eq!(client.run(line), Value::Int(n), "{line}");
        }
        client.ok(&format!("SET key{writer}:{n} {n} EX 9999"));
        assert!(client.run(&format!("RPUSH jobs {writer}:{n}")).int() > 0);
        client.run(&format!("PUBLISH news {writer}:{n}")).int();
        count.store(n, SeqCst);
        thread::sleep(Duration::from_millis(3));
    }
}

fn read_until_end(mut next: impl FnMut() -> Value + Send + 'static) -> JoinHandle<Vec<String>> {
    let texts = std::iter::repeat_with(move || next().items().last().unwrap().text());
    thread::spawn(move || texts.take_while(|text| text != "end").collect())
}

impl Workload {
    /// BullMQ needs its keys in one slot.
    pub fn start(rig: &Rig, has_functions: bool, has_queue: bool) -> Self {
        let (mut consumer, mut subscriber) = (rig.login(0, TENANT), rig.login(1, TENANT));
        if has_functions {
            assert_eq!(consumer.call(&["FUNCTION", "LOAD", LIBRARY]), Value::bulk("counting"));
        }
        subscriber.run("SUBSCRIBE news");
        let readers = [
            read_until_end(move || consumer.run("BLPOP jobs 0")),
            read_until_end(move || subscriber.read()),
        ];
        let (stop, counts) = (Arc::<AtomicBool>::default(), Arc::<[AtomicI64; 2]>::default());
        let writers = (0..2).map(|writer| {
            let (client, stop, counts) = (rig.login(writer, TENANT), stop.clone(), counts.clone());
            thread::spawn(move || write(client, writer, has_functions, &counts[writer], &stop))
        });
        let writers = writers.collect();
        let queue = has_queue.then(|| {
            let urls = rig.ports.map(|port| format!("redis://{TENANT}:secret@127.0.0.1:{port}"));
            let mut program = node(&source("tests/clients/node/moving_queue.js"));
            let mut queue =
                Process::spawn(program.args(urls).stdin(Stdio::piped()).stdout(Stdio::piped()));
            let mut lines = BufReader::new(queue.child().stdout.as_mut().unwrap()).lines();
            assert_eq!(lines.next().unwrap().unwrap(), "started");
            queue
        });
        Self { stop, counts, writers, readers, queue }
    }

    pub fn wait_for_writes(&self) {
        for (count, writer) in self.counts.iter().zip(&self.writers) {
            let before = count.load(SeqCst);
            eventually("more has been written", || {
                assert!(!writer.is_finished(), "a writer has failed");
                count.load(SeqCst) > before + 5
            });
        }
    }

    pub fn finish(self, rig: &Rig) {
        self.wait_for_writes();
        self.stop.store(true, SeqCst);
        self.writers.into_iter().for_each(|writer| writer.join().unwrap());
        if let Some(mut queue) = self.queue {
            drop(queue.child().stdin.take());
            assert!(queue.wait().success(), "BullMQ has failed");
        }
        let mut client = rig.login(0, TENANT);
        client.run("RPUSH jobs end");
        client.run("PUBLISH news end");
        let received = self.readers.map(|reader| reader.join().unwrap());
        for (writer, count) in self.counts.iter().enumerate() {
            let numbers: Vec<_> = (1..=count.load(SeqCst)).map(|n| n.to_string()).collect();
            for (reader, texts) in ["consumer", "subscriber"].iter().zip(&received) {
                let own = texts.iter().filter_map(|text| text.strip_prefix(&format!("{writer}:")));
                let own: Vec<_> = own.collect();
                let first = numbers.iter().zip(&own).find(|(sent, received)| sent != *received);
                assert_eq!(
                    (first, own.len()),
                    (None, numbers.len()),
                    "the {reader}, from {writer}"
                );
            }
            assert!(client.run(&format!("LRANGE list{writer} 0 -1")) == Value::bulks(&numbers));
            let values = client
                .pipeline(numbers.iter().map(|n| vec!["GET".into(), format!("key{writer}:{n}")]));
            assert!(Value::Array(values) == Value::bulks(&numbers));
            assert!(client.run(&format!("TTL key{writer}:1")).int() > 0);
        }
    }
}
