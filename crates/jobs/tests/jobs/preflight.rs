//! What is refused or warned of before anything changes.

use cotenant_jobs::migration::{self, Options, Phase, Place, Preflight, Registry};
use cotenant_tenancy::ByteSize;
use cotenant_testkit::sample_data::{repeat, words};
use cotenant_testkit::{Cluster, Flavor, Server, Value};

use crate::host::{Host, options, runtime};

fn preflight(host: &Host, to: &Place) -> Preflight {
    runtime().block_on(migration::preflight(host, to, &options())).unwrap()
}

pub fn codes(host: &Host, to: &Place, are_refusals: bool) -> Vec<String> {
    let findings = preflight(host, to).findings.into_iter();
    findings.filter(|it| it.is_refusal == are_refusals).map(|it| it.code).collect()
}

#[test]
fn it_measures_the_tenant_and_warns_of_what_will_be_different() {
    let source = Server::start_with(Flavor::Redis8, &["--appendonly", "yes"]);
    let target = Server::start_with(Flavor::Redis70, &["--maxmemory-policy", "allkeys-lru"]);
    let host = Host::new();
    let (_, to) = (host.add("a", &source, "exclusive"), host.add("b", &target, "shared"));
    repeat(&source, 1000, |i| format!("SET {i} {}", "x".repeat(1000)));
    source.client().run("HGETDEL none FIELDS 1 f");
    let found = preflight(&host, &to);
    assert_eq!((found.keys, found.refusal()), (1000, None));
    assert!((1_000_000..1_500_000).contains(&found.bytes) && found.expected_ms > 0);
    assert_eq!(
        codes(&host, &to, false),
        ["weaker_persistence", "eviction_policy", "version", "commands"]
    );
    assert!(found.findings[3].text.ends_with(": HGETDEL"), "{found:?}");

    // It would fit, at about 90% of this, where a shared pool holds its tenants back.
    *host.0.max_memory.lock().unwrap() = Some(ByteSize(500_000));
    target.client().run("SETRANGE tenant:neighbour:k 30000000 x");
    let used: u64 = target.client().info("used_memory").unwrap().parse().unwrap();
    target.client().ok(&format!("CONFIG SET maxmemory {}", used + 5_000_000));
    assert_eq!(codes(&host, &to, true), ["no_room", "over_quota"]);
}

#[test]
fn what_the_target_cannot_hold_is_named_and_nothing_is_written() {
    let (source, old, host) =
        (Server::start(Flavor::Redis8), Server::start(Flavor::Redis62), Host::new());
    let from = host.add("a", &source, "exclusive");
    let to = host.add("old", &old, "exclusive");
    let lines = [
        "HSETEX h EX 999 FIELDS 1 f v",
        "ARSET a 0 x",
        "VADD v VALUES 1 1 x",
        "SELECT 3",
        "SET k v",
    ];
    host.direct(&from).load(lines.map(words));
    let library = "#!lua name=l\nredis.register_function('f', function() end)";
    source.client().call(&["FUNCTION", "LOAD", library]);
    host.start(&to, &options());
    let why = host.comes_to(Phase::Failed).obstacle.unwrap();
    for part in
        ["fields expire, such as \"h\"", "arrays, such as \"a\"", "vectorset", "no functions"]
    {
        assert!(why.contains(part), "{why}");
    }
    assert_eq!((old.client().run("DBSIZE").int(), host.record().old_copies.len()), (0, 0));

    assert!(codes(&host, &host.add("shared", &old, "shared"), true).contains(&"version".into()));
    let cluster = Cluster::start(Flavor::Redis8, 1, &[]);
    assert_eq!(codes(&host, &host.add("cluster", &cluster, "exclusive"), true), ["databases"]);
}

#[test]
fn a_target_that_is_not_free_or_not_fit_is_refused() {
    let ([source, target], host) = ([Flavor::Redis70; 2].map(Server::start), Host::new());
    let from = host.add("a", &source, "shared");
    assert_eq!(codes(&host, &from, true), ["already_there"]);
    assert_eq!(codes(&host, &host.add("alias", &source, "shared"), true), ["same_server"]);
    assert_eq!(codes(&host, &host.add("taken", &target, "exclusive"), true), ["occupied"]);
    let replica = target.start_replica(&[]);
    assert_eq!(codes(&host, &host.add("replica", &replica, "shared"), true), ["replica"]);

    let to = host.add("b", &target, "shared");
    target.client().ok("ACL SETUSER default -restore");
    assert_eq!(codes(&host, &to, true), ["withheld"]);
    target.client().ok("ACL SETUSER default +restore");

    host.direct(&to).run("SET theirs 1");
    host.start(&to, &options());
    assert!(host.comes_to(Phase::Failed).obstacle.unwrap().contains("--replace"));
    assert_eq!(host.direct(&to).run("GET theirs"), Value::bulk("1"));
    host.start(&to, &Options { replace: true, ..options() });
    host.comes_to(Phase::Done);
    assert!(host.direct(&to).run("GET theirs").is_null());
}

#[test]
fn a_move_needs_no_administration_rights() {
    let (servers, host) = ([Flavor::Valkey9; 2].map(Server::start), Host::new());
    let (from, to) =
        (host.add("a", &servers[0], "exclusive"), host.add("b", &servers[1], "shared"));
    host.direct(&from).run("SET k v");
    *host.0.event_classes.lock().unwrap() = "Ex".into();
    assert_eq!(codes(&host, &to, false), [""; 0]);
    servers.iter().for_each(|server| server.client().ok("ACL SETUSER default -@admin"));
    assert_eq!(codes(&host, &to, false), ["events"]);
    host.start(&to, &options());
    host.comes_to(Phase::Done);
    assert_eq!(host.direct(&to).run("GET k"), Value::bulk("v"));
}
