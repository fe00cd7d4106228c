use std::net::TcpStream;

use cotenant_insight::Check::*;
use cotenant_insight::Severity::*;
use cotenant_insight::doctor::NodeFacts;
use cotenant_testkit::{Flavor, Server, Value};

use crate::clinic::{Patient, start};

#[test]
fn an_open_default_user_gets_a_password_and_loses_dangerous_commands() {
    for flavor in Flavor::ALL {
        let server = Server::start(flavor);
        let mut patient = Patient::new(&server)
            .with_env("NEW_PASSWORD", "sesame")
            .with_env("ADMIN_PASSWORD", "root");
        patient.apply(&patient.shows(NoPassword, Notice, "default"));
        patient.log_in("", "sesame");
        patient.is_rid_of(NoPassword);
        patient.apply(&patient.shows(DangerousCommands, Notice, "flushall"));
        patient.log_in("admin", "root");
        patient.is_rid_of(DangerousCommands);
        let mut client = server.client();
        client.ok("AUTH sesame");
        client.ok("SET k v");
        assert!(client.run("FLUSHALL").error().starts_with("NOPERM"));
        assert!(client.run("CONFIG SET timeout 1").error().starts_with("NOPERM"));
        // Sentinels need it to fail over.
        assert!(client.run("CONFIG REWRITE").error().contains("without a config file"));
    }
}

#[test]
fn renamed_commands_are_not_dangerous() {
    let names = ["FLUSHALL", "FLUSHDB", "KEYS", "SHUTDOWN", "CONFIG"];
    let (_server, patient) =
        start(&names.iter().flat_map(|name| ["--rename-command", name, ""]).collect::<Vec<_>>());
    patient.is_rid_of(DangerousCommands);
}

#[test]
fn an_open_bind_is_narrowed() {
    let password =
        tempfile::tempdir().unwrap().path().file_name().unwrap().to_str().unwrap().to_owned();
    let (server, mut patient) = start(&["--bind", "0.0.0.0", "--requirepass", &password]);
    patient.log_in("", &password);
    patient.shows(DangerousCommands, Warning, "flushall");
    patient.with_env("PRIVATE_ADDRESSES", "127.0.0.2").is_cured_of(OpenBind, Notice, "0.0.0.0");
    assert!(TcpStream::connect(("127.0.0.2", server.port())).is_ok());
}

#[test]
fn an_open_server_without_a_password_is_severe_unless_protected() {
    let (_server, patient) = start(&[]);
    for (protected, check, severity) in
        [("no", NoPassword, Severe), ("no", OpenBind, Warning), ("yes", NoPassword, Notice)]
    {
        let open = |node: &mut NodeFacts| {
            node.config.0.extend([
                ("bind".into(), "* -::*".into()),
                ("protected-mode".into(), protected.into()),
            ]);
        };
        assert_eq!(patient.supposing(check, open).unwrap().severity, severity);
    }
}

#[test]
fn a_version_with_lua_flaws_is_safe_without_scripts() {
    for (flavor, upgrade) in [(Flavor::Redis62, "Redis 6.2.22"), (Flavor::Redis70, "Redis 7.2.14")]
    {
        let server = Server::start(flavor);
        Patient::new(&server).is_cured_of(LuaFlaws, Warning, upgrade);
        assert!(server.client().run("EVAL return 0").error().starts_with("NOPERM"));
    }
}

#[test]
fn a_leaky_user_is_confined_and_keeps_working() {
    for flavor in Flavor::ALL {
        let server = Server::start(flavor);
        let (mut admin, mut tenant) = (server.client(), server.client());
        // The name would run a command if it reached the shell unquoted.
        let user = "a';exit$IFS'1";
        admin.ok(&format!("ACL SETUSER {user} on >pw ~tenant:1:* &* +@read +@write +@keyspace +@pubsub -@dangerous"));
        admin.ok("ACL SETUSER off-duty off ~x:* +@all");
        admin.ok("SET tenant:2:secret v");
        tenant.ok(&format!("AUTH {user} pw"));
        assert_eq!(tenant.run("RANDOMKEY"), Value::bulk("tenant:2:secret"));
        let patient = Patient::new(&server);
        assert!(
            patient
                .shows(LeakyAcl, Warning, "scan, randomkey")
                .summary
                .starts_with("1 confined user")
        );
        patient.is_cured_of(LeakyAcl, Warning, "every channel");
        for line in ["RANDOMKEY", "SCAN 0", "PUBLISH tenant:2:news x"] {
            assert!(tenant.run(line).error().starts_with("NOPERM"), "{line}");
        }
        tenant.ok("SET tenant:1:k v");
        assert_eq!(tenant.run("PUBLISH tenant:1:news x"), Value::Int(0));
    }
}

#[test]
fn a_leak_through_a_selector_is_found() {
    let (server, patient) = start(&[]);
    server.client().call(&["ACL", "SETUSER", "app", "on", ">pw", "~a:*", "+get", "(%R~b:* +scan)"]);
    patient.is_cured_of(LeakyAcl, Warning, "may use scan");
}
