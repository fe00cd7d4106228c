use std::io::Write;
use std::net::Shutdown;
use std::thread;

use cotenant_testkit::{Flavor, Server, Value, encode, eventually};

use crate::rig::Rig;

const SMALL: &str =
    "[limits]\nmax_request = '2mb'\nclient_buffer = '8mb'\ntenant_buffer = '16mb'\n";

fn set(key: &str, bytes: usize) -> Vec<u8> {
    encode(&[b"SET", key.as_bytes(), &vec![b'v'; bytes]])
}

#[test]
fn bad_frames_end_their_own_connection_after_the_replies_before_them() {
    let rig = Rig::start();
    let mut neighbour = rig.login("a1");
    let frames: [&[u8]; 8] = [
        b"*x\r\n",
        b"*1\r\n$-1\r\n",
        b"*2\r\n$3\r\nGET\r\n$1\r\nk..*1\r\n$4\r\nPING\r\n",
        b"*1\r\n*1\r\n*1\r\n*1\r\n",
        b"*2147483647\r\n",
        b"*2\r\n$3\r\nGET\r\n$600000000\r\n",
        b"GET \"k\r\n",
        b"*1\r\n$04\r\nPING\r\n",
    ];
    for (count, frame) in (1..).zip(frames) {
        let mut client = rig.login("a");
        client.write(&[b"\r\n*0\r\nINCR n\r\n", frame, b"INCR n\r\n"].concat());
        assert_eq!(client.read().int(), count);
        assert!(
            client.read().error().starts_with("ERR Protocol error: "),
            "{}",
            frame.escape_ascii()
        );
        assert!(client.is_closed());
        assert_eq!(neighbour.run("INCR n").int(), count);
    }
}

#[test]
fn a_request_sent_byte_by_byte_is_the_same_request() {
    let rig = Rig::start();
    let mut client = rig.login("a");
    for byte in [set("k", 20), b"STRLEN k\r\n".to_vec()].concat() {
        client.write(&[byte]);
        thread::sleep(std::time::Duration::from_millis(1));
    }
    assert_eq!([client.read(), client.read()], [Value::ok(), Value::Int(20)]);
}

#[test]
fn a_request_that_the_server_would_hang_up_on_is_refused_first() {
    let server = Server::start_with(Flavor::Redis8, &["--proto-max-bulk-len", "1mb"]);
    let url = server.url();
    let rig = Rig::on(server, &url, "");
    let mut client = rig.login("a");
    client.write(&set("k", 1 << 20)[..100]);
    assert!(client.read().error().contains("the limit for a request is"));
}

#[test]
fn requests_sent_just_before_hanging_up_still_run() {
    let rig = Rig::start();
    let mut client = rig.login("a");
    client.write(&b"INCR n\r\n".repeat(5000));
    client.stream().shutdown(Shutdown::Write).unwrap();
    (1..=5000).for_each(|n| assert_eq!(client.read().int(), n));
    assert!(client.is_closed());
}

#[test]
fn a_pipeline_written_whole_before_any_read_completes() {
    let rig = Rig::start();
    let mut client = rig.login("a");
    client.write(&set("k", 200));
    client.write(&encode(&["GET", "k"]).repeat(200_000));
    assert_eq!(client.read(), Value::ok());
    (0..200_000).for_each(|_| assert_eq!(client.read().bytes().len(), 200));
}

#[test]
fn a_slow_reader_of_large_replies_is_slowed_and_not_dropped() {
    let rig = Rig::with(Flavor::Redis8, SMALL);
    let mut client = rig.login("a");
    client.write(&set("k", 100_000));
    assert_eq!(client.read(), Value::ok());
    client.run("GET k");
    client.write(&b"GET k\r\n".repeat(1000));
    eventually("replies pile up", || rig.gateway.status().buffered_bytes > 1 << 20);
    assert_eq!(rig.login("a1").run("PING").text(), "PONG");
    (0..1000).for_each(|_| assert_eq!(client.read().bytes().len(), 100_000));
    eventually("all is given back", || rig.gateway.status().buffered_bytes == 0);
}

#[test]
fn a_client_that_never_reads_is_closed_after_the_stall_timeout() {
    let rig = Rig::with(Flavor::Redis8, &format!("{SMALL}stall_timeout = '1s'"));
    let mut client = rig.login("a");
    client.write(&set("k", 1000));
    let flood = b"GET k\r\n".repeat(10_000);
    let refused = (0..10_000).any(|_| client.stream().write_all(&flood).is_err());
    assert!(refused);
    assert_eq!(rig.disconnects("stall_timeout"), 1);
    eventually("all is given back", || rig.gateway.status().buffered_bytes == 0);
}

#[test]
fn a_reply_or_transaction_past_the_clients_limit_closes_only_that_client() {
    let rig = Rig::with(Flavor::Redis8, SMALL);
    let (mut reader, mut queuer, mut other) = (rig.login("a"), rig.login("a"), rig.login("a"));
    other.run("SETRANGE k 40000000 x");
    reader.send("GET k");
    eventually("the reader is closed", || rig.disconnects("client_buffer") == 1);
    queuer.ok("MULTI");
    assert!((0..100).any(|_| queuer.stream().write_all(&set("k", 1 << 20)).is_err()));
    assert_eq!(rig.disconnects("client_buffer"), 2);
    assert_eq!(other.run("STRLEN k").int(), 40_000_001);
}

#[test]
fn the_total_limit_falls_on_the_tenant_that_holds_most() {
    let rig = Rig::with(Flavor::Redis8, "[limits]\ntotal_buffer = '16mb'");
    let (mut quiet, mut hoarders) = (rig.login("a1"), Vec::new());
    quiet.ok("MULTI");
    quiet.write(&set("k", 1 << 20));
    quiet.read();
    while rig.disconnects("total_buffer") == 0 {
        assert!(hoarders.len() < 100);
        let mut hoarder = rig.login("a");
        hoarder.ok("MULTI");
        let _ = hoarder.stream().write_all(&set("k", 2 << 20));
        let _ = hoarder.try_read();
        hoarders.push(hoarder);
    }
    assert_eq!(quiet.run("EXEC").items(), [Value::ok()]);
}

#[test]
fn large_uploads_take_turns_when_memory_is_short() {
    let rig = Rig::with(Flavor::Redis8, SMALL);
    thread::scope(|scope| {
        for mut client in (0..20).map(|_| rig.login("a")).collect::<Vec<_>>() {
            scope.spawn(move || {
                for _ in 0..5 {
                    client.write(&set("k", 1_500_000));
                    assert_eq!(client.read(), Value::ok());
                }
            });
        }
    });
}

#[test]
fn clients_past_the_limit_get_the_error_that_libraries_know() {
    let rig = Rig::with(Flavor::Redis8, "[limits]\nmax_clients = 2");
    let (_first, second) = (rig.login("a"), rig.login("a"));
    assert_eq!(rig.stranger().read().error(), "ERR max number of clients reached");
    drop(second);
    eventually("there is room", || rig.gateway.status().clients == 1);
    rig.login("a");
}

#[test]
fn an_error_in_a_resumed_request_sends_none_of_it() {
    let rig = Rig::start();
    let request = b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$70000000\r\n";
    for split in 1..request.len() {
        let (mut client, mut neighbours) = (rig.login("a"), [rig.login("a1"), rig.login("a1")]);
        client.write(&[b"PING\r\n", &request[..split]].concat());
        client.read();
        client.write(&request[split..]);
        assert!(client.read().error().contains("the limit for a request"), "{split}");
        neighbours.iter_mut().for_each(|neighbour| neighbour.ok("SET k v"));
    }
}

#[test]
fn a_transaction_is_bounded_in_what_it_sends_and_in_what_it_answers() {
    let rig = Rig::with(Flavor::Redis8, SMALL);
    let mut client = rig.login("a");
    let script = format!("return redis.call('INCR', 'n') + #'{}' * 0", "x".repeat(20_000));
    let sha = client.call(&["SCRIPT", "LOAD", &script]).text();
    client.ok("MULTI");
    client.pipeline((0..1000).map(|_| vec!["EVALSHA", &sha, "0"]));
    assert_eq!(client.run("EXEC").items()[999].int(), 1000);

    client.ok("MULTI");
    client.write(&set("k", 1 << 20).repeat(3));
    (0..3).for_each(|_| assert_eq!(client.read().text(), "QUEUED"));
    assert!(client.run("EXEC").error().contains("max_request"));
    assert_eq!(client.run("EXISTS k").int(), 0);

    client.ok(&format!("CLIENT SETNAME {}", "n".repeat(1000)));
    client.ok("MULTI");
    client.pipeline((0..10_000).map(|_| vec!["CLIENT", "INFO"]));
    client.send("EXEC");
    assert!(client.is_closed());
    assert_eq!(rig.disconnects("client_buffer"), 1);
}
