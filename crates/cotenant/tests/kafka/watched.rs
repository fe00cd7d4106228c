//! A gateway that watches its file's consumer group.

use std::process::Command;

use cotenant_testkit::{Flavor, Process, Server, free_port};

use crate::support::*;

#[test]
fn a_parked_tenant_raises_an_alert_on_the_gateway() {
    let kafka = Kafka::shared();
    let mut load = Load::new(&kafka, "watched", 1, "");
    load.send(&kafka, &["stuck0", "healthy"], 60);
    let endpoint = Endpoint::with_stuck(Answer::Refuse);
    let dispatch = kafka.reader("dispatch", "watched").args(&format!("--url {}", endpoint.url));
    let mut running = dispatch.start();
    running.until("the healthy tenant has all", || endpoint.received().has_all(&load, "healthy"));
    running.until("the other is parked", || {
        !kafka.committed("watched", "watched").is_empty()
            && kafka.lag("watched").get("stuck0").is_some_and(|lag| lag.parked)
    });
    running.stop();

    let (server, port) = (Server::start(Flavor::Redis8), free_port());
    let file = ConfigFile::new(&format!(
        "listen = '127.0.0.1:0'\n[admin]\nlisten = '127.0.0.1:{port}'\ntoken = 't'\n\
         [pools.main]\nurl = '{}'\n[alerts]\nafter = '0s'\n\
         [kafka]\nbrokers = '{}'\nfrom = 'watched'\ngroup = 'watched'\n",
        server.url(),
        kafka.address,
    ));
    let cotenant = |name| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cotenant"));
        command.args([name, "--config"]).arg(&file.path);
        command
    };
    let _gateway = Process::spawn(&mut cotenant("serve"));
    until("the alert shows", || {
        let shown = String::from_utf8(cotenant("top").output().unwrap().stdout).unwrap();
        shown.contains("kafka-parked: Tenant stuck0 is parked") && shown.contains("with 30 records")
    });
}
