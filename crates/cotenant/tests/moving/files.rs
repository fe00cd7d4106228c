//! Moves during which the gateways' files change, or disagree.

use cotenant_testkit::{Flavor, Pool, Server, Value, eventually};
use serde_json::json;

use crate::site::{Gateway, Site};

const RELOADED: &str = "reloaded";

#[test]
fn no_cutover_leaves_a_gateway_on_other_servers_and_no_newcomer_sees_an_old_copy() {
    let [state, own, next, elsewhere] = [Flavor::Redis8; 4].map(Server::start);
    let site = Site::start("own", |_| {
        let [state, own, next] = [&state, &own, &next].map(Pool::settings);
        format!(
            "[pools.state]\n{state}\n[pools.own]\n{own}\nexclusive = true\n[pools.next]\n{next}"
        )
    });
    let [first, second] = &site.gateways;
    site.login().ok("SET k v");
    first.migrate("next", json!({"stop_before_cutover": true}));
    first.wait_for_phase("waiting");
    first.reload("[tenants.t]", "[tenants.u]", "abort that first");
    first.reload("[tenants.u]", "[tenants.t]", RELOADED);

    let runs_job = |gateway: &Gateway| gateway.log().contains("runs the tenant's job");
    let (runner, onlooker) = if runs_job(first) { (first, second) } else { (second, first) };
    onlooker.reload(&next.settings(), &elsewhere.settings(), RELOADED);
    runner.order("cutover");
    runner.wait_for_obstacle("its file has other servers");
    onlooker.reload(&elsewhere.settings(), &next.settings(), RELOADED);
    runner.wait_for_phase("done");
    assert_eq!(onlooker.connect("t").run("GET k"), Value::bulk("v"));

    for gateway in [first, second] {
        let newcomer = "pool = 'next'\n[tenants.z]\npassword = 'secret'\npool = 'own'";
        gateway.reload("pool = 'own'", newcomer, RELOADED);
    }
    let answer = || first.connect("z").run("GET k");
    assert!(matches!(answer(), Value::Error(_)));
    first.order("purge");
    eventually("the newcomer is served", || !matches!(answer(), Value::Error(_)));
    assert!(answer().is_null());
}
