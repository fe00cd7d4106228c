//! Mistakes are named before anything is read or written.

use crate::support::*;

#[test]
fn settings_that_could_misdirect_records_are_refused() {
    let kafka = Kafka::shared();
    let refused = |command: &str, options: &str, cause: &str| {
        kafka.reader(command, "absent").args(options).fails_with(cause)
    };
    refused("route", "--to out.{tenant}", "find the topic absent");
    refused("route", "--to out", "needs {tenant}");
    refused("route", "--to {tenant}", "could name any topic");
    refused("route", "--to out/{tenant}", "not a topic template");
    refused(
        "route",
        "--to out.{tenant} --quarantine-topic out.bad",
        "out.bad matches out.{tenant}",
    );
    refused("route", "--to out.{tenant} --spill-topic out.spill", "out.spill matches");
    refused("route", "--to cotenant.absent.absent.{tenant}", "own use");
    refused("route", "--to out.{tenant} --state-topic absent", "two jobs");
    refused("batch", "--to absent", "another job");
    refused("dispatch", "", "no handler");
    refused("dispatch", "-- ./no-such-program", "cannot start");
    refused("dispatch", "--url http://{tenant}.invalid/", "must not choose a host");
    assert!(
        !refused("dispatch", "--url http://me:hunter2@127.0.0.1/", "no user").contains("hunter2")
    );
    assert!(!refused("lag", "-X hunter2", "NAME=VALUE").contains("hunter2"));
    Cotenant::new("route").fails_with("give --group");

    for (text, cause) in [
        ("[tenants]\na.kafka.route_to = 'out.b'\nb = {}", "gives to tenant b"),
        ("[tenants]\na.kafka.route_to = 'absent'", "another job"),
        ("[tenants]\na.kafka.route_to = 'a b'", "cotenant.toml:2:20"),
        ("[kafka.defaults]\nroute_to = '{tenant}'", "but not by {tenant}"),
        ("[kafka.defaults]\nroute_to = 'other.{tenant}'", "but not by other.{tenant}"),
        ("[kafka.defaults]\nroute_to = 'all-of-them'", "find the topic absent"),
        ("[tiers.free.kafka]\npassword = 'x'", "log in as each other"),
        ("[kafka]\nspill_topic = 's'\ndispatch.group = 'hooks'", "by sharing s"),
        ("[kafka]\nstate_topic = 's'\nbatch.group = 'batcher'", "by sharing s"),
        ("[kafka]\nspill_topic = 's'\nroute.group = 'absent'", "find the topic absent"),
        ("[kafka.defaults]\non_failure = 'drop'", "block, dead-letter"),
    ] {
        let config = ConfigFile::new(text);
        kafka
            .reader("route", "absent")
            .args("--to out.{tenant}")
            .config(&config.path)
            .fails_with(cause);
    }
}

#[test]
fn no_tenants_prefix_covers_the_topics_that_route_writes_for_others() {
    let plan = Kafka::shared().cotenant("plan --ledger-topic routed-ledger");
    let file = |to: &str, tenants: &str| {
        ConfigFile::new(&format!(
            "kafka.route.to = '{to}'\nkafka.defaults.prefixed_topics = true\n[tenants]\n{tenants}"
        ))
    };
    for (config, cause) in [
        (file("sales.{tenant}", "sales = {}"), "sales.{tenant} is not its own"),
        (file("to-{tenant}.v1", "x = {}\nto-x = {}"), "to-x.v1 is not its own"),
    ] {
        plan.clone().config(&config.path).fails_with(cause);
    }
    plan.config(&file("{tenant}.sales", "sales = {}\nx = {}").path).run();
}

#[test]
fn the_example_file_can_be_planned() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/kafka/cotenant.toml");
    let changes = Kafka::shared()
        .cotenant("plan --adopt --ledger-topic example-ledger")
        .config(example.as_ref())
        .rows();
    let topics: Vec<_> =
        changes.iter().filter(|row| row["kind"] == "topic").map(|row| &row["name"]).collect();
    assert_eq!(topics, ["orders.acme", "orders.globex", "small-orders"]);
}
