use cotenant_commands::{Action, Table};
use cotenant_testkit::{Flavor, Value};

use crate::rig::Rig;

#[test]
fn administration_is_refused_and_the_connection_stays_open() {
    for flavor in Flavor::SHARED {
        let rig = Rig::with(flavor, "");
        let (mut client, mut direct) = (rig.login("a"), rig.server.client());
        client.run("PING");
        let table = Table::known();
        for command in table.commands().iter().filter(|c| matches!(c.action, Action::Refuse(_))) {
            let mut args: Vec<&str> = command.name.split('|').collect();
            args.resize(args.len().max(command.arity.unsigned_abs() as usize), "0");
            let reply = client.call(&args);
            let forms = [
                "NOPERM User a has no permissions",
                "ERR This instance has cluster support disabled",
                "ERR unknown ",
            ];
            assert!(
                forms.iter().any(|form| reply.error().starts_with(form)),
                "{args:?}: {reply:?}"
            );
        }
        assert!(client.run("CONFIG SET maxmemory 1").error().starts_with("NOPERM"));
        assert_eq!(client.run("PING").text(), "PONG");
        assert_eq!(direct.run("CONFIG GET maxmemory").items()[1].text(), "0");
    }
}

#[test]
fn info_has_the_servers_version_and_nothing_of_its_neighbours() {
    for flavor in Flavor::SHARED {
        let rig = Rig::with(flavor, "");
        let (mut client, mut neighbour) = (rig.login_resp3("a"), rig.login("a1"));
        neighbour.ok("SET k v");
        for field in ["redis_version", "maxmemory_policy", "role", "loading"] {
            assert_eq!(
                client.info(field),
                Some(rig.server.client().info(field).unwrap()),
                "{field}"
            );
        }
        assert_eq!(client.info("connected_clients").unwrap(), "1");
        assert_eq!(client.info("tcp_port").unwrap(), rig.port.to_string());
        for hidden in ["db0", "executable", "cmdstat_set"] {
            assert_eq!(client.info(hidden), None, "{hidden}");
        }
        assert!(client.run("COMMAND COUNT").int() > 200);
        assert_eq!(client.run("TIME").items().len(), 2);
        assert_eq!(client.run("ROLE").items()[0].text(), "master");
    }
}

#[test]
fn config_get_shows_what_applications_need_and_no_secret() {
    let rig = Rig::start();
    let mut client = rig.login("a");
    assert_eq!(client.run("CONFIG GET DATABASES"), Value::bulks(["databases", "16"]));
    assert_eq!(
        client.run("CONFIG GET maxmemory-p*"),
        Value::bulks(["maxmemory-policy", "noeviction"])
    );
    let all = client.run("CONFIG GET *");
    for hidden in ["requirepass", "masterauth", "dir", "bind"] {
        assert_eq!(all.field(hidden), None, "{hidden}");
    }
}

#[test]
fn a_tenant_lists_and_kills_its_own_clients_on_every_worker() {
    let rig = Rig::start();
    let mut own: Vec<_> = (0..4).map(|_| rig.login("a")).collect();
    let mut neighbour = rig.login("a1");
    neighbour.ok("CLIENT SETNAME theirs");
    own[1].ok("CLIENT SETNAME mine");
    let list = own[0].run("CLIENT LIST").text();
    assert_eq!(list.lines().count(), 4);
    assert!(list.contains(" name=mine ") && !list.contains("theirs"));
    assert!(own[1].run("CLIENT INFO").text().contains(" name=mine "));

    let theirs = neighbour.run("CLIENT ID").int();
    assert_eq!(own[0].run(&format!("CLIENT KILL ID {theirs}")).int(), 0);
    assert_eq!(own[0].run(&format!("CLIENT LIST ID {theirs}")).text(), "");
    assert_eq!(own[0].run("CLIENT KILL TYPE normal").int(), 3);
    assert!(own[1..].iter_mut().all(|client| client.is_closed()));
    assert_eq!(own[0].run("CLIENT KILL USER a SKIPME no").int(), 1);
    assert!(own[0].is_closed());
    assert_eq!(neighbour.run("PING").text(), "PONG");
}

#[test]
fn client_reply_drops_the_same_replies_as_the_server() {
    let rig = Rig::start();
    let script = "CLIENT REPLY SKIP\r\nINCR n\r\nINCR n\r\nCLIENT REPLY OFF\r\nINCR n\r\nDBSIZE\r\nNOTHING\r\n\
        CLIENT REPLY SKIP\r\nBLPOP l 0.01\r\nCLIENT REPLY ON\r\nCLIENT REPLY SKIP\r\nKEYS *\r\nINCR n\r\nQUIT\r\n";
    let [ours, theirs] = [rig.login("a"), rig.server.client()].map(|mut client| {
        client.write(script.as_bytes());
        std::iter::from_fn(|| client.try_read().ok()).collect::<Vec<_>>()
    });
    assert_eq!(ours, theirs);
    assert_eq!(ours.len(), 4);
}
