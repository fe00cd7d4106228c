//! Everything that runs, and the checks at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use cotenant_testkit::eventually;

use crate::faults::Fault;
use crate::footprint::descriptors;
use crate::frameworks::{BULLMQ, Framework, PYTHON};
use crate::ledger::Gap;
use crate::load::Load;
use crate::report::Report;
use crate::servers::{CLUSTER, SENTINEL, Servers};
use crate::site::Site;
use crate::strays::is_stray;

/// So many tenants write all the time, and are moved and split.
const BUSY: usize = 6;

pub struct Scene {
    pub load: Load,
    pub queue: Option<Framework>,
    pub site: Site,
    pub servers: Servers,
    pub report: Arc<Report>,
    pub busy: Vec<String>,
    /// Each tenant's pool.
    pub homes: BTreeMap<String, &'static str>,
    /// The tenant that is being moved, whose data is on two pools.
    pub moving: Option<String>,
    pub gaps: Vec<Gap>,
    pub reloads: usize,
    failures_in_a_row: usize,
}

impl Scene {
    pub fn start(tenants: usize, replicas: usize) -> Self {
        let servers = Servers::start(replicas);
        let writing = Vec::from_iter((0..tenants).map(|n| format!("t{n}")));
        let frameworks = [BULLMQ, PYTHON[0].0, PYTHON[1].0].map(String::from);
        let (mut text, mut homes) = (servers.sections(), BTreeMap::new());
        for (index, id) in writing.iter().chain(&frameworks).enumerate() {
            let pool = [SENTINEL, CLUSTER][index % 2];
            text += &format!("[tenants.{id}]\npassword = 'secret'\npool = '{pool}'\n");
            text += "slowlog_threshold = '0s'\n";
            if index < tenants && index % 4 == 1 {
                text += "placement = 'spread'\n";
            }
            if index % 3 == 0 {
                text += "max_memory = '1gb'\n";
            }
            homes.insert(id.clone(), pool);
        }
        text += "[tenants.visitor0]\npassword = 'secret'\npool = 'sentinel'\n";
        let (site, report) = (Site::with_sections(|_| text.clone()), Arc::new(Report::new()));
        let (busy, quiet) = writing.split_at(BUSY);
        let load = Load::start(site.ports(), busy, quiet, report.clone());
        load.wait_until_served();
        let (queue, busy) = (Some(Framework::bullmq(&site)), busy.to_vec());
        let (moving, gaps, reloads, failures_in_a_row) = Default::default();
        Self {
            load,
            queue,
            site,
            servers,
            report,
            busy,
            homes,
            moving,
            gaps,
            reloads,
            failures_in_a_row,
        }
    }

    /// They are bounded, but would otherwise fill all through the run, and look like a leak.
    pub fn fill_slow_logs(&self) {
        for tenant in self.homes.keys() {
            let (mut client, mut length) = (self.site.gateways[0].connect(tenant), -1);
            while std::mem::replace(&mut length, client.run("SLOWLOG LEN").int()) < length {
                (0..8).for_each(|_| _ = client.run("EXISTS latest"));
            }
        }
    }

    /// A panic in `step` is a violation, and the run goes on.
    pub fn attempt(&mut self, what: &str, step: impl FnOnce(&mut Self)) {
        let Err(panic) = catch_unwind(AssertUnwindSafe(|| step(self))) else {
            return self.failures_in_a_row = 0;
        };
        self.failures_in_a_row += 1;
        let why = panic.downcast_ref::<String>().map_or("see above", String::as_str);
        self.report.violation(format!("{what} failed: {why}"));
    }

    pub fn is_broken(&self) -> bool {
        self.failures_in_a_row >= 3
    }

    /// `choice` decides which tenant, key or server it happens to.
    pub fn undergo(&mut self, fault: Fault, meanwhile: Option<Fault>, choice: u32) {
        let name =
            meanwhile.map_or(format!("{fault:?}"), |other| format!("{fault:?} with {other:?}"));
        self.report.say(&name);
        self.report.count(format!("times {name}"), 1);
        self.report.fault.lock().unwrap().clone_from(&name);
        self.attempt(&name, |scene| {
            scene.cause(fault, meanwhile, choice as usize);
            scene.load.wait_until_served();
        });
    }

    pub fn tenants_on(&self, pool: &str) -> BTreeSet<String> {
        let at_home = self.homes.iter().filter(|it| *it.1 == pool).map(|it| it.0);
        at_home.chain(&self.moving).cloned().collect()
    }

    pub fn finish_queue(&mut self) {
        if let Some(queue) = self.queue.take() {
            self.attempt("BullMQ", |_| queue.finish());
            self.report.count("runs of BullMQ", 1);
        }
    }

    pub fn audit(&self) {
        let [kept, lost] =
            self.load.audit(|tenant| self.site.gateways[0].connect(tenant), &self.gaps);
        self.report
            .say(format!("{kept} acknowledged writes are kept; killed primaries lost {lost}"));
        assert!(kept > 0);
    }

    pub fn finish(mut self) {
        self.finish_queue();
        self.attempt("merging", Self::merge_all);
        let gateway = |scene: &Self| descriptors(&scene.site.gateways[0].process);
        let (loaded, quiet_clients) = (gateway(&self), self.load.quiet_clients(0));
        self.attempt("stopping", |scene| {
            scene.load.stop();
            // Half, since links come and go meanwhile.
            eventually("clients' descriptors are closed", || {
                gateway(scene) <= loaded - quiet_clients / 2
            });
        });
        self.attempt("the audit", |scene| scene.audit());
        let mut strays = Vec::new();
        for _ in 0..120 {
            strays = self.servers.keys();
            strays.retain(|(pool, key)| is_stray(pool, key, &self.homes));
            if strays.is_empty() {
                break;
            }
            thread::sleep(Duration::from_millis(500));
        }
        for (pool, key) in strays {
            self.report.violation(format!("{key} is left on the {pool} pool"));
        }
        for log in self.site.gateways.iter().map(|gateway| gateway.log()) {
            log.lines()
                .filter(|it| it.contains("panicked"))
                .for_each(|it| self.report.violation(it.into()));
        }
        self.report.conclude();
    }
}
