//! Reads that are repeated on the target before a switch.

use cotenant_testkit::{Flavor, Pool, Server, eventually};
use serde_json::json;

use crate::site::Site;

#[test]
fn expired_fields_that_the_source_still_counts_are_no_difference_to_the_mirror() {
    let old = Server::start_with(Flavor::Valkey9, &["--enable-debug-command", "yes"]);
    old.client().ok("DEBUG SET-ACTIVE-EXPIRE 0");
    let new = Server::start(Flavor::Redis8);
    let site = Site::start("old", |_| {
        format!("[pools.old]\n{}\n[pools.new]\n{}", old.settings(), new.settings())
    });
    let mut client = site.login();
    client.run("HSET h kept 1");
    client.run("HSETEX h PX 1 FIELDS 1 gone 1");
    eventually("it has expired", || client.run("HEXISTS h gone").int() == 0);
    site.gateways[0].migrate("new", json!({"mirror_ms": 1000}));
    eventually("the move is done", || {
        client.run("HLEN h");
        assert_eq!(client.run("HGET h kept").text(), "1");
        site.gateways[0].latest_move()["phase"] == "done"
    });
    assert_eq!(site.gateways[0].latest_move()["progress"]["mirror_differences"], 0);
}
