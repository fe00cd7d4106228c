//! A key on a server or a cluster, and any number of parties that use it.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use cotenant_resp::{Protocol, RequestBuf};
use cotenant_split::{
    Backend, Batch, Call, Error, Goal, Kind, Phase, Result, Shape, Split, Transfer,
};
use cotenant_tenancy::{KeyLayout, Namespace, Naming};
use cotenant_testkit::{Client, Pool, Value};

pub const SHAPE: Shape = Shape { buckets: 64, page: 4 };

/// Blocking connections, so every future here is ready at once.
pub struct Wire {
    /// For each shard, in each protocol.
    clients: Vec<[Client; 2]>,
    /// It dies after so many more batches, with the last of them sent.
    pub life: usize,
}

impl Backend for Wire {
    async fn send(&mut self, batch: &Batch) -> Result<Vec<u8>> {
        let dead = || Error::Reply("DEAD".into());
        self.life = self.life.checked_sub(1).ok_or_else(dead)?;
        let shards = self.clients.len();
        let shard =
            |slot: &u16| (usize::from(*slot) + 1).saturating_mul(shards).saturating_sub(1) / 16384;
        let (protocol, mut out) =
            (usize::from(batch.protocol == Protocol::Resp3), vec![Vec::new(); shards]);
        for (slot, command) in batch.slots.iter().zip(batch.commands.iter()) {
            out[shard(slot)].extend(command.raw());
        }
        self.clients.iter_mut().zip(out).for_each(|(clients, out)| clients[protocol].write(&out));
        let mut replies = Vec::new();
        for slot in &batch.slots {
            write(&self.clients[shard(slot)][protocol].read(), &mut replies);
        }
        if self.life == 0 { Err(dead()) } else { Ok(replies) }
    }

    async fn sleep(&mut self, delay: Duration) {
        std::thread::sleep(delay);
    }

    async fn keep_going(&mut self, _: usize) -> Result<()> {
        Ok(())
    }
}

fn write(value: &Value, out: &mut Vec<u8>) {
    let (header, items): (String, &[Value]) = match value {
        Value::Simple(text) => (format!("+{text}"), &[]),
        Value::Error(text) => (format!("-{text}"), &[]),
        Value::Int(number) => (format!(":{number}"), &[]),
        Value::Double(text) => (format!(",{text}"), &[]),
        Value::Bulk(bytes) => return cotenant_resp::Encode::bulk(out, bytes),
        Value::NullBulk => ("$-1".into(), &[]),
        Value::NullArray => ("*-1".into(), &[]),
        Value::Null => ("_".into(), &[]),
        Value::Array(items) => (format!("*{}", items.len()), items),
        Value::Set(items) => (format!("~{}", items.len()), items),
        Value::Map(items) => (format!("%{}", items.len() / 2), items),
        other => panic!("unexpected {other:?}"),
    };
    out.extend(format!("{header}\r\n").bytes());
    items.iter().for_each(|item| write(item, out));
}

pub fn now<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => value,
        Poll::Pending => unreachable!("the wire blocks"),
    }
}

/// What one gateway would have.
pub struct Party {
    pub split: Split,
    pub wire: Wire,
    pub protocol: Protocol,
    pub stored: Vec<u8>,
}

impl Party {
    /// The key is `k` of a tenant named after the id.
    pub fn new(pool: &impl Pool, kind: Kind, id: u64) -> Self {
        let layout = if pool.servers().len() > 1 { KeyLayout::Spread } else { KeyLayout::Plain };
        let namespace =
            Namespace::new(&format!("t{id}").parse().unwrap(), Naming::Transparent, layout);
        let stored = namespace.database(0).store(b"k").unwrap();
        let clients = pool.servers().iter().map(|server| {
            let mut clients = [server.client(), server.client()];
            clients[1].run("HELLO 3");
            clients
        });
        let wire = Wire { clients: clients.collect(), life: usize::MAX };
        Self {
            split: Split::new(&namespace, stored.clone(), kind, id),
            wire,
            protocol: Protocol::Resp2,
            stored,
        }
    }

    pub fn prepare(&mut self) {
        now(self.split.on(&mut self.wire).prepare(SHAPE)).unwrap();
    }

    pub fn run(&mut self, line: &str) -> Value {
        self.pipeline(&[line]).remove(0)
    }

    pub fn pipeline(&mut self, lines: &[impl AsRef<str>]) -> Vec<Value> {
        let calls = Vec::from_iter(lines.iter().map(|line| {
            let words: Vec<_> = line.as_ref().split(' ').collect();
            let name = String::leak(words[0].to_lowercase());
            Call { name, request: RequestBuf::new(&words), protocol: self.protocol }
        }));
        let mut replies = Vec::new();
        while replies.len() < calls.len() {
            replies.extend(now(self.split.on(&mut self.wire).execute(&calls[replies.len()..])));
        }
        replies.iter().map(|reply| Value::read(&mut &reply[..]).unwrap()).collect()
    }

    pub fn step(&mut self, transfer: &mut Transfer) -> Result<Phase> {
        now(self.split.on(&mut self.wire).step(transfer)).map(|progress| progress.phase)
    }

    pub fn reach(&mut self, goal: Goal) {
        let mut transfer = Transfer::new(goal, SHAPE);
        while self.step(&mut transfer).unwrap() != Phase::Done {}
    }
}
