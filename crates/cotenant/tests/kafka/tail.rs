use std::process::Stdio;

use cotenant_kafka::record::{Content, Header, Records};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn tail_prints_one_tenant_resumes_and_replays() {
    let kafka = Kafka::shared();
    kafka.create("tail", 1, "retention.ms=-1");
    let mut records = Records::default();
    for (time, tenant, value) in [
        (1000, "acme", Some(&b"=1+1"[..])),
        (2000, "acme2", None),
        (3000, "acme", Some(b"\xff")),
        (4000, "a b", None),
    ] {
        let headers = &[Header::new("tenant", tenant), Header { name: b"\xff", value: None }];
        records.push_new(time, Content { key: None, value, headers });
    }
    kafka.write("tail", [(0, records)]).unwrap();

    let tail = kafka.cotenant("tail --from tail --tenant header:tenant --only acme --until-idle");
    let printed: Vec<Value> = tail.run().lines().map(|line| line.parse().unwrap()).collect();
    let headers =
        json!([{"name": "tenant", "value": "acme"}, {"name_base64": "/w==", "value": null}]);
    let expected = [
        json!({"partition": 0, "offset": 0, "timestamp_ms": 1000, "key": null, "value": "=1+1", "headers": headers}),
        json!({"partition": 0, "offset": 2, "timestamp_ms": 3000, "key": null, "value_base64": "/w==", "headers": headers}),
    ];
    assert_eq!(printed, expected);
    assert_eq!(tail.rows(), [(); 0].map(|()| Value::Null));
    for replay in ["--since 1970-01-01T01:00:02+01:00", "--offset 1", "--offset 0:2"] {
        assert_eq!(tail.clone().args(replay).rows(), expected[1..], "{replay}");
    }
    let csv = tail.clone().args("--offset 0 --format csv").run();
    assert!(csv.contains("'=1+1") && csv.contains(",/w==,"), "{csv}");
    tail.args("--offset 0:9").fails_with("ends at 4");

    let other = "tail --from tail --tenant header:tenant --only acme2 --group acme.tail.tail";
    let committed = kafka.committed("acme.tail.tail", "tail");
    for replay in ["", "--offset 0 --until-idle"] {
        kafka.cotenant(other).args(replay).fails_with("reads only acme");
    }
    assert_eq!(kafka.committed("acme.tail.tail", "tail"), committed);
}

#[test]
fn tail_exits_quietly_on_a_closed_pipe_and_loses_nothing() {
    let kafka = Kafka::shared();
    let mut load = Load::new(&kafka, "pipe", 2, "");
    load.send(&kafka, &["a", "b"], 20_000);
    let tail = kafka.reader("tail", "pipe").args("--only a --buffer 256kb");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(tail.command().stdout(writer).stderr(Stdio::null()).status().unwrap().success());

    let mut received = Received::default();
    for row in tail.args("--until-idle").rows() {
        received.add("a", row["key"].as_str().unwrap(), row["value"].as_str().unwrap());
    }
    assert!(received.has_all(&load, "a") && received.repeats == 0);
}
