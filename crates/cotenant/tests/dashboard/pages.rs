//! Every page at two widths, with no tenants and with 10,000.

use cotenant_testkit::{Flavor, Server, eventually};

use crate::browser::{Browser, ENTER};
use crate::site::{Gateway, Load, TOKEN, tenant, words};

fn check_pages(browser: &Browser, gateway: &Gateway, name: &str, texts: [&str; 3]) {
    let rest =
        ["has not been scanned", "No job is under way", "No alert is firing", "not being watched"];
    let pages = ["overview", "tenants", "pools", "doctor", "jobs", "alerts", "kafka"];
    for (page, text) in pages.into_iter().zip(texts.into_iter().chain(rest)) {
        browser.open(gateway.admin_port, if page == "overview" { "" } else { page });
        browser.wait_for(text);
        browser.check_page(&format!("{name}-{page}"));
    }
}

#[test]
fn every_page_fits_with_no_tenants_and_with_ten_thousand() {
    let (server, browser) = (Server::start(Flavor::Redis8), Browser::start());
    let pool = format!("[pools.main]\nurl = '{}'\n", server.url());
    let gateway = Gateway::start(&pool);
    browser.open(gateway.admin_port, "");
    browser.wait_for("Sign in");
    browser.check_page("sign-in");
    browser.press(&format!("wrong{ENTER}"));
    browser.wait_for("does not accept this token");
    assert!(browser.errors().concat().contains("401"));
    browser.evaluate("document.getElementById('token').select()");
    browser.press(&format!("{TOKEN}{ENTER}"));
    check_pages(
        &browser,
        &gateway,
        "empty",
        ["no tenants yet", "no tenants yet. cotenant", "primary"],
    );

    drop(gateway);
    browser.wait_for("The gateway does not answer");
    browser.click("", "Sign out");
    let longest = "W".repeat(64);
    let ids = (1..10_000).map(|n| format!("customer-{n}")).chain([longest.clone()]);
    let gateway = Gateway::start(&(pool + &String::from_iter(ids.map(|id| tenant(&id, "")))));
    let load =
        |id: &str, depth| Load::start(gateway.login(id), vec![words("INCR", b"n"); depth], 50);
    let _loads = [load("customer-9999", 20), load("customer-77", 5), load(&longest, 1)];
    eventually("they are ranked", || {
        let third = &gateway.get("ranking?by=requests")["tenants"][2];
        third["id"] == longest && third["requests_per_second"].as_f64() > Some(0.0)
    });
    browser.errors();
    browser.open(gateway.admin_port, &format!("?token={TOKEN}"));
    browser.wait_for("10,000 tenants");
    assert_eq!(browser.evaluate("location.hash"), "#/");
    check_pages(&browser, &gateway, "many", ["customer-9999", "1 to 25 of 10,000", "primary"]);

    browser.press("/");
    browser.wait_for("1 to 25");
    browser.click("", "Next");
    browser.wait_for("26 to 50 of 10,000");
    browser.press("/R-999");
    browser.wait_for("1 to 11 of 11");
    for (name, id) in [("busy", &*longest), ("idle", "customer-5")] {
        browser.open(gateway.admin_port, &format!("tenants/{id}?range=1h"));
        browser.wait_for(&format!("{id}\npool main"));
        browser.check_page(&format!("many-tenant-{name}"));
    }

    let last = gateway.get("ranking?by=name&offset=9998");
    assert_eq!(last["tenants"].as_array().unwrap().len(), 2);
    assert_eq!(last["tenants"][1]["id"], "customer-9999");
    for query in ["limit=1001", "offset=-1", "by=colour", "url=redis://127.0.0.1:1"] {
        assert_eq!(gateway.call("GET", &format!("/api/v1/ranking?{query}"), "").0, 400, "{query}");
    }
    assert_eq!(gateway.call("POST", "/api/v1/pools/127.0.0.1:1/scan", "").0, 404);
}
