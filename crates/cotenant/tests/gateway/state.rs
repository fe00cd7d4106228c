//! The state across crashes, and `cotenant state`.

use std::fs;
use std::process::Output;

use cotenant_testkit::{Client, Process, Value, eventually};

use crate::served::{Served, cotenant};

fn state(served: &Served, args: &[&str]) -> Output {
    let mut command = cotenant();
    command.arg("state").args(args).arg("--config").arg(served.config_path());
    command.current_dir(served.server.dir()).output().unwrap()
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

#[test]
fn an_export_restores_a_lost_state_and_undoes_nothing() {
    let mut served = Served::start();
    served.login("quiet").ok("SET k v");
    let export = state(&served, &["export"]).stdout;
    assert!(text(&export).contains("placement/quiet") && !text(&export).contains("secret"));
    fs::write(served.server.dir().join("backup.json"), &export).unwrap();
    served.process.terminate();
    served.process.wait();
    fs::remove_dir_all(served.server.dir().join("cotenant.state")).unwrap();
    served.server.client().ok("FLUSHALL");
    assert!(text(&state(&served, &["import", "backup.json"]).stdout).contains("restored 2 of 2"));
    assert_eq!(state(&served, &["export"]).stdout, export);

    assert!(text(&state(&served, &["place", "quiet", "--pool", "main"]).stderr).contains("--yes"));
    let placed = state(&served, &["place", "quiet", "--pool", "main", "--yes"]);
    assert!(text(&placed.stdout).contains("epoch 2"), "{placed:?}");
    assert!(text(&state(&served, &["import", "backup.json"]).stdout).contains("restored 0 of 2"));
    let refused = state(&served, &["import", "cotenant.toml"]);
    assert!(!refused.status.success() && text(&refused.stderr).contains("not a copy of the state"));
}

#[test]
fn a_flush_that_a_crash_interrupted_ends_before_the_tenant_is_served_again() {
    let mut served = Served::start();
    served.login("quiet").ok("SET k v");
    let mut direct = served.server.client();
    let fill = "for n = 1, 300000 do redis.call('SET', 'tenant:noisy:' .. n, '') end";
    direct.call(&["EVAL", fill, "0"]);
    let mut flusher = served.login("noisy");
    direct.ok("CLIENT PAUSE 60000 WRITE");
    flusher.send("FLUSHDB");
    // The server ends each moment of writing by itself, so the flush cannot outrun this thread.
    let moment = ["CLIENT UNPAUSE", "BLPOP none 0.01", "CLIENT PAUSE 60000 WRITE", "DBSIZE"];
    eventually("the flush has begun", || {
        direct.pipeline(moment.map(|line| Vec::from_iter(line.split(' '))))[3].int() < 299_000
    });
    served.process.kill();
    direct.ok("CLIENT UNPAUSE");
    assert!(direct.run("DBSIZE").int() > 100);

    served.process = Process::spawn(
        cotenant().args(["serve", "--log-level", "error", "--config"]).arg(served.config_path()),
    );
    assert!(served.process.wait_for_port(served.port));
    let mut client: Client = served.login("noisy");
    client.ok("SET later v");
    assert_eq!(client.run("KEYS *"), Value::bulks(["later"]));
    assert_eq!(served.login("quiet").run("GET k").text(), "v");
}
