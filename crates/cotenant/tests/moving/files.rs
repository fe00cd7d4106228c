//! Moves during which the gateways' files change, or disagree.

use cotenant_testkit::{Flavor, Pool, Server, Value};
use serde_json::json;

use crate::site::{Gateway, Site};

const RELOADED: &str = "reloaded";

#[test]
fn no_cutover_leaves_a_gateway_on_other_servers_and_no_newcomer_gets_an_old_copy() {
    let [own, shared, elsewhere] = [Flavor::Redis8; 3].map(Server::start);
    let pools = format!("[pools.own]\n{}\nexclusive = true\n", own.settings());
    let site = Site::start("own", |_| format!("[pools.shared]\n{}\n{pools}", shared.settings()));
    let [first, second] = &site.gateways;
    site.login().ok("SET k v");
    first.migrate("shared", json!({"stop_before_cutover": true}));
    first.wait_for_phase("waiting");
    first.reload("[tenants.t]", "[tenants.u]", "abort that first");
    first.reload("[tenants.u]", "[tenants.t]", RELOADED);
    first.order("cutover");
    first.wait_for_phase("done");

    let newcomer = "[tenants.z]\npassword = 'secret'\npool = 'own'\n[tenants.t]";
    for gateway in [first, second] {
        gateway.reload("pool = 'own'", "pool = 'shared'", RELOADED);
    }
    first.reload("[tenants.t]", newcomer, RELOADED);
    assert!(matches!(first.connect("z").run("GET k"), Value::Error(_)));
    first.reload(newcomer, "[tenants.t]", RELOADED);

    first.migrate("own", json!({"stop_before_cutover": true}));
    first.wait_for_phase("waiting");
    let runs_job = |it: &Gateway| {
        it.log()
            .lines()
            .rfind(|it| it.contains("migration"))
            .is_some_and(|it| it.contains("waiting"))
    };
    let (runner, onlooker) = if runs_job(first) { (first, second) } else { (second, first) };
    onlooker.reload(&own.settings(), &elsewhere.settings(), RELOADED);
    runner.order("cutover");
    runner.wait_for_obstacle("its file has other servers");
    onlooker.reload(&elsewhere.settings(), &own.settings(), RELOADED);
    runner.wait_for_phase("done");
    assert_eq!(onlooker.connect("t").run("GET k"), Value::bulk("v"));
}
