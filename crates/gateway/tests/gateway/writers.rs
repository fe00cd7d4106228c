//! Clients that push unique values while something happens to the pool, and the check of what
//! is stored against what they were told.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Instant;

use cotenant_testkit::{Client, Value, encode, eventually};

use crate::rig::login;

/// It finds its keys without declaring them, and fails if it cannot see one that always exists.
const SCRIPT: &str = "
    if not redis.call('get', ARGV[1] .. ':always') then return redis.error_reply('FALSE nil') end
    redis.call('rpush', ARGV[1] .. ':twin', ARGV[2])
    return redis.call('rpush', KEYS[1], ARGV[2])";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Plain,
    /// Each of these two also pushes to a twin list, in the same step.
    Script,
    Transaction,
    /// All three in turn, in one pipeline.
    Mixed,
}

pub struct Writer {
    pub tenant: &'static str,
    pub style: Style,
    /// Its own hash tag.
    pub list: String,
    port: u16,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    acknowledged: Vec<(u64, Instant)>,
    /// With when the last acknowledged batch was sent.
    last_sent: Option<Instant>,
    errors: Vec<(u64, String)>,
}

pub struct Writers(pub Vec<Writer>);

impl Writers {
    /// One of each style for each tenant, alternating between the gateways.
    pub fn new(ports: [u16; 2], tenants: &[&'static str]) -> Self {
        let styles = [Style::Plain, Style::Script, Style::Transaction, Style::Mixed];
        let all = tenants.iter().flat_map(|tenant| styles.map(|style| (*tenant, style)));
        let writer = |(index, (tenant, style)): (usize, _)| {
            let (list, port) = (format!("{{w{index}}}"), ports[(index + index / 4) % 2]);
            login(port, tenant).ok(&format!("SET {list}:always 1"));
            Writer { tenant, style, list, port, log: Mutex::default() }
        };
        Self(all.enumerate().map(writer).collect())
    }

    /// Keeps them writing from before `event` until after it.
    pub fn during<T>(&self, event: impl FnOnce() -> T) -> T {
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        let stopped = AtomicBool::new(false);
        thread::scope(|scope| {
            let _stop = Stop(&stopped);
            self.0.iter().for_each(|writer| drop(scope.spawn(|| writer.run(&stopped))));
            self.all_served_since(Instant::now());
            let result = event();
            self.all_served_since(Instant::now());
            result
        })
    }

    /// Waits until each has had a whole batch, sent after that moment, acknowledged. Returns when
    /// the slowest of them first had a write acknowledged.
    pub fn all_served_since(&self, moment: Instant) -> Instant {
        let logs = || self.0.iter().map(|writer| writer.log.lock().unwrap());
        eventually("every writer is served", || logs().all(|log| log.last_sent > Some(moment)));
        let first = |log: &Log| log.acknowledged.iter().map(|(_, at)| *at).find(|at| *at > moment);
        logs().filter_map(|log| first(&log)).max().unwrap()
    }

    pub fn errors(&self) -> Vec<String> {
        let of = |writer: &Writer| {
            let errors = writer.log.lock().unwrap().errors.clone();
            Vec::from_iter(
                errors.iter().map(|(_, e)| format!("{} {:?}: {e}", writer.tenant, writer.style)),
            )
        };
        self.0.iter().flat_map(of).collect()
    }

    /// Nothing is repeated, reordered, half done, or stored against a reply that said otherwise,
    /// and nothing is missing that was acknowledged after `kept_since`.
    pub fn check(&self, kept_since: Instant) {
        for writer in &self.0 {
            let (log, mut client) = (writer.log.lock().unwrap(), login(writer.port, writer.tenant));
            let mut read = |suffix: &str| -> Vec<u64> {
                let values = client.run(&format!("LRANGE {}{suffix} 0 -1", writer.list));
                let own = |value: &Value| value.text().strip_prefix(&writer.list)?.parse().ok();
                values.items().iter().map(|value| own(value).expect("its own value")).collect()
            };
            let (stored, twin, who) = (read(""), read(":twin"), (writer.tenant, writer.style));
            assert!(stored.is_sorted_by(|a, b| a < b), "{who:?} is repeated or reordered");
            let twinned = stored.iter().filter(|number| writer.style_of(**number) != Style::Plain);
            assert_eq!(twinned.copied().collect::<Vec<_>>(), twin, "{who:?} ran in part");
            let is_stored = |number: &u64| stored.binary_search(number).is_ok();
            for (number, at) in &log.acknowledged {
                assert!(*at <= kept_since || is_stored(number), "{who:?} lost {number}");
            }
            for (number, error) in &log.errors {
                assert!(
                    !error.contains("FALSE") && !error.contains("127.0.0.1"),
                    "{who:?}: {error}"
                );
                assert!(error.contains("may have run") || !is_stored(number), "{who:?}: {error}");
            }
        }
    }
}

impl Writer {
    fn style_of(&self, number: u64) -> Style {
        match self.style {
            Style::Mixed => {
                [Style::Plain, Style::Script, Style::Plain, Style::Transaction][number as usize % 4]
            }
            style => style,
        }
    }

    fn requests(&self, number: u64) -> Vec<Vec<u8>> {
        let (list, value) = (&self.list[..], &format!("{}{number}", self.list)[..]);
        let push = encode(&["RPUSH", list, value]);
        match self.style_of(number) {
            Style::Script => vec![encode(&["EVAL", SCRIPT, "1", list, list, value])],
            Style::Transaction => {
                let twin = encode(&["RPUSH", &format!("{list}:twin"), value]);
                vec![encode(&["MULTI"]), twin, push, encode(&["EXEC"])]
            }
            _ => vec![push],
        }
    }

    fn run(&self, stopped: &AtomicBool) {
        let (mut client, mut next): (Client, u64) = (login(self.port, self.tenant), 0);
        while !stopped.load(Relaxed) {
            let batch =
                Vec::from_iter((next..next + 6).map(|number| (number, self.requests(number))));
            next += 6;
            let (sent_at, newest) = (Instant::now(), encode(&["LINDEX", &self.list, "-1"]));
            let requests = batch.iter().flat_map(|(_, requests)| requests).chain([&newest]);
            client.write(&requests.flatten().copied().collect::<Vec<_>>());
            let mut is_whole = true;
            for (number, requests) in batch {
                let reply = Vec::from_iter(requests.iter().map(|_| client.read())).pop().unwrap();
                let mut log = self.log.lock().unwrap();
                match reply {
                    Value::Int(_) | Value::Array(_) => {
                        log.acknowledged.push((number, Instant::now()))
                    }
                    Value::Error(error) => {
                        is_whole = false;
                        log.errors.push((number, error));
                    }
                    other => panic!("{other:?} is no reply to a push"),
                }
            }
            match client.read() {
                Value::Error(_) | Value::Null => {}
                newest => {
                    assert!(newest.text().starts_with(&self.list), "another's reply: {newest:?}")
                }
            }
            if is_whole {
                self.log.lock().unwrap().last_sent = Some(sent_at);
            }
            thread::sleep(std::time::Duration::from_millis(5));
        }
    }
}
