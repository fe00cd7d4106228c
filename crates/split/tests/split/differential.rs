//! Random commands through two parties, while a third splits and merges the key.

use cotenant_resp::Protocol;
use cotenant_split::{Goal, Kind, Phase, Standing, Transfer};
use cotenant_testkit::collections::Oracle;
use cotenant_testkit::{Cluster, Flavor, Pool, Server};

use crate::fixture::{Party, SHAPE, now};

const KINDS: [Kind; 4] = [Kind::Hash, Kind::Set, Kind::Zset, Kind::List];

#[test]
fn ranges_by_name_are_like_an_ordinary_keys() {
    follows_in(&Server::start(Flavor::Redis8), Kind::Zset, "lexical", 30);
}

#[test]
fn places_are_like_an_ordinary_keys() {
    for (id, flavor) in (31..).zip([Flavor::Redis70, Flavor::Valkey9]) {
        follows_in(&Server::start(flavor), Kind::Zset, "geo", id);
    }
}

#[test]
fn numbers_are_sorted_like_an_ordinary_keys() {
    follows_in(&Server::start(Flavor::Redis8), Kind::List, "numbers", 34);
}

fn follows_an_ordinary_key(pool: &impl Pool, kind: Kind, id: u64) {
    follows_in(pool, kind, kind.name(), id);
}

fn follows_in(pool: &impl Pool, kind: Kind, commands: &'static str, id: u64) {
    let private = Server::start(pool.servers()[0].flavor());
    let mut oracle = Oracle::new(&private, commands, id);
    let (mut job, mut parties) =
        (Party::new(pool, kind, id), [0, 1].map(|_| Party::new(pool, kind, id)));
    parties[1].protocol = Protocol::Resp3;
    job.prepare();
    oracle.fill(500, |line| parties[0].run(line));
    let mut compare = |commands: usize| {
        for turn in 0..commands {
            oracle.compare(turn % 2 == 1, |line| parties[turn % 2].run(line));
        }
        if commands > 100 {
            oracle.compare_whole(|line| parties[0].run(line));
        }
    };
    compare(101);
    for goal in [Goal::Split, Goal::Whole] {
        let mut transfer = Transfer::new(goal, SHAPE);
        while job.step(&mut transfer).unwrap() != Phase::Done {
            compare(4);
        }
        let standing = now(job.split.on(&mut job.wire).tend()).unwrap();
        assert_eq!(standing, if goal == Goal::Split { Standing::Split } else { Standing::Over });
        compare(if goal == Goal::Split { 500 } else { 101 });
    }
    now(job.split.on(&mut job.wire).erase()).unwrap();
    let keys = pool.servers().iter().map(|it| it.client().run(&format!("KEYS tenant:t{id}[:@]*")));
    assert_eq!(keys.map(|keys| keys.items().len()).sum::<usize>(), 1);
}

#[test]
fn each_type_is_like_an_ordinary_key_on_redis_7() {
    let server = Server::start(Flavor::Redis70);
    (1..).zip(KINDS).for_each(|(id, kind)| follows_an_ordinary_key(&server, kind, id));
}

#[test]
fn each_type_is_like_an_ordinary_key_on_valkey() {
    let server = Server::start(Flavor::Valkey9);
    (11..).zip(KINDS).for_each(|(id, kind)| follows_an_ordinary_key(&server, kind, id));
}

#[test]
fn each_type_is_like_an_ordinary_key_on_a_cluster() {
    let cluster = Cluster::start(Flavor::Redis8, 3, &[]);
    (21..).zip(KINDS).for_each(|(id, kind)| follows_an_ordinary_key(&cluster, kind, id));
}
