use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Stdio;

use cotenant_testkit::{Client, Flavor, Process, Server, eventually};
use serde_json::Value as Json;

use crate::served::{Served, cotenant};

#[test]
fn check_reports_errors_and_warnings_with_their_lines() {
    let dir = tempfile::tempdir().unwrap();
    let check = |setting: &str| {
        let text = format!(
            "listen = '127.0.0.1:6380'\n[pools.p]\nurl = 'redis://localhost'\n[tenants.t]\npassword = 'x'\n{setting}"
        );
        fs::write(dir.path().join("c.toml"), text).unwrap();
        let output = cotenant()
            .args(["check", "--offline", "--config", "c.toml"])
            .current_dir(&dir)
            .output()
            .unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    assert_eq!(check(""), (true, String::new()));
    assert_eq!(check("weight = 2"), (true, String::new()));
    let error = "error: c.toml:6:1: unknown setting `wieght`\n  help: did you mean `weight`?\n";
    assert_eq!(check("wieght = 2"), (false, error.into()));
}

#[test]
fn check_warns_of_oversold_and_unbounded_pools_and_does_not_wait_for_silent_ones() {
    let (server, silent) =
        (Server::start(Flavor::Redis8), TcpListener::bind("127.0.0.1:0").unwrap());
    let check = |url: &str, quota: &str| {
        let tenants = ["a", "b"].map(|id| format!("[tenants.{id}]\npassword = 'x'\ntier = 't'\n"));
        let text = format!(
            "listen = '127.0.0.1:6380'\n[pools.p]\nurl = '{url}'\n[tiers.t]\nmax_memory = '{quota}'\n{}",
            tenants.concat()
        );
        fs::write(server.dir().join("c.toml"), text).unwrap();
        let output = cotenant().args(["check", "-c", "c.toml"]).current_dir(server.dir()).output();
        let output = output.unwrap();
        assert!(output.status.success());
        String::from_utf8([output.stderr, output.stdout].concat()).unwrap()
    };
    assert!(check(&server.url(), "1mb").starts_with("warning: pool `p` has no maxmemory"));
    server.client().ok("CONFIG SET maxmemory 100mb");
    assert!(check(&server.url(), "50mb").starts_with("c.toml is valid"));
    let oversold = "warning: pool `p` is oversold: its tenants' `max_memory` adds up to 120mb";
    assert!(check(&server.url(), "60mb").starts_with(oversold));
    server.client().ok("CONFIG SET maxmemory-policy volatile-lru");
    assert!(check(&server.url(), "50mb").starts_with("warning: pool `p` evicts on"));
    let unchecked = check(&format!("redis://{}", silent.local_addr().unwrap()), "60mb");
    assert!(unchecked.starts_with("the memory of pool `p` was not checked: no answer in time"));
}

#[test]
fn the_admin_routes_need_the_token_and_the_health_checks_do_not() {
    let mut served = Served::start();
    let _client = served.login("quiet");
    for path in ["/api/v1/tenants", "/api/v1/pools", "/metrics", "/nothing"] {
        for token in [None, Some(""), Some("secret-quiet"), Some("secret-toke")] {
            assert_eq!(served.get(path, token).0, 401, "{path}");
        }
    }
    let get = |path| served.get(path, Some("secret-token")).1;
    let listed: Json = serde_json::from_str(&get("/api/v1/tenants")).unwrap();
    assert_eq!(
        (&listed["tenants"][1]["id"], &listed["tenants"][1]["clients"]),
        (&"quiet".into(), &1.into())
    );
    assert!(get("/metrics").contains("cotenant_tenant_clients{tenant=\"quiet\"} 1\n"));
    assert!(!["/api/v1/tenants", "/api/v1/pools", "/metrics"].map(get).concat().contains("secret"));

    served.server.process().kill();
    eventually("it is not ready", || served.get("/readyz", None).0 == 503);
    assert_eq!(served.get("/healthz", None).0, 200);
}

#[test]
fn sighup_reloads_a_good_file_only_and_sigterm_drains() {
    let mut served = Served::start();
    let mut client = served.login("quiet");
    let good =
        fs::read_to_string(served.config_path()).unwrap().replace("secret-token", "secret-next");
    let good = good + "[tenants.new]\npassword = 'secret-new'\n";

    fs::write(served.config_path(), format!("{good}pasword = 'secret-typo'\n")).unwrap();
    served.process.hang_up();
    eventually("the reload is refused", || served.log().contains("nothing changed"));
    assert!(
        Client::connect(served.port).run("AUTH new secret-new").error().starts_with("WRONGPASS")
    );
    assert_eq!(served.get("/metrics", Some("secret-token")).0, 200);

    fs::write(served.config_path(), good).unwrap();
    served.process.hang_up();
    eventually("the reload is done", || served.log().contains("reloaded"));
    served.login("new").ok("SET k v");
    assert_eq!(served.get("/metrics", Some("secret-token")).0, 401);

    client.send("BLPOP list 0");
    eventually("it blocks", || served.server.client().info("blocked_clients").unwrap() == "1");
    served.process.terminate();
    assert!(client.read().is_null());
    assert!(served.process.wait().success());
    let log = served.log();
    assert!(log.lines().all(|line| serde_json::from_str::<Json>(line).is_ok()), "{log}");
    assert!(!log.contains("secret"), "{log}");
}

#[test]
fn the_demo_serves_the_urls_that_it_prints_and_cleans_up() {
    let dir = tempfile::tempdir().unwrap();
    let mut demo = cotenant();
    demo.arg("demo").arg("--server").arg(Flavor::Valkey9.program("redis-server"));
    let mut demo = Process::spawn(
        demo.args(["--for", "120s", "--calm", "0s"])
            .env("TMPDIR", dir.path())
            .stdout(Stdio::piped()),
    );
    let mut lines = BufReader::new(demo.child().stdout.take().unwrap()).lines().map(Result::unwrap);
    let urls: Vec<_> = lines.by_ref().filter(|line| line.contains("redis://")).take(3).collect();
    assert_eq!(urls.len(), 3);
    for line in urls {
        let id = line.split_whitespace().next().unwrap();
        let mut client = Client::connect(line.rsplit(':').next().unwrap().parse().unwrap());
        client.ok(&format!("AUTH {id} demo"));
        assert_eq!(client.run("GET greeting").text(), format!("hello from {id}"));
        eventually("it has traffic", || client.run("EXISTS visits").int() == 1);
    }
    let mut verdict = lines.by_ref().skip_while(|line| !line.contains("of the server time"));
    assert!(verdict.next().unwrap().contains("globex takes"));
    assert!(verdict.next().unwrap().contains("Its key catalog:products"));
    demo.terminate();
    assert!(demo.wait().success());
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}

#[test]
fn a_misplaced_url_is_not_echoed_with_its_password() {
    let output = cotenant().args(["serve", "redis://user:hunter2@127.0.0.1"]).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(
        message.contains("'redis://***@127.0.0.1'") && !message.contains("hunter2"),
        "{message}"
    );
    assert_eq!(output.status.code(), Some(2));
}
