//! `max_collection`, against a private server that keeps only the commands that fit.

use cotenant_testkit::{Client, Flavor, Server, Value};
use rand::prelude::*;

use crate::rig::Rig;

/// By the command that gives the length, which is also the key's name. `M` stands for a member.
const REQUESTS: [(&str, &str); 5] = [
    (
        "HLEN",
        "HSET K M 1 M 2,HMSET K M 1,HSETNX K M 1,HINCRBY K M 9007199254740993,HDEL K M M,\
         HINCRBYFLOAT K M 0.5,HSETEX K EX 1000 FIELDS 2 M 1 M 2,HSETEX K FXX FIELDS 1 M 1,\
         HSETEX K FNX FIELDS 3 M 1 M 2 M 3",
    ),
    ("SCARD", "SADD K M M M,SADD K M,SREM K M M"),
    (
        "ZCARD",
        "ZADD K 1 M 2 M,ZADD K XX CH 3 M,ZADD K NX INCR 1.5 M,ZINCRBY K 0.25 M,ZREM K M M,\
         GEOADD K CH 1 2 M 3 4 M",
    ),
    ("LLEN", "LPUSH K M M,RPUSH K M,LPOP K 2"),
    ("XLEN", "XADD K 1-* f M,XADD K NOMKSTREAM MAXLEN = 5 1-* f M,XTRIM K MAXLEN 2"),
];

#[test]
fn a_command_is_refused_exactly_if_it_would_pass_the_limit_and_is_otherwise_unchanged() {
    let rig = Rig::with(Flavor::Redis8, "[tenants.m]\npassword = 'secret-m'\nmax_collection = 5");
    let oracle = Server::start(Flavor::Redis8);
    let (rng, mut refusals) = (&mut StdRng::seed_from_u64(5), 0);
    let (mut ours, mut theirs) = (rig.login("m"), oracle.client());
    for step in 0..1500 {
        if step == 750 {
            _ = (ours.run("HELLO 3"), theirs.run("HELLO 3"));
        }
        let (key, templates) = *REQUESTS.choose(rng).unwrap();
        let words = templates.split(',').choose(rng).unwrap().split(' ').map(|word| match word {
            "K" => key.into(),
            "M" => format!("m{}", rng.random_range(0..9)),
            word => word.into(),
        });
        let line = words.collect::<Vec<_>>().join(" ");
        let requests = match rng.random_range(0..4) {
            0 => vec!["MULTI".into(), line, "EXEC".into()],
            1 => vec![format!("EVAL return(redis.pcall(unpack(ARGV))) 0 {line}")],
            _ => vec![line],
        };
        let run = |client: &mut Client| -> Value {
            client.pipeline(requests.iter().map(|it| it.split(' ').collect())).pop().unwrap()
        };
        let length = |client: &mut Client| client.run(&format!("{key} {key}")).int();
        theirs.run(&format!("COPY {key} before REPLACE"));
        let (reply, expected) = (run(&mut ours), run(&mut theirs));
        if length(&mut theirs) > 5 {
            let error = format!("{reply:?}");
            assert!(error.contains("quota exceeded: max_collection is 5"), "{requests:?}: {error}");
            theirs.ok(&format!("RENAME before {key}"));
            refusals += 1;
        } else {
            assert_eq!(reply, expected, "{requests:?}");
        }
        assert_eq!(length(&mut ours), length(&mut theirs));
    }
    assert!(refusals > 100);
    assert_eq!(rig.gateway.status().incidents.refusals["max_collection"], refusals);
    assert_eq!(ours.run("SADD HLEN m"), theirs.run("SADD HLEN m"));

    (1..=5).for_each(|id| drop(ours.run(&format!("XADD log {id} f v"))));
    assert!(ours.run("XADD log MINID 1-0 6 f v").error().contains("max_collection"));
    assert_eq!(ours.run("XADD log MINID = 2-0 6 f v").text(), "6-0");
}

#[test]
fn a_write_whose_condition_on_the_key_fails_is_not_refused() {
    let rig = Rig::with(Flavor::Valkey9, "[tenants.m]\npassword = 'secret-m'\nmax_collection = 1");
    let mut client = rig.login("m");
    let two =
        |client: &mut Client, option| client.run(&format!("HSETEX h {option} FIELDS 2 a 1 b 2"));
    assert_eq!(two(&mut client, "XX"), Value::Int(0));
    assert!(two(&mut client, "NX").error().contains("max_collection"));
    for line in ["HSETEX h FIELDS\0 2 xx 1 b 2", "ZADD z CH\0 1 a 1 b"] {
        assert!(client.run(line).error().contains("max_collection"));
    }
    client.run("HSET h c 3");
    assert_eq!(two(&mut client, "NX"), Value::Int(0));
    assert!(two(&mut client, "XX").error().contains("max_collection"));
}
