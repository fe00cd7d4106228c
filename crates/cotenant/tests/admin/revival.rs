//! Files that go back in time, or that differ between gateways, bring no revoked password back.

use cotenant_testkit::{Flavor, Server, eventually};
use serde_json::{Value, json};

use crate::site::{Site, TOKEN, pool};

#[test]
fn a_gateway_that_slept_through_a_removal_does_not_let_the_tenant_back_in() {
    let server = Server::start(Flavor::Redis8);
    let main = pool("main", &server);
    let file = format!("{main}[tenants.acme]\npassword = 'old'");
    let site = Site::start(&file);
    site.login("redis://acme:old@host").ok("SET k v");
    site.reload(&main);
    site.cli("tenant remove acme --yes");
    let sleeper = Site::start(&file);
    sleeper.turns_away("redis://acme:old@host", "WRONGPASS");
    eventually("it says why", || sleeper.log().contains("password has been revoked"));
}

#[test]
fn no_file_revives_a_revoked_password() {
    let server = Server::start(Flavor::Redis8);
    let main = pool("main", &server);
    let file = |password: &str| format!("{main}[tenants.acme]\npassword = '{password}'");
    let url = |password: &str| format!("redis://acme:{password}@host");
    let [one, other] = ["second", "first"].map(|password| Site::start(&file(password)));
    [&one, &other].iter().for_each(|site| site.meet(2));
    let reload_both = |text: &str| [&one, &other].iter().for_each(|site| site.reload(text));

    let rotated = one.ok("POST /tenants/acme/passwords", json!({ "overlap": "0s" }));
    let current = rotated["url"].as_str().unwrap();
    other.login(current);
    other.turns_away(&url("first"), "WRONGPASS");
    reload_both(&file("first"));
    one.login(current);
    one.turns_away(&url("first"), "WRONGPASS");

    one.cli("tenant rotate acme --read-only");
    reload_both(&file("third"));
    eventually("the end of the run-time password is recorded", || {
        let record = server.client().run("HGET cotenant:{state}:records tenant/acme").text();
        !record.contains(r#""is_read_only":false"#)
    });
    one.login(&url("third"));
    reload_both(&file("second"));
    [current, &url("second")].iter().for_each(|url| one.turns_away(url, "WRONGPASS"));
    eventually("it says why", || one.log().contains("password has been revoked"));

    one.reload(&main);
    other.process.as_ref().unwrap().freeze();
    let status = one.status(TOKEN, "DELETE /tenants/acme?confirm=acme");
    other.process.as_ref().unwrap().thaw();
    assert_eq!(status, 503);

    other.reload(&main);
    one.write(&file("fourth"));
    assert!(one.try_cli("reload").unwrap_err().contains("comes back with another password"));
    let later = Site::start(&main);
    later.reload(&file("fourth"));
    eventually("it warns, not knowing the old password", || later.log().contains("changed hands"));
    [&later, &one].iter().for_each(|site| site.reload(&main));
    eventually("it is removed", || one.try_cli("tenant remove acme --yes").is_ok());
    let show = |site: &Site| site.call_as(TOKEN, "GET /tenants/acme", Value::Null);
    eventually("the other knows", || show(&other).0 == 404);
    other.reload(&file("first"));
    other.turns_away(&url("first"), "WRONGPASS");
    // The id is free now, also once a newcomer has been placed under it.
    eventually("it is placed", || show(&one).1["state"] == "unclaimed");
    one.reload(&file("fifth"));
    one.login(&url("fifth"));
}
