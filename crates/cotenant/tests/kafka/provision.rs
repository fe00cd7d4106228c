use std::fs;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use cotenant_kafka::client::{Group, Producer};
use cotenant_kafka::record::Content;
use cotenant_testkit::Broker;
use serde_json::json;

use crate::support::*;

fn log_in(user: &str, password: &str, bits: u32) -> cotenant_kafka::Result<Kafka> {
    let lines = format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-{bits}\nsasl.username={user}\nsasl.password={password}"
    );
    Kafka::connect(&Broker::shared().sasl_address(), &lines)
}

/// As `action kind name`.
fn changes(command: &Cotenant) -> Vec<String> {
    let rows = command.rows().into_iter();
    rows.map(|row| {
        ["action", "kind", "name"].map(|column| row[column].as_str().unwrap().to_owned()).join(" ")
    })
    .collect()
}

fn is_denied<T, E: ToString>(result: Result<T, E>) -> bool {
    result.is_err_and(|error| error.to_string().contains("AuthorizationFailed"))
}

#[test]
fn acme_can_use_its_own_things_but_not_those_of_acme2_and_its_quota_throttles_it() {
    let admin = Kafka::shared();
    let config = ConfigFile::new(
        r#"
        [kafka.apply]
        ledger_topic = "acme-ledger"
        [kafka.defaults]
        topics = [{ name = "{tenant}.events", partitions = 2 }, { name = "news.{tenant}", access = "Read" }]
        prefixed_topics = true
        [tenants.acme.kafka]
        password = "acme-secret"
        quotas = [{ produce = "20kb" }, { by = "both", client_id = "{tenant}-etl", consume = "1mb" }]
        [tenants.acme2.kafka]
        password = "acme2-secret"
        quotas = [{ by = "client-id", request_percent = 12.5 }]
        "#,
    );
    let [plan, apply] =
        ["plan", "apply"].map(|command| admin.cotenant(command).config(&config.path));
    let planned = changes(&plan);
    assert!(!admin.has("acme.events") && !admin.has("acme-ledger"));
    assert!(planned.contains(&"create quota user=acme client-id=acme-etl".into()), "{planned:?}");
    assert_eq!(changes(&apply), planned);
    let ledger = admin.read("acme-ledger");
    assert_eq!((changes(&apply), admin.read("acme-ledger")), (vec![], ledger.clone()));
    assert!(
        ledger
            .iter()
            .all(|record| !String::from_utf8_lossy(record.value().unwrap()).contains("secret"))
    );

    let (acme, acme2) = (
        log_in("acme", "acme-secret", 256).unwrap(),
        log_in("acme2", "acme2-secret", 512).unwrap(),
    );
    assert!(log_in("acme", "acme2-secret", 512).is_err());
    let record = Content { key: Some(b"acme"), value: Some(b"x"), headers: &[] };
    acme.write_one("acme.events", record).unwrap();
    assert!(
        is_denied(acme.write_one("acme2.events", record))
            && is_denied(acme2.write_one("acme.events", record))
    );
    assert!(is_denied(acme.write_one("news.acme", record)) && acme.read("news.acme").is_empty());
    assert!(is_denied(acme.wait(acme.cluster.fetch("news.acme2", 0, 0))));
    for (name, is_its_own) in [("acme.app", true), ("acme2.app", false), ("acme2", false)] {
        let offsets = acme.wait(Group::new(&acme.cluster, name, "acme.events").committed(&[0]));
        let transaction = acme.wait(Producer::transactional(&acme.cluster, name));
        assert_eq!((offsets.is_ok(), transaction.is_ok()), (is_its_own, is_its_own), "{name}");
        assert!(is_its_own || (is_denied(offsets) && is_denied(transaction)));
    }
    let login = "-X security.protocol=SASL_PLAINTEXT -X sasl.mechanism=SCRAM-SHA-512 -X sasl.username=acme -X sasl.password=acme-secret";
    let tail = Cotenant::new("tail --from acme.events --tenant key --only acme --until-idle");
    assert_eq!(tail.args(login).args("--brokers").arg(&acme.address).rows().len(), 1);

    // The broker says by how much it throttles, so no clock is needed.
    let throttle_ms = |user: &str| {
        let login = ConfigFile::new(&format!(
            "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-512\nsasl.jaas.config=\
             org.apache.kafka.common.security.scram.ScramLoginModule required \
             username=\"{user}\" password=\"{user}-secret\";"
        ));
        let output = Broker::java()
            .args(["-XX:TieredStopAtLevel=1", "org.apache.kafka.tools.ProducerPerformance"])
            .args("--print-metrics --throughput -1 --num-records 8 --record-size 10000".split(' '))
            .args(["--topic", &format!("{user}.events"), "--bootstrap-server", &acme.address])
            .arg("--command-config")
            .arg(&login.path)
            .output();
        let output = output.unwrap();
        assert!(output.status.success(), "{output:?}");
        let output = String::from_utf8(output.stdout).unwrap();
        let line =
            output.lines().find(|line| line.contains("produce-throttle-time-max")).expect(&output);
        line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()
    };
    assert!(throttle_ms("acme") > 0.0);
    assert_eq!(throttle_ms("acme2"), 0.0);
}

#[test]
fn apply_follows_the_file_touches_only_its_own_and_deletes_only_when_told() {
    let admin = Kafka::shared();
    admin.create("life.theirs", 1, "retention.ms=5555555");
    let config = ConfigFile::new("");
    let apply = admin.cotenant("apply --ledger-topic life-ledger").config(&config.path);
    let write = |password: &str, topic: &str, quota: &str| {
        config.write(&format!(
            r#"
            [tenants.life.kafka]
            password = "{password}"
            topics = [{{ name = "life.ours", {topic} }}, {{ name = "life.theirs", config.retention.ms = 1 }}]
            quotas = [{{ {quota} }}]
            "#
        ))
    };
    let setting = |topic: &str| {
        admin.wait(admin.cluster.topic_configs(&[topic], None)).unwrap()[topic]["retention.ms"]
            .clone()
    };
    write(
        "one",
        r#"config = { retention.ms = 7777777, "cleanup.policy" = "compact, delete" }"#,
        "produce = 1000000",
    );
    apply.run();
    assert_eq!(
        (setting("life.ours"), setting("life.theirs")),
        ("7777777".into(), "5555555".into())
    );
    assert!(changes(&apply).is_empty());

    write("two", "partitions = 3", "consume = 1000000");
    assert_eq!(
        changes(&apply),
        ["update topic life.ours", "update user life", "update quota user=life"]
    );
    assert!(changes(&apply).is_empty());
    until("the changes hold", || {
        log_in("life", "one", 512).is_err() && setting("life.ours") == "604800000"
    });
    assert_eq!(admin.partitions("life.ours").len(), 3);
    let session = log_in("life", "two", 512).unwrap();

    config.write("[tenants.admin.kafka]\npassword = 'mine now'");
    apply.fails_with("the user admin of tenant admin was not made by cotenant");
    config.write("");
    apply.fails_with("is empty");
    config.write("[tenants]");
    assert!(changes(&apply).iter().all(|change| change.starts_with("revoke")));
    assert!(
        log_in("life", "two", 512).is_err()
            && is_denied(session.write_one("life.ours", Content::default()))
    );
    write("three", "", "produce = 1000000");
    apply.fails_with("life.ours has the records of a tenant that was removed");
    config.write("[tenants]");
    let deleting = apply.args("--delete-topics");
    deleting.fails_with("--yes");
    assert!(admin.has("life.ours"));
    assert_eq!(changes(&deleting.args("--yes")), ["delete topic life.ours"]);
    assert!(!admin.has("life.ours") && admin.has("life.theirs"));
}

#[test]
fn no_tenant_is_given_the_user_that_cotenant_logs_in_as() {
    let config = ConfigFile::new("[tenants.admin.kafka]\npassword = 'mine now'");
    let login = format!(
        "--brokers {} -X security.protocol=SASL_PLAINTEXT -X sasl.mechanism=SCRAM-SHA-512 \
         -X sasl.username=admin -X sasl.password={}",
        Broker::shared().sasl_address(),
        Broker::ADMIN_PASSWORD
    );
    let plan = Cotenant::new("plan --adopt --ledger-topic own-ledger").args(&login);
    plan.config(&config.path).fails_with("logged in as");
}

#[test]
fn tenants_added_by_api_get_their_tier_and_lose_access_when_removed() {
    let admin = Kafka::shared();
    let listed = Arc::new(Mutex::new(
        json!({"tenants": [{"id": "byapi", "tier": "free", "pool": "shared"}]}),
    ));
    let shared = listed.clone();
    let list = async move |headers: HeaderMap| match headers["authorization"]
        == "Bearer 0123456789abcdef"
    {
        true => Ok(shared.lock().unwrap().to_string()),
        false => Err(StatusCode::UNAUTHORIZED),
    };
    let (url, _server) =
        Endpoint::serve(axum::Router::new().route("/api/v1/tenants", axum::routing::get(list)));
    let text = |token: &str| {
        format!(
            r#"
            admin = {{ listen = "{}", token = "{token}" }}
            kafka.apply = {{ ledger_topic = "api-ledger", password_dir = "passwords" }}
            tiers.free.kafka.topics = [{{ name = "api.{{tenant}}" }}]
            "#,
            url.trim_start_matches("http://")
        )
    };
    let config = ConfigFile::new(&text("0123456789abcdef"));
    let without_api = admin.cotenant("apply").config(&config.path);
    let with_api = without_api.clone().args("--admin");
    with_api.run();
    let password_file = config.dir.path().join("passwords/byapi");
    let password = fs::read_to_string(&password_file).unwrap();
    let tenant = log_in("byapi", password.trim(), 512).unwrap();
    tenant.write_one("api.byapi", Content::default()).unwrap();
    assert!(changes(&with_api).is_empty() && changes(&without_api).is_empty());

    admin.create("api.billing", 1, "");
    *listed.lock().unwrap() = json!({"tenants": [{"id": "billing", "tier": "free"}]});
    with_api.fails_with("the topic api.billing of tenant billing was not made by cotenant");

    *listed.lock().unwrap() = json!({"tenants": []});
    config.write(&text("a-wrong-token-entirely"));
    with_api.fails_with("401");
    config.write(&text("0123456789abcdef"));
    assert!(
        changes(&without_api.args(&format!("--admin {url}"))).contains(&"revoke user byapi".into())
    );
    assert!(is_denied(tenant.write_one("api.byapi", Content::default())));
    assert!(log_in("byapi", password.trim(), 512).is_err() && !password_file.exists());
}
