//! With default settings, no flood stops a neighbour or takes the gateway past 512 MiB. It runs
//! under the cap that docs/sizing.md advises, which also counts what is allocated but not touched.

use std::io::Write;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use cotenant_testkit::{Client, Flavor, encode};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::served::Served;

const CAP: Rlimit = Rlimit { current: Some(1 << 30), maximum: Some(1 << 30) };

fn beside_a_neighbour(flood: impl FnOnce(&Served) + Send) {
    let served = Served::start();
    prlimit(Pid::from_raw(served.process.id() as i32), Resource::Data, CAP).unwrap();
    let mut neighbour = served.login("quiet");
    thread::scope(|scope| {
        let flood = scope.spawn(|| flood(&served));
        for count in (1..).take_while(|count| *count < 3 || !flood.is_finished()) {
            assert_eq!(neighbour.run("INCR n").int(), count);
            thread::sleep(Duration::from_millis(5));
        }
    });
    let peak = served.process.peak_memory_bytes() >> 20;
    println!("peak memory: {peak} MiB");
    assert!(peak < 512);
}

/// Writes until the gateway stops reading, or hangs up.
fn push(client: &Client, bytes: &[u8], times: usize) {
    client.stream().set_write_timeout(Some(Duration::from_secs(1))).unwrap();
    let _ = (0..times).try_for_each(|_| client.stream().write_all(bytes));
}

fn in_parallel(served: &Served, count: usize, flood: impl Fn(&mut Client) + Sync) {
    let mut clients: Vec<_> = (0..count).map(|_| served.login("noisy")).collect();
    thread::scope(|scope| {
        clients.iter_mut().for_each(|client| drop(scope.spawn(|| flood(client))))
    });
}

#[test]
fn ten_million_piped_commands() {
    beside_a_neighbour(|served| {
        let mut cli = Command::new(Flavor::Redis8.program("redis-cli"))
            .args([
                "-p",
                &served.port.to_string(),
                "--user",
                "noisy",
                "--pipe",
                "--pipe-timeout",
                "0",
            ])
            .env("REDISCLI_AUTH", "secret-noisy")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut input, batch) = (cli.stdin.take().unwrap(), encode(&["INCR", "n"]).repeat(10_000));
        (0..1000).for_each(|_| input.write_all(&batch).unwrap());
        drop(input);
        let report = String::from_utf8(cli.wait_with_output().unwrap().stdout).unwrap();
        assert!(report.contains("errors: 0, replies: 10000000"), "{report}");
        assert_eq!(served.login("noisy").run("GET n").text(), "10000000");
    });
}

#[test]
fn clients_that_never_read() {
    for (clients, value_bytes) in [(1, 1000), (40, 100_000), (4, 8_000_000)] {
        beside_a_neighbour(|served| {
            served.login("noisy").run(&format!("SETRANGE k {value_bytes} x"));
            in_parallel(served, clients, |client| {
                push(client, &encode(&["GET", "k"]).repeat(50_000), 1000)
            });
        });
    }
}

#[test]
fn huge_unfinished_oversized_and_nested_frames() {
    beside_a_neighbour(|served| {
        let starts: [&[u8]; 4] =
            [b"*2\r\n$3\r\nGET\r\n$60000000\r\n", b"*1000000\r\n", b"*1\r\n$999999999\r\n", b""];
        let bodies = [
            b"x".repeat(1 << 20),
            b"$1\r\nx\r\n".repeat(10_000),
            b"x".repeat(1 << 20),
            b"*1\r\n".repeat(1 << 18),
        ];
        for (start, body) in starts.into_iter().zip(bodies) {
            in_parallel(served, 30, |client| {
                push(client, start, 1);
                push(client, &body, 55);
            });
        }
    });
}

#[test]
fn transactions_that_never_end() {
    beside_a_neighbour(|served| {
        let batch = encode(&["SET", "k", &"v".repeat(100)]).repeat(10_000);
        in_parallel(served, 4, |client| {
            client.ok("MULTI");
            push(client, &batch, 200);
        });
    });
}
