//! Every command, with arguments that no client library would send.

use cotenant_commands::{Action, Flags, Table};
use cotenant_testkit::{Client, Flavor, Pool, Server, Value, encode};
use rand::prelude::*;

use crate::rig::{Rig, SPREAD};

const NUMBERS: &str = "0 1 2 3 -1 16 0.5 -0 nan inf 1e400 4294967296 9007199254740993 \
    9223372036854775807 -9223372036854775807 -9223372036854775808 18446744073709551615";
const WORDS: &str = "string list hash set zset stream {t}a {t}b * [ \\ \r\n $ > + - (1 0-1 count \
    match type limit fields streams group block store by get db replace left min ex pxat id \
    laddr maxage skipme on bcast prefix redirect noloop libraryname withcode auth setname";
const FILL: [&str; 6] = [
    "SET string 1",
    "RPUSH list 1",
    "HSET hash 1 1",
    "SADD set 1",
    "ZADD zset 1 1",
    "XADD stream * 1 1",
];
const CANARY: &str = "the-neighbours-own";

fn fuzz<P: Pool>(rig: &Rig<P>, tenant: &str, rounds: usize) {
    let mut neighbour = rig.login("a1");
    neighbour.ok(&format!("SET string {CANARY}"));
    neighbour.ok(&format!("SET {CANARY} 1"));
    let (rng, table) = (&mut StdRng::seed_from_u64(1), Table::known());
    let kinds = [NUMBERS, WORDS].map(|words| Vec::from_iter(words.split(' ').chain([""])));
    let commands = table.commands().iter().filter(|it| !matches!(it.action, Action::Refuse(_)));
    let mut client = rig.login(tenant);
    for command in commands {
        let mut draw = || {
            let mut args = Vec::from_iter(command.name.split('|'));
            let count = command.arity.unsigned_abs() as usize;
            let count = count + if command.arity < 0 { rng.random_range(0..5) } else { 0 };
            while args.len() < count {
                args.push(*kinds.choose(rng).unwrap().choose(rng).unwrap());
            }
            args
        };
        let requests = Vec::from_iter((0..rounds).map(|_| draw()));
        client.pipeline(FILL.map(|line| Vec::from_iter(line.split(' '))));
        if command.flags.has(Flags::BLOCKING) || command.action == Action::Wait {
            // They may never be answered, so their clients leave.
            requests.iter().for_each(|args| rig.login(tenant).write(&encode(args)));
        } else if !survives(&mut client, tenant, &requests) {
            let may_close = ["quit", "client|kill"].contains(&command.name);
            assert!(may_close, "the connection was closed: {requests:?}");
            client = rig.login(tenant);
        }
    }
    assert_eq!(neighbour.run("GET string"), Value::bulk(CANARY));
    assert_eq!(neighbour.run("DBSIZE"), Value::Int(2));
}

/// Reads until the replies are in step again.
fn survives(client: &mut Client, tenant: &str, requests: &[Vec<&str>]) -> bool {
    let ending = format!("RESET\r\nAUTH {tenant} secret-{tenant}\r\nECHO the-end\r\n");
    let bytes = requests.iter().flat_map(|args| encode(args)).chain(ending.bytes());
    client.write(&Vec::from_iter(bytes));
    loop {
        let Ok(reply) = client.try_read() else { return false };
        let shown = format!("{reply:?}");
        assert!(!shown.contains(CANARY) && !shown.contains("tenant:a"), "{shown} in {requests:?}");
        assert!(!shown.contains("backend"), "{shown} in {requests:?}");
        if reply == Value::bulk("the-end") {
            return true;
        }
    }
}

#[test]
fn no_arguments_harm_the_gateway_its_server_or_a_neighbour() {
    let rules = "[tenants.ruled]\npassword = 'secret-ruled'\npool = 'main'\nmax_memory = '64mb'\n\
        default_ttl = '1h'\nmax_ttl = '1d'\nmax_collection = 100\ncompress = true\n";
    let rig = Rig::in_front_of(Server::start(Flavor::Redis8), rules);
    fuzz(&rig, "a", 24);
    fuzz(&rig, "ruled", 24);
    fuzz(&Rig::on_cluster(Flavor::Valkey9, ""), SPREAD, 12);
}

#[test]
fn no_reply_can_take_all_of_a_shared_servers_memory() {
    let rig = Rig::start();
    let mut client = rig.login("a");
    client.run("SADD s member");
    assert_eq!(client.run("SRANDMEMBER s -5").items().len(), 5);
    assert!(client.run("SRANDMEMBER s -9000000000").error().contains("at most 1000000"));
    let limits = rig.server.client().run("CONFIG GET client-output-buffer-limit");
    assert!(limits.items()[1].text().starts_with("normal 1073741824 0 0 slave 268435456"));
}
