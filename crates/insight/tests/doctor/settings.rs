use std::fs;

use cotenant_insight::Check::*;
use cotenant_insight::Severity::*;
use cotenant_testkit::{Flavor, Server, eventually};

use crate::clinic::{Patient, repeat, start};

#[test]
fn each_risky_setting_is_mended_on_every_server() {
    for flavor in Flavor::ALL {
        let server =
            Server::start_with(flavor, &["--tcp-keepalive", "0", "--lazyfree-lazy-user-del", "no"]);
        let (patient, mut client) = (Patient::new(&server), server.client());
        repeat(&server, 6000, |i| format!("SADD tenant:{}:members m{i}", i.min(1)));
        patient.is_cured_of(MemoryLimit, Notice, "no memory limit");
        patient.is_cured_of(Keepalive, Warning, "tcp-keepalive is 0");
        patient.is_cured_of(Lazyfree, Warning, "tenant:1:members");
        client.ok("CONFIG SET maxmemory-policy allkeys-lru");
        patient.is_cured_of(EvictionPolicy, Warning, "2 tenants");
        patient.is_cured_of(OutputBuffers, Notice, "unread replies");
        client.call(&["CONFIG", "SET", "client-output-buffer-limit", "pubsub 0 0 0"]);
        patient.is_cured_of(OutputBuffers, Warning, "subscriber");
        patient.is_cured_of(Persistence, Notice, "Nothing is saved");
        client.ok("CONFIG SET auto-aof-rewrite-percentage 0");
        patient.is_cured_of(AofRewrite, Warning, "never rewritten");
        client.ok("CONFIG SET maxclients 20");
        let _idle: Vec<_> = (0..10).map(|_| server.client()).collect();
        patient.is_cured_of(Timeout, Warning, "of 20 clients");
    }
}

#[test]
fn a_fix_is_kept_in_the_servers_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "tcp-keepalive 0\n").unwrap();
    let (mut server, patient) = start(&[file.path().to_str().unwrap()]);
    patient.is_cured_of(Keepalive, Warning, "CONFIG REWRITE");
    server.restart();
    patient.is_rid_of(Keepalive);
}

#[test]
fn a_failed_save_and_a_failed_rewrite_are_severe() {
    let cases = [
        (Persistence, "BGSAVE", "dump.rdb"),
        (AofRewrite, "BGREWRITEAOF", "appendonlydir/appendonly.aof.2.base.rdb"),
    ];
    for (check, command, file) in cases {
        let (server, patient) = start(&["--appendonly", "yes"]);
        let obstacle = server.dir().join(file);
        fs::create_dir(&obstacle).unwrap();
        server.client().run(command);
        let finding = patient.shows(check, Severe, "failed");
        eventually("the obstacle is gone", || fs::remove_dir(&obstacle).is_ok());
        patient.apply(&finding);
        patient.is_rid_of(check);
    }
}

#[test]
fn a_short_accept_queue_goes_with_a_restart() {
    start(&["--tcp-backlog", "16"]).1.shows(TcpBacklog, Warning, "Set tcp-backlog to 511");
    let (_server, patient) = start(&["--tcp-backlog", "511"]);
    let with_kernel_limit = |limit| {
        patient.supposing(TcpBacklog, |node| node.host.as_mut().unwrap().somaxconn = Some(limit))
    };
    assert_eq!(with_kernel_limit(128).unwrap().commands, ["sudo sysctl -w net.core.somaxconn=511"]);
    assert_eq!(with_kernel_limit(511), None);
}
