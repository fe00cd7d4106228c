use std::io::{Read, Write};
use std::net::TcpStream;

use cotenant_testkit::free_port;

use crate::support::*;

fn dispatch(kafka: &Kafka, topic: &str, endpoint: &Endpoint) -> Cotenant {
    kafka.reader("dispatch", topic).args(&format!("--url {}", endpoint.url))
}

#[test]
fn with_500_of_5000_stuck_the_healthy_flow_and_the_released_catch_up_in_order() {
    let kafka = Kafka::shared();
    let mut load = Load::new(&kafka, "many", 2, "");
    let (healthy, stuck) = (names("healthy", 4500), names("stuck", 500));
    let endpoint = Endpoint::with_stuck(Answer::Refuse);
    let command =
        dispatch(&kafka, "many", &endpoint).args("--buffer 1mb --backoff 2s --max-backoff 4s");
    for _ in 0..2 {
        load.send(&kafka, &stuck, 25_000);
        load.send(&kafka, &healthy, 9000);
        let mut running = command.start();
        running.until("the healthy have all", || endpoint.received().has_all(&load, "healthy"));
        running.stop();
    }
    let lag = kafka.lag("many");
    assert!(lag.len() == 500 && lag.values().all(|lag| lag.backlog == 100 && lag.parked));
    assert!(kafka.committed("many", "many")[&0].metadata.contains("cotenant.many.many.state"));

    endpoint.take_everything();
    command.run_until_idle();
    assert!(endpoint.received().has_all(&load, ""));
}

#[test]
fn tenants_that_hang_hold_no_workers() {
    let kafka = Kafka::shared();
    let mut load = Load::new(&kafka, "hang", 1, "");
    load.send(&kafka, &names("stuck", 12), 1200);
    load.send(&kafka, &["healthy"], 100);
    let endpoint = Endpoint::with_stuck(Answer::Hang);
    let mut running = dispatch(&kafka, "hang", &endpoint).args("--workers 4 --timeout 1h").start();
    running.until("the healthy tenant has all", || endpoint.received().has_all(&load, "healthy"));
    running.stop();
    assert_eq!(kafka.lag("hang").len(), 12);

    let mut running = dispatch(&kafka, "hang", &endpoint).args("--timeout 200ms").start();
    running.until_logged("no answer within 200ms");
    assert_eq!(endpoint.received().repeats, 0);
}

#[test]
fn a_bad_record_blocks_its_tenant_or_is_dead_lettered_and_can_be_redriven() {
    let kafka = Kafka::shared();
    let mut load = Load::new(&kafka, "poison", 1, "");
    load.send(&kafka, &["a", "b", "c"], 60);
    // The last record of a key of `a`, and one of `b`.
    let endpoint = Endpoint::start(|call| {
        let bad = call.records.iter().any(|item| [45, 46].contains(&item.offset));
        if bad { Answer::Refuse } else { Answer::Take }
    });
    let command = dispatch(&kafka, "poison", &endpoint).args("--backoff 5ms --max-backoff 20ms");
    let counts = || ["a", "b", "c"].map(|tenant| endpoint.received().count(tenant));
    let mut running = command.start();
    running.until("all before the bad records has come", || counts() == [15, 15, 20]);
    running.stop();
    assert!(!kafka.has("cotenant.poison.poison.dead-letter"));

    command.clone().args("--on-failure dead-letter --max-attempts 3").run_until_idle();
    assert_eq!(counts(), [19, 19, 20]);
    let letters = kafka.read("cotenant.poison.poison.dead-letter");
    let reasons: Vec<_> =
        letters.iter().map(|record| crate::route::header(record, "cotenant-reason")).collect();
    assert_eq!(reasons, ["HTTP 503 Service Unavailable"; 2]);

    let (sender, calls) = std::sync::mpsc::channel();
    let mended = Endpoint::start(move |call| {
        let item = &call.records[0];
        sender
            .send((
                call.topic.clone(),
                call.tenant.clone(),
                call.attempt,
                item.offset,
                item.headers.len(),
            ))
            .unwrap();
        Answer::Take
    });
    let redrive = dispatch(&kafka, "poison", &mended).args("--redrive");
    for (options, expected) in [("--only b", Some(("b", 46))), ("", Some(("a", 45))), ("", None)] {
        redrive.clone().args(options).run();
        let expected =
            expected.map(|(tenant, offset)| ("poison".into(), tenant.into(), 1, offset, 1));
        assert_eq!(calls.try_iter().collect::<Vec<_>>(), Vec::from_iter(expected));
    }
}

#[test]
fn handlers_and_limits_go_by_tenant_or_tier_and_change_on_reload() {
    let kafka = Kafka::shared();
    let mut load = Load::new(&kafka, "reload", 1, "");
    load.send(&kafka, &["gold", "free", "moved"], 90);
    let endpoint = Endpoint::start(|call| {
        let right = match call.tenant.as_str() {
            "gold" => call.path == "/own" && call.authorization.as_deref() == Some("Bearer s3cret"),
            "free" => call.path == "/tier/free" && call.records.len() <= 2,
            _ => call.path == "/new",
        };
        if right { Answer::Take } else { Answer::Refuse }
    });
    let text = |path: &str| {
        let url = &endpoint.url;
        format!(
            r#"
            [tiers.free.kafka]
            handler.url = "{url}/tier/{{tenant}}"
            max_rate = 20
            [tenants]
            gold.kafka.handler = {{ url = "{url}/own", token_file = "token" }}
            free.tier = "free"
            moved.kafka = {{ handler.url = "{url}/{path}", backoff = "1h" }}
            "#
        )
    };
    let config = ConfigFile::new(&text("old"));
    std::fs::write(config.dir.path().join("token"), "s3cret\r\n").unwrap();
    let mut running = kafka.reader("dispatch", "reload").config(&config.path).start();
    running.until_logged("tenant moved is parked");

    config.write("[tenants.gold.kafka]\ntimeot = 1");
    running.process.hang_up();
    running.until_logged("keeping the old settings");
    config.write(&text("new"));
    running.process.hang_up();
    running.until("all has come", || endpoint.received().has_all(&load, ""));
    assert!(running.log().contains("cotenant.toml:2:1") && !running.log().contains("s3cret"));
}

#[test]
fn metrics_show_backlog_age_state_and_time_left_by_tenant() {
    let kafka = Kafka::shared();
    let mut load = Load::new(&kafka, "metrics", 2, "retention.ms=3600000");
    load.send(&kafka, &["healthy", "stuck"], 500);
    let (endpoint, port) = (Endpoint::with_stuck(Answer::Refuse), free_port());
    let mut running =
        dispatch(&kafka, "metrics", &endpoint).args(&format!("--metrics 127.0.0.1:{port}")).start();
    running.until_logged("is parked");
    let metric = |name: &str, tenant: &str| {
        let (mut stream, mut page) =
            (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        let start = format!(
            r#"cotenant_kafka_{name}{{group="metrics",topic="metrics",tenant="{tenant}"}} "#
        );
        page.lines().find_map(|line| line.strip_prefix(&start)?.parse::<i64>().ok())
    };
    running.until("the figures settle", || {
        metric("backlog_records", "stuck") == Some(250)
            && metric("delivered_records_total", "healthy") == Some(250)
            && metric("backlog_age_seconds", "stuck") > Some(0)
            && metric("retention_left_seconds", "stuck")
                .is_some_and(|left| (3000..3600).contains(&left))
    });
    assert_eq!((metric("parked", "stuck"), metric("parked", "healthy")), (Some(1), Some(0)));
}
