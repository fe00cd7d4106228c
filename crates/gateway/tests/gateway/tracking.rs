use cotenant_testkit::{Client, Flavor, Server, Value, eventually};

use crate::rig::Rig;

/// The keys of the next invalidation; `None` for a flush.
fn invalidated(client: &mut Client) -> Option<Vec<String>> {
    let frame = client.read();
    assert!(
        frame
            .items()
            .iter()
            .any(|item| matches!(item, Value::Bulk(b) if b.ends_with(b"invalidate"))),
        "{frame:?}"
    );
    let keys = frame.items().last().filter(|keys| !keys.is_null())?;
    Some(keys.items().iter().map(Value::text).collect())
}

fn only(key: &str) -> Option<Vec<String>> {
    Some(vec![key.to_owned()])
}

#[test]
fn each_mode_hears_of_the_keys_that_it_should_and_of_no_neighbours() {
    // In each case only `last` is reported, although `k` changes before it.
    let cases: [&[&str]; 6] = [
        &["CLIENT TRACKING on", "MGET last other"],
        &["CLIENT TRACKING on", "MULTI", "GET last", "EXEC"],
        &["CLIENT TRACKING on BCAST PREFIX la PREFIX x"],
        &["CLIENT TRACKING on OPTIN", "CLIENT CACHING yes", "GET last", "GET k"],
        &["CLIENT TRACKING on OPTOUT", "CLIENT CACHING no", "GET k", "GET last"],
        &[
            "CLIENT TRACKING on",
            "GET k",
            "CLIENT TRACKING off",
            "CLIENT TRACKING on OPTIN",
            "CLIENT CACHING yes",
            "GET last",
        ],
    ];
    for flavor in Flavor::SHARED {
        let rig = Rig::with(flavor, "");
        let (mut writer, mut neighbour) = (rig.login("a"), rig.login("a1"));
        for commands in cases {
            let mut client = rig.login_resp3("a");
            commands
                .iter()
                .for_each(|command| assert!(!matches!(client.run(command), Value::Error(_))));
            neighbour.ok("MSET other v xyz v");
            writer.ok("SET k v");
            writer.ok("SET last v");
            assert_eq!(invalidated(&mut client), only("last"), "{commands:?}");
            client.ok("QUIT");
            assert!(client.is_closed());
        }
    }
}

#[test]
fn scripts_expiry_and_other_databases_invalidate_too_and_a_flush_flushes() {
    let rig = Rig::start();
    let (mut client, mut writer) = (rig.login_resp3("a"), rig.login("a"));
    writer.ok("SELECT 4");
    client.ok("SELECT 4");
    client.ok("CLIENT TRACKING on BCAST");
    writer.call(&["EVAL", "redis.call('SET', 'k', 'v', 'PX', 200)", "0"]);
    assert_eq!([invalidated(&mut client), invalidated(&mut client)], [only("k"), only("k")]);
    writer.ok("SWAPDB 1 2");
    assert_eq!(invalidated(&mut client), None);
    writer.ok("FLUSHALL");
    assert_eq!(invalidated(&mut client), None);
}

#[test]
fn noloop_leaves_out_the_clients_own_writes_only() {
    for flavor in Flavor::SHARED {
        let rig = Rig::with(flavor, "");
        let mut client = rig.login_resp3("a");
        client.ok("CLIENT TRACKING on BCAST NOLOOP");
        client.ok("SET mine v");
        rig.login("a").ok("SET theirs v");
        assert_eq!(invalidated(&mut client), only("theirs"));
        client.ok("CLIENT TRACKING off");
        eventually("its link is given back", || rig.gateway.status().tenants[0].own_links == 0);
    }
}

#[test]
fn noloop_and_a_watch_outlast_a_change_of_protocol() {
    for flavor in Flavor::SHARED {
        let rig = Rig::with(flavor, "");
        let mut client = rig.login("a");
        client.ok("CLIENT TRACKING on BCAST NOLOOP");
        client.ok("WATCH untouched");
        client.run("HELLO 3");
        assert_eq!(client.run("GET untouched"), Value::Null);
        client.ok("MULTI");
        client.run("SET mine v");
        assert_eq!(client.run("EXEC"), Value::Array(vec![Value::ok()]));
        rig.login("a").ok("SET theirs v");
        assert_eq!(invalidated(&mut client), only("theirs"));
    }
}

#[test]
fn invalidations_are_redirected_within_the_tenant_only() {
    let rig = Rig::start();
    let (mut target, mut client, mut writer) =
        (rig.login("a"), rig.login_resp3("a"), rig.login("a"));
    let redirect = format!("CLIENT TRACKING on REDIRECT {}", target.run("CLIENT ID").int());
    assert!(rig.login("a1").run(&redirect).error().contains("does not exist"));
    target.run("SUBSCRIBE __redis__:invalidate");
    client.ok(&redirect);
    client.run("MGET k secret");
    writer.ok("SET k v");
    assert_eq!(invalidated(&mut target), only("k"));

    target.run("RESET");
    target.run("HELLO 3 AUTH a1 secret-a1");
    writer.ok("SET secret v");
    assert_eq!(client.read().items()[0].text(), "tracking-redir-broken");
    assert_eq!(target.run("PING").text(), "PONG");
}

#[test]
fn a_client_is_told_to_flush_when_an_invalidation_may_have_been_missed() {
    for mode in ["CLIENT TRACKING on", "CLIENT TRACKING on NOLOOP"] {
        let mut rig = Rig::start();
        let mut client = rig.login_resp3("a");
        client.ok(mode);
        rig.server.restart();
        assert_eq!([invalidated(&mut client), invalidated(&mut client)], [None, None]);
        client.run("GET k");
        rig.server.client().ok("SET tenant:a:k v");
        assert_eq!(invalidated(&mut client), only("k"));
    }
}

#[test]
fn a_cache_that_follows_invalidations_ends_with_the_last_value() {
    let rig = Rig::start();
    let (mut client, mut writer) = (rig.login_resp3("a"), rig.login("a"));
    client.ok("CLIENT TRACKING on");
    writer.run("INCR n");
    std::thread::scope(|scope| {
        scope.spawn(|| (1..2000).for_each(|_| drop(writer.run("INCR n"))));
        // Were an invalidation to overtake the reply that it is about, this would wait for ever.
        loop {
            client.send("GET n");
            let value =
                std::iter::repeat_with(|| client.read()).find(|f| !matches!(f, Value::Push(_)));
            if value.unwrap().text() == "2000" {
                break;
            }
            invalidated(&mut client);
        }
    });
}

#[test]
fn settings_and_mistakes_get_the_replies_of_the_server() {
    let (rig, private) = (Rig::start(), Server::start(Flavor::Redis8));
    let commands = "trackinginfo;getredir;caching yes;tracking maybe;tracking on prefix a;tracking on bcast optin;\
        tracking on optin optout;tracking on redirect x;tracking on redirect 999999;tracking on bcast prefix a prefix ab;\
        tracking on bcast prefix b prefix a;tracking on bcast prefix ab;tracking on;trackinginfo;getredir;tracking off;\
        tracking on optout noloop;caching yes;caching no;trackinginfo;tracking on optin;tracking off;tracking on bcast;trackinginfo";
    let (mut ours, mut theirs) = (rig.login("a"), private.client());
    for command in commands.split(';').map(|command| format!("CLIENT {command}")) {
        assert_eq!(ours.run(&command), theirs.run(&command), "{command}");
    }
}

#[test]
fn ping_comes_after_the_invalidations_of_earlier_writes() {
    let rig = Rig::start();
    let (mut client, mut writer) = (rig.login_resp3("a"), rig.login("a"));
    // These keep the feed open, which then still remembers the client's read.
    let mut others = [rig.login("a"), rig.login("a")];
    others.iter_mut().for_each(|other| other.ok("CLIENT TRACKING on"));
    for command in ["CLIENT TRACKING on", "GET k", "CLIENT TRACKING off"] {
        client.run(command);
    }
    client.ok("CLIENT TRACKING on BCAST");
    for _ in 0..200 {
        writer.ok("SET k v");
        client.send("PING");
        assert_eq!(invalidated(&mut client), only("k"));
        assert_eq!(client.read().text(), "PONG");
    }
}

#[test]
fn a_blocked_client_is_still_told_and_a_flush_in_a_transaction_flushes() {
    let rig = Rig::start();
    let (mut client, mut writer) = (rig.login_resp3("a"), rig.login("a"));
    client.ok("CLIENT TRACKING on");
    client.run("GET k");
    client.send("BLPOP list 0");
    rig.wait_for_blocked(1);
    writer.ok("SET k v");
    assert_eq!(invalidated(&mut client), only("k"));
    writer.pipeline(["MULTI", "FLUSHDB", "EXEC"].map(|command| vec![command]));
    assert_eq!(invalidated(&mut client), None);
}
