//! Writers of unique values, and subscribers. All tenants use the same names, and every value
//! begins with its tenant's id.

use std::io::{self, BufReader, Write};
use std::net::TcpStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use cotenant_testkit::{Client, Value, encode, eventually};

use crate::ledger::{Attempt, Gap, Outcome, WAYS, judge};
use crate::report::Report;

/// Both of a tenant's writers write these, and they get split.
pub const SHARED_KEYS: [&str; 2] = ["list", "hash"];
const SCRIPT: &str = "return redis.call('RPUSH', KEYS[1] .. ':script', ARGV[1])";
const BUSY_PAUSE: Duration = Duration::from_millis(150);
/// Between one quiet tenant and the next.
const QUIET_PAUSE: Duration = Duration::from_millis(30);
const HUNG_UP: &str = "connection lost";
const NOT_RUN: [&str; 4] =
    ["ERR backend unavailable", "TRYAGAIN", "CLUSTERDOWN", "BUSY The script did not run"];
const MAY_HAVE_RUN: [&str; 3] = [HUNG_UP, "ERR backend connection lost", "EXECABORT"];

/// The key of each way of writing.
pub fn keys(gateway: usize) -> [String; WAYS] {
    let own = |suffix| format!("{{w{gateway}}}{suffix}");
    [own(""), own(":script"), own(":multi"), SHARED_KEYS[0].into(), SHARED_KEYS[1].into()]
}

struct Connection(BufReader<TcpStream>);

impl Connection {
    fn open(port: u16, tenant: &str) -> io::Result<Self> {
        let mut connection = Self(BufReader::new(TcpStream::connect(("127.0.0.1", port))?));
        connection.0.get_ref().set_nodelay(true)?;
        connection.send(&[&["AUTH", tenant, "secret"]]);
        let is_in = connection.read() == Value::ok();
        is_in.then_some(connection).ok_or(io::ErrorKind::PermissionDenied.into())
    }

    fn send(&mut self, commands: &[&[&str]]) {
        // The next read tells of a failure.
        let _ =
            self.0.get_mut().write_all(&Vec::from_iter(commands.iter().flat_map(|it| encode(it))));
    }

    fn read(&mut self) -> Value {
        Value::read(&mut self.0).unwrap_or_else(|_| Value::Error(HUNG_UP.into()))
    }
}

struct Writer {
    tenant: String,
    gateway: usize,
    attempts: Mutex<Vec<Attempt>>,
}

impl Writer {
    /// Returns whether the connection is still open.
    fn write(&self, connection: &mut Connection, report: &Report) -> bool {
        let Self { tenant, gateway, .. } = self;
        let value = &format!("{tenant}:{gateway}:{}", self.attempts.lock().unwrap().len())[..];
        let [plain, _, multi, list, hash] = &keys(*gateway);
        let commands: [&[&str]; 9] = [
            &["RPUSH", plain, value],
            &["EVAL", SCRIPT, "1", plain, value],
            &["MULTI"],
            &["RPUSH", multi, value],
            &["EXEC"],
            &["RPUSH", list, value],
            &["HSET", hash, value, ""],
            &["SET", "latest", value, "GET"],
            &["PUBLISH", "news", value],
        ];
        let sent = Instant::now();
        connection.send(&commands);
        let replies = commands.map(|_| connection.read());
        let outcomes = replies.each_ref().map(|reply| self.outcome(reply, report));
        let outcomes = [0, 1, 4, 5, 6].map(|index| outcomes[index]);
        self.attempts.lock().unwrap().push(Attempt { sent, answered: Instant::now(), outcomes });
        if outcomes[0] == Outcome::Acknowledged && !matches!(replies[0], Value::Int(_)) {
            report.violation(format!("{tenant} got {:?} for RPUSH", replies[0]));
        }
        if !matches!(replies[7], Value::Error(_)) && !replies[7].is_null() {
            check_owner(tenant, &replies[7].text(), report);
        }
        replies[8] != Value::Error(HUNG_UP.into())
    }

    fn outcome(&self, reply: &Value, report: &Report) -> Outcome {
        let error = match reply {
            Value::Error(error) => error,
            Value::Array(results) if results.len() == 1 => {
                return self.outcome(&results[0], report);
            }
            _ => return Outcome::Acknowledged,
        };
        let fault = report.fault.lock().unwrap().clone();
        report.count(format!("errors after {fault}: {error:.60}"), 1);
        let is_among = |known: &[&str]| known.iter().any(|start| error.starts_with(start));
        if is_among(&NOT_RUN) {
            return Outcome::Refused;
        }
        if !is_among(&MAY_HAVE_RUN) {
            report.violation(format!("{} got \"{error}\" after {fault}", self.tenant));
        }
        Outcome::Unknown
    }

    /// Returns how many acknowledged writes are kept, and how many were lost in gaps.
    fn audit(&self, client: &mut Client, gaps: &[Gap], report: &Report) -> [usize; 2] {
        let (tenant, attempts) = (&self.tenant, self.attempts.lock().unwrap().clone());
        let gaps = Vec::from_iter(gaps.iter().filter(|gap| gap.tenants.contains(tenant)));
        let (start, mut sums) = (format!("{tenant}:{}:", self.gateway), [0, 0]);
        for (way, key) in keys(self.gateway).iter().enumerate() {
            let is_hash = key == SHARED_KEYS[1];
            let read = if is_hash { format!("HKEYS {key}") } else { format!("LRANGE {key} 0 -1") };
            let values = client.run(&read);
            if let Value::Error(error) = &values {
                report.violation(format!("{tenant} cannot read {key}: {error}"));
                continue;
            }
            let values = values.items().iter().map(Value::text);
            let values = values.inspect(|value| check_owner(tenant, value, report));
            let mut stored =
                Vec::from_iter(values.filter_map(|it| it.strip_prefix(&start)?.parse().ok()));
            if is_hash {
                stored.sort();
            }
            let verdict = judge(&attempts, way, &stored, &gaps);
            for (what, first, count) in verdict.faults {
                let sent = report.time(attempts[first].sent);
                report.violation(format!("{count} {what} in {key}, from {start}{first} at {sent}"));
            }
            sums = [sums[0] + verdict.kept, sums[1] + verdict.lost_in_gaps];
        }
        sums
    }
}

fn check_owner(tenant: &str, value: &str, report: &Report) {
    if value.split(':').next() != Some(tenant) {
        report.violation(format!("{tenant} has seen {value}"));
    }
}

fn listen(mut connection: Connection, tenant: &str, report: &Report) {
    connection.send(&[&["PSUBSCRIBE", "*"]]);
    let mut latest = [None; 2];
    while let Value::Array(message) = connection.read() {
        let Some(value) = message.get(3).map(Value::text) else { continue };
        check_owner(tenant, &value, report);
        let [number, gateway] =
            [0, 1].map(|n| value.rsplit(':').nth(n).unwrap().parse::<usize>().unwrap());
        if latest[gateway].replace(number) == Some(number) {
            report.violation(format!("{value} was heard twice"));
        }
        report.count("messages heard", 1);
    }
}

pub struct Load {
    writers: Vec<Arc<Writer>>,
    /// How many of the first writers are busy tenants'.
    busy: usize,
    threads: Vec<JoinHandle<()>>,
    is_over: Arc<AtomicBool>,
    report: Arc<Report>,
}

impl Load {
    /// A busy tenant writes through both gateways, and listens. Quiet ones take turns.
    pub fn start(ports: [u16; 2], busy: &[String], quiet: &[String], report: Arc<Report>) -> Self {
        let (writers, threads, is_over) = Default::default();
        let mut load = Self { writers, busy: busy.len() * 2, threads, is_over, report };
        for (index, tenant) in busy.iter().enumerate() {
            (0..2).for_each(|gateway| load.write(ports, gateway, [tenant], BUSY_PAUSE));
            let (tenant, is_over, report) =
                (tenant.clone(), load.is_over.clone(), load.report.clone());
            thread::spawn(move || {
                while !is_over.load(Relaxed) {
                    if let Ok(connection) = Connection::open(ports[index % 2], &tenant) {
                        listen(connection, &tenant, &report);
                    }
                    thread::sleep(BUSY_PAUSE);
                }
            });
        }
        for (gateway, half) in quiet.chunks(quiet.len().div_ceil(2)).enumerate() {
            load.write(ports, gateway, half, QUIET_PAUSE);
        }
        load
    }

    fn write<'a>(
        &mut self,
        ports: [u16; 2],
        gateway: usize,
        tenants: impl IntoIterator<Item = &'a String>,
        pause: Duration,
    ) {
        let writer =
            |id: &String| Writer { tenant: id.clone(), gateway, attempts: Mutex::default() };
        let writers = Vec::from_iter(tenants.into_iter().map(writer).map(Arc::new));
        self.writers.extend(writers.clone());
        let (is_over, report) = (self.is_over.clone(), self.report.clone());
        self.threads.push(thread::spawn(move || {
            let mut connections = Vec::from_iter(writers.iter().map(|_| None));
            for index in (0..writers.len()).cycle().take_while(|_| !is_over.load(Relaxed)) {
                let (writer, open) = (&writers[index], connections[index].take());
                let open = open.or_else(|| Connection::open(ports[gateway], &writer.tenant).ok());
                connections[index] =
                    open.and_then(|mut it| writer.write(&mut it, &report).then_some(it));
                thread::sleep(pause);
            }
        }));
    }

    pub fn wait_until_served(&self) {
        let now = Instant::now();
        for writer in &self.writers[..self.busy] {
            let is_new =
                |it: &Attempt| it.sent > now && it.outcomes == [Outcome::Acknowledged; WAYS];
            eventually(
                &format!("{} is served by gateway {}", writer.tenant, writer.gateway),
                || writer.attempts.lock().unwrap().last().is_some_and(is_new),
            );
        }
    }

    /// Returns how many acknowledged writes are kept, and how many were lost in gaps.
    pub fn audit(&self, login: impl Fn(&str) -> Client, gaps: &[Gap]) -> [usize; 2] {
        let each =
            self.writers.iter().map(|it| it.audit(&mut login(&it.tenant), gaps, &self.report));
        each.fold([0, 0], |sum, one| [sum[0] + one[0], sum[1] + one[1]])
    }

    /// How many quiet tenants have connected to a gateway.
    pub fn quiet_clients(&self, gateway: usize) -> usize {
        let quiet = self.writers[self.busy..].iter().filter(|it| it.gateway == gateway);
        quiet.filter(|it| !it.attempts.lock().unwrap().is_empty()).count()
    }

    pub fn stop(&mut self) {
        self.is_over.store(true, Relaxed);
        eventually("every request is answered", || {
            self.threads.iter().all(JoinHandle::is_finished)
        });
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
    }
}
