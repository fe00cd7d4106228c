//! The backend user that scripts run as, and what happens when it is missing or wrong.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use cotenant_testkit::{Client, Flavor, Server, Value, eventually};

use crate::rig::{Rig, TENANTS, calls};
use crate::scripts::{eval, tenant};

fn provisioned_users(operator: &mut Client) -> Vec<String> {
    let users = operator.run("ACL USERS");
    users.items().iter().map(Value::text).filter(|name| name.starts_with("cotenant:")).collect()
}

#[test]
fn a_script_runs_as_its_tenants_user_and_the_link_goes_back() {
    for flavor in Flavor::SHARED {
        let rig = Rig::with(flavor, "");
        let (mut client, mut operator) = (rig.login("a"), rig.server.client());
        assert_eq!(eval(&mut client, "return redis.call('incr', 'n')"), Value::Int(1));
        let [user] = &provisioned_users(&mut operator)[..] else { panic!("not one user") };
        for key in ["tenant:a1:k", "tenant:a-b:k", "cotenant:databases"] {
            assert_ne!(operator.run(&format!("ACL DRYRUN {user} GET {key}")), Value::ok());
        }
        operator.ok(&format!("ACL SETUSER {user} -incr"));
        assert!(!eval(&mut client, "return redis.call('incr', 'n')").error().is_empty());
        assert_eq!(client.run("INCR n"), Value::Int(2));
    }
}

#[test]
fn scripts_in_a_row_share_a_login_and_nothing_else_does() {
    let rig = Rig::start();
    let script = vec!["EVAL", "return redis.call('incr', 'n')", "0"];
    let (mut client, mut operator) = (rig.login("a"), rig.server.client());
    // Those that are timed do not share, and at first all are.
    eventually("scripts share a login", || {
        let before = calls(&rig.server, "auth");
        client.ok("SET n 0");
        let replies = client.pipeline(vec![script.clone(); 50]);
        assert_eq!(replies, Vec::from_iter((1..=50).map(Value::Int)));
        calls(&rig.server, "auth") - before < 50
    });

    // Now a plain command fails as that user, as does another tenant's script.
    let user = provisioned_users(&mut operator).remove(0);
    operator.ok(&format!("ACL SETUSER {user} -decr"));
    thread::scope(|threads| {
        for id in TENANTS {
            let (mut client, script) = (rig.login(id), &script);
            threads.spawn(move || {
                client.ok("SET n 0");
                let round = [script.clone(), script.clone(), vec!["DECR", "n"], script.clone()];
                for sum in (0..400).step_by(2) {
                    let expected = [1, 2, 1, 2].map(|added| Value::Int(sum + added));
                    assert_eq!(client.pipeline(round.clone()), expected);
                }
            });
        }
    });
}

/// Each round has plain commands, a script and a transaction, which all echo a unique word.
fn echo_rounds(client: &mut Client, id: &str, stop: &AtomicBool) -> usize {
    let script = "redis.call('set', 'last', ARGV[1]) return ARGV[1]";
    let (mut round, mut scripts_run) = (0, 0);
    while !stop.load(Relaxed) || scripts_run == 0 {
        round += 1;
        let words = ["before", "script", "queued", "after"].map(|it| format!("{id} {round} {it}"));
        let replies = client.pipeline([
            vec!["ECHO", &words[0]],
            vec!["EVAL", script, "0", &words[1]],
            vec!["MULTI"],
            vec!["EVAL", script, "0", &words[2]],
            vec!["EXEC"],
            vec!["ECHO", &words[3]],
        ]);
        for (at, word) in [0, 1, 4, 5].into_iter().zip(&words) {
            match &replies[at] {
                Value::Error(error) => {
                    assert!(error.contains("backend") || error.contains("refused"), "{error}");
                }
                Value::Array(results) => assert_eq!(results, &[Value::bulk(word)]),
                reply => assert_eq!(reply, &Value::bulk(word)),
            }
        }
        scripts_run += usize::from(replies[1] == Value::bulk(&words[1]));
    }
    scripts_run
}

#[test]
fn deleting_the_user_in_mid_traffic_misdelivers_nothing() {
    for flavor in Flavor::SHARED {
        let (rig, stop) = (Rig::with(flavor, ""), AtomicBool::new(false));
        let mut operator = rig.server.client();
        thread::scope(|threads| {
            let traffic = [0, 1, 2, 0, 1, 2].map(|at| {
                let (mut client, stop) = (rig.login(TENANTS[at]), &stop);
                threads.spawn(move || echo_rounds(&mut client, TENANTS[at], stop))
            });
            for _ in 0..15 {
                eventually("a user is back", || {
                    let users = provisioned_users(&mut operator);
                    users.first().map(|user| operator.call(&["ACL", "DELUSER", user])).is_some()
                        || traffic.iter().any(|thread| thread.is_finished())
                });
            }
            stop.store(true, Relaxed);
        });
    }
}

#[test]
fn after_a_failed_login_no_script_runs_with_the_pools_rights() {
    for flavor in Flavor::SHARED {
        let rig = Rig::with(flavor, "");
        let (mut client, mut operator) = (rig.login("a"), rig.server.client());
        let script = vec!["EVAL", "return redis.call('incr', 'n')", "0"];
        let transaction = vec![vec!["MULTI"], script.clone(), vec!["EXEC"]];
        let watched = [vec![vec!["WATCH", "w"]], transaction.clone()].concat();
        for commands in [vec![script.clone()], transaction, watched] {
            eventually("scripts run", || matches!(client.call(&script), Value::Int(_)));
            let before = operator.run("GET tenant:a:n");
            let user = provisioned_users(&mut operator).remove(0);
            operator.call(&["ACL", "DELUSER", &user]);
            let replies = client.pipeline(commands);
            assert!(replies.last().unwrap().error().contains("connection lost"), "{replies:?}");
            assert_eq!(operator.run("GET tenant:a:n"), before);
        }
    }
}

#[test]
fn without_acl_rights_scripts_need_a_supplied_user_or_trust() {
    let server = Server::start(Flavor::Redis8);
    let mut operator = server.client();
    operator.ok("ACL SETUSER pool on >pw ~* &* +@all -acl");
    operator.ok("ACL SETUSER narrow on >pw ~tenant:t:* ~tenant:t@* &tenant:t:* +@all -@admin");
    operator.ok("ACL SETUSER wide on >pw ~tenant:* +@all");
    let url = server.url().replace("//", "//pool:pw@");
    let rig = Rig::on(server, &url, &tenant(""));
    let user = |name, password| format!("backend_user = '{name}'\nbackend_password = '{password}'");
    let ways_out = "a `backend_user` that is confined to its keys, or mark it as `trusted`";
    for (settings, outcome) in [
        (String::new(), ways_out),
        (user("narrow", "pw"), ":1"),
        (user("narrow", "wrong"), "does not accept their user's login"),
        ("trusted = true".into(), ":2"),
        (user("wide", "pw"), "the backend user can reach others' keys"),
    ] {
        rig.gateway.reload(&crate::rig::config(rig.port, &url, &tenant(&settings))).unwrap();
        let mut client = rig.login("t");
        let reply = format!("{:?}", eval(&mut client, "return redis.call('incr', 'n')"));
        assert!(reply.contains(outcome), "{settings}: {reply}");
        assert_eq!(client.run("PING").text(), "PONG");
    }
    assert_eq!(operator.run("GET tenant:t:n"), Value::bulk("2"));
}

#[test]
fn gateways_share_a_tenants_user() {
    let rig = Rig::start();
    let (_second, port) = rig.second_gateway("");
    let mut clients = [rig.login("a"), crate::rig::login(port, "a")];
    for count in 1..=4 {
        let client = &mut clients[count as usize % 2];
        assert_eq!(eval(client, "return redis.call('incr', 'n')"), Value::Int(count));
    }
}

#[test]
fn line_breaks_in_errors_reach_no_other_reply() {
    let forged = r#""x\r\n+OK\r\n+forged""#;
    for flavor in Flavor::SHARED {
        let rig = Rig::with(flavor, "");
        let sources = [
            ["EVAL".into(), format!("error({forged})"), "0".into()],
            ["FUNCTION".into(), "LOAD".into(), format!("#!lua name=l\nreturn redis[{forged}]")],
            ["FUNCTION".into(), "LOAD".into(), format!("#!lua name=l\nreturn 1 {forged}")],
            ["FUNCTION".into(), "LOAD".into(), format!("#!lua name=l {forged}\n")],
        ];
        for command in sources {
            let replies = rig.login("a").pipeline([command.to_vec(), vec!["PING".to_owned()]]);
            assert!(replies[0].error().starts_with("ERR") && replies[1].text() == "PONG");
        }
    }
}
