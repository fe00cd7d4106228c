//! What pinned and spread tenants see of a cluster at rest.

use cotenant_testkit::{Flavor, Value};

use crate::rig::{Rig, SPREAD};

#[test]
fn a_pinned_tenant_is_in_one_slot_and_a_spread_one_in_its_keys_own() {
    let rig = Rig::on_cluster(Flavor::Redis8, "");
    let (mut pinned, mut spread) = (rig.login("a"), rig.login(SPREAD));
    for key in ["k1", "k2", "k3", "x:{k1}", "{k2}y"] {
        pinned.ok(&format!("SET {key} v"));
        spread.ok(&format!("SET {key} v"));
        let mut owner = rig.server.nodes[rig.server.owner(rig.server.slot_of(key))].client();
        let stored = owner.run(&format!("KEYS tenant:wide:????:{key}"));
        assert_eq!(stored.items().len(), 1, "{key}");
    }
    let mut home = rig.server.nodes[rig.server.owner(rig.server.slot_of("a"))].client();
    assert_eq!(home.run("KEYS tenant:{a}:*").items().len(), 5);
    assert_eq!(pinned.run("EVAL return(redis.call('get','k3')) 0"), Value::bulk("v"));
}
