//! Alerts from real conditions, through two gateways, to a webhook on loopback.

use std::io::Write;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use cotenant_testkit::{Cluster, Flavor, Pool, eventually};
use serde_json::Value;

use crate::http::read_message;
use crate::site::{Gateway, Load, fill_hash, tenant, words};

/// It fails the first request, and notes the status and id of each alert in the later ones.
fn webhook() -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, heard) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<_>>>::default());
    let (url, notes) =
        (format!("http://{}/hook/private-path", listener.local_addr().unwrap()), heard.clone());
    thread::spawn(move || {
        for (number, mut stream) in listener.incoming().flatten().enumerate() {
            let (head, body) = read_message(&stream);
            assert!(head.starts_with("POST /hook/private-path "));
            let alerts = body.parse::<Value>().unwrap()["alerts"].take();
            for alert in alerts.as_array().unwrap().iter().filter(|_| number > 0) {
                let [status, id] = ["status", "id"].map(|field| alert[field].as_str().unwrap());
                notes.lock().unwrap().push(format!("{status} {id}"));
            }
            let status = if number == 0 { 503 } else { 204 };
            write!(stream, "HTTP/1.1 {status} \r\n\r\n").unwrap();
        }
    });
    (url, heard)
}

#[test]
fn each_alert_is_sent_once_and_the_next_leader_resolves_it() {
    let mut cluster = Cluster::start(Flavor::Valkey9, 2, &[]);
    let replica = cluster.add_replica(0);
    let (url, heard) = webhook();
    let sections = format!(
        "[pools.big]\n{}\n[alerts]\nwebhook = '{url}'\nafter = '1s'\nhot_key_ops = 200\n\
         [scans]\nevery = '1s'\npace = '50%'\n{}{}",
        cluster.settings(),
        tenant("small", "max_keys = 10"),
        tenant("large", ""),
    );
    let (mut first, second) = (Gateway::start(&sections), Gateway::start(&sections));
    let wait_for = |notes: &[&str]| {
        for note in notes {
            eventually(note, || heard.lock().unwrap().iter().any(|it| it.starts_with(note)));
        }
    };
    let (mut small, mut large) = (second.login("small"), second.login("large"));
    (0..9).for_each(|n| small.ok(&format!("SET k{n} v")));
    let heat = Load::start(second.login("small"), vec![words("GET", b"k1"); 50], 10);
    eventually("there is a baseline", || second.get("scans")["scans"][0]["is_whole"] == true);
    fill_hash(&mut large, b"cart", 0..20_000);
    large.run("SETRANGE blob 60000000 x").int();
    wait_for(&[
        "firing quota-near/small",
        "firing hot-key/small/0/k1",
        "firing skew/big/memory",
        "firing big-key-growth/large/0/cart",
    ]);
    crate::rules::check_metrics(&second);

    let old = cluster.nodes[0].port();
    cluster.nodes[replica].client().ok("CLUSTER FAILOVER");
    wait_for(&[&format!("firing failover/big/127.0.0.1:{old}")]);
    eventually("the other gateway knows what was sent", || {
        let alerts = second.get("alerts");
        alerts["unsent"] == 0 && alerts["firing"].to_string().contains("failover/")
    });
    first.process.terminate();
    first.process.wait();
    drop(heat);
    small.ok("FLUSHDB");
    large.run("DEL blob cart").int();
    wait_for(&[
        "resolved quota-near/small",
        "resolved hot-key/small/0/k1",
        "resolved skew/big/memory",
        "resolved big-key-growth/large/0/cart",
    ]);
    let heard = heard.lock().unwrap().clone();
    for once in ["quota-near", "failover", "big-key-growth/large/0/cart"] {
        let notes = heard.iter().filter(|note| note.starts_with(&format!("firing {once}")));
        assert_eq!(notes.count(), 1, "{heard:?}");
    }
    assert!(first.log().contains("HTTP 503"));
    let said = first.log() + &second.log() + &second.get("alerts").to_string();
    assert!(!said.contains("private-path"));
}
