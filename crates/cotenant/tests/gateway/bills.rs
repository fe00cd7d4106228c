//! `cotenant usage`, across restarts, crashes and gateways.

use std::fs;
use std::process::Output;
use std::time::{Duration, Instant};

use cotenant_testkit::{Client, Cluster, Flavor, Pool, Server, eventually};

use crate::metered::Metered;
use crate::served::cotenant;

/// Requests that take every path through the gateway. Returns how many.
fn send(client: &mut Client, rounds: usize) -> u64 {
    let lines = "SET a 1,GET b,MGET a b c,MULTI,INCR n,EXEC,NOSUCH,SELECT 0,EVAL return(1) 0,PING";
    let lines = lines.split(',').map(|line| line.split(' ').collect());
    client.pipeline(lines.cycle().take(10 * rounds)).len() as u64
}

/// With the login.
fn visit(gateway: &Metered, rounds: usize) -> u64 {
    1 + send(&mut gateway.login("acme"), rounds)
}

fn check_restarts(pool: &dyn Pool) {
    let (mut gateway, witness) = (Metered::start(pool, ""), Metered::start(pool, ""));
    let mut sent = visit(&witness, 7);
    witness.process.terminate();
    let witness = witness.restart();
    for _ in 0..2 {
        sent += visit(&gateway, 300);
        gateway.process.terminate();
        gateway.process.wait();
        assert_eq!(witness.billed_requests(), sent);
        gateway = gateway.restart();
        assert_eq!(gateway.billed_requests(), sent);
    }

    // Nothing asks this gateway for a bill meanwhile, which would make it save.
    let (mut client, start, mut history) = (gateway.login("acme"), Instant::now(), Vec::new());
    history.push((start, sent));
    sent += 1;
    while start.elapsed() < Duration::from_secs(11) {
        sent += send(&mut client, 2);
        history.push((Instant::now(), sent));
        std::thread::sleep(Duration::from_millis(20));
    }
    gateway.process.kill();
    let ten_seconds_before = Instant::now() - Duration::from_secs(10);
    let safe = history.iter().rfind(|(at, _)| *at < ten_seconds_before).unwrap().1;
    assert!((safe..=sent).contains(&witness.billed_requests()));

    let gateway = gateway.restart();
    let billed = gateway.billed_requests();
    assert!((safe..=sent).contains(&billed), "{billed} of {safe} to {sent}");
    let billed = billed + visit(&gateway, 5);
    eventually("the other gateway has it all", || witness.billed_requests() >= billed);
    let mut gateway = gateway;
    gateway.process.kill();
    assert_eq!([gateway.restart().billed_requests(), witness.billed_requests()], [billed; 2]);
}

#[test]
fn a_restart_loses_nothing_and_a_crash_little_and_neither_counts_twice() {
    check_restarts(&Server::start(Flavor::Redis8));
}

#[test]
fn the_same_holds_on_a_cluster() {
    check_restarts(&Cluster::start(Flavor::Valkey9, 3, &[]));
}

#[test]
fn memory_that_two_gateways_see_is_billed_once() {
    const BYTES: f64 = (64 << 20) as f64;
    let server = Server::start(Flavor::Redis8);
    let gateways = [Metered::start(&server, ""), Metered::start(&server, "")];
    let written_at = Instant::now();
    gateways[0].login("acme").run(&format!("SETBIT big {} 1", 8 * BYTES as u64 - 8192));
    let used = |gateway: &Metered| {
        let status: serde_json::Value = gateway.get("/api/v1/tenants").parse().unwrap();
        status["tenants"][0]["used_memory"].as_f64().unwrap_or(0.0)
    };
    eventually("both have measured it", || gateways.iter().all(|it| used(it) > 0.99 * BYTES));
    std::thread::sleep(Duration::from_secs(12));

    let gib_hours: f64 = gateways[1].bill()["gib_hours"].as_str().unwrap().parse().unwrap();
    let seconds = gib_hours * 3600.0 * f64::from(1 << 30) / used(&gateways[0]);
    // A reading stands for the 3 s before it, and times are whole seconds.
    let most = written_at.elapsed().as_secs_f64() + 5.0;
    assert!((11.0..most).contains(&seconds), "{seconds} s of at most {most}");
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

#[test]
fn usage_outlives_its_state_pool() {
    let mut server = Server::start(Flavor::Redis70);
    let (gateway, witness) = (Metered::start(&server, ""), Metered::start(&server, ""));
    let mut client = gateway.login("acme");
    let mut sent = 1 + send(&mut client, 10);
    eventually("the usage is shared", || witness.billed_requests() == sent);

    server.process().kill();
    sent += send(&mut client, 3);
    let partial = gateway.usage(&[]);
    assert_eq!(partial.status.code(), Some(1));
    assert!(text(&partial.stderr).contains("incomplete: the state pool"), "{partial:?}");
    assert_eq!(gateway.billed_requests(), sent);
    eventually("it is noticed", || gateway.get("/metrics").contains("usage_saved_in_pool 0\n"));

    server.restart();
    server.client().ok("FLUSHALL");
    eventually("the pool has it back", || witness.billed_requests() == sent);
}

#[test]
fn bills_are_printed_in_every_format_and_follow_the_file() {
    let server = Server::start(Flavor::Redis8);
    let gateway = Metered::start(&server, "[tenants.gone]\npassword = 'secret-gone'");
    assert_eq!(visit(&gateway, 100) + send(&mut gateway.login("gone"), 1), 1011);
    let bill = gateway.bill();
    assert_eq!([&bill["cost"], &bill["currency"], &bill["tier"]], ["0.2508", "EUR", "gold"]);
    assert!(bill["in_bytes"].as_u64() > Some(20_000) && bill["out_bytes"].as_u64() > Some(5000));

    let path = gateway.dir.path().join("c.toml");
    let file = fs::read_to_string(&path).unwrap().replace("250.5", "1000");
    fs::write(&path, file.split_once("[tenants.gone]").unwrap().0).unwrap();
    gateway.process.hang_up();
    eventually("the new price applies", || gateway.bill()["cost"] == "1.0010");
    let shown = |format: &str, separator: char| {
        let output = gateway.usage(&["--from", "1d", "--format", format]);
        let cells = |line: &str| {
            let cells = Vec::from_iter(line.split(separator).filter(|cell| !cell.is_empty()));
            format!("{} {}", cells[0], cells[cells.len() - 2 - usize::from(format == "CSV")])
        };
        Vec::from_iter(text(&output.stdout).lines().map(cells))
    };
    assert_eq!(shown("table", ' '), ["TENANT COST", "acme 1.0010", "gone 0.0011", "idle 0.0000"]);
    assert_eq!(shown("CSV", ',')[..2], ["tenant cost", "acme 1.0010"]);
    let long_ago = gateway.usage(&["--month", "2020-02", "--by", "Day", "--format", "json"]);
    assert_eq!(text(&long_ago.stdout), "[]\n");
    assert!(text(&long_ago.stderr).contains("usage is kept only since"));
}

#[test]
fn what_keeps_a_command_from_the_gateway_is_explained() {
    let server = Server::start(Flavor::Redis8);
    let gateway = Metered::start(&server, "");
    let run = |args: &[&str], token: &str| {
        let mut command = cotenant();
        command.arg("usage").args(args).env("COTENANT_TOKEN", token).current_dir(&gateway.dir);
        command.env_remove("COTENANT_CONFIG").env_remove("COTENANT_ADMIN").output().unwrap()
    };
    let admin = &format!("127.0.0.1:{}", gateway.admin_port);
    fs::write(gateway.dir.path().join("token"), "secret-token\r\n").unwrap();
    assert!(run(&["--admin", admin], "secret-token").status.success());
    assert!(run(&["--admin", admin, "--token-file", "token"], "stale").status.success());
    assert!(run(&["--config", "c.toml"], "stale").status.success());

    let [closed, tenants] =
        [cotenant_testkit::free_port(), gateway.port].map(|port| format!("127.0.0.1:{port}"));
    let failures: [(Output, &str); 9] = [
        (run(&[], ""), "--config FILE or --admin URL"),
        (run(&["--admin", admin], ""), "no admin token"),
        (run(&["--admin", admin], "secret-wrong"), "does not accept this admin token"),
        (run(&["--admin", &format!("http://:secret-token@{admin}")], "x"), "takes no login"),
        (run(&["--admin", &closed], "secret-token"), "is `cotenant serve` running?"),
        (run(&["--admin", &tenants], "secret-token"), &tenants),
        (gateway.usage(&["acmee"]), "there is no tenant `acmee`"),
        (gateway.usage(&["--from", "31/01/2027"]), "`from` is not a time"),
        (gateway.usage(&["--to", "2020-01"]), "ends before it starts"),
    ];
    for (output, cause) in failures {
        let error = text(&output.stderr);
        assert!(error.contains(cause) && !error.contains("secret"), "{cause}: {error}");
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
    }
}
