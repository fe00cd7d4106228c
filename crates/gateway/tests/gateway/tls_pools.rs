//! TLS between the gateway and its servers.

use std::fs;
use std::path::Path;

use cotenant_gateway::Gateway;
use cotenant_tenancy::config::Config;
use cotenant_testkit::{Authority, Client, Flavor, Issued, Server, Value, eventually, free_port};

use crate::rig::login;

const ANY_CLIENT: [&str; 2] = ["--tls-auth-clients", "no"];

struct Front {
    gateway: Gateway,
    port: u16,
}

impl Front {
    fn start(pool: &str) -> Self {
        let port = free_port();
        let text = format!(
            "listen = '127.0.0.1:{port}'\nworkers = 1\n[pools.main]\n{pool}\n\
             [tenants.a]\npassword = 'secret-a'\nplacement = 'spread'\n"
        );
        let config = Config::parse(Path::new("test.toml"), &text).unwrap();
        Self { gateway: Gateway::start(&config).unwrap(), port }
    }

    /// Once the pool is up.
    fn client(&self) -> Client {
        eventually("the pool is up", || self.gateway.status().pools[0].up);
        let mut client = login(self.port, "a");
        client.ok("SET k v");
        client
    }

    #[track_caller]
    fn assert_down(&self, expected: &str) {
        eventually(&format!("the pool's problem has {expected:?}"), || {
            let problem = self.gateway.status().pools.remove(0).problem;
            problem.expect("the pool is not up").contains(expected)
        });
    }
}

fn trusting(authority: &Authority) -> String {
    format!("tls_ca_file = {:?}\n", authority.cert)
}

fn showing(own: &Issued) -> String {
    format!("tls_cert_file = {:?}\ntls_key_file = {:?}\n", own.cert, own.key)
}

#[test]
fn every_kind_of_link_works_over_tls() {
    let authority = Authority::new();
    let own = authority.issue("DNS:localhost");
    for flavor in Flavor::SHARED {
        let (server, port) = authority.server(flavor, &own, &[]);
        let url = format!("url = 'rediss://localhost:{port}'\n");
        let front = Front::start(&(url + &trusting(&authority) + &showing(&own)));
        let [mut client, mut blocked, mut subscriber] = [(); 3].map(|()| front.client());
        assert_eq!(server.client().run("GET tenant:a:k"), Value::bulk("v"));

        let large: String = (0..12_000_000).map(|n| char::from(b'a' + (n % 23) as u8)).collect();
        assert_eq!(client.call(&["SET", "large", &large]), Value::ok());
        assert!(client.run("GET large").text() == large);
        let counts = client.pipeline((0..20_000).map(|_| vec!["INCR", "n"]));
        assert!(counts.iter().map(Value::int).eq(1..=20_000));

        blocked.send("BLPOP jobs 0");
        subscriber.run("SUBSCRIBE news");
        let script = "redis.call('PUBLISH', 'news', 'x') return redis.call('RPUSH', 'jobs', 'y')";
        assert_eq!(client.call(&["EVAL", script, "0"]).int(), 1);
        assert_eq!(blocked.read(), Value::bulks(["jobs", "y"]));
        assert_eq!(subscriber.read(), Value::bulks(["message", "news", "x"]));
    }
}

#[test]
fn a_server_is_verified_and_each_mistake_is_named() {
    let (authority, other) = (Authority::new(), Authority::new());
    let own = authority.issue("DNS:localhost");
    let start = |own: &Issued, args: &[&str]| authority.server(Flavor::Redis8, own, args);
    let (server, port) = start(&own, &ANY_CLIENT);
    let (_strict, strict) = start(&own, &[]);
    let (_expired, expired) = start(&authority.issue_expired("DNS:localhost"), &ANY_CLIENT);
    let (_self_signed, self_signed) = start(&other.self_signed(), &ANY_CLIENT);
    let (ca, other_ca) = (trusting(&authority), trusting(&other));
    let front =
        |url: &str, port: u16, rest: &str| Front::start(&format!("url = '{url}:{port}'\n{rest}"));
    let (by_name, by_ip) = ("rediss://localhost", "rediss://127.0.0.1");

    let refused = [
        (front(by_name, port, ""), "set `tls_ca_file`"),
        (front(by_name, port, &other_ca), "set `tls_ca_file`"),
        (front(by_name, port, &format!("{other_ca}tls_verify = 'ca'")), "set `tls_ca_file`"),
        (front(by_ip, port, &ca), "set `tls_server_name`"),
        (front(by_name, port, &format!("{ca}tls_server_name = 'other'")), "set `tls_server_name`"),
        (front(by_ip, self_signed, &other_ca), "set `tls_server_name`"),
        (front(by_name, self_signed, &ca), "invalid peer certificate"),
        (front(by_name, expired, &ca), "expired"),
        (front(by_name, strict, &ca), "`tls_cert_file`"),
        (front(by_name, server.port(), &ca), "does this port take TLS?"),
        (front("redis://localhost", port, ""), "rediss://"),
    ];
    for (front, expected) in refused {
        front.assert_down(expected);
    }
    assert_eq!(server.client().run("DBSIZE").int(), 0);

    front(by_ip, port, &format!("{ca}tls_server_name = 'localhost'")).client();
    front(by_ip, port, &format!("{ca}tls_verify = 'ca'")).client();
    front(by_ip, port, "tls_verify = 'none'").client();
    front(by_name, self_signed, &other_ca).client();
}

#[test]
fn changed_files_apply_to_new_links_and_leave_the_others() {
    let (old, new) = (Authority::new(), Authority::new());
    let [own, next] = [&old, &new].map(|authority| authority.issue("DNS:localhost"));
    let (server, port) = old.server(Flavor::Redis8, &own, &[]);
    let url = format!("url = 'rediss://localhost:{port}'\n");
    let front = Front::start(&(url + &trusting(&old) + &showing(&own)));
    let mut blocked = front.client();
    blocked.send("BLPOP jobs 0");
    eventually("it is blocked", || server.client().info("blocked_clients").unwrap() == "1");

    let [ca, cert, key] = [&new.cert, &next.cert, &next.key].map(|path| path.display());
    server
        .client()
        .ok(&format!("CONFIG SET tls-ca-cert-file {ca} tls-cert-file {cert} tls-key-file {key}"));
    for (from, to) in [(&new.cert, &old.cert), (&next.cert, &own.cert), (&next.key, &own.key)] {
        fs::copy(from, to).unwrap();
    }
    let mut client = front.client();
    eventually("a new link opens", || client.run("BLPOP none 0.001").is_null());
    client.run("RPUSH jobs one");
    assert_eq!(blocked.read(), Value::bulks(["jobs", "one"]));
}

#[test]
fn sentinels_and_the_primary_that_they_name_are_reached_by_tls() {
    let authority = Authority::new();
    let own = authority.issue("DNS:localhost");
    let (primary, port) = authority.server(Flavor::Redis8, &own, &[]);
    let path = primary.dir().join("sentinel.conf");
    fs::write(&path, format!("sentinel monitor main 127.0.0.1 {port} 1\n")).unwrap();
    let args = [path.to_str().unwrap(), "--sentinel", "--tls-replication", "yes"];
    let (sentinel, secure) = authority.server(Flavor::Redis8, &own, &args);
    let front = |port: u16, rest: &str| {
        let files = trusting(&authority) + &showing(&own);
        Front::start(&format!("sentinels = ['localhost:{port}']\nmaster = 'main'\n{files}{rest}"))
    };
    front(secure, "").assert_down("set `tls_server_name`");
    front(secure, "tls_server_name = 'localhost'").client();
    front(sentinel.port(), "tls_server_name = 'localhost'\nsentinel_tls = false").client();
    assert_eq!(primary.client().run("GET tenant:a:k"), Value::bulk("v"));
}

#[test]
fn a_cluster_is_verified_by_the_names_that_it_announces_or_by_one_for_all() {
    let authority = Authority::new();
    let own = authority.issue("DNS:localhost");
    let args = "--cluster-enabled yes --tls-cluster yes --cluster-announce-hostname localhost";
    let args: Vec<_> = args.split(' ').collect();
    let nodes = ["0 8191", "8192 16383"].map(|slots| {
        let (node, port) = authority.server(Flavor::Redis8, &own, &args);
        node.client().ok(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
        (node, port)
    });
    nodes[0].0.client().ok(&format!("CLUSTER MEET 127.0.0.1 {}", nodes[1].1));
    let servers = || nodes.iter().map(|(node, _)| Server::client(node));
    eventually("the nodes have met", || {
        servers().all(|mut node| node.run("CLUSTER INFO").text().contains("state:ok"))
    });
    let files = trusting(&authority) + &showing(&own);
    let front =
        |rest| Front::start(&format!("cluster = ['localhost:{}']\n{files}{rest}", nodes[0].1));
    let assert_serves = |front: Front, prefix: &str| {
        let mut client = front.client();
        (0..20).for_each(|n| client.ok(&format!("SET {prefix}{n} v")));
        assert!(
            servers().all(|mut node| !node.run(&format!("KEYS *:{prefix}*")).items().is_empty())
        );
    };
    front("").assert_down("set `tls_server_name`");
    assert_serves(front("tls_server_name = 'localhost'"), "first");
    servers().for_each(|mut node| node.ok("CONFIG SET cluster-preferred-endpoint-type hostname"));
    assert_serves(front(""), "second");
}
