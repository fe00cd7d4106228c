//! A move erases nothing but its own copies, whatever becomes of their pools.

use cotenant_jobs::migration::{self, OldCopy, Options, Order, Phase, Place, Registry, Servers};
use cotenant_jobs::now_ms;
use cotenant_tenancy::Naming;
use cotenant_testkit::sample_data::repeat;
use cotenant_testkit::{Flavor, Server, Value, eventually};

use crate::host::{GO, Host, options, runtime, stopping};
use crate::preflight::codes;

/// As a move would have.
fn leave_copy(host: &Host, place: &Place, server: &Server, purge_at_ms: i64) {
    let servers = Servers { address: format!("127.0.0.1:{}", server.port()), run_ids: vec![] };
    let copy = OldCopy {
        place: place.clone(),
        servers,
        ignores_clients: false,
        left_at_ms: now_ms(),
        purge_at_ms,
        obstacle: None,
    };
    let add = |record: &mut migration::Record| {
        (record.old_copies, record.spared) = (vec![copy.clone()], vec![]);
        Ok(())
    };
    runtime().block_on(host.update(add)).unwrap();
}

fn load(server: &Server, name: &str, result: u32) {
    let text = format!(
        "#!lua name={name}\nredis.register_function('{name}', function() return {result} end)"
    );
    assert_eq!(server.client().call(&["FUNCTION", "LOAD", "REPLACE", &text]), Value::bulk(name));
}

fn size(server: &Server) -> i64 {
    server.client().run("DBSIZE").int()
}

#[test]
fn an_old_exclusive_server_that_has_another_use_is_spared() {
    let ([home, old, other], host) = ([Flavor::Redis70; 3].map(Server::start), Host::new());
    host.add("home", &home, "shared");
    let place = host.add("old", &old, "exclusive");
    [&old, &other].iter().for_each(|server| server.client().ok("SET k v"));
    let purge = || {
        leave_copy(&host, &place, &old, 0);
        host.resume();
        host.wait_for_purge();
        host.record().spared.pop().and_then(|copy| copy.obstacle).unwrap_or_default()
    };

    host.add("old", &old, "shared");
    assert!(purge().contains("no longer exclusive"));
    host.add("old", &other, "exclusive");
    assert!(purge().contains("other servers"));
    host.add("old", &old, "exclusive");
    host.add("second", &old, "shared");
    assert!(purge().contains("pool second has the same server"));
    assert_eq!(codes(&host, &place, true), ["same_server", "data_there"]);
    host.add("second", &other, "shared");
    old.client().run("HSET cotenant:owners shop x");
    assert!(purge().contains("shared tenants"));
    old.client().run("DEL cotenant:owners");
    assert_eq!((size(&old), size(&other)), (1, 1));

    // The pool is given away when the purge has begun.
    repeat(&old, 5000, |i| format!("SET {i} v"));
    let mut probe = old.client();
    *host.0.is_given_away.lock().unwrap() = Box::new(move |_| probe.run("DBSIZE").int() < 5001);
    assert!(purge().contains("given to tenant other"));
    assert!((4000..5001).contains(&size(&old)));

    *host.0.is_given_away.lock().unwrap() = Box::new(|_| false);
    assert_eq!((purge().as_str(), size(&old)), ("", 0));
}

#[test]
fn a_move_fails_if_its_target_is_given_other_servers_or_another_use() {
    let ([home, target, other], host) = ([Flavor::Redis70; 3].map(Server::start), Host::new());
    let from = host.add("home", &home, "shared");
    host.direct(&from).run("SET k v");
    other.client().ok("SET theirs 1");
    for (server, how, why) in
        [(&other, "exclusive", "has other servers"), (&target, "shared", "no longer exclusive")]
    {
        let to = host.add("b", &target, "exclusive");
        host.start(&to, &Options { replace: true, ..stopping() });
        host.comes_to(Phase::Waiting);
        host.add("b", server, how);
        server.client().ok("SET theirs 1");
        // The move may have noticed by itself, and then it takes no order.
        _ = runtime().block_on(migration::order(&host, GO));
        assert!(host.comes_to(Phase::Failed).obstacle.unwrap().contains(why));
        host.wait_for_purge();
        assert_eq!(server.client().run("GET theirs"), Value::bulk("1"));
    }
    assert_eq!(host.direct(&from).run("GET k"), Value::bulk("v"));
}

#[test]
fn what_other_applications_have_on_an_exclusive_server_stays() {
    let ([home, own], host) = ([Flavor::Redis70; 2].map(Server::start), Host::new());
    let from = host.add("home", &home, "shared");
    let whole = host.add("own", &own, "exclusive");
    let prefixed = Place { naming: Naming::Prefixed, ..whole.clone() };
    load(&own, "theirs", 7);
    assert_eq!(codes(&host, &whole, true), ["data_there"]);

    host.direct(&from).run("SET k v");
    host.start(&prefixed, &stopping());
    host.comes_to(Phase::Waiting);
    host.order(Order::Abort);
    host.comes_to(Phase::Aborted);
    host.wait_for_purge();
    assert_eq!((own.client().run("FCALL theirs 0").int(), size(&own)), (7, 0));

    own.client().ok("FUNCTION FLUSH");
    own.client().ok("SET theirs 1");
    leave_copy(&host, &prefixed, &own, i64::MAX);
    assert_eq!(codes(&host, &whole, true), ["data_there"]);

    let host = Host::new();
    home.client().ok("FLUSHALL");
    host.add("own", &own, "exclusive");
    let to = Place { naming: Naming::Prefixed, ..host.add("next", &home, "exclusive") };
    load(&own, "alike", 1);
    load(&home, "unlike", 2);
    assert_eq!(codes(&host, &to, true), [""; 0]);
    load(&home, "alike", 2);
    assert_eq!(codes(&host, &to, true), ["data_there"]);
}

#[test]
fn an_abort_during_the_preflight_leaves_the_target_as_it_was() {
    let ([home, target], host) = ([Flavor::Redis70; 2].map(Server::start), Host::new());
    host.add("home", &home, "shared");
    let to = host.add("b", &target, "exclusive");
    target.client().ok("SET theirs 1");
    // The preflight asks this last.
    let operator = host.clone();
    *host.0.is_given_away.lock().unwrap() = Box::new(move |_| {
        std::thread::scope(|scope| scope.spawn(|| operator.order(Order::Abort)).join().unwrap());
        false
    });
    host.start(&to, &Options { replace: true, ..options() });
    eventually("it has ended", || host.latest().phase == Phase::Aborted);
    assert_eq!((host.record().old_copies.len(), size(&target)), (0, 1));
}
