use cotenant_snapshot::payload::{FUNCTIONS_RDB_VERSION, Payload, PayloadError, seal_libraries};
use cotenant_testkit::{Flavor, Server, Value};

#[test]
fn a_resealed_dump_restores_on_an_older_server() {
    let (new, old) = (Server::start(Flavor::Redis8), Server::start(Flavor::Redis70));
    new.client().ok("SET k value");
    let dump = new.client().run("DUMP k");
    let payload = Payload::open(dump.bytes()).unwrap();
    assert_eq!((payload.rdb_version, &payload.seal()[..]), (14, dump.bytes()));
    let older = Payload { rdb_version: 10, ..payload }.seal();
    assert_eq!(old.client().call(&[&b"RESTORE"[..], b"k", b"0", &older]), Value::ok());
    assert_eq!(old.client().run("GET k"), Value::bulk("value"));
    for broken in [&older[2..], &older[..9], b""] {
        assert!(matches!(Payload::open(broken), Err(PayloadError::Footer)));
    }
    assert!(matches!(payload.libraries(100), Err(PayloadError::NotAFunction)));
}

#[test]
fn libraries_pass_through_a_server_unchanged() {
    let library = |size: usize| {
        let body = format!("redis.register_function('f{size}', function() return 1 end)");
        format!("#!lua name=l{size}\n{body}\n--{}", "x".repeat(size)).into_bytes()
    };
    let sources = [library(0), library(500), library(70_000)];
    for flavor in Flavor::SHARED {
        let server = Server::start(flavor);
        let sealed = seal_libraries(&sources, FUNCTIONS_RDB_VERSION);
        assert_eq!(server.client().call(&[&b"FUNCTION"[..], b"RESTORE", &sealed]), Value::ok());
        let dump = server.client().run("FUNCTION DUMP");
        let payload = Payload::open(dump.bytes()).unwrap();
        let mut libraries = payload.libraries(1 << 20).unwrap();
        libraries.sort();
        assert_eq!(libraries, sources);
        assert!(matches!(payload.libraries(70_000), Err(PayloadError::TooLarge(_))));
    }
}
