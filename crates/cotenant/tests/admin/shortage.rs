//! A gateway that runs out of file descriptors, or of disk.

use std::fs::{self, File};
use std::net::TcpStream;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use cotenant_testkit::{Client, Flavor, Server, eventually};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::{Value, json};

use crate::site::{PROGRAM, Site, pool};

const URL: &str = "redis://acme:pw@host";

/// `before` is a line of shell.
fn start(server: &Server, before: &str) -> Site {
    let file = format!("{}[tenants.acme]\npassword = 'pw'", pool("main", server));
    let (mut site, mut shell) = (Site::unstarted(&file), Command::new("sh"));
    shell.args(["-c", &format!("{before}; exec \"$0\" \"$@\""), PROGRAM]);
    site.run(shell);
    site
}

fn limit(site: &Site, resource: Resource, current: Option<u64>, maximum: Option<u64>) {
    let pid = Pid::from_raw(site.process.as_ref().unwrap().id() as i32);
    prlimit(pid, resource, Rlimit { current, maximum }).unwrap();
}

fn assert_no_spin(site: &Site) {
    let process = site.process.as_ref().unwrap();
    let (before, began) = (process.cpu_time(), Instant::now());
    sleep(Duration::from_secs(1));
    // A thread that ends takes its time out of the sum.
    assert!(process.cpu_time().saturating_sub(before) < began.elapsed() / 4);
}

#[test]
fn clients_cannot_take_the_last_descriptors_and_without_any_the_gateway_carries_on() {
    let server = Server::start(Flavor::Redis8);
    let site = start(&server, "ulimit -n 128");
    let mut client = site.login(URL);
    let connect = |_| TcpStream::connect(("127.0.0.1", site.port)).unwrap();
    let flood = Vec::from_iter((0..150).map(connect));
    assert!(Client::connect(site.port).read().error().contains("max number of clients"));
    assert!(client.run("BLPOP nothing 0.01").is_null());
    site.cli("tenant add other");
    assert!(site.log().contains("or the open-file limit") && !site.log().contains("Too many open"));
    drop(flood);
    assert_eq!(client.run("INCR n").int(), 1);
    eventually("there is room again", || {
        let mut late = Client::connect(site.port);
        late.send("PING");
        late.try_read().is_ok_and(|reply| reply.error().starts_with("NOAUTH"))
    });

    limit(&site, Resource::Nofile, Some(3), Some(128));
    let mut waiting = Client::connect(site.port);
    waiting.write(b"AUTH acme pw\r\nINCR n\r\n");
    eventually("it says why", || site.log().contains("cannot accept a connection"));
    let _admin = TcpStream::connect(("127.0.0.1", site.admin_port)).unwrap();
    assert_no_spin(&site);
    assert_eq!(client.run("INCR n").int(), 2);
    assert!(client.run("SUBSCRIBE news").error().contains("was not sent"));

    limit(&site, Resource::Nofile, Some(128), Some(128));
    assert_eq!([waiting.read().text(), waiting.read().int().to_string()], ["OK", "3"]);
    assert_eq!(client.run("SUBSCRIBE news").items()[2].int(), 1);
    site.cli("tenant suspend other");
}

#[test]
fn without_disk_changes_hold_and_the_copy_catches_up_when_room_returns() {
    let server = Server::start(Flavor::Redis8);
    let site = start(&server, ":");
    (0..40).for_each(|n| _ = site.ok("POST /tenants", json!({ "id": format!("t{n}") })));
    site.cli("tenant suspend t0");
    let copy = || {
        let bytes = fs::read(site.dir.path().join("cotenant.state/state.json")).unwrap();
        serde_json::from_slice::<Value>(&bytes).unwrap()["records"].take()
    };
    // The log, begun anew, stays under the limit. The copy does not.
    File::create(site.dir.path().join("log")).unwrap();
    limit(&site, Resource::Fsize, Some(8192), None);
    site.cli("tenant suspend acme");
    site.turns_away(URL, "suspended");
    eventually("it says why", || site.log().contains("cannot keep a copy of the state"));
    assert_no_spin(&site);
    assert!(
        copy()["tenant/acme"].is_null() && copy()["tenant/t0"]["value"]["is_suspended"] == true
    );

    limit(&site, Resource::Fsize, None, None);
    eventually("it is saved", || copy()["tenant/acme"]["value"]["is_suspended"] == true);
}

#[test]
fn a_log_that_cannot_be_written_stops_nothing() {
    let server = Server::start(Flavor::Redis8);
    let site = start(&server, "exec 2>/dev/full");
    site.login(&site.cli("tenant add other")).ok("SET k v");
}
