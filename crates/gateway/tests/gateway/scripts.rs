//! Scripts through the gateway: the cache, transactions, restarts and the budget.

use cotenant_testkit::{Client, Flavor, Server, Value, encode, eventually};

use crate::rig::Rig;

const INCR: &str = "return redis.call('incr', 'n')";

pub fn eval(client: &mut Client, script: &str) -> Value {
    client.call(&["EVAL", script, "0"])
}

/// The settings of a tenant `t`, to append to a rig's.
pub fn tenant(settings: &str) -> String {
    format!("[tenants.t]\npassword = 'secret-t'\n{settings}\n")
}

fn load(client: &mut Client, script: &str) -> String {
    client.call(&["SCRIPT", "LOAD", script]).text()
}

/// Sends each line, whose arguments are separated by `|`, to both, one by one and then pipelined.
pub fn assert_same(ours: &mut Client, private: &mut Client, lines: &[&str]) {
    let commands = || lines.iter().map(|line| line.split('|').collect::<Vec<_>>());
    for command in commands() {
        assert_eq!(ours.call(&command), private.call(&command), "{command:?}");
    }
    assert_eq!(ours.pipeline(commands()), private.pipeline(commands()));
}

pub fn compare_scripts(ours: &mut Client, private: &mut Client) {
    // `@keys` and `@bad` stand for the SHAs of `return KEYS` and `x x`.
    let lines = [
        "FLUSHALL",
        "SCRIPT|FLUSH",
        "EVALSHA|@keys|1|k",
        "SCRIPT|LOAD|return KEYS",
        "EVALSHA|@keys|2|a|b|c",
        "EVALSHA_RO|@KEYS|1|a",
        "SCRIPT|LOAD|x x",
        "EVAL|x x|0",
        "SCRIPT|EXISTS|@keys|@bad|short",
        "EVALSHA|short|0",
        "EVAL|return 1|x",
        "EVAL|return 1|-1",
        "EVAL|return 1|2|k",
        "EVAL|return redis.call('set', KEYS[1], ARGV[1])|1|k|v",
        "EVAL_RO|return redis.call('set', KEYS[1], ARGV[1])|1|k|v",
        "GET|k",
        "EVAL|\nreturn redis.call('incr', 'k')|0",
        "EVAL|\nreturn redis.call('incr', 'k')|0",
        "EVAL|redis.call('incr', 'n') return {err='NOSCRIPT of my own'}|0",
        "EVAL|redis.call('incr', 'n') return {err='NOSCRIPT of my own'}|0",
        "GET|n",
        "SWAPDB|0|2",
        "EVAL|redis.call('select', 2) return redis.call('get', 'k')|0",
        "MULTI",
        "SELECT|2",
        "EVAL|return redis.call('append', 'k', 'w')|0",
        "SCRIPT|LOAD|return 7",
        "EVALSHA|@keys|1|k",
        "EVAL|error('inside')|0",
        "SCRIPT|EXISTS|@keys",
        "LMPOP|1|none|LEFT",
        "RPUSH|l|k|absent",
        "SORT|l|BY|w*|GET|*",
        "GET|k",
        "EXEC",
        "WATCH|k",
        "EVAL|return redis.call('del', 'k')|0",
        "MULTI",
        "EVAL|return 1|0",
        "EXEC",
        "SELECT|0",
        "SCRIPT|KILL",
        "SCRIPT|FLUSH|x",
        "SCRIPT|FLUSH|ASYNC",
        "EVALSHA|@keys|0",
    ];
    let sha = |text| private.call(&["EVAL", "return redis.sha1hex(ARGV[1])", "0", text]).text();
    let [keys, bad] = ["return KEYS", "x x"].map(sha);
    let lines = lines.map(|line| {
        line.replace("@keys", &keys).replace("@KEYS", &keys.to_uppercase()).replace("@bad", &bad)
    });
    assert_same(ours, private, &lines.each_ref().map(String::as_str));
}

#[test]
fn replies_are_those_of_a_private_server() {
    for flavor in Flavor::SHARED {
        let (rig, server) = (Rig::with(flavor, ""), Server::start(flavor));
        let mut private = server.client();
        compare_scripts(&mut rig.login("a"), &mut private);
        private.run("HELLO 3");
        compare_scripts(&mut rig.login_resp3("a1"), &mut private);
    }
}

#[test]
fn each_tenant_has_its_own_cache_and_the_server_one_copy() {
    let rig = Rig::start();
    let (mut a, mut other_worker, mut neighbour) =
        (rig.login("a"), rig.login("a"), rig.login("a1"));
    let sha = load(&mut a, INCR);
    assert_eq!(other_worker.call(&["EVALSHA", &sha, "0"]), Value::Int(1));
    assert!(neighbour.call(&["EVALSHA", &sha, "0"]).error().starts_with("NOSCRIPT"));
    assert_eq!(neighbour.call(&["SCRIPT", "EXISTS", &sha]).items(), [Value::Int(0)]);
    load(&mut neighbour, INCR);
    assert_eq!(neighbour.call(&["EVALSHA", &sha, "0"]), Value::Int(1));
    assert_eq!(rig.server.client().info("number_of_cached_scripts").unwrap(), "1");
    neighbour.ok("SCRIPT FLUSH");
    assert_eq!(a.call(&["EVALSHA", &sha, "0"]), Value::Int(2));
}

#[test]
fn scripts_outlast_a_flush_and_a_restart_of_the_server() {
    for flavor in Flavor::SHARED {
        let mut rig = Rig::with(flavor, "");
        let mut client = rig.login("a");
        let call = ["EVALSHA", &load(&mut client, INCR), "0"];
        assert_eq!(client.call(&call), Value::Int(1));
        rig.server.client().ok("SCRIPT FLUSH");
        assert_eq!(client.call(&call), Value::Int(2));
        assert_eq!(client.call(&call), Value::Int(3));

        rig.server.client().ok("SCRIPT FLUSH");
        let replies = client.pipeline([vec!["MULTI"], call.to_vec(), vec!["EXEC"]]);
        assert_eq!(replies[2].items(), [Value::Int(4)]);
        // Sent again, it would run after the SET.
        let replies = client.pipeline([call.to_vec(), vec!["SET", "n", "10"]]);
        assert!(replies[0] == Value::Int(5) || replies[0].error().starts_with("NOSCRIPT"));
        assert_eq!(client.run("GET n"), Value::bulk("10"));

        rig.server.restart();
        eventually("service resumes", || client.run("GET n").is_null());
        let counts = client.pipeline(vec![call.to_vec(); 50]);
        assert_eq!(counts, Vec::from_iter((1..=50).map(Value::Int)));
    }
}

#[test]
fn one_off_scripts_fill_neither_the_gateway_nor_the_server() {
    let rig = Rig::with(Flavor::Redis70, "");
    let (mut client, padding) = (rig.login("a"), " ".repeat(1_000_000));
    let kept = load(&mut client, INCR);
    let first = format!("return redis.sha1hex(ARGV[1]) --{padding}");
    let first = client.call(&["EVAL", &first, "0", &first]).text();
    for number in 0..70 {
        assert_eq!(eval(&mut client, &format!("return {number} --{padding}")).int(), number);
    }
    assert_eq!(client.call(&["SCRIPT", "EXISTS", &first, &kept]).items(), [0, 1].map(Value::Int));
    assert!((1..=16 << 20).contains(&rig.gateway.status().tenants[0].cached_script_bytes));
    let cached = rig.server.client().info("number_of_cached_scripts").unwrap();
    assert!(cached.parse::<u32>().unwrap() < 10, "{cached}");
    assert_eq!(client.call(&["EVALSHA", &kept, "0"]), Value::Int(1));
}

#[test]
fn an_endless_script_is_stopped_and_pauses_only_its_tenants_scripts() {
    let settings = |times| tenant(&format!("script_budget = '120ms'\nscript_cooldown = {times}"));
    let rig = Rig::with(Flavor::Redis8, &settings(60_000));
    let (mut client, mut sibling, mut neighbour) = (rig.login("t"), rig.login("t"), rig.login("a"));
    let endless =
        "redis.call('incr', 'n') while true do pcall(function() while true do end end) end";
    client.write(&encode(&["EVAL", endless, "0"]).repeat(2));
    assert!(client.read().error().starts_with("ERR Script stopped: it ran over its budget of 120"));
    for count in 1..=20 {
        assert_eq!(eval(&mut neighbour, INCR), Value::Int(count));
        assert_eq!(sibling.run("GET n"), Value::bulk("1"));
    }
    assert_eq!(rig.gateway.status().tenants.last().unwrap().slow_scripts, 1);
    rig.gateway.reload(&rig.config(&settings(1))).unwrap();
    assert!(client.read().error().contains("Script stopped"));
    assert_eq!(eval(&mut sibling, INCR), Value::Int(3));
}

#[test]
fn a_tier_can_turn_scripts_off() {
    let rig = Rig::with(Flavor::Redis8, &tenant("tier = 'free'\n[tiers.free]\nscripts = false"));
    let mut client = rig.login("t");
    for command in ["EVAL x 0", "EVALSHA x 0", "SCRIPT LOAD x", "FCALL f 0", "FUNCTION LIST"] {
        assert!(client.run(command).error().ends_with("scripts are off"), "{command}");
    }
    let commands = [vec!["MULTI"], vec!["SET", "k", "v"], vec!["EVAL", "", "0"], vec!["EXEC"]];
    assert!(client.pipeline(commands)[3].error().starts_with("EXECABORT"));
    assert!(client.run("GET k").is_null());
}

#[test]
fn prefixed_naming_applies_to_declared_keys() {
    let rig = Rig::with(Flavor::Redis8, &tenant("naming = 'prefixed'"));
    let (mut client, script) = (rig.login("t"), "redis.call('set', KEYS[1], 1) return KEYS");
    assert_eq!(client.call(&["EVAL", script, "1", "tenant:t:k"]), Value::bulks(["tenant:t:k"]));
    assert!(client.call(&["EVAL", script, "1", "tenant:a:k"]).error().starts_with("NOPERM"));
    assert_eq!(rig.server.client().run("KEYS [^c]*"), Value::bulks(["tenant:t:k"]));
}

#[test]
fn calls_pipelined_behind_an_endless_script_fail_without_running() {
    let extra = "[tenants.b]\npassword = 'secret-b'\nscript_budget = '200ms'\nscript_cooldown = 0\n[limits]\nbackend_timeout = '6s'";
    let rig = Rig::with(Flavor::Redis70, extra);
    let mut client = rig.login("b");
    let call = vec!["EVAL", "while redis.call('GET', 'spin') do end return 1", "0"];
    // They are on the link together only if the script has lately been timed as quick.
    eventually("the last call of a pipeline is too late to start", || {
        client.run("DEL spin");
        (0..100).for_each(|_| assert_eq!(client.call(&call).int(), 1));
        client.ok("SET spin 1");
        let replies = client.pipeline(vec![call.clone(); 25]);
        assert!(replies[0].error().contains("budget"));
        replies[24].error().starts_with("BUSY The script did not run")
    });
    rig.login("a").ok("SET k v");
}
