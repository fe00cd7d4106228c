//! A server, or a cluster whose slots move key by key, with the few commands that the users send.
//! It redirects by the rules of Redis's `getNodeByQuery`.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_pools::{Layout, Shard};
use cotenant_resp::{Encode, Protocol};
use cotenant_tenancy::config::Endpoint;
use cotenant_tenancy::slots::{SLOTS, slot_of};
use rand::prelude::*;

pub type Words = Vec<String>;

pub struct Servers {
    ports: Vec<u16>,
    /// Of all nodes. Which of them has a key follows from its slot.
    data: BTreeMap<String, String>,
    /// The slots that have changed hands.
    owners: BTreeMap<u16, usize>,
    moves: BTreeMap<u16, Move>,
}

struct Move {
    to: usize,
    arrived: BTreeSet<String>,
}

#[derive(Default)]
pub struct Session {
    pub node: usize,
    /// The gateway's background work meets no fault, and sees no slot move.
    pub is_control: bool,
    protocol: Protocol,
    is_asking: bool,
    queued: Option<Vec<Words>>,
    is_spoiled: bool,
}

impl Session {
    pub fn on(node: usize) -> Self {
        Self { node, ..Self::default() }
    }
}

fn keys_of(words: &[String]) -> &[String] {
    match words[0].as_str() {
        "GET" | "APPEND" => &words[1..2],
        "MGET" | "EXISTS" | "WATCH" => &words[1..],
        _ => &[],
    }
}

impl Servers {
    pub fn new(ports: Vec<u16>) -> Self {
        Self { ports, data: BTreeMap::new(), owners: BTreeMap::new(), moves: BTreeMap::new() }
    }

    pub fn is_cluster(&self) -> bool {
        self.ports.len() > 1
    }

    pub fn data(&self) -> &BTreeMap<String, String> {
        &self.data
    }

    pub fn setting(&self) -> String {
        match self.is_cluster() {
            true => format!("cluster = ['127.0.0.1:{}']", self.ports[0]),
            false => format!("url = 'redis://127.0.0.1:{}'", self.ports[0]),
        }
    }

    fn slots_each(&self) -> usize {
        SLOTS.div_ceil(self.ports.len())
    }

    fn owner(&self, slot: u16) -> usize {
        self.owners.get(&slot).copied().unwrap_or(usize::from(slot) / self.slots_each())
    }

    pub fn layout(&self) -> Layout {
        let endpoint = |port: &u16| Endpoint { host: "127.0.0.1".into(), port: *port };
        let shard = |port| Shard { primary: endpoint(port), replicas: Vec::new() };
        let shards: Vec<_> = self.ports.iter().map(shard).collect();
        Layout::of_slots((0..SLOTS as u16).map(|slot| Some(&shards[self.owner(slot)]))).unwrap()
    }

    /// Takes one step in the move of some key's slot.
    pub fn reshard(&mut self, rng: &mut StdRng, may_return: bool) {
        let Some(key) = self.data.keys().choose(rng).filter(|_| rng.random_ratio(1, 2)) else {
            return;
        };
        let slot = slot_of(key.as_bytes());
        let hops = if may_return { rng.random_range(1..self.ports.len()) } else { 1 };
        let to = (self.owner(slot) + hops) % self.ports.len();
        let may_start = may_return || to != usize::from(slot) / self.slots_each();
        let in_slot = self.data.keys().filter(|key| slot_of(key.as_bytes()) == slot);
        match self.moves.get_mut(&slot) {
            None if may_start && rng.random_ratio(1, if may_return { 8 } else { 20 }) => {
                self.moves.insert(slot, Move { to, arrived: BTreeSet::new() });
            }
            None => {}
            Some(_) if may_return && rng.random_ratio(1, 5) => drop(self.moves.remove(&slot)),
            Some(under_way) => {
                match in_slot.filter(|key| !under_way.arrived.contains(*key)).choose(rng) {
                    Some(key) => drop(under_way.arrived.insert(key.clone())),
                    None => {
                        self.owners.insert(slot, under_way.to);
                        self.moves.remove(&slot);
                    }
                }
            }
        }
    }

    pub fn finish_moves(&mut self) {
        let moves = std::mem::take(&mut self.moves);
        self.owners.extend(moves.into_iter().map(|(slot, under_way)| (slot, under_way.to)));
    }

    /// Why this node does not run a command on these keys.
    fn redirect(&self, session: &Session, keys: &[String]) -> Option<String> {
        let slot = slot_of(keys.first().filter(|_| self.is_cluster())?.as_bytes());
        if keys.iter().any(|key| slot_of(key.as_bytes()) != slot) {
            return Some("CROSSSLOT Keys in request don't hash to the same slot".into());
        }
        let point = |code, node: usize| format!("{code} {slot} 127.0.0.1:{}", self.ports[node]);
        let try_again = || "TRYAGAIN Multiple keys request during rehashing of slot".into();
        match (self.owner(slot), self.moves.get(&slot)) {
            (owner, None) => (owner != session.node).then(|| point("MOVED", owner)),
            (owner, Some(Move { to, arrived })) if owner == session.node => {
                let is_here = |key: &String| self.data.contains_key(key) && !arrived.contains(key);
                let redirect =
                    if keys.iter().any(is_here) { try_again() } else { point("ASK", *to) };
                (!keys.iter().all(is_here)).then_some(redirect)
            }
            (_, Some(Move { to, arrived })) if *to == session.node && session.is_asking => {
                let are_several = keys.iter().any(|key| *key != keys[0]);
                (are_several && !keys.iter().all(|key| arrived.contains(key))).then(try_again)
            }
            (owner, _) => Some(point("MOVED", owner)),
        }
    }

    pub fn run(&mut self, session: &mut Session, mut words: Words, out: &mut Vec<u8>) {
        words[0].make_ascii_uppercase();
        let keys = match (words[0].as_str(), &session.queued) {
            ("EXEC", Some(queued)) => queued.iter().flat_map(|it| keys_of(it).to_vec()).collect(),
            _ => keys_of(&words).to_vec(),
        };
        match (self.redirect(session, &keys), words[0].as_str(), &mut session.queued) {
            (Some(redirect), name, queued) => {
                queued.take_if(|_| name == "EXEC");
                session.is_spoiled = true;
                out.error(redirect);
            }
            (_, "MULTI", queued) => {
                (*queued, session.is_spoiled) = (Some(Vec::new()), false);
                out.ok();
            }
            (_, "EXEC", queued) => match queued.take().expect("EXEC follows MULTI") {
                _ if session.is_spoiled => {
                    out.error("EXECABORT Transaction discarded because of previous errors.");
                }
                queued => {
                    out.array(queued.len());
                    queued.iter().for_each(|words| self.execute(session, words, out));
                }
            },
            (_, _, Some(queued)) => {
                queued.push(words.clone());
                out.line(b'+', b"QUEUED");
            }
            _ => self.execute(session, &words, out),
        }
        session.is_asking = words[0] == "ASKING" || session.is_asking && session.queued.is_some();
    }

    fn execute(&mut self, session: &mut Session, words: &[String], out: &mut Vec<u8>) {
        let protocol = session.protocol;
        let value = |key: &str| self.data.get(key).map(String::as_bytes);
        match Vec::from_iter(words.iter().map(String::as_str))[..] {
            ["GET", key] => out.bulk_or_null(protocol, value(key)),
            ["MGET", ref keys @ ..] => {
                out.array(keys.len());
                keys.iter().for_each(|key| out.bulk_or_null(protocol, value(key)));
            }
            ["EXISTS", ref keys @ ..] => {
                out.int(keys.iter().flat_map(|it| value(it)).count() as i64)
            }
            ["APPEND", key, tail] => {
                if let Some(under_way) = self.moves.get_mut(&slot_of(key.as_bytes()))
                    && under_way.to == session.node
                {
                    under_way.arrived.insert(key.into());
                }
                let value = self.data.entry(key.into()).or_default();
                value.push_str(tail);
                out.int(value.len() as i64);
            }
            ["ECHO", text] => out.bulk(text),
            ["PING"] => out.line(b'+', b"PONG"),
            ["ASKING" | "WATCH" | "UNWATCH" | "CLIENT", ..] => out.ok(),
            ["HELLO", version, ..] => {
                session.protocol = if version == "3" { Protocol::Resp3 } else { Protocol::Resp2 };
                let mode = if self.is_cluster() { "cluster" } else { "standalone" };
                let fields = [("server", "redis"), ("version", "8.0.0"), ("mode", mode)];
                out.map(session.protocol, fields.len() + 1);
                fields
                    .iter()
                    .for_each(|(name, value)| [name, value].iter().for_each(|it| out.bulk(it)));
                out.bulk("id");
                out.int(1);
            }
            ["INFO", ..] => {
                out.verbatim(protocol, format!("run_id:{}\r\n", session.node).as_bytes())
            }
            ["CLUSTER", "INFO" | "MYID"] => out.bulk(""),
            ["CLUSTER", "SLOTS"] => self.write_first_layout(out),
            ["HGETALL", _] => out.map(protocol, 0),
            // The gateway does without what a managed service may withhold.
            _ => out.error("ERR unknown command"),
        }
    }

    fn write_first_layout(&self, out: &mut Vec<u8>) {
        out.array(self.ports.len());
        for (node, port) in self.ports.iter().enumerate() {
            out.array(3);
            out.int((node * self.slots_each()) as i64);
            out.int(((node + 1) * self.slots_each()).min(SLOTS) as i64 - 1);
            out.array(3);
            out.bulk("127.0.0.1");
            out.int((*port).into());
            out.bulk(node.to_string());
        }
    }
}
