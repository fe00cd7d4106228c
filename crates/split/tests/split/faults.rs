//! Losses, deaths and races.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use cotenant_split::{Goal, Kind, Phase, Standing, Transfer};
use cotenant_testkit::collections::Oracle;
use cotenant_testkit::{Flavor, Server, Value, eventually};

use crate::fixture::{Party, SHAPE, now};

fn add(kind: Kind, n: usize) -> String {
    match kind {
        Kind::Hash => format!("HSET k m{n} 1"),
        Kind::Set => format!("SADD k m{n}"),
        Kind::Zset => format!("ZADD k {n} m{n}"),
        Kind::List => format!("RPUSH k m{n}"),
    }
}

fn filled(server: &Server, kind: Kind, members: usize) -> Party {
    let mut party = Party::new(server, kind, kind as u64);
    party.prepare();
    party.pipeline(&Vec::from_iter((0..members).map(|n| add(kind, n))));
    party
}

fn split(server: &Server, kind: Kind, members: usize) -> Party {
    let mut party = filled(server, kind, members);
    party.reach(Goal::Split);
    party
}

fn is_lost(reply: &Value) -> bool {
    matches!(reply, Value::Error(text) if text.starts_with("SPLITLOST"))
}

#[test]
fn a_lost_bucket_is_an_error_even_after_a_write_to_it() {
    let server = Server::start(Flavor::Redis8);
    let cases = [
        (
            Kind::Hash,
            "*:7",
            "HGET k m#|HINCRBY k m# 1|HDEL k x#|HSET k n# 1",
            "HLEN k|HGETALL k|HRANDFIELD k",
        ),
        (Kind::Set, "*:7", "SISMEMBER k m#|SADD k m#", "SCARD k|SMEMBERS k|SPOP k"),
        (
            Kind::Zset,
            "*:7",
            "ZSCORE k m#|ZINCRBY k 1 m#",
            "ZCARD k|ZRANGE k 0 0|ZPOPMIN k|ZRANK k m1|SORT k ALPHA|GEORADIUS k 0 0 1 m",
        ),
        (
            Kind::List,
            "*chunk*:7",
            "LINDEX k #",
            "LRANGE k 0 -1|LPOS k none|LREM k 0 none|SORT k ALPHA",
        ),
    ];
    for (kind, part, points, wholes) in cases {
        let mut party = split(&server, kind, 600);
        let parts = server.client().run(&format!("KEYS tenant:t{}@split{part}", kind as u64));
        assert_eq!(server.client().call(&[b"DEL", parts.items()[0].bytes()]).int(), 1);
        for point in points.split('|') {
            let replies = party
                .pipeline(&Vec::from_iter((0..600).map(|n| point.replace('#', &n.to_string()))));
            let lost = replies.iter().filter(|reply| is_lost(reply)).count();
            assert!((1..40).contains(&lost), "{point}: {lost}");
            assert!(!replies.iter().any(Value::is_null), "{point}");
        }
        wholes.split('|').for_each(|whole| assert!(is_lost(&party.run(whole)), "{whole}"));
        assert_eq!(party.run("DEL k").int(), 1);
        assert_eq!(party.run(&add(kind, 0)).int(), 1);
    }
}

#[test]
fn a_lost_manifest_is_an_error_until_the_key_is_deleted() {
    let server = Server::start(Flavor::Redis8);
    split(&server, Kind::Hash, 100);
    let manifest = server.client().run("KEYS *manifest");
    server.client().call(&[b"DEL", manifest.items()[0].bytes()]);
    let mut party = Party::new(&server, Kind::Hash, 0);
    assert!(is_lost(&party.run("HGET k m1")));
    assert_eq!(party.run("DEL k").int(), 1);
    assert_eq!(party.run("HLEN k").int(), 0);
}

#[test]
fn a_key_ends_for_every_party_at_once() {
    for end in ["DEL k", "PEXPIRE k 1", "EXPIREAT k 1", "PEXPIRE k 400", "HDEL k m0 m1 m2"] {
        let server = Server::start(Flavor::Redis8);
        let (mut one, mut other) =
            (split(&server, Kind::Hash, 3), Party::new(&server, Kind::Hash, 0));
        assert_eq!(other.run("HGET k m1").text(), "1");
        assert!(one.run(end).int() > 0);
        let exists = || server.client().call(&[b"EXISTS", &one.stored[..]]).int() == 1;
        eventually("the key has gone", || (!exists(), other.run("HGET k m1")).0);
        assert!(other.run("HGET k m1").is_null(), "{end}");
        assert_eq!(other.run("HSET k m1 new").int(), 1);
        assert_eq!(one.run("HGETALL k"), Value::bulks(["m1", "new"]));
        assert_eq!(now(one.split.on(&mut one.wire).tend()), Ok(Standing::Over));
        now(one.split.on(&mut one.wire).erase()).unwrap();
        assert_eq!(server.client().run("DBSIZE").int(), 1);
    }
}

#[test]
fn a_job_that_dies_at_any_point_is_carried_on_or_called_off() {
    for kind in [Kind::Hash, Kind::Zset, Kind::List] {
        let (server, private) = (Server::start(Flavor::Redis8), Server::start(Flavor::Redis8));
        let (mut party, mut oracle) =
            (Party::new(&server, kind, 5), Oracle::new(&private, kind.name(), 5));
        party.prepare();
        oracle.fill(60, |line| party.run(line));
        let manifest = server.client().run("KEYS *manifest").items()[0].text();
        for goal in [Goal::Split, Goal::Whole] {
            for life in (1..30).chain((1..).map(|n| 30 + 7 * n)) {
                let (mut job, mut transfer) =
                    (Party::new(&server, kind, 5), Transfer::new(goal, SHAPE));
                job.wire.life = life;
                let end = (0..)
                    .map(|_| job.step(&mut transfer))
                    .find(|it| !it.as_ref().is_ok_and(|it| *it != Phase::Done));
                // As if the time for which it closed the key had passed.
                if server.client().call(&["HEXISTS", &manifest, "closed"]).int() == 1 {
                    server.client().call(&["HSET", &manifest, "closed", "1"]);
                }
                (0..2).for_each(|_| oracle.compare(false, |line| party.run(line)));
                if end == Some(Ok(Phase::Done)) {
                    break;
                }
                if goal == Goal::Whole && life == 15 {
                    party.reach(Goal::Split);
                }
            }
            oracle.compare_whole(|line| party.run(line));
        }
    }
}

#[test]
fn a_split_that_is_called_off_leaves_the_key_as_it_was() {
    for (kind, steps) in [(Kind::Hash, 0), (Kind::Hash, 1), (Kind::Zset, 4), (Kind::List, 4)] {
        let server = Server::start(Flavor::Redis70);
        let (mut party, mut transfer) =
            (filled(&server, kind, 200), Transfer::new(Goal::Split, SHAPE));
        party.run("EXPIREAT k 4000000000");
        (0..steps).for_each(|_| assert_ne!(party.step(&mut transfer), Ok(Phase::Done)));
        party.run(&add(kind, 200));
        party.reach(Goal::Whole);
        now(party.split.on(&mut party.wire).erase()).unwrap();
        let (mut direct, key) = (server.client(), String::from_utf8(party.stored).unwrap());
        let length = ["HLEN", "SCARD", "ZCARD", "LLEN"][kind as usize];
        assert_eq!(direct.call(&[length, &key]).int(), 201);
        assert_eq!(direct.call(&["EXPIRETIME", &key]).int(), 4_000_000_000);
        assert_eq!(direct.run("DBSIZE").int(), 1);
    }
}

#[test]
fn racing_parties_pop_each_member_once_while_the_key_is_split_and_merged() {
    let server = &Server::start(Flavor::Redis8);
    for (kind, pop) in
        [(Kind::Set, "SPOP k 2"), (Kind::Zset, "ZPOPMIN k 2"), (Kind::List, "LPOP k 2")]
    {
        let (mut job, is_done) = (filled(server, kind, 400), &AtomicBool::new(false));
        let race = |racer: usize| {
            let (mut party, mut added, mut popped) =
                (Party::new(server, kind, kind as u64), 0, Vec::new());
            while !is_done.load(Relaxed) && added < 2000 {
                for _ in 0..2 {
                    assert!(party.run(&add(kind, 1000 + 3 * added + racer)).int() > 0);
                    added += 1;
                }
                popped.extend(party.run(pop).items().iter().map(Value::text));
                thread::sleep(std::time::Duration::from_millis(2));
            }
            (added, popped)
        };
        let results = thread::scope(|scope| {
            let racers = [0, 1, 2].map(|racer| scope.spawn(move || race(racer)));
            job.reach(Goal::Split);
            job.reach(Goal::Whole);
            is_done.store(true, Relaxed);
            racers.map(|racer| racer.join().unwrap())
        });
        let added = 400 + results.iter().map(|(added, _)| added).sum::<usize>();
        let rest = job.run(&pop.replace('2', "1000")).items().iter().map(Value::text).collect();
        let all = results.into_iter().map(|(_, popped)| popped).chain([rest]).flatten();
        let all: Vec<_> = all.filter(|word| word.starts_with('m')).collect();
        assert_eq!((all.len(), BTreeSet::from_iter(&all).len()), (added, added), "{kind:?}");
    }
}

#[test]
fn a_lists_merge_ends_although_more_is_pushed_than_each_step_moves() {
    let server = Server::start(Flavor::Redis8);
    let (mut party, mut transfer) =
        (split(&server, Kind::List, 200), Transfer::new(Goal::Whole, SHAPE));
    let (mut length, mut steps) = (200, 0);
    while party.step(&mut transfer).unwrap() != Phase::Done {
        let elements = Vec::from_iter((length..length + 40).map(|n| format!("m{n}")));
        length = party.run(&format!("RPUSH k {}", elements.join(" "))).int();
        steps += 1;
        assert!(steps < 100, "it has been outrun");
    }
    let all = party.run("LRANGE k 0 -1");
    assert!(all.items().iter().map(Value::text).eq((0..length).map(|n| format!("m{n}"))));
}

#[test]
fn an_expiry_that_is_first_set_during_the_second_walk_is_kept() {
    let server = Server::start(Flavor::Redis8);
    let mut party = filled(&server, Kind::Hash, 600);
    let mut transfer = Transfer::new(Goal::Split, SHAPE);
    while party.step(&mut transfer).unwrap() != Phase::Verifying {}
    let mut fields = 0;
    while party.step(&mut transfer).unwrap() != Phase::Done {
        party.run(&format!("HEXPIREAT k 4000000000 FIELDS 1 m{fields}"));
        fields += 1;
    }
    let times = party
        .pipeline(&Vec::from_iter((0..fields).map(|n| format!("HEXPIRETIME k FIELDS 1 m{n}"))));
    assert!(fields > 5 && times.iter().all(|it| it.items()[0].int() == 4_000_000_000));
}

#[test]
fn a_hash_is_split_and_merged_while_expired_fields_are_still_counted() {
    for flavor in [Flavor::Redis8, Flavor::Valkey90] {
        let server = Server::start_with(flavor, &["--enable-debug-command", "yes"]);
        server.client().ok("DEBUG SET-ACTIVE-EXPIRE 0");
        let mut party = filled(&server, Kind::Hash, 600);
        for (goal, fields, left) in [(Goal::Split, 0..100, 500), (Goal::Whole, 100..200, 400)] {
            let mut transfer = Transfer::new(goal, SHAPE);
            let each = |words: &str| {
                Vec::from_iter(fields.clone().map(|n| format!("{words} FIELDS 1 m{n}")))
            };
            party.pipeline(&each("HEXPIRE k 30"));
            while party.step(&mut transfer).unwrap() != Phase::Verifying {}
            // The source goes on counting these, and the copy is rid of them.
            party.pipeline(&each("HPEXPIRE k 1"));
            eventually("they have expired", || party.run("HKEYS k").items().len() == left);
            while party.step(&mut transfer).unwrap() != Phase::Done {}
            assert_eq!(party.run("HKEYS k").items().len(), left);
        }
    }
}

#[test]
fn the_flaws_of_valkey_9_are_met_neither_on_a_split_key_nor_on_one_that_was() {
    let server = Server::start_with(Flavor::Valkey90, &["--enable-debug-command", "yes"]);
    let mut party = filled(&server, Kind::Hash, 600);
    party.reach(Goal::Split);
    for (live, count) in [(120, 110), (30, 35)] {
        server.client().ok("DEBUG SET-ACTIVE-EXPIRE 0");
        let ends = (live..600).map(|n| format!("HPEXPIRE k 1 FIELDS 1 m{n}"));
        party.pipeline(&Vec::from_iter(ends));
        eventually("they have expired", || party.run("HKEYS k").items().len() == live);
        for _ in 0..20 {
            let drawn = party.run(&format!("HRANDFIELD k {count}"));
            assert!((1..=live.min(count)).contains(&drawn.items().len()));
        }
        server.client().ok("DEBUG SET-ACTIVE-EXPIRE 1");
        party.reach(Goal::Whole);
    }

    server.client().ok("DEBUG SET-ACTIVE-EXPIRE 0");
    party.prepare();
    party.reach(Goal::Split);
    party.pipeline(&Vec::from_iter((0..30).map(|n| format!("HPEXPIRE k 1 FIELDS 1 m{n}"))));
    eventually("no field is left to draw", || party.run("HRANDFIELD k").is_null());

    let mut party = filled(&server, Kind::Set, 10);
    party.reach(Goal::Split);
    assert!(party.run("HPERSIST k FIELDS 2 f g").error().starts_with("WRONGTYPE"));
}

#[test]
fn a_copy_takes_nothing_from_a_shelf_that_has_been_lost() {
    for (kind, steps) in [(Kind::Hash, 3), (Kind::Set, 3), (Kind::Hash, 30)] {
        let server = Server::start(Flavor::Redis8);
        let (mut party, mut transfer) =
            (filled(&server, kind, 800), Transfer::new(Goal::Split, SHAPE));
        (0..steps).for_each(|_| assert_ne!(party.step(&mut transfer), Ok(Phase::Done)));
        let shelf = server.client().run("KEYS *:1:0:shelf");
        assert_eq!(server.client().call(&[b"DEL", shelf.items()[0].bytes()]).int(), 1);
        let failure = (0..100).find_map(|_| party.step(&mut transfer).err());
        assert_eq!(failure, Some(cotenant_split::Error::Lost));
    }
}

#[test]
fn a_scan_that_spans_a_split_and_a_merge_misses_nothing() {
    let server = Server::start(Flavor::Valkey9);
    let mut party = filled(&server, Kind::Set, 2000);
    let (mut cursor, mut seen) = ("0".to_owned(), BTreeSet::new());
    for page in 0.. {
        match page {
            3 => party.reach(Goal::Split),
            30 => party.reach(Goal::Whole),
            _ => {}
        }
        let reply = party.run(&format!("SSCAN k {cursor} COUNT 10"));
        seen.extend(reply.items()[1].items().iter().map(Value::text));
        cursor = reply.items()[0].text();
        assert!(cursor.parse::<u64>().unwrap() < 1 << 53);
        if cursor == "0" {
            break;
        }
    }
    assert_eq!(seen.len(), 2000);
}
