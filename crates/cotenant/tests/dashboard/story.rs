//! From "Redis is slow" to the tenant, the key and the fix, with the load on another gateway.

use cotenant_testkit::{Flavor, Server, eventually};
use serde_json::Value;

use crate::browser::{Browser, ENTER, TAB};
use crate::site::{Gateway, Load, TOKEN, fill_hash, tenant, words};

const KEY: &[u8] = b"<img src=x onerror=alert(1)>\"'</code>\xff\x00\x1b[2J\xe2\x80\xae&amp;";
const SHOWN: &str = r#"<img src=x onerror=alert(1)>"'</code>\xff\x00\x1b[2J\xe2\x80\xae&amp;"#;

fn top(gateway: &Gateway, args: &[&str]) -> String {
    let output = Gateway::command(&gateway.dir, "top").args(args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_dashboard_names_the_tenant_and_its_key_and_its_buttons_fix_it() {
    let (server, spare) = (Server::start(Flavor::Redis8), Server::start(Flavor::Redis8));
    let sections = format!(
        "[pools.main]\nurl = '{}'\n[pools.spare]\nurl = '{}'\n[prices]\nmillion_requests = 100\n{}{}",
        server.url(),
        spare.url(),
        tenant("noisy-one", "pool = 'main'\nmax_memory = '64mb'\nslowlog_threshold = '1ms'"),
        tenant("quiet", "pool = 'main'"),
    );
    let (watched, busy) = (Gateway::start(&sections), Gateway::start(&sections));
    let (browser, port) = (Browser::start(), watched.admin_port);
    let mut noisy = busy.login("noisy-one");
    fill_hash(&mut noisy, KEY, 0..20_000);
    watched.login("quiet").ok("SET greeting hello");
    let quiet = Load::start(watched.login("quiet"), vec![words("GET", b"greeting")], 20);
    let rest = ["0", "MATCH", "none", "COUNT", "100000"].map(Vec::from);
    let search = [words("HSCAN", KEY), rest.into()].concat();
    let noise = Load::start(busy.login("noisy-one"), vec![search; 4], 5);

    browser.open(port, &format!("?token={TOKEN}"));
    browser.wait_for("noisy-one takes");
    browser.wait_for(&format!("Its key {SHOWN} is a hash of 20,000 members"));
    browser.wait_for("on 2 gateways");
    browser.check_page("story-overview");
    // The slow log is the other gateway's, and is left out if that takes a second to answer.
    let mut detail = String::new();
    eventually("the other gateway answers", || {
        detail = top(&watched, &["noisy-one"]);
        detail.contains(&format!("HSCAN {SHOWN}"))
    });
    let printed = top(&watched, &[]) + &detail;
    assert!(
        printed.contains("noisy-one takes") && printed.contains(&format!("HSCAN {SHOWN}")),
        "{printed}"
    );
    assert!(!printed.contains('\x1b'));
    let first: Value = top(&watched, &["-n", "1", "--format", "jsonl"]).parse().unwrap();
    assert_eq!(first["id"], "noisy-one");

    browser.click("", "Open noisy-one");
    browser.wait_for(&format!("HSCAN {SHOWN}"));
    browser.wait_for("GiB-hours");
    browser.click("", "Theme");
    browser.check_page("story-tenant-dark");
    browser.click("", "Theme");
    assert_eq!(browser.evaluate("document.querySelectorAll('main img').length"), 0);
    browser.click("", "Limit it to");
    browser.wait_for("Limits of noisy-one");
    browser.press(ENTER);
    let max_ops = || busy.get("tenants/noisy-one/activity")["limits"]["max_ops"].clone();
    eventually("the other gateway has the limit", || max_ops().is_u64());
    drop(noise);

    browser.click("//nav", "Doctor");
    browser.click("", "Scan now");
    browser.wait_for("Biggest keys on main");
    browser.evaluate("document.querySelectorAll('details').forEach((it) => { it.open = true; })");
    browser.check_page("story-doctor");
    assert_eq!(browser.evaluate("document.querySelectorAll('main img').length"), 0);
    eventually("the other gateway has the scan", || {
        busy.get("scans")["scans"][0]["big_keys"][0]["key"] == SHOWN
    });

    browser.click("//table", "Purge");
    browser.wait_for("Type noisy-one to confirm");
    browser.check_page("story-purge");
    browser.press(&format!("quiet{ENTER}"));
    assert_eq!(browser.evaluate("document.querySelector('dialog form').checkValidity()"), false);
    assert_eq!(watched.get("jobs")["jobs"], serde_json::json!([]));
    browser.evaluate("document.activeElement.select()");
    browser.press(&format!("noisy-one{TAB}{TAB}{ENTER}"));
    browser.wait_for("No job is under way");
    browser.wait_for("done");
    assert_eq!(noisy.call(&words("EXISTS", KEY)).int(), 0);

    drop(quiet);
    browser.open(port, "tenants/quiet");
    browser.click("//main", "Move");
    browser.click("//dialog", "Move");
    browser.wait_for("Migration of quiet");
    browser.check_page("story-jobs");

    let (_, made) =
        watched.call("POST", "/api/v1/tokens", r#"{"name": "own", "tenant": "noisy-one"}"#);
    let made: Value = made.parse().unwrap();
    browser
        .open(port, &format!("tenants/quiet?token={}", made["token"].as_str().expect("a token")));
    browser.wait_for("tenant noisy-one");
    browser.wait_for("GiB-hours");
    browser.check_page("story-own-page");
    assert!(!browser.text().contains("quiet"));
    assert_eq!(browser.evaluate("document.querySelectorAll('main button, .top nav a').length"), 0);
}
