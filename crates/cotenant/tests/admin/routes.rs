//! Tokens, the audit log, and the routes that stand for commands.

use std::net::TcpStream;

use cotenant_testkit::{Flavor, Server, eventually};
use serde_json::{Value, json};

use crate::site::{Site, TOKEN, pool};

const TENANTS: &str = "[tenants.mine]\npassword = 'secret-mine'\n\
    [tenants.neighbour]\npassword = 'secret-neighbour'\nslowlog_threshold = '0s'\n";

#[test]
fn every_route_is_guarded_as_its_document_says() {
    let server = Server::start(Flavor::Redis8);
    let viewer = "[admin.tokens.viewer]\ntoken = 'secret-viewer'\nrole = 'read-only'\n";
    let site = Site::start(&format!("{viewer}{}{TENANTS}", pool("main", &server)));
    let own = site.cli("token create mine-token --tenant mine");
    let mut neighbour = site.login("redis://neighbour:secret-neighbour@host");
    neighbour.ok("SET neighbours-key value");
    let purge = json!({ "kind": "purge", "tenant": "neighbour", "key": "neighbours-key" });
    let job = site.ok("POST /jobs", purge)["job"]["id"].as_str().unwrap().to_owned();
    let changes_before = site.ok("GET /audit", Value::Null);

    let (document, mut walked) = (site.ok("GET /openapi.json", Value::Null), 0);
    for (template, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let access = operation["x-access"].as_str().unwrap();
            let call = |tenant: &str, token: &str| {
                let segments = template.split('/').map(|segment| match segment {
                    "{id}" => tenant,
                    "{job}" => &job,
                    _ if segment.starts_with('{') => "main",
                    _ => segment,
                });
                let line =
                    format!("{} {}", method.to_uppercase(), Vec::from_iter(segments).join("/"));
                let (status, body) = site.exchange(&line, token, b"");
                (status, String::from_utf8_lossy(&body).into_owned())
            };
            let what = format!("{method} {template}");
            for token in ["", "wrong", "secret-mine", &own[..own.len() - 1]] {
                assert_eq!(call("mine", token).0, 401, "{what}");
            }
            assert!(method == "get" || access == "admins", "{what}");
            let (status, shown) = call("neighbour", "secret-viewer");
            assert!(
                matches!(
                    (access, status),
                    ("admins", 403) | ("operators" | "own-tenant" | "anyone", 200 | 400 | 404)
                ),
                "{what}: {status}"
            );
            assert!(!shown.contains("secret-"), "{what}: {shown}");

            let (status, shown) = call("neighbour", &own);
            assert!(
                status == 403 || (access == "anyone" && matches!(status, 200 | 404)),
                "{what}: {status}"
            );
            let (status, own_shown) = call("mine", &own);
            assert_eq!(status == 403, matches!(access, "admins" | "operators"), "{what}");
            assert!(
                status < 500 && !(shown + &own_shown).contains("neighbour"),
                "{what}: {own_shown}"
            );
            walked += 1;
        }
    }
    assert!(walked >= 40, "{walked}");
    assert_eq!(site.ok("GET /audit", Value::Null), changes_before);
    assert_eq!(site.status(&own, "GET /usage?tenants=neighbour"), 403);
    assert_eq!(site.call_as(&own, "GET /jobs?tenant=neighbour", Value::Null).1["jobs"], json!([]));
    for (line, status) in [("GET /nothing", 404), ("PUT /tenants", 405)] {
        assert_eq!([site.status("", line), site.status(TOKEN, line)], [401, status]);
    }

    // Connections that send no request make room for those that do.
    let idle = [(); 140].map(|()| TcpStream::connect(("127.0.0.1", site.admin_port)).unwrap());
    let metrics = String::from_utf8(site.exchange("GET /metrics", TOKEN, b"").1).unwrap();
    assert!(metrics.contains("cotenant_admin_connections_shed_total 13\n"), "{metrics}");
    assert_eq!(idle[0].peek(&mut [0]).unwrap(), 0);
}

#[test]
fn the_audit_log_is_shared_holds_no_secret_and_comes_back_after_a_flush() {
    let server = Server::start(Flavor::Redis8);
    let [one, other] = [(); 2].map(|()| Site::start(&pool("main", &server)));
    one.meet(2);
    let token = one.cli("token create backend --role admin");
    let new =
        json!({ "id": "acme", "password": "secret-0123456789", "settings": { "max_ops": 5 } });
    assert_eq!(other.call_as(&token, "POST /tenants", new).0, 201);
    one.refuses(
        "PATCH /tenants/acme",
        json!({ "settings": { "password": "secret-x" } }),
        400,
        "rotate",
    );
    one.refuses("POST /tenants", json!("secret-y"), 400, "not valid");
    other.process.as_ref().unwrap().hang_up();

    let entries = || {
        let entries: Value = one.cli("audit --format json").parse().unwrap();
        let line = |it: &Value| {
            format!("{} {} {} {}", it["who"], it["action"], it["tenant"], it["status"])
        };
        Vec::from_iter(entries.as_array().unwrap().iter().map(|it| line(it).replace('"', "")))
    };
    let expected = [
        "SIGHUP reload null 200",
        "admin POST /api/v1/tenants null 400",
        "admin PATCH /api/v1/tenants/acme acme 400",
        "backend POST /api/v1/tenants acme 201",
        "admin POST /api/v1/tokens null 201",
    ];
    eventually("the reload is logged", || entries().len() == expected.len());
    assert_eq!(entries(), expected);
    let of_acme = other.ok("GET /audit?tenant=acme&limit=5", Value::Null);
    assert_eq!(of_acme["entries"][1]["details"]["settings"], json!({ "max_ops": 5 }));

    server.client().ok("FLUSHALL");
    eventually("both have written theirs back", || entries() == expected);

    let mut raw = server.client();
    raw.pipeline((0..20_000).map(|n| {
        ["ZADD", "cotenant:{state}:audit:1", "0", &format!("{{\"at\":\"1{n}")]
            .map(String::from)
            .to_vec()
    }));
    one.cli("token revoke backend");
    assert_eq!(raw.run("ZCARD cotenant:{state}:audit:1").int(), 20_000);
    assert_eq!(entries()[1..], expected);

    let token = one.cli("token create leaked --role admin");
    for line in [format!("DELETE /tokens/{token}"), "POST /tenants/secret-z/suspend".into()] {
        assert_eq!(one.status(TOKEN, &line), 404);
    }
    for body in
        [json!({ "pwd": "secret-v" }), json!({ "id": "b", "settings": { "pwd": "secret-w" } })]
    {
        assert_eq!(one.call_as(TOKEN, "POST /tenants", body).0, 400);
    }
    let state = one.ok("GET /state/export", Value::Null).to_string();
    assert_eq!(entries()[0], "admin GET /api/v1/state/export null 200");
    let all = [one.cli("audit"), one.cli("token list"), state, one.log(), other.log()].concat();
    assert!(!all.contains("secret-") && !all.contains(&token), "{all}");
}

#[test]
fn files_state_and_data_are_reached_as_by_the_command_line() {
    let server = Server::start(Flavor::Redis8);
    let file = format!("{}{TENANTS}", pool("main", &server));
    let mut site = Site::start(&file);
    site.write(&format!("{file}max_memroy = '1mb'"));
    site.refuses("GET /config/check", Value::Null, 409, "did you mean `max_memory`");
    assert!(site.try_cli("reload").unwrap_err().contains("max_memroy"));
    site.write(&format!("{file}[tenants.third]\npassword = 'secret-third'"));
    assert_eq!(site.ok("GET /config/check", Value::Null)["tenants"], 3);
    site.turns_away("redis://third:secret-third@host", "WRONGPASS");
    site.cli("reload");

    let mut source = site.login("redis://mine:secret-mine@host");
    source.pipeline((0..3000).map(|n| {
        vec!["SET".into(), format!("k{n}"), format!("{:x}", rand::random::<u128>()).repeat(20)]
    }));
    let (status, rdb) = site.exchange("POST /api/v1/tenants/mine/export?pace=100", TOKEN, b"");
    assert!(status == 200 && rdb.starts_with(b"REDIS") && rdb.len() > 1 << 20, "{}", rdb.len());
    let import = |query, body| {
        site.exchange(&format!("POST /api/v1/tenants/third/import?pace=100{query}"), TOKEN, body).0
    };
    assert_eq!([import("", &rdb[..5000]), import("", &rdb), import("", &rdb)], [409, 200, 409]);
    assert_eq!(import("&existing=replace", &rdb), 200);
    let mut copy = site.login("redis://third:secret-third@host");
    assert_eq!(
        [copy.run("DBSIZE"), copy.run("GET k7")],
        [source.run("DBSIZE"), source.run("GET k7")]
    );

    let url = site.cli("tenant add added");
    let (backup, fresh) =
        (site.ok("GET /state/export", Value::Null), Server::start(Flavor::Redis8));
    let restored = Site::start(&pool("main", &fresh));
    assert!(restored.ok("POST /state/import", backup)["restored"].as_u64() > Some(0));
    eventually("it knows the tenant", || restored.try_login(&url).is_ok());
    assert!(restored.cli("state place added --pool main --yes").ends_with("epoch 2"));

    let token = "[admin.tokens.f]\ntoken = 'secret-f'\ntenant = 'added'\n";
    site.write(&format!("{token}{file}[tenants.added]\npassword = 'secret-added'"));
    site.crash_and_restart();
    assert_eq!(site.status("secret-f", "GET /tenants/added"), 401);
    assert!(site.cli("tenant show added").contains("ignored"));
}
