//! Background work, as ordered through the API.

use cotenant_testkit::{Authority, Flavor, Server, eventually};
use serde_json::Value;

use crate::site::{Site, pool};

#[test]
fn a_paused_move_stands_still_and_then_takes_along_what_was_written_meanwhile() {
    let [from, to] = [Flavor::Redis8; 2].map(Server::start);
    let site = Site::start(&[pool("from", &from), pool("to", &to)].concat());
    let mut client = site.login(&site.cli("tenant add acme pool=from"));
    client.ok("MSET changed 1 deleted 1");
    site.cli("migrate acme --to to --stop-before-cutover --pace 100 --max-pause 10s");
    let job = || site.ok("GET /jobs/move-acme-1", Value::Null);
    site.cli("job pause move-acme-1");
    eventually("no gateway runs it", || job()["gateway"].is_null());
    client.ok("MSET changed 2 added 2");
    client.run("DEL deleted");
    assert_eq!(job()["state"], "paused");
    assert_eq!(to.client().run("GET tenant:acme:changed").text(), "1");

    site.cli("job resume move-acme-1 --pace 50");
    assert_eq!(job()["pace"], 50);
    site.cli("migrate acme --cutover");
    assert_eq!(job()["state"], "done");
    let values = client.run("MGET changed added deleted");
    assert!(values.items()[..2].iter().all(|it| it.text() == "2") && values.items()[2].is_null());
    assert!(site.try_cli("job pause move-acme-1").unwrap_err().contains("no move is under way"));
}

#[test]
fn a_scan_checks_certificates_as_its_pool_does() {
    let authority = Authority::new();
    let (_server, port) = authority.server(
        Flavor::Redis8,
        &authority.issue("DNS:db.example"),
        &["--tls-auth-clients", "no"],
    );
    let named = format!("tls_ca_file = {:?}\ntls_server_name = 'db.example'", authority.cert);
    for setting in [&named, "tls_verify = 'none'"] {
        let site =
            Site::start(&format!("[pools.main]\nurl = 'rediss://127.0.0.1:{port}'\n{setting}"));
        site.ok("POST /pools/main/scan", Value::Null);
        eventually("the scan has a result", || {
            let scan = site.ok("GET /scans", Value::Null)["scans"][0].take();
            assert!(scan["problem"].is_null(), "{scan}");
            !scan["scanned_ms"].is_null()
        });
    }
}
