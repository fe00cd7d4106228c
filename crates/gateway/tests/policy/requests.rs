//! Allow and deny lists, and limits on values and elements.

use cotenant_testkit::{Client, Flavor, Value, eventually};

use crate::rig::Rig;

pub fn tenant(settings: &str) -> String {
    format!("[tiers.t]\n{settings}\n[tenants.p]\npassword = 'secret-p'\ntier = 't'\n")
}

pub fn in_script(client: &mut Client, line: &str) -> Value {
    let start = ["EVAL", "return redis.call(unpack(ARGV))", "0"];
    client.call(&Vec::from_iter(start.into_iter().chain(line.split(' '))))
}

/// Alone, in the middle of a pipeline, in a transaction and in a script.
#[track_caller]
fn assert_refused(client: &mut Client, line: &str, error: &str) {
    let lines = ["PING", line, "PING", "MULTI", "SET aborted 1", line, "EXEC"];
    let replies = client.pipeline(lines.map(|line| line.split(' ').collect()));
    for reply in [&replies[1], &replies[5], &client.run(line), &in_script(client, line)] {
        assert!(reply.error().contains(error), "{line}: {reply:?}");
    }
    assert_eq!((replies[2].text(), &replies[6].error()[..9]), ("PONG".into(), "EXECABORT"));
}

#[test]
fn a_denied_command_runs_by_no_path() {
    for flavor in Flavor::SHARED {
        let lists = "deny_commands = ['@dangerous', 'del', 'object|freq', 'select']";
        let rig = Rig::with(flavor, &tenant(lists));
        let client = &mut rig.login("p");
        client.ok("SET k v");
        for line in ["DEL k", "FLUSHALL", "KEYS *", "INFO", "OBJECT FREQ k", "SELECT 1"] {
            assert_refused(client, line, "has no permissions to run the");
        }
        let spelt_out = "redis.pcall('del', 'k') return {redis.acl_check_cmd('del', 'k'), 7}";
        assert!(client.call(&["EVAL", spelt_out, "0"]).items()[0].is_null());
        let library = "#!lua name=l\nredis.register_function('f', function() return redis.call('del', 'k') end)";
        client.call(&["FUNCTION", "LOAD", library]);
        assert!(client.run("FCALL f 0").error().starts_with("NOPERM"));
        assert_eq!(in_script(client, "OBJECT ENCODING k").text(), "embstr");
        assert_eq!(client.run("EXISTS k aborted").int(), 1);
        assert_eq!(in_script(&mut rig.login("a"), "DEL k").int(), 0);

        let status = rig.gateway.status();
        let refusals = &status.tenants.last().unwrap().incidents.refusals;
        assert_eq!(Vec::from_iter(refusals), [(&"command", &(6 * 4 + 1))]);
    }
}

#[test]
fn an_allow_list_changes_on_reload_for_open_connections() {
    let rig = Rig::with(Flavor::Redis8, &tenant("allow_commands = ['@read', 'eval', 'multi']"));
    let client = &mut rig.login_resp3("p");
    assert!(client.run("GET k").is_null() && in_script(client, "GET k").is_null());
    assert!(in_script(client, "SET k v").error().starts_with("NOPERM"));
    client.ok("MULTI");
    assert!(client.run("EXEC").error().starts_with("EXECABORT"));
    assert!(client.run("SET k v").error().starts_with("NOPERM User p has no permissions"));

    let misspelt = rig.gateway.reload(&rig.config(&tenant("allow_commands = ['sett']")));
    assert!(misspelt.unwrap_err().to_string().contains("did you mean `set`?"));
    rig.gateway.reload(&rig.config(&tenant("deny_commands = ['get']"))).unwrap();
    eventually("the new lists apply", || client.run("SET k v") == Value::ok());
    assert!(client.run("GET k").error().starts_with("NOPERM"));
    assert!(in_script(client, "GET k").error().starts_with("NOPERM"));
}

#[test]
fn values_and_elements_are_limited_alike_inside_and_outside_scripts() {
    let rig = Rig::with(Flavor::Valkey9, &tenant("max_value = 8\nmax_elements = 2"));
    let client = &mut rig.login("p");
    for (at_limit, over, error) in [
        ("SET k 12345678", "SET k 123456789", "max_value is 8 bytes"),
        ("PUBLISH c 12345678", "PUBLISH c 123456789", "max_value"),
        ("SETRANGE k 7 x", "SETRANGE k 8 x", "max_value"),
        ("SETBIT k 63 1", "SETBIT k 64 1", "max_value"),
        ("BITFIELD k SET u8 #7 1", "BITFIELD k GET u8 0 INCRBY u8 57 1", "max_value"),
        ("MGET a b", "MGET a b c", "max_elements is 2"),
        ("HSET h a 1 b 2", "HSET h a 1 b 2 c 3", "max_elements"),
        ("RPUSH l a b", "RPUSH l a b c", "max_elements"),
    ] {
        for reply in [client.run(at_limit), in_script(client, at_limit)] {
            assert!(!matches!(reply, Value::Error(_)), "{at_limit}: {reply:?}");
        }
        assert_refused(client, over, &format!("ERR tenant quota exceeded: {error}"));
    }
    assert_eq!([client.run("STRLEN k").int(), client.run("HLEN h").int()], [8, 2]);
}
