//! A client of one tenant's keys in one place, and all that it can see of them.

use std::collections::{BTreeMap, HashMap};
use std::time::SystemTime;

use cotenant_commands::Table;
use cotenant_resp::RequestBuf;
use cotenant_tenancy::{KeyLayout, Namespace, Naming};
use cotenant_testkit::{Client, Server, Value};

pub const TENANT: &str = "acme";

pub struct Direct {
    namespace: Namespace,
    ports: Vec<u16>,
    /// By port and by the server's own database.
    clients: HashMap<(u16, u8), Client>,
    pub table: Table,
}

/// For each database and name: the key's contents, and its expiry time.
pub struct Data(BTreeMap<(u8, Vec<u8>), (Value, Option<i64>)>);

impl Direct {
    pub fn new(ports: Vec<u16>, layout: KeyLayout) -> Self {
        let namespace = Namespace::new(&TENANT.parse().unwrap(), Naming::Transparent, layout);
        Self { namespace, ports, clients: HashMap::new(), table: Table::known() }
    }

    pub fn private(server: &Server) -> Self {
        Self::new(vec![server.port()], KeyLayout::Bare)
    }

    fn client(&mut self, port: u16, database: u8) -> &mut Client {
        let own = if self.namespace.layout == KeyLayout::Bare { database } else { 0 };
        self.clients.entry((port, own)).or_insert_with(|| {
            let mut client = Client::connect(port);
            client.ok("CLIENT SETNAME cotenant-test");
            client.ok(&format!("SELECT {own}"));
            client
        })
    }

    pub fn call<T: AsRef<[u8]>>(&mut self, database: u8, words: &[T]) -> Value {
        let request = RequestBuf::new(words);
        let Ok(command) = self.table.resolve(request.request()) else { panic!("unknown command") };
        let mut words: Vec<_> = words.iter().map(|word| word.as_ref().to_vec()).collect();
        let prefix = self.namespace.database(database);
        command
            .keys
            .for_each(request.request(), |at| words[at] = prefix.store(&words[at]).unwrap());
        let mut port = self.ports[0];
        loop {
            match self.client(port, database).call(&words) {
                Value::Error(error) if error.starts_with("MOVED") => {
                    port = error.rsplit(':').next().unwrap().parse().unwrap();
                }
                reply => return reply,
            }
        }
    }

    pub fn run(&mut self, line: &str) -> Value {
        self.call(0, &line.split(' ').collect::<Vec<_>>())
    }

    /// It follows SELECT, and leaves functions out.
    pub fn load(&mut self, commands: impl IntoIterator<Item = Vec<String>>) {
        let mut database = 0;
        for command in commands {
            match command[0].as_str() {
                "SELECT" => database = command[1].parse().unwrap(),
                "FUNCTION" => {}
                _ => {
                    let reply = self.call(database, &command);
                    assert!(!matches!(reply, Value::Error(_)), "{:?} {reply:?}", &command[..2]);
                }
            }
        }
    }

    pub fn data(&mut self) -> Data {
        let mut data = BTreeMap::new();
        for port in self.ports.clone() {
            let is_cluster = self.client(port, 0).info("cluster_enabled").unwrap() == "1";
            let is_one = is_cluster && self.namespace.layout == KeyLayout::Bare;
            for database in 0..if is_one { 1 } else { 4 } {
                let prefix = self.namespace.database(database).clone();
                let pattern = [prefix.stored(), b"*"].concat();
                for stored in self.client(port, database).call(&[b"KEYS", &pattern[..]]).items() {
                    let name = prefix.show(stored.bytes()).unwrap();
                    data.insert((database, name.clone()), self.read(database, &name));
                }
            }
        }
        Data(data)
    }

    fn read(&mut self, database: u8, name: &[u8]) -> (Value, Option<i64>) {
        let mut ask = |before: &str, after: &[&[u8]]| {
            let before = before.split(' ').map(str::as_bytes);
            self.call(
                database,
                &before.chain([name]).chain(after.iter().copied()).collect::<Vec<_>>(),
            )
        };
        let sorted = |mut items: Vec<Value>| {
            items.sort();
            Value::Array(items)
        };
        let contents = match ask("TYPE", &[]).text().as_str() {
            "string" => ask("GET", &[]),
            "list" => ask("LRANGE", &[b"0", b"-1"]),
            "set" => sorted(ask("SMEMBERS", &[]).items().to_vec()),
            "zset" => ask("ZRANGE", &[b"0", b"-1", b"WITHSCORES"]),
            "hash" => {
                let pairs = ask("HGETALL", &[]);
                let count = (pairs.items().len() / 2).to_string();
                let fields = pairs.items().iter().step_by(2).map(Value::bytes);
                let words: Vec<_> =
                    [&b"FIELDS"[..], count.as_bytes()].into_iter().chain(fields).collect();
                let mut times = match ask("HPEXPIRETIME", &words) {
                    Value::Array(times) => times.into_iter(),
                    _ => Vec::new().into_iter(),
                };
                let field = |pair: &[Value]| {
                    Value::Array([pair, &[times.next().unwrap_or(Value::Int(-1))]].concat())
                };
                sorted(pairs.items().chunks(2).map(field).collect())
            }
            "stream" => {
                let last_id = ask("XINFO STREAM", &[]).field("last-generated-id").unwrap().clone();
                let mut all = vec![ask("XRANGE", &[b"-", b"+"]), last_id];
                for group in ask("XINFO GROUPS", &[]).items() {
                    let [name, last_id] =
                        ["name", "last-delivered-id"].map(|it| group.field(it).unwrap());
                    all.extend([name.clone(), last_id.clone()]);
                    let consumers = ask("XINFO CONSUMERS", &[name.bytes()]);
                    let names =
                        consumers.items().iter().map(|it| it.field("name").unwrap().clone());
                    all.extend(names.filter(|name| !name.bytes().is_empty()));
                    for row in ask("XPENDING", &[name.bytes(), b"-", b"+", b"999999"]).items() {
                        all.extend([0, 1, 3].map(|column| row.items()[column].clone()));
                    }
                }
                Value::Array(all)
            }
            "array" => ask("ARSCAN", &[b"0", b"99999999"]),
            _ => ask("VCARD", &[]),
        };
        let expiry = match ask("PEXPIRETIME", &[]) {
            Value::Int(at) => Some(at).filter(|at| *at >= 0),
            _ => Some(ask("PTTL", &[]).int())
                .filter(|left| *left >= 0)
                .map(|left| left + SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64),
        };
        (contents, expiry)
    }
}

fn difference(a: &Value, b: &Value) -> String {
    let (Value::Array(a), Value::Array(b)) = (a, b) else { return format!("with {a:?} for {b:?}") };
    match a.iter().zip(b).enumerate().find(|(_, (a, b))| a != b) {
        Some((at, (a, b))) => format!("at {at} {}", difference(a, b)),
        None => format!("with {} items for {}", a.len(), b.len()),
    }
}

impl Data {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Redis 6.2 does not tell expiry times exactly.
    #[track_caller]
    pub fn assert_same(&self, other: &Self, tolerance_ms: u64) {
        for key in self.0.keys().chain(other.0.keys()) {
            let name = format!("{} in database {}", key.1.escape_ascii(), key.0);
            let (Some(ours), Some(theirs)) = (self.0.get(key), other.0.get(key)) else {
                panic!("only one side has {name}");
            };
            assert!(ours.0 == theirs.0, "{name} differs {:.500}", difference(&ours.0, &theirs.0));
            let is_near = ours.1.zip(theirs.1).is_some_and(|(a, b)| a.abs_diff(b) <= tolerance_ms);
            assert!(
                is_near || ours.1 == theirs.1,
                "{name} expires at {:?} and {:?}",
                ours.1,
                theirs.1
            );
        }
    }
}
