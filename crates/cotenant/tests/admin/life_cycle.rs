//! Adding and changing tenants.

use cotenant_testkit::{Client, Flavor, Server, eventually, free_port};
use serde_json::{Value, json};

use crate::site::{Site, assert_revoked, pool};

#[test]
fn a_change_is_in_force_on_every_gateway_when_its_call_returns() {
    let servers = [Flavor::Redis8, Flavor::Valkey9].map(Server::start);
    let tiers = "[tiers.free]\npools = ['a', 'b']\ndeny_commands = ['keys']\nmax_memory = '1mb'\n";
    let file = format!("{}{}{tiers}", pool("a", &servers[0]), pool("b", &servers[1]));
    let [one, mut other] = [(); 2].map(|()| Site::start(&file));
    one.meet(2);

    let url = one.cli("tenant add acme tier=free max_value=10b");
    assert!(url.starts_with("redis://acme:") && url.ends_with(&format!("@127.0.0.1:{}", one.port)));
    let mut client = other.login(&url);
    client.ok("SET k v");
    assert!(client.run("KEYS *").error().starts_with("NOPERM"));
    assert!(client.run("SET k 0123456789x").error().contains("max_value"));

    let second =
        other.ok("POST /tenants", json!({ "id": "second", "settings": { "tier": "free" } }));
    assert_eq!((&second["tenant"]["pool"], &second["unconfirmed"]), (&json!("b"), &json!([])));

    one.cli("tenant set acme --unset max_value deny_commands=get");
    eventually("the workers follow", || {
        client.run("SET k 0123456789x") == cotenant_testkit::Value::ok()
    });
    assert!(client.run("GET k").error().starts_with("NOPERM"));
    client.run("SETBIT big 16000000 1");
    eventually("its quota holds", || client.run("SET more v") != cotenant_testkit::Value::ok());
    assert!(client.run("SET more v").error().starts_with("OOM"));
    assert_eq!(client.run("DEL big").int(), 1);
    let shown = other.cli("tenant show acme --format csv");
    assert!(shown.contains("max_memory,1mb,tier") && shown.contains("tier,free,api"), "{shown}");

    one.cli("tenant suspend acme");
    assert_revoked(&mut client);
    other.turns_away(&url, "suspended");
    assert!(other.cli("tenant list --format csv").contains("acme,suspended,api,free,a"));
    other.cli("tenant resume acme");
    one.cli("migrate acme --to b");
    other.crash_and_restart();
    assert_eq!(other.login(&url).run("STRLEN k").int(), 11);
    assert_eq!(other.ok("GET /tenants/acme", Value::Null)["notice"], Value::Null);

    for (settings, why) in [
        (json!({}), "several pools"),
        (json!({ "tier": "gold" }), "no tier"),
        (json!({ "pool": "a", "deny_commands": ["kyes"] }), "no command"),
        (json!({ "pool": "a", "password_file": "cotenant.toml" }), "not settings"),
        (json!({ "pool": "a", "ttl_rules": [null] }), "null"),
    ] {
        one.refuses("POST /tenants", json!({ "id": "bad", "settings": settings }), 400, why);
    }
    one.refuses("POST /tenants", json!({ "id": "a:b" }), 400, "1 to 64");
    one.refuses("POST /tenants", json!({ "id": "bad", "password": "short" }), 400, "16 to 512");
    one.refuses("POST /tenants", json!({ "id": "acme" }), 409, "already");
    one.refuses("PATCH /tenants/acme", json!({ "settings": { "pool": "a" } }), 400, "migrate");
    one.refuses("PATCH /tenants/acme", json!({ "settings": { "max_opps": null } }), 400, "max_ops");
    one.refuses("POST /tenants/bad/suspend", Value::Null, 404, "no tenant");

    let add = |site: &Site| {
        site.call_as(
            crate::site::TOKEN,
            "POST /tenants",
            json!({ "id": "race", "settings": { "pool": "a" } }),
        )
        .0
    };
    let mut statuses = std::thread::scope(|scope| {
        [&one, &other].map(|site| scope.spawn(move || add(site))).map(|it| it.join().unwrap())
    });
    statuses.sort();
    assert_eq!(statuses, [201, 409]);
}

#[test]
fn what_is_set_at_run_time_wins_over_the_file_and_says_so() {
    let (server, port) = (Server::start(Flavor::Redis8), free_port());
    let file = |tier: &str, max_keys: u32| {
        let open = format!("[tenants.open]\nlisten = '127.0.0.1:{port}'\n");
        format!(
            "{}[tiers.{tier}]\n{open}[tenants.acme]\npassword = 'pw'\nmax_keys = {max_keys}\n",
            pool("main", &server)
        )
    };
    let mut site = Site::start(&file("free", 1));
    let max_keys =
        |site: &Site| site.ok("GET /tenants", Value::Null)["tenants"][0]["max_keys"].clone();
    site.cli("tenant set acme max_keys=2");
    site.write(&file("free", 3));
    site.cli("reload");
    assert_eq!(max_keys(&site), 2);
    assert!(site.log().contains("tenant set acme --unset max_keys"));
    site.cli("tenant set acme --unset max_keys");
    assert_eq!(max_keys(&site), 3);

    let mut by_port = Client::connect(port);
    by_port.ok("SET k v");
    site.cli("tenant suspend open");
    assert_revoked(&mut by_port);
    assert!(Client::connect(port).read().error().contains("suspended"));
    assert!(site.try_cli("tenant rotate open").unwrap_err().contains("no password"));

    let url = site.cli("tenant add added tier=free");
    site.write(&format!("{}[tenants.added]\npassword = 'other'", file("free", 3)));
    assert!(site.try_cli("reload").unwrap_err().contains("the API has added"));
    site.write(&file("renamed", 3));
    assert!(site.try_cli("reload").unwrap_err().contains("`added` would be refused"));
    site.crash_and_restart();
    site.turns_away(&url, "unavailable");
    assert!(site.cli("tenant show added").contains("no tier of this name"));
    site.cli("tenant set added tier=renamed");
    site.login(&url).ok("SET k v");
}

#[test]
fn an_exclusive_pool_is_given_to_one_tenant_and_holds_no_state() {
    let [shared, own] = [Flavor::Redis8; 2].map(Server::start);
    let exclusive = format!("{}exclusive = true\n", pool("own", &own));
    let alone = Site::start(&format!("{exclusive}[tenants.acme]\npassword = 'pw'"));
    for line in ["tenant add new", "tenant suspend acme", "token create t --role admin"] {
        assert!(alone.try_cli(line).unwrap_err().contains("kept in a shared pool"), "{line}");
    }
    assert_eq!(alone.ok("GET /audit", Value::Null)["entries"].as_array().unwrap().len(), 3);
    assert_eq!(own.client().run("DBSIZE").int(), 0);
    drop(alone);

    let site = Site::start(&format!("{}{exclusive}", pool("main", &shared)));
    site.login(&site.cli("tenant add first pool=own")).ok("SET k v");
    assert_eq!(own.client().run("GET k").text(), "v");
    assert!(site.try_cli("tenant add second pool=own").unwrap_err().contains("cannot be placed"));
    site.cli("tenant remove first --yes");
    assert_eq!(site.login(&site.cli("tenant add second pool=own")).run("DBSIZE").int(), 0);
}
