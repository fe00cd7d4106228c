//! What happens to the gateways, the servers and the tenants.

use std::thread;
use std::time::{Duration, Instant};

use cotenant_testkit::eventually;
use serde_json::{Value, json};

use crate::frameworks::{BULLMQ, Framework, PYTHON};
use crate::ledger::Gap;
use crate::load::SHARED_KEYS;
use crate::scene::Scene;
use crate::servers::{CLUSTER, EXCLUSIVE, SENTINEL};

const LAG: Duration = Duration::from_millis(300);
/// Long enough to count as gone.
const FREEZE: Duration = Duration::from_secs(8);
const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillSentinelPrimary,
    KillClusterPrimary,
    KillSentinelPrimaryWithLag,
    KillClusterPrimaryWithLag,
    HandOver,
    Reshard,
    ReshardAtomically,
    Move,
    MoveFrameworks,
    MoveThroughExclusive,
    SplitOrMerge,
    Reload,
    KillGateway,
    FreezeGateway,
    Nothing,
}

use Fault::*;

impl Fault {
    pub const SHORT: [Self; 9] = [
        KillSentinelPrimaryWithLag,
        KillClusterPrimaryWithLag,
        Reshard,
        ReshardAtomically,
        Move,
        MoveFrameworks,
        SplitOrMerge,
        Reload,
        KillGateway,
    ];
    /// What a round of a long run has besides.
    pub const LONG: [Self; 7] = [
        KillSentinelPrimary,
        KillClusterPrimary,
        HandOver,
        Move,
        MoveThroughExclusive,
        SplitOrMerge,
        FreezeGateway,
    ];

    /// One of these happens in the middle of it, in a long run.
    pub fn companions(self) -> &'static [Self] {
        match self {
            Move | MoveThroughExclusive | SplitOrMerge => &[
                Nothing,
                KillSentinelPrimary,
                KillClusterPrimary,
                HandOver,
                Reshard,
                ReshardAtomically,
                Reload,
                KillGateway,
                FreezeGateway,
            ],
            _ => &[],
        }
    }
}

fn other(pool: &str) -> &'static str {
    if pool == SENTINEL { CLUSTER } else { SENTINEL }
}

impl Scene {
    pub fn cause(&mut self, fault: Fault, meanwhile: Option<Fault>, choice: usize) {
        let (tenant, rest) =
            (self.busy[choice % self.busy.len()].clone(), choice / self.busy.len());
        let interrupt = |scene: &mut Self| {
            if let Some(fault) = meanwhile {
                thread::sleep(Duration::from_millis(rest as u64 % 700));
                scene.cause(fault, None, choice);
            }
        };
        match fault {
            KillSentinelPrimary => self.kill_primary(SENTINEL, rest, Duration::ZERO),
            KillClusterPrimary => self.kill_primary(CLUSTER, rest, Duration::ZERO),
            KillSentinelPrimaryWithLag => self.kill_primary(SENTINEL, rest, LAG),
            KillClusterPrimaryWithLag => self.kill_primary(CLUSTER, rest, LAG),
            HandOver => self.servers.hand_over(rest),
            Reshard | ReshardAtomically => {
                // A pinned tenant's slot, and one that all spread tenants write.
                let pinned = self.busy.iter().rfind(|it| self.homes[*it] == CLUSTER);
                for key in [pinned.unwrap_or(&tenant), "{w0}"] {
                    self.servers.reshard(key, rest, matches!(fault, ReshardAtomically));
                }
            }
            Move => self.migrate(&tenant, other(self.homes[&tenant]), rest, interrupt),
            MoveThroughExclusive => {
                let home = self.homes[&tenant];
                self.migrate(&tenant, EXCLUSIVE, rest, |_| {});
                self.migrate(&tenant, home, rest, interrupt);
            }
            MoveFrameworks => self.move_frameworks(),
            SplitOrMerge => {
                let key = SHARED_KEYS[rest % 2];
                let is_split = self.split_keys(&tenant).iter().any(|it| it == key);
                self.run_job(if is_split { "merge" } else { "split" }, &tenant, key, interrupt);
            }
            Reload => {
                let [old, new] = [0, 1].map(|n| format!("visitor{}", self.reloads + n));
                self.reloads += 1;
                for gateway in &self.site.gateways {
                    gateway.reload(&old, &new, "reloaded");
                    assert_eq!(gateway.connect(&new).run("DBSIZE").int(), 0);
                }
            }
            KillGateway => {
                self.site.gateways[1].process.kill();
                self.site.gateways[1].restart();
            }
            FreezeGateway => {
                self.site.gateways[1].process.freeze();
                thread::sleep(FREEZE);
                self.site.gateways[1].process.thaw();
            }
            Nothing => {}
        }
    }

    fn kill_primary(&mut self, pool: &str, choice: usize, lag: Duration) {
        let tenants = self.tenants_on(pool);
        // Its program cannot tell which jobs a lagging replica may lack.
        if !lag.is_zero() && tenants.contains(BULLMQ) {
            self.finish_queue();
        }
        let [from, killed] = match pool {
            SENTINEL => self.servers.kill_sentinel_primary(lag),
            _ => self.servers.kill_cluster_primary(choice, lag),
        };
        self.report.say(format!("  the replica may lack the last {:.0?}", killed - from));
        self.gaps.push(Gap { from, killed, tenants });
        if self.queue.is_none() {
            self.load.wait_until_served();
            self.queue = Some(Framework::bullmq(&self.site));
        }
    }

    fn move_frameworks(&mut self) {
        let running = PYTHON.map(|program| Framework::python(&self.site, program));
        let tenants = [PYTHON[0].0, PYTHON[1].0, BULLMQ];
        tenants.iter().for_each(|it| self.begin_move(it, other(self.homes[*it]), "pinned", 0));
        tenants.iter().for_each(|it| self.end_move(it, other(self.homes[*it])));
        running.into_iter().for_each(Framework::finish);
    }

    fn migrate(
        &mut self,
        tenant: &str,
        to: &'static str,
        choice: usize,
        meanwhile: impl FnOnce(&mut Self),
    ) {
        self.report.say(format!("  {tenant} goes to the {to} pool"));
        self.moving = Some(tenant.into());
        self.begin_move(tenant, to, ["pinned", "spread"][choice % 2], choice / 2 % 2);
        meanwhile(self);
        self.end_move(tenant, to);
        self.moving = None;
    }

    fn begin_move(&self, tenant: &str, to: &str, placement: &str, gateway: usize) {
        // A paced job takes a starved machine for a busy server, and all but stops.
        let options = json!({"grace_ms": 0, "max_pause_ms": 10_000, "pace": 100});
        let mut body = json!({"to": to, "options": options});
        if to == CLUSTER {
            body["placement"] = placement.into();
        }
        self.ask(gateway, "POST", &format!("tenants/{tenant}/migration"), &body);
    }

    fn end_move(&mut self, tenant: &str, to: &'static str) {
        // A move that is too slow still ends there.
        self.homes.insert(tenant.into(), to);
        let path = format!("tenants/{tenant}/migration");
        self.follow(&path, |record| {
            let latest = &record["latest"];
            assert_ne!(latest["phase"], "failed", "{latest}");
            if latest["phase"] == "waiting" {
                self.report
                    .say(format!("  it waits: {} {}", latest["obstacle"], latest["objections"]));
                self.report.count("moves that waited for the operator", 1);
                let _ = self.site.gateways[0].try_request(
                    "POST",
                    &format!("/api/v1/{path}/cutover"),
                    &json!({}),
                );
            }
            latest["phase"] == "done"
                && latest["to"]["pool"] == to
                && record["old_copies"] == json!([])
        });
    }

    fn split_keys(&self, tenant: &str) -> Vec<String> {
        let listing = self.ask(0, "GET", &format!("tenants/{tenant}/splits"), &Value::Null);
        let keys = listing["splits"].as_array().unwrap().iter();
        keys.map(|it| it["key"].as_str().unwrap().into()).collect()
    }

    fn run_job(&mut self, kind: &str, tenant: &str, key: &str, meanwhile: impl FnOnce(&mut Self)) {
        self.report.say(format!("  a {kind} of {tenant}'s {key}"));
        let mut body = json!({"kind": kind, "tenant": tenant, "key": key, "pace": 100});
        if kind == "split" {
            body["watch_ms"] = 200.into();
        }
        let started = self.ask(1, "POST", "jobs", &body);
        meanwhile(self);
        self.follow(&format!("jobs/{}", started["job"]["id"].as_str().unwrap()), |job| {
            assert_ne!(job["state"], "failed", "{job}");
            job["state"] == "done"
        });
    }

    pub fn merge_all(&mut self) {
        for tenant in self.busy.clone() {
            self.split_keys(&tenant)
                .iter()
                .for_each(|key| self.run_job("merge", &tenant, key, |_| {}));
        }
    }

    /// Asks again while the gateway says that it may work later.
    fn ask(&self, gateway: usize, method: &str, path: &str, body: &Value) -> Value {
        let (path, mut answer) = (format!("/api/v1/{path}"), Err(String::new()));
        eventually("the API is available", || {
            answer = self.site.gateways[gateway].try_request(method, &path, body);
            !answer.as_ref().is_err_and(|it| it[9..].starts_with("503"))
        });
        serde_json::from_str(&answer.unwrap_or_else(|it| panic!("{method} {path}: {it}"))).unwrap()
    }

    fn follow(&self, path: &str, has_ended: impl Fn(&Value) -> bool) {
        let start = Instant::now();
        loop {
            thread::sleep(Duration::from_millis(200));
            // The other gateway may have begun it, and this one not have heard yet.
            let answer =
                self.site.gateways[0].try_request("GET", &format!("/api/v1/{path}"), &Value::Null);
            if answer.as_ref().is_ok_and(|it| has_ended(&serde_json::from_str(it).unwrap())) {
                return;
            }
            assert!(start.elapsed() < PATIENCE, "{path} does not end: {answer:?}");
        }
    }
}
