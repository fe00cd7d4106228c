//! Moves during which a gateway or the target fails.

use std::io::Write;

use cotenant_testkit::{Client, Flavor, Pool, Server, Value, encode};
use serde_json::json;

use crate::site::Site;
use crate::traffic::Traffic;
use crate::tripwire::Tripwire;

/// What the job's gateway sends to the target, which is also the state pool, at each step.
const CHECKING: &str = "runner/t";
const CLEARING: &str = r#""phase":"clearing""#;
const COPYING: &str = "seed:777:";
const VERIFYING: &str = r#""phase":"verifying""#;
const MIRRORING: &str = r#""phase":"mirroring""#;
const WAITING: &str = r#""phase":"waiting""#;
const CUTTING_OVER: &str = r#""phase":"cutting_over""#;
const HOLDING: &str = r#""hold_ms":3000"#;
const SWITCHING: &str = r#""hold_ms":2000"#;

/// The target is the state pool, behind the wire.
pub fn wired_site(is_exclusive: bool) -> (Site, Tripwire, [Server; 2]) {
    let [source, target] = [Flavor::Redis8; 2].map(Server::start);
    let wire = Tripwire::before(target.port());
    let site = Site::start("source", |gateway| {
        let (relay, source) = (wire.ports[gateway], source.settings());
        format!(
            "[pools.target]\nurl = 'redis://127.0.0.1:{relay}'\n\
             [pools.source]\n{source}\nexclusive = {is_exclusive}"
        )
    });
    (site, wire, [source, target])
}

struct Scene {
    traffic: Traffic,
    site: Site,
    wire: Tripwire,
    source: Server,
    target: Server,
}

impl Scene {
    fn new(is_exclusive: bool) -> Self {
        let (site, wire, [source, target]) = wired_site(is_exclusive);
        Self { traffic: Traffic::start(site.ports(), true), site, wire, source, target }
    }

    fn begin(&self, mut options: serde_json::Value) {
        options["max_pause_ms"] = json!(3000);
        self.site.gateways[0].migrate("target", options);
    }

    /// Whichever gateway runs the job dies at each of these steps in turn, and is started again.
    fn kill_at(&mut self, steps: &[&str], options: serde_json::Value) {
        let trips = Vec::from_iter(steps.iter().map(|step| self.wire.arm_next(step)));
        self.begin(options);
        for tripped in trips {
            let trip = tripped();
            let gateway = &mut self.site.gateways[trip.gateway];
            gateway.process.kill();
            drop(trip);
            gateway.restart();
        }
    }

    /// Returns what has happened to clients, other than their connections being lost.
    fn finish(self) -> [Vec<String>; 2] {
        self.site.gateways[0].wait_for_phase("done");
        self.traffic.wait_for_more();
        let left = contents(&self.source);
        let mishaps = self.traffic.finish();
        assert!(left == contents(&self.source), "the old place was written to after the move");
        assert!(self.site.gateways.iter().all(|gateway| gateway.tenant()["pool"] == "target"));
        mishaps.map(|all| all.into_iter().filter(|it| it != "connection lost").collect())
    }
}

/// The lengths of the lists that the traffic fills.
fn contents(server: &Server) -> Vec<(String, i64)> {
    let mut client = server.client();
    let keys = client.run("KEYS *{[wq]*");
    let lengths = keys.items().iter().map(Value::text).filter(|key| !key.ends_with("hash"));
    let mut lengths =
        Vec::from_iter(lengths.map(|key| (key.clone(), client.call(&["LLEN", &key]).int())));
    lengths.sort();
    assert!(lengths.len() > 6);
    lengths
}

const NO_ERRORS: [[&str; 0]; 2] = [[], []];

#[test]
fn the_jobs_gateway_is_killed_while_checking_clearing_and_copying() {
    let mut scene = Scene::new(true);
    scene.kill_at(&[CHECKING, CLEARING, COPYING], json!({}));
    assert_eq!(scene.finish(), NO_ERRORS);
}

#[test]
fn the_jobs_gateway_is_killed_while_verifying_mirroring_and_waiting() {
    let mut scene = Scene::new(false);
    scene.kill_at(
        &[VERIFYING, MIRRORING, WAITING],
        json!({"mirror_ms": 200, "stop_before_cutover": true}),
    );
    scene.site.gateways[1].order("cutover");
    assert_eq!(scene.finish(), NO_ERRORS);
}

#[test]
fn the_jobs_gateway_is_killed_before_in_and_after_the_pause() {
    let mut scene = Scene::new(true);
    scene.kill_at(&[CUTTING_OVER, HOLDING, SWITCHING], json!({}));
    assert_eq!(scene.finish(), NO_ERRORS);
}

#[test]
fn the_target_restarts_empty_during_the_copy() {
    let mut scene = Scene::new(true);
    let copying = scene.wire.arm(COPYING);
    scene.begin(json!({}));
    let trip = copying();
    scene.target.restart();
    drop(trip);
    scene.site.gateways[0].wait_for_phase("done");
    assert_eq!(scene.traffic.finish(), NO_ERRORS);
}

#[test]
fn a_gateway_that_wakes_after_the_cutover_cannot_write_to_the_old_place() {
    let scene = Scene::new(true);
    let mut clients = [(); 8].map(|()| {
        let mut client = Client::connect(scene.site.ports()[1]);
        client.ok("AUTH t secret");
        client
    });
    scene.site.gateways[1].process.freeze();
    scene.begin(json!({}));
    scene.site.gateways[0].wait_for_phase("done");
    let left = contents(&scene.source);
    // A watch needs a new link, which no fence has touched.
    for (index, client) in clients.iter_mut().enumerate() {
        let push = encode(&["RPUSH", "{w}:late", &index.to_string()]);
        let first = encode(&[if index % 2 == 0 { "WATCH" } else { "EXISTS" }, "{w}:late"]);
        client.stream().write_all(&[first, push].concat()).unwrap();
    }
    scene.site.gateways[1].process.thaw();
    let replies = clients.each_mut().map(|client| [client.read(), client.read()]);
    let stored = scene.site.login().run("LRANGE {w}:late 0 -1");
    for (index, [_, reply]) in replies.iter().enumerate() {
        let is_stored = stored.items().contains(&Value::bulk(index.to_string()));
        assert_eq!(is_stored, matches!(reply, Value::Int(_)), "{reply:?}");
    }
    assert_eq!(left, contents(&scene.source));
    assert!(scene.site.gateways[0].log().contains("killed the links of a silent gateway"));
    assert_eq!(scene.finish()[0], [""; 0]);
}

#[test]
fn a_gateway_that_is_cut_off_from_the_state_and_still_serves_stops_the_cutover() {
    let scene = Scene::new(true);
    let heal = scene.wire.cut(1);
    scene.begin(json!({}));
    cotenant_testkit::eventually("the move names the gateway", || {
        let latest = scene.site.gateways[0].latest_move();
        // Its clients' writes look like a stranger's, which may stop the move first.
        if latest["phase"] == "waiting" {
            scene.site.gateways[0].order("cutover");
        }
        latest["obstacle"].as_str().is_some_and(|it| it.contains("cannot be heard"))
    });
    scene.traffic.wait_for_more();
    assert_eq!(scene.site.gateways[0].log().matches("killed the links").count(), 1);
    heal();
    // Its clients' writes have looked like a stranger's.
    cotenant_testkit::eventually("the move is done", || {
        let phase = scene.site.gateways[0].latest_move()["phase"].clone();
        if phase == "waiting" {
            scene.site.gateways[0].order("cutover");
        }
        phase == "done"
    });
    assert_eq!(scene.finish()[0], [""; 0]);
}

#[test]
fn the_jobs_gateway_freezes_in_the_pause_and_wakes_when_another_has_finished() {
    let scene = Scene::new(false);
    let holding = scene.wire.arm(HOLDING);
    scene.begin(json!({}));
    let trip = holding();
    let (frozen, other) = (trip.gateway, 1 - trip.gateway);
    scene.site.gateways[frozen].process.freeze();
    drop(trip);
    scene.site.gateways[other].wait_for_phase("done");
    let left = contents(&scene.source);
    scene.site.gateways[frozen].process.thaw();
    scene.traffic.wait_for_more();
    assert_eq!(left, contents(&scene.source));
    assert_eq!(scene.finish()[other], [""; 0]);
}
