//! Child processes as handlers.

use std::fs;

use cotenant_kafka::record::{Content, Header};

use crate::support::*;

#[test]
fn the_example_handler_gets_text_binary_and_tombstones_and_its_refusal_parks_one_tenant() {
    let kafka = Kafka::shared();
    kafka.create("python", 1, "");
    for (tenant, value) in
        [("a", Some("é\n\"".as_bytes())), ("b", Some(b"x")), ("a", None), ("a", Some(b"\xff\0"))]
    {
        let headers = &[Header::new("tenant", tenant)];
        kafka.write_one("python", Content { key: None, value, headers }).unwrap();
    }
    let dir = tempfile::TempDir::new().unwrap();
    let (a, b) = (dir.path().join("a"), dir.path().join("b"));
    fs::create_dir(&b).unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/kafka/handler.py");
    let mut running = kafka
        .reader("dispatch", "python")
        .args("--until-idle -- python3")
        .arg(script)
        .arg(dir.path())
        .start();
    running.until_logged("Is a directory");
    running.until("a has all", || {
        fs::read(&a).is_ok_and(|bytes| bytes == b"\xc3\xa9\n\"\n\n\xff\0\n")
    });
    fs::remove_dir(&b).unwrap();
    assert!(running.wait().success());
    assert_eq!(fs::read(b).unwrap(), b"x\n");
}

#[test]
fn a_process_that_hangs_dies_or_babbles_fails_only_that_tenant() {
    let kafka = Kafka::shared();
    let mut load = Load::new(&kafka, "shell", 1, "");
    load.send(&kafka, &["hangs", "dies", "babbles", "healthy"], 40);
    let script = r#"while read -r batch; do case $batch in
        *'"tenant":"hangs"'*) sleep 300 ;;
        *'"tenant":"dies"'*) exit 1 ;;
        *'"tenant":"babbles"'*) echo working ;;
        *) echo '{"ok":true}' ;;
    esac; done"#;
    let mut running =
        kafka.reader("dispatch", "shell").args("--timeout 1s -- sh -c").arg(script).start();
    running.until("only the three are left", || {
        kafka.lag("shell").keys().eq(["babbles", "dies", "hangs"])
    });
    for cause in ["no answer within 1s", "exited without answering", "must print one line"] {
        running.until_logged(cause);
    }
    running.stop();
}
