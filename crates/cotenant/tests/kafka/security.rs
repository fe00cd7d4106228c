use cotenant_testkit::Broker;

use crate::support::*;

#[test]
fn tls_and_every_sasl_mechanism_work_and_bad_credentials_are_named_but_not_shown() {
    let (broker, kafka) = (Broker::shared(), Kafka::shared());
    let mut load = Load::new(&kafka, "tls", 1, "");
    load.send(&kafka, &["a"], 5000);
    let (password, certificate) = (Broker::ADMIN_PASSWORD, broker.certificate());
    let file = ConfigFile::new(&format!(
        "\u{feff}# As Kafka's own tools take it.\r\nsecurity.protocol=SASL_SSL\r\nsasl.mechanism=SCRAM-SHA-512\r\n\
         sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\r\n\
         username=\"admin\" password=\"{password}\";\r\n"
    ));
    let at = |address: String, command: &str| {
        let source = format!("--brokers {address} --from tls --group tls --tenant header:tenant");
        Cotenant::new(command).args(&source).arg("--client-config").arg(&file.path)
    };
    let (key, archive) =
        (certificate.with_file_name("key.pem"), file.dir.path().join("client.p12"));
    let mut export = std::process::Command::new("openssl");
    export.args("pkcs12 -export -passout pass:locked -in".split(' ')).arg(&certificate);
    assert!(export.arg("-inkey").arg(&key).arg("-out").arg(&archive).status().unwrap().success());
    let with = |command: Cotenant, name: &str, path: &std::path::Path| {
        command.arg("-X").arg(format!("{name}={}", path.display()))
    };
    let anonymous =
        |command| with(at(broker.tls_address(), command), "ssl.ca.location", &certificate);
    let trusting = |command| {
        with(
            with(anonymous(command), "ssl.certificate.location", &certificate),
            "ssl.key.location",
            &key,
        )
    };

    let from_archive = with(anonymous("lag"), "ssl.keystore.location", &archive);
    assert_eq!(from_archive.clone().args("-X ssl.keystore.password=locked").rows().len(), 1);
    from_archive.fails_with("as ssl.keystore.location");
    anonymous("lag").args("-X default.api.timeout.ms=300").fails_with("cannot talk to the broker");
    assert_eq!(trusting("lag").args("-X sasl.mechanisms=PLAIN").rows()[0]["backlog"], 5000);
    trusting("route").args("--to tls.{tenant} --create-topics --exactly-once").run_until_idle();
    kafka.settle("tls.");
    assert!(Received::routed(&kafka, "tls", &load).has_all(&load, ""));

    at(broker.tls_address(), "lag").fails_with("certificate is not trusted");
    trusting("lag").args("-X sasl.mechanism=SCRAM-SHA-256").fails_with("offers the mechanisms");
    for mechanism in ["PLAIN", "SCRAM-SHA-512"] {
        let wrong = trusting("lag")
            .args(&format!("-X sasl.mechanism={mechanism} -X sasl.password=hunter2"));
        assert!(!wrong.fails_with("cannot log in").contains("hunter2"));
    }
    let plain = format!(
        "lag --from t --group g --brokers {} -X default.api.timeout.ms=300",
        broker.tls_address()
    );
    Cotenant::new(&plain).fails_with("security.protocol");
}
