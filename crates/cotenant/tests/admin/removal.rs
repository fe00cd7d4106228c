//! Removing a tenant, and giving its id to another.

use cotenant_testkit::{Client, Cluster, Flavor, Server, eventually};
use serde_json::Value;

use crate::site::{Site, TOKEN, assert_revoked, pool};

const LIBRARY: &str = "#!lua name=lib\nredis.register_function('one', function() return 1 end)";

/// Returns the SHA of its script.
fn leave_traces(client: &mut Client) -> String {
    client.pipeline((0..2000).map(|n| vec!["SET".into(), format!("k{n}"), "v".into()]));
    client.ok("SWAPDB 0 3");
    client.ok("SET k v");
    client.call(&["FUNCTION", "LOAD", LIBRARY]).text();
    assert_eq!(client.run("FCALL one 0").int(), 1);
    client.call(&["SCRIPT", "LOAD", "return 1"]).text()
}

#[test]
fn nothing_is_left_of_a_removed_tenant_and_its_successor_inherits_nothing() {
    let (server, cluster) =
        (Server::start(Flavor::Redis8), Cluster::start(Flavor::Valkey9, 2, &[]));
    let big = format!("[pools.big]\ncluster = ['127.0.0.1:{}']\n", cluster.nodes[0].port());
    let [mut one, other] =
        [(); 2].map(|()| Site::start(&format!("{}{big}", pool("main", &server))));
    one.meet(2);
    let (url, token) =
        (one.cli("tenant add acme pool=main"), one.cli("token create old --tenant acme"));
    let mut kept = other.login(&one.cli("tenant add kept pool=big"));
    kept.ok("SET k v");
    let mut client = other.login(&url);
    let sha = leave_traces(&mut client);
    one.cli("migrate acme --to big");
    client.call(&["FUNCTION", "LOAD", "REPLACE", LIBRARY]).text();
    assert_eq!(client.run("FCALL one 0").int(), 1);

    assert!(one.try_cli("tenant remove acme").unwrap_err().contains("--yes"));
    one.refuses("DELETE /tenants/acme", Value::Null, 400, "confirm=acme");
    client.ok("SET k v");
    one.cli("tenant remove acme --yes --no-wait");
    one.process = None;
    assert_revoked(&mut client);
    other.turns_away(&url, "WRONGPASS");
    assert_eq!(other.status(&token, "GET /whoami"), 401);
    eventually("the other gateway has erased it", || {
        other.status(TOKEN, "GET /tenants/acme") == 404
    });

    for mut raw in cluster.nodes.iter().chain([&server]).map(Server::client) {
        let left = ["KEYS tenant:*acme*", "FUNCTION LIST", "ACL USERS"].map(|line| raw.run(line));
        assert!(
            left[0].items().is_empty() && left[1].items().is_empty() && left[2].items().len() == 1,
            "{left:?}"
        );
    }
    eventually("its marker is gone", || {
        server.client().run("HEXISTS cotenant:owners acme").int() == 0
    });
    assert_eq!(kept.run("GET k").text(), "v");

    let (url, token) =
        (other.cli("tenant add acme pool=big"), other.cli("token create new --tenant acme"));
    one.crash_and_restart();
    for mut client in [&other, &one].map(|site| site.login(&url)) {
        assert!(client.run(&format!("EVALSHA {sha} 0")).error().starts_with("NOSCRIPT"));
        assert!(client.run("FUNCTION LIST").items().is_empty());
        client.ok("SET k v");
        assert_eq!(client.run("DBSIZE").int(), 1);
    }
    assert!(
        cluster
            .nodes
            .iter()
            .any(|node| node.client().run("KEYS tenant:{acme}:k").items().len() == 1)
    );
    let lives = |token: &str| {
        let bill = other.call_as(token, "GET /usage?tenants=acme&from=1d", Value::Null).1;
        let line =
            |it: &Value| (it["life"].as_u64().unwrap(), it["requests"].as_u64() > Some(2000));
        Vec::from_iter(bill["usage"].as_array().unwrap().iter().map(line))
    };
    assert_eq!((lives(&token), lives(TOKEN)), (vec![(2, false)], vec![(1, true), (2, false)]));
    assert!(!other.call_as(&token, "GET /jobs", Value::Null).1.to_string().contains("acme"));
}

#[test]
fn what_a_tenant_of_the_file_has_left_is_adopted_or_erased_but_never_inherited() {
    let server = Server::start(Flavor::Redis70);
    let tenants = "[tenants.kept]\npassword = 'pw'\n[tenants.gone]\npassword = 'pw'";
    let [one, other] =
        [(); 2].map(|()| Site::start(&format!("{}{tenants}", pool("main", &server))));
    one.meet(2);
    ["kept", "gone"]
        .iter()
        .for_each(|id| one.login(&format!("redis://{id}:pw@host")).ok("SET k v"));
    for site in [&one, &other] {
        one.refuses("DELETE /tenants/gone?confirm=gone", Value::Null, 409, "declares `gone`");
        site.write(&pool("renamed", &server));
        site.cli("reload");
    }
    eventually("the pool is recognised", || {
        one.ok("GET /tenants/gone", Value::Null)["pool"] == "renamed"
    });
    assert_eq!(one.ok("GET /tenants/gone", Value::Null)["state"], "unclaimed");
    assert!(one.try_cli("tenant add gone").unwrap_err().contains("has left its data"));
    assert_eq!(other.login(&one.cli("tenant add kept --adopt")).run("GET k").text(), "v");

    server.client().ok("ACL SETUSER default -unlink");
    one.cli("tenant remove gone --yes --no-wait");
    eventually("it says what holds it up", || other.cli("tenant show gone").contains("NOPERM"));
    assert!(one.try_cli("tenant add gone").unwrap_err().contains("being erased"));
    server.client().ok("ACL SETUSER default +unlink");
    assert!(
        one.try_cli("tenant remove gone")
            .unwrap_or_else(|gone| gone.replace("no tenant", "removed"))
            .contains("removed")
    );
    assert_eq!(other.login(&one.cli("tenant add gone")).run("DBSIZE").int(), 0);
}

#[test]
fn a_removal_erases_only_what_is_the_tenants_own_and_abandoned_data_is_not_inherited() {
    let [main, own, unrelated, spare] = [(); 4].map(|()| Server::start(Flavor::Redis8));
    let (state, away) = (pool("main", &main), pool("spare", &spare));
    let pools = |server| format!("{state}{}exclusive = true\n", pool("own", server));
    let tenant = |id, pool| format!("[tenants.{id}]\npassword = 'pw'\npool = '{pool}'\n");
    let site = Site::start(
        &[pools(&own), away.clone(), tenant("old", "own"), tenant("left", "spare")].concat(),
    );
    let write = |id: &str| site.login(&format!("redis://{id}:pw@host")).ok(&format!("SET {id} v"));
    let refuses = |line: &str, why: &str| {
        let error = site.try_cli(line).unwrap_err();
        assert!(error.contains(why), "{line}: {error}");
    };
    ["old", "left"].into_iter().for_each(write);
    site.reload(&(pools(&own) + &tenant("new", "own")));
    write("new");
    eventually("its server is recorded", || {
        main.client().run("HEXISTS cotenant:{state}:records servers/new").int() == 1
    });

    // Two tenants on one exclusive pool are both refused, with a notice that names the other.
    let token = site.cli("token create new --tenant new");
    site.reload(&[pools(&own), tenant("old", "main"), tenant("new", "own")].concat());
    for line in ["GET /tenants/new", "GET /tenants/new/activity"] {
        eventually("there is a notice", || site.ok(line, Value::Null)["notice"].is_string());
        let (status, shown) = site.call_as(&token, line, Value::Null);
        assert!(status == 200 && shown["notice"].is_null(), "{shown}");
    }

    site.reload(&pools(&own));
    refuses("tenant remove old --yes", "also holds `new`");
    site.cli("tenant remove old --yes --abandon-data");
    unrelated.client().ok("SET unrelated v");
    site.reload(&pools(&unrelated));
    refuses("tenant remove new --yes", "was served from");
    refuses("tenant add new --adopt", "was served from");
    assert_eq!([&own, &unrelated].map(|it| it.client().run("DBSIZE").int()), [2, 1]);
    site.reload(&pools(&own));
    refuses("tenant remove new --yes --abandon-data", "can be erased");
    site.cli("tenant remove new --yes");
    assert_eq!(own.client().run("DBSIZE").int(), 0);

    refuses("tenant remove left --yes", "not in the file");
    site.cli("tenant remove left --yes --abandon-data");
    site.reload(&format!("{state}{away}"));
    refuses("tenant add left pool=spare", "has left its data");
    site.reload(&format!("{state}{away}{}", tenant("left", "spare")));
    assert!(site.try_login("redis://left:pw@host").is_err());
    site.reload(&format!("{state}{away}"));
    site.cli("tenant remove left --yes");
    assert!(site.login(&site.cli("tenant add left pool=spare")).run("GET left").is_null());
}
