//! Clients of several tenants that pipeline requests on keys of the same few names.
//!
//! Every write appends a token that no other has, so a value is the log of what ran on its key.

use std::collections::VecDeque;
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::Ordering::Relaxed;

use cotenant_testkit::{Value, encode};
use rand::prelude::*;

use super::Faults;
use super::wires::{End, listen};
use crate::stream::Stream;
use crate::worker::Worker;

/// The first id starts the others, to catch a prefix that is matched too loosely.
pub const TENANTS: [&str; 3] = ["a", "a1", "a-1"];
const USERS: usize = 9;
const DEPTH: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub tenant: &'static str,
    pub database: u8,
    pub name: String,
}

#[derive(Clone, Debug)]
pub enum Asked {
    Echo(String),
    Append(Key, String),
    Get(Key),
    GetMany(Vec<Key>),
    /// Appends, after a `WATCH` or not.
    Transaction(Vec<(Key, String)>, bool),
}

#[derive(Debug)]
pub struct Exchange {
    pub connection: usize,
    pub asked: Asked,
    pub replies: Vec<Value>,
    /// In steps.
    pub sent_at: usize,
    pub answered_at: Option<usize>,
    /// Whether its client hung up before the answer.
    pub is_abandoned: bool,
}

struct User {
    end: End,
    connection: usize,
    tenant: &'static str,
    database: u8,
    greetings_due: usize,
    /// Places in the history, each with its number of commands.
    waiting: VecDeque<(usize, usize)>,
}

pub struct Users {
    pub are_busy: bool,
    door: TcpListener,
    users: Vec<User>,
    history: Vec<Exchange>,
    connections: usize,
    step: usize,
}

impl Key {
    pub fn label(&self) -> String {
        format!("{}/{}/{}#", self.tenant, self.database, self.name)
    }
}

impl Asked {
    fn commands(&self) -> Vec<Vec<&str>> {
        match self {
            Self::Echo(text) => vec![vec!["ECHO", text]],
            Self::Append(key, token) => vec![vec!["APPEND", &key.name, token]],
            Self::Get(key) => vec![vec!["GET", &key.name]],
            Self::GetMany(keys) => {
                vec![["MGET"].into_iter().chain(keys.iter().map(|key| &key.name[..])).collect()]
            }
            Self::Transaction(appends, watches) => {
                let watch = watches.then(|| vec!["WATCH", &appends[0].0.name]);
                let appends = appends.iter().map(|(key, token)| vec!["APPEND", &key.name, token]);
                watch
                    .into_iter()
                    .chain([vec!["MULTI"]])
                    .chain(appends)
                    .chain([vec!["EXEC"]])
                    .collect()
            }
        }
    }
}

impl User {
    /// Keys with the same tag share a slot.
    fn key(&self, tag: char, number: u8) -> Key {
        Key { tenant: self.tenant, database: self.database, name: format!("{{{tag}}}{number}") }
    }

    fn choose(&self, rng: &mut StdRng, serial: usize) -> Asked {
        let tag = |rng: &mut StdRng| rng.random_range('a'..='c');
        let key = |rng: &mut StdRng| self.key(tag(rng), rng.random_range(0..2));
        let append = |key: Key| (key.clone(), format!("{}{serial};", key.label()));
        // One key is read so often that its reads are coalesced.
        let hot = self.key('a', 0);
        match rng.random_range(0..40) {
            0..2 => Asked::Echo(serial.to_string()),
            2..5 => Asked::GetMany((0..rng.random_range(2..5)).map(|_| key(rng)).collect()),
            kind @ 5..8 => {
                let tag = tag(rng);
                Asked::Transaction([0, 1].map(|it| append(self.key(tag, it))).into(), kind == 5)
            }
            kind @ 8..19 => {
                let (key, token) = append(if kind < 10 { hot } else { key(rng) });
                Asked::Append(key, token)
            }
            19..25 => Asked::Get(key(rng)),
            _ => Asked::Get(hot),
        }
    }
}

impl Users {
    pub fn listen() -> Self {
        let (users, history) = Default::default();
        Self { are_busy: false, door: listen(), users, history, connections: 0, step: 0 }
    }

    pub fn history(&self) -> &[Exchange] {
        &self.history
    }

    pub fn are_answered(&self) -> bool {
        self.users.iter().all(|user| user.waiting.is_empty())
    }

    pub fn leave(&mut self) {
        self.users.clear();
    }

    fn connect(&mut self, rng: &mut StdRng, worker: &mut Worker) {
        let mut end = End::new(TcpStream::connect(self.door.local_addr().unwrap()).unwrap());
        let (socket, peer) = self.door.accept().unwrap();
        socket.set_nonblocking(true).unwrap();
        worker.shared.workers[0].clients.fetch_add(1, Relaxed);
        worker.adopt(Stream::new(mio::net::TcpStream::from_std(socket), None), peer, None, None);

        let (tenant, database) = (*TENANTS.choose(rng).unwrap(), rng.random_ratio(1, 5).into());
        let protocol = if rng.random_ratio(1, 4) { "3" } else { "2" };
        end.unsent.extend(encode(&["HELLO", protocol, "AUTH", tenant, "secret"]));
        end.unsent.extend(encode(&["SELECT", &format!("{database}")]));
        self.connections += 1;
        let (connection, waiting) = (self.connections, VecDeque::new());
        self.users.push(User { end, connection, tenant, database, greetings_due: 2, waiting });
    }

    pub fn step(&mut self, rng: &mut StdRng, faults: Faults, worker: &mut Worker) {
        self.step += 1;
        if self.are_busy && self.users.len() < USERS {
            self.connect(rng, worker);
        }
        self.users.retain_mut(|user| {
            user.end.receive();
            while let Some(reply) = user.end.take() {
                if user.greetings_due > 0 {
                    assert!(!matches!(reply, Value::Error(_)), "a login got {reply:?}");
                    user.greetings_due -= 1;
                    continue;
                }
                let (at, commands) = *user.waiting.front().expect("a reply has a request");
                let exchange = &mut self.history[at];
                exchange.replies.push(reply);
                if exchange.replies.len() == commands {
                    exchange.answered_at = Some(self.step);
                    user.waiting.pop_front();
                }
            }
            let burst =
                if self.are_busy && rng.random_ratio(1, 6) { rng.random_range(1..9) } else { 0 };
            for _ in 0..burst.min(DEPTH - user.waiting.len()) {
                let asked = user.choose(rng, self.history.len());
                let commands = asked.commands();
                commands.iter().for_each(|words| user.end.unsent.extend(encode(words)));
                user.waiting.push_back((self.history.len(), commands.len()));
                self.history.push(Exchange {
                    connection: user.connection,
                    asked,
                    replies: Vec::new(),
                    sent_at: self.step,
                    answered_at: None,
                    is_abandoned: false,
                });
            }
            user.end.send(rng, faults.delays);
            if faults.hang_ups && rng.random_ratio(1, 300) {
                user.waiting.iter().for_each(|(at, _)| self.history[*at].is_abandoned = true);
                user.end.close();
            }
            user.end.is_open()
        });
    }
}
