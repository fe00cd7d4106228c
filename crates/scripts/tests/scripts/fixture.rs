//! A shared server with a confined user and a neighbour, beside a private one.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use cotenant_commands::{Reported, Table};
use cotenant_resp::{Frames, Protocol};
use cotenant_scripts::{Called, Context, Sha, acl_rules, restore_reply, wrap_script};
use cotenant_tenancy::{KeyLayout, Namespace, Naming};
use cotenant_testkit::{Client, Flavor, Server, Value, encode};

pub const SECRET: &str = "neighbours-secret";

/// A connection that keeps replies as they were on the wire.
pub struct Wire(TcpStream);

impl Wire {
    pub fn connect(server: &Server) -> Self {
        Self(server.client().stream().try_clone().unwrap())
    }

    /// Fails unless the server answers with exactly one frame.
    pub fn call<T: AsRef<[u8]>>(&mut self, args: &[T]) -> Vec<u8> {
        const END: &[u8] = b"$12\r\nend-of-reply\r\n";
        self.0.write_all(&[encode(args), encode(&["ECHO", "end-of-reply"])].concat()).unwrap();
        let (mut reply, mut chunk) = (Vec::new(), vec![0; 1 << 16]);
        while !reply.ends_with(END) {
            let read = self.0.read(&mut chunk).unwrap();
            assert!(read > 0, "the server hung up");
            reply.extend(&chunk[..read]);
        }
        reply.truncate(reply.len() - END.len());
        let first = Frames::new(&reply).next().map(|frame| frame.raw().len());
        assert_eq!(first, Some(reply.len()), "not one frame: {}", reply.escape_ascii());
        reply
    }
}

pub struct Fixture {
    pub shared: Server,
    pub private: Client,
    /// Logged in as the tenant's confined user.
    pub wire: Wire,
    pub table: Table,
    pub namespace: Namespace,
    pub protocol: Protocol,
    pub budget: Duration,
    pub restores: bool,
    confined: bool,
    /// Of the last script, if it was slow.
    pub elapsed: Option<Duration>,
    _private: Server,
}

impl Fixture {
    pub fn each() -> impl Iterator<Item = Self> {
        Flavor::SHARED.into_iter().map(|flavor| Self::start(flavor, Naming::Transparent))
    }

    pub fn start(flavor: Flavor, naming: Naming) -> Self {
        println!("on {}", flavor.name());
        let patient = ["--busy-reply-threshold", "600000"];
        let (shared, private) = (Server::start_with(flavor, &patient), Server::start(flavor));
        let mut wire = Wire::connect(&shared);
        let reply = wire.call(&["COMMAND"]);
        let table = Table::new(&Reported::from_reply(Frames::new(&reply).next().unwrap()));
        let namespace = Namespace::new(&"acme".parse().unwrap(), naming, KeyLayout::Plain);
        for key in ["tenant:acme2:", "tenant:other:", ""] {
            wire.call(&["SET", &format!("{key}{SECRET}"), SECRET]);
            wire.call(&["SET", &format!("{key}k"), SECRET]);
        }
        let user = ["ACL", "SETUSER", "acme", "reset", "on", ">pw"].map(Vec::from);
        assert_eq!(wire.call(&[&user[..], &acl_rules(&namespace, &table)].concat()), b"+OK\r\n");
        assert_eq!(wire.call(&["AUTH", "acme", "pw"]), b"+OK\r\n");
        Self {
            shared,
            private: private.client(),
            wire,
            table,
            namespace,
            protocol: Protocol::Resp2,
            budget: Duration::from_secs(600),
            restores: true,
            confined: true,
            elapsed: None,
            _private: private,
        }
    }

    pub fn drop_second_wall(&mut self) {
        (self.wire, self.confined) = (Wire::connect(&self.shared), false);
    }

    pub fn use_resp3(&mut self) {
        self.wire.call(&["HELLO", "3"]);
        self.private.run("HELLO 3");
        self.protocol = Protocol::Resp3;
    }

    /// Sends `head`, such as EVAL and a wrapped text, with the keys, arguments and context.
    pub fn invoke(
        &mut self,
        head: [&[u8]; 2],
        (keys, args): (&[&str], &[&str]),
        called: Called,
    ) -> Value {
        let (namespace, prefix) = (&self.namespace, self.namespace.database(0));
        let (databases, budget, restores) = (&Vec::from_iter(0..16), self.budget, self.restores);
        let confined = self.confined;
        let mut request = vec![head[0].to_vec(), head[1].to_vec(), keys.len().to_string().into()];
        request.extend(keys.iter().map(|key| prefix.store(key.as_bytes()).unwrap()));
        request.extend(args.iter().map(|arg| Vec::from(*arg)));
        request.push(
            Context {
                room: cotenant_scripts::Room::Enough,
                policy: "",
                epoch: 1,
                namespace,
                prefix,
                databases,
                budget,
                latest_start: None,
                confined,
                restores,
            }
            .encode(),
        );
        let (reply, mut shown) = (self.wire.call(&request), Vec::new());
        let reply = Frames::new(&reply).next().unwrap();
        self.elapsed = restore_reply(reply, called, self.protocol, &mut shown);
        Value::read(&mut &shown[..]).unwrap()
    }

    pub fn eval_with(&mut self, script: &[u8], input: (&[&str], &[&str])) -> Value {
        match wrap_script(script, &self.table) {
            Ok(text) => self.invoke([b"EVAL", &text], input, Called::Script(Sha::of(script))),
            Err(rejected) => Value::Error(String::from_utf8_lossy(&rejected.0).into()),
        }
    }

    pub fn eval(&mut self, script: &str) -> Value {
        self.eval_with(script.as_bytes(), (&[], &[]))
    }

    #[track_caller]
    pub fn agree_with(&mut self, script: &str, keys: &[&str], args: &[&str]) -> Value {
        let count = keys.len().to_string();
        let expected = self.private.call(&[&["EVAL", script, &count], keys, args].concat());
        let found = self.eval_with(script.as_bytes(), (keys, args));
        assert_eq!(found, expected, "{script} {keys:?} {args:?}");
        found
    }

    #[track_caller]
    pub fn agree(&mut self, script: &str) -> Value {
        self.agree_with(script, &[], &[])
    }
}
